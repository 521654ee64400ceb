// The memory pools of graphs.
#include "graph.h"

#include <c10/core/DeviceGuard.h>

#include <map>

namespace lowland {

struct Pool {
    using Size = std::pair<DeviceIndex, size_t>;

    std::mutex lock;
    std::multimap<Size, Storage> spare;
};

namespace {

constexpr size_t POOL_STEP_BYTES = 512, MOST_WASTE = 4; // a block serves down to a quarter of its size

struct Loan {
    std::shared_ptr<Pool> pool;
    Storage block;
    DeviceIndex index;
};

void return_to_pool(void *context) {
    std::unique_ptr<Loan> loan(static_cast<Loan *>(context));
    std::lock_guard held(loan->pool->lock);
    loan->pool->spare.emplace(Pool::Size{loan->index, loan->block.nbytes()}, loan->block);
}

Loan *loan_of(const Storage &backed) { return backed.data_ptr().cast_context<Loan>(return_to_pool); }

Storage allocate_block(Device npu, size_t bytes) {
    c10::DeviceGuard current(npu);
    return backing_storage({Storage::use_byte_size_t(), int64_t(bytes), c10::GetAllocator(label.type), true});
}

Storage take_block(Pool &pool, Device npu, size_t bytes) {
    bytes = (bytes + POOL_STEP_BYTES - 1) / POOL_STEP_BYTES * POOL_STEP_BYTES;
    std::lock_guard held(pool.lock);
    auto found = pool.spare.upper_bound({npu.index(), bytes - 1});
    if (found == pool.spare.end() || found->first > Pool::Size{npu.index(), MOST_WASTE * bytes})
        return allocate_block(npu, bytes);
    return std::move(pool.spare.extract(found).mapped());
}

} // namespace

std::shared_ptr<Pool> new_pool() { return std::make_shared<Pool>(); }

Storage allocate_in(const std::shared_ptr<Pool> &pool, Device npu, size_t bytes) {
    if (!pool || bytes == 0) return allocate_block(npu, bytes);
    auto *loan = new Loan{pool, take_block(*pool, npu, bytes), npu.index()};
    return {
        Storage::use_byte_size_t(), bytes, {loan->block.mutable_data(), loan, return_to_pool, loan->block.device()}};
}

bool is_in(const Storage &backed, const Pool *pool) { return loan_of(backed) && loan_of(backed)->pool.get() == pool; }

Storage without_claim(const Storage &backed) { return loan_of(backed) ? loan_of(backed)->block : backed; }

} // namespace lowland
