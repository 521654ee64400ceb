/* What PyTorch asks of an accelerator besides kernels, and the first use that sets the back end going. */
#include "npu.h"

Settings settings;
Backing backing;

void start_backing(void) {
    char message[512] = "";
    PyGILState_STATE lock = PyGILState_Ensure();
    PyObject *result = PyObject_CallNoArgs(settings.start);
    if (!result) {
        PyObject *type, *value, *traceback;
        PyErr_Fetch(&type, &value, &traceback);
        PyObject *text = PyObject_Str(value ? value : type);
        const char *cause = text ? PyUnicode_AsUTF8(text) : NULL;
        snprintf(message, sizeof message, "%s", cause ? cause : "the npu device could not start");
        PyErr_Clear();
        Py_XDECREF(text);
        Py_XDECREF(type);
        Py_XDECREF(value);
        Py_XDECREF(traceback);
    }
    bool failed = !result;
    Py_XDECREF(result);
    PyGILState_Release(lock);
    if (failed) throw_error("%s", message);
}

static bool is_built(const Hooks *Py_UNUSED(self)) { return true; }

static bool is_available(const Hooks *Py_UNUSED(self)) { return settings.device_count > 0; }

static bool has_context(const Hooks *Py_UNUSED(self), int8_t Py_UNUSED(index)) { return backing.started; }

/* PyTorch holds a lock here that a start could wait for. Whatever needs the back end starts it. */
static void initialize(const Hooks *Py_UNUSED(self)) {}

static int8_t device_count(const Hooks *Py_UNUSED(self)) { return settings.device_count; }

static int8_t device(const Hooks *Py_UNUSED(self)) { return npu_guard->methods->device(npu_guard).index; }

static int8_t exchange_device(const Hooks *Py_UNUSED(self), int8_t index) {
    return npu_guard->methods->exchange_device(npu_guard, (Device){DEVICE_NPU, index}).index;
}

static void set_device(const Hooks *self, int8_t index) { exchange_device(self, index); }

static bool data_is_pinned(const Hooks *Py_UNUSED(self), const void *data) { return is_pinned(data); }

static Allocator *allocator_for_pinning(const Hooks *Py_UNUSED(self)) { return pinned_allocator(); }

static Device device_of(const Hooks *Py_UNUSED(self), void *Py_UNUSED(data)) { return npu_device(-1); }

static Generator *const *default_generator(const Hooks *Py_UNUSED(self), int8_t index) {
    ensure_started();
    return &default_generators[npu_device(index).index];
}

static void **new_generator_into(void **result, const Hooks *Py_UNUSED(self), int8_t index) {
    ensure_started();
    *result = new_npu_generator(npu_device(index));
    return result;
}
RETURNS_SMART_POINTER(new_generator);

static void resize(const Hooks *Py_UNUSED(self), Storage *const *storage, size_t bytes) {
    resize_npu_storage(*storage, bytes);
}

void install_hooks(void) {
    static struct {
        TableHeader header;
        HooksMethods methods;
    } table;
    static const Hooks hooks = {&table.methods};
    table.header.type_info = libtorch.hooks_type_info;
    table.methods = (HooksMethods){
        .is_built = is_built,
        .is_available = is_available,
        .has_context = has_context,
        .initialize = initialize,
        .device_count = device_count,
        .set_device = set_device,
        .device = device,
        .exchange_device = exchange_device,
        .maybe_exchange_device = exchange_device,
        .is_pinned = data_is_pinned,
        .pinned_allocator = allocator_for_pinning,
        .device_of = device_of,
        .default_generator = default_generator,
        .new_generator = (Returned(*)(const Hooks *, int8_t))new_generator,
        .resize = resize,
    };
    libtorch.set_hooks(&hooks);
}
