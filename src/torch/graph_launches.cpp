// Captures the launches of Triton kernels.
#include "core.h"
#include "graph.h"

namespace lowland {
namespace {

struct LaunchArguments {
    std::vector<at::Tensor> tensors;
    std::vector<Shared> wrappers; // other objects, which may own memory that the slots point to
    std::optional<Device> device;

    void add(PyObject *object) {
        if (PyTuple_Check(object) || PyList_Check(object)) {
            for (py::handle item : py::handle(object)) add(item.ptr());
        } else if (THPVariable_Check(object)) {
            const at::Tensor &tensor = tensors.emplace_back(THPVariable_Unpack(object));
            if (tensor.device().type() == label.type) device = tensor.device();
        } else if (object != Py_None && !PyLong_Check(object) && !PyFloat_Check(object)) {
            wrappers.emplace_back(object);
        }
    }
};

std::function<void()> repeat_of(const CoreLaunch &launch, std::vector<Shared> wrappers) {
    return [launch, owner = Shared(launch.owner), slots = std::vector(launch.slots, launch.slots + launch.slot_count),
            wrappers = std::move(wrappers)] {
        if (launch.run && launch.run(launch.owner, launch.grid, slots.data()) == 0) return;
        py::gil_scoped_acquire lock;
        if (launch.run) throw py::error_already_set();
        (*owner)[py::int_(0)](*py::tuple((*owner)[py::int_(1)]));
    };
}

int take_launch(const CoreLaunch *launch, PyObject *nest) {
    HANDLE_TH_ERRORS
    LaunchArguments arguments;
    arguments.add(nest);
    if (!arguments.device && !(launch && launch->is_npu)) return 0; // the host's own work
    if (!capture) {
        refuse_behind_replay("a kernel launch");
        return 0;
    }
    TORCH_CHECK(launch, "a kernel cannot be tuned inside a graph. Run it once before the capture");
    for (const at::Tensor &tensor : arguments.tensors) {
        if (!has_own_storage(tensor)) continue;
        capture->keep(tensor.device().type() == label.type ? backing_storage(tensor.storage()) : tensor.storage());
    }
    bool fits_cuda_graph = launch->run && arguments.device == capture->device;
    capture->add(
        {launch->run ? "kernel" : "Python", repeat_of(*launch, std::move(arguments.wrappers)), fits_cuda_graph});
    return 1;
    END_HANDLE_TH_ERRORS_RET(-1)
}

} // namespace

py::capsule launch_recorder() {
    static constexpr LaunchRecorder recorder{[] { return capture || any_replay_waits(); }, take_launch};
    return py::capsule(&recorder, "launch_recorder");
}

} // namespace lowland
