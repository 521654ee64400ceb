/* As much of the CUDA driver as the library uses, with the real one's limits. Launches run at once. */
#include <dlfcn.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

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

EXPORTED int cuLaunchKernel(const Kernel *kernel, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                            unsigned block_y, unsigned block_z, unsigned shared_bytes, void *stream, void **parameters,
                            void **extra) {
    (void)stream;
    if (!current || kernel->context != current) return NO_CONTEXT;
    if (!grid_x || !grid_y || !grid_z || grid_y > MAX_GRID_YZ || grid_z > MAX_GRID_YZ || !block_x || block_x > 1024 ||
        block_y * block_z != 1 || shared_bytes > kernel->shared_limit || extra)
        return INVALID;
    pthread_mutex_lock(&lock);
    const char *fault = run_grid(kernel->entry, parameters[0], (Triple){grid_x, grid_y, grid_z}, block_x, shared_bytes);
    pthread_mutex_unlock(&lock);
    if (fault) fprintf(stderr, "emulated GPU: %s\n", fault);
    fflush(stdout);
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

#define ANSWERS(name, result)                                                                                          \
    EXPORTED int name(void) { return result; }
ANSWERS(cuCtxSynchronize, OK)
ANSWERS(cuStreamSynchronize, OK)
ANSWERS(cuModuleUnload, OK)
ANSWERS(cuThreadExchangeStreamCaptureMode, OK)
