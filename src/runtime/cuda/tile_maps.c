#include "runtime/cuda/tile_maps.h"

#include "base/cuda_driver.h"
#include "base/error.h"

enum { WIDEST_PANEL_BYTES = 128, UNIT_BYTES = 16, WORD_BYTES = 4, STRIDE_BITS = 40 };
enum { OF_UINT32 = 2, SWIZZLE_32 = 1, PROMOTE_128 = 2 };

ll_status check_tile_maps(const ll_source *source, ll_error *error) {
    bool valid = source->tile_map_count <= LL_CUDA_MAX_TILE_MAPS;
    for (uint32_t index = 0; valid && index < source->tile_map_count; index++) {
        const ll_cuda_tile_map *map = &source->tile_maps[index];
        valid = map->pointer < source->argument_count && map->stride_argument_count <= 2;
        for (uint32_t which = 0; valid && which < map->stride_argument_count; which++)
            valid = map->stride_arguments[which] < source->argument_count;
    }
    return valid ? LL_OK : ll_fail(error, LL_INVALID, "the tile maps of %s do not match its arguments", source->name);
}

/* The first three axes span one tile. The last slides it over memory, so one map serves every tile with this stride. */
static int64_t encode(const ll_cuda_tile_map *map, const uint64_t *arguments, void *encoded) {
    uint64_t stride = (uint64_t)map->stride_constant, pointer = arguments[map->pointer];
    for (uint32_t which = 0; which < map->stride_argument_count; which++)
        stride *= (uint64_t)(int32_t)arguments[map->stride_arguments[which]];
    if (!stride || stride >> STRIDE_BITS || (stride | pointer) % UNIT_BYTES) return -1;
    uint32_t width = map->panel_bytes ? map->panel_bytes : WIDEST_PANEL_BYTES;
    const uint32_t box[] = {width / WORD_BYTES, map->rows, map->panels, 1}, steps[] = {1, 1, 1, 1};
    const uint64_t shape[] = {box[0], box[1], box[2], UINT64_C(1) << 31};
    const uint64_t strides[] = {stride, width, UNIT_BYTES};
    int result = cuda.encode_tile_map(encoded, OF_UINT32, 4, pointer, shape, strides, box, steps, 0,
                                      SWIZZLE_32 + __builtin_ctz(width) - __builtin_ctz(32), PROMOTE_128, 0);
    return result ? -1 : (int64_t)stride;
}

void encode_tile_maps(const ll_source *source, const uint64_t *arguments, TileMaps *maps) {
    int64_t *strides = maps->words + (size_t)source->tile_map_count * TILE_MAP_WORDS;
    for (size_t index = 0; index < source->tile_map_count; index++)
        strides[index] = encode(&source->tile_maps[index], arguments, maps->words + index * TILE_MAP_WORDS);
}
