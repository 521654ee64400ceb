// The npu device's kernels in PyTorch's dispatcher. python/lowland/device/operators.py says which operator gets which.
#include "npu.h"

#include <ATen/Context.h>
#include <ATen/SDPBackend.h>
#include <ATen/native/transformers/attention.h>
#include <ATen/ops/_fused_sdp_choice_native.h>
#include <ATen/ops/_fused_sdp_choice_ops.h>
#include <ATen/ops/_reshape_alias_native.h>
#include <ATen/ops/as_strided_native.h>
#include <ATen/ops/unfold_native.h>
#include <ATen/ops/view_as_complex_native.h>
#include <ATen/ops/view_as_real_native.h>
#include <ATen/ops/view_native.h>

namespace lowland {
namespace {

struct Routed final : c10::OperatorKernel {
    Route route;
    void operator()(const c10::OperatorHandle &op, c10::DispatchKeySet, torch::jit::Stack *stack) const {
        call_on_backing(route, op, *stack);
    }
};

void find_draws(Route &route, const c10::OperatorHandle &op) {
    const auto &arguments = op.schema().arguments();
    for (size_t index = 0; index < arguments.size(); index++)
        if (arguments[index].type()->isSubtypeOf(*c10::OptionalType::get(c10::GeneratorType::get())))
            route.generator = static_cast<int>(index);
    route.draws_from_default = op.hasTag(at::Tag::nondeterministic_seeded);
    route.dropout = argument_named(op.schema(), "dropout_p");
}

void fall_back(const c10::OperatorHandle &op, torch::jit::Stack *stack) {
    Route route;
    // Another library's operator may take a generator without the tag.
    if (op.hasTag(at::Tag::nondeterministic_seeded) ||
        std::any_of(stack->begin(), stack->end(), [](const c10::IValue &value) { return value.isGenerator(); }))
        find_draws(route, op);
    call_on_backing(route, op, *stack);
}

// The CPU's kernel is composed of other operators, which then draw from the npu's generator. CUDA's is one kernel.
void native_dropout(const c10::OperatorHandle &op, torch::jit::Stack *stack) {
    if (on_gpu())
        call_on_backing({.draws_from_default = true}, op, *stack);
    else
        op.redispatchBoxed(backing.keys, stack);
}

// Attention gets the fused kernel that the backing would choose.
int64_t choose_attention(const at::Tensor &query, const at::Tensor &key, const at::Tensor &value,
                         const std::optional<at::Tensor> &mask, double dropout, bool causal,
                         std::optional<double> scale, bool grouped) {
    if (!backing.gpu)
        return at::native::_fused_sdp_choice_cpp(query, key, value, mask, dropout, causal, scale, grouped);
    bool plain = true;
    auto on_backing = [&](const at::Tensor &npu) {
        plain = plain && npu.device().type() == label.type && has_own_storage(npu);
        if (!plain) return npu;
        at::Tensor backed = as_backing(npu);
        if (npu.requires_grad() && c10::GradMode::is_enabled()) backed.set_requires_grad(true);
        return backed;
    };
    at::Tensor q = on_backing(query), k = on_backing(key), v = on_backing(value);
    auto m = mask && mask->defined() ? std::optional(on_backing(*mask)) : std::nullopt;
    if (!plain) return static_cast<int64_t>(at::SDPBackend::math);
    int64_t choice = at::_ops::_fused_sdp_choice::redispatch(backing.keys, q, k, v, m, dropout, causal, scale, grouped);
    // To PyTorch, flash attention on any device but CUDA means the CPU's. See python/lowland/device/attention.py.
    bool is_flash = choice == static_cast<int64_t>(at::SDPBackend::flash_attention);
    return is_flash ? static_cast<int64_t>(at::SDPBackend::overrideable) : choice;
}

// The CPU's fused kernel, by the name of whichever of CUDA's takes the arguments. See device/cuda/attention.py.
int64_t choose_cuda_attention(const at::Tensor &query, const at::Tensor &key, const at::Tensor &value,
                              const std::optional<at::Tensor> &mask, double dropout, bool causal,
                              std::optional<double> scale, bool grouped) {
    using enum at::SDPBackend;
    // With the unfused kernel switched off, the CPU would refuse calls that a GPU has a fused kernel for.
    if (!at::globalContext().userEnabledMathSDP() ||
        choose_attention(query, key, value, mask, dropout, causal, scale, grouped) == static_cast<int64_t>(math))
        return static_cast<int64_t>(math);
    bool suits_flash = !(mask && mask->defined()) && (!causal || query.sym_size(-2) == key.sym_size(-2));
    return static_cast<int64_t>(suits_flash ? flash_attention : grouped ? math : efficient_attention);
}

void refuse_layout(const c10::OperatorHandle &op, torch::jit::Stack *) {
    TORCH_CHECK_NOT_IMPLEMENTED(false, op.operator_name(), ": lowland's cuda device has no sparse, nested or ",
                                "quantized tensors");
}

// As a pointer, not a type for each function, which takes longer to compile.
template <class Function> void register_view(const char *name, Function *kernel) {
    register_kernel(name, label.key, torch::CppFunction(kernel));
}

} // namespace

c10::OperatorHandle find_operator(const std::string &name) {
    size_t dot = std::min(name.find('.'), name.size());
    const char *overload = name.c_str() + std::min(dot + 1, name.size());
    return c10::Dispatcher::singleton().findSchemaOrThrow(name.substr(0, dot).c_str(), overload);
}

int argument_named(const c10::FunctionSchema &schema, std::string_view name) {
    return schema.argumentIndexWithName(name).value_or(-1);
}

void register_fallback(c10::DispatchKey key, torch::CppFunction kernel) {
    auto &libraries = lasting<std::vector<torch::Library>>();
    libraries.emplace_back(torch::Library::IMPL, "_", key, "lowland", 0).fallback(std::move(kernel));
}

void register_kernel(const std::string &name, c10::DispatchKey key, torch::CppFunction kernel) {
    size_t end = name.find("::");
    std::string space = end == name.npos ? "aten" : name.substr(0, end);
    auto &libraries = lasting<std::unordered_map<std::string, torch::Library>>();
    auto library = libraries.try_emplace(space, torch::Library::IMPL, space, std::nullopt, "lowland", 0).first;
    library->second.impl(name.c_str(), torch::dispatch(key, std::move(kernel)));
}

namespace {

// Registers the route, the first time.
Route &route_of(const std::string &name) {
    Route *&route = lasting<std::unordered_map<std::string, Route *>>()[name];
    if (!route) {
        auto kernel = std::make_unique<Routed>();
        find_draws(kernel->route, find_operator(name));
        route = &kernel->route;
        register_kernel(name, label.key, torch::CppFunction::makeFromBoxedFunctor(std::move(kernel)));
    }
    return *route;
}

// A CUDA build of PyTorch has kernels of its own for the label, and they need a GPU.
void cover_cuda_kernels() {
    struct Silence final : c10::WarningHandler {
        void process(const c10::Warning &) override {}
    } silence;
    c10::WarningUtils::WarningHandlerGuard about_overriding(&silence);
    using enum c10::DispatchKey;
    for (c10::DispatchKey key : {CUDA, SparseCUDA, SparseCsrCUDA, NestedTensorCUDA, QuantizedCUDA}) {
        if (key != CUDA) register_fallback(key, torch::CppFunction::makeFromBoxedFunction<refuse_layout>());
        for (const c10::OperatorName &op : c10::Dispatcher::singleton().getRegistrationsForDispatchKey(key)) {
            auto space = op.getNamespace();
            if (space != "aten" && space != "fsdp" && space != "quantization" && space != "quantized") continue;
            if (key == CUDA)
                route_of(c10::toString(op));
            else
                register_kernel(c10::toString(op), key, torch::CppFunction::makeFromBoxedFunction<refuse_layout>());
        }
    }
}

} // namespace

void route(const std::string &name, uint64_t foreign_arguments) {
    Route found;
    find_draws(found, find_operator(name));
    // Run whole, a composite such as `rand` would draw from the CPU's generator. Its parts take ours.
    if (!found.draws_from_default || found.generator >= 0) route_of(name).foreign_arguments = foreign_arguments;
}

void divert(const std::string &name, const std::string &substitute, uint64_t dtypes) {
    Route &route = route_of(name);
    route.substitute = find_operator(substitute);
    route.accumulate = argument_named(route.substitute->schema(), "accumulate");
    route.diverted_dtypes = dtypes;
}

void divert_few_rows(const std::string &name, const std::string &substitute) {
    Route &route = route_of(name);
    route.for_few_rows = find_operator(substitute);
    route.left_factor = argument_named(route.for_few_rows->schema(), "mat2") - 1;
}

void widen(const std::string &name, uint64_t dtypes, bool is_normalisation) {
    Route &route = route_of(name);
    const c10::FunctionSchema &schema = find_operator(name).schema();
    route.accumulate = argument_named(schema, "accumulate");
    route.first_tensor = schema.arguments()[0].type()->kind() == c10::TensorType::Kind ? 0 : 1;
    route.is_normalisation = is_normalisation;
    route.widened_dtypes = dtypes;
}

void install_routes() {
    register_fallback(label.key, torch::CppFunction::makeFromBoxedFunction<fall_back>());
    if (label.is_cuda()) cover_cuda_kernels();
    // These CPU kernels only compute sizes and strides.
    register_view("view", at::native::view);
    register_view("as_strided", at::native::as_strided_tensorimpl);
    register_view("_reshape_alias", at::native::_reshape_alias);
    register_view("unfold", at::native::unfold);
    register_view("view_as_real", at::native::view_as_real);
    register_view("view_as_complex", at::native::view_as_complex);
    register_kernel("native_dropout", label.key, torch::CppFunction::makeFromBoxedFunction<native_dropout>());
    if (label.is_cuda())
        at::native::_fused_sdp_choice_stub.set_cuda_dispatch_ptr(choose_cuda_attention);
    else
        at::native::_fused_sdp_choice_stub.set_privateuse1_dispatch_ptr(choose_attention);
}

} // namespace lowland
