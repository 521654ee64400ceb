#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "collective/group.h"

static const struct {
    const char *name;
    unsigned traits;
} kinds[] = {
#define AS_ROW(id, name, traits) {name, traits},
    CALL_KINDS(AS_ROW)};

const char *call_name(CallKind kind) { return kinds[kind].name; }

const char *reduce_op_name(ll_reduce_op op) {
    static const char *const names[] = {"SUM", "PRODUCT", "MIN", "MAX", "AVG", "PREMUL_SUM", "BAND", "BOR", "BXOR"};
    return names[op];
}

const char *dtype_long_name(ll_dtype dtype) {
    static const char *const names[LL_DTYPE_COUNT] = {[LL_BOOL] = "bool",         [LL_I8] = "int8",
                                                      [LL_I16] = "int16",         [LL_I32] = "int32",
                                                      [LL_I64] = "int64",         [LL_U8] = "uint8",
                                                      [LL_U16] = "uint16",        [LL_U32] = "uint32",
                                                      [LL_U64] = "uint64",        [LL_F16] = "float16",
                                                      [LL_BF16] = "bfloat16",     [LL_F32] = "float32",
                                                      [LL_F64] = "float64",       [LL_F8E4M3] = "float8_e4m3fn",
                                                      [LL_F8E5M2] = "float8_e5m2"};
    return names[dtype] ? names[dtype] : ll_dtype_name(dtype);
}

__attribute__((format(printf, 2, 3))) static void append(ll_error *error, const char *format, ...) {
    size_t used = strlen(error->message);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(error->message + used, sizeof error->message - used, format, arguments);
    va_end(arguments);
}

static void append_call(const ll_group *group, const Call *call, ll_error *error) {
    static const char *const values[] = {"int8", "float8_e4m3fn", "float8_e5m2", "hifloat8"};
    static const char *const scales[] = {"float32", "e8m0"};
    unsigned traits = kinds[call->kind].traits;
    append(error, "%s(", call_name(call->kind));
    if (!(traits & (NO_DATA | IN_PARTS))) append(error, "%" PRIu64 " x ", call->count);
    if (traits & QUANTISED) append(error, "%s, %s scales, to ", values[call->quant_values], scales[call->quant_scales]);
    if (!(traits & NO_DATA)) append(error, "%s", dtype_long_name(call->dtype));
    if (traits & REDUCES) append(error, ", %s", reduce_op_name(call->op));
    if (traits & ROOTED) append(error, ", root %d", group->labels[call->root]);
    append(error, ")");
}

static const Slot *posted_by(const ll_group *group, int rank) { return slot_of(group, rank, group->step); }

static RankSet ranks_that_called(const ll_group *group, const Call *call) {
    RankSet ranks = 0;
    for (int rank = 0; rank < group->size; rank++) {
        const Call *other = &posted_by(group, rank)->call;
        if (other->kind == call->kind && other->count == call->count && other->dtype == call->dtype &&
            other->op == call->op && other->root == call->root && other->quant_values == call->quant_values &&
            other->quant_scales == call->quant_scales)
            ranks |= rank_bit(rank);
    }
    return ranks;
}

static ll_status report_calls(const ll_group *group, ll_error *error) {
    if (!error) return LL_INVALID;
    ll_set_error(error, LL_INVALID, 0, "ranks disagree:");
    for (RankSet unreported = all_ranks(group); unreported;) {
        const Call *call = &posted_by(group, __builtin_ctzll(unreported))->call;
        RankSet ranks = ranks_that_called(group, call);
        unreported &= ~ranks;
        append(error, " %s called ", name_ranks(group, ranks).text);
        append_call(group, call, error);
        if (unreported) append(error, ";");
    }
    return LL_INVALID;
}

static ll_status check_parts(const ll_group *group, const Call *call, ll_error *error) {
    for (int sender = 0; sender < group->size; sender++) {
        for (int receiver = 0; receiver < group->size; receiver++) {
            uint64_t sent = posted_by(group, sender)->counts[receiver].sends;
            uint64_t expected = posted_by(group, receiver)->counts[sender].expects;
            if (sent == expected) continue;
            return ll_fail(error, LL_INVALID,
                           "ranks disagree in %s: rank %d sends %" PRIu64 " x %s to rank %d, which expects %" PRIu64,
                           call_name(call->kind), group->labels[sender], sent, dtype_long_name(call->dtype),
                           group->labels[receiver], expected);
        }
    }
    return LL_OK;
}

ll_status check_agreement(const ll_group *group, ll_error *error) {
    const Call *call = &posted_by(group, group->rank)->call;
    if (ranks_that_called(group, call) != all_ranks(group)) return report_calls(group, error);
    return kinds[call->kind].traits & IN_PARTS ? check_parts(group, call, error) : LL_OK;
}
