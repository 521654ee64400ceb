/* The collectives that reduce, plain or quantised: a few algorithms over one Reducer. */
#include <string.h>

#include "collective/copies.h"

/* A step takes about as long as reading this much for each rank in it. */
enum { ONE_STEP_BYTES_PER_RANK = 2048 };

typedef struct {
    Steps steps;
    Reducer reducer;
    double factors[LL_MAX_RANKS];
    RankSet takers; /* the ranks that get a result */
    unsigned char *output;
    size_t stride; /* of the pieces of a slot */
} Job;

typedef struct {
    size_t first, units;
} Range;

static size_t input_bytes(const Reducer *reducer) { return reducer->value_bytes + reducer->scale_bytes; }
static bool takes_result(const Job *job, int rank) { return job->takers & rank_bit(rank); }

static Range clip(size_t first, size_t units, size_t end) {
    return first < end ? (Range){first, smaller(units, end - first)} : (Range){0};
}

static Operand advance(const Reducer *reducer, Operand operand, size_t units) {
    operand.values = (const unsigned char *)operand.values + units * reducer->value_bytes;
    if (operand.scales) operand.scales = (const unsigned char *)operand.scales + units * reducer->scale_bytes;
    return operand;
}

static unsigned char *output_at(const Job *job, Range range) {
    return job->output + range.first * job->reducer.output_bytes;
}

/* A piece holds values, then their scales. */
static void offer(const Job *job, int receiver, Operand input, Range range) {
    if (!range.units || receiver == job->steps.group->rank) return;
    const Reducer *reducer = &job->reducer;
    unsigned char *piece = outgoing_piece(&job->steps, receiver, job->stride);
    size_t value_bytes = range.units * reducer->value_bytes;
    input = advance(reducer, input, range.first);
    memcpy(piece, input.values, value_bytes);
    if (input.scales) memcpy(piece + value_bytes, input.scales, range.units * reducer->scale_bytes);
}

static ll_status take_step(Job *job) {
    LL_TRY(step_take(&job->steps));
    if (job->steps.taken > 1 || job->reducer.op != LL_REDUCE_PREMUL_SUM) return LL_OK;
    for (int rank = 0; rank < job->steps.group->size; rank++)
        job->factors[rank] = incoming_slot(job->steps.group, rank)->call.factor;
    job->reducer.factors = job->factors;
    return LL_OK;
}

/* Reduces `range` of this rank's own input with what the others offered. */
static void reduce_offers(const Job *job, Operand input, Range range) {
    if (!range.units) return;
    const ll_group *group = job->steps.group;
    Operand operands[LL_MAX_RANKS];
    void *results[LL_MAX_RANKS];
    Outputs outputs = {results, 0};
    if (takes_result(job, group->rank)) results[outputs.count++] = output_at(job, range);
    for (int peer = 0; peer < group->size; peer++) {
        if (peer == group->rank) continue;
        unsigned char *piece = incoming_piece(&job->steps, peer, job->stride);
        operands[peer] = (Operand){piece, piece + range.units * job->reducer.value_bytes};
        if (job->steps.writes_back && takes_result(job, peer)) results[outputs.count++] = piece;
    }
    operands[group->rank] = advance(&job->reducer, input, range.first);
    if (outputs.count) reducer_run(&job->reducer, outputs, operands, range.units);
}

/* Every rank offers all its input, and each that takes the result computes all of it. */
static ll_status reduce_everywhere(Job *job, Operand input, size_t units) {
    const ll_group *group = job->steps.group;
    size_t piece_units = group->payload_bytes / input_bytes(&job->reducer);
    job->stride = 0;
    for (size_t done = 0; done == 0 || done < units; done += piece_units) {
        Range range = clip(done, piece_units, units);
        offer(job, (group->rank + 1) % group->size, input, range);
        LL_TRY(take_step(job));
        reduce_offers(job, input, range);
    }
    return LL_OK;
}

/* A rank's share of a round: whole vectors where they can be. */
static Range share_of(Range round, int rank, int size, size_t piece_units) {
    size_t units = smaller(((round.units + size - 1) / size + 63) / 64 * 64, piece_units);
    return clip(round.first + rank * units, units, round.first + round.units);
}

