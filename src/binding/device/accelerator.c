/* PyTorch allows one accelerator, and takes PrivateUse1 for it as soon as that has a name. This breaks CUDA's backward
 * pass and changes CPU programs. So npu is the accelerator only once it has been used, and never to the autograd
 * engine, which then runs npu nodes as it runs CPU nodes and still orders CUDA's streams. */
#include "npu.h"

_Thread_local int backward_depth;

bool npu_is_accelerator(void) {
    return atomic_load_explicit(&backing.started, memory_order_acquire) && !backward_depth;
}

static OptionalDeviceType accelerator(bool required) {
    /* Without a GPU, a caller that insists would get an error, and pin_memory() may be a program's first step. */
    if (npu_is_accelerator() || (required && !settings.machine_has_gpu)) return (OptionalDeviceType){DEVICE_NPU, true};
    return libtorch.accelerator(required);
}

static bool is_accelerator(int8_t type) { return type == DEVICE_NPU ? !backward_depth : libtorch.is_accelerator(type); }

static bool never(void) { return false; }

bool intercept_accelerator_queries(void) {
    void *callers[] = {libtorch.cpu, libtorch.python};
    for (size_t index = 0; index < sizeof callers / sizeof *callers; index++) {
        if (!redirect_calls(callers[index], "_ZN2at11accelerator14getAcceleratorEb", (void (*)(void))accelerator) ||
            !redirect_calls(callers[index], "_ZN2at11accelerator13isAcceleratorEN3c1010DeviceTypeE",
                            (void (*)(void))is_accelerator))
            return false;
    }
    /* PyTorch's own answer, which we fall back on, must overlook us. */
    return redirect_calls(libtorch.cpu, "_ZN3c1033is_privateuse1_backend_registeredEv", (void (*)(void))never);
}
