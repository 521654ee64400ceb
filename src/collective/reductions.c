/* The collectives that reduce, plain or quantised: three algorithms over one Reducer. */
#include <string.h>

#include "collective/step.h"

/* Up to here, reading every rank's whole input costs less than a second step. */
enum { ONE_STEP_BYTES = 32 * 1024 };

typedef struct {
    Steps steps;
    Reducer reducer;
    double factors[LL_MAX_RANKS];
    unsigned char *output; /* null on a rank that gets nothing */
} Job;

typedef struct {
    size_t first, units;
} Range;

/* A slot cut into equal pieces. One holds `units` inputs, values before scales, or as many results. */
typedef struct {
    size_t units, bytes;
} Pieces;

static size_t input_bytes(const Reducer *reducer) { return reducer->value_bytes + reducer->scale_bytes; }

static Pieces cut_slot(const Job *job, int count, size_t unit_bytes) {
    size_t bytes = job->steps.group->payload_bytes / count / LINE_BYTES * LINE_BYTES;
    return (Pieces){bytes / unit_bytes, bytes};
}

static Range clip(size_t first, size_t units, size_t end) {
    return first < end ? (Range){first, smaller(units, end - first)} : (Range){0};
}

static Operand advance(const Reducer *reducer, Operand operand, size_t units) {
    operand.values = (const unsigned char *)operand.values + units * reducer->value_bytes;
    if (reducer->scale_bytes) operand.scales = (const unsigned char *)operand.scales + units * reducer->scale_bytes;
    return operand;
}

static void offer(const Job *job, size_t slot_offset, Operand input, Range range) {
    if (!range.units) return;
    const Reducer *reducer = &job->reducer;
    unsigned char *piece = outgoing_slot(job->steps.group)->payload + slot_offset;
    size_t value_bytes = range.units * reducer->value_bytes;
    input = advance(reducer, input, range.first);
    memcpy(piece, input.values, value_bytes);
    if (reducer->scale_bytes) memcpy(piece + value_bytes, input.scales, range.units * reducer->scale_bytes);
}

static ll_status take_step(Job *job) {
    bool first = !job->steps.agreed;
    LL_TRY(step_take(&job->steps));
    if (!first || job->reducer.op != LL_REDUCE_PREMUL_SUM) return LL_OK;
    for (int rank = 0; rank < job->steps.group->size; rank++)
        job->factors[rank] = incoming_slot(job->steps.group, rank)->call.factor;
    job->reducer.factors = job->factors;
    return LL_OK;
}

/* Reduces `range` of this rank's own input with what the others offered at `slot_offset`. */
static void reduce_offers(const Job *job, void *result, size_t slot_offset, Operand input, Range range) {
    const ll_group *group = job->steps.group;
    Operand operands[LL_MAX_RANKS];
    for (int rank = 0; rank < group->size; rank++) {
        const unsigned char *piece = incoming_slot(group, rank)->payload + slot_offset;
        operands[rank] = (Operand){piece, piece + range.units * job->reducer.value_bytes};
    }
    operands[group->rank] = advance(&job->reducer, input, range.first);
    reducer_run(&job->reducer, result, operands, range.units);
}

static unsigned char *output_at(const Job *job, Range range) {
    return job->output + range.first * job->reducer.output_bytes;
}

/* Every rank offers all its input, and each that wants the result computes all of it. */
static ll_status reduce_everywhere(Job *job, Operand input, size_t units) {
    Pieces whole = cut_slot(job, 1, input_bytes(&job->reducer));
    for (size_t done = 0; done == 0 || done < units; done += whole.units) {
        Range range = clip(done, whole.units, units);
        if (job->steps.group->size > 1) offer(job, 0, input, range);
        LL_TRY(take_step(job));
        if (job->output && range.units) reduce_offers(job, output_at(job, range), 0, input, range);
    }
    return LL_OK;
}

/* A rank's share of a round. Shares begin on multiples of 64 units where they can, to keep vectors whole. */
static Range share_of(Range round, int rank, int size, Pieces pieces) {
    size_t units = smaller(((round.units + size - 1) / size + 63) / 64 * 64, pieces.units);
    return clip(round.first + rank * units, units, round.first + round.units);
}

/* Each rank reduces its share of a round, and the others copy the result. A step carries the inputs of one round and,
 * in the piece that a rank would otherwise offer to itself, its result of the round before. */
