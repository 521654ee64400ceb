/* Loads a cubin on each GPU as it is first launched there, and queues launches. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/cuda_driver.h"
#include "base/error.h"
#include "runtime/cuda/nvrtc.h"
#include "runtime/cuda/roster.h"
#include "runtime/cuda/tile_maps.h"
#include "runtime/kernel.h"
#include "runtime/reciprocals.h"
#include "runtime/supervisor.h"

enum { MAX_ARGUMENTS = 500, MAX_GRID_YZ = 65535, SCRATCH_BUDGET_BYTES = 1 << 29 };
/* A launch of more programs than the first waits after each stretch, so that Ctrl-C can keep the rest from starting. */
enum { HUGE_GRID = 1 << 24, STRETCH_PROGRAMS = 1 << 22, STRETCH_BOXES = 1024 };
enum { FUNCTION_SHARED_LIMIT = 8, CAPTURE_RELAXED = 2 };
/* Older drivers cannot capture a launch that starts early in a graph. */
enum { START_EARLY = 6, OLDEST_DRIVER_TO_START_EARLY = 12030 };

typedef struct {
    ll_kernel base;
    ll_source source; /* without its text */
    Bytes cubin;
    RosterEntry entry;
    _Atomic uint32_t *failure; /* host memory that every GPU can write */
    void *_Atomic functions[CUDA_MAX_DEVICES];
    char name[];
} CudaKernel;

typedef struct {
    ll_cuda_header header;
    uint64_t arguments[MAX_ARGUMENTS];
} Parameter;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* for loading */

static ll_status check(const CudaKernel *kernel, int result, ll_error *error) {
    if (result == CUDA_OK) return LL_OK;
    if (result == CUDA_NOT_READY) return ll_fail(error, LL_INTERRUPTED, "the wait for the kernel was interrupted");
    char doing[256];
    snprintf(doing, sizeof doing, "run the kernel %s", kernel->name);
    return cuda_check(result, doing, error);
}

static int load_function(CudaKernel *kernel, void **function) {
    void *module = NULL;
    int version = 0;
    if (kernel->source.starts_early && (cuda.version(&version) || version < OLDEST_DRIVER_TO_START_EARLY))
        kernel->source.starts_early = false;
    int result = cuda.module_load(&module, kernel->cubin.data);
    if (!result) result = cuda.module_function(function, module, kernel->name);
    if (!result) result = cuda.function_set(*function, FUNCTION_SHARED_LIMIT, (int)kernel->source.shared_bytes);
    if (!result && kernel->source.reports && !kernel->failure) {
        void *memory = NULL;
        result = cuda.host_alloc(&memory, sizeof *kernel->failure, CUDA_HOST_PORTABLE | CUDA_HOST_MAPPED);
        if (!result) atomic_init(kernel->failure = memory, 0);
    }
    if (result && module) cuda.module_unload(module);
    return result;
}

static int find_function(CudaKernel *kernel, int device, void **function) {
    if ((*function = atomic_load_explicit(&kernel->functions[device], memory_order_acquire))) return CUDA_OK;
    int result = CUDA_OK, mode = CAPTURE_RELAXED; /* so that a first launch can be captured in a graph */
    pthread_mutex_lock(&lock);
    cuda.capture_mode(&mode);
    if (kernel->source.can_be_stopped) result = roster_share_requests(device);
    if (!result && !(*function = kernel->functions[device])) result = load_function(kernel, function);
    if (!result) atomic_store_explicit(&kernel->functions[device], *function, memory_order_release);
    cuda.capture_mode(&mode);
    pthread_mutex_unlock(&lock);
    return result;
}

static int64_t least(int64_t left, int64_t right) { return left < right ? left : right; }

static bool is_huge(const int32_t grid[3]) { return (double)grid[0] * grid[1] * grid[2] > HUGE_GRID; }

/* The largest box of the grid that one launch may cover. */
static void choose_box(const int32_t grid[3], const ll_source *source, int64_t box[3]) {
    int64_t room = source->scratch_bytes ? (int64_t)(SCRATCH_BUDGET_BYTES / source->scratch_bytes) + 1 : INT64_MAX;
    if (is_huge(grid)) room = least(room, STRETCH_PROGRAMS);
    if (source->in_order) room = 1;
    for (int axis = 0; axis < 3; axis++) {
        box[axis] = least(least(grid[axis], room), axis ? MAX_GRID_YZ : INT32_MAX);
        room /= box[axis];
    }
}

static bool gives_up(const void *unused) { return (void)unused, is_interrupted(); }

/* CUDA_NOT_READY after Ctrl-C. */
static int end_stretch(void *stream) {
    int capturing = 0, result = cuda.stream_capturing(stream, &capturing);
    if (!result && !capturing) result = cuda_await(stream, gives_up, NULL);
    return !result && is_interrupted() ? CUDA_NOT_READY : result;
}

static int queue_box(const CudaKernel *kernel, void *function, const int64_t box[3], void *parameters[], void *stream) {
    static const CudaLaunchAttribute early = {START_EARLY, {1}};
    CudaLaunch launch = {{box[0], box[1], box[2]},
                         {kernel->source.threads, 1, 1},
                         kernel->source.shared_bytes,
                         stream,
                         &early,
                         kernel->source.starts_early && !kernel->source.scratch_bytes};
    return cuda.launch_configured(&launch, function, parameters, NULL);
}

static void count_blocks(const int32_t grid[3], ll_merging merging, int32_t blocks[3]) {
    memcpy(blocks, grid, 3 * sizeof *grid);
    if (merging.most) blocks[merging.axis] = (grid[merging.axis] - 1) / merging.most + 1;
}

