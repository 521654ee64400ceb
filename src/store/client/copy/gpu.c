/* The copy engines need about 4 us for each copy, which is most of the time for a piece of 16 KiB. So the pool is
 * mapped into the GPU, and one kernel moves all the pieces of a batch, cut into tiles. */
#include "store/client/copy/gpu.h"

#include <dlfcn.h>
#include <link.h>
#include <pthread.h>
#include <stdlib.h>

#include "base/cuda_driver.h"
#include "base/error.h"
#include "store/client/interruption.h"

enum { POINTER_RANGE_START = 11, POINTER_RANGE_SIZE = 12, MEMORY_ON_DEVICE = 2, NOT_INITIALISED = 3 };
enum { STREAM_NON_BLOCKING = 1, CAPTURE_RELAXED = 2 };
enum { THREADS = 512, VECTOR_BYTES = 16, TILE_BYTES = 4 * THREADS * VECTOR_BYTES, MAX_TILES = 16384, MAX_BLOCKS = 32 };
enum { UNPINNED = 0, UNPINNABLE = -1 }; /* a pinned chunk has its GPU's number plus one */

typedef struct {
    uint64_t source, target, bytes, unused;
} Tile;

/* In PTX, which the driver compiles, so that the store needs no NVRTC. A block takes a tile at a time. Each thread has
 * four loads in flight, to cover the latency of the bus; a tile that is not aligned goes byte by byte. */
static const char KERNEL[] = ".version 6.0\n"
                             ".target sm_60\n"
                             ".address_size 64\n"
                             ".visible .entry move_tiles(.param .u64 first, .param .u32 total) .maxntid 512, 1, 1 {\n"
                             "  .reg .pred %p<4>;\n"
                             "  .reg .b32 %tile, %count, %step, %thread, %byte;\n"
                             "  .reg .b64 %tiles, %row, %source, %target, %left, %low, %offset, %v<8>;\n"
                             "  ld.param.u64 %tiles, [first];\n"
                             "  ld.param.u32 %count, [total];\n"
                             "  mov.u32 %tile, %ctaid.x;\n"
                             "  mov.u32 %step, %nctaid.x;\n"
                             "  mov.u32 %thread, %tid.x;\n"
                             "TILE:\n"
                             "  setp.ge.u32 %p0, %tile, %count;\n"
                             "  @%p0 ret;\n"
                             "  mad.wide.u32 %row, %tile, 32, %tiles;\n"
                             "  add.u32 %tile, %tile, %step;\n"
                             "  ld.global.v2.u64 {%source, %target}, [%row];\n"
                             "  ld.global.u64 %left, [%row+16];\n"
                             "  or.b64 %low, %source, %target;\n"
                             "  or.b64 %low, %low, %left;\n"
                             "  and.b64 %low, %low, 15;\n"
                             "  setp.ne.u64 %p1, %low, 0;\n"
                             "  selp.u32 %byte, 1, 16, %p1;\n"
                             "  mul.wide.u32 %offset, %thread, %byte;\n"
                             "  add.s64 %source, %source, %offset;\n"
                             "  add.s64 %target, %target, %offset;\n"
                             "  sub.s64 %left, %left, %offset;\n"
                             "  @%p1 bra BYTE;\n"
                             "  setp.gt.s64 %p0, %left, 0;\n"
                             "  setp.gt.s64 %p1, %left, 8192;\n"
                             "  setp.gt.s64 %p2, %left, 16384;\n"
                             "  setp.gt.s64 %p3, %left, 24576;\n"
                             "  @%p0 ld.global.v2.u64 {%v0, %v1}, [%source];\n"
                             "  @%p1 ld.global.v2.u64 {%v2, %v3}, [%source+8192];\n"
                             "  @%p2 ld.global.v2.u64 {%v4, %v5}, [%source+16384];\n"
                             "  @%p3 ld.global.v2.u64 {%v6, %v7}, [%source+24576];\n"
                             "  @%p0 st.global.v2.u64 [%target], {%v0, %v1};\n"
                             "  @%p1 st.global.v2.u64 [%target+8192], {%v2, %v3};\n"
                             "  @%p2 st.global.v2.u64 [%target+16384], {%v4, %v5};\n"
                             "  @%p3 st.global.v2.u64 [%target+24576], {%v6, %v7};\n"
                             "  bra TILE;\n"
                             "BYTE:\n"
                             "  setp.le.s64 %p0, %left, 0;\n"
                             "  @%p0 bra TILE;\n"
                             "  ld.global.u8 %byte, [%source];\n"
                             "  st.global.u8 [%target], %byte;\n"
                             "  add.s64 %source, %source, 512;\n"
                             "  add.s64 %target, %target, 512;\n"
                             "  sub.s64 %left, %left, 512;\n"
                             "  bra BYTE;\n"
                             "}\n";

