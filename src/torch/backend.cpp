// The calls of c10d::Backend. Arguments are checked here, before any data moves.
#include "backend.h"
#include "graph.h"

#include <ATen/TracerMode.h>
#include <c10/core/StreamGuard.h>
#include <torch/csrc/distributed/c10d/Backend.hpp>

namespace lowland {
namespace {

using WorkPtr = c10::intrusive_ptr<c10d::Work>;
using Lengths = std::vector<int64_t>;

template <class... Texts> void require(bool holds, const Texts &...texts) {
    if (!holds) throw_argument_error(c10::str(texts...));
}

// A send or a receive: a Message of lowland.distributed.messages.
class MessageWork final : public c10d::Work {
  public:
    MessageWork(py::handle message, at::Tensor tensor, int peer)
        : message(message), tensor(std::move(tensor)), peer(peer) {}

    bool isCompleted() override {
        py::gil_scoped_acquire lock;
        return (*message).attr("is_completed")().cast<bool>();
    }
    bool isSuccess() const override {
        py::gil_scoped_acquire lock;
        return !(*message).attr("has_failed")().cast<bool>();
    }
    bool wait(std::chrono::milliseconds timeout) override {
        {
            py::gil_scoped_acquire lock;
            if (!(*message).attr("wait")(double(timeout.count()) / 1000).cast<bool>()) throw_wait_timeout(timeout);
        }
        Work::synchronize();
        return true;
    }
    void synchronize() override { wait(kNoTimeout); }
    int sourceRank() const override { return peer; }
    Tensors result() override {
        wait(kNoTimeout);
        return {tensor};
    }
    c10::intrusive_ptr<c10::ivalue::Future> getFuture() override {
        auto future = new_future();
        py::gil_scoped_acquire lock;
        (*message).attr("call_when_done")(py::cpp_function([future, tensor = tensor](const std::string &error) {
            Unlocked unlocked;
            if (error.empty()) return future->markCompleted(Tensors{tensor});
            future->setError(std::make_exception_ptr(std::runtime_error(error)));
        }));
        return future;
    }

  private:
    Shared message;
    at::Tensor tensor;
    int peer;
};

// The calls between the start and the end of a coalescing.
struct BatchWork final : c10d::Work {
    std::vector<WorkPtr> works;

    bool isCompleted() override {
        return std::all_of(works.begin(), works.end(), [](const WorkPtr &work) { return work->isCompleted(); });
    }
    bool wait(std::chrono::milliseconds timeout) override {
        for (const WorkPtr &work : works) work->wait(timeout);
        return true;
    }
    void synchronize() override { wait(kNoTimeout); }
    c10::intrusive_ptr<c10::ivalue::Future> getFuture() override {
        wait(kNoTimeout);
        auto future = new_future();
        future->markCompleted(Tensors());
        return future;
    }
};

class Backend : public c10d::Backend {
  public:
    Backend(int rank, int size, std::string name, py::handle communicator, py::handle host_group)
        : c10d::Backend(rank, size), name(std::move(name)), options(c10::make_intrusive<Options>(this->name)),
          is_always_vetted(communicator.attr("vets_every_call").cast<bool>()) {
        void *run = py::capsule(py::module_::import("lowland._core.collective").attr("run_for_shim")).get_pointer();
        transports = std::make_shared<Transports>(Transports{rank, Shared(communicator),
                                                             host_group.is_none() ? Shared() : Shared(host_group),
                                                             reinterpret_cast<CoreRunCollective *>(run)});
        queue = std::make_shared<CallQueue>(!host_group.is_none(), Shared(communicator.attr("interrupt")));
    }

    std::shared_ptr<CallQueue> queue;

    // ---- The group

    const std::string getBackendName() const override { return name; }
    c10::intrusive_ptr<Options> getBackendOptions() override { return options; }
    void setSequenceNumberForGroup() override {}
    uint64_t getSequenceNumberForGroup() override { return call_count; }
    void setTimeout(std::chrono::milliseconds timeout) override { tell("set_timeout", double(timeout.count()) / 1000); }
    void shutdown() override { tell("shutdown"); }
    void abort() override { tell("abort"); }
    void waitForPendingWorks() override {
        Unlocked unlocked;
        queue->drain();
    }
    void startCoalescing() override { batch = c10::make_intrusive<BatchWork>(); }
    WorkPtr endCoalescing() override { return batch ? std::exchange(batch, {}) : c10::make_intrusive<BatchWork>(); }

    // ---- Reductions

