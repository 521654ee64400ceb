// What PyTorch asks of an accelerator besides kernels, and the first use that chooses the backing.
#include "npu.h"

#include <ATen/Context.h>
#include <ATen/detail/CUDAHooksInterface.h>
#include <ATen/detail/PrivateUse1HooksInterface.h>
#include <c10/util/ApproximateClock.h>
#include <torch/csrc/distributed/c10d/reducer_timer.hpp>
#include <torch/csrc/profiler/stubs/base.h>

namespace lowland {

Label label;
Backing backing;

namespace {

template <class Interface> struct Hooks : Interface {
    bool isBuilt() const override { return true; }
    bool isAvailable() const override { return backing.device_count > 0; }
    bool hasPrimaryContext(DeviceIndex) const override { return backing.started; }
    // PyTorch holds a lock here that a start could wait for. Whatever needs the backing starts it.
    void init() const override {}

    DeviceIndex deviceCount() const override { return backing.device_count; }
    DeviceIndex getCurrentDevice() const override {
        return c10::impl::getDeviceGuardImpl(label.type)->getDevice().index();
    }
    DeviceIndex exchangeDevice(DeviceIndex index) const override {
        return c10::impl::getDeviceGuardImpl(label.type)->exchangeDevice({label.type, index}).index();
    }
    DeviceIndex maybeExchangeDevice(DeviceIndex index) const override { return exchangeDevice(index); }
    void setCurrentDevice(DeviceIndex index) const override { exchangeDevice(index); }
    Device getDeviceFromPtr(void *) const override { return npu_device(-1); }

    bool isPinnedPtr(const void *data) const override { return is_pinned(data); }
    c10::Allocator *getPinnedMemoryAllocator() const override { return pinned_allocator(); }

    const at::Generator &getDefaultGenerator(DeviceIndex index) const override {
        return default_generator(npu_device(index).index());
    }
    at::Generator getNewGenerator(DeviceIndex index) const override { return new_generator(npu_device(index)); }
};

struct NpuHooks final : Hooks<at::PrivateUse1HooksInterface> {
    void resizePrivateUse1Bytes(const Storage &storage, size_t bytes) const override { resize_storage(storage, bytes); }
};

// The interface's own answers say that there is no cuDNN, cuBLAS or MAGMA, so PyTorch does not choose their kernels.
struct CudaHooks final : Hooks<at::CUDAHooksInterface> {
    bool hasCUDA() const override { return isAvailable(); }
    int getNumGPUs() const override { return deviceCount(); }
    DeviceIndex current_device() const override { return getCurrentDevice(); }
    c10::Allocator *getCUDADeviceAllocator() const override { return c10::GetAllocator(label.type); }
    void deviceSynchronize(DeviceIndex index) const override {
        c10::impl::getDeviceGuardImpl(label.type)->synchronizeDevice(index);
    }
    int64_t cuFFTGetPlanCacheSize(DeviceIndex) const override { return 0; }
    int64_t cuFFTGetPlanCacheMaxSize(DeviceIndex) const override { return 0; }
    void cuFFTSetPlanCacheMaxSize(DeviceIndex, int64_t) const override {}
    void cuFFTClearPlanCache(DeviceIndex) const override {}
    std::string showConfig() const override { return "  - CUDA is simulated on the CPU by lowland\n"; }
};

// Without CUPTI, PyTorch's profiler records an event on each side of an operator. Here an event is a time.
struct CudaProfiling final : torch::profiler::impl::ProfilerStubs {
    using Event = torch::profiler::impl::ProfilerVoidEventStub;

    bool enabled() const override { return true; }
    void record(DeviceIndex *index, Event *event, int64_t *host_ns) const override {
        int64_t now_ns = c10::getTime();
        *event = std::make_shared<int64_t>(now_ns);
        if (index) *index = npu_device(-1).index();
        if (host_ns) *host_ns = now_ns;
    }
    float elapsed(const Event *begin, const Event *end) const override {
        return static_cast<float>(*static_cast<int64_t *>(end->get()) - *static_cast<int64_t *>(begin->get())) / 1e3F;
    }
    void onEachDevice(std::function<void(int)> visit) const override {
        for (int index = 0; index < backing.device_count; index++) visit(index);
    }
    void synchronize() const override {}
    void mark(const char *) const override {}
    void rangePush(const char *) const override {}
    void rangePop() const override {}
};

// PyTorch makes its CUDA hooks as it is imported, and has no way to set others. So these are built in their place.
void replace_cuda_hooks() {
    static_assert(sizeof(CudaHooks) == sizeof(at::CUDAHooksInterface));
    auto *hooks = const_cast<at::CUDAHooksInterface *>(&at::detail::getCUDAHooks());
    hooks->~CUDAHooksInterface();
    new (hooks) CudaHooks();
    torch::profiler::impl::registerCUDAMethods(&lasting<CudaProfiling>());
    // On a CUDA build DistributedDataParallel would time its steps, for its log, with the driver's events.
    c10d::TimerRegistry()->Register(
        c10::kCUDA, [](Device) { return nullptr; }, c10::REGISTRY_PREFERRED);
}

} // namespace

void install_hooks() {
    if (label.is_cuda())
        replace_cuda_hooks();
    else
        at::RegisterPrivateUse1HooksInterface(&lasting<NpuHooks>());
    at::globalContext().lazyInitDevice(label.type); // until then, is_pinned() does not ask the hooks
}

void start(DeviceIndex device_count, DeviceIndex gpu_count) {
    TORCH_CHECK_VALUE(device_count > 0 && device_count <= MAX_DEVICES, "expected 1 to ", MAX_DEVICES, " devices");
    backing.device_count = device_count;
    backing.gpu_count = gpu_count;
    backing.type = gpu_count ? c10::kCUDA : c10::kCPU;
    backing.keys = c10::DispatchKeySet(gpu_count ? c10::DispatchKey::CUDA : c10::DispatchKey::CPU);
    if (gpu_count)
        backing.gpu = c10::impl::getDeviceGuardImpl(c10::kCUDA);
    else
        install_host_allocator();
    backing.started.store(true, std::memory_order_release);
}

} // namespace lowland
