// Captures one call of a PyTorch operator. A dry run on stand-ins gives the shapes of its results, which get their
// memory from the pool.
#include "graph.h"

#include <ATen/ops/copy_ops.h>
#include <ATen/ops/empty_strided.h>
#include <c10/util/ScopeExit.h>

namespace lowland {
namespace {

using torch::jit::Stack;

// Lists are copied, since the caller may share them.
c10::IValue map_tensors(const c10::IValue &value, const std::function<at::Tensor(const at::Tensor &)> &change) {
    if (value.isTensor() && value.toTensor().defined()) return change(value.toTensor());
    if (!value.isList()) return value;
    c10::impl::GenericList copy(value.toList().elementType());
    for (const c10::IValue &item : value.toListRef()) copy.push_back(map_tensors(item, change));
    return copy;
}

// With an undefined tensor for whatever else there is.
void flatten_tensors(c10::ArrayRef<c10::IValue> values, std::vector<at::Tensor> &tensors) {
    for (const c10::IValue &value : values) {
        if (value.isList())
            flatten_tensors(value.toListRef(), tensors);
        else
            tensors.push_back(value.isTensor() ? value.toTensor() : at::Tensor());
    }
}

bool writes_to(const c10::Argument &argument) { return argument.alias_info() && argument.alias_info()->isWrite(); }

bool only_allocates(std::string_view name) {
    return name.starts_with("aten::empty") || name.starts_with("aten::new_empty") || name == "aten::resize_";
}

bool is_copy(std::string_view name) {
    return name == "aten::copy_" || name == "aten::_to_copy" || name == "aten::_foreach_copy_" || name == "aten::clone";
}

// The overload that takes the same arguments and then `out`, unless all that it does is copy the result there.
std::optional<c10::OperatorHandle> out_form(const c10::OperatorHandle &op) {
    const auto &arguments = op.schema().arguments();
    auto same = [](const c10::Argument &left, const c10::Argument &right) {
        return left.name() == right.name() && *left.type() == *right.type();
    };
    for (const std::string &overload : {std::string("out"), op.operator_name().overload_name + "_out"}) {
        auto found = c10::Dispatcher::singleton().findSchema({op.operator_name().name, overload});
        if (!found || found->hasTag(at::Tag::generated) || op.schema().returns().size() != 1) continue;
        const auto &others = found->schema().arguments();
        if (others.size() == arguments.size() + 1 && others.back().is_out() &&
            std::equal(arguments.begin(), arguments.end(), others.begin(), same) &&
            found->hasKernelForDispatchKey(backing.keys.highestPriorityTypeId()))
            return found;
    }
    return std::nullopt;
}

// Some kernels, such as padding's, give `out` the memory format of such an input, whatever their meta kernel says.
bool is_channels_last(const c10::IValue &value) {
    return value.isTensor() && value.toTensor().defined() &&
           value.toTensor().suggest_memory_format() != c10::MemoryFormat::Contiguous;
}

// In a handler. A kernel that is written in Python leaves its exception set.
void forget_python_error() {
    py::gil_scoped_acquire lock;
    if (PyErr_Occurred() && !PyErr_ExceptionMatches(PyExc_Exception)) throw;
    PyErr_Clear();
}

void copy_on_backing(at::Tensor target, const at::Tensor &source) {
    at::_ops::copy_::redispatch(backing.keys, target, source, false);
}

class CapturedCall {
  public:
    CapturedCall(const BackingCall &call, const HostTensors &on_host, Stack arguments)
        : call(call), schema(call.op.schema()), name(schema.name()), on_host(on_host), arguments(std::move(arguments)) {
        int place = argument_named(schema, "non_blocking");
        blocks = place < 0 || !this->arguments[place].toBool();
        leaves_device = call.target.type() != label.type;
        for (size_t index = 0; index < this->arguments.size(); index++) {
            if (!writes_to(schema.arguments()[index])) continue;
            has_effect = true;
            map_tensors(this->arguments[index], [&](const at::Tensor &tensor) {
                leaves_device |= is_on_host(tensor);
                return tensor;
            });
        }
    }

    Stack record() {
        if (leaves_device && blocks) capture->refuse_host_read(c10::str("a blocking copy to the host (", name, ")"));
        Stack results = dry_run();
        for (auto &[real, stand_in] : stand_ins) follow(real, stand_in);
        for (c10::IValue &result : results)
            result = map_tensors(result, [&](const at::Tensor &made) { return materialise(made); });
        if (!only_allocates(name) && (has_effect || !fresh.empty() || results.empty())) add_node(results);
        return results;
    }

  private:
    struct StandIn {
        at::Tensor real, stand_in;
    };

    bool is_on_host(const at::Tensor &tensor) const {
        return std::find(on_host.begin(), on_host.end(), tensor.unsafeGetTensorImpl()) != on_host.end();
    }

