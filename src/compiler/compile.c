#include "compiler/compile.h"

#include "compiler/analysis/origins.h"
#include "compiler/cpu/cpu.h"
#include "compiler/cuda/cuda.h"
#include "compiler/passes/passes.h"

Compiled compile_function(const Function *function, const CompileOptions *options) {
    if (function->region) ir_fail(function, LL_INVALID, "the kernel has a region that was never ended");
    bool for_gpu = options->target.backend == LL_BACKEND_CUDA;
    if (!for_gpu && options->target.backend != LL_BACKEND_CPU)
        ir_fail(function, LL_UNSUPPORTED, "there is no such back end");
    function->context->target_casts_fp8 = for_gpu && options->target.cuda_arch >= OLDEST_ARCH_WITH_FP8;
    const Function *prepared = remove_dead_values(function);
    if (!options->plain) prepared = simplify_variables(prepared);
    prepared = remove_dead_values(widen_narrow_floats(prepared));
    if (!options->plain) prepared = remove_dead_values(add_inside_dots(prepared));
    if (!options->plain && !for_gpu) prepared = remove_dead_values(reduce_inside_loops(prepared));
    Compiled compiled = for_gpu ? compile_for_cuda(prepared, options) : compile_for_cpu(prepared, options);
    compiled.optimised_ir = ir_print(prepared);
    compiled.uses = find_memory_uses(prepared);
    return compiled;
}
