#include "store/engine/index/slab.h"

#include <assert.h>
#include <stdlib.h>
#include <sys/mman.h>

#ifdef __SANITIZE_ADDRESS__
enum { USE_MALLOC = 1 }; /* so that the sanitizer sees each entry */
#else
enum { USE_MALLOC = 0 };
#endif
enum { CHUNK_BYTES = 2 << 20 };

static size_t steps_for(size_t bytes) { return (bytes + SLAB_STEP - 1) / SLAB_STEP; }

void *slab_allocate(Slab *slab, size_t bytes) {
    assert(bytes >= sizeof(void *) && bytes <= SLAB_MOST_BYTES);
    if (USE_MALLOC) return malloc(bytes);
    size_t steps = steps_for(bytes);
    void **spare = slab->spare[steps];
    if (spare) {
        slab->spare[steps] = *spare;
        return spare;
    }
    if (!slab->chunk || slab->chunk_used + steps * SLAB_STEP > CHUNK_BYTES) {
        char *chunk = aligned_alloc(CHUNK_BYTES, CHUNK_BYTES);
        if (!chunk) return NULL;
        madvise(chunk, CHUNK_BYTES, MADV_HUGEPAGE);
        *(char **)chunk = slab->chunk;
        slab->chunk = chunk;
        slab->chunk_used = sizeof(char *);
    }
    slab->chunk_used += steps * SLAB_STEP;
    return slab->chunk + slab->chunk_used - steps * SLAB_STEP;
}

void slab_free(Slab *slab, void *memory, size_t bytes) {
    if (USE_MALLOC) {
        free(memory);
        return;
    }
    *(void **)memory = slab->spare[steps_for(bytes)];
    slab->spare[steps_for(bytes)] = memory;
}

void slab_destroy(Slab *slab) {
    for (char *chunk = slab->chunk, *before; chunk; chunk = before) {
        before = *(char **)chunk;
        free(chunk);
    }
    *slab = (Slab){0};
}
