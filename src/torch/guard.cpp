// The current device, streams and events. With a GPU they are CUDA's under another label. On the CPU all work is done
// when its call returns, so a stream is a mere number and an event is a time.
#include "npu.h"

#include <c10/core/CachingDeviceAllocator.h>
#include <c10/core/Event.h>
#include <c10/util/ScopeExit.h>
#include <torch/csrc/autograd/engine.h>

#include <chrono>
#include <thread>
#include <unordered_set>

namespace lowland {
namespace {

using c10::Stream;

thread_local DeviceIndex current_index;
thread_local c10::StreamId current_streams[MAX_DEVICES];
thread_local bool engine_is_counting;
std::atomic<c10::StreamId> last_stream;

DeviceIndex gpu_index(DeviceIndex index) { return backing_device(npu_device(index)).index(); }

// CUDA's own waits are deaf to Ctrl-C. This one spins at first, as they do.
template <class Query> void poll_until(Query is_done) {
    using namespace std::chrono_literals;
    auto ask_at = std::chrono::steady_clock::now() + 50ms;
    for (bool is_long = false; !is_done();) {
        if (is_long) std::this_thread::sleep_for(50us);
        if (std::chrono::steady_clock::now() < ask_at) continue;
        lasting<Callbacks>().run_signal_handlers();
        is_long = true;
        ask_at = std::chrono::steady_clock::now() + 50ms;
    }
}

// The event leaves out work that other threads go on adding.
void await_gpu_stream(Stream stream) {
    if (backing.gpu->queryStream(stream)) return;
    c10::Event done(c10::kCUDA);
    done.record(stream);
    poll_until([&] { return done.query(); });
}

// CUDA cannot say whether a whole device is idle, so a wait for it polls the streams that may have work.
class UsedStreams {
  public:
    void add(Stream stream) {
        std::lock_guard held(lock);
        streams.insert(stream);
    }
    void await(DeviceIndex gpu) {
        std::unique_lock held(lock);
        std::vector<Stream> pending(streams.begin(), streams.end());
        held.unlock();
        for (Stream stream : pending) {
            if (stream.device_index() != gpu) continue;
            await_gpu_stream(stream);
            std::lock_guard again(lock);
            streams.erase(stream);
        }
    }

  private:
    std::mutex lock;
    std::unordered_set<Stream> streams;
};

struct Guard final : c10::impl::DeviceGuardImplInterface {
    c10::DeviceType type() const override { return label.type; }
    DeviceIndex deviceCount() const noexcept override {
        return engine_is_counting ? DeviceIndex{} : backing.device_count;
    }

    Device getDevice() const override { return {label.type, current_index}; }
    void setDevice(Device npu) const override { uncheckedSetDevice(npu_device(npu.index())); }
    void uncheckedSetDevice(Device npu) const noexcept override {
        if (npu.index() < 0 || npu.index() >= backing.device_count) return;
        current_index = npu.index();
        if (backing.gpu_count > 1) backing.gpu->uncheckedSetDevice(backing_device(npu));
    }
    Device exchangeDevice(Device npu) const override {
        Device previous = getDevice();
        setDevice(npu);
        return previous;
    }
    void synchronizeDevice(DeviceIndex index) const override {
        index = npu_device(index).index();
        refuse_wait("synchronize()");
        lasting<Callbacks>().wait_for_collectives();
        if (!on_gpu()) return;
        await_gpu_stream(backing.gpu->getStream(backing_device({label.type, index})));
        lasting<UsedStreams>().await(gpu_index(index));
        backing.gpu->synchronizeDevice(gpu_index(index));
    }