    WorkPtr allreduce(Tensors &tensors, const c10d::AllreduceOptions &how) override {
        return start({transfer(CORE_ALL_REDUCE, {{single(tensors)}}, {}, &how.reduceOp)}, how.asyncOp);
    }
    WorkPtr allreduce_sparse(Tensors &tensors, const c10d::AllreduceOptions &how) override {
        return allreduce(tensors, how);
    }
    WorkPtr allreduce_coalesced(Tensors &tensors, const c10d::AllreduceCoalescedOptions &how) override {
        std::vector<Transfer> transfers;
        transfers.reserve(tensors.size());
        for (const at::Tensor &each : tensors)
            transfers.push_back(transfer(CORE_ALL_REDUCE, {{each}}, {}, &how.reduceOp));
        return start(std::move(transfers), how.asyncOp);
    }
    WorkPtr reduce(Tensors &tensors, const c10d::ReduceOptions &how) override {
        Buffers values{{single(tensors)}}, none;
        bool is_root = how.rootRank == rank_;
        return start(
            {transfer(CORE_REDUCE, is_root ? values : none, is_root ? none : values, &how.reduceOp, how.rootRank)},
            how.asyncOp, tensors);
    }
    // As on Ascend, equal inputs may be of any number, if together they hold an output for each rank.
    WorkPtr reduce_scatter(Tensors &outputs, std::vector<Tensors> &lists,
                           const c10d::ReduceScatterOptions &how) override {
        Buffers inputs{single(lists)};
        const Tensors &terms = inputs.tensors;
        int64_t length = single(outputs).numel(), count = int64_t(terms.size());
        auto is_alike = [&](const at::Tensor &term) { return term.numel() * count == length * size_; };
        if (count != size_ && count > 0 && std::all_of(terms.begin(), terms.end(), is_alike)) {
            inputs.lengths.assign(size_, length);
        } else {
            check_list(terms, "input");
            check_own_part(length, terms[rank_].numel());
        }
        return start({transfer(CORE_REDUCE_SCATTER, {outputs}, inputs, &how.reduceOp)}, how.asyncOp);
    }
    WorkPtr _reduce_scatter_base(at::Tensor &output, at::Tensor &input,
                                 const c10d::ReduceScatterOptions &how) override {
        Tensors outputs{output}, inputs{input};
        return reduce_scatter_tensor_coalesced(outputs, inputs, how);
    }
    WorkPtr reduce_scatter_tensor_coalesced(Tensors &outputs, Tensors &inputs,
                                            const c10d::ReduceScatterOptions &how) override {
        require(outputs.size() == inputs.size(), "expected an input for each output");
        std::vector<Transfer> transfers;
        transfers.reserve(inputs.size());
        for (size_t index = 0; index < inputs.size(); index++)
            transfers.push_back(transfer(CORE_REDUCE_SCATTER, {{outputs[index]}},
                                         cut_like(inputs[index], outputs[index], "input"), &how.reduceOp));
        return start(std::move(transfers), how.asyncOp);
    }
    WorkPtr reduce_scatter_uneven(const at::Tensor &output, const at::Tensor &input, const Lengths &rows,
                                  const c10d::ReduceScatterOptions &how) {
        Buffers inputs = cut_rows(input, rows);
        check_own_part(output.numel(), inputs.lengths[rank_]);
        return start({transfer(CORE_REDUCE_SCATTER, {{output}}, inputs, &how.reduceOp)}, how.asyncOp);
    }

    // ---- Copies

