#include "store/client/pool.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "base/error.h"
#include "store/client/gpu.h"

enum { POPULATE_READ = 22 }; /* MADV_POPULATE_READ, from Linux 5.14; on shared memory it maps pages writable too */

ll_status store_pool_map(int fd, const StoreWelcome *welcome, StorePool **pool, ll_error *error) {
    uint64_t bytes = welcome->mapped_bytes;
    size_t steps = bytes / POOL_STEP_BYTES + 1, chunks = bytes / POOL_CHUNK_BYTES + 1;
    StorePool *mapped = calloc(1, sizeof *mapped + steps * sizeof(atomic_bool) + chunks * sizeof(atomic_schar));
    if (!mapped) return ll_fail(error, LL_NO_MEMORY, "out of memory");
    void *base = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (base == MAP_FAILED) {
        int failure = errno;
        free(mapped);
        return ll_fail_errno(error, failure, "cannot map the store's pool of %.0f MiB", (double)bytes / (1 << 20));
    }
    madvise(base, bytes, MADV_DONTFORK);
    madvise(base, bytes, MADV_DONTDUMP);
    madvise(base, bytes, MADV_HUGEPAGE);
    atomic_bool *steps_mapped = (atomic_bool *)(mapped + 1);
    *mapped = (StorePool){base, bytes, welcome->instance, 0, steps_mapped, (atomic_schar *)(steps_mapped + steps)};
    *pool = mapped;
    return LL_OK;
}

void store_pool_unmap(StorePool *pool) {
    store_gpu_unpin(pool);
    munmap(pool->base, pool->bytes);
    free(pool);
}

void store_pool_prefault(StorePool *pool, uint64_t offset, uint64_t bytes) {
    for (uint64_t step = offset / POOL_STEP_BYTES; step * POOL_STEP_BYTES < offset + bytes; step++)
        if (!atomic_load_explicit(&pool->steps_mapped[step], memory_order_relaxed) &&
            !atomic_exchange_explicit(&pool->steps_mapped[step], true, memory_order_relaxed))
            madvise(pool->base + step * POOL_STEP_BYTES, POOL_STEP_BYTES, POPULATE_READ);
}
