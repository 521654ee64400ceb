// The npu device of PyTorch. Its memory is host or CUDA memory, the backing, under another label. With `--cuda` that
// label is cuda and the backing is the host. Names here say npu for either.
#pragma once

#include <ATen/core/Generator.h>
#include <ATen/core/Tensor.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>
#include <torch/headeronly/version.h>
#include <torch/library.h>

#include <atomic>
#include <functional>
#include <mutex>
#include <optional>

#define TORCH_SINCE(minor) (TORCH_VERSION_MAJOR > 2 || TORCH_VERSION_MINOR >= (minor))

namespace lowland {

using c10::Device;
using c10::DeviceIndex;
using c10::Storage;

constexpr int MAX_DEVICES = 64;

// Never destroyed: tensors and kernels are still in use while a process exits.
template <class T> T &lasting() {
    static T *const object = new T();
    return *object;
}

// ---- hooks.cpp ----

// What the device's tensors say that they are on.
struct Label {
    c10::DeviceType type = c10::kPrivateUse1;
    c10::DispatchKey key = c10::DispatchKey::PrivateUse1;

    bool is_cuda() const { return type == c10::kCUDA; }
};
extern Label label;

// What is behind the label. It is chosen at the device's first use.
struct Backing {
    std::atomic<bool> started = false;
    DeviceIndex device_count = 0, gpu_count = 0;
    c10::DeviceType type = c10::kCPU;
    c10::DispatchKeySet keys;
    const c10::impl::DeviceGuardImplInterface *gpu = nullptr;
};
extern Backing backing;

// Into the Python layer.
struct Callbacks {
    std::function<void()> start, wait_for_collectives, run_signal_handlers;
    std::function<std::pair<size_t, size_t>(int index)> host_memory_info;
};

inline void ensure_started() {
    if (!backing.started.load(std::memory_order_acquire)) lasting<Callbacks>().start();
}

inline bool on_gpu() {
    ensure_started();
    return backing.gpu != nullptr;
}

void install_hooks();
void start(DeviceIndex device_count, DeviceIndex gpu_count);

// ---- guard.cpp ----

void install_guard();
// Checks the index. A negative one is the current device.
Device npu_device(DeviceIndex index);
Device backing_device(Device npu);
c10::Stream gpu_stream(c10::Stream npu);
// Leaves the autograd engine without a thread for each device, as they would not survive a fork.
void prepare_autograd_engine();

// ---- host_memory.cpp ----

// While one is alive, this thread's host allocations are made for the npu device with that index, or for none if -1.
class AllocatingFor {
  public:
    explicit AllocatingFor(DeviceIndex index);
    AllocatingFor(const AllocatingFor &) = delete;
    ~AllocatingFor();

  private:
    DeviceIndex outer;
};

void install_host_allocator();
bool has_spare_room(const c10::DataPtr &memory);
c10::Allocator *pinned_allocator();
void install_pinned_allocator();
bool is_pinned(const void *data);

// ---- allocator.cpp ----

// While a thread has one, its new storages on that device get their memory from `take`.
struct MemorySource {
    DeviceIndex index;
    std::function<Storage(size_t bytes)> take;
};
// Returns the one that it replaces.
const MemorySource *set_memory_source(const MemorySource *source);

void install_allocator();
void limit_memory(DeviceIndex index, int64_t bytes);
void check_room(DeviceIndex index, size_t bytes); // throws if so many more would pass the limit
[[noreturn]] void throw_out_of_memory(DeviceIndex index, const std::string &cause);
Storage npu_storage(Storage backed, Device npu);
Storage backing_storage(const Storage &npu);
// After something has moved or resized the memory through its backing storage.
void follow_backing(const Storage &npu);
void resize_storage(const Storage &npu, size_t bytes);
// Moves the memory of a backing storage that nobody else holds into the allocator's own, unless it is there.
void adopt(const Storage &backed, Device npu);

// ---- labels.cpp ----

// The source's shape, dtype and version counter over a storage, on the storage's device.
at::Tensor alias(const at::TensorBase &source, Storage storage);
bool has_plain_memory(const at::TensorBase &tensor, c10::DeviceType type);
// Whether the storage still reaches the last element: `untyped_storage().resize_(0)` frees it under the tensor.
bool fits_storage(const at::TensorBase &tensor);
at::Tensor as_backing(const at::TensorBase &npu);
// Whether it is dense and no tracer's stand-in, which claims memory that may not be touched.
bool has_own_storage(const at::TensorBase &tensor);
// Whether all its elements are in memory of its own, on whichever device.
bool has_memory(const at::TensorBase &tensor);
// An alias of a backing tensor that keeps the npu's host memory even if that is freed. Any other memory is not held.
at::Tensor holding_memory(const at::Tensor &backed);

// ---- generator.cpp ----

at::Generator new_generator(Device npu);
const at::Generator &default_generator(DeviceIndex index);

// A generator of the backing device that stands at an npu generator's position, for one operator.
class Draw {
  public:
    // With `as_default` it is the GPU's default generator, for a kernel that takes no other.
    Draw(at::Generator npu, bool as_default);
    Draw(const Draw &) = delete;
    ~Draw();

