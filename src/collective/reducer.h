/* The arithmetic of a reduction, apart from how its operands arrive. It works in units: one element or, for
 * quantised data, one block of values with its scale. */
#pragma once

#include "lowland/collective.h"
#include "lowland/cpu.h"

typedef ll_quantised Operand; /* plain data has no scales */
typedef struct Reducer Reducer;

/* Each gets the whole result. A quantised sum has just one. */
typedef struct {
    void *const *buffers;
    int count;
} Outputs;

/* An output may be a plain operand's values. Nothing need be aligned. */
typedef void Kernel(const Reducer *reducer, Outputs outputs, const Operand *operands, size_t units);

typedef struct {
    Kernel *floats; /* the types that accumulate in float32 */
    Kernel *others;
    Kernel *quantised;
} Kernels;

struct Reducer {
    Kernel *kernel;
    int operand_count;
    ll_dtype dtype; /* of the output */
    ll_reduce_op op;
    const double *factors; /* one an operand, for LL_REDUCE_PREMUL_SUM */
    ll_quant_format quant;
    size_t unit_values, value_bytes, scale_bytes, output_bytes; /* of one unit */
};

extern const Kernels portable_kernels, avx2_kernels, avx512_kernels;
const Kernels *kernels_for(ll_isa isa);

ll_status reducer_plain(Reducer *reducer, const Kernels *kernels, int operand_count, ll_dtype dtype, ll_reduce_op op,
                        ll_error *error);
/* Also checks that `count` values are whole blocks. */
ll_status reducer_quantised(Reducer *reducer, const Kernels *kernels, int operand_count, ll_quant_format format,
                            size_t count, ll_error *error);
ll_status reducer_check_buffers(const Reducer *reducer, const void *output, Operand input, size_t units,
                                ll_error *error);
void reducer_run(const Reducer *reducer, Outputs outputs, const Operand *operands, size_t units);

/* The value of each of the 256 codes. */
const float *hifloat8_values(void);
