/* Random calls of every kind. Reductions are compared with the same arithmetic in one process, which test_kernels
 * checks; so this is about what moves where. */
#pragma once

#include "ranks.h"

static int random_call_count;
static size_t random_call_bytes; /* the most that a rank sends in a call */

typedef struct {
    ll_group *group;
    int rank, size;
    uint64_t seed; /* of the call, the same on all ranks */
    ll_error error;
} Trial;

static uint64_t draw(const Trial *trial, int what, int first, int second) {
    uint64_t state = trial->seed ^ ((uint64_t)what << 56 | (uint64_t)first << 48 | (uint64_t)second << 40);
    return next_random(&state);
}

enum { DRAW_KIND, DRAW_COUNT, DRAW_DATA, DRAW_DTYPE, DRAW_OP, DRAW_ROOT, DRAW_SCALES, DRAW_IN_PLACE };

/* Small, large and empty are all common. */
static size_t draw_count(const Trial *trial, int first, int second, size_t most) {
    uint64_t bits = draw(trial, DRAW_COUNT, first, second);
    size_t limits[] = {1, 70, most / 16 + 1, most + 1, most + 1};
    return (bits >> 8) % limits[bits % 5];
}

static int draw_root(const Trial *trial) { return (int)(draw(trial, DRAW_ROOT, 0, 0) % (uint64_t)trial->size); }

static ll_reduction draw_reduction(const Trial *trial) {
    ll_dtype dtype = (ll_dtype)(LL_I8 + draw(trial, DRAW_DTYPE, 0, 0) % (LL_F64 - LL_I8 + 1));
    ll_reduce_op op = (ll_reduce_op)(draw(trial, DRAW_OP, 0, 0) % (LL_REDUCE_PREMUL_SUM + 1));
    if (op == LL_REDUCE_PREMUL_SUM && !ll_dtype_is_float(dtype)) op = LL_REDUCE_XOR;
    return (ll_reduction){dtype, op, 0.5 + trial->rank};
}

/* Without NaNs, whose payload depends on the instructions that met them. */
static unsigned char *draw_values(const Trial *trial, int sender, int part, size_t count, size_t width) {
    unsigned char *data = random_bytes(count * width, draw(trial, DRAW_DATA, sender, part));
    for (size_t at = 0; width > 1 && at < count; at++) data[(at + 1) * width - 1] &= 0xbf;
    return data;
}

static void check_reduced(Trial *trial, const void *result, int part, size_t count, ll_reduction reduction) {
    size_t width = ll_dtype_size(reduction.dtype);
    const void *inputs[LL_MAX_RANKS];
    double factors[LL_MAX_RANKS];
    for (int rank = 0; rank < trial->size; rank++) {
        inputs[rank] = draw_values(trial, rank, part, count, width);
        factors[rank] = 0.5 + rank;
    }
    unsigned char *expected = random_bytes(count * width, 0);
    CHECK_OK(
        ll_reduce_buffers(expected, inputs, trial->size, count, reduction.dtype, reduction.op, factors, &trial->error),
        &trial->error);
    CHECK(memcmp(result, expected, count * width) == 0);
    for (int rank = 0; rank < trial->size; rank++) free((void *)inputs[rank]);
    free(expected);
}

static void try_reduce(Trial *trial, bool everywhere) {
    ll_reduction reduction = draw_reduction(trial);
    size_t width = ll_dtype_size(reduction.dtype), count = draw_count(trial, 0, 0, random_call_bytes / width);
    int root = draw_root(trial);
    unsigned char *input = draw_values(trial, trial->rank, 0, count, width);
    unsigned char *output = draw(trial, DRAW_IN_PLACE, trial->rank, 0) % 2 ? input : random_bytes(count * width, 1);
    CHECK_OK(everywhere ? ll_all_reduce(trial->group, output, input, count, reduction, &trial->error)
                        : ll_reduce(trial->group, output, input, count, reduction, root, &trial->error),
             &trial->error);
    if (everywhere || trial->rank == root) {
        check_reduced(trial, output, 0, count, reduction);
    } else {
        unsigned char *untouched = draw_values(trial, trial->rank, 0, count, width);
        CHECK(memcmp(input, untouched, count * width) == 0);
        free(untouched);
    }
    if (output != input) free(output);
    free(input);
}

static void try_reduce_scatter(Trial *trial) {
    ll_reduction reduction = draw_reduction(trial);
    size_t width = ll_dtype_size(reduction.dtype);
    ll_span parts[LL_MAX_RANKS] = {0};
    for (int part = 0; part < trial->size; part++) {
        size_t count = draw_count(trial, part, 0, random_call_bytes / width / trial->size);
        parts[part] = (ll_span){draw_values(trial, trial->rank, part, count, width), count};
    }
    ll_span own = parts[trial->rank];
    CHECK_OK(ll_reduce_scatter(trial->group, own.data, parts, reduction, &trial->error), &trial->error);
    check_reduced(trial, own.data, trial->rank, own.count, reduction);
    for (int part = 0; part < trial->size; part++) free(parts[part].data);
}