/* Each rank reduces its share of a round and writes the result over the offers that it read, whose owners collect it
 * a step later and make their next offer there. Whoever fetches a cache line is thus the next to write it, which halves
 * the traffic between cores. */
static ll_status reduce_in_shares(Job *job, Operand input, size_t units) {
    ll_group *group = job->steps.group;
    int self = group->rank, size = group->size;
    job->steps.writes_back = true;
    job->stride = piece_stride(group);
    size_t unit_bytes = job->reducer.value_bytes, piece_units = job->stride / unit_bytes;
    Range to_collect = {0}, being_reduced = {0};
    for (size_t done = 0;; done += size * piece_units) {
        Range round = clip(done, size * piece_units, units);
        for (int turn = 1; turn < size; turn++) {
            int peer = (self + turn) % size;
            Range result = share_of(to_collect, peer, size, piece_units);
            if (result.units && takes_result(job, self))
                memcpy(output_at(job, result), outgoing_piece(&job->steps, peer, job->stride),
                       result.units * unit_bytes);
            offer(job, peer, input, share_of(round, peer, size, piece_units));
        }
        if (!round.units && !being_reduced.units) return LL_OK;
        LL_TRY(take_step(job));
        reduce_offers(job, input, share_of(round, self, size, piece_units));
        to_collect = being_reduced;
        being_reduced = round;
    }
}

/* Each rank offers every peer that peer's part, and reduces its own. */
static ll_status reduce_own_part(Job *job, const Operand *parts, const size_t *part_units) {
    ll_group *group = job->steps.group;
    int self = group->rank;
    job->stride = piece_stride(group);
    size_t piece_units = job->stride / input_bytes(&job->reducer), longest = 1;
    for (int peer = 0; peer < group->size; peer++) {
        outgoing_slot(group)->counts[peer] = (PartCounts){part_units[peer], part_units[self]};
        if (part_units[peer] > longest) longest = part_units[peer];
    }
    for (size_t done = 0; done < longest; done += piece_units) {
        for (int peer = 0; peer < group->size; peer++)
            offer(job, peer, parts[peer], clip(done, piece_units, part_units[peer]));
        LL_TRY(take_step(job));
        reduce_offers(job, parts[self], clip(done, piece_units, part_units[self]));
    }
    return LL_OK;
}

/* For results that are too wide to take the place of their inputs. */
static ll_status reduce_then_share(Job *job, Operand input, size_t units) {
    ll_group *group = job->steps.group;
    Operand parts[LL_MAX_RANKS] = {0};
    size_t part_units[LL_MAX_RANKS] = {0};
    ll_span results[LL_MAX_RANKS] = {0};
    for (int rank = 0; rank < group->size; rank++) {
        Range part = share_of((Range){0, units}, rank, group->size, units);
        parts[rank] = advance(&job->reducer, input, part.first);
        part_units[rank] = part.units;
        results[rank] = (ll_span){output_at(job, part), part.units * job->reducer.output_bytes};
    }
    job->output = results[group->rank].data;
    LL_TRY(reduce_own_part(job, parts, part_units));
    return share_parts(&job->steps, results);
}

typedef ll_status Algorithm(Job *job, Operand input, size_t units);

static Algorithm *choose_algorithm(const ll_group *group, const Reducer *reducer, size_t units) {
    size_t peer_bytes = (group->size - 1) * input_bytes(reducer);
    if (units * peer_bytes <= (size_t)ONE_STEP_BYTES_PER_RANK * group->size) return reduce_everywhere;
    if (!reducer->scale_bytes) return reduce_in_shares;
    return peer_bytes <= input_bytes(reducer) + reducer->output_bytes ? reduce_everywhere : reduce_then_share;
}

static ll_status run_whole(Job *job, ll_group *group, Call call, Operand input, ll_error *error) {
    size_t units = call.count / job->reducer.unit_values;
    job->takers = call.kind == CALL_REDUCE ? rank_bit(call.root) : all_ranks(group);
    const void *output = takes_result(job, group->rank) ? job->output : input.values;
    LL_TRY(reducer_check_buffers(&job->reducer, output, input, units, error));
    LL_TRY(steps_begin(&job->steps, group, call, error));
    return steps_end(&job->steps, choose_algorithm(group, &job->reducer, units)(job, input, units));
}

