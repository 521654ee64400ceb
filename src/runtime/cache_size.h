/* Keeps the kernel cache's folder within LOWLAND_CACHE_SIZE. */
#pragma once

#include <stddef.h>

#include "lowland/error.h"

ll_status cache_size_limit(uint64_t *bytes, ll_error *error);

/* Counts a file that was just put in the folder. Past the limit, removes those that were used longest ago. */
void cache_size_add(int folder, size_t bytes);
