// Runs an operator on 16-bit floats in float32, and rounds each result once.
#include "npu.h"

#include <ATen/ops/copy_ops.h>
#include <ATen/ops/resize_ops.h>

namespace lowland {
namespace {

bool has_values(const c10::IValue &value) {
    if (!value.isTensor() || !value.toTensor().defined()) return false;
    const at::Tensor &tensor = value.toTensor();
    return (tensor.is_floating_point() || tensor.is_complex()) && !tensor.unsafeGetTensorImpl()->is_wrapped_number();
}

// A normalisation saves these in float32.
bool is_statistic(std::string_view name) { return name == "mean" || name == "rstd" || name.starts_with("save_"); }

// Batch normalisation changes its running statistics, though not every schema says so.
bool is_written(const c10::FunctionSchema &schema, const c10::IValue *arguments, size_t index) {
    const c10::Argument &argument = schema.arguments()[index];
    if (argument.alias_info()) return argument.alias_info()->isWrite();
    int training = argument.name().starts_with("running_") ? argument_named(schema, "training") : -1;
    return training >= 0 && arguments[training].toBool();
}

} // namespace

void call_in_float32(const Route &route, const c10::OperatorHandle &op, torch::jit::Stack &stack) {
    const auto &declared = op.schema().arguments();
    size_t count = declared.size(), base = stack.size() - count, others = 0;
    c10::IValue *arguments = stack.data() + base;
    c10::ScalarType half = arguments[route.first_tensor].toTensor().scalar_type();
    int dtype = argument_named(op.schema(), "dtype");
    // Where types differ, the kernel promotes them or reports the mistake.
    bool is_uniform = dtype < 0 || arguments[dtype].isNone() || arguments[dtype].toScalarType() == half;
    for (size_t index = 1; index < count; index++) {
        if (!has_values(arguments[index])) continue;
        others++;
        is_uniform &= arguments[index].toTensor().scalar_type() == half || is_statistic(declared[index].name());
    }
    if (!is_uniform) return op.redispatchBoxed(backing.keys, &stack);

    struct Written {
        at::Tensor narrow, wide;
    };
    std::vector<Written> written;
    // The CPU's normalisations take a 16-bit input beside float32 parameters, which saves two passes over it.
    for (size_t index = route.is_normalisation && others > 0; index < count; index++) {
        if (!has_values(arguments[index])) continue;
        at::Tensor wide = arguments[index].toTensor().to(c10::kFloat);
        if (is_written(op.schema(), arguments, index)) written.push_back({arguments[index].toTensor(), wide});
        arguments[index] = std::move(wide);
    }
    if (dtype >= 0) arguments[dtype] = c10::IValue();

    op.redispatchBoxed(backing.keys, &stack);

    // Below the layer that counts versions, which has counted this call already.
    for (auto &[narrow, wide] : written) {
        if (narrow.sizes() != wide.sizes())
            at::_ops::resize_::redispatch(backing.keys, narrow, wide.sym_sizes(), std::nullopt);
        at::_ops::copy_::redispatch(backing.keys, narrow, wide, false);
    }
    for (size_t index = base; index < stack.size(); index++) {
        if (!has_values(stack[index])) continue;
        const at::Tensor &result = stack[index].toTensor();
        auto found = std::find_if(written.begin(), written.end(),
                                  [&](const Written &each) { return each.wide.is_same(result); });
        if (found != written.end())
            stack[index] = found->narrow;
        else if (index == base || !route.is_normalisation)
            stack[index] = result.to(half);
    }
}

} // namespace lowland
