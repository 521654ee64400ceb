/* Pinned memory. With a GPU it is CUDA's. On the CPU it is ordinary memory that we remember having handed out. */
#include "npu.h"

#include <search.h>

typedef struct {
    uintptr_t begin, end;
} Range;

static void *ranges; /* a tsearch tree */
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

static int compare(const void *left, const void *right) {
    const Range *a = left, *b = right;
    return a->end <= b->begin ? -1 : b->end <= a->begin;
}

static void lock(void) { pthread_mutex_lock(&mutex); }

static void unlock(void) { pthread_mutex_unlock(&mutex); }

static void free_pinned(void *range) {
    lock();
    tdelete(range, &ranges, compare);
    unlock();
    free(range);
}

static DataPtr allocate(Allocator *Py_UNUSED(self), size_t bytes) {
    enum { ALIGNMENT = 64 }; /* the range sits in front of the data */
    Range *range = NULL;
    bool listed = bytes <= SIZE_MAX / 2 && posix_memalign((void **)&range, ALIGNMENT, ALIGNMENT + bytes + 1) == 0;
    if (listed) {
        *range = (Range){(uintptr_t)range + ALIGNMENT, (uintptr_t)range + ALIGNMENT + bytes + 1};
        lock();
        listed = tsearch(range, &ranges, compare) != NULL;
        unlock();
    }
    if (listed) return (DataPtr){(void *)range->begin, free_pinned, range, {DEVICE_CPU, -1}};
    free(range);
    throw_error("cannot allocate %zu bytes of pinned memory", bytes);
}

static struct {
    TableHeader header;
    AllocatorMethods methods;
} table;

static void set_up(void) {
    table.header = *libtorch.allocator_table;
    table.methods = host_allocator_methods(allocate);
    pthread_atfork(lock, unlock, unlock); /* a DataLoader forks while another loader's thread is pinning */
}

Allocator *pinned_allocator(void) {
    static Allocator allocator = {&table.methods};
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    ensure_started();
    if (backing.gpu_hooks) return backing.gpu_hooks->methods->pinned_allocator(backing.gpu_hooks);
    pthread_once(&once, set_up);
    return &allocator;
}

bool is_pinned(const void *data) {
    lock();
    bool found = tfind(&(Range){(uintptr_t)data, (uintptr_t)data + 1}, &ranges, compare) != NULL;
    unlock();
    /* Where there is a GPU, `pin_memory=True` takes CUDA's memory on the CPU back end too. */
    const Hooks *cuda = libtorch.cuda_hooks();
    return found || cuda->methods->is_pinned(cuda, data);
}