static ll_status reduce_in_shares(Job *job, Operand input, size_t units) {
    ll_group *group = job->steps.group;
    int self = group->rank, size = group->size;
    size_t output_bytes = job->reducer.output_bytes, offered_bytes = input_bytes(&job->reducer);
    Pieces pieces = cut_slot(job, size, output_bytes > offered_bytes ? output_bytes : offered_bytes);
    Range previous = {0};
    for (size_t done = 0; done < units || previous.units; done += size * pieces.units) {
        Range round = clip(done, size * pieces.units, units);
        for (int peer = 0; peer < size; peer++)
            if (peer != self) offer(job, peer * pieces.bytes, input, share_of(round, peer, size, pieces));
        LL_TRY(take_step(job));

        Range own = share_of(round, self, size, pieces);
        if (own.units) {
            unsigned char *shared_result = outgoing_slot(group)->payload + self * pieces.bytes;
            reduce_offers(job, job->output ? output_at(job, own) : shared_result, self * pieces.bytes, input, own);
            if (job->output) memcpy(shared_result, output_at(job, own), own.units * output_bytes);
        }
        for (int turn = 1; job->output && turn < size; turn++) {
            int peer = (self + turn) % size;
            Range theirs = share_of(previous, peer, size, pieces);
            const unsigned char *result = incoming_slot(group, peer)->payload + peer * pieces.bytes;
            memcpy(output_at(job, theirs), result, theirs.units * output_bytes);
        }
        previous = round;
    }
    return LL_OK;
}

/* Each rank offers every peer that peer's part, and reduces its own. */
static ll_status reduce_own_part(Job *job, const Operand *parts, const size_t *part_units) {
    ll_group *group = job->steps.group;
    int self = group->rank;
    Pieces pieces = cut_slot(job, group->size, input_bytes(&job->reducer));
    size_t longest = 1;
    for (int peer = 0; peer < group->size; peer++) {
        outgoing_slot(group)->counts[peer] = (PartCounts){part_units[peer], part_units[self]};
        if (part_units[peer] > longest) longest = part_units[peer];
    }
    for (size_t done = 0; done < longest; done += pieces.units) {
        for (int peer = 0; peer < group->size; peer++)
            if (peer != self) offer(job, peer * pieces.bytes, parts[peer], clip(done, pieces.units, part_units[peer]));
        LL_TRY(take_step(job));
        Range own = clip(done, pieces.units, part_units[self]);
        if (own.units) reduce_offers(job, output_at(job, own), self * pieces.bytes, parts[self], own);
    }
    return LL_OK;
}

static bool shares_are_faster(const Reducer *reducer, size_t units) {
    size_t ranks = (size_t)reducer->operand_count, offered_bytes = input_bytes(reducer);
    if (units * offered_bytes * (ranks - 1) <= ONE_STEP_BYTES) return false;
    /* The bytes that a rank reads for each unit, one way and the other. */
    return ranks * offered_bytes >= offered_bytes + reducer->output_bytes;
}

static ll_status run_whole(Job *job, ll_group *group, Call call, Operand input, ll_error *error) {
    size_t units = call.count / job->reducer.unit_values;
    bool gets_result = call.kind != CALL_REDUCE || call.root == group->rank;
    LL_TRY(reducer_check_buffers(&job->reducer, gets_result ? job->output : input.values, input, units, error));
    if (!gets_result) job->output = NULL;
    LL_TRY(steps_begin(&job->steps, group, call, error));
    bool in_shares = shares_are_faster(&job->reducer, units);
    return steps_end(&job->steps, (in_shares ? reduce_in_shares : reduce_everywhere)(job, input, units));
}

static ll_status run_parts(Job *job, ll_group *group, Call call, const Operand *parts, const size_t *part_units,
                           ll_error *error) {
    for (int rank = 0; rank < group->size; rank++) {
        const void *output = rank == group->rank ? job->output : parts[rank].values;
        LL_TRY(reducer_check_buffers(&job->reducer, output, parts[rank], part_units[rank], error));
    }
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
    Operand parts[LL_MAX_RANKS];
    size_t part_units[LL_MAX_RANKS];
    for (int rank = 0; rank < group->size; rank++) {
        part_units[rank] = units / group->size;
        parts[rank] = units ? advance(&job.reducer, input, rank * part_units[rank]) : input;
    }
    return run_parts(&job, group, call, parts, part_units, error);
}
