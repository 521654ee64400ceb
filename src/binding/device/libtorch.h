/* PyTorch's C++ objects as C sees them under the Itanium ABI. This is the only file that knows their layout.
 * Nothing is linked: libtorch_load() finds the functions in the running process, and checks the layouts against live
 * objects before anything relies on them. C++ exceptions unwind through our frames, hence -fexceptions. */
#pragma once

#include "binding/binding.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { DEVICE_CPU = 0, DEVICE_CUDA = 1, DEVICE_NPU = 20 /* PrivateUse1 */ };

typedef struct {
    int8_t type, index;
} Device;

typedef struct {
    Device device;
    int64_t id;
} Stream;

/* ---- Reference counting (c10::intrusive_ptr_target) ---- */

typedef struct Counted Counted;
typedef struct {
    void (*destroy)(Counted *);
    void (*destroy_and_free)(Counted *);
    void (*release_resources)(Counted *);
    void (*retain_python_object)(Counted *);
    void (*release_python_object)(Counted *);
    bool (*try_retain_python_object)(Counted *);
} CountedMethods;

struct Counted {
    const CountedMethods *methods;
    _Atomic uint64_t counts; /* strong in the low half, weak above it, HAS_PYTHON_OBJECT on top */
};

#define ONE_WEAK_REFERENCE (UINT64_C(1) << 32)
#define SOLE_OWNER (ONE_WEAK_REFERENCE | 1)
#define HAS_PYTHON_OBJECT (UINT64_C(1) << 63)

void *retain(void *counted);
void release(void *counted);

/* C++ returns a smart pointer through a hidden argument. C does the same only for a large struct. */
typedef struct {
    void *object;
    void *unused[3];
} Returned;

/* Defines `name`, callable from C++ as `smart_pointer name(self, argument)`, from `name##_into(result, self,
 * argument)`. */
