// What one capture has listed so far, and the memory and generators that its nodes use.
#include "graph.h"

namespace lowland {
namespace {

constexpr uint64_t DRAW_TICKET = 4; // by which a captured draw moves its generator, so that a rewind can be recognised
constexpr const char *GENERATOR_WAS_MOVED = "a generator cannot be seeded or moved by hand inside a graph";

void place_generator(at::Generator &generator, DrawPlace place) {
    generator.set_current_seed(place.seed);
    generator.set_offset(place.offset);
}

} // namespace

constinit thread_local Capture *capture;

Capture::Capture(std::shared_ptr<Pool> pool, std::shared_ptr<TaskGroup> updated)
    : pool(std::move(pool)), updated(std::move(updated)) {
    draws_of(default_generator(device.index()));
}

void Capture::keep(const Storage &backed) {
    const Storage &storage = is_in(backed, pool.get()) ? without_claim(backed) : backed;
    if (kept.insert(storage.unsafeGetStorageImpl()).second)
        open().memory.push_back({storage, storage.data(), storage.nbytes()});
}

at::Tensor Capture::keep(const at::Tensor &backed) {
    keep(backed.storage());
    return alias(backed, is_in(backed.storage(), pool.get()) ? without_claim(backed.storage()) : backed.storage());
}

void Capture::note_source(const at::Tensor &host) {
    if (!host.is_inference()) sources.emplace_back(host, host._version());
}

Capture::Draws &Capture::draws_of(const at::Generator &generator) {
    for (Draws &known : draws)
        if (known.generator == generator) return known;
    return draws.emplace_back(Draws{generator, {generator.current_seed(), generator.get_offset()}});
}

// Activation checkpoints rewind the generator, and must get the same numbers again in each replay.
std::function<at::Generator()> Capture::add_draw(at::Generator generator) {
    auto &[_, start, places] = draws_of(generator);
    uint64_t offset = generator.get_offset(), ticket = (offset - start.offset) / DRAW_TICKET;
    TORCH_CHECK(generator.current_seed() == start.seed && offset >= start.offset && ticket <= places.size(),
                GENERATOR_WAS_MOVED);
    generator.set_offset(offset + DRAW_TICKET);
    if (ticket < places.size())
        return [again = generator.clone(), place = places[ticket]]() mutable {
            place_generator(again, *place);
            return again;
        };
    return [generator, place = places.emplace_back(std::make_shared<DrawPlace>())] {
        *place = {generator.current_seed(), generator.get_offset()};
        return generator;
    };
}

void Capture::refuse_host_read(std::string_view what) {
    has_refused_read = true;
    TORCH_CHECK(false, what,
                " cannot be captured in a graph: it needs values on the host, and they exist only in a replay");
}

void Capture::begin_group() {
    TORCH_CHECK(!group && !updated, "a task group cannot begin inside a task group or an update");
    group = std::make_shared<Sequence>();
    kept.clear();
}

std::shared_ptr<TaskGroup> Capture::end_group() {
    TORCH_CHECK(group, "no task group has begun");
    auto handle = std::make_shared<TaskGroup>(TaskGroup{std::exchange(group, nullptr)});
    kept.clear();
    add({"task group", [handle] {
             std::shared_ptr<const Sequence> tasks = handle->tasks;
             tasks->claim_memory();
             tasks->run(0, tasks->nodes.size());
         }});
    return handle;
}

std::shared_ptr<Sequence> Capture::finish() {
    bool was_moved = false; // by a kernel library, whose kernel would then get the same offset in every replay
    for (Draws &each : draws) {
        was_moved |= each.generator.current_seed() != each.start.seed ||
                     each.generator.get_offset() > each.start.offset + DRAW_TICKET * each.places.size();
        place_generator(each.generator, each.start);
    }
    TORCH_CHECK(!was_moved, GENERATOR_WAS_MOVED);
    TORCH_CHECK(!group, "the capture ended inside a task group");
    for (const auto &[source, version] : sources)
        TORCH_CHECK(source._version() == version,
                    "a host tensor was copied to the device and then changed, inside a graph. A replay repeats only "
                    "the copy");
    return whole;
}

void refuse_wait(std::string_view what, std::optional<c10::Stream> stream) {
    if (capture) capture->refuse_host_read(what);
    refuse_behind_replay(what, stream);
}

} // namespace lowland
