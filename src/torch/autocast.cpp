// Casts an operator's arguments under torch.autocast("npu"). python/lowland/device/autocast.py has the table.
#include "npu.h"

#include <ATen/autocast_mode.h>

namespace lowland {
namespace {

constexpr c10::DispatchKey AUTOCAST_KEY = c10::DispatchKey::AutocastPrivateUse1;

bool is_eligible(const c10::IValue &value) {
    return value.isTensor() && at::autocast::is_eligible(value.toTensor(), label.type);
}

// PyTorch keeps a weight's cast until the outermost autocast ends, even if an optimiser has changed the weight since,
// or the cast was made under no_grad. So a cast carries its weight's version, plus one, as its own.
at::Tensor current_cast(const at::Tensor &source, c10::ScalarType dtype) {
    at::Tensor cast = at::autocast::cached_cast(dtype, source, label.type);
    bool may_be_kept = !cast.is_same(source) && source.requires_grad() && source.is_leaf();
    if (!may_be_kept || source.is_inference() || cast.is_inference() || !has_plain_memory(cast, label.type))
        return cast;
    int64_t stamp = source._version() + 1;
    if (cast._version() != 0 && (cast._version() != stamp || (c10::GradMode::is_enabled() && !cast.requires_grad()))) {
        at::autocast::clear_cache();
        cast = at::autocast::cached_cast(dtype, source, label.type);
    }
    c10::VariableVersion(cast.unsafeGetTensorImpl()->version_counter()).set_version(stamp);
    return cast;
}

void cast_argument(c10::IValue &argument, c10::ScalarType dtype) {
    if (is_eligible(argument)) {
        argument = current_cast(argument.toTensor(), dtype);
    } else if (argument.isTensorList()) {
        c10::impl::GenericList casts(c10::TensorType::get());
        for (c10::IValue item : argument.toListRef()) {
            cast_argument(item, dtype);
            casts.push_back(std::move(item));
        }
        argument = casts;
    }
}

struct Casting final : c10::OperatorKernel {
    Cast rule;
    int dtype_argument;

    Casting(Cast rule, int dtype_argument) : rule(rule), dtype_argument(dtype_argument) {}

    c10::ScalarType dtype_for(c10::ArrayRef<c10::IValue> arguments) const {
        if (rule == Cast::LOWER_PRECISION) return at::autocast::get_autocast_dtype(label.type);
        std::optional<c10::ScalarType> widest;
        if (rule == Cast::WIDEST)
            for (const c10::IValue &argument : arguments)
                if (is_eligible(argument)) {
                    c10::ScalarType own = argument.toTensor().scalar_type();
                    widest = widest.value_or(own) == own ? own : c10::kFloat;
                }
        return widest.value_or(c10::kFloat);
    }

    void operator()(const c10::OperatorHandle &op, c10::DispatchKeySet, torch::jit::Stack *stack) const {
        c10::impl::ExcludeDispatchKeyGuard once(AUTOCAST_KEY);
        size_t count = op.schema().arguments().size();
        c10::IValue *arguments = stack->data() + stack->size() - count;
        if (rule != Cast::FLOAT32_RESULT) {
            c10::ScalarType dtype = dtype_for(c10::ArrayRef<c10::IValue>(arguments, count));
            for (size_t index = 0; index < count; index++) cast_argument(arguments[index], dtype);
        } else if (is_eligible(arguments[0]) && arguments[dtype_argument].isNone()) {
            arguments[dtype_argument] = c10::kFloat;
        }
        op.callBoxed(stack);
    }
};

} // namespace

void install_autocast() {
    if (c10::Dispatcher::singleton().hasBackendFallbackForDispatchKey(AUTOCAST_KEY)) return;
    register_fallback(AUTOCAST_KEY, torch::CppFunction::makeFallthrough());
}

void autocast(const std::string &name, Cast rule) {
    int dtype_argument = argument_named(find_operator(name).schema(), "dtype");
    TORCH_CHECK(rule != Cast::FLOAT32_RESULT || dtype_argument >= 0, name, " takes no dtype");
    register_kernel(name, AUTOCAST_KEY,
                    torch::CppFunction::makeFromBoxedFunctor(std::make_unique<Casting>(rule, dtype_argument)));
}

} // namespace lowland
