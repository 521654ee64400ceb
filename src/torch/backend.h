// The back end of torch.distributed. It checks and orders a group's calls, and gives those on one host's memory to the
// C library. All others go to the group's Communicator, in python/lowland/distributed.
#pragma once

#include "core.h"
#include "npu.h"
#include "python_objects.h"

#include <torch/csrc/distributed/c10d/Work.hpp>

#include <condition_variable>
#include <deque>
#include <thread>

namespace lowland {

using Tensors = std::vector<at::Tensor>;

// ---- backend_transfers.cpp ----

// How the C library takes a dtype and a reduction. An element of a tensor may be several of its own.
struct Encoding {
    int dtype = 0, width = 1, op = 0;
};

// One side of a collective: a tensor for each rank, or tensors that together are cut into parts of these lengths.
struct Buffers {
    Tensors tensors;
    std::vector<int64_t> lengths;
};

struct Transfer {
    CoreCollectiveKind kind;
    Buffers outputs, inputs; // of the backing device
    Encoding encoding;
    int root = 0;
    double factor = 1;
    Shared function; // of Python's, which moves the data in place of `kind`
};

struct Transports {
    int rank;
    Shared communicator;
    Shared host_group; // only if all ranks are on this host
    CoreRunCollective *run_on_host;
};

// On the current stream. With `settles`, the GPU has finished too by the time that it returns.
void carry_out(const Transports &transports, const Transfer &transfer, bool settles);

// Raises the class of that name from lowland.errors.
[[noreturn]] void throw_argument_error(const std::string &message);

// ---- backend_queue.cpp ----

class CallQueue;

// One call of a group, and its handle.
class QueuedCall final : public c10d::Work {
  public:
    QueuedCall(std::shared_ptr<CallQueue> queue, Tensors outputs, std::function<void()> job)
        : queue(std::move(queue)), outputs(std::move(outputs)), job(std::move(job)), finished(!this->job) {}

    bool isCompleted() override { return finished; }
    bool isSuccess() const override { return !exception(); }
    std::exception_ptr exception() const override;
    bool wait(std::chrono::milliseconds timeout) override;
    void synchronize() override { wait(kNoTimeout); }
    Tensors result() override;
    c10::intrusive_ptr<c10::ivalue::Future> getFuture() override;

  private:
    friend class CallQueue;

    std::shared_ptr<CallQueue> queue;
    Tensors outputs;
    std::function<void()> job;
    std::atomic<bool> finished;
    mutable std::atomic<bool> is_reported = false; // its outcome, to the program
    std::exception_ptr error;
    c10::intrusive_ptr<c10::ivalue::Future> future;
};

c10::intrusive_ptr<c10::ivalue::Future> new_future();
[[noreturn]] void throw_wait_timeout(std::chrono::milliseconds timeout);

// Runs a group's calls one at a time, in the order in which they were made, on a thread that ends when it is idle.
// Nothing here is called with the interpreter's lock.
class CallQueue : public std::enable_shared_from_this<CallQueue> {
  public:
    // With `callers_help`, a thread that waits for a call runs it, if it has not begun. That saves two switches of
    // thread, and suits calls that Ctrl-C can interrupt.
    CallQueue(bool callers_help, Shared on_interrupt)
        : callers_help(callers_help), on_interrupt(std::move(on_interrupt)) {}

    enum class Start : uint8_t { WHEN_AWAITED, SOON, AT_ONCE };
    void submit(const c10::intrusive_ptr<QueuedCall> &call, Start start);
    void wait(QueuedCall &call, std::chrono::milliseconds timeout);
    c10::intrusive_ptr<c10::ivalue::Future> future_of(QueuedCall &call);
    // Waits for the calls so far and their callbacks, and throws the error of one that nobody has waited for.
    void drain();
    // False inside a call, as a signal handler can be: waiting for the queue there would never end.
    bool has_work_elsewhere();
    // Waits for the thread to end.
    void close(std::chrono::milliseconds patience);

  private:
    using Lock = std::unique_lock<std::mutex>;

    void wait_until(Lock &held, const std::function<bool()> &is_done, bool helps);
    void run_next(Lock &held);
    void wake_worker(bool is_urgent);
    void work();

    const bool callers_help;
    const Shared on_interrupt;
    std::mutex lock;
    std::condition_variable progress, work_arrived;
    std::deque<c10::intrusive_ptr<QueuedCall>> calls; // the first stays here while it runs
    std::vector<c10::intrusive_ptr<QueuedCall>> failed;
    std::thread::id runner;
    int unsettled_futures = 0; // whose callbacks have yet to return
    uint64_t submitted = 0;
    bool has_worker = false, worker_polls = false, is_closing = false;
};

} // namespace lowland
