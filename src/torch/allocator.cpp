// An npu storage owns an ordinary CPU or CUDA storage and mirrors its address. Every alias that a kernel sees shares
// that one storage, so PyTorch's overlap checks and resizing work as they do on the backing device.
#include "npu.h"

#include <c10/core/CachingDeviceAllocator.h>
#include <c10/core/DeviceGuard.h>

namespace lowland {
namespace {

struct Tally {
    std::atomic<int64_t> current, peak, allocated, before_reset;

    void add(int64_t amount) {
        if (amount == 0) return;
        int64_t now = current.fetch_add(amount, std::memory_order_relaxed) + amount;
        if (amount < 0) return;
        allocated.fetch_add(amount, std::memory_order_relaxed);
        int64_t highest = peak.load(std::memory_order_relaxed);
        while (now > highest && !peak.compare_exchange_weak(highest, now)) {
        }
    }
    void reset_totals() {
        allocated = 0;
        before_reset = current.load();
    }
    // There is one pool, so only the aggregate is filled in.
    c10::CachingAllocator::StatArray read() const {
        return {{{current, peak, allocated, before_reset + allocated - current}}};
    }
};

struct Usage {
    Tally bytes, blocks;
    std::atomic<int64_t> failures, limit = INT64_MAX;
} usage[MAX_DEVICES];

struct Block {
    Storage backed;
    DeviceIndex index;
    int64_t counted_bytes = 0;

    void count(size_t size) {
        auto bytes = static_cast<int64_t>(size);
        usage[index].bytes.add(bytes - counted_bytes);
        usage[index].blocks.add((bytes > 0) - (counted_bytes > 0));
        counted_bytes = bytes;
    }
};

void free_block(void *context) {
    std::unique_ptr<Block> block(static_cast<Block *>(context));
    block->count(0);
}

Block *block_of(const c10::DataPtr &npu) { return npu.cast_context<Block>(free_block); }

c10::DataPtr new_block(Storage backed, Device npu) {
    check_room(npu.index(), backed.nbytes());
    auto *block = new Block{std::move(backed), npu.index()};
    block->count(block->backed.nbytes());
    return {block->backed.mutable_data(), block, free_block, npu};
}

thread_local const MemorySource *memory_source;

bool has_source(Device npu) { return memory_source && memory_source->index == npu.index(); }

void release_taken(void *storage) { delete static_cast<Storage *>(storage); }

c10::DataPtr allocate_backing(Device npu, size_t bytes) {
    check_room(npu.index(), bytes);
    if (has_source(npu) && bytes > 0) {
        auto *taken = new Storage(memory_source->take(bytes));
        return {taken->mutable_data(), taken, release_taken, c10::kCPU};
    }
    AllocatingFor scope(npu.index());
    if (!on_gpu()) return c10::GetAllocator(c10::kCPU)->allocate(bytes);
    c10::DeviceGuard current(backing_device(npu));
    try {
        return c10::GetAllocator(c10::kCUDA)->allocate(bytes);
    } catch (const c10::OutOfMemoryError &error) {
        throw_out_of_memory(npu.index(), error.msg());
    }
}

void reallocate(const Storage &backed, Device npu, size_t bytes) {
    c10::DataPtr memory = allocate_backing(npu, bytes);
    if (size_t kept = std::min(bytes, backed.nbytes()); kept > 0 && backed.data()) {
        // The allocator's copy is on no stream in particular.
        if (backing.gpu) backing.gpu->synchronizeDevice(backing_device(npu).index());
        c10::GetAllocator(backing.type)->copy_data(memory.mutable_get(), backed.data(), kept);
        if (backing.gpu) backing.gpu->synchronizeDevice(backing_device(npu).index());
    }
    backed.set_data_ptr_noswap(std::move(memory));
    backed.set_nbytes(bytes);
}

// The logical devices on one GPU share its pool.
struct NpuAllocator final : c10::DeviceAllocator {
    static c10::DeviceAllocator *pool() { return backing.gpu ? c10::getDeviceAllocator(c10::kCUDA) : nullptr; }
    static DeviceIndex gpu_of(DeviceIndex index) { return backing_device(npu_device(index)).index(); }
    static Usage &usage_of(DeviceIndex index) { return usage[npu_device(index).index()]; }

