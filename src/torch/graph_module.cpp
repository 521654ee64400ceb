// The functions of lowland.device.shim for graphs. Its stub, shim.pyi, says what each does.
#include "graph.h"

#include <ATen/ops/_assert_async.h>
#include <ATen/ops/aminmax.h>

namespace lowland {
namespace {

// Python holds these in capsules, which take far less time to compile than classes.
template <class T> py::capsule wrap(std::shared_ptr<T> object) {
    return py::capsule(new std::shared_ptr<T>(std::move(object)), typeid(T).name(), [](void *held) {
        Unlocked unlocked; // freeing a graph's memory takes a while
        delete static_cast<std::shared_ptr<T> *>(held);
    });
}

template <class T> const std::shared_ptr<T> &unwrap(py::handle capsule) {
    void *held = PyCapsule_GetPointer(capsule.ptr(), typeid(T).name());
    if (!held) throw py::error_already_set();
    return *static_cast<std::shared_ptr<T> *>(held);
}

Capture &open_capture() {
    TORCH_CHECK(capture, "no graph is being captured on this thread");
    return *capture;
}

void begin_capture(py::handle pool, py::handle updated) {
    ensure_started();
    TORCH_CHECK(!capture, "a graph or a task update is already being captured on this thread");
    capture = pool.is_none() ? new Capture(nullptr, unwrap<TaskGroup>(updated)) : new Capture(unwrap<Pool>(pool), {});
}

py::object end_capture(bool is_update) {
    TORCH_CHECK(is_update == bool(open_capture().updated), is_update ? "no task update" : "no graph's capture",
                " has begun");
    std::unique_ptr<Capture> ended(std::exchange(capture, nullptr));
    std::shared_ptr<Sequence> sequence = ended->finish();
    if (!is_update) return wrap(sequence);
    ended->updated->tasks = sequence;
    return py::none();
}

std::function<void()> python_call(py::handle function) {
    return [kept = Shared(function)] {
        py::gil_scoped_acquire lock;
        (*kept)();
    };
}

void join_nodes(py::handle graph, py::handle join) {
    Sequence &sequence = *unwrap<Sequence>(graph);
    auto parts = std::make_shared<Sequence>();
    parts->nodes.swap(sequence.nodes);
    auto &nodes = parts->nodes;
    for (size_t first = 0, stop; first < nodes.size(); first = stop) {
        for (stop = first; stop < nodes.size() && nodes[stop].fits_cuda_graph;) stop++;
        if (stop == first) {
            sequence.nodes.push_back(nodes[stop++]);
            continue;
        }
        py::cpp_function run([=] {
            Unlocked unlocked;
            parts->run(first, stop);
        });
        sequence.nodes.push_back({"CUDA graph", [parts, joined = python_call(join(run))] { joined(); }});
    }
}

void use_event(py::handle capsule, const std::string &action, py::handle given_stream) {
    const auto &event = unwrap<ExternalEvent>(capsule);
    Node node{"event " + action, [event] { event->is_set = false; }};
    if (action == "record")
        node.run = [=] {
            event->place.record(current_stream());
            event->is_set = true;
        };
    if (action == "wait") {
        node.awaited = event;
        node.run = [=] { event->place.block(current_stream()); };
    }
    if (!capture) {
        c10::Stream chosen = given_stream.is_none() ? current_stream() : given_stream.cast<c10::Stream>();
        return replay(std::make_shared<Sequence>(Sequence{{std::move(node)}}), chosen);
    }
    TORCH_CHECK(!capture->group && !capture->updated, "a task group cannot use an ExternalEvent");
    capture->add(std::move(node));
}

// For the usual case, in which it is far quicker than an operator.
template <class T> bool is_surely_within(const at::Tensor &values, int64_t least, int64_t most) {
    if (!values.is_cpu() || values.scalar_type() != c10::CppTypeToScalarType<T>() || !values.is_contiguous() ||
        values.is_neg())
        return false;
    const T *first = static_cast<const T *>(values.const_data_ptr());
    return std::all_of(first, first + values.numel(), [&](int64_t value) { return value >= least && value <= most; });
}

void capture_range_check(const at::Tensor &npu, int64_t least, int64_t most, py::handle explain, bool may_wait) {
    bool asserts = backing.gpu && !may_wait;
    auto check = [=, values = open_capture().keep(as_backing(npu)), explain = python_call(explain)] {
        if (is_surely_within<int32_t>(values, least, most) || is_surely_within<int64_t>(values, least, most)) return;
        auto [low, high] = at::aminmax(values);
        if (asserts)
            at::_assert_async(low.to(c10::kLong).ge(least).logical_and(high.to(c10::kLong).le(most)));
        else if (low.item<int64_t>() < least || high.item<int64_t>() > most)
            explain();
    };
    capture->add({"range check", std::move(check), asserts && npu.device() == capture->device});
}

at::Tensor weak_tensor(const at::Tensor &tensor) {
    if (!has_plain_memory(tensor, label.type)) return tensor;
    Storage backed = backing_storage(tensor.storage()), unclaimed = without_claim(backed);
    if (unclaimed.is_alias_of(backed)) return alias(tensor, tensor.storage());
    auto release = [](void *block) { delete static_cast<Storage *>(block); };
    c10::DataPtr memory(unclaimed.mutable_data(), new Storage(unclaimed), release, tensor.device());
    return alias(tensor, {Storage::use_byte_size_t(), backed.nbytes(), std::move(memory)});
}

} // namespace

void bind_graphs(py::module_ &module) {
    module.attr("launch_recorder") = launch_recorder();
    module.def(
        "new_pool", +[]() -> py::object { return wrap(new_pool()); });
    module.def(
        "new_external_event", +[]() -> py::object { return wrap(std::make_shared<ExternalEvent>()); });
    module.def("use_external_event", use_event);
    module.def("begin_capture", begin_capture);
    module.def("end_capture", end_capture);
    module.def(
        "begin_task_group", +[]() -> py::object { return open_capture().begin_group(), py::none(); });
    module.def(
        "end_task_group", +[]() -> py::object { return wrap(open_capture().end_group()); });
    module.def(
        "capture_mark", +[]() -> py::object {
            open_capture().has_refused_read = false;
            return py::int_(capture->open().nodes.size());
        });
    module.def(
        "undo_for_host_read", +[](size_t mark) {
            auto &nodes = open_capture().open().nodes;
            if (capture->has_refused_read) nodes.resize(std::min(mark, nodes.size()));
            return capture->has_refused_read;
        });
    module.def(
        "capture_python_call", +[](py::handle function) {
            open_capture().add({"Python", python_call(function)});
        });
    module.def("capture_range_check", capture_range_check);
    module.def("join_nodes", join_nodes);
    module.def(
        "replay", +[](py::handle graph) {
            std::shared_ptr<const Sequence> sequence = unwrap<Sequence>(graph);
            TORCH_CHECK(!capture, "a graph cannot be replayed while another is being captured");
            replay(std::move(sequence), current_stream());
        });
    module.def(
        "abandon_replays", +[](py::handle graph) { abandon_replays(unwrap<Sequence>(graph).get()); });
    module.def(
        "node_names", +[](py::handle graph) {
            py::list names;
            for (const Node &node : unwrap<Sequence>(graph)->nodes) names.append(node.name);
            return names;
        });
    module.def("weak_tensor", weak_tensor);
}

} // namespace lowland
