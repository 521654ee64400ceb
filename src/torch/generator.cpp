// As on a card, a generator is a seed and an offset, which kernel libraries and DTensor read and advance. CUDA's
// kernels take the two as they are. For the CPU's, each operator gets a Mersenne Twister whose whole state is a hash of
// them.
#include "npu.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/EmptyTensor.h>
#include <ATen/detail/CUDAHooksInterface.h>

namespace lowland {
namespace {

constexpr uint64_t OFFSET_STEP = 4;

struct Position {
    uint64_t seed, offset;
};

// The finaliser of SplitMix64.
uint64_t mix(uint64_t bits) {
    bits = (bits ^ bits >> 30) * UINT64_C(0xBF58476D1CE4E5B9);
    bits = (bits ^ bits >> 27) * UINT64_C(0x94D049BB133111EB);
    return bits ^ bits >> 31;
}

// Checkpoints of lowland 0.1 hold a Twister's state. It keeps its seed, and gets an offset that depends on its
// progress.
Position position_of_twister(const c10::TensorImpl &state) {
    at::CPUGeneratorImpl twister;
    twister.set_state(state);
    return {twister.current_seed(), (twister.random64() >> 4) * OFFSET_STEP};
}

struct NpuGenerator final : c10::GeneratorImpl {
    Position position;

    NpuGenerator(Device npu, Position start) : GeneratorImpl(npu, c10::DispatchKeySet(label.key)), position(start) {}

    uint64_t current_seed() const override { return position.seed; }
    void set_current_seed(uint64_t seed) override { position = {seed, 0}; }
    uint64_t seed() override {
        set_current_seed(c10::detail::getNonDeterministicRandom(true));
        return position.seed;
    }
    uint64_t get_offset() const override { return position.offset; }
    void set_offset(uint64_t offset) override {
        TORCH_CHECK(offset % OFFSET_STEP == 0, "offset must be a multiple of ", OFFSET_STEP);
        position.offset = offset;
    }
    c10::intrusive_ptr<c10::TensorImpl> get_state() const override {
        at::TensorBase state = at::detail::empty_cpu({sizeof position}, c10::kByte);
        std::memcpy(state.mutable_data_ptr(), &position, sizeof position);
        return state.getIntrusivePtr();
    }
    void set_state(const c10::TensorImpl &state) override {
        at::detail::check_rng_state(state);
        Position given{};
        TORCH_CHECK(state.numel() >= int64_t{sizeof given}, "a generator's state on ", label.type, " is 16 bytes, not ",
                    state.numel());
        if (state.numel() == sizeof given)
            std::memcpy(&given, state.data(), sizeof given);
        else
            given = position_of_twister(state);
        set_offset(given.offset);
        position.seed = given.seed;
    }
    GeneratorImpl *clone_impl() const override { return new NpuGenerator(device(), position); }
};

at::Generator twister_at(Position position) {
    at::mt19937_data_pod data{.seed_ = position.seed, .left_ = at::MERSENNE_STATE_N, .seeded_ = true};
    constexpr uint64_t GOLDEN = UINT64_C(0x9E3779B97F4A7C15);
    uint64_t seed = mix(position.seed), offset = mix(position.offset + GOLDEN);
    for (size_t word = 0; word < data.state_.size(); word += 2) {
        uint64_t bits = mix(mix(seed += GOLDEN) + offset);
        std::memcpy(&data.state_[word], &bits, sizeof bits);
    }
    thread_local at::mt19937 engine;
    thread_local at::Generator generator = at::detail::createCPUGenerator();
    auto *twister = generator.get<at::CPUGeneratorImpl>();
    engine.set_data(data);
    twister->set_engine(engine);
    twister->set_next_float_normal_sample({});
    twister->set_next_double_normal_sample({});
    return generator;
}

at::Generator own_gpu_generator(DeviceIndex gpu) {
    thread_local std::array<at::Generator, MAX_DEVICES> generators;
    if (!generators[gpu].defined()) generators[gpu] = at::detail::getCUDAHooks().getNewGenerator(gpu);
    return generators[gpu];
}

struct DefaultGenerators {
    std::once_flag made[MAX_DEVICES];
    at::Generator generators[MAX_DEVICES];
    std::mutex borrowing_the_gpus;
};

} // namespace

at::Generator new_generator(Device npu) {
    return at::make_generator<NpuGenerator>(npu, Position{c10::default_rng_seed_val, 0});
}

// Made when it is first wanted, so that processes which fork before then get different seeds.
const at::Generator &default_generator(DeviceIndex index) {
    TORCH_CHECK_INDEX(index >= 0 && index < MAX_DEVICES, "there is no device ", label.type, ":", +index);
    auto &defaults = lasting<DefaultGenerators>();
    std::call_once(defaults.made[index], [&] {
        (defaults.generators[index] = new_generator({label.type, index})).seed();
    });
    return defaults.generators[index];
}

Draw::Draw(at::Generator npu, bool as_default) : source(std::move(npu)), source_lock(source.mutex()) {
    Position &position = source.get<NpuGenerator>()->position;
    if (!backing.gpu) {
        backed = twister_at(position);
        position.offset += OFFSET_STEP;
        source_lock.unlock();
        return;
    }
    // Only the kernel knows how far it advances, so the source stays locked until it is launched.
    DeviceIndex gpu = backing_device(source.device()).index();
    backed = as_default ? at::detail::getCUDAHooks().getDefaultGenerator(gpu) : own_gpu_generator(gpu);
    if (as_default) default_lock = std::unique_lock(lasting<DefaultGenerators>().borrowing_the_gpus);
    outer_seed = backed.current_seed();
    outer_offset = backed.get_offset();
    backed.set_current_seed(position.seed);
    backed.set_offset(position.offset);
}

Draw::~Draw() {
    if (!backing.gpu) return;
    source.get<NpuGenerator>()->position.offset = backed.get_offset();
    backed.set_current_seed(outer_seed);
    backed.set_offset(outer_offset);
}

} // namespace lowland
