/* Registers the npu device's kernels with PyTorch's dispatcher. They stay for the life of the process. */
#include "npu.h"

#include <dlfcn.h>
#include <link.h>

/* The state of a kernel that was registered for one operator. */
typedef struct {
    Counted counted;
    uint64_t foreign_arguments;
    uint64_t diverted_dtypes; /* a bit for each dtype of the first argument that goes to the substitute */
    OperatorHandle substitute;
} Route;

static size_t argument_bytes; /* the size of one argument in a schema */
static size_t kernel_offset;  /* of the backing's kernel, in an operator's table */

static const DispatchKey *backing_key(void) { return backing.type == DEVICE_CPU ? &settings.cpu : &settings.cuda; }

static bool is_diverted(const Route *route, const Value *first) {
    if (!route->diverted_dtypes || first->tag != TAG_TENSOR) return false;
    uint16_t dtype = fields_of(first->tensor)->dtype;
    return dtype < 64 && (route->diverted_dtypes >> dtype & 1);
}

static void run(Counted *state, const OperatorHandle *handle, uint64_t Py_UNUSED(keys), Values *stack) {
    ensure_started();
    const Route *route = (const Route *)state;
    size_t argument_count = (size_t)(handle->entry->arguments_end - handle->entry->arguments_begin) / argument_bytes;
    if (route && is_diverted(route, stack->end - argument_count)) handle = &route->substitute;
    const Kernel *kernel = (const Kernel *)((const char *)handle->entry + kernel_offset);
    if (!kernel->boxed) libtorch.throw_missing_kernel(handle->entry, backing_key()->number);
    call_on_backing(kernel, handle, backing_key()->set, stack, argument_count, route ? route->foreign_arguments : 0);
}

/* For a callee that copies the text and leaves the original to its caller. */
static OperatorName borrowed_name(const char *name, const char *overload) {
    return (OperatorName){{name, strlen(name)}, {overload, strlen(overload)}};
}

static OperatorHandle find_handle(const char *name, const char *overload) {
    OperatorName wanted = borrowed_name(name, overload);
    OperatorHandle handle = libtorch.find_operator(libtorch.dispatcher(), &wanted);
    if (!handle.found) PyErr_Format(PyExc_RuntimeError, "PyTorch has no operator %s.%s", name, overload);
    return handle;
}

static const Operator *find_operator(const char *name, const char *overload) {
    OperatorHandle handle = find_handle(name, overload);
    return handle.found ? handle.entry : NULL;
}

static String *origin(String *string) {
    *string = (String){string->small, strlen("lowland"), "lowland"};
    return string;
}

static bool register_kernel(const char *name, const char *overload, Kernel kernel) {
    const Operator *entry = find_operator(name, overload);
    if (!entry) return false;
    /* The callee may keep these pointers, so they are the operator's own. It frees them only on deregistration. */
    OperatorName own = borrowed_name(entry->name.name.text, entry->name.overload.text);
    libtorch.register_kernel(libtorch.dispatcher(), &own, (OptionalKey){settings.npu.number, true}, &kernel,
                             (OptionalSignature){0}, &(void *){NULL}, origin(&(String){0}));
    return true;
}

bool install_fallback(void) {
    const Operator *add = find_operator("aten::add", "Tensor");
    if (!add) return false;
    argument_bytes = (size_t)(add->arguments_end - add->arguments_begin) / 3;
    libtorch.register_fallback(libtorch.dispatcher(), settings.npu.number, &(Kernel){.boxed = run},
                               origin(&(String){0}));
    return true;
}

/* Every operator's table has the same shape, so one whose kernel we know shows where the backing's lie. */
bool select_backing_kernels(void) {
    enum { BACKEND_KERNELS_END = 1024 }; /* the first keys of the table are the backends */
    const Operator *known = find_operator("aten::nonzero", "");
    if (!known) return false;
    const Kernel *wanted = libtorch.registered_kernel(known, backing_key()->number);
    for (kernel_offset = sizeof(Operator); kernel_offset < BACKEND_KERNELS_END; kernel_offset += sizeof(void *))
        if (memcmp((const char *)known + kernel_offset, wanted, offsetof(Kernel, tokens)) == 0) return true;
    PyErr_SetString(PyExc_RuntimeError, "this PyTorch lays out its operators in a way that lowland does not know");
    return false;
}

static Counted *lasting_route(Route contents) {
    Route *route = libtorch.allocate_object(sizeof *route);
    *route = contents;
    route->counted = (Counted){NULL, SOLE_OWNER + 1}; /* one reference is never given up */
    return &route->counted;
}

bool route_to_backing(const char *name, const char *overload, uint64_t foreign_arguments) {
    Counted *state = foreign_arguments ? lasting_route((Route){.foreign_arguments = foreign_arguments}) : NULL;
    return register_kernel(name, overload, (Kernel){.state = state, .boxed = run});
}

bool divert_dtypes(const char *name, const char *overload, const char *substitute, uint64_t dtypes) {
    Route route = {.diverted_dtypes = dtypes, .substitute = find_handle(substitute, overload)};
    return route.substitute.found &&
           register_kernel(name, overload, (Kernel){.state = lasting_route(route), .boxed = run});
}

bool share_cpu_kernel(const char *name, const char *overload) {
    const Operator *entry = find_operator(name, overload);
    if (!entry) return false;
    Kernel kernel = *libtorch.registered_kernel(entry, settings.cpu.number);
    kernel.tokens = NULL;
    if (kernel.state) retain(kernel.state);
    return register_kernel(name, overload, kernel);
}

bool share_cpu_attention_choice(void) {
    void **choosers = libtorch_symbol(libtorch.cpu, "_ZN2at6native22_fused_sdp_choice_stubE");
    void *cpu_chooser = libtorch_symbol(
        libtorch.cpu, "_ZN2at6native21_fused_sdp_choice_cppERKNS_6TensorES3_S3_RKSt8optionalIS1_EdbS4_IdEb");
    if (!choosers || !cpu_chooser) return false;
    /* One function a device type. Which types there are depends on the build, but PrivateUse1 comes last. */
    const ElfW(Sym) *symbol = NULL;
    if (dladdr1((void *)choosers, &(Dl_info){0}, (void **)&symbol, RTLD_DL_SYMENT) && symbol)
        choosers[symbol->st_size / sizeof *choosers - 1] = cpu_chooser;
    return true;
}