    c10::DataPtr allocate(size_t bytes) override {
        ensure_started();
        Device npu = npu_device(-1);
        return new_block(
            {Storage::use_byte_size_t(), bytes, allocate_backing(npu, bytes), c10::GetAllocator(backing.type), true},
            npu);
    }
    void copy_data(void *target, const void *source, size_t bytes) const override {
        c10::GetAllocator(backing.type)->copy_data(target, source, bytes);
    }
    bool initialized() override { return backing.started; }
    void emptyCache(c10::MempoolId_t id) override {
        if (pool()) pool()->emptyCache(id);
    }
    void recordStream(const c10::DataPtr &memory, c10::Stream npu) override {
        if (Block *block = block_of(memory); block && pool())
            pool()->recordStream(block->backed.data_ptr(), gpu_stream(npu));
    }
    c10::CachingDeviceAllocator::DeviceStats getDeviceStats(DeviceIndex index) override {
        const Usage &used = usage_of(index);
        auto stats = pool() ? pool()->getDeviceStats(gpu_of(index)) : c10::CachingDeviceAllocator::DeviceStats{};
        stats.allocated_bytes = stats.active_bytes = stats.requested_bytes = used.bytes.read();
        stats.allocation = stats.active = used.blocks.read();
        if (!pool()) stats.reserved_bytes = stats.allocated_bytes;
        stats.num_ooms = used.failures;
        return stats;
    }
    void resetAccumulatedStats(DeviceIndex index) override {
        Usage &used = usage_of(index);
        for (Tally *tally : {&used.bytes, &used.blocks}) tally->reset_totals();
        used.failures = 0;
        if (pool()) pool()->resetAccumulatedStats(gpu_of(index));
    }
    void resetPeakStats(DeviceIndex index) override {
        for (Tally *tally : {&usage_of(index).bytes, &usage_of(index).blocks}) tally->peak = tally->current.load();
        if (pool()) pool()->resetPeakStats(gpu_of(index));
    }
    std::pair<size_t, size_t> getMemoryInfo(DeviceIndex index) override {
        if (on_gpu()) return pool()->getMemoryInfo(gpu_of(index));
        return lasting<Callbacks>().host_memory_info(npu_device(index).index());
    }
};

} // namespace

const MemorySource *set_memory_source(const MemorySource *source) { return std::exchange(memory_source, source); }

void install_allocator() { c10::SetAllocator(label.type, &lasting<NpuAllocator>(), UINT8_MAX); }

void throw_out_of_memory(DeviceIndex index, const std::string &cause) {
    usage[index].failures++;
    C10_THROW_ERROR(OutOfMemoryError, c10::str(c10::DeviceTypeName(label.type), " out of memory. ", cause,
                                               " Tensors on ", Device(label.type, index), " hold ",
                                               c10::CachingAllocator::format_size(usage[index].bytes.current), "."));
}

void limit_memory(DeviceIndex index, int64_t bytes) { usage[npu_device(index).index()].limit = bytes; }

void check_room(DeviceIndex index, size_t bytes) {
    using c10::CachingAllocator::format_size;
    int64_t limit = usage[index].limit, room = std::max<int64_t>(limit - usage[index].bytes.current, 0);
    if (limit == INT64_MAX || bytes <= static_cast<size_t>(room)) return;
    throw_out_of_memory(index, c10::str("Tried to allocate ", format_size(bytes), " (", format_size(limit),
                                        " allowed; ", format_size(room), " free)."));
}

Storage npu_storage(Storage backed, Device npu) {
    size_t bytes = backed.nbytes();
    bool resizable = backed.resizable();
    return {Storage::use_byte_size_t(), bytes, new_block(std::move(backed), npu), &lasting<NpuAllocator>(), resizable};
}

Storage backing_storage(const Storage &npu) {
    if (Block *block = block_of(npu.data_ptr())) return block->backed;
    // Memory from elsewhere, such as DLPack, is lent for as long as the alias lives.
    auto give_back = [](void *lender) { delete static_cast<Storage *>(lender); };
    c10::DataPtr lent(npu.mutable_data(), new Storage(npu), give_back, backing_device(npu.device()));
    return {Storage::use_byte_size_t(), npu.nbytes(), std::move(lent)};
}

void follow_backing(const Storage &npu) {
    Block *block = block_of(npu.data_ptr());
    if (!block || (npu.data() == block->backed.data() && npu.nbytes() == block->backed.nbytes())) return;
    c10::DataPtr &memory = npu.mutable_data_ptr();
    Device device = memory.device();
    npu.set_data_ptr_noswap({block->backed.mutable_data(), memory.release_context(), free_block, device});
    npu.set_nbytes(block->backed.nbytes());
    block->count(npu.nbytes());
}

void resize_storage(const Storage &npu, size_t bytes) {
    Block *block = block_of(npu.data_ptr());
    TORCH_CHECK(block && npu.resizable(), "Trying to resize storage that is not resizable");
    reallocate(block->backed, npu.device(), bytes);
    follow_backing(npu);
}

void adopt(const Storage &backed, Device npu) {
    const c10::DataPtr &memory = backed.data_ptr();
    bool is_ours = memory.get_deleter() == release_taken || (has_spare_room(memory) && !has_source(npu));
    if (!backing.gpu && !is_ours && backed.data() && backed.resizable() && backed.unique())
        reallocate(backed, npu, backed.nbytes());
}

} // namespace lowland
