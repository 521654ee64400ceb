// Turns a call's tensors into dense parts that do not overlap, copying only where it must, and moves their data.
#include "backend.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>
#include <c10/util/SmallVector.h>

namespace lowland {
namespace {

struct Part {
    at::Tensor dense;
    int64_t first, length;

    const char *begin() const { return static_cast<const char *>(dense.const_data_ptr()) + first * dense.itemsize(); }
    const char *end() const { return begin() + length * dense.itemsize(); }
    at::Tensor flat() const { return dense.as_strided({length}, {1}, dense.storage_offset() + first); }
};
using Parts = c10::SmallVector<Part, 8>;

class Staging {
  public:
    Parts parts_of(const Buffers &buffers, bool is_read, bool is_written) {
        Parts parts;
        for (const at::Tensor &tensor : buffers.tensors)
            parts.push_back({dense(tensor, is_read, is_written), 0, tensor.numel()});
        if (buffers.lengths.empty()) return parts;
        at::Tensor whole = parts.size() == 1 ? parts[0].dense : joined(parts);
        parts.clear();
        for (int64_t first = 0; int64_t length : buffers.lengths)
            parts.push_back({whole, std::exchange(first, first + length), length});
        return parts;
    }

    void copy_back() const {
        for (const auto &[tensor, stand_in] : stand_ins) {
            check_is_there(tensor);
            tensor.copy_(stand_in);
        }
    }

  private:
    static void check_is_there(const at::Tensor &tensor) {
        TORCH_CHECK_WITH(DistBackendError, fits_storage(tensor), "a tensor of a call in flight has been freed");
    }

    static at::Tensor joined(const Parts &parts) {
        Tensors flats;
        for (const Part &part : parts) flats.push_back(part.flat());
        return at::cat(flats);
    }

    at::Tensor dense(const at::Tensor &tensor, bool is_read, bool is_written) {
        check_is_there(tensor);
        if (tensor.is_contiguous() && !tensor.is_neg() && !tensor.is_conj()) return tensor;
        at::Tensor stand_in = at::empty(tensor.sizes(), tensor.options());
        if (is_read) stand_in.copy_(tensor);
        if (is_written) stand_ins.emplace_back(tensor, stand_in);
        return stand_in;
    }

    std::vector<std::pair<at::Tensor, at::Tensor>> stand_ins;
};

// Only in a gather or a scatter may an input be an output, and only this rank's own.
void separate(CoreCollectiveKind kind, int rank, const Parts &outputs, Parts &inputs) {
    if (outputs.empty() || inputs.empty()) return;
    if (kind != CORE_ALL_TO_ALL) {
        const Part &output = outputs[outputs.size() > 1 ? rank : 0], &input = inputs[inputs.size() > 1 ? rank : 0];
        if (output.length > 0 && output.begin() == input.begin() && output.length == input.length) return;
    }
    for (Part &input : inputs) {
        auto overlaps = [&](const Part &output) {
            return input.begin() < output.end() && output.begin() < input.end();
        };
        if (std::any_of(outputs.begin(), outputs.end(), overlaps)) input = {input.flat().clone(), 0, input.length};
    }
}

void move_on_host(const Transports &transports, const Transfer &transfer, const Parts &outputs, const Parts &inputs) {
    c10::SmallVector<CoreSpan, 16> spans;
    for (const Parts *side : {&outputs, &inputs})
        for (const Part &part : *side)
            spans.push_back({const_cast<char *>(part.begin()), size_t(part.length * transfer.encoding.width)});
    CoreCollective call{transfer.kind,
                        transfer.encoding.dtype,
                        transfer.encoding.op,
                        transfer.root,
                        transfer.factor,
                        int(outputs.size()),
                        int(inputs.size()),
                        spans.data(),
                        spans.data() + outputs.size()};
    char message[CORE_MESSAGE_BYTES];
    if (transports.run_on_host((*transports.host_group).ptr(), &call, message)) return;
    py::gil_scoped_acquire lock;
    if (PyErr_Occurred()) throw py::error_already_set();
    C10_THROW_ERROR(DistBackendError, message);
}

// A call's error may be raised several times and on any thread, which Python's own cannot be. What is not a
// RuntimeError comes from a signal handler.
void ask_python(const std::function<void()> &call) {
    py::gil_scoped_acquire lock;
    try {
        call();
    } catch (const py::error_already_set &error) {
        if (!error.matches(PyExc_RuntimeError)) throw;
        C10_THROW_ERROR(DistBackendError, std::string(py::str(error.value())));
    }
}

void move_in_python(const Transports &transports, const Transfer &transfer, const Parts &outputs, const Parts &inputs) {
#define CORE_COLLECTIVE_NAME(id, name) name,
    static constexpr const char *NAMES[] = {CORE_COLLECTIVES(CORE_COLLECTIVE_NAME)};
    auto flats = [](const Parts &parts) {
        py::list list;
        for (const Part &part : parts) list.append(part.flat());
        return list;
    };
    ask_python([&] {
        py::handle communicator = *transports.communicator;
        if (transfer.function)
            communicator.attr("move_with")(*transfer.function, flats(outputs), flats(inputs));
        else
            communicator.attr("move")(NAMES[transfer.kind], flats(outputs), flats(inputs), transfer.encoding.op,
                                      transfer.factor, transfer.root);
    });
}

} // namespace

void throw_argument_error(const std::string &message) {
    py::gil_scoped_acquire lock;
    PyErr_SetString(py::module_::import("lowland.errors").attr("ArgumentError").ptr(), message.c_str());
    throw py::error_already_set();
}

void carry_out(const Transports &transports, const Transfer &transfer, bool settles) {
    PlainDispatch plain;
    Staging staging;
    bool is_in_place = !transfer.function && (transfer.kind == CORE_ALL_REDUCE || transfer.kind == CORE_REDUCE);
    Parts outputs = staging.parts_of(transfer.outputs, is_in_place, true);
    Parts inputs = staging.parts_of(transfer.inputs, true, false);
    separate(transfer.function ? CORE_ALL_TO_ALL : transfer.kind, transports.rank, outputs, inputs);
    const Parts &either = outputs.empty() ? inputs : outputs;
    bool on_gpu = !either.empty() && !either[0].dense.is_cpu();
    if (transports.host_group && !on_gpu && !transfer.function)
        move_on_host(transports, transfer, outputs, inputs);
    else
        move_in_python(transports, transfer, outputs, inputs);
    staging.copy_back();
    if (on_gpu && settles) ask_python([&] { (*transports.communicator).attr("wait_for_gpu")(either[0].dense); });
}

} // namespace lowland
