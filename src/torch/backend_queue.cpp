// The order of a group's calls, and the waits for them.
#include "backend.h"

#include <c10/util/ScopeExit.h>

#include <pthread.h>

namespace lowland {
namespace {

using namespace std::chrono_literals;

// Waking a thread costs more than a short collective. So for a while after each call the worker looks for the next one
// by itself, and most short calls are run by the thread that waits for them.
constexpr auto WORKER_POLL = 250us;
constexpr int WORKER_POLLS = 40;
constexpr auto WORKER_IDLE = 2000ms, SIGNAL_POLL = 50ms;

thread_local std::vector<const CallQueue *> calling_back; // whose futures' callbacks this thread is in

bool is_calling_back(const CallQueue *queue) {
    return std::find(calling_back.begin(), calling_back.end(), queue) != calling_back.end();
}

std::exception_ptr backend_error(const std::string &message) {
    return std::make_exception_ptr(c10::DistBackendError({__func__, __FILE__, __LINE__}, message));
}

} // namespace

c10::intrusive_ptr<c10::ivalue::Future> new_future() {
    return c10::make_intrusive<c10::ivalue::Future>(c10::ListType::ofTensors());
}

void throw_wait_timeout(std::chrono::milliseconds timeout) {
    std::rethrow_exception(backend_error(
        c10::str("timed out after ", double(timeout.count()) / 1000, " s waiting for a call, which goes on")));
}

std::exception_ptr QueuedCall::exception() const {
    if (!finished) return nullptr;
    is_reported = true;
    return error;
}

bool QueuedCall::wait(std::chrono::milliseconds timeout) {
    if (!finished) {
        Unlocked unlocked;
        queue->wait(*this, timeout);
    }
    Work::synchronize(); // which takes it off the list of functional collectives in flight
    if (exception()) std::rethrow_exception(error);
    return true;
}

Tensors QueuedCall::result() {
    wait(kNoTimeout);
    return outputs;
}

c10::intrusive_ptr<c10::ivalue::Future> QueuedCall::getFuture() {
    Unlocked unlocked;
    return queue->future_of(*this);
}

void CallQueue::submit(const c10::intrusive_ptr<QueuedCall> &call, Start start) {
    Lock held(lock);
    // A callback may make calls of its own, as PowerSGD's do. They must precede this one on every rank, whether the
    // callback runs early or late.
    bool is_nested = is_calling_back(this);
    if (unsettled_futures && !is_nested)
        wait_until(
            held, [&] { return !unsettled_futures; }, false);
    calls.push_back(call);
    submitted++;
    call->is_reported = start == Start::WHEN_AWAITED;
    if (is_nested)
        return wait_until(
            held, [&] { return call->finished.load(); }, true); // its callback may wait for it
    if (start != Start::WHEN_AWAITED || !callers_help) wake_worker(start != Start::SOON || !callers_help);
}

void CallQueue::wait(QueuedCall &call, std::chrono::milliseconds timeout) {
    auto deadline = std::chrono::steady_clock::now() + timeout;
    Lock held(lock);
    if (timeout <= kNoTimeout)
        return wait_until(
            held, [&] { return call.finished.load(); }, callers_help || !calling_back.empty());
    wake_worker(true);
    wait_until(
        held, [&] { return call.finished || std::chrono::steady_clock::now() >= deadline; }, false);
    if (!call.finished) throw_wait_timeout(timeout);
}

c10::intrusive_ptr<c10::ivalue::Future> CallQueue::future_of(QueuedCall &call) {
    std::lock_guard held(lock);
    if (call.future) return call.future;
    call.future = new_future();
    call.is_reported = true;
    if (!call.finished) {
        unsettled_futures++;
        wake_worker(true);
    } else if (call.error) {
        call.future->setError(call.error);
    } else {
        call.future->markCompleted(call.outputs);
    }
    return call.future;
}

void CallQueue::drain() {
    c10::intrusive_ptr<QueuedCall> last;
    std::vector<c10::intrusive_ptr<QueuedCall>> reported; // these two must outlast the lock
    Lock held(lock);
    if (runner == std::this_thread::get_id()) return; // a signal handler inside a call
    if (!calls.empty()) {
        last = calls.back();
        wait_until(
            held, [&] { return last->finished.load(); }, callers_help || !calling_back.empty());
    }
    if (calling_back.empty())
        wait_until(
            held, [&] { return !unsettled_futures; }, false);
    while (!failed.empty()) {
        const auto &call = reported.emplace_back(std::move(failed.front()));
        failed.erase(failed.begin());
        if (!call->is_reported.exchange(true)) std::rethrow_exception(call->error);
    }
}

bool CallQueue::has_work_elsewhere() {
    std::lock_guard held(lock);
    return !calls.empty() && runner != std::this_thread::get_id();
}

void CallQueue::close(std::chrono::milliseconds patience) {
    std::vector<c10::intrusive_ptr<QueuedCall>> dropped;
    Lock held(lock);
    is_closing = true;
    work_arrived.notify_all();
    if (!is_calling_back(this)) progress.wait_for(held, patience, [&] { return !has_worker; });
    dropped.swap(failed);
}

// An exception here is a signal handler's. The other ranks are then told, since this one may be half way through a
// call.
void CallQueue::wait_until(Lock &held, const std::function<bool()> &is_done, bool helps) {
    try {
        while (!is_done()) {
            if (helps && runner == std::thread::id() && !calls.empty()) {
                run_next(held);
            } else if (progress.wait_for(held, SIGNAL_POLL) == std::cv_status::timeout) {
                held.unlock();
                lasting<Callbacks>().run_signal_handlers();
                held.lock();
            }
        }
        if (!calls.empty()) wake_worker(false);
    } catch (const py::error_already_set &) {
        if (held) held.unlock();
        {
            py::gil_scoped_acquire python;
            (*on_interrupt)();
        }
        held.lock();
        if (!calls.empty()) wake_worker(true);
        throw;
    }
}

// Whatever may need the interpreter's lock, the end of a tensor included, happens without ours.
void CallQueue::run_next(Lock &held) {
    c10::intrusive_ptr<QueuedCall> call = calls.front();
    runner = std::this_thread::get_id();
    held.unlock();
    std::exception_ptr interruption;
    try {
        std::exchange(call->job, nullptr)();
    } catch (const py::error_already_set &) { // which can be raised only once
        interruption = std::current_exception();
        call->error = backend_error("the call was interrupted");
        call->is_reported = true;
    } catch (const std::exception &) {
        call->error = std::current_exception();
    }
    held.lock();
    calls.pop_front();
    runner = {};
    call->finished = true;
    if (call->error && !call->is_reported) failed.push_back(call);
    bool has_future = bool(call->future);
    progress.notify_all();
    if (!calls.empty() && has_worker) work_arrived.notify_all();
    held.unlock();
    if (has_future) {
        calling_back.push_back(this);
        call->error ? call->future->setError(call->error) : call->future->markCompleted(call->outputs);
        calling_back.pop_back();
    }
    call.reset();
    held.lock();
    if (has_future) {
        unsettled_futures--;
        progress.notify_all();
    }
    if (interruption) std::rethrow_exception(interruption);
}

void CallQueue::wake_worker(bool is_urgent) {
    if (!std::exchange(has_worker, true))
        std::thread([self = shared_from_this()] { self->work(); }).detach();
    else if (is_urgent || !worker_polls)
        work_arrived.notify_all();
}

void CallQueue::work() {
    pthread_setname_np(pthread_self(), "lowland-hccl");
    Lock held(lock);
    for (int idle_polls = 0; !calls.empty() || (!is_closing && idle_polls <= WORKER_POLLS);) {
        if (!calls.empty() && runner == std::thread::id()) {
            try {
                run_next(held);
            } catch (const py::error_already_set &) { // the call keeps an error of its own
            }
            idle_polls = 0;
            continue;
        }
        uint64_t before = submitted;
        worker_polls = idle_polls < WORKER_POLLS;
        work_arrived.wait_for(held, worker_polls ? WORKER_POLL : std::chrono::microseconds(WORKER_IDLE));
        idle_polls = submitted == before ? idle_polls + 1 : 0;
    }
    has_worker = worker_polls = false;
    progress.notify_all();
}

} // namespace lowland
