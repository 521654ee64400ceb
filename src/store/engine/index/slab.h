/* Memory for entries. It is packed into huge pages because lookups land all over it, and on small pages most of their
 * time goes on address translation. What is freed is kept for the next entry of that size. */
#pragma once

#include <stddef.h>

enum { SLAB_STEP = 8, SLAB_MOST_BYTES = 512 };

/* All zeroes is an empty one. */
typedef struct {
    void *spare[SLAB_MOST_BYTES / SLAB_STEP + 1];
    char *chunk; /* begins with a pointer to the one before */
    size_t chunk_used;
} Slab;

void *slab_allocate(Slab *slab, size_t bytes);
void slab_free(Slab *slab, void *memory, size_t bytes);
void slab_destroy(Slab *slab);
