// What PyTorch asks of an accelerator besides kernels, and the first use that chooses the backing.
#include "npu.h"

#include <ATen/Context.h>
#include <ATen/detail/PrivateUse1HooksInterface.h>

namespace lowland {

Backing backing;

namespace {

struct Hooks final : at::PrivateUse1HooksInterface {
    bool isBuilt() const override { return true; }
    bool isAvailable() const override { return backing.device_count > 0; }
    bool hasPrimaryContext(DeviceIndex) const override { return backing.started; }
    // PyTorch holds a lock here that a start could wait for. Whatever needs the backing starts it.
    void init() const override {}

    DeviceIndex deviceCount() const override { return backing.device_count; }
    DeviceIndex getCurrentDevice() const override { return c10::impl::getDeviceGuardImpl(NPU)->getDevice().index(); }
    DeviceIndex exchangeDevice(DeviceIndex index) const override {
        return c10::impl::getDeviceGuardImpl(NPU)->exchangeDevice({NPU, index}).index();
    }
    DeviceIndex maybeExchangeDevice(DeviceIndex index) const override { return exchangeDevice(index); }
    void setCurrentDevice(DeviceIndex index) const override { exchangeDevice(index); }
    Device getDeviceFromPtr(void *) const override { return npu_device(-1); }

    bool isPinnedPtr(const void *data) const override { return is_pinned(data); }
    c10::Allocator *getPinnedMemoryAllocator() const override { return pinned_allocator(); }
    void resizePrivateUse1Bytes(const Storage &storage, size_t bytes) const override { resize_storage(storage, bytes); }

    const at::Generator &getDefaultGenerator(DeviceIndex index) const override {
        return default_generator(npu_device(index).index());
    }
    at::Generator getNewGenerator(DeviceIndex index) const override { return new_generator(npu_device(index)); }
};

} // namespace

void install_hooks() {
    at::RegisterPrivateUse1HooksInterface(&lasting<Hooks>());
    at::globalContext().lazyInitDevice(NPU); // until then, is_pinned() does not ask the hooks
}

void start(DeviceIndex device_count, DeviceIndex gpu_count) {
    TORCH_CHECK_VALUE(device_count > 0 && device_count <= MAX_DEVICES, "expected 1 to ", MAX_DEVICES, " npu devices");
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
