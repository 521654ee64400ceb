#include "runtime/cuda/roster.h"

#include <pthread.h>
#include <stdatomic.h>
#include <sys/mman.h>

#include "base/cuda_driver.h"
#include "lowland/gpu.h"

enum { PAGE_BYTES = 4096, CAPTURE_RELAXED = 2 };
enum { ILLEGAL_ADDRESS = 700, STACK_ERROR = 714, LAUNCH_FAILED = 719 };

/* As ll_cuda_header describes them. */
typedef struct {
    _Atomic uint64_t up_to_launch, stopped_kernel;
} Requests;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static RosterEntry *entries;
static _Atomic uint64_t launches;
static Requests *_Atomic requests; /* our own page, which outlasts the driver while the process exits */
static _Atomic uint64_t request_addresses[CUDA_MAX_DEVICES];

void roster_add(RosterEntry *entry) {
    pthread_mutex_lock(&lock);
    if ((entry->next = entries)) entries->link = &entry->next;
    entry->link = &entries;
    entries = entry;
    pthread_mutex_unlock(&lock);
}

void roster_remove(RosterEntry *entry) {
    pthread_mutex_lock(&lock);
    if ((*entry->link = entry->next)) entry->next->link = entry->link;
    pthread_mutex_unlock(&lock);
}

static int make_requests(void) {
    void *page = mmap(NULL, PAGE_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (page == MAP_FAILED) return CUDA_OUT_OF_MEMORY;
    int result = cuda.host_register(page, PAGE_BYTES, CUDA_HOST_PORTABLE | CUDA_HOST_MAPPED);
    if (result)
        munmap(page, PAGE_BYTES);
    else
        requests = page;
    return result;
}

int roster_share_requests(int device) {
    if (request_addresses[device]) return CUDA_OK;
    pthread_mutex_lock(&lock);
    int result = requests ? CUDA_OK : make_requests();
    pthread_mutex_unlock(&lock);
    uint64_t address = 0;
    if (!result) result = cuda.host_address(&address, requests, 0);
    if (!result) request_addresses[device] = address;
    return result;
}

void roster_note_launch(RosterEntry *entry, const ll_launch *launch, ll_cuda_header *header) {
    header->requests = request_addresses[launch->device];
    header->kernel = (uintptr_t)entry;
    header->number = atomic_fetch_add_explicit(&launches, 1, memory_order_relaxed) + 1;
    atomic_store_explicit(&entry->label, launch->label, memory_order_relaxed);
    atomic_store_explicit(&entry->last_device, launch->device, memory_order_relaxed);
    atomic_store_explicit(&entry->last_launch, header->number, memory_order_release);
}

uint64_t ll_gpu_launches(void) { return launches; }

void ll_gpu_stop(uint64_t up_to_launch) {
    if (requests) requests->up_to_launch = up_to_launch;
}

/* Such errors stay with the context. A failed assertion of PyTorch's is not among them, as it names its own cause. */
static bool has_faulted(int device) {
    bool switched = false;
    if (cuda_enter(device, &switched, NULL) != LL_OK) return false;
    int mode = CAPTURE_RELAXED;
    cuda.capture_mode(&mode);
    int result = cuda.stream_query(NULL);
    cuda.capture_mode(&mode);
    cuda_leave(switched);
    return result == ILLEGAL_ADDRESS || (result >= STACK_ERROR && result <= LAUNCH_FAILED);
}

static const RosterEntry *latest_before(uint64_t launch) {
    const RosterEntry *latest = NULL;
    for (const RosterEntry *entry = entries; entry; entry = entry->next)
        if (entry->last_launch < launch && entry->last_launch > (latest ? latest->last_launch : 0)) latest = entry;
    return latest;
}

void ll_gpu_find_suspects(ll_gpu_suspects *suspects) {
    uint64_t stopped = requests ? requests->stopped_kernel : 0;
    *suspects = (ll_gpu_suspects){.was_stopped = stopped};
    pthread_mutex_lock(&lock);
    for (const RosterEntry *entry = entries; entry; entry = entry->next)
        if ((uintptr_t)entry == stopped) suspects->labels[suspects->count++] = entry->label;
    const RosterEntry *entry = stopped ? NULL : latest_before(UINT64_MAX);
    if (entry && !has_faulted(entry->last_device)) entry = NULL;
    for (; entry && suspects->count < LL_GPU_MAX_SUSPECTS; entry = latest_before(entry->last_launch))
        suspects->labels[suspects->count++] = entry->label;
    pthread_mutex_unlock(&lock);
}