static int queue_boxes(const CudaKernel *kernel, void *function, const int32_t grid[3], const int64_t box[3],
                       Parameter *parameter, void *stream) {
    TileMaps maps;
    encode_tile_maps(&kernel->source, parameter->arguments, &maps);
    int64_t programs = 0, boxes = 0; /* in this stretch */
    for (int64_t z = 0; z < grid[2]; z += box[2])
        for (int64_t y = 0; y < grid[1]; y += box[1])
            for (int64_t x = 0; x < grid[0]; x += box[0]) {
                int result = CUDA_OK;
                if (boxes == STRETCH_BOXES || (is_huge(grid) && 2 * programs > STRETCH_PROGRAMS)) {
                    result = end_stretch(stream);
                    programs = boxes = 0;
                }
                memcpy(parameter->header.first, (int32_t[]){(int32_t)x, (int32_t)y, (int32_t)z}, 3 * sizeof(int32_t));
                int64_t part[3] = {least(box[0], grid[0] - x), least(box[1], grid[1] - y), least(box[2], grid[2] - z)};
                if (!result) result = queue_box(kernel, function, part, (void *[]){parameter, &maps}, stream);
                if (result) return result;
                programs += part[0] * part[1] * part[2];
                boxes++;
            }
    return CUDA_OK;
}

static int queue(CudaKernel *kernel, const ll_launch *launch) {
    void *function = NULL;
    int result = find_function(kernel, launch->device, &function);
    if (result) return result;
    Parameter parameter;
    parameter.header = (ll_cuda_header){.failure = kernel->source.reports ? (uintptr_t)kernel->failure : 0};
    memcpy(parameter.header.grid, launch->grid, sizeof launch->grid);
    if (kernel->source.argument_count)
        memcpy(parameter.arguments, launch->arguments, kernel->source.argument_count * sizeof(uint64_t));
    append_reciprocals(parameter.arguments, kernel->source.argument_count, kernel->source.divisors,
                       kernel->source.divisor_count);
    int64_t box[3];
    int32_t blocks[3];
    count_blocks(launch->grid, kernel->source.merging, blocks);
    choose_box(blocks, &kernel->source, box);
    if (kernel->source.scratch_bytes)
        result = cuda.alloc_async(&parameter.header.scratch, box[0] * box[1] * box[2] * kernel->source.scratch_bytes,
                                  launch->stream);
    if (result) return result;
    roster_note_launch(&kernel->entry, launch, &parameter.header);
    result = queue_boxes(kernel, function, blocks, box, &parameter, launch->stream);
    if (parameter.header.scratch) cuda.free_async(parameter.header.scratch, launch->stream);
    return result;
}

static ll_status await_stream(const CudaKernel *kernel, void *stream, ll_error *error) {
    int result = cuda_await(stream, gives_up, NULL);
    return check(kernel, result ? result : cuda.stream_synchronize(stream), error); /* which flushes what it printed */
}

/* A captured launch cannot be waited for. An assertion that fails in a replay is reported by the next launch. */
static ll_status await_report(CudaKernel *kernel, void *stream, ll_error *error) {
    int capturing = 0;
    LL_TRY(check(kernel, cuda.stream_capturing(stream, &capturing), error));
    if (!capturing) LL_TRY(await_stream(kernel, stream, error));
    uint32_t site = atomic_exchange(kernel->failure, 0);
    if (!site) return LL_OK;
    ll_set_error(error, LL_BAD_KERNEL, 0, "an assertion in the kernel failed");
    if (error) error->site = site;
    return LL_BAD_KERNEL;
}

static ll_status launch_on_gpu(ll_kernel *base, const ll_launch *launch, ll_error *error) {
    CudaKernel *kernel = (CudaKernel *)base;
    bool switched = false;
    LL_TRY(cuda_enter(launch->device, &switched, error));
    ll_status status = check(kernel, queue(kernel, launch), error);
    if (status == LL_OK && kernel->source.reports) status = await_report(kernel, launch->stream, error);
    cuda_leave(switched);
    return status;
}

/* The modules and the failure word stay, because a captured graph may still use them. */
static void destroy(ll_kernel *base) {
    CudaKernel *kernel = (CudaKernel *)base;
    roster_remove(&kernel->entry);
    free(kernel->cubin.data);
    free(kernel);
}

ll_status cuda_kernel_load(const ll_source *source, ll_kernel **kernel, ll_error *error) {
    if (source->argument_count > MAX_ARGUMENTS)
        return ll_fail(error, LL_UNSUPPORTED, "the kernel has %u arguments; a GPU takes at most %d",
                       source->argument_count, MAX_ARGUMENTS);
    LL_TRY(check_tile_maps(source, error));
    Bytes cubin = {0};
    LL_TRY(nvrtc_build(source, &cubin, error));
    size_t name_size = strlen(source->name) + 1;
    CudaKernel *loaded = calloc(1, sizeof *loaded + name_size);
    if (!loaded) {
        free(cubin.data);
        return ll_fail(error, LL_NO_MEMORY, "out of memory");
    }
    loaded->base = (ll_kernel){launch_on_gpu, destroy};
    loaded->source = *source;
    loaded->source.name = memcpy(loaded->name, source->name, name_size);
    loaded->source.text = NULL;
    loaded->cubin = cubin;
    roster_add(&loaded->entry);
    *kernel = &loaded->base;
    return LL_OK;
}
