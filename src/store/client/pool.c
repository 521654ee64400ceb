#include "store/client/pool.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "base/error.h"
#include "store/client/copy/gpu.h"

ll_status store_pool_map(int fd, const StoreWelcome *welcome, StorePool **pool, ll_error *error) {
    uint64_t bytes = welcome->mapped_bytes;
    size_t steps = bytes / POOL_STEP_BYTES + 1, chunks = bytes / POOL_CHUNK_BYTES + 1;
    StorePool *mapped = calloc(1, sizeof *mapped + steps * sizeof(atomic_bool) + chunks * sizeof(atomic_schar));
    if (!mapped) return ll_fail(error, LL_NO_MEMORY, "out of memory");
    char *base = store_pages_map(fd, bytes);
    if (!base) {
        int failure = errno;
        free(mapped);
        return ll_fail_errno(error, failure, "cannot map the store's pool of %.0f MiB", (double)bytes / (1 << 20));
    }
    madvise(base, bytes, MADV_DONTFORK);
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
