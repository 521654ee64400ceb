/* As much of the CUDA driver as the library uses, with the real one's limits. Launches run at once. */
#include <dlfcn.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/cuda_driver.h"
#include "emulator.h"

enum { OK = 0, INVALID = 1, NO_MEMORY = 2, BAD_IMAGE = 200, NO_CONTEXT = 201, FAULT = 700 };
enum { DEVICES = 2, DEFAULT_SHARED_BYTES = 48 << 10, MAX_GRID_YZ = 65535 };

typedef struct {
    Entry *entry;
    void *context;
    unsigned shared_limit;
} Kernel;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static char contexts[DEVICES];
static _Atomic int lasting_error;
static _Thread_local void *current, *displaced;

static int arch(void) {
    const char *chosen = getenv("EMULATED_ARCH");
    return chosen ? (int)strtol(chosen, NULL, 10) : 90;
}

/* Kernels find threadIdx and the rest in the global namespace. */
EXPORTED int cuInit(unsigned flags) {
    Dl_info self;
    return !flags && dladdr(&lock, &self) && dlopen(self.dli_fname, RTLD_NOW | RTLD_NOLOAD | RTLD_GLOBAL) ? OK
                                                                                                          : INVALID;
}

EXPORTED int cuDriverGetVersion(int *version) { return *version = 13000, OK; }
EXPORTED int cuGetErrorString(int result, const char **text) {
    return *text = result == FAULT ? "a fault" : "an error", OK;
}
EXPORTED int cuDeviceGetCount(int *count) { return *count = DEVICES, OK; }
EXPORTED int cuDeviceGet(int *device, int ordinal) { return *device = ordinal, OK; }
EXPORTED int cuDeviceGetName(char *name, int length, int device) {
    return snprintf(name, length, "Emulated %d", device), OK;
}
EXPORTED int cuDeviceTotalMem_v2(size_t *bytes, int device) { return *bytes = (size_t)(device + 1) << 30, OK; }
EXPORTED int cuDevicePrimaryCtxRetain(void **context, int device) { return *context = &contexts[device], OK; }
EXPORTED int cuCtxGetCurrent(void **context) { return *context = current, OK; }
EXPORTED int cuCtxPushCurrent_v2(void *context) { return displaced = current, current = context, OK; }
EXPORTED int cuCtxPopCurrent_v2(void **context) { return *context = current, current = displaced, OK; }
EXPORTED int cuStreamIsCapturing(void *stream, int *capturing) { return (void)stream, *capturing = 0, OK; }

EXPORTED int cuDeviceGetAttribute(int *value, int attribute, int device) {
    enum { MAJOR = 75, MINOR = 76 };
    *value = attribute == MAJOR ? arch() / 10 : attribute == MINOR ? arch() % 10 : 4;
    return device < DEVICES ? OK : INVALID;
}

/* An image is its size, then a shared object. The loader knows a library by its path, so each gets a new one. */
EXPORTED int cuModuleLoadData(void **module, const void *image) {
    char path[] = "/tmp/emulated-module-XXXXXX";
    size_t size = 0;
    memcpy(&size, image, sizeof size);
    int file = mkstemp(path);
    if (file < 0) return BAD_IMAGE;
    *module = write(file, (const char *)image + sizeof size, size) == (ssize_t)size ? dlopen(path, RTLD_NOW) : NULL;
    if (!*module) fprintf(stderr, "emulated GPU: %s\n", dlerror());
    close(file);
    unlink(path);
    return *module ? OK : BAD_IMAGE;
}

EXPORTED int cuModuleGetFunction(void **function, void *module, const char *name) {
    Kernel *kernel = dlsym(module, name) ? dlsym(module, "emulated_record") : NULL;
    if (!kernel) return INVALID;
    *kernel = (Kernel){(Entry *)dlsym(module, "emulated_entry"), current, DEFAULT_SHARED_BYTES};
    return *function = kernel, OK;
}

