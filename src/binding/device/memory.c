/* An npu storage owns an ordinary CPU or CUDA storage and mirrors its address. Every alias that a kernel sees shares
 * that one storage, so PyTorch's overlap checks and resizing work as they do on the backing device. */
#include "npu.h"

typedef struct {
    Storage *backed;
    int64_t counted_bytes;
    int8_t index;
} Block;

MemoryUse memory_use[MAX_DEVICES];

static void add(Tally *tally, int64_t amount) {
    int64_t current = atomic_fetch_add_explicit(&tally->current, amount, memory_order_relaxed) + amount;
    if (amount <= 0) return;
    atomic_fetch_add_explicit(&tally->allocated, amount, memory_order_relaxed);
    int64_t peak = atomic_load_explicit(&tally->peak, memory_order_relaxed);
    while (current > peak && !atomic_compare_exchange_weak(&tally->peak, &peak, current)) {
    }
}

static void count_bytes(Block *block, int64_t bytes) {
    add(&memory_use[block->index].bytes, bytes - block->counted_bytes);
    add(&memory_use[block->index].blocks, (bytes > 0) - (block->counted_bytes > 0));
    block->counted_bytes = bytes;
}

static void free_block(void *context) {
    Block *block = context;
    count_bytes(block, 0);
    release(block->backed);
    libtorch.free_object(block);
}

static Block *block_of(const DataPtr *npu) { return npu->deleter == free_block ? npu->context : NULL; }

/* Takes over the reference to `backed`. */
static DataPtr new_block(Storage *backed, Device npu) {
    Block *block = libtorch.allocate_object(sizeof *block);
    *block = (Block){backed, 0, npu.index};
    count_bytes(block, backed->bytes);
    return (DataPtr){backed->memory.data, free_block, block, npu};
}

static DataPtr allocate(Allocator *Py_UNUSED(self), size_t bytes) {
    ensure_started();
    Device npu = npu_device(-1);
    if (backing.gpu_count > 1) backing.gpu_guard->methods->set_device(backing.gpu_guard, backing_device(npu));
    DataPtr memory = backing.allocator->methods->allocate(backing.allocator, bytes);
    return new_block(new_storage(memory, (int64_t)bytes, backing.allocator), npu);
}

static bool is_simple(Allocator *Py_UNUSED(self), const DataPtr *Py_UNUSED(memory)) { return false; }

static void *raw_deleter(Allocator *Py_UNUSED(self)) { return NULL; }

static void copy(Allocator *Py_UNUSED(self), void *target, const void *source, size_t bytes) {
    backing.allocator->methods->copy(backing.allocator, target, source, bytes);
}

static struct {
    TableHeader header;
    AllocatorMethods methods;
} table = {.methods = {{NULL}, allocate, is_simple, raw_deleter, copy}};

static Allocator npu_allocator = {&table.methods};

void install_allocator(void) {
    table.header = *libtorch.allocator_table;
    libtorch.set_allocator(DEVICE_NPU, &npu_allocator, 0);
}

Storage *npu_storage(Storage *backed, Device npu) {
    return new_storage(new_block(retain(backed), npu), backed->bytes, backed->resizable ? &npu_allocator : NULL);
}

const DataPtr *backing_memory(const DataPtr *npu) {
    Block *block = block_of(npu);
    return block ? &block->backed->memory : NULL;
}

Storage *backing_storage(Storage *npu) {
    Block *block = block_of(&npu->memory);
    if (block) return retain(block->backed);
    /* Memory from elsewhere, such as DLPack, is lent for as long as the alias lives. */
    DataPtr lent = {npu->memory.data, release, retain(npu), backing_device(npu->memory.device)};
    return new_storage(lent, npu->bytes, NULL);
}

void follow_backing(Storage *npu) {
    Block *block = block_of(&npu->memory);
    if (!block || (npu->memory.data == block->backed->memory.data && npu->bytes == block->backed->bytes)) return;
    npu->memory.data = block->backed->memory.data;
    npu->bytes = block->backed->bytes;
    count_bytes(block, npu->bytes);
}

void resize_npu_storage(Storage *npu, size_t bytes) {
    Block *block = block_of(&npu->memory);
    if (!block || !npu->resizable) throw_error("Trying to resize storage that is not resizable");
    backing.resize(block->backed, bytes);
    follow_backing(npu);
}

static void take_label_of_storage(Tensor *tensor) {
    fields_of(tensor)->device = tensor->storage->memory.device;
    libtorch.change_backend_keys(tensor, tensor->storage->memory.device);
}

Tensor *new_alias(const Tensor *source, Storage *storage) {
    Tensor *alias = libtorch.allocate_object(libtorch.tensor_fields_offset + sizeof(TensorFields));
    /* Without autograd keys the constructor makes no version counter. Kernels must count on the source's. */
    libtorch.construct_view(alias, 0, &storage, settings.cpu.set, fields_of(source)->dtype);
    atomic_init(&alias->counted.counts, SOLE_OWNER);
    if (source->version) alias->version = retain(source->version);
    libtorch.copy_tensor_fields(source, alias);
    fields_of(alias)->flags[1] |= MAY_CHANGE_GEOMETRY;
    fields_of(alias)->keys = fields_of(source)->keys & ~settings.python_keys;
    take_label_of_storage(alias);
    return alias;
}

void relabel(Tensor *tensor, Storage *storage) {
    release(tensor->storage);
    tensor->storage = storage;
    take_label_of_storage(tensor);
}
