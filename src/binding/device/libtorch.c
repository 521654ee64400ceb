#include "libtorch.h"

#include <dlfcn.h>
#include <stdarg.h>

LibTorch libtorch;

void *retain(void *counted) {
    Counted *self = counted;
    uint64_t counts = atomic_fetch_add_explicit(&self->counts, 1, memory_order_relaxed) + 1;
    /* While C++ shares an object with its Python wrapper, it keeps the wrapper alive. */
    if ((counts & HAS_PYTHON_OBJECT) && (uint32_t)counts == 2) self->methods->retain_python_object(self);
    return self;
}

void release(void *counted) {
    Counted *self = counted;
    uint64_t counts = atomic_fetch_sub_explicit(&self->counts, 1, memory_order_acq_rel) - 1;
    if ((uint32_t)counts == 1 && (counts & HAS_PYTHON_OBJECT)) self->methods->release_python_object(self);
    if ((uint32_t)counts != 0) return;
    if ((counts & ~HAS_PYTHON_OBJECT) != ONE_WEAK_REFERENCE) {
        self->methods->release_resources(self);
        if ((atomic_fetch_sub(&self->counts, ONE_WEAK_REFERENCE) & ~HAS_PYTHON_OBJECT) != ONE_WEAK_REFERENCE) return;
    }
    self->methods->destroy_and_free(self);
}