EXPORTED int cuFuncSetAttribute(Kernel *kernel, int attribute, int bytes) {
    enum { SHARED_LIMIT = 8 };
    int most = (arch() == 90 ? 227 : arch() == 80 ? 163 : arch() == 75 ? 64 : 99) << 10;
    return attribute == SHARED_LIMIT && bytes <= most ? (kernel->shared_limit = bytes, OK) : INVALID;
}

EXPORTED int cuTensorMapEncodeTiled(EmulatedMap *map, int dtype, uint32_t rank, uint64_t address, const uint64_t *shape,
                                    const uint64_t *strides, const uint32_t *box, const uint32_t *steps, int interleave,
                                    int swizzle) {
    enum { UINT32 = 2, SWIZZLE_32 = 1, SWIZZLE_128 = 3 };
    if ((uintptr_t)map % 64 || dtype != UINT32 || rank != 4 || address % 16 || interleave || swizzle < SWIZZLE_32 ||
        swizzle > SWIZZLE_128 || box[0] != 4U << swizzle)
        return INVALID;
    map->address = address;
    for (int axis = 0; axis < 4; axis++) {
        map->shape[axis] = shape[axis];
        map->strides[axis] = axis ? strides[axis - 1] : 4;
        map->box[axis] = box[axis];
        if (box[axis] - 1 >= 256 || steps[axis] != 1 || (axis && (strides[axis - 1] % 16 || strides[axis - 1] >> 40)))
            return INVALID;
    }
    return OK;
}

EXPORTED int cuLaunchKernelEx(const CudaLaunch *launch, const Kernel *kernel, void **parameters, void **extra) {
    Triple grid = {launch->grid[0], launch->grid[1], launch->grid[2]};
    const unsigned *block = launch->block;
    if (!current || kernel->context != current) return NO_CONTEXT;
    if (!grid.x || !grid.y || !grid.z || grid.y > MAX_GRID_YZ || grid.z > MAX_GRID_YZ || !block[0] || block[0] > 1024 ||
        block[1] * block[2] != 1 || launch->shared_bytes > kernel->shared_limit || extra ||
        (launch->attribute_count && arch() < 90))
        return INVALID;
    pthread_mutex_lock(&lock);
    const char *fault = run_grid(kernel->entry, parameters, grid, block[0], launch->shared_bytes);
    pthread_mutex_unlock(&lock);
    if (fault) fprintf(stderr, "emulated GPU: %s\n", fault);
    fflush(stdout);
    if (fault) lasting_error = FAULT;
    return fault ? FAULT : OK;
}

EXPORTED int cuMemAllocAsync(void **memory, size_t bytes, void *stream) {
    (void)stream;
    if (posix_memalign(memory, 256, bytes)) return NO_MEMORY;
    memset(*memory, 0xff, bytes);
    return OK;
}

EXPORTED int cuMemFreeAsync(void *memory, void *stream) { return (void)stream, free(memory), OK; }

EXPORTED int cuMemHostAlloc(void **memory, size_t bytes, unsigned flags) {
    static _Alignas(16) char pool[1 << 16];
    static size_t used;
    if (!flags || used + bytes > sizeof pool) return NO_MEMORY;
    *memory = pool + used;
    used += (bytes + 15) / 16 * 16;
    return OK;
}

EXPORTED int cuMemHostGetDevicePointer_v2(void **address, void *memory) { return *address = memory, OK; }

#define ANSWERS(name, result)                                                                                          \
    EXPORTED int name(void) { return result; }
ANSWERS(cuCtxSynchronize, OK)
ANSWERS(cuStreamSynchronize, OK)
ANSWERS(cuStreamQuery, lasting_error)
ANSWERS(cuMemHostRegister_v2, OK)
ANSWERS(cuModuleUnload, OK)
ANSWERS(cuThreadExchangeStreamCaptureMode, OK)
