#include "base/cuda_driver.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/error.h"

CudaDriver cuda;

static pthread_once_t start_once = PTHREAD_ONCE_INIT;
static ll_error start_error;
static int device_count;
static void *_Atomic primary_contexts[CUDA_MAX_DEVICES];

ll_status cuda_check(int result, const char *doing, ll_error *error) {
    if (result == CUDA_OK) return LL_OK;
    if (result == CUDA_OUT_OF_MEMORY) return ll_fail(error, LL_NO_MEMORY, "cannot %s: the GPU is out of memory", doing);
    const char *reason = NULL;
    if (cuda.error_string(result, &reason) != CUDA_OK || !reason) reason = "unknown error";
    return ll_fail(error, LL_SYSTEM, "cannot %s: %s (CUDA error %d)", doing, reason, result);
}

static ll_status open_driver(ll_error *error) {
    void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
    if (!library) return ll_fail(error, LL_UNSUPPORTED, "no NVIDIA driver is installed (%s)", dlerror());
#define CUDA_RESOLVE(member, symbol, parameters)                                                                       \
    if (!(*(void **)&cuda.member = dlsym(library, symbol)))                                                            \
        return ll_fail(error, LL_UNSUPPORTED, "the NVIDIA driver is too old (it lacks %s); install 525 or later",      \
                       symbol);
    CUDA_FUNCTIONS(CUDA_RESOLVE)
    int result = cuda.init(0);
    if (result == CUDA_NO_DEVICE) return ll_fail(error, LL_UNSUPPORTED, "the NVIDIA driver sees no GPU");
    LL_TRY(cuda_check(result, "start the NVIDIA driver", error));
    return cuda_check(cuda.device_count(&device_count), "count the GPUs", error);
}

static void start(void) { start_error.status = open_driver(&start_error); }

ll_status cuda_start(ll_error *error) {
    pthread_once(&start_once, start);
    if (start_error.status != LL_OK && error) *error = start_error;
    return start_error.status;
}

ll_status cuda_enter(int device, bool *switched, ll_error *error) {
    *switched = false;
    LL_TRY(cuda_start(error));
    if (device < 0 || device >= device_count || device >= CUDA_MAX_DEVICES)
        return ll_fail(error, LL_INVALID, "there is no GPU %d; this machine has %d", device, device_count);
    void *context = atomic_load_explicit(&primary_contexts[device], memory_order_acquire);
    if (!context) { /* threads that race here get the same context, which is kept for the life of the process */
        int handle = 0;
        LL_TRY(cuda_check(cuda.device_get(&handle, device), "find the GPU", error));
        LL_TRY(cuda_check(cuda.primary_retain(&context, handle), "open the GPU", error));
        atomic_store_explicit(&primary_contexts[device], context, memory_order_release);
    }
    void *current = NULL;
    if (cuda.context_current(&current) == CUDA_OK && current == context) return LL_OK;
    LL_TRY(cuda_check(cuda.context_push(context), "select the GPU", error));
    *switched = true;
    return LL_OK;
}

void cuda_leave(bool switched) {
    void *context = NULL;
    if (switched) cuda.context_pop(&context);
}

/* It spins at first, as the driver's own wait does. The event leaves out work that other threads go on adding. */
int cuda_await(void *stream, bool (*gives_up)(const void *context), const void *context) {
    enum { WITHOUT_TIMING = 2, ASKING_PERIOD_NS = 50000000, NAP_US = 50 };
    int result = cuda.stream_query(stream);
    if (result != CUDA_NOT_READY) return result;
    void *event = NULL;
    if ((result = cuda.event_create(&event, WITHOUT_TIMING))) return result;
    result = cuda.event_record(event, stream);
    uint64_t ask_ns = monotonic_ns() + ASKING_PERIOD_NS;
    for (bool is_long = false; !result && (result = cuda.event_query(event)) == CUDA_NOT_READY; result = CUDA_OK) {
        if (is_long) usleep(NAP_US);
        if (monotonic_ns() < ask_ns) continue;
        if (gives_up(context)) break;
        is_long = true;
        ask_ns = monotonic_ns() + ASKING_PERIOD_NS;
    }
    cuda.event_destroy(event);
    return result;
}
