/* Collectives among the processes, or threads, of one host, over shared memory.
 *
 * Every rank makes the same collective calls in the same order, one at a time. Ranks that disagree all get LL_INVALID,
 * with nothing written, and the group stays usable. A lost rank, a timeout, an interruption or an abort fails the
 * group: every call on every rank then returns that first error.
 *
 * Counts are in elements. Lists have one entry a rank. An output may start where an input starts, and must not
 * otherwise overlap one. */
#pragma once

#include "lowland/dtype.h"
#include "lowland/error.h"

#ifdef __cplusplus
extern "C" {
#endif

enum { LL_MAX_RANKS = 64, LL_MAX_GROUP_NAME = 80 };

typedef struct ll_group ll_group;

typedef struct {
    /* The same on every rank, and used by no other group of this network namespace while the ranks join. */
    const char *name;
    int rank, size;
    uint64_t join_timeout_ms; /* 0 means `timeout_ms` */
    uint64_t timeout_ms;      /* for any one wait; 0 means 30 minutes */
    const int *labels;        /* optional: the number by which errors name each rank */
    /* Optional. A call that lasts asks it at least 5 times a second; true gives LL_INTERRUPTED. */
    bool (*interrupted)(void *context);
    void *context;
} ll_group_options;

/* Returns once all ranks have joined. They must belong to one user. Starts one thread, which mostly sleeps. */
ll_status ll_group_join(const ll_group_options *options, ll_group **group, ll_error *error);
/* Frees the group. No call on it may be running, and its requests must have been freed. Does not wait for the others,
 * who can still receive what this rank has sent. */
void ll_group_leave(ll_group *group);

int ll_group_rank(const ll_group *group);
int ll_group_size(const ll_group *group);
/* The most memory that the whole group ever shares. Pages are taken as they are first used. */
size_t ll_group_shared_bytes(const ll_group *group);

/* Any thread may call these three at any time. */
void ll_group_set_timeout(ll_group *group, uint64_t timeout_ms);
/* Fails the group with `status` and `reason`, unless it has failed already. */
void ll_group_abort(ll_group *group, ll_status status, const char *reason);
/* The group's error, if it has failed. Otherwise LL_OK, and in `dead` (optional) a bit for each rank that ended without
 * leaving. */
ll_status ll_group_health(ll_group *group, uint64_t *dead, ll_error *error);

/* ---- Reductions. They run in rank order, so the bits depend on the inputs alone. ---- */

typedef enum {
    LL_REDUCE_SUM, /* integers wrap; for bool, or */
    LL_REDUCE_PRODUCT,
    LL_REDUCE_MIN, /* NaN wins in both */
    LL_REDUCE_MAX,
    LL_REDUCE_AVG,        /* for integers, the exact sum divided towards zero */
    LL_REDUCE_PREMUL_SUM, /* floats: each rank's values times that rank's `factor` */
    LL_REDUCE_AND,        /* these three are bitwise, for integers and bool */
    LL_REDUCE_OR,
    LL_REDUCE_XOR,
} ll_reduce_op;

/* Every dtype but the 8-bit floats. 16-bit floats accumulate in float32 and are rounded once. */
typedef struct {
    ll_dtype dtype;
    ll_reduce_op op;
    double factor;
} ll_reduction;

ll_status ll_all_reduce(ll_group *group, void *output, const void *input, size_t count, ll_reduction reduction,
                        ll_error *error);
/* Only the root's `output` is used. */
ll_status ll_reduce(ll_group *group, void *output, const void *input, size_t count, ll_reduction reduction, int root,
                    ll_error *error);

typedef struct {
    void *data;
    size_t count;
} ll_span;

/* Rank r gets the reduction of everyone's `inputs[r]`. The parts may differ in length. */
ll_status ll_reduce_scatter(ll_group *group, void *output, const ll_span *inputs, ll_reduction reduction,
                            ll_error *error);

/* ---- Copies. Parts may differ in length, if sender and receiver agree on each. ---- */

ll_status ll_barrier(ll_group *group, ll_error *error);
ll_status ll_broadcast(ll_group *group, ll_span values, ll_dtype dtype, int root, ll_error *error);
ll_status ll_all_gather(ll_group *group, const ll_span *outputs, ll_span input, ll_dtype dtype, ll_error *error);
ll_status ll_all_to_all(ll_group *group, const ll_span *outputs, const ll_span *inputs, ll_dtype dtype,
                        ll_error *error);
/* In these two only the root's list is used. */
ll_status ll_gather(ll_group *group, const ll_span *outputs, ll_span input, ll_dtype dtype, int root, ll_error *error);
ll_status ll_scatter(ll_group *group, ll_span output, const ll_span *inputs, ll_dtype dtype, int root, ll_error *error);

/* ---- Quantised sums: output[i] is the sum over ranks of values[i] * scales[i / block], in float32. ---- */

typedef enum { LL_QUANT_INT8, LL_QUANT_E4M3, LL_QUANT_E5M2, LL_QUANT_HIFLOAT8 } ll_quant_values;
typedef enum {
    LL_SCALES_F32_PER_128,
    LL_SCALES_E8M0_PER_32, /* a byte b stands for 2^(b - 127), and 255 for NaN */
} ll_quant_scales;

typedef struct {
    ll_quant_values values;
    ll_quant_scales scales;
    ll_dtype output; /* LL_F16, LL_BF16 or LL_F32 */
} ll_quant_format;

typedef struct {
    const void *values, *scales;
} ll_quantised;

/* `count` is the number of values, a multiple of the block. `output` overlaps no input. */
ll_status ll_quant_all_reduce(ll_group *group, void *output, ll_quantised input, size_t count, ll_quant_format format,
                              ll_error *error);
/* Rank r gets the r-th of equal parts of the sum; each part is whole blocks. */
ll_status ll_quant_reduce_scatter(ll_group *group, void *output, ll_quantised input, size_t count,
                                  ll_quant_format format, ll_error *error);

/* ---- The same arithmetic on buffers of this process, for callers that move the data themselves. ---- */

/* `factors` has one entry an input and is read for LL_REDUCE_PREMUL_SUM alone. */
ll_status ll_reduce_buffers(void *output, const void *const *inputs, int input_count, size_t count, ll_dtype dtype,
                            ll_reduce_op op, const double *factors, ll_error *error);
ll_status ll_quant_sum_buffers(void *output, const ll_quantised *inputs, int input_count, size_t count,
                               ll_quant_format format, ll_error *error);

/* ---- Messages. Any thread may use these, also while a collective runs. ----
 *
 * Messages with one sender, receiver and tag arrive in order. A send is complete once its data has left the caller's
 * buffer, which for a short one is at once. A message of another length or dtype than its receive fails the group. */

typedef struct ll_request ll_request;

ll_status ll_send(ll_group *group, ll_span values, ll_dtype dtype, int peer, int tag, ll_error *error);
ll_status ll_receive(ll_group *group, ll_span values, ll_dtype dtype, int peer, int tag, ll_error *error);

/* These go on in the background. The buffer must stay until the request is complete or freed. */
ll_status ll_send_start(ll_group *group, ll_span values, ll_dtype dtype, int peer, int tag, ll_request **request,
                        ll_error *error);
ll_status ll_receive_start(ll_group *group, ll_span values, ll_dtype dtype, int peer, int tag, ll_request **request,
                           ll_error *error);
ll_status ll_request_test(ll_request *request, bool *complete, ll_error *error);
ll_status ll_request_wait(ll_request *request, ll_error *error);
/* Freeing a request that is not complete fails the group. */
void ll_request_free(ll_request *request);

#ifdef __cplusplus
}
#endif
