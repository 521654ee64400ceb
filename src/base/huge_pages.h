#pragma once

#include <stddef.h>
#include <stdint.h>
#include <sys/mman.h>

/* Asks for huge pages wherever a whole one fits inside the memory. They fault in faster, and miss the TLB less. */
static inline void prefer_huge_pages(void *start, size_t bytes) {
    enum { HUGE_PAGE_BYTES = 2 << 20 };
    size_t before = -(uintptr_t)start % HUGE_PAGE_BYTES;
    if (bytes >= before + HUGE_PAGE_BYTES)
        madvise((char *)start + before, (bytes - before) / HUGE_PAGE_BYTES * HUGE_PAGE_BYTES, MADV_HUGEPAGE);
}
