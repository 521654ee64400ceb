// One call of an operator: alias the npu arguments, run the backing's kernel, and label the results. The arguments
// themselves keep their label throughout, because other threads may be reading them.
#include "npu.h"

#include <c10/util/SmallVector.h>

#include <unordered_map>

namespace lowland {
namespace {

const void *identity(const at::Tensor &tensor) { return tensor.unsafeGetTensorImpl(); }
const void *identity(const Storage &storage) { return storage.unsafeGetStorageImpl(); }

// Arguments, each with what the kernel gets in its place. That is the argument itself if it is not on npu.
template <class T> class Pairs {
  public:
    struct Pair {
        T given, passed;
    };

    // By either side.
    Pair *find(const T &wanted) {
        if (places) {
            auto found = places->find(identity(wanted));
            return found == places->end() ? nullptr : &pairs[found->second];
        }
        for (Pair &pair : pairs)
            if (identity(pair.given) == identity(wanted) || identity(pair.passed) == identity(wanted)) return &pair;
        return nullptr;
    }

    Pair &add(T given, T passed) {
        pairs.push_back({std::move(given), std::move(passed)});
        if (pairs.size() > FEW) index();
        return pairs.back();
    }

    auto begin() { return pairs.begin(); }
    auto end() { return pairs.end(); }

  private:
    static constexpr size_t FEW = 16;

    // An optimiser passes thousands of tensors in one call.
    C10_NOINLINE void index() {
        size_t place = places ? pairs.size() - 1 : 0;
        if (!places) places = std::make_unique<std::unordered_map<const void *, size_t>>();
        for (; place < pairs.size(); place++)
            (*places)[identity(pairs[place].given)] = (*places)[identity(pairs[place].passed)] = place;
    }

    c10::SmallVector<Pair, FEW> pairs;
    std::unique_ptr<std::unordered_map<const void *, size_t>> places;
};

// FSDP and offloading call these on tensors whose memory they have freed.
bool ignores_memory(std::string_view name) {
    return name.ends_with("_like") || name.starts_with("aten::new_") || name == "aten::set_" ||
           name == "aten::is_set_to" || name.find("resize") != name.npos;
}

class Call {
  public:
    explicit Call(const c10::OperatorHandle &op) : name(op.operator_name().name) {}
    Call(const Call &) = delete;

    // A kernel that throws may have moved an argument's memory too.
    ~Call() {
        for (auto &pair : storages) follow_backing(pair.given);
    }

    void swap_argument(c10::IValue &argument, bool may_differ) {
        if (argument.isTensor()) {
            if (at::Tensor &tensor = argument.toTensor(); tensor.defined()) tensor = tensor_to_pass(tensor, may_differ);
        } else if (argument.isList()) {
            swap_list(argument, may_differ);
        } else if (argument.isDevice()) {
            target = argument.toDevice();
            if (target->type() == label.type) argument = backing_device(*(target = npu_device(target->index())));
        } else if (argument.isStorage()) {
            Storage storage = argument.toStorage();
            note_device(storage.device(), may_differ);
            if (storage.device_type() == label.type) argument = storage_to_pass(storage);
        }
    }

    // Where the results go.
    Device settle_target() {
        TORCH_CHECK(!device || !stranger,
                    "Expected all tensors to be on the same device, but found at least two devices, ", *device, " and ",
                    *stranger, "! (in ", name, ")");
        if (!target) target = device ? *device : npu_device(-1);
        return *target;
    }

    at::Generator checked_generator(const c10::IValue &argument) const {
        at::Generator given = argument.isGenerator() ? argument.toGenerator() : at::Generator();
        if (!given.defined()) return given;
        c10::DeviceType wanted = stranger && !device ? stranger->type() : target->type();
        TORCH_CHECK(given.device().type() == wanted, "Expected a '", wanted, "' device type for generator but found '",
                    given.device().type(), "' (in ", name, ")");
        return given;
    }

    // out=, resize_ and set_ change a tensor's shape or storage.
    void follow_aliases() {
        for (auto &[given, passed] : tensors) {
            if (given.is_same(passed)) continue;
            c10::TensorImpl &npu = *given.unsafeGetTensorImpl();
            auto *known = storages.find(passed.storage());
            if (!known || identity(known->given) != identity(npu.unsafe_storage()))
                npu.set_storage_keep_dtype(storage_to_return(passed.storage()));
            if (npu.storage_offset() != passed.storage_offset() || npu.sizes() != passed.sizes() ||
                npu.strides() != passed.strides())
                npu.set_sizes_and_strides(passed.sizes(), passed.strides(), passed.storage_offset());
        }
    }

