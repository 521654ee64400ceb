#include <dlfcn.h>
#include <pthread.h>
#include <stdalign.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "runtime/cpu/c_compiler.h"
#include "runtime/cpu/grid.h"
#include "runtime/cpu/shared_object.h"
#include "runtime/cpu/spares.h"
#include "runtime/cpu/torch_threads.h"
#include "runtime/kernel.h"

typedef struct {
    ll_kernel base;
    void *library;
    CpuProgram program;
} CpuKernel;

static alignas(64) uint32_t atomic_locks[16 << LL_LOCK_BITS];

/* The threads that held them are not in a forked child. */
static void release_locks(void) { memset(atomic_locks, 0, sizeof atomic_locks); }
static void watch_for_forks(void) { pthread_atfork(NULL, NULL, release_locks); }

static void share_locks(void *library) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    uint32_t **table = dlsym(library, "atomic_locks");
    if (!table) return;
    pthread_once(&once, watch_for_forks);
    *table = atomic_locks;
}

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
                          {.entry = entry,
                           .scratch_bytes = source->scratch_bytes,
                           .zeroed_bytes = source->zeroed_bytes,
                           .in_order = source->in_order,
                           .in_any_order = source->in_any_order}};
    *kernel = &loaded->base;
    share_locks(library);
    uint32_t (**when_polling)(void) = dlsym(library, "when_polling");
    if (when_polling) *when_polling = spares_when_polling;
    loaded->program.polls = when_polling;
    torch_threads_find();
    return LL_OK;
}
