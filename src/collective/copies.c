/* The collectives that only move data. Each is a list of what this rank sends to, and expects from, every peer. */
#include <string.h>

#include "collective/copies.h"

typedef struct {
    Call call;
    ll_span sends[LL_MAX_RANKS], expects[LL_MAX_RANKS];
    bool personal; /* peers get different data, so each has its own piece of the slot */
} Transfer;

/* Sets only the entries in use: clearing all of them would show in a short call's time. */
static void plan(Transfer *transfer, const ll_group *group, Call call, bool personal) {
    transfer->call = call;
    transfer->personal = personal;
    memset(transfer->sends, 0, group->size * sizeof(ll_span));
    memset(transfer->expects, 0, group->size * sizeof(ll_span));
}

/* The bytes of `span` from `offset` on, at most `limit` of them. */
static ll_span window(ll_span span, size_t element_bytes, size_t offset, size_t limit) {
    size_t bytes = span.count * element_bytes;
    if (offset >= bytes) return (ll_span){0};
    return (ll_span){(unsigned char *)span.data + offset, smaller(bytes - offset, limit)};
}

static ll_status run_steps(Steps *steps, const Transfer *transfer) {
    ll_group *group = steps->group;
    int self = group->rank;
    size_t element_bytes = ll_dtype_size(transfer->call.dtype);
    size_t stride = transfer->personal ? piece_stride(group) : 0;
    size_t piece_bytes = transfer->personal ? stride : group->payload_bytes;
    for (int peer = 0; peer < group->size; peer++)
        outgoing_slot(group)->counts[peer] = (PartCounts){transfer->sends[peer].count, transfer->expects[peer].count};

    for (size_t offset = 0, longest_bytes = 1; offset < longest_bytes; offset += piece_bytes) {
        for (int peer = 0; peer < group->size; peer++) {
            ll_span piece = window(transfer->sends[peer], element_bytes, offset, piece_bytes);
            if (peer == self || !piece.count) continue;
            memcpy(outgoing_piece(steps, peer, stride), piece.data, piece.count);
            if (!transfer->personal) break;
        }
        LL_TRY(step_take(steps));
        if (offset == 0) longest_bytes = longest_part(group) * element_bytes;
        /* This rank's own piece goes first, since a peer's may land on its source. */
        for (int turn = 0; turn < group->size; turn++) {
            int peer = (self + turn) % group->size;
            ll_span piece = window(transfer->expects[peer], element_bytes, offset, piece_bytes);
            if (!piece.count) continue;
            const void *source = peer == self ? (unsigned char *)transfer->sends[self].data + offset
                                              : incoming_piece(steps, peer, stride);
            if (source != piece.data) memmove(piece.data, source, piece.count);
        }
    }
    return LL_OK;
}

static ll_status run(ll_group *group, const Transfer *transfer, ll_dtype dtype, ll_error *error) {
    for (int peer = 0; peer < group->size; peer++) {
        LL_TRY(check_span(transfer->sends[peer], dtype, error));
        LL_TRY(check_span(transfer->expects[peer], dtype, error));
    }
    Steps steps;
    LL_TRY(steps_begin(&steps, group, transfer->call, error));
    return steps_end(&steps, run_steps(&steps, transfer));
}

static ll_status take_list(const ll_group *group, ll_span *spans, const ll_span *list, ll_error *error) {
    if (!list) return ll_fail(error, LL_INVALID, "the list of buffers is null");
    memcpy(spans, list, group->size * sizeof *list);
    return LL_OK;
}

static void send_to_all(Transfer *transfer, const ll_group *group, ll_span values) {
    for (int peer = 0; peer < group->size; peer++) transfer->sends[peer] = values;
}

ll_status share_parts(Steps *steps, const ll_span *parts) {
    const ll_group *group = steps->group;
    Transfer transfer;
    plan(&transfer, group, (Call){.dtype = LL_U8}, false);
    send_to_all(&transfer, group, parts[group->rank]);
    LL_TRY(take_list(group, transfer.expects, parts, steps->error));
    return run_steps(steps, &transfer);
}

ll_status ll_broadcast(ll_group *group, ll_span values, ll_dtype dtype, int root, ll_error *error) {
    LL_TRY(check_rank(group, root, "root", error));
    Transfer transfer;
    plan(&transfer, group, (Call){.kind = CALL_BROADCAST, .count = values.count, .dtype = dtype, .root = root}, false);
    if (group->rank == root) send_to_all(&transfer, group, values);
    transfer.expects[root] = values;
    return run(group, &transfer, dtype, error);
}

ll_status ll_all_gather(ll_group *group, const ll_span *outputs, ll_span input, ll_dtype dtype, ll_error *error) {
    Transfer transfer;
    plan(&transfer, group, (Call){.kind = CALL_ALL_GATHER, .dtype = dtype}, false);
    send_to_all(&transfer, group, input);
    LL_TRY(take_list(group, transfer.expects, outputs, error));
    return run(group, &transfer, dtype, error);
}

ll_status ll_all_to_all(ll_group *group, const ll_span *outputs, const ll_span *inputs, ll_dtype dtype,
                        ll_error *error) {
    Transfer transfer;
    plan(&transfer, group, (Call){.kind = CALL_ALL_TO_ALL, .dtype = dtype}, true);
    LL_TRY(take_list(group, transfer.sends, inputs, error));
    LL_TRY(take_list(group, transfer.expects, outputs, error));
    return run(group, &transfer, dtype, error);
}

ll_status ll_gather(ll_group *group, const ll_span *outputs, ll_span input, ll_dtype dtype, int root, ll_error *error) {
    LL_TRY(check_rank(group, root, "root", error));
    Transfer transfer;
    plan(&transfer, group, (Call){.kind = CALL_GATHER, .dtype = dtype, .root = root}, false);
    transfer.sends[root] = input;
    if (group->rank == root) LL_TRY(take_list(group, transfer.expects, outputs, error));
    return run(group, &transfer, dtype, error);
}

ll_status ll_scatter(ll_group *group, ll_span output, const ll_span *inputs, ll_dtype dtype, int root,
                     ll_error *error) {
    LL_TRY(check_rank(group, root, "root", error));
    Transfer transfer;
    plan(&transfer, group, (Call){.kind = CALL_SCATTER, .dtype = dtype, .root = root}, true);
    if (group->rank == root) LL_TRY(take_list(group, transfer.sends, inputs, error));
    transfer.expects[root] = output;
    return run(group, &transfer, dtype, error);
}