/* What one copy at a time needs. Kept for the life of the process. */
typedef struct Lane {
    struct Lane *next;
    void *stream;
    Tile *tiles; /* pinned, and read by the kernel in place */
} Lane;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static void *kernels[CUDA_MAX_DEVICES];
static Lane *idle_lanes[CUDA_MAX_DEVICES];

static int note_loads(struct dl_phdr_info *library, size_t size, void *loads) {
    (void)size;
    *(unsigned long long *)loads = library->dlpi_adds;
    return 1;
}

static bool driver_is_running(void) {
    static void *_Atomic probe;
    static atomic_ullong loads_seen;
    if (!atomic_load(&probe)) { /* dlopen searches the disk, so try it only when some library has been loaded since */
        unsigned long long loads = 0;
        dl_iterate_phdr(note_loads, &loads);

        void *library = loads == atomic_load(&loads_seen) ? NULL : dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
        if (library) atomic_store(&probe, dlsym(library, "cuCtxGetCurrent"));
        atomic_store(&loads_seen, loads);
    }
    int (*current_context)(void **) = (int (*)(void **))atomic_load(&probe);
    return current_context && current_context(&(void *){NULL}) != NOT_INITIALISED && cuda_start(NULL) == LL_OK;
}

bool store_gpu_region(uintptr_t address, StoreRegion *region) {
    if (!driver_is_running()) return false;
    int kinds[] = {CUDA_POINTER_MEMORY_TYPE, CUDA_POINTER_DEVICE, POINTER_RANGE_START, POINTER_RANGE_SIZE}, type = 0,
        device = 0;
    uint64_t start = 0, bytes = 0;
    if (cuda.pointer_attributes(4, kinds, (void *[]){&type, &device, &start, &bytes}, address) != CUDA_OK) return false;
    *region = (StoreRegion){start, start + bytes, device};
    return type == MEMORY_ON_DEVICE && device >= 0 && device < CUDA_MAX_DEVICES && address >= start &&
           address < region->end;
}

static ll_status prepare_lane(int device, Lane *lane, ll_error *error) {
    void *module = NULL;
    if (!kernels[device]) {
        LL_TRY(cuda_check(cuda.module_load(&module, KERNEL), "load the store's kernel", error));
        LL_TRY(
            cuda_check(cuda.module_function(&kernels[device], module, "move_tiles"), "load the store's kernel", error));
    }
    if (!lane->stream)
        LL_TRY(cuda_check(cuda.stream_create(&lane->stream, STREAM_NON_BLOCKING), "make a stream", error));
    if (lane->tiles) return LL_OK;
    return cuda_check(cuda.host_alloc((void **)&lane->tiles, MAX_TILES * sizeof(Tile), CUDA_HOST_MAPPED), "pin memory",
                      error);
}

/* Gives a lane to put back even if it fails, unless that is null. */
static ll_status take_lane(int device, Lane **lane, ll_error *error) {
    pthread_mutex_lock(&lock);
    if ((*lane = idle_lanes[device]))
        idle_lanes[device] = (*lane)->next;
    else
        *lane = calloc(1, sizeof **lane);
    ll_status status = *lane ? prepare_lane(device, *lane, error) : ll_fail(error, LL_NO_MEMORY, "out of memory");
    pthread_mutex_unlock(&lock);
    return status;
}

static void put_lane_back(int device, Lane *lane) {
    pthread_mutex_lock(&lock);
    lane->next = idle_lanes[device];
    idle_lanes[device] = lane;
    pthread_mutex_unlock(&lock);
}

/* The chunk's address on the GPU, or 0 if it cannot be pinned. Pinning commits memory, so it waits for a first use. */
static uint64_t pin_chunk(StorePool *pool, int device, uint64_t chunk) {
    uint64_t offset = chunk * POOL_CHUNK_BYTES, address = 0;
    if (atomic_load(&pool->chunk_pins[chunk]) == UNPINNED) {
        uint64_t bytes = pool->bytes - offset < POOL_CHUNK_BYTES ? pool->bytes - offset : POOL_CHUNK_BYTES;
        store_pages_prefault(pool->base, pool->steps_mapped, offset, bytes);
        pthread_mutex_lock(&lock);
        if (atomic_load(&pool->chunk_pins[chunk]) == UNPINNED) {
            int result = cuda.host_register(pool->base + offset, bytes, CUDA_HOST_PORTABLE | CUDA_HOST_MAPPED);
            atomic_store(&pool->chunk_pins[chunk], (signed char)(result == CUDA_OK ? device + 1 : UNPINNABLE));
        }
        pthread_mutex_unlock(&lock);
    }
    bool pinned = atomic_load(&pool->chunk_pins[chunk]) != UNPINNABLE;
    return pinned && cuda.host_address(&address, pool->base + offset, 0) == CUDA_OK ? address : 0;
}