#if defined(__x86_64__)
#define RETURNS_SMART_POINTER(name) static void (*const name)(void) = (void (*)(void))name##_into
#elif defined(__aarch64__)
#define RETURNS_SMART_POINTER(name)                                                                                    \
    __attribute__((used)) static void (*const name##_kept)(void) = (void (*)(void))name##_into;                        \
    __asm__(".pushsection .text\n.p2align 2\n" #name ": hint 34\nmov x2, x1\nmov x1, x0\nmov x0, x8\nb " #name         \
            "_into\n.popsection");                                                                                     \
    __attribute__((visibility("hidden"))) void name(void)
#else
#define RETURNS_SMART_POINTER(name) static void (*const name)(void) = NULL /* libtorch_load() refuses the machine */
#endif

/* What precedes the methods in a virtual table. */
typedef struct {
    intptr_t offset_to_top;
    const void *type_info;
} TableHeader;

/* ---- Memory ---- */

typedef struct {
    void *data;
    void (*deleter)(void *context);
    void *context;
    Device device;
} DataPtr;

typedef struct Allocator Allocator;
typedef struct {
    void *destructors[2];
    DataPtr (*allocate)(Allocator *, size_t bytes);
    bool (*is_simple)(Allocator *, const DataPtr *);
    void *(*raw_deleter)(Allocator *);
    void (*copy)(Allocator *, void *target, const void *source, size_t bytes);
} AllocatorMethods;

struct Allocator {
    const AllocatorMethods *methods;
};

typedef struct {
    Counted counted;
    DataPtr memory;
    int64_t bytes;
    bool symbolic, resizable;
    void *varying[4]; /* holds the allocator, at a place that depends on the version */
} Storage;

/* ---- Tensors ---- */

typedef struct {
    Counted counted;
    Storage *storage;
    void *autograd;
    void *extra;
    Counted *version;
    /* The Python object's slot follows, whose size depends on the version, and then a TensorFields. */
} Tensor;

enum { INLINE_DIMENSIONS = 5, MAY_CHANGE_GEOMETRY = 1 /* in flags[1] */ };

typedef struct {
    size_t rank;
    union {
        int64_t *outside; /* sizes, then strides */
        int64_t inside[2 * INLINE_DIMENSIONS];
    };
    int64_t offset, element_count;
    uint16_t dtype;
    Device device;
    bool has_device;
    uint8_t flags[3];
    uint64_t keys;
} TensorFields;

typedef struct {
    const int64_t *values;
    size_t count;
} Integers;

typedef struct {
    int64_t value;
    bool present;
} OptionalInteger;

/* ---- Generators ---- */

typedef struct {
    Counted counted;
    pthread_mutex_t mutex;
    Device device;
    uint64_t keys;
    PyObject *python_object;
} Generator;

typedef struct {
    CountedMethods counted;
    void (*set_seed)(Generator *, uint64_t);
    void (*set_offset)(Generator *, uint64_t);
    uint64_t (*offset)(Generator *);
    uint64_t (*seed)(Generator *);
    uint64_t (*reseed)(Generator *);
    void (*set_state)(Generator *, const Tensor *);
    Returned (*state)(Generator *);
    void *set_graph_state, *graph_state;
    Generator *(*clone)(Generator *);
} GeneratorMethods;

/* ---- Devices, streams and events (c10::impl::DeviceGuardImplInterface) ---- */

typedef struct Guard Guard;
typedef struct {
    int8_t (*type)(const Guard *);
    Device (*exchange_device)(const Guard *, Device);
    Device (*device)(const Guard *);
    void (*set_device)(const Guard *, Device);
    void (*set_device_unchecked)(const Guard *, Device);
    Stream (*stream)(const Guard *, Device);
    Stream (*default_stream)(const Guard *, Device);
    Stream (*pooled_stream)(const Guard *, Device, bool urgent);
    Stream (*new_stream)(const Guard *, Device, int priority);
    Stream (*exchange_stream)(const Guard *, Stream);
    void *(*stream_handle)(const Guard *, Stream);
    void (*destroy_event)(const Guard *, void *event, int8_t index);
    void (*record_event)(const Guard *, void **event, const Stream *, int8_t index, int flag);
    void (*wait_for_event)(const Guard *, void *event, const Stream *);
    bool (*event_is_done)(const Guard *, void *event);
    int8_t (*device_count)(const Guard *);
    uint64_t (*capability)(const Guard *, Device);
    bool (*stream_is_done)(const Guard *, const Stream *);
    void (*synchronize_stream)(const Guard *, const Stream *);
    /* From PyTorch 2.12 on, is_capturing comes next. Then a GuardLateMethods. */
} GuardMethods;

typedef struct {
    void (*synchronize_event)(const Guard *, void *event);
    void (*synchronize_device)(const Guard *, int8_t index);
    void (*record_memory_use)(const Guard *, const DataPtr *, const Stream *);
    double (*elapsed_ms)(const Guard *, void *start, void *end, int8_t index);
    void *destructors[2];
} GuardLateMethods;

struct Guard {
    const GuardMethods *methods;
};

/* ---- at::PrivateUse1HooksInterface; CUDA's hooks share all but the last method ---- */

typedef struct Hooks Hooks;
typedef struct {
    void *destructors[2];
    bool (*is_built)(const Hooks *);
    bool (*is_available)(const Hooks *);
    bool (*has_context)(const Hooks *, int8_t index);
    void (*initialize)(const Hooks *);
    int8_t (*device_count)(const Hooks *);
    void (*set_device)(const Hooks *, int8_t index);
    int8_t (*device)(const Hooks *);
    int8_t (*exchange_device)(const Hooks *, int8_t index);
    int8_t (*maybe_exchange_device)(const Hooks *, int8_t index);
    bool (*is_pinned)(const Hooks *, const void *data);
    Allocator *(*pinned_allocator)(const Hooks *);
    Device (*device_of)(const Hooks *, void *data);
    Generator *const *(*default_generator)(const Hooks *, int8_t index);
    Returned (*new_generator)(const Hooks *, int8_t index);
    void (*resize)(const Hooks *, Storage *const *, size_t bytes);
} HooksMethods;

struct Hooks {
    const HooksMethods *methods;
};

/* ---- The dispatcher ---- */

enum { TAG_TENSOR = 1, TAG_STORAGE = 2, TAG_LIST = 14, TAG_DEVICE = 18, TAG_GENERATOR = 26 };

typedef struct List List;
typedef struct {
    union {
        void *object;
        Tensor *tensor;
        Storage *storage;
        Generator *generator;
        List *list;
        Device device;
    };
    uint32_t tag;
} Value;

typedef struct {
    Value *begin, *end, *capacity;
} Values;

struct List {
    Counted counted;
    Values items;
};

typedef struct {
    const char *text;
    size_t length;
    char small[16];
} String;

typedef struct {
    String name, overload;
} OperatorName;

typedef struct {
    OperatorName name, schema_name;
    const char *arguments_begin, *arguments_end;
    /* Further on lies the table of kernels, one a dispatch key. */
} Operator;

typedef struct {
    const Operator *entry;
    void *position;
    bool found; /* only where it comes from find_operator */
} OperatorHandle;

typedef struct {
    Counted *state;
    void (*boxed)(Counted *state, const OperatorHandle *, uint64_t keys, Values *stack);
    void *unboxed, *symbolic_unboxed, *tokens;
} Kernel;

typedef struct {
    uint16_t key;
    bool present;
} OptionalKey;

typedef struct {
    const void *type;
    bool present;
} OptionalSignature;

typedef struct {
    int8_t type;
    bool present;
} OptionalDeviceType;

/* ---- The loaded library ---- */

typedef struct {
    void *cpu, *python; /* handles from dlopen */
    int minor_version;
    size_t tensor_fields_offset, allocator_slot;

    void *(*allocate_object)(size_t bytes);
    void (*free_object)(void *);
    void (*throw_error)(const char *function, const char *file, uint32_t line, const char *message);
    Tensor *undefined_tensor;
    const TableHeader *storage_table, *generator_table, *allocator_table;
    const void *guard_type_info, *hooks_type_info;
    void (*construct_view)(Tensor *, int kind, Storage **moved, uint64_t keys, uint16_t dtype);
    void (*copy_tensor_fields)(const Tensor *source, Tensor *target);
    void (*change_backend_keys)(Tensor *, Device);
    void (*set_geometry)(Tensor *, Integers sizes, Integers strides, OptionalInteger *offset);
    PyObject *(*wrap_tensor)(Tensor *const *);
    Allocator *(*allocator)(const int8_t *type);
    void (*set_allocator)(int8_t type, Allocator *, uint8_t priority);
    void (*resize_cpu_storage)(Storage *, size_t bytes);
    const Guard *_Atomic *guards;
    void (*set_hooks)(const Hooks *);
    const Hooks *(*cuda_hooks)(void);
    void (*construct_generator)(Generator *, Device, uint64_t keys);
    Returned (*new_cpu_generator)(uint64_t seed);
    Generator *const *(*default_cpu_generator)(void);
    OptionalDeviceType (*accelerator)(bool required);
    bool (*is_accelerator)(int8_t type);
    void *(*dispatcher)(void);
    OperatorHandle (*find_operator)(void *dispatcher, const OperatorName *);
    const Kernel *(*registered_kernel)(const Operator *, uint16_t key);
    void (*throw_missing_kernel)(const Operator *, uint16_t key);
    Returned (*register_fallback)(void *dispatcher, uint16_t key, Kernel *, String *origin);
    Returned (*register_kernel)(void *dispatcher, OperatorName *, OptionalKey, Kernel *, OptionalSignature,
                                void **schema, String *origin);
} LibTorch;

extern LibTorch libtorch;

/* `sample` is torch.empty(7, 11)[1:, 2:], and `sample_keys` its dispatch keys. False, with a Python exception set, if
 * this PyTorch is not laid out as described here. */
bool libtorch_load(int minor_version, PyObject *sample, uint64_t sample_keys);

/* Null, with a Python exception set, if the library is not loaded or lacks the symbol. */
void *libtorch_open(const char *library);
void *libtorch_symbol(void *library, const char *symbol);

/* Throws c10::Error, which Python sees as RuntimeError. Only for code that PyTorch has called. */
_Noreturn void throw_error(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* The C++ object inside a torch.Tensor or a torch.Generator. Borrowed. */
static inline void *unwrap(PyObject *object) { return *(void **)(object + 1); }

static inline TensorFields *fields_of(const Tensor *tensor) {
    return (TensorFields *)((char *)tensor + libtorch.tensor_fields_offset);
}

static inline Integers sizes_of(const TensorFields *fields) {
    return (Integers){fields->rank <= INLINE_DIMENSIONS ? fields->inside : fields->outside, fields->rank};
}

static inline Integers strides_of(const TensorFields *fields) {
    bool inside = fields->rank <= INLINE_DIMENSIONS;
    return (Integers){inside ? fields->inside + INLINE_DIMENSIONS : fields->outside + fields->rank, fields->rank};
}

static inline const GuardLateMethods *late_methods(const GuardMethods *methods) {
    return (const GuardLateMethods *)((void *const *)(methods + 1) + (libtorch.minor_version >= 12));
}

/* Takes over `memory`. It can be resized if it has an allocator. */
Storage *new_storage(DataPtr memory, int64_t bytes, Allocator *allocator);

/* The methods of an allocator of host memory, all but one of them c10::Allocator's own. */
AllocatorMethods host_allocator_methods(DataPtr (*allocate)(Allocator *, size_t bytes));