    // Meta kernels cost least, but some operators have none, and the further results of others differ by device.
    Stack dry_run() {
        bool reads_values =
            call.op.hasTag(at::Tag::data_dependent_output) || call.op.hasTag(at::Tag::dynamic_output_shape);
        if (schema.returns().size() > 1 && !reads_values) {
            try {
                return run_on_stand_ins(false);
            } catch (const std::exception &) { // zeros may be no valid input
                forget_python_error();
                return run_on_stand_ins(true);
            }
        }
        try {
            return run_on_stand_ins(true);
        } catch (const std::exception &) {
            forget_python_error();
            auto is_number = [](const c10::Argument &result) {
                return result.type()->isSubtypeOf(*c10::NumberType::get()) ||
                       result.type()->kind() == c10::BoolType::Kind;
            };
            if (reads_values || std::any_of(schema.returns().begin(), schema.returns().end(), is_number))
                capture->refuse_host_read(name);
            return run_on_stand_ins(false); // which also reports a mistake in the kernel's own words
        }
    }

    Stack run_on_stand_ins(bool meta) {
        stand_ins.clear();
        Stack stack;
        for (const c10::IValue &argument : arguments) {
            const c10::Argument &declared = schema.arguments()[stack.size()];
            if (meta && (argument.isDevice() || argument.isGenerator() || declared.name() == "pin_memory")) {
                stack.push_back(argument.isDevice() ? c10::IValue(Device(c10::kMeta)) : c10::IValue());
                continue;
            }
            stack.push_back(map_tensors(argument, [&](const at::Tensor &real) {
                if (is_on_host(real) && !writes_to(declared)) return real;
                at::Tensor made = at::empty_strided(real.sizes(), real.strides(),
                                                    meta ? real.options().device(c10::kMeta) : real.options());
                if (!meta) made.as_strided({int64_t(made.storage().nbytes() / made.itemsize())}, {1}).zero_();
                return stand_ins.emplace_back(StandIn{real, made}).stand_in;
            }));
        }
        if (meta) {
            call.op.redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::Meta), &stack);
        } else {
            BackingCall harmless = call;
            if (call.generator.defined()) harmless.generator = call.generator.clone();
            run_on_backing(harmless, stack);
        }
        return stack;
    }

    // `out=` and `resize_` change a tensor's shape, and may need more memory for it.
    void follow(const at::Tensor &real, const at::Tensor &stand_in) {
        if (real.sizes() == stand_in.sizes() && real.strides() == stand_in.strides()) return;
        c10::TensorImpl &impl = *real.unsafeGetTensorImpl();
        impl.set_sizes_and_strides(stand_in.sizes(), stand_in.strides());
        if (fits_storage(real)) return;
        TORCH_CHECK(!is_on_host(real), name, " cannot resize a host tensor inside a graph");
        int64_t old_length = int64_t(real.storage().nbytes() / real.itemsize());
        at::Tensor old = capture->keep(real);
        size_t bytes = real.storage_offset() * real.itemsize() + stand_in.storage().nbytes();
        impl.set_storage_keep_dtype(allocate_in(capture->pool, call.target, bytes));
        if (old_length == 0) return;
        auto start = [&](const at::Tensor &tensor) { return tensor.as_strided({old_length}, {1}, 0); };
        capture->add({name, [to = start(capture->keep(real)), from = start(old)] { copy_on_backing(to, from); }, true});
    }

    at::Tensor materialise(const at::Tensor &made) {
        TORCH_CHECK(made.layout() == c10::kStrided && !made.is_nested() && !made.is_quantized(), name,
                    " makes a sparse, nested or quantized tensor, which a graph cannot hold");
        for (const auto &[real, stand_in] : stand_ins) {
            if (made.is_same(stand_in)) return real;
            if (!made.is_alias_of(stand_in)) continue;
            at::Tensor view = alias(made, real.storage());
            int64_t skipped = real.storage_offset() * real.element_size() / made.element_size();
            view.unsafeGetTensorImpl()->set_storage_offset(made.storage_offset() + skipped);
            return view;
        }
        if (call.target.type() != label.type) {
            auto options = made.options().device(call.target);
            return fresh.emplace_back(at::empty_strided(made.sizes(), made.strides(), options));
        }
        at::Tensor result = alias(made, allocate_in(capture->pool, call.target, made.storage().nbytes()));
        if (result.numel() > 0) fresh.push_back(result);
        return result;
    }

    // A copy reads the host's memory at each replay. Other operators take host values as they are now, as on a card.
    at::Tensor keep_argument(const at::Tensor &tensor, const c10::Argument &declared) {
        if (!is_on_host(tensor)) return capture->keep(tensor);
        if (tensor.unsafeGetTensorImpl()->is_wrapped_number()) return tensor;
        touches_host |= tensor.dim() > 0 || is_copy(name);
        if (!is_copy(name) && !writes_to(declared)) return tensor.clone();
        if (blocks) capture->note_source(tensor);
        return capture->keep(tensor);
    }

