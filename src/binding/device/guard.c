/* The current device, streams and events. With a GPU they are CUDA's under another label. On the CPU all work is done
 * when its call returns, so a stream is a mere number and an event is a time. */
#include "npu.h"

#include <time.h>

#define GPU(method, ...) backing.gpu_guard->methods->method(backing.gpu_guard, __VA_ARGS__)
#define GPU_LATE(method, ...) late_methods(backing.gpu_guard->methods)->method(backing.gpu_guard, __VA_ARGS__)

static _Thread_local int8_t current_index;
static _Thread_local int64_t current_streams[MAX_DEVICES];
static _Atomic int64_t last_stream;

Device npu_device(int8_t index) {
    if (index < 0) index = current_index;
    if (index >= settings.device_count)
        throw_error("there is no device npu:%d: %d are visible (see ASCEND_RT_VISIBLE_DEVICES)", index,
                    settings.device_count);
    return (Device){DEVICE_NPU, index};
}

Device backing_device(Device npu) {
    if (backing.type == DEVICE_CPU) return (Device){DEVICE_CPU, -1};
    return (Device){DEVICE_CUDA, (int8_t)(npu.index % backing.gpu_count)};
}

static bool on_gpu(void) {
    ensure_started();
    return backing.gpu_guard != NULL;
}

static Stream *gpu_stream(const Stream *npu, Stream *result) {
    *result = (Stream){backing_device(npu_device(npu->device.index)), npu->id};
    return result;
}
#define GPU_STREAM(npu) gpu_stream(npu, &(Stream){{0}})

static int8_t gpu_index(int8_t index) { return backing_device(npu_device(index)).index; }

static int8_t type(const Guard *Py_UNUSED(self)) { return DEVICE_NPU; }

static Device device(const Guard *Py_UNUSED(self)) { return (Device){DEVICE_NPU, current_index}; }

static void set_device_unchecked(const Guard *Py_UNUSED(self), Device npu) {
    if (npu.index < 0 || npu.index >= settings.device_count) return;
    current_index = npu.index;
    if (backing.gpu_count > 1) GPU(set_device_unchecked, backing_device(npu));
}

static void set_device(const Guard *self, Device npu) { set_device_unchecked(self, npu_device(npu.index)); }

static Device exchange_device(const Guard *self, Device npu) {
    Device previous = device(self);
    set_device(self, npu);
    return previous;
}

/* Seeing no devices, the autograd engine starts no threads, which would break the backward pass after a fork. */
static int8_t device_count(const Guard *Py_UNUSED(self)) {
    return (int8_t)(npu_is_accelerator() ? settings.device_count : 0);
}

static uint64_t capability(const Guard *Py_UNUSED(self), Device Py_UNUSED(npu)) {
    throw_error("the npu device does not report capabilities: it takes every dtype that its back end takes");
}

static Stream stream(const Guard *Py_UNUSED(self), Device npu) {
    npu = npu_device(npu.index);
    /* Not a first use: tracers ask on behalf of tensors that have no memory. */
    return (Stream){npu, backing.gpu_guard ? GPU(stream, backing_device(npu)).id : current_streams[npu.index]};
}

static Stream default_stream(const Guard *Py_UNUSED(self), Device npu) { return (Stream){npu_device(npu.index), 0}; }

static Stream new_stream(const Guard *Py_UNUSED(self), Device npu, int priority) {
    npu = npu_device(npu.index);
    return (Stream){npu, on_gpu() ? GPU(new_stream, backing_device(npu), priority).id : ++last_stream};
}

static Stream pooled_stream(const Guard *self, Device npu, bool urgent) {
    return new_stream(self, npu, urgent ? -1 : 0);
}

static Stream exchange_stream(const Guard *self, Stream next) {
    Stream previous = stream(self, next.device);
    if (on_gpu())
        GPU(exchange_stream, *GPU_STREAM(&next));
    else
        current_streams[previous.device.index] = next.id;
    return previous;
}

static void *stream_handle(const Guard *Py_UNUSED(self), Stream npu) {
    return on_gpu() ? GPU(stream_handle, *GPU_STREAM(&npu)) : (void *)npu.id;
}

static bool stream_is_done(const Guard *Py_UNUSED(self), const Stream *npu) {
    return !on_gpu() || GPU(stream_is_done, GPU_STREAM(npu));
}

static void synchronize_stream(const Guard *Py_UNUSED(self), const Stream *npu) {
    if (on_gpu()) GPU(synchronize_stream, GPU_STREAM(npu));
}

static bool is_capturing(const Guard *Py_UNUSED(self), const Stream *Py_UNUSED(npu)) { return false; }

static void synchronize_device(const Guard *Py_UNUSED(self), int8_t index) {
    index = npu_device(index).index;
    if (on_gpu()) GPU_LATE(synchronize_device, gpu_index(index));
}

static void record_memory_use(const Guard *Py_UNUSED(self), const DataPtr *memory, const Stream *npu) {
    const DataPtr *backed = backing_memory(memory);
    if (on_gpu() && backed) GPU_LATE(record_memory_use, backed, GPU_STREAM(npu));
}

static void record_event(const Guard *Py_UNUSED(self), void **event, const Stream *npu, int8_t index, int flag) {
    if (on_gpu()) {
        GPU(record_event, event, GPU_STREAM(npu), (int8_t)(index < 0 ? -1 : gpu_index(index)), flag);
        return;
    }
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    *event = (void *)(now.tv_sec * INT64_C(1000000000) + now.tv_nsec);
}

static void destroy_event(const Guard *Py_UNUSED(self), void *event, int8_t index) {
    if (backing.gpu_guard && event) GPU(destroy_event, event, gpu_index(index));
}

static void wait_for_event(const Guard *Py_UNUSED(self), void *event, const Stream *npu) {
    if (on_gpu()) GPU(wait_for_event, event, GPU_STREAM(npu));
}

static bool event_is_done(const Guard *Py_UNUSED(self), void *event) { return !on_gpu() || GPU(event_is_done, event); }

static void synchronize_event(const Guard *Py_UNUSED(self), void *event) {
    if (on_gpu()) GPU_LATE(synchronize_event, event);
}

static double elapsed_ms(const Guard *Py_UNUSED(self), void *start, void *end, int8_t index) {
    return on_gpu() ? GPU_LATE(elapsed_ms, start, end, gpu_index(index))
                    : (double)((intptr_t)end - (intptr_t)start) / 1e6;
}

static struct {
    TableHeader header;
    GuardMethods methods;
    void *rest[1 + sizeof(GuardLateMethods) / sizeof(void *)];
} table = {
    .methods = {type, exchange_device, device, set_device, set_device_unchecked, stream, default_stream, pooled_stream,
                new_stream, exchange_stream, stream_handle, destroy_event, record_event, wait_for_event, event_is_done,
                device_count, capability, stream_is_done, synchronize_stream},
    .rest = {(void *)is_capturing},
};

const Guard *const npu_guard = &(const Guard){&table.methods};

void install_guard(void) {
    GuardLateMethods late = {synchronize_event, synchronize_device, record_memory_use, elapsed_ms};
    memcpy((void *)late_methods(&table.methods), &late, sizeof late);
    table.header.type_info = libtorch.guard_type_info;
    libtorch.guards[DEVICE_NPU] = npu_guard;
}
