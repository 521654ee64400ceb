#include "store/fake_cuda.h"

#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "check.h"

/* Pinned memory appears on the GPU at this distance, as it may on a real one. */
#define PINNED_SHIFT (UINT64_C(1) << 60)
enum { MOST_PINS = 16, INVALID_VALUE = 1, NOT_INITIALISED = 3, LAUNCH_FAILED = 719 };

typedef struct {
    uint64_t start, bytes;
} Range;

FakeCuda fake_cuda;
static Range allocation, pins[MOST_PINS];
static char *allocation_view;

static bool within(Range range, uint64_t address, uint64_t bytes) {
    return address >= range.start && address + bytes <= range.start + range.bytes;
}

static Range *pin_around(uint64_t address, uint64_t bytes) {
    for (Range *pin = pins; pin < pins + MOST_PINS; pin++)
        if (within(*pin, address, bytes)) return pin;
    return NULL;
}

char *fake_cuda_allocate(size_t bytes, char **view) {
    int fd = memfd_create("gpu", 0);
    CHECK(fd >= 0 && !ftruncate(fd, (off_t)bytes));
    *view = allocation_view = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    allocation = (Range){(uintptr_t)mmap(NULL, bytes, PROT_NONE, MAP_SHARED, fd, 0), bytes};
    close(fd);
    fake_cuda.started = true;
    return (char *)allocation.start;
}

static void *reach(uint64_t address, uint64_t bytes, bool from_kernel) {
    if (within(allocation, address, bytes)) return allocation_view + (address - allocation.start);
    CHECK(!from_kernel || pin_around(address - PINNED_SHIFT, bytes));
    return (void *)(from_kernel ? address - PINNED_SHIFT : address);
}

int cuInit(void) { return fake_cuda.started = true, 0; }
int cuDeviceGetCount(int *count) { return *count = 1, 0; }
int cuCtxGetCurrent(void **context) { return *context = NULL, fake_cuda.started ? 0 : NOT_INITIALISED; }
int cuMemHostAlloc(void **memory, size_t bytes) { return *memory = malloc(bytes), 0; }

int cuPointerGetAttributes(unsigned count, const int *kinds, void **values, uint64_t address) {
    for (unsigned index = 0; index < count && within(allocation, address, 1); index++) {
        if (kinds[index] == 2) *(int *)values[index] = 2;
        if (kinds[index] == 11) *(uint64_t *)values[index] = allocation.start;
        if (kinds[index] == 12) *(uint64_t *)values[index] = allocation.bytes;
    }
    return 0;
}

int cuMemHostRegister_v2(void *memory, size_t bytes) {
    if (fake_cuda.refuses_pinning) return INVALID_VALUE;
    CHECK(!pin_around((uintptr_t)memory, 1));
    *pin_around(0, 0) = (Range){(uintptr_t)memory, bytes};
    fake_cuda.pinned_bytes += bytes;
    return 0;
}

int cuMemHostUnregister(void *memory) {
    Range *pin = pin_around((uintptr_t)memory, 1);
    CHECK(pin);
    fake_cuda.pinned_bytes -= pin->bytes;
    *pin = (Range){0};
    return 0;
}

int cuMemHostGetDevicePointer_v2(uint64_t *address, void *memory) {
    return *address = (uintptr_t)memory + PINNED_SHIFT, 0;
}

int cuMemcpyAsync(uint64_t target, uint64_t source, size_t bytes) {
    memcpy(reach(target, bytes, false), reach(source, bytes, false), bytes);
    fake_cuda.copies++;
    return 0;
}

int cuLaunchKernel(void *kernel, unsigned blocks, unsigned grid_y, unsigned grid_z, unsigned threads, unsigned block_y,
                   unsigned block_z, unsigned shared_bytes, void *stream, void **parameters) {
    (void)kernel, (void)stream;
    CHECK(blocks && threads == 512 && grid_y * grid_z * block_y * block_z == 1 && !shared_bytes);
    if (fake_cuda.fails_launches) return LAUNCH_FAILED;
    const uint64_t *tile = *(uint64_t **)parameters[0];
    for (uint32_t left = *(uint32_t *)parameters[1]; left; left--, tile += 4) {
        CHECK(tile[2] <= 32768);
        if ((tile[0] | tile[1] | tile[2]) % 16) fake_cuda.unaligned_bytes += tile[2];
        memcpy(reach(tile[1], tile[2], true), reach(tile[0], tile[2], true), tile[2]);
    }
    fake_cuda.launches++;
    return 0;
}
