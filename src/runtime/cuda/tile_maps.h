/* Makes the descriptors through which Hopper's copy engine reads tiles. */
#pragma once

#include "lowland/error.h"
#include "lowland/source.h"

enum { TILE_MAP_WORDS = 16 };

/* A kernel's second parameter, at its largest. */
typedef struct {
    _Alignas(64) int64_t words[LL_CUDA_MAX_TILE_MAPS * (TILE_MAP_WORDS + 1)];
} TileMaps;

ll_status check_tile_maps(const ll_source *source, ll_error *error);
void encode_tile_maps(const ll_source *source, const uint64_t *arguments, TileMaps *maps);
