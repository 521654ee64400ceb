#include "lowland/gpu.h"

#include "base/cuda_driver.h"
#include "base/error.h"

ll_status ll_gpu_count(int *count, ll_error *error) {
    *count = 0;
    LL_TRY(cuda_start(error));
    return cuda_check(cuda.device_count(count), "count the GPUs", error);
}

ll_status ll_gpu_describe(int ordinal, ll_gpu *gpu, ll_error *error) {
    int count = 0, device = 0, major = 0, minor = 0;
    LL_TRY(ll_gpu_count(&count, error));
    if (ordinal < 0 || ordinal >= count)
        return ll_fail(error, LL_INVALID, "there is no GPU %d; this machine has %d", ordinal, count);
    int result = cuda.device_get(&device, ordinal);
    if (!result) result = cuda.device_name(gpu->name, sizeof gpu->name, device);
    if (!result) result = cuda.device_attribute(&major, CUDA_DEVICE_MAJOR, device);
    if (!result) result = cuda.device_attribute(&minor, CUDA_DEVICE_MINOR, device);
    if (!result) result = cuda.device_attribute(&gpu->processors, CUDA_DEVICE_PROCESSORS, device);
    if (!result) result = cuda.device_memory(&gpu->memory_bytes, device);
    gpu->arch = major * 10 + minor;
    return cuda_check(result, "describe the GPU", error);
}