    WorkPtr broadcast(Tensors &tensors, const c10d::BroadcastOptions &how) override {
        Buffers values{{single(tensors)}}, none;
        bool is_root = how.rootRank == rank_;
        return start(
            {transfer(CORE_BROADCAST, is_root ? none : values, is_root ? values : none, nullptr, how.rootRank)},
            how.asyncOp, tensors);
    }
    WorkPtr allgather(std::vector<Tensors> &lists, Tensors &inputs, const c10d::AllgatherOptions &how) override {
        return start({transfer(CORE_ALL_GATHER, {check_list(single(lists), "output")}, {{single(inputs)}})},
                     how.asyncOp);
    }
    WorkPtr allgather_coalesced(std::vector<Tensors> &by_rank, Tensors &inputs,
                                const c10d::AllgatherOptions &how) override {
        auto fits = [&](const Tensors &list) { return list.size() == inputs.size(); };
        require(int(by_rank.size()) == size_ && std::all_of(by_rank.begin(), by_rank.end(), fits),
                "expected an output list for each rank, each with a tensor for each input");
        std::vector<Transfer> transfers;
        for (size_t index = 0; index < inputs.size(); index++) {
            Buffers outputs;
            for (const Tensors &list : by_rank) outputs.tensors.push_back(list[index]);
            transfers.push_back(transfer(CORE_ALL_GATHER, outputs, {{inputs[index]}}));
        }
        return start(std::move(transfers), how.asyncOp);
    }
    WorkPtr _allgather_base(at::Tensor &output, at::Tensor &input, const c10d::AllgatherOptions &how) override {
        Tensors outputs{output}, inputs{input};
        return allgather_into_tensor_coalesced(outputs, inputs, how);
    }
    WorkPtr allgather_into_tensor_coalesced(Tensors &outputs, Tensors &inputs,
                                            const c10d::AllgatherOptions &how) override {
        require(outputs.size() == inputs.size(), "expected an input for each output");
        std::vector<Transfer> transfers;
        transfers.reserve(inputs.size());
        for (size_t index = 0; index < inputs.size(); index++)
            transfers.push_back(
                transfer(CORE_ALL_GATHER, cut_like(outputs[index], inputs[index], "output"), {{inputs[index]}}));
        return start(std::move(transfers), how.asyncOp);
    }
    WorkPtr allgather_uneven(const at::Tensor &output, const at::Tensor &input, const Lengths &rows, bool is_async) {
        return start({transfer(CORE_ALL_GATHER, cut_rows(output, rows), {{input}})}, is_async);
    }
    WorkPtr gather(std::vector<Tensors> &lists, Tensors &inputs, const c10d::GatherOptions &how) override {
        Buffers outputs = roots_list(lists, how.rootRank, "output");
        return start({transfer(CORE_GATHER, outputs, {{single(inputs)}}, nullptr, how.rootRank)}, how.asyncOp);
    }
#if TORCH_SINCE(14)
    WorkPtr gather_single(at::Tensor &output, at::Tensor &input, const c10d::GatherOptions &how) override {
        Buffers outputs = how.rootRank == rank_ ? cut_like(output, input, "output") : Buffers();
        return start({transfer(CORE_GATHER, outputs, {{input}}, nullptr, how.rootRank)}, how.asyncOp);
    }
#endif
    WorkPtr scatter(Tensors &outputs, std::vector<Tensors> &lists, const c10d::ScatterOptions &how) override {
        Buffers inputs = roots_list(lists, how.rootRank, "input");
        return start({transfer(CORE_SCATTER, {{single(outputs)}}, inputs, nullptr, how.rootRank)}, how.asyncOp);
    }
    WorkPtr alltoall(Tensors &outputs, Tensors &inputs, const c10d::AllToAllOptions &how) override {
        return start({transfer(CORE_ALL_TO_ALL, {check_list(outputs, "output")}, {check_list(inputs, "input")})},
                     how.asyncOp);
    }
    WorkPtr alltoall_base(at::Tensor &output, at::Tensor &input, Lengths &output_rows, Lengths &input_rows,
                          const c10d::AllToAllOptions &how) override {
        return start({transfer(CORE_ALL_TO_ALL, cut_rows(output, output_rows), cut_rows(input, input_rows))},
                     how.asyncOp);
    }
    WorkPtr barrier(const c10d::BarrierOptions &how) override {
        refuse_wait("a barrier");
        Transfer transfer{CORE_BARRIER};
        if (how.timeout > kNoTimeout) {
            py::gil_scoped_acquire lock;
            transfer.function =
                Shared((*transports->communicator).attr("barrier_within")(double(how.timeout.count()) / 1000));
        }
        return start({transfer}, how.asyncOp);
    }

    // A blocking call that `function` carries out: see Communicator.move_with. Its caller has checked the tensors.
    void call_in_order(py::handle function, const Tensors &outputs, const Tensors &inputs) {
        start({{.kind = CORE_ALL_TO_ALL, .outputs = {outputs}, .inputs = {inputs}, .function = Shared(function)}},
              false);
    }

    // ---- Messages

    WorkPtr send(Tensors &tensors, int peer, int tag) override { return message(true, single(tensors), peer, tag); }
    WorkPtr recv(Tensors &tensors, int peer, int tag) override { return message(false, single(tensors), peer, tag); }
    WorkPtr recvAnysource(Tensors &, int) override {
        TORCH_CHECK_NOT_IMPLEMENTED(false, name, " cannot receive from any source: pass src");
    }