void throw_error(const char *format, ...) {
    char message[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    libtorch.throw_error("npu", "lowland", 0, message);
    __builtin_unreachable();
}

Storage *new_storage(DataPtr memory, int64_t bytes, Allocator *allocator) {
    Storage *storage = libtorch.allocate_object(sizeof *storage);
    memset(storage, 0, sizeof *storage); /* PyTorch keeps more flags in what is padding to us */
    storage->counted.methods = (const CountedMethods *)(libtorch.storage_table + 1);
    atomic_init(&storage->counted.counts, SOLE_OWNER);
    storage->memory = memory;
    storage->bytes = bytes;
    storage->resizable = allocator != NULL;
    storage->varying[libtorch.allocator_slot] = allocator;
    return storage;
}

static void copy_host_memory(Allocator *Py_UNUSED(self), void *target, const void *source, size_t bytes) {
    memcpy(target, source, bytes);
}

AllocatorMethods host_allocator_methods(DataPtr (*allocate)(Allocator *, size_t bytes)) {
    AllocatorMethods methods = *(const AllocatorMethods *)(libtorch.allocator_table + 1);
    methods.allocate = allocate;
    methods.copy = copy_host_memory;
    return methods;
}

void *libtorch_open(const char *library) {
    void *handle = dlopen(library, RTLD_LAZY | RTLD_NOLOAD);
    return handle ? handle : PyErr_Format(PyExc_RuntimeError, "this PyTorch has not loaded %s", library);
}

void *libtorch_symbol(void *library, const char *symbol) {
    void *address = dlsym(library, symbol);
    return address ? address : PyErr_Format(PyExc_RuntimeError, "this PyTorch does not export %s", symbol);
}

#define STD_STRING "NSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE"

static const struct {
    void *slot;
    const char *symbol;
} imports[] = {
    {&libtorch.allocate_object, "_Znwm"},
    {&libtorch.free_object, "_ZdlPv"},
    {&libtorch.throw_error, "_ZN3c106detail14torchCheckFailEPKcS2_jS2_"},
    {&libtorch.undefined_tensor, "_ZN3c1019UndefinedTensorImpl10_singletonE"},
    {&libtorch.storage_table, "_ZTVN3c1011StorageImplE"},
    {&libtorch.generator_table, "_ZTVN3c1013GeneratorImplE"},
    {&libtorch.allocator_table, "_ZTVN3c109AllocatorE"},
    {&libtorch.guard_type_info, "_ZTIN3c104impl24DeviceGuardImplInterfaceE"},
    {&libtorch.hooks_type_info, "_ZTIN2at25AcceleratorHooksInterfaceE"},
    {&libtorch.construct_view,
     "_ZN3c1010TensorImplC1ENS0_8ImplTypeEONS_7StorageENS_14DispatchKeySetEN6caffe28TypeMetaE"},
    {&libtorch.copy_tensor_fields, "_ZN3c1010TensorImpl28copy_generic_tensor_metadataEPKS0_PS0_"},
    {&libtorch.change_backend_keys, "_ZN3c1010TensorImpl30_change_backend_component_keysENS_6DeviceE"},
    {&libtorch.set_geometry,
     "_ZN3c1010TensorImpl21set_sizes_and_stridesENS_8ArrayRefINS_6SymIntEEES3_St8optionalIS2_E"},
    {&libtorch.wrap_tensor, "_Z16THPVariable_WrapRKN2at10TensorBaseE"},
    {&libtorch.allocator, "_ZN3c1012GetAllocatorERKNS_10DeviceTypeE"},
    {&libtorch.set_allocator, "_ZN3c1012SetAllocatorENS_10DeviceTypeEPNS_9AllocatorEh"},
    {&libtorch.resize_cpu_storage, "_ZN2at6native16resize_bytes_cpuEPN3c1011StorageImplEm"},
    {&libtorch.guards, "_ZN3c104impl26device_guard_impl_registryE"},
    {&libtorch.set_hooks, "_ZN2at33RegisterPrivateUse1HooksInterfaceEPNS_25PrivateUse1HooksInterfaceE"},
    {&libtorch.cuda_hooks, "_ZN2at6detail12getCUDAHooksEv"},
    {&libtorch.construct_generator, "_ZN3c1013GeneratorImplC2ENS_6DeviceENS_14DispatchKeySetE"},
    {&libtorch.new_cpu_generator, "_ZN2at6detail18createCPUGeneratorEm"},
    {&libtorch.default_cpu_generator, "_ZN2at6detail22getDefaultCPUGeneratorEv"},
    {&libtorch.accelerator, "_ZN2at11accelerator14getAcceleratorEb"},
    {&libtorch.is_accelerator, "_ZN2at11accelerator13isAcceleratorEN3c1010DeviceTypeE"},
    {&libtorch.dispatcher, "_ZN3c1010Dispatcher13realSingletonEv"},
    {&libtorch.find_operator, "_ZN3c1010Dispatcher6findOpERKNS_12OperatorNameE"},
    {&libtorch.registered_kernel, "_ZNK3c104impl13OperatorEntry20kernelForDispatchKeyENS_11DispatchKeyE"},
    {&libtorch.throw_missing_kernel, "_ZNK3c104impl13OperatorEntry11reportErrorENS_11DispatchKeyE"},
    {&libtorch.register_fallback,
     "_ZN3c1010Dispatcher16registerFallbackENS_11DispatchKeyENS_14KernelFunctionE" STD_STRING},
    {&libtorch.register_kernel,
     "_ZN3c1010Dispatcher12registerImplENS_12OperatorNameESt8optionalINS_11DispatchKeyEENS_14KernelFunctionES2_INS_"
     "4impl12CppSignatureEESt10unique_ptrINS_14FunctionSchemaESt14default_deleteISA_EE" STD_STRING},
};

static bool find_tensor_fields(const Tensor *sample, uint64_t keys) {
    for (size_t slot_bytes = 8; slot_bytes <= 16; slot_bytes += 8) {
        libtorch.tensor_fields_offset = sizeof(Tensor) + slot_bytes;
        const TensorFields *fields = fields_of(sample);
        if (fields->rank == 2 && sizes_of(fields).values[1] == 9 && strides_of(fields).values[0] == 11 &&
            fields->offset == 13 && fields->element_count == 54 && fields->has_device &&
            fields->device.type == DEVICE_CPU && fields->device.index == -1 && fields->keys == keys)
            return true;
    }
    return false;
}

static bool find_allocator_slot(const Storage *sample) {
    if (sample->bytes != 7 * 11 * sizeof(float) || !sample->resizable || sample->memory.device.index != -1)
        return false;
    for (libtorch.allocator_slot = 0; libtorch.allocator_slot < 2; libtorch.allocator_slot++)
        if (sample->varying[libtorch.allocator_slot] == libtorch.allocator(&(int8_t){DEVICE_CPU})) return true;
    return false;
}

bool libtorch_load(int minor_version, PyObject *sample, uint64_t sample_keys) {
#if !defined(__x86_64__) && !defined(__aarch64__)
    PyErr_SetString(PyExc_RuntimeError, "the npu device needs an x86-64 or AArch64 processor");
    return false;
#endif
    libtorch.minor_version = minor_version;
    if (!(libtorch.cpu = libtorch_open("libtorch_cpu.so"))) return false;
    if (!(libtorch.python = libtorch_open("libtorch_python.so"))) return false;
    for (size_t index = 0; index < sizeof imports / sizeof *imports; index++) {
        /* The search covers the libraries that this one needs, which is all of PyTorch. */
        void *address = libtorch_symbol(libtorch.python, imports[index].symbol);
        if (!address) return false;
        memcpy(imports[index].slot, &address, sizeof address);
    }
    const Tensor *tensor = unwrap(sample);
    if (find_tensor_fields(tensor, sample_keys) && find_allocator_slot(tensor->storage)) return true;
    PyErr_SetString(PyExc_RuntimeError, "this PyTorch lays out its tensors in a way that lowland does not know");
    return false;
}
