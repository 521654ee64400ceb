/* Reductions of buffers that are already in this process. */
#include <stdlib.h>

#include "collective/group.h"

static ll_status run_checked(const Reducer *reducer, void *output, const Operand *operands, size_t count,
                             ll_error *error) {
    size_t units = count / reducer->unit_values;
    for (int index = 0; index < reducer->operand_count; index++)
        LL_TRY(reducer_check_buffers(reducer, output, operands[index], units, error));
    reducer_run(reducer, (Outputs){&output, 1}, operands, units);
    return LL_OK;
}

ll_status ll_reduce_buffers(void *output, const void *const *inputs, int input_count, size_t count, ll_dtype dtype,
                            ll_reduce_op op, const double *factors, ll_error *error) {
    if (!inputs || input_count < 1) return ll_fail(error, LL_INVALID, "a reduction needs at least one input");
    if (op == LL_REDUCE_PREMUL_SUM && !factors) return ll_fail(error, LL_INVALID, "PREMUL_SUM needs factors");
    Reducer reducer;
    LL_TRY(reducer_plain(&reducer, kernels_for(ll_cpu_isa()), input_count, dtype, op, error));
    reducer.factors = factors;
    Operand *operands = calloc((size_t)input_count, sizeof *operands);
    if (!operands) return ll_fail(error, LL_NO_MEMORY, "out of memory");
    for (int index = 0; index < input_count; index++) operands[index].values = inputs[index];
    ll_status status = run_checked(&reducer, output, operands, count, error);
    free(operands);
    return status;
}

ll_status ll_quant_sum_buffers(void *output, const ll_quantised *inputs, int input_count, size_t count,
                               ll_quant_format format, ll_error *error) {
    if (!inputs || input_count < 1) return ll_fail(error, LL_INVALID, "a sum needs at least one input");
    Reducer reducer;
    LL_TRY(reducer_quantised(&reducer, kernels_for(ll_cpu_isa()), input_count, format, count, error));
    return run_checked(&reducer, output, inputs, count, error);
}
