#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "runtime/cpu/c_compiler.h"
#include "runtime/cpu/grid.h"
#include "runtime/cpu/locks.h"
#include "runtime/cpu/shared_object.h"
#include "runtime/cpu/spares.h"
#include "runtime/cpu/torch_threads.h"
#include "runtime/kernel.h"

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
    history_free(&((CpuKernel *)kernel)->program.history);
    free(kernel);
}

ll_status cpu_kernel_load(const ll_source *source, ll_kernel **kernel, ll_error *error) {
    if (source->target.isa > LL_ISA_AVX512)
        return ll_fail(error, LL_INVALID, "no instruction set is numbered %d", (int)source->target.isa);
    Bytes object = {0};
    LL_TRY(c_compiler_build(source, &object, error));
    void *library = NULL;
    ll_status status = shared_object_open(&object, source->has_lines, &library, error);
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
                          {.code = {entry, segment_around((void *)entry), !source->only_reads},
                           .scratch_bytes = source->scratch_bytes,
                           .zeroed_bytes = source->zeroed_bytes,
                           .in_order = source->in_order,
                           .in_any_order = source->in_any_order,
                           .merging = source->merging,
                           .divisor_count = source->divisor_count,
                           .window_count = source->window_count,
                           .argument_count = source->argument_count}};
    memcpy(loaded->program.divisors, source->divisors, sizeof source->divisors);
    *kernel = &loaded->base;
    locks_share(library);
    int (**print_line)(int, const char *, ...) = dlsym(library, "print_line");
    if (print_line) *print_line = run_print_line;
    uint32_t (**when_polling)(void) = dlsym(library, "when_polling");
    if (when_polling) *when_polling = spares_when_polling;
    loaded->program.polls = when_polling;
    torch_threads_find();
    run_take_signals();
    return LL_OK;
}

const char *cpu_kernel_file(const ll_kernel *kernel, uint64_t *entry_address) {
    Dl_info info;
    if (kernel->launch != launch_on_cpu) return NULL;
    void *entry = (void *)((const CpuKernel *)kernel)->program.code.entry;
    if (!dladdr(entry, &info)) return NULL;
    *entry_address = (uintptr_t)entry - (uintptr_t)info.dli_fbase;
    return info.dli_fname;
}
