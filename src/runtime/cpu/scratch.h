#pragma once

#include <stddef.h>

/* At least `size` bytes, aligned to 64, that are this thread's until its next call or its end. Null without memory. */
void *thread_scratch(size_t size);
