#pragma once

#include <stddef.h>

/* At least `size` bytes, aligned to 64, that are this thread's until its next call or its end. Null without memory. */
void *thread_scratch(size_t size);

typedef struct {
    void *memory;
    size_t size;
} Scratch;

/* Between these two, the thread's launches get other memory. */
Scratch scratch_set_aside(void);
void scratch_take_back(Scratch kept);