  private:
    static constexpr int64_t LONG_BYTES = 1 << 16; // a call of this size is worth waking the group's thread for

    template <class... Values> void tell(const char *method, Values... values) const {
        py::gil_scoped_acquire lock;
        (*transports->communicator).attr(method)(values...);
    }

    // The interface wraps a tensor, or a list of them, in a list with an entry a device.
    template <class T> static const T &single(const std::vector<T> &entries) {
        require(entries.size() == 1, "a rank passes one tensor or list to a call, not ", entries.size());
        return entries[0];
    }
    void check_rank(int64_t rank, const char *role) const {
        require(rank >= 0 && rank < size_, "the ", role, " is rank ", rank, "; expected 0 to ", size_ - 1);
    }
    const Tensors &check_list(const Tensors &list, const char *role) const {
        require(int(list.size()) == size_, "the ", role, " list has ", list.size(),
                " tensors; expected one for each of ", size_, " ranks");
        return list;
    }
    static void check_own_part(int64_t output, int64_t input) {
        require(output == input, "the output has ", output, " elements, and this rank's input ", input);
    }
    Buffers roots_list(const std::vector<Tensors> &lists, int64_t root, const char *role) const {
        return root == rank_ ? Buffers{check_list(single(lists), role)} : Buffers();
    }
    Buffers cut_like(const at::Tensor &whole, const at::Tensor &part, const char *role) const {
        require(whole.numel() == size_ * part.numel(), "the ", role, " tensor has ", whole.numel(),
                " elements; expected ", size_, " ranks times ", part.numel());
        return {{whole}, Lengths(size_, part.numel())};
    }
    // Into equal parts if there are no `rows`.
    Buffers cut_rows(const at::Tensor &whole, Lengths rows) const {
        int64_t total = whole.dim() ? whole.size(0) : 1, left = total;
        require(!rows.empty() || total % size_ == 0,
                "Tensor's dim 0 does not divide equally across group size: ", total, " rows, ", size_, " ranks");
        if (rows.empty()) rows.assign(size_, total / size_);
        require(int(rows.size()) == size_, "Number of tensor splits not equal to group size: ", rows.size(),
                " splits, ", size_, " ranks");
        for (int64_t count : rows) left = count < 0 || count > left ? -1 : left - count;
        require(left == 0, "Split sizes doesn't match total dim 0 size: ", c10::IntArrayRef(rows), " for ", total,
                " rows");
        for (int64_t &count : rows) count *= total ? whole.numel() / total : 0;
        return {{whole}, std::move(rows)};
    }

    // Python has the rules for tensors and reductions. It is asked about all but the plainest, which it has seen
    // before.
    Encoding vet(const Tensors &tensors, const c10d::ReduceOp *reduction) {
        const at::Tensor &first = tensors[0];
        auto is_plain = [&](const at::Tensor &tensor) {
            return has_memory(tensor) && tensor.storage_offset() == 0 && tensor.dtype() == first.dtype() &&
                   tensor.device() == first.device() && !tensor.is_meta();
        };
        int op = reduction ? reduction->op_ : -1, key = 256 * int(first.scalar_type()) + op;
        if (!is_always_vetted && !at::tracer::impl::is_dispatch_enabled() &&
            std::all_of(tensors.begin(), tensors.end(), is_plain)) {
            std::lock_guard held(encodings_lock);
            if (auto known = encodings.find(key); known != encodings.end()) return known->second;
        }
        py::gil_scoped_acquire lock;
        py::tuple codes = (*transports->communicator).attr("vet")(tensors, op);
        std::lock_guard held(encodings_lock);
        return encodings[key] = {codes[0].cast<int>(), codes[1].cast<int>(), codes[2].cast<int>()};
    }

    static double factor_of(const c10d::ReduceOp &reduction) {
        auto *given = dynamic_cast<c10d::NCCLPreMulSumSupplement *>(reduction.supplement_.get());
        if (!given) return 1;
        return given->tensor_factor.defined() ? given->tensor_factor.item<double>() : given->double_factor;
    }

    Transfer transfer(CoreCollectiveKind kind, Buffers outputs, Buffers inputs,
                      const c10d::ReduceOp *reduction = nullptr, int64_t root = 0) {
        check_rank(root, "root");
        Tensors all = outputs.tensors;
        all.insert(all.end(), inputs.tensors.begin(), inputs.tensors.end());
        return {kind,
                std::move(outputs),
                std::move(inputs),
                vet(all, reduction),
                int(root),
                reduction ? factor_of(*reduction) : 1};
    }