    void label_result(c10::IValue &result) {
        if (result.isTensor() && result.toTensor().defined()) {
            label_tensor(result.toTensor());
        } else if (result.isList()) {
            c10::impl::GenericList list = result.toList();
            for (size_t index = 0; index < list.size(); index++) {
                c10::IValue item = list.extract(index);
                label_result(item);
                list.set(index, std::move(item));
            }
        }
    }

  private:
    void note_device(Device found, bool may_differ) {
        if (found.type() == label.type) found = npu_device(found.index());
        if (found.type() == label.type && !device)
            device = found;
        else if (!may_differ && found != device)
            stranger = found;
    }

    const Storage &storage_to_pass(const Storage &given) {
        auto *known = storages.find(given);
        return (known ? *known : storages.add(given, backing_storage(given))).passed;
    }

    const at::Tensor &tensor_to_pass(const at::Tensor &given, bool may_differ) {
        Device found = given.device();
        note_device(found, may_differ || (found.is_cpu() && given.dim() == 0));
        if (auto *known = tensors.find(given)) return known->passed;
        if (found.type() != label.type) return tensors.add(given, given).passed;
        TORCH_CHECK(has_plain_memory(given, label.type), name, " was given a tensor that has no memory on ", found);
        TORCH_CHECK(fits_storage(given) || given._is_zerotensor() || ignores_memory(name), name,
                    " was given a tensor of shape ", given.sizes(), " whose memory has been freed: its storage has ",
                    given.storage().nbytes(), " bytes");
        return tensors.add(given, alias(given, storage_to_pass(given.storage()))).passed;
    }

    // The caller may share the list, so the kernel gets a copy.
    void swap_list(c10::IValue &argument, bool may_differ) {
        c10::ArrayRef<c10::IValue> items = argument.toListRef();
        if (std::none_of(items.begin(), items.end(), [](const c10::IValue &item) { return item.isTensor(); })) return;
        c10::impl::GenericList copy(argument.toList().elementType());
        copy.reserve(items.size());
        for (c10::IValue item : items) {
            swap_argument(item, may_differ);
            copy.push_back(std::move(item));
        }
        argument = copy;
    }

    // Results that share memory with an argument, or with each other, share its npu storage.
    const Storage &storage_to_return(const Storage &backed) {
        if (auto *known = storages.find(backed)) return known->given;
        adopt(backed, *target);
        return storages.add(npu_storage(backed, *target), backed).given;
    }

    void label_tensor(at::Tensor &result) {
        if (auto *known = tensors.find(result)) {
            result = known->given;
            return;
        }
        if (target->type() != label.type || result.device().type() != backing.type) return;
        TORCH_CHECK(has_plain_memory(result, backing.type), name, " makes a sparse, nested or quantized tensor; the ",
                    label.type, " device has only strided tensors");
        const Storage &storage = storage_to_return(result.storage());
        c10::TensorImpl &impl = *result.unsafeGetTensorImpl();
        if (result.use_count() > 1 || impl.autograd_meta()) {
            result = alias(result, storage);
            return;
        }
        impl.set_storage_keep_dtype(storage);
        impl._change_backend_component_keys(storage.device());
    }