static ll_status run_parts(Job *job, ll_group *group, Call call, const Operand *parts, const size_t *part_units,
                           ll_error *error) {
    for (int rank = 0; rank < group->size; rank++) {
        const void *output = rank == group->rank ? job->output : parts[rank].values;
        LL_TRY(reducer_check_buffers(&job->reducer, output, parts[rank], part_units[rank], error));
    }
    job->takers = all_ranks(group);
    LL_TRY(steps_begin(&job->steps, group, call, error));
    return steps_end(&job->steps, reduce_own_part(job, parts, part_units));
}

static ll_status plan_plain(Job *job, Call *call, const ll_group *group, void *output, ll_reduction reduction,
                            ll_error *error) {
    call->dtype = reduction.dtype;
    call->op = reduction.op;
    call->factor = reduction.factor;
    job->output = output;
    return reducer_plain(&job->reducer, group->kernels, group->size, reduction.dtype, reduction.op, error);
}

static ll_status plan_quantised(Job *job, Call *call, const ll_group *group, void *output, ll_quant_format format,
                                ll_error *error) {
    call->dtype = format.output;
    call->quant_values = format.values;
    call->quant_scales = format.scales;
    job->output = output;
    return reducer_quantised(&job->reducer, group->kernels, group->size, format, call->count, error);
}

ll_status ll_all_reduce(ll_group *group, void *output, const void *input, size_t count, ll_reduction reduction,
                        ll_error *error) {
    Job job;
    Call call = {.kind = CALL_ALL_REDUCE, .count = count};
    LL_TRY(plan_plain(&job, &call, group, output, reduction, error));
    return run_whole(&job, group, call, (Operand){input}, error);
}

ll_status ll_reduce(ll_group *group, void *output, const void *input, size_t count, ll_reduction reduction, int root,
                    ll_error *error) {
    LL_TRY(check_rank(group, root, "root", error));
    Job job;
    Call call = {.kind = CALL_REDUCE, .count = count, .root = root};
    LL_TRY(plan_plain(&job, &call, group, output, reduction, error));
    return run_whole(&job, group, call, (Operand){input}, error);
}

ll_status ll_reduce_scatter(ll_group *group, void *output, const ll_span *inputs, ll_reduction reduction,
                            ll_error *error) {
    if (!inputs) return ll_fail(error, LL_INVALID, "the list of buffers is null");
    Job job;
    Call call = {.kind = CALL_REDUCE_SCATTER};
    LL_TRY(plan_plain(&job, &call, group, output, reduction, error));
    Operand parts[LL_MAX_RANKS];
    size_t part_units[LL_MAX_RANKS];
    for (int rank = 0; rank < group->size; rank++) {
        parts[rank] = (Operand){inputs[rank].data};
        part_units[rank] = inputs[rank].count;
    }
    return run_parts(&job, group, call, parts, part_units, error);
}

ll_status ll_quant_all_reduce(ll_group *group, void *output, ll_quantised input, size_t count, ll_quant_format format,
                              ll_error *error) {
    Job job;
    Call call = {.kind = CALL_QUANT_ALL_REDUCE, .count = count};
    LL_TRY(plan_quantised(&job, &call, group, output, format, error));
    return run_whole(&job, group, call, input, error);
}

ll_status ll_quant_reduce_scatter(ll_group *group, void *output, ll_quantised input, size_t count,
                                  ll_quant_format format, ll_error *error) {
    Job job;
    Call call = {.kind = CALL_QUANT_REDUCE_SCATTER, .count = count};
    LL_TRY(plan_quantised(&job, &call, group, output, format, error));
    size_t units = count / job.reducer.unit_values;
    LL_TRY(reducer_check_buffers(&job.reducer, output, input, units, error));
    if (units % group->size)
        return ll_fail(error, LL_INVALID, "%zu blocks do not divide among %d ranks", units, group->size);
    Operand parts[LL_MAX_RANKS] = {0};
    size_t part_units[LL_MAX_RANKS] = {0};
    for (int rank = 0; rank < group->size; rank++) {
        part_units[rank] = units / group->size;
        parts[rank] = units ? advance(&job.reducer, input, rank * part_units[rank]) : input;
    }
    return run_parts(&job, group, call, parts, part_units, error);
}