    void add_node(const Stack &results) {
        Stack kept;
        for (const c10::IValue &argument : arguments) {
            const c10::Argument &declared = schema.arguments()[kept.size()];
            kept.push_back(
                map_tensors(argument, [&](const at::Tensor &each) { return keep_argument(each, declared); }));
        }
        std::vector<at::Tensor> targets;
        flatten_tensors(results, targets);
        for (at::Tensor &target : targets) {
            auto is_target = [&](const at::Tensor &each) { return each.is_same(target); };
            target = std::any_of(fresh.begin(), fresh.end(), is_target) ? capture->keep(target) : at::Tensor();
        }
        bool fits_cuda_graph = !call.generator.defined() && !touches_host && call.target == capture->device;
        at::Tensor only_result = targets.size() == 1 ? targets[0] : at::Tensor();
        if (auto loop = as_loop(name, kept, name == "aten::copy_" ? kept[0].toTensor() : only_result))
            return capture->add({name, [loop, kept] { loop(); }});
        if (is_copy(name) && !has_effect) {
            auto copy = [to = targets[0], from = kept[0].toTensor()] { copy_on_backing(to, from); };
            return capture->add({name, copy, fits_cuda_graph});
        }

        Route route = *call.route;
        route.substitute = route.for_few_rows = std::nullopt; // the capture has gone through them
        BackingCall later = call;
        bool may_use_out = !has_effect && targets.size() == 1 && !route.widened_dtypes && fresh.size() == 1 &&
                           results[0].isTensor() && targets[0].is_contiguous() &&
                           std::none_of(kept.begin(), kept.end(), is_channels_last);
        if (auto form = may_use_out ? out_form(call.op) : std::nullopt) {
            later.op = *form;
            kept.emplace_back(std::move(targets[0]));
            targets.clear();
        }
        auto draw = call.generator.defined() ? capture->add_draw(call.generator) : nullptr;
        auto run = [route, later, draw, kept = std::move(kept), targets = std::move(targets)]() mutable {
            later.route = &route;
            if (draw) later.generator = draw();
            Stack stack = kept;
            run_on_backing(later, stack);
            if (!targets.empty()) store_results(later.op, stack, targets);
        };
        capture->add({name, std::move(run), fits_cuda_graph});
    }

    static void store_results(const c10::OperatorHandle &op, const Stack &stack,
                              const std::vector<at::Tensor> &targets) {
        std::vector<at::Tensor> results;
        flatten_tensors(stack, results);
        for (size_t index = 0; index < targets.size(); index++) {
            if (!targets[index].defined()) continue;
            TORCH_CHECK(results.size() == targets.size() && results[index].defined() &&
                            results[index].sizes() == targets[index].sizes(),
                        op.operator_name(), " gave a result of another shape than in the graph's capture");
            copy_on_backing(targets[index], results[index]);
        }
    }

    const BackingCall &call;
    const c10::FunctionSchema &schema;
    const std::string &name;
    const HostTensors &on_host;
    Stack arguments;
    std::vector<StandIn> stand_ins;
    std::vector<at::Tensor> fresh; // the results that have new memory
    bool blocks, leaves_device, has_effect = false, touches_host = false;
};

thread_local const Route *substituted;

} // namespace

HostTensors host_tensors(c10::ArrayRef<c10::IValue> arguments) {
    std::vector<at::Tensor> tensors;
    flatten_tensors(arguments, tensors);
    HostTensors found;
    for (const at::Tensor &tensor : tensors)
        if (tensor.defined() && tensor.device().type() != label.type) found.push_back(tensor.unsafeGetTensorImpl());
    return found;
}

bool capture_substitute(const Route &route, const c10::OperatorHandle &substitute, torch::jit::Stack &stack) {
    if (substituted == &route) return false; // it has handed the call back
    auto restore = c10::make_scope_exit([outer = std::exchange(substituted, &route)] { substituted = outer; });
    PlainDispatch plain;
    substitute.redispatchBoxed(c10::DispatchKeySet(label.key), &stack);
    return true;
}

void capture_call(const BackingCall &call, const HostTensors &on_host, torch::jit::Stack &stack) {
    const std::string &name = call.op.operator_name().name;
    bool makes_host_tensor = call.target.type() != label.type && !is_copy(name); // of a device tensor's shape
    if (makes_host_tensor || name == "aten::set_" || name == "aten::is_set_to") return run_on_backing(call, stack);
    PlainDispatch plain;
    Stack arguments = torch::jit::pop(stack, call.op.schema().arguments().size());
    for (c10::IValue &result : CapturedCall(call, on_host, std::move(arguments)).record())
        stack.push_back(std::move(result));
}

} // namespace lowland
