// The same memory as a tensor of another device.
#include "npu.h"

#include <c10/core/RefcountedDeleter.h>

namespace lowland {
namespace {

struct Alias final : c10::TensorImpl {
    // Without autograd keys the base makes no version counter. Kernels must count on the source's.
    Alias(const TensorImpl &source, Storage storage)
        : TensorImpl(VIEW, std::move(storage), c10::DispatchKeySet(c10::DispatchKey::CPU), source.dtype()) {
        copy_generic_tensor_metadata(&source, this);
        version_counter_ = source.version_counter();
        key_set_ = source.key_set() - c10::python_ks;
        device_opt_ = storage_.device();
        _change_backend_component_keys(storage_.device());
    }
};

} // namespace

at::Tensor alias(const at::TensorBase &source, Storage storage) {
    return at::detail::make_tensor<Alias>(*source.unsafeGetTensorImpl(), std::move(storage));
}

bool has_plain_memory(const at::TensorBase &tensor, c10::DeviceType type) {
    const c10::TensorImpl &impl = *tensor.unsafeGetTensorImpl();
    const Storage &storage = impl.unsafe_storage();
    return storage && storage.device_type() == type && impl.key_set().has(c10::DispatchKey::Dense) &&
           !impl.has_symbolic_sizes_strides();
}

bool fits_storage(const at::TensorBase &tensor) {
    if (tensor.numel() == 0) return true;
    int64_t end = tensor.storage_offset() + 1;
    c10::IntArrayRef sizes = tensor.sizes(), strides = tensor.strides();
    for (size_t axis = 0; axis < sizes.size(); axis++) end += (sizes[axis] - 1) * strides[axis];
    const Storage &storage = tensor.unsafeGetTensorImpl()->unsafe_storage();
    return end * tensor.itemsize() <= storage.nbytes() && storage.data();
}

at::Tensor as_backing(const at::TensorBase &npu) { return alias(npu, backing_storage(npu.storage())); }

bool has_own_storage(const at::TensorBase &tensor) {
    constexpr c10::DispatchKeySet STAND_INS({c10::DispatchKey::Python, c10::DispatchKey::Functionalize,
                                             c10::DispatchKey::FuncTorchBatched,
                                             c10::DispatchKey::FuncTorchGradWrapper});
    return !tensor.key_set().has_any(STAND_INS) && has_plain_memory(tensor, tensor.device().type());
}

bool has_memory(const at::TensorBase &tensor) { return has_own_storage(tensor) && fits_storage(tensor); }

at::Tensor holding_memory(const at::Tensor &backed) {
    // Sharing replaces the deleter, by which PyTorch recognises its own CUDA, pinned and shared memory.
    const c10::DataPtr &memory = backed.storage().data_ptr();
    if (!has_spare_room(memory) && memory.get_deleter() != c10::refcounted_deleter) return backed;
    return alias(backed, c10::newStorageImplFromRefcountedDataPtr(backed.storage()));
}

} // namespace lowland
