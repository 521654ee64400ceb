/* NVIDIA's driver, opened at first use so that nothing links against it. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "lowland/error.h"

enum { CUDA_MAX_DEVICES = 64 };

/* The driver's own numbers. */
enum { CUDA_OK = 0, CUDA_OUT_OF_MEMORY = 2, CUDA_NO_DEVICE = 100, CUDA_NOT_READY = 600 };
enum { CUDA_DEVICE_PROCESSORS = 16, CUDA_DEVICE_MAJOR = 75, CUDA_DEVICE_MINOR = 76, CUDA_DEVICE_SHARED_LIMIT = 97 };
enum { CUDA_HOST_PORTABLE = 1, CUDA_HOST_MAPPED = 2 };
enum { CUDA_POINTER_MEMORY_TYPE = 2, CUDA_POINTER_DEVICE = 9 };

/* CUlaunchAttribute and CUlaunchConfig */
typedef struct {
    int id;
    _Alignas(8) int value[16];
} CudaLaunchAttribute;

typedef struct {
    unsigned grid[3], block[3], shared_bytes;
    void *stream;
    const CudaLaunchAttribute *attributes;
    unsigned attribute_count;
} CudaLaunch;

/* Each returns a CUresult. Handles are `void *`, and an address on a GPU is a uint64_t. */
// clang-format off
/*    member, symbol, parameters */
#define CUDA_FUNCTIONS(X) \
    X(init,                "cuInit",                    (unsigned flags)) \
    X(version,             "cuDriverGetVersion",        (int *version)) \
    X(error_string,        "cuGetErrorString",          (int result, const char **text)) \
    X(device_count,        "cuDeviceGetCount",          (int *count)) \
    X(device_get,          "cuDeviceGet",               (int *device, int ordinal)) \
    X(device_name,         "cuDeviceGetName",           (char *name, int length, int device)) \
    X(device_attribute,    "cuDeviceGetAttribute",      (int *value, int attribute, int device)) \
    X(device_memory,       "cuDeviceTotalMem_v2",       (size_t *bytes, int device)) \
    X(primary_retain,      "cuDevicePrimaryCtxRetain",  (void **context, int device)) \
    X(context_current,     "cuCtxGetCurrent",           (void **context)) \
    X(context_push,        "cuCtxPushCurrent_v2",       (void *context)) \
    X(context_pop,         "cuCtxPopCurrent_v2",        (void **context)) \
    X(context_synchronize, "cuCtxSynchronize",          (void)) \
    X(module_load,         "cuModuleLoadData",          (void **module, const void *image)) \
    X(module_unload,       "cuModuleUnload",            (void *module)) \
    X(module_function,     "cuModuleGetFunction",       (void **function, void *module, const char *name)) \
    X(function_set,        "cuFuncSetAttribute",        (void *function, int attribute, int value)) \
    X(launch,              "cuLaunchKernel",            (void *function, unsigned grid_x, unsigned grid_y, unsigned grid_z, \
                                                         unsigned block_x, unsigned block_y, unsigned block_z, \
                                                         unsigned shared_bytes, void *stream, void **parameters, void **extra)) \
    X(launch_configured,   "cuLaunchKernelEx",          (const CudaLaunch *launch, void *function, void **parameters, void **extra)) \
    X(encode_tile_map,     "cuTensorMapEncodeTiled",    (void *map, int dtype, uint32_t rank, uint64_t address, const uint64_t *shape, \
                                                         const uint64_t *strides, const uint32_t *box, const uint32_t *steps, \
                                                         int interleave, int swizzle, int promotion, int fill)) \
    X(stream_create,       "cuStreamCreate",            (void **stream, unsigned flags)) \
    X(event_create,        "cuEventCreate",             (void **event, unsigned flags)) \
    X(event_record,        "cuEventRecord",             (void *event, void *stream)) \
    X(event_query,         "cuEventQuery",              (void *event)) \
    X(event_destroy,       "cuEventDestroy_v2",         (void *event)) \
    X(stream_synchronize,  "cuStreamSynchronize",       (void *stream)) \
    X(stream_query,        "cuStreamQuery",             (void *stream)) \
    X(stream_capturing,    "cuStreamIsCapturing",       (void *stream, int *capturing)) \
    X(capture_mode,        "cuThreadExchangeStreamCaptureMode", (int *mode)) \
    X(alloc,               "cuMemAlloc_v2",             (uint64_t *address, size_t bytes)) \
    X(free,                "cuMemFree_v2",              (uint64_t address)) \
    X(alloc_async,         "cuMemAllocAsync",           (uint64_t *address, size_t bytes, void *stream)) \
    X(free_async,          "cuMemFreeAsync",            (uint64_t address, void *stream)) \
    X(host_alloc,          "cuMemHostAlloc",            (void **memory, size_t bytes, unsigned flags)) \
    X(host_free,           "cuMemFreeHost",             (void *memory)) \
    X(host_register,       "cuMemHostRegister_v2",      (void *memory, size_t bytes, unsigned flags)) \
    X(host_unregister,     "cuMemHostUnregister",       (void *memory)) \
    X(host_address,        "cuMemHostGetDevicePointer_v2", (uint64_t *address, void *memory, unsigned flags)) \
    X(pointer_attribute,   "cuPointerGetAttribute",     (void *value, int attribute, uint64_t address)) \
    X(pointer_attributes,  "cuPointerGetAttributes",    (unsigned count, int *attributes, void **values, uint64_t address)) \
    X(copy_async,          "cuMemcpyAsync",             (uint64_t target, uint64_t source, size_t bytes, void *stream))
// clang-format on

#define CUDA_AS_MEMBER(member, symbol, parameters) int(*member) parameters;
typedef struct {
    CUDA_FUNCTIONS(CUDA_AS_MEMBER)
} CudaDriver;

/* Filled once cuda_start has succeeded. */
extern CudaDriver cuda;

/* Opens and initialises the driver, the first time; after that the process must not fork and use the GPU in the
 * child. LL_UNSUPPORTED without a driver or a GPU. */
ll_status cuda_start(ll_error *error);

/* Turns a CUresult into a status. The message reads "cannot <doing>: <the driver's reason>". */
ll_status cuda_check(int result, const char *doing, ll_error *error);

/* Makes the device's primary context, which PyTorch also uses, current on this thread until cuda_leave. Starts the
 * driver if need be. */
ll_status cuda_enter(int device, bool *switched, ll_error *error);
void cuda_leave(bool switched);

/* Waits for the work that a stream of the current context has now, and gives a CUresult. A long wait asks `gives_up`
 * about 20 times a second, and true gives CUDA_NOT_READY. */
int cuda_await(void *stream, bool (*gives_up)(const void *context), const void *context);
