#include "runtime/kernel.h"

#include "base/error.h"
#include "runtime/cache_size.h"
#include "runtime/supervisor.h"

ll_supervisor supervisor;

void ll_runtime_supervise(ll_supervisor given) { supervisor = given; }

ll_status ll_kernel_load(const ll_source *source, ll_kernel **kernel, ll_error *error) {
    *kernel = NULL;
    LL_TRY(cache_size_limit(&(uint64_t){0}, error));
    switch (source->target.backend) {
    case LL_BACKEND_CPU: return cpu_kernel_load(source, kernel, error);
    case LL_BACKEND_CUDA: return cuda_kernel_load(source, kernel, error);
    default: return ll_fail(error, LL_UNSUPPORTED, "back end %d is not built", (int)source->target.backend);
    }
}

void ll_kernel_free(ll_kernel *kernel) {
    if (kernel) kernel->destroy(kernel);
}

ll_status ll_kernel_launch(ll_kernel *kernel, const ll_launch *launch, ll_error *error) {
    const int32_t *grid = launch->grid;
    int64_t programs = 0;
    if ((grid[0] | grid[1] | grid[2]) < 0 || __builtin_mul_overflow((int64_t)grid[0] * grid[1], grid[2], &programs) ||
        programs > INT64_MAX / 2)
        return ll_fail(error, LL_INVALID,
                       "the grid is (%d, %d, %d); expected sizes of 0 or more, with a product below 2**62", grid[0],
                       grid[1], grid[2]);
    return programs ? kernel->launch(kernel, launch, error) : LL_OK;
}