static void try_quantised(Trial *trial, bool scatter) {
    uint64_t bits = draw(trial, DRAW_DTYPE, 0, 0);
    ll_quant_format format = {bits % 4, bits / 4 % 2, (ll_dtype)(LL_F16 + bits / 8 % 3)};
    size_t block = format.scales == LL_SCALES_F32_PER_128 ? 128 : 32, parts = scatter ? (size_t)trial->size : 1;
    size_t part_count = draw_count(trial, 0, 0, random_call_bytes / block / parts) * block, count = part_count * parts;
    ll_quantised inputs[LL_MAX_RANKS] = {0};
    for (int rank = 0; rank < trial->size; rank++)
        inputs[rank] = (ll_quantised){draw_values(trial, rank, 0, count, 1),
                                      draw_values(trial, rank, 1, count / block, block == 128 ? 4 : 1)};
    size_t width = ll_dtype_size(format.output);
    unsigned char *expected = random_bytes(count * width, 0), *output = random_bytes(part_count * width, 1);
    CHECK_OK(ll_quant_sum_buffers(expected, inputs, trial->size, count, format, &trial->error), &trial->error);
    CHECK_OK((scatter ? ll_quant_reduce_scatter : ll_quant_all_reduce)(trial->group, output, inputs[trial->rank], count,
                                                                       format, &trial->error),
             &trial->error);
    CHECK(memcmp(output, expected + (scatter ? trial->rank * part_count * width : 0), part_count * width) == 0);
    for (int rank = 0; rank < trial->size; rank++) {
        free((void *)inputs[rank].values);
        free((void *)inputs[rank].scales);
    }
    free(expected);
    free(output);
}

typedef enum { BROADCAST, ALL_GATHER, GATHER, SCATTER, ALL_TO_ALL, MESSAGES, COPY_KINDS } CopyKind;

static ll_span draw_part(const Trial *trial, CopyKind kind, int sender, int receiver) {
    int part = kind >= SCATTER ? receiver : 0;
    size_t count = draw_count(trial, sender, part, random_call_bytes / 2 / (kind == BROADCAST ? 1 : trial->size));
    return (ll_span){draw_values(trial, sender, part, count, 2), count};
}

static ll_status exchange_messages(Trial *trial, const ll_span *outputs, const ll_span *inputs) {
    ll_request *requests[2 * LL_MAX_RANKS];
    for (int peer = 0; peer < trial->size; peer++) {
        CHECK_OK(ll_send_start(trial->group, inputs[peer], LL_U16, peer, 7, &requests[peer], &trial->error),
                 &trial->error);
        CHECK_OK(ll_receive_start(trial->group, outputs[peer], LL_U16, peer, 7, &requests[trial->size + peer],
                                  &trial->error),
                 &trial->error);
    }
    ll_status status = ll_barrier(trial->group, &trial->error);
    for (int index = 0; index < 2 * trial->size; index++) {
        if (status == LL_OK) status = ll_request_wait(requests[index], &trial->error);
        ll_request_free(requests[index]);
    }
    return status;
}

static ll_status run_copy(Trial *trial, CopyKind kind, int root, ll_span *outputs, const ll_span *inputs) {
    ll_group *group = trial->group;
    bool is_root = trial->rank == root;
    switch (kind) {
    case BROADCAST:
        CHECK(outputs[root].data && inputs[0].data);
        if (is_root) memcpy(outputs[root].data, inputs[0].data, 2 * inputs[0].count);
        return ll_broadcast(group, outputs[root], LL_U16, root, &trial->error);
    case ALL_GATHER: return ll_all_gather(group, outputs, inputs[0], LL_U16, &trial->error);
    case GATHER: return ll_gather(group, is_root ? outputs : NULL, inputs[0], LL_U16, root, &trial->error);
    case SCATTER: return ll_scatter(group, outputs[root], is_root ? inputs : NULL, LL_U16, root, &trial->error);
    case ALL_TO_ALL: return ll_all_to_all(group, outputs, inputs, LL_U16, &trial->error);
    default: return exchange_messages(trial, outputs, inputs);
    }
}

static void try_copy(Trial *trial, CopyKind kind) {
    int root = draw_root(trial), size = trial->size;
    ll_span inputs[LL_MAX_RANKS] = {0}, outputs[LL_MAX_RANKS] = {0}, expected[LL_MAX_RANKS] = {0};
    for (int peer = 0; peer < size; peer++) {
        inputs[peer] = draw_part(trial, kind, trial->rank, peer);
        expected[peer] = draw_part(trial, kind, peer, trial->rank);
        outputs[peer] = (ll_span){random_bytes(2 * expected[peer].count, 1), expected[peer].count};
    }
    CHECK_OK(run_copy(trial, kind, root, outputs, inputs), &trial->error);
    for (int peer = 0; peer < size; peer++) {
        bool arrives = kind == BROADCAST || kind == SCATTER ? peer == root : kind != GATHER || trial->rank == root;
        if (arrives) CHECK(memcmp(outputs[peer].data, expected[peer].data, 2 * expected[peer].count) == 0);
        free(inputs[peer].data);
        free(outputs[peer].data);
        free(expected[peer].data);
    }
}

static void make_random_calls(ll_group *group, int rank, int size) {
    uint64_t seeds = (uint64_t)size;
    for (int call = 0; call < random_call_count; call++) {
        Trial trial = {group, rank, size, next_random(&seeds)};
        int kind = call % (COPY_KINDS + 5) - COPY_KINDS;
        if (kind < 0) try_copy(&trial, kind + COPY_KINDS);
        if (kind == 0 || kind == 1) try_reduce(&trial, kind);
        if (kind == 2) try_reduce_scatter(&trial);
        if (kind == 3 || kind == 4) try_quantised(&trial, kind == 4);
    }
}
