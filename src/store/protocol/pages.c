#include "store/protocol/pages.h"

#include <errno.h>
#include <stddef.h>
#include <sys/mman.h>

enum {
    POPULATE_READ = 22, /* MADV_POPULATE_READ, from Linux 5.14; on shared memory it maps pages writable too */
    COLLAPSE = 25,      /* MADV_COLLAPSE, from Linux 6.1 */
};

char *store_pages_map(int fd, uint64_t bytes) {
    char *room = mmap(NULL, bytes + POOL_STEP_BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (room == MAP_FAILED) return NULL;
    size_t lead = -(uintptr_t)room % POOL_STEP_BYTES;
    if (lead) munmap(room, lead);
    munmap(room + lead + bytes, POOL_STEP_BYTES - lead);
    char *pool = mmap(room + lead, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, fd, 0);
    if (pool == MAP_FAILED) {
        int failure = errno;
        munmap(room + lead, bytes);
        errno = failure;
        return NULL;
    }
    madvise(pool, bytes, MADV_DONTDUMP);
    madvise(pool, bytes, MADV_HUGEPAGE);
    return pool;
}

/* Every writer comes to map every step, and 512 small pages take longer to map than to fill. Most systems give shared
 * memory no huge pages of their own accord, but will collapse a range that has one page in it. */
static void map_step(char *step) {
    static atomic_bool no_huge_pages; /* looking for one where there is none is slow */
    if (!atomic_load_explicit(&no_huge_pages, memory_order_relaxed) && !madvise(step, 1, POPULATE_READ) &&
        madvise(step, POOL_STEP_BYTES, COLLAPSE) < 0 && errno == ENOMEM)
        atomic_store_explicit(&no_huge_pages, true, memory_order_relaxed);
    madvise(step, POOL_STEP_BYTES, POPULATE_READ);
}

void store_pages_prefault(char *pool, atomic_bool *steps_mapped, uint64_t offset, uint64_t bytes) {
    for (uint64_t step = offset / POOL_STEP_BYTES; step * POOL_STEP_BYTES < offset + bytes; step++)
        if (!atomic_load_explicit(&steps_mapped[step], memory_order_relaxed) &&
            !atomic_exchange_explicit(&steps_mapped[step], true, memory_order_relaxed))
            map_step(pool + step * POOL_STEP_BYTES);
}
