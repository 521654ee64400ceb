// Graphs. A capture runs nothing: it lists the operators, kernel launches and collectives of one thread, over memory
// that stays where it is. A replay runs the list.
#pragma once

#include "npu.h"
#include "python_objects.h"

#include <c10/core/Event.h>

#include <unordered_set>

namespace lowland {

// ---- graph_memory.cpp ----

// Memory that a capture frees serves the later captures of the same pool, and nothing else while the pool lasts.
struct Pool;
std::shared_ptr<Pool> new_pool();
// A backing storage. Without a pool it is an ordinary one.
Storage allocate_in(const std::shared_ptr<Pool> &pool, Device npu, size_t bytes);
bool is_in(const Storage &backed, const Pool *pool);
// The same memory, which a later capture may take if it is a pool's. It never dangles.
Storage without_claim(const Storage &backed);

// ---- graph_replay.cpp ----

// A flag between a graph and the program. A stream that waits for it stands still until it is recorded.
struct ExternalEvent {
    std::atomic<bool> is_set = false;
    c10::Event place{label.type}; // in the stream that recorded it
};

struct Node {
    std::string name;
    std::function<void()> run;
    bool fits_cuda_graph = false;
    std::shared_ptr<ExternalEvent> awaited;
};

struct Sequence {
    struct Held {
        Storage storage;
        const void *data;
        size_t bytes;
    };

    std::vector<Node> nodes;
    std::vector<Held> memory; // that the nodes use

    // Before its nodes run on the current stream.
    void claim_memory() const;
    void run(size_t first, size_t stop) const;
};

c10::Stream current_stream();
// It returns early at an event that is not set. The replay that sets the event goes on with this one.
void replay(std::shared_ptr<const Sequence> sequence, c10::Stream stream);
void abandon_replays(const Sequence *sequence);
bool any_replay_waits();

// ---- graph_capture.cpp ----

// The part of a graph that the program may record again.
struct TaskGroup {
    std::shared_ptr<const Sequence> tasks;
};

// Where a generator stood at a draw of this replay, for a later draw that the capture rewound to it.
struct DrawPlace {
    uint64_t seed = 0, offset = 0;
};

class Capture {
  public:
    Capture(std::shared_ptr<Pool> pool, std::shared_ptr<TaskGroup> updated);

    void add(Node node) { open().nodes.push_back(std::move(node)); }
    // An alias of a backing tensor for a node to keep.
    at::Tensor keep(const at::Tensor &backed);
    void keep(const Storage &backed);
    // A blocking copy has read it, so the capture may not change it.
    void note_source(const at::Tensor &host);
    // Gives the generator that an operator draws from at each replay.
    std::function<at::Generator()> add_draw(at::Generator generator);
    // For what needs a value now. An operator that hears this may take back its nodes, and be called at each replay.
    [[noreturn]] void refuse_host_read(std::string_view what);

    void begin_group();
    std::shared_ptr<TaskGroup> end_group();
    std::shared_ptr<Sequence> finish();
    Sequence &open() { return group ? *group : *whole; }

    const std::shared_ptr<Pool> pool;         // null for an update
    const std::shared_ptr<TaskGroup> updated; // null unless it is one
    const Device device = npu_device(-1);
    bool has_refused_read = false;
    std::shared_ptr<Sequence> group;

  private:
    struct Draws {
        at::Generator generator;
        DrawPlace start;
        std::vector<std::shared_ptr<DrawPlace>> places;
    };
    Draws &draws_of(const at::Generator &generator);

    std::shared_ptr<Sequence> whole = std::make_shared<Sequence>();
    std::unordered_set<const c10::StorageImpl *> kept;
    std::vector<std::pair<at::Tensor, int64_t>> sources; // with their versions
    std::vector<Draws> draws;
};

// ---- graph_loops.cpp ----

// What an operator does to `out` with these backing arguments, or null unless it is small and simple.
std::function<void()> as_loop(std::string_view name, c10::ArrayRef<c10::IValue> arguments, const at::Tensor &out);

// ---- graph_launches.cpp ----

py::capsule launch_recorder();

} // namespace lowland