    // Not a first use: tracers ask on behalf of tensors that have no memory.
    Stream getStream(Device npu) const override {
        npu = npu_device(npu.index());
        auto id = backing.gpu ? backing.gpu->getStream(backing_device(npu)).id() : current_streams[npu.index()];
        return Stream(Stream::UNSAFE, npu, id);
    }
    Stream getDefaultStream(Device npu) const override { return Stream(Stream::DEFAULT, npu_device(npu.index())); }
    Stream getNewStream(Device npu, int priority) const override {
        npu = npu_device(npu.index());
        auto id = on_gpu() ? backing.gpu->getNewStream(backing_device(npu), priority).id() : ++last_stream;
        return Stream(Stream::UNSAFE, npu, id);
    }
    Stream getStreamFromGlobalPool(Device npu, bool urgent) const override {
        return getNewStream(npu, urgent ? -1 : 0);
    }
    Stream exchangeStream(Stream next) const override {
        Stream previous = getStream(next.device());
        if (backing.gpu) {
            Stream left = backing.gpu->exchangeStream(gpu_stream(next));
            // An external stream's id is its address, and its owner may destroy it.
            if (left.id() != next.id() && (left.id() == 0 || left.id() % 2)) lasting<UsedStreams>().add(left);
        } else {
            current_streams[previous.device_index()] = next.id();
        }
        return previous;
    }
    bool queryStream(const Stream &npu) const override {
        refuse_wait("a stream's query()", npu);
        return !on_gpu() || backing.gpu->queryStream(gpu_stream(npu));
    }
    void synchronizeStream(const Stream &npu) const override {
        refuse_wait("a stream's synchronize()", npu);
        if (!on_gpu()) return;
        await_gpu_stream(gpu_stream(npu));
        backing.gpu->synchronizeStream(gpu_stream(npu)); // which flushes what kernels printed
    }
    void recordDataPtrOnStream(const c10::DataPtr &memory, const Stream &npu) const override {
        c10::getDeviceAllocator(label.type)->recordStream(memory, npu);
    }
#if TORCH_SINCE(11)
    void *getStreamNativeHandle(const Stream npu) const override {
        return on_gpu() ? backing.gpu->getStreamNativeHandle(gpu_stream(npu)) : reinterpret_cast<void *>(npu.id());
    }
#endif
#if TORCH_SINCE(12)
    bool isStreamCapturing(const Stream &npu) const override {
        return capture || (backing.gpu && backing.gpu->isStreamCapturing(gpu_stream(npu)));
    }
#endif
#if TORCH_SINCE(16)
    uint64_t getStreamCaptureId(const Stream &npu) const override {
        return backing.gpu ? backing.gpu->getStreamCaptureId(gpu_stream(npu)) : 0;
    }
    void waitStream(const Stream &waiter, const Stream &source) const override {
        if (on_gpu()) backing.gpu->waitStream(gpu_stream(waiter), gpu_stream(source));
    }
#endif

    void record(void **event, const Stream &npu, DeviceIndex index, c10::EventFlag flag) const override {
        TORCH_CHECK(!capture || flag == c10::EventFlag::PYTORCH_DEFAULT, "an event cannot time a part of a graph");
        refuse_behind_replay("an event", npu);
        if (on_gpu()) return backing.gpu->record(event, gpu_stream(npu), index < 0 ? index : gpu_index(index), flag);
        std::chrono::nanoseconds now = std::chrono::steady_clock::now().time_since_epoch();
        *event = reinterpret_cast<void *>(now.count());
    }
    void destroyEvent(void *event, DeviceIndex index) const noexcept override {
        if (backing.gpu && event) backing.gpu->destroyEvent(event, backing_device({label.type, index}).index());
    }
    void block(void *event, const Stream &npu) const override {
        if (on_gpu()) backing.gpu->block(event, gpu_stream(npu));
    }
    bool queryEvent(void *event) const override { return !on_gpu() || backing.gpu->queryEvent(event); }
    void synchronizeEvent(void *event) const override {
        if (capture) refuse_wait("an event's synchronize()");
        if (!on_gpu()) return;
        poll_until([&] { return backing.gpu->queryEvent(event); });
        backing.gpu->synchronizeEvent(event);
    }
    double elapsedTime(void *begin, void *end, DeviceIndex index) const override {
        if (on_gpu()) return backing.gpu->elapsedTime(begin, end, gpu_index(index));
        return static_cast<double>(reinterpret_cast<intptr_t>(end) - reinterpret_cast<intptr_t>(begin)) / 1e6;
    }
};

} // namespace

Device npu_device(DeviceIndex index) {
    if (index < 0) index = current_index;
    TORCH_CHECK(index < backing.device_count, "there is no device ", label.type, ":", +index, ": ",
                +backing.device_count, " are visible (see ", label.is_cuda() ? "CUDA" : "ASCEND_RT",
                "_VISIBLE_DEVICES)");
    return {label.type, index};
}

Device backing_device(Device npu) {
    if (!backing.gpu) return c10::kCPU;
    return {c10::kCUDA, static_cast<DeviceIndex>(npu.index() % backing.gpu_count)};
}

Stream gpu_stream(Stream npu) {
    return Stream(Stream::UNSAFE, backing_device(npu_device(npu.device_index())), npu.id());
}

void prepare_autograd_engine() {
    engine_is_counting = true;
    auto counted = c10::make_scope_exit([] { engine_is_counting = false; });
    torch::autograd::Engine::get_default_engine().initialize_device_threads_pool();
}

void install_guard() { static const c10::impl::DeviceGuardImplRegistrar registrar(label.type, &lasting<Guard>()); }

} // namespace lowland