    at::Generator backed;

  private:
    at::Generator source;
    std::unique_lock<std::mutex> source_lock, default_lock;
    uint64_t outer_seed = 0, outer_offset = 0;
};

// ---- fallback.cpp ----

// How one operator's call differs from the usual one. Arguments are given by position, with -1 for none.
struct Route {
    uint64_t foreign_arguments = 0; // a bit for each that may be on another device
    int generator = -1;
    bool draws_from_default = false;
    int dropout = -1; // nothing is drawn if it is 0
    // A call is diverted to the substitute, or widened, by the dtype of its first tensor, unless `accumulate` is
    // false.
    uint64_t diverted_dtypes = 0, widened_dtypes = 0;
    int first_tensor = 0, accumulate = -1;
    std::optional<c10::OperatorHandle> substitute;
    // For a product on the CPU of a few rows, the argument `left_factor`, and the transpose of a large matrix.
    std::optional<c10::OperatorHandle> for_few_rows;
    int left_factor = 0;
    bool is_normalisation = false; // widened, its results after the first stay in float32
};

// A call whose arguments are the backing's.
struct BackingCall {
    const Route *route;
    c10::OperatorHandle op;
    Device target;           // of the results, as the program sees it
    at::Generator generator; // the npu's, if the call draws from one
};

void call_on_backing(const Route &route, const c10::OperatorHandle &op, torch::jit::Stack &stack);
void run_on_backing(const BackingCall &call, torch::jit::Stack &stack);

// ---- The files of graph.h ----

// What this thread is capturing, or null.
class Capture;
extern constinit thread_local Capture *capture;

using HostTensors = std::vector<const c10::TensorImpl *>;
// Before the arguments become the backing's, after which nothing tells them from the device's.
HostTensors host_tensors(c10::ArrayRef<c10::IValue> arguments);
// Leaves results on the stack that get their values in a replay.
void capture_call(const BackingCall &call, const HostTensors &on_host, torch::jit::Stack &stack);
// Captures what the substitute does with the npu arguments. False for a call that the substitute itself has made.
bool capture_substitute(const Route &route, const c10::OperatorHandle &substitute, torch::jit::Stack &stack);
// Throws if a replay waits for an event on the current stream, or on the given one, or with nullopt on any.
void refuse_behind_replay(std::string_view what);
void refuse_behind_replay(std::string_view what, std::optional<c10::Stream> stream);
// The same for a wait of the host's, which a capture cannot hold either.
void refuse_wait(std::string_view what, std::optional<c10::Stream> stream = std::nullopt);

// ---- widen.cpp ----

// The arguments are the backing's.
void call_in_float32(const Route &route, const c10::OperatorHandle &op, torch::jit::Stack &stack);

// ---- routes.cpp ----

c10::OperatorHandle find_operator(const std::string &name);
int argument_named(const c10::FunctionSchema &schema, std::string_view name);
void register_fallback(c10::DispatchKey key, torch::CppFunction kernel);
void register_kernel(const std::string &name, c10::DispatchKey key, torch::CppFunction kernel);
void install_routes();
void route(const std::string &name, uint64_t foreign_arguments);
void divert(const std::string &name, const std::string &substitute, uint64_t dtypes);
void divert_few_rows(const std::string &name, const std::string &substitute);
void widen(const std::string &name, uint64_t dtypes, bool is_normalisation);

// ---- autocast.cpp ----

enum class Cast : uint8_t { LOWER_PRECISION, FLOAT32, FLOAT32_RESULT, WIDEST };

void install_autocast();
void autocast(const std::string &name, Cast rule);

} // namespace lowland
