// Host memory: that of npu tensors on the CPU back end, and pinned memory.
#include "npu.h"

#include "base/huge_pages.h"

#include <ATen/core/CachingHostAllocator.h>
#include <ATen/detail/CUDAHooksInterface.h>
#include <c10/core/CPUAllocator.h>
#include <c10/core/impl/alloc_cpu.h>

#include <map>
#include <pthread.h>

namespace lowland {
namespace {

constexpr size_t SPARE_BYTES = 4096, HUGE_FROM_BYTES = 4 << 20;

thread_local DeviceIndex allocating_for = -1;
c10::Allocator *plain_allocator;

// A deleter of its own is how such memory is recognised.
void free_with_spare_room(void *data) { plain_allocator->raw_deallocate(data); }

// Ascend kernels often store a whole last block past the end of a tensor, which Huawei's pooled allocator forgives. On
// the heap it would corrupt a neighbour. CPU kernels ask for the CPU's allocator themselves, so this one takes its
// place.
struct HostAllocator final : c10::Allocator {
    c10::DataPtr allocate(size_t bytes) override {
        if (allocating_for < 0 || bytes == 0) return plain_allocator->allocate(bytes);
        check_room(allocating_for, bytes);
        c10::DataPtr memory;
        try {
            memory = plain_allocator->allocate(bytes > SIZE_MAX / 2 ? bytes : bytes + SPARE_BYTES);
        } catch (const c10::Error &) {
            throw_out_of_memory(allocating_for,
                                c10::str("Tried to allocate ", c10::CachingAllocator::format_size(bytes),
                                         " of the host's memory, which backs the device."));
        }
        if (bytes >= HUGE_FROM_BYTES) prefer_huge_pages(memory.mutable_get(), bytes);
        std::ignore = memory.compare_exchange_deleter(raw_deleter(), free_with_spare_room);
        return memory;
    }
    c10::DeleterFnPtr raw_deleter() const override { return plain_allocator->raw_deleter(); }
    void copy_data(void *target, const void *source, size_t bytes) const override {
        default_copy_data(target, source, bytes);
    }
};

// On the CPU, pinned memory is ordinary memory that we remember having handed out.
struct PinnedAllocator final : at::HostAllocator {
    std::mutex mutex;
    std::map<const void *, const void *> begins; // by their ends

    static void free(void *data) {
        auto &self = lasting<PinnedAllocator>();
        std::lock_guard lock(self.mutex);
        self.begins.erase(self.begins.upper_bound(data));
        c10::free_cpu(data);
    }
    c10::DataPtr allocate(size_t bytes) override {
        bytes = std::max<size_t>(bytes, 1);
        auto *data = static_cast<char *>(c10::alloc_cpu(bytes));
        std::lock_guard lock(mutex);
        begins[data + bytes] = data;
        return {data, data, free, c10::kCPU};
    }
    bool holds(const void *data) {
        std::lock_guard lock(mutex);
        auto found = begins.upper_bound(data);
        return found != begins.end() && found->second <= data;
    }
    void copy_data(void *target, const void *source, size_t bytes) const override {
        default_copy_data(target, source, bytes);
    }

    static at::HostAllocator *of_gpu() { return backing.gpu ? at::getHostAllocator(c10::kCUDA) : nullptr; }
    bool record_event(void *data, void *context, c10::Stream npu) override {
        return of_gpu() && of_gpu()->record_event(data, context, gpu_stream(npu));
    }
    void empty_cache() override {
        if (of_gpu()) of_gpu()->empty_cache();
    }
    at::HostStats get_stats() override { return of_gpu() ? of_gpu()->get_stats() : at::HostStats{}; }
    void reset_accumulated_stats() override {
        if (of_gpu()) of_gpu()->reset_accumulated_stats();
    }
    void reset_peak_stats() override {
        if (of_gpu()) of_gpu()->reset_peak_stats();
    }
};

} // namespace

AllocatingFor::AllocatingFor(DeviceIndex index) : outer(std::exchange(allocating_for, index)) {}

AllocatingFor::~AllocatingFor() { allocating_for = outer; }

void install_host_allocator() {
    plain_allocator = c10::GetCPUAllocator();
    c10::SetCPUAllocator(&lasting<HostAllocator>(), UINT8_MAX);
}

bool has_spare_room(const c10::DataPtr &memory) { return memory.get_deleter() == free_with_spare_room; }

void install_pinned_allocator() {
    at::setHostAllocator(label.type, &lasting<PinnedAllocator>(), UINT8_MAX);
    // A DataLoader forks while another loader's thread is pinning.
    auto unlock = [] { lasting<PinnedAllocator>().mutex.unlock(); };
    int failure = pthread_atfork([] { lasting<PinnedAllocator>().mutex.lock(); }, unlock, unlock);
    TORCH_CHECK(!failure, "out of memory in pthread_atfork");
}

c10::Allocator *pinned_allocator() {
    return on_gpu() ? at::detail::getCUDAHooks().getPinnedMemoryAllocator() : &lasting<PinnedAllocator>();
}

// Where there is a GPU, `pin_memory=True` takes CUDA's memory on the CPU back end too.
bool is_pinned(const void *data) {
    return lasting<PinnedAllocator>().holds(data) || (!label.is_cuda() && at::detail::getCUDAHooks().isPinnedPtr(data));
}

} // namespace lowland
