#include <dlfcn.h>
#include <stdlib.h>

#include "base/error.h"
#include "runtime/c_compiler.h"
#include "runtime/grid.h"
#include "runtime/kernel.h"
#include "runtime/shared_object.h"
#include "runtime/torch_threads.h"

typedef struct {
    ll_kernel base;
    void *library;
    CpuProgram program;
} CpuKernel;

static ll_status launch_on_cpu(ll_kernel *kernel, const ll_launch *launch, ll_error *error) {
    return grid_run(&((CpuKernel *)kernel)->program, launch, error);
}

static void destroy(ll_kernel *kernel) {
    dlclose(((CpuKernel *)kernel)->library);
    free(kernel);
}

ll_status cpu_kernel_load(const ll_source *source, ll_kernel **kernel, ll_error *error) {
    if (source->target.isa > LL_ISA_AVX512)
        return ll_fail(error, LL_INVALID, "no instruction set is numbered %d", (int)source->target.isa);
    Bytes object = {0};
    LL_TRY(c_compiler_build(source, &object, error));
    void *library = NULL;
    ll_status status = shared_object_open(&object, &library, error);
    free(object.data);
    LL_TRY(status);

    ll_cpu_entry *entry = (ll_cpu_entry *)dlsym(library, source->name);
    CpuKernel *loaded = entry ? malloc(sizeof *loaded) : NULL;
    if (!loaded) {
        dlclose(library);
        return entry ? ll_fail(error, LL_NO_MEMORY, "out of memory")
                     : ll_fail(error, LL_INVALID, "the source does not define %s", source->name);
    }
    *loaded = (CpuKernel){{launch_on_cpu, destroy},
                          library,
                          {.entry = entry, .scratch_bytes = source->scratch_bytes, .in_order = source->in_order}};
    *kernel = &loaded->base;
    torch_threads_find();
    return LL_OK;
}
