// Runs graphs. A replay that waits for an external event is set aside, and the thread that records the event runs the
// rest: programs replay first, and then update the tasks that the graph waits for.
#include "graph.h"

#include <c10/core/CachingDeviceAllocator.h>
#include <c10/core/StreamGuard.h>
#include <c10/util/ScopeExit.h>

#include <list>

namespace lowland {
namespace {

struct Replay {
    std::shared_ptr<const Sequence> sequence;
    c10::Stream stream;
    size_t next = 0;

    bool is_done() const { return next == sequence->nodes.size(); }
    bool can_go_on() const {
        const auto &awaited = sequence->nodes[next].awaited;
        return !awaited || awaited->is_set;
    }
};

struct WaitingReplays {
    std::recursive_mutex lock; // taken without the interpreter's lock
    std::list<Replay> replays; // a stream's are in order

    auto first_on(c10::Stream stream) {
        return std::find_if(replays.begin(), replays.end(), [&](const Replay &each) { return each.stream == stream; });
    }
};

std::atomic<bool> replays_wait;
thread_local bool is_replaying;

void run_until_wait(Replay &replay) {
    c10::StreamGuard current(replay.stream);
    PlainDispatch plain;
    auto restore = c10::make_scope_exit([outer = std::exchange(is_replaying, true)] { is_replaying = outer; });
    if (replay.next == 0) replay.sequence->claim_memory();
    while (!replay.is_done() && replay.can_go_on()) replay.sequence->nodes[replay.next++].run();
}

// With the lock.
void resume_replays(WaitingReplays &waiting) {
    auto &replays = waiting.replays;
    auto publish = c10::make_scope_exit([&] { replays_wait = !replays.empty(); });
    for (auto each = replays.begin(); each != replays.end();) {
        if (!each->can_go_on() || waiting.first_on(each->stream) != each) {
            ++each;
            continue;
        }
        Replay resumed = std::move(*each);
        replays.erase(each); // one that fails is over
        run_until_wait(resumed);
        if (!resumed.is_done()) replays.push_front(std::move(resumed));
        each = replays.begin();
    }
}

} // namespace

c10::Stream current_stream() { return c10::impl::getDeviceGuardImpl(label.type)->getStream(npu_device(-1)); }

void Sequence::claim_memory() const {
    for (const auto &[storage, data, bytes] : memory) {
        TORCH_CHECK(storage.data() == data && storage.nbytes() >= bytes,
                    "the graph cannot be replayed: a storage that it uses, of ", bytes,
                    " bytes, has been resized or moved since the capture");
        // Or the memory could be handed out again, once the graph is gone, while the GPU still runs it.
        if (backing.gpu && storage.device().is_cuda())
            c10::getDeviceAllocator(c10::kCUDA)->recordStream(storage.data_ptr(), gpu_stream(current_stream()));
    }
}

void Sequence::run(size_t first, size_t stop) const {
    PlainDispatch plain;
    for (size_t index = first; index < stop; index++) nodes[index].run();
}

void replay(std::shared_ptr<const Sequence> sequence, c10::Stream stream) {
    if (sequence->nodes.empty()) return;
    Replay started{std::move(sequence), stream};
    Unlocked unlocked;
    auto &waiting = lasting<WaitingReplays>();
    std::unique_lock held(waiting.lock);
    if (waiting.first_on(started.stream) == waiting.replays.end()) {
        held.unlock();
        run_until_wait(started);
        held.lock();
    }
    if (!started.is_done()) waiting.replays.push_back(std::move(started));
    resume_replays(waiting);
}

void abandon_replays(const Sequence *sequence) {
    if (!replays_wait) return;
    Unlocked unlocked;
    auto &waiting = lasting<WaitingReplays>();
    std::lock_guard held(waiting.lock);
    waiting.replays.remove_if([&](const Replay &each) { return each.sequence.get() == sequence; });
    replays_wait = !waiting.replays.empty();
}

bool any_replay_waits() { return replays_wait.load(std::memory_order_relaxed) && !is_replaying; }

void refuse_behind_replay(std::string_view what, std::optional<c10::Stream> stream) {
    if (!any_replay_waits()) return;
    Unlocked unlocked;
    auto &waiting = lasting<WaitingReplays>();
    std::lock_guard held(waiting.lock);
    TORCH_CHECK(stream ? waiting.first_on(*stream) == waiting.replays.end() : waiting.replays.empty(), what,
                " comes after a graph that waits for an ExternalEvent. Update its tasks and record the event first, "
                "on another stream");
}

void refuse_behind_replay(std::string_view what) {
    if (any_replay_waits()) refuse_behind_replay(what, current_stream());
}

} // namespace lowland