void store_gpu_unpin(StorePool *pool) {
    for (uint64_t chunk = 0; chunk * POOL_CHUNK_BYTES < pool->bytes; chunk++) {
        int device = atomic_load(&pool->chunk_pins[chunk]) - 1;
        bool switched = false;
        if (device < 0 || cuda_enter(device, &switched, NULL) != LL_OK) continue;
        cuda.host_unregister(pool->base + chunk * POOL_CHUNK_BYTES);
        cuda_leave(switched);
    }
}

typedef struct {
    StorePool *pool;
    const ll_store_options *options;
    Lane *lane;
    int device;
    bool to_pool;
    uint32_t tile_count;
    uint64_t chunk, chunk_address;
} Copy;

static ll_status run_tiles(Copy *copy, ll_error *error) {
    uint32_t count = copy->tile_count, blocks = count < MAX_BLOCKS ? count : MAX_BLOCKS;
    copy->tile_count = 0;
    if (count)
        LL_TRY(cuda_check(cuda.launch(kernels[copy->device], blocks, 1, 1, THREADS, 1, 1, 0, copy->lane->stream,
                                      (void *[]){&copy->lane->tiles, &count}, NULL),
                          "copy on the GPU", error));
    return cuda_check(cuda.stream_synchronize(copy->lane->stream), "copy on the GPU", error);
}

static ll_status add_tiles(Copy *copy, uint64_t source, uint64_t target, uint64_t bytes, ll_error *error) {
    while (bytes) {
        /* A ragged start or end gets a small tile to itself, so that the rest is aligned. */
        uint64_t ragged = -target % VECTOR_BYTES,
                 whole = bytes < TILE_BYTES ? bytes - bytes % VECTOR_BYTES : TILE_BYTES;
        uint64_t taken = ragged && ragged < bytes ? ragged : whole ? whole : bytes;
        if (copy->tile_count == MAX_TILES) LL_TRY(run_tiles(copy, error));
        copy->lane->tiles[copy->tile_count++] = (Tile){source, target, taken};
        source += taken;
        target += taken;
        bytes -= taken;
    }
    return LL_OK;
}

static ll_status add_span(Copy *copy, const StoreSpan *span, ll_error *error) {
    for (uint64_t done = 0, bytes; done < span->bytes; done += bytes) {
        uint64_t offset = span->offset + done, memory = (uintptr_t)span->memory + done,
                 within = offset % POOL_CHUNK_BYTES;
        bytes = span->bytes - done < POOL_CHUNK_BYTES - within ? span->bytes - done : POOL_CHUNK_BYTES - within;
        if (offset / POOL_CHUNK_BYTES != copy->chunk) {
            LL_TRY(store_check_interrupt(copy->options, error));
            copy->chunk_address = pin_chunk(copy->pool, copy->device, copy->chunk = offset / POOL_CHUNK_BYTES);
        }
        bool tiled = copy->chunk_address && ((offset - memory) % VECTOR_BYTES == 0 || bytes < TILE_BYTES);
        uint64_t pooled = tiled ? copy->chunk_address + within : (uintptr_t)copy->pool->base + offset;
        uint64_t source = copy->to_pool ? memory : pooled, target = copy->to_pool ? pooled : memory;
        LL_TRY(tiled
                   ? add_tiles(copy, source, target, bytes, error)
                   : cuda_check(cuda.copy_async(target, source, bytes, copy->lane->stream), "copy on the GPU", error));
    }
    return LL_OK;
}

static bool gives_up(const void *options) { return store_check_interrupt(options, NULL) != LL_OK; }

/* The host waits for the default stream, because a copy that was queued behind a kernel could not be taken back. */
static ll_status copy_spans(Copy *copy, const StoreSpan *spans, size_t count, ll_error *error) {
    int result = cuda_await(NULL, gives_up, copy->options);
    if (result == CUDA_NOT_READY) return ll_fail(error, LL_INTERRUPTED, "the store's call was interrupted");
    LL_TRY(cuda_check(result, "wait for the default stream", error));
    for (size_t index = 0; index < count; index++)
        if (spans[index].device == copy->device) LL_TRY(add_span(copy, &spans[index], error));
    return run_tiles(copy, error);
}

ll_status store_gpu_copy(StorePool *pool, int device, const StoreSpan *spans, size_t count, bool to_pool,
                         const ll_store_options *options, ll_error *error) {
    bool switched = false;
    LL_TRY(cuda_enter(device, &switched, error));
    int capture_mode = CAPTURE_RELAXED; /* or these calls would spoil a graph that another thread is capturing */
    cuda.capture_mode(&capture_mode);
    Copy copy = {pool, options, .device = device, .to_pool = to_pool, .chunk = UINT64_MAX};
    ll_status status = take_lane(device, &copy.lane, error);
    if (status == LL_OK && (status = copy_spans(&copy, spans, count, error)) != LL_OK)
        cuda.stream_synchronize(copy.lane->stream);
    if (copy.lane) put_lane_back(device, copy.lane);
    cuda.capture_mode(&capture_mode);
    cuda_leave(switched);
    return status;
}