    // The transfers have the program's tensors. The results are their outputs, unless others are given.
    WorkPtr start(std::vector<Transfer> transfers, bool is_async, Tensors results = {}) {
        bool lists_results = results.empty(), is_captured = false;
        std::optional<Device> gpu;
        int64_t bytes = 0;
        for (Transfer &each : transfers) {
            if (lists_results) results.insert(results.end(), each.outputs.tensors.begin(), each.outputs.tensors.end());
            for (Buffers *side : {&each.outputs, &each.inputs})
                for (at::Tensor &tensor : side->tensors) {
                    if (tensor.device().type() == label.type) {
                        refuse_behind_replay("a collective");
                        is_captured = capture;
                        // As on a card, a program may free a tensor once it has started a call on it.
                        tensor = capture    ? capture->keep(as_backing(tensor))
                                 : is_async ? holding_memory(as_backing(tensor))
                                            : as_backing(tensor);
                    }
                    if (!tensor.is_cpu()) gpu = tensor.device();
                    bytes += int64_t(tensor.nbytes());
                }
        }
        call_count++;
        auto run = [queue = queue, transports = transports, gpu](std::vector<Transfer> transfers, Tensors results,
                                                                 CallQueue::Start when) {
            bool blocks = when == CallQueue::Start::WHEN_AWAITED;
            std::optional<c10::Stream> stream;
            if (gpu) stream = c10::impl::getDeviceGuardImpl(gpu->type())->getStream(*gpu);
            auto call = c10::make_intrusive<QueuedCall>(queue, std::move(results), [=, all = std::move(transfers)] {
                c10::OptionalStreamGuard current(stream);
                // Whoever waits for an asynchronous call may go on in another stream.
                for (const Transfer &each : all) carry_out(*transports, each, !blocks);
            });
            Unlocked unlocked;
            queue->submit(call, when);
            if (blocks) call->wait(kNoTimeout);
            return call;
        };
        if (is_captured) {
            capture->add({"collective", [=] { run(transfers, {}, CallQueue::Start::WHEN_AWAITED); }});
            return note(c10::make_intrusive<QueuedCall>(queue, std::move(results), nullptr));
        }
        auto soon = bytes < LONG_BYTES ? CallQueue::Start::SOON : CallQueue::Start::AT_ONCE;
        return note(run(std::move(transfers), std::move(results), is_async ? soon : CallQueue::Start::WHEN_AWAITED));
    }

    WorkPtr message(bool is_send, const at::Tensor &tensor, int peer, int tag) {
        check_rank(peer, "peer");
        if (tensor.device().type() == label.type) {
            TORCH_CHECK(!capture, "a send or a receive cannot be captured in a graph");
            refuse_behind_replay("a message");
        }
        py::gil_scoped_acquire lock;
        py::object started = (*transports->communicator).attr("start_message")(is_send, tensor, peer, tag);
        return note(c10::make_intrusive<MessageWork>(started, tensor, peer));
    }

    WorkPtr note(WorkPtr work) {
        if (batch) batch->works.push_back(work);
        return work;
    }

    const std::string name;
    c10::intrusive_ptr<Options> options;
    const bool is_always_vetted;
    std::shared_ptr<const Transports> transports;
    std::mutex encodings_lock;
    std::unordered_map<int, Encoding> encodings;
    std::atomic<uint64_t> call_count = 0;
    c10::intrusive_ptr<BatchWork> batch;
};

} // namespace

void bind_backend(py::module_ &module) {
    module.def(
        "abort_work", +[](c10d::Work &work) { work.abort(); });
    py::class_<Backend, c10::intrusive_ptr<Backend>, c10d::Backend>(module, "Backend")
        .def(py::init([](int rank, int size, std::string name, py::handle communicator, py::handle host_group) {
            return c10::make_intrusive<Backend>(rank, size, std::move(name), communicator, host_group);
        }))
        .def("_reduce_scatter_uneven", &Backend::reduce_scatter_uneven)
        .def("_all_gather_uneven", &Backend::allgather_uneven)
        .def("_call_in_order", &Backend::call_in_order)
        .def("_drain", &Backend::waitForPendingWorks)
        .def("_is_busy", [](Backend &self) { return self.queue->has_work_elsewhere(); })
        .def("_end_thread", [](Backend &self, int milliseconds) {
            Unlocked unlocked;
            self.queue->close(std::chrono::milliseconds(milliseconds));
        });
}

} // namespace lowland
