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

/* Pinning and is_pinned() ask the way the autograd engine does, but need the opposite answer. Only the place
 * that a question comes from tells them apart, so we note those places during a trial run. */
_Thread_local PinningTrial pinning_trial;
static const void *pinning_sites[8];

static bool is_pinning_site(const void *caller) {
    for (size_t index = 0; index < sizeof pinning_sites / sizeof *pinning_sites; index++) {
        if (pinning_trial != NO_TRIAL && !pinning_sites[index]) pinning_sites[index] = caller;
        if (pinning_sites[index] == caller) return pinning_trial != TRIAL_ANSWERING_NO;
    }
    return false;
}

static OptionalDeviceType usable_accelerator(bool required) {
    if (required || settings.machine_has_gpu || npu_is_accelerator()) return accelerator(required);
    /* A CUDA build would name CUDA even here, where there is no GPU. */
    return (OptionalDeviceType){DEVICE_NPU, is_pinning_site(__builtin_return_address(0))};
}

static bool is_accelerator(int8_t type) {
    if (type != DEVICE_NPU) return libtorch.is_accelerator(type);
    return is_pinning_site(__builtin_return_address(0)) || !backward_depth;
}

static bool never(void) { return false; }

bool intercept_accelerator_queries(void) {
    const char *which = "_ZN2at11accelerator14getAcceleratorEb";
    const char *whether = "_ZN2at11accelerator13isAcceleratorEN3c1010DeviceTypeE";
    if (!redirect_calls(libtorch.cpu, which, (void (*)(void))usable_accelerator) ||
        !redirect_calls(libtorch.python, which, (void (*)(void))accelerator) ||
        !redirect_calls(libtorch.cpu, whether, (void (*)(void))is_accelerator) ||
        !redirect_calls(libtorch.python, whether, (void (*)(void))is_accelerator))
        return false;
    /* PyTorch's own answer, which we fall back on, must overlook us. */
    return redirect_calls(libtorch.cpu, "_ZN3c1033is_privateuse1_backend_registeredEv", (void (*)(void))never);
}