    const std::string &name;
    Pairs<at::Tensor> tensors;
    Pairs<Storage> storages;
    std::optional<Device> device;   // of the npu arguments
    std::optional<Device> stranger; // of an argument that may not be mixed with them
    std::optional<Device> target;
};

bool is_among(uint64_t dtypes, const Route &route, const c10::IValue *arguments) {
    const c10::IValue &first = arguments[route.first_tensor];
    if (!dtypes || !first.isTensor() || !first.toTensor().defined()) return false;
    bool has_dtype = dtypes >> static_cast<int>(first.toTensor().scalar_type()) & 1;
    return has_dtype && (route.accumulate < 0 || arguments[route.accumulate].toBool());
}

bool has_few_rows(const at::Tensor &left, const at::Tensor &right) {
    constexpr int64_t MOST_ROWS = 16, FEWEST_COLUMNS = 16, MOST_DEPTH = 1 << 15, FEWEST_WEIGHTS = 1 << 17;
    if (left.dim() != 2 || left.size(0) > MOST_ROWS || right.dim() != 2 || right.numel() < FEWEST_WEIGHTS) return false;
    bool is_half = left.scalar_type() == c10::kBFloat16 || left.scalar_type() == c10::kHalf;
    auto is_plain = [&](const at::Tensor &factor) {
        return factor.dtype() == left.dtype() && factor.device() == left.device() && !factor.is_neg() &&
               has_memory(factor);
    };
    return is_half && !backing.gpu && is_plain(left) && is_plain(right) && left.size(0) > 0 && left.is_contiguous() &&
           left.size(1) == right.size(0) && right.size(0) <= MOST_DEPTH && right.size(1) >= FEWEST_COLUMNS &&
           right.stride(0) == 1 && right.stride(1) == right.size(0);
}

const c10::OperatorHandle *substitute_for(const Route &route, const c10::IValue *arguments) {
    const c10::IValue *factors = arguments + route.left_factor;
    if (route.for_few_rows && has_few_rows(factors[0].toTensor(), factors[1].toTensor())) return &*route.for_few_rows;
    return route.substitute && is_among(route.diverted_dtypes, route, arguments) ? &*route.substitute : nullptr;
}

} // namespace

void run_on_backing(const BackingCall &call, torch::jit::Stack &stack) {
    const c10::OperatorHandle &op = call.op;
    Device target = call.target;
    const Route &route = *call.route;
    c10::IValue *arguments = stack.data() + stack.size() - op.schema().arguments().size();
    std::optional<Draw> draw;
    if (call.generator.defined()) draw.emplace(call.generator, route.generator < 0);
    if (draw && route.generator >= 0) arguments[route.generator] = draw->backed;
    try {
        AllocatingFor scope(target.type() == label.type ? target.index() : DeviceIndex{-1});
        // The backing's autocast must not reach the operators that a kernel is composed of.
        c10::impl::ExcludeDispatchKeyGuard as_given(c10::autocast_dispatch_keyset);
        if (const auto *substitute = substitute_for(route, arguments))
            substitute->redispatchBoxed(backing.keys, &stack);
        else if (is_among(route.widened_dtypes, route, arguments))
            call_in_float32(route, op, stack);
        else
            op.redispatchBoxed(backing.keys, &stack);
    } catch (const c10::OutOfMemoryError &error) {
        if (!backing.gpu || target.type() != label.type) throw;
        throw_out_of_memory(target.index(), error.msg());
    } catch (const c10::NotImplementedError &) {
        TORCH_CHECK_NOT_IMPLEMENTED(op.hasComputedKernelForDispatchKey(backing.keys.highestPriorityTypeId()),
                                    op.operator_name(), " cannot run on ", target, ": lowland runs that device on ",
                                    backing.type, ", for which the operator has no kernel");
        throw;
    }
}

void call_on_backing(const Route &route, const c10::OperatorHandle &op, torch::jit::Stack &stack) {
    ensure_started();
    size_t count = op.schema().arguments().size(), base = stack.size() - count;
    c10::IValue *arguments = stack.data() + base;
    HostTensors on_host;
    if (capture) {
        const auto *substitute = substitute_for(route, arguments);
        if (substitute && capture_substitute(route, *substitute, stack)) return;
        on_host = host_tensors(c10::ArrayRef<c10::IValue>(arguments, count));
    } else {
        refuse_behind_replay(op.operator_name().name);
    }
    Call call(op);
    for (size_t index = 0; index < count; index++)
        call.swap_argument(arguments[index], index < 64 && route.foreign_arguments >> index & 1);
    BackingCall backed{&route, op, call.settle_target()};

    bool draws = route.generator >= 0;
    if (draws)
        backed.generator = call.checked_generator(arguments[route.generator]);
    else if (route.draws_from_default && backing.gpu)
        draws = route.dropout < 0 || arguments[route.dropout].toDouble() != 0;
    if (backed.target.type() != label.type)
        backed.generator = {};
    else if (draws && !backed.generator.defined())
        backed.generator = default_generator(backed.target.index());

    capture ? capture_call(backed, on_host, stack) : run_on_backing(backed, stack);
    call.follow_aliases();
    for (size_t index = base; index < stack.size(); index++) call.label_result(stack[index]);
}

} // namespace lowland
