/* An npu generator wraps one of the backing device's, so that drawing on npu leaves the CPU's and CUDA's alone. */
#include "npu.h"

typedef struct {
    Generator base;
    Generator *backed;
} NpuGenerator;

Generator *default_generators[MAX_DEVICES];

Generator *backing_generator(const Generator *npu) { return ((const NpuGenerator *)npu)->backed; }

static const GeneratorMethods *backed_methods(const Generator *npu) {
    return (const GeneratorMethods *)backing_generator(npu)->counted.methods;
}

static void set_seed(Generator *self, uint64_t seed) { backed_methods(self)->set_seed(backing_generator(self), seed); }

/* The CPU's generator has no offset, yet PyTorch pickles one for every other device. */
static void set_offset(Generator *self, uint64_t offset) {
    if (offset != 0 || backing.type != DEVICE_CPU) backed_methods(self)->set_offset(backing_generator(self), offset);
}

static uint64_t offset(Generator *self) {
    return backing.type == DEVICE_CPU ? 0 : backed_methods(self)->offset(backing_generator(self));
}

static uint64_t seed(Generator *self) { return backed_methods(self)->seed(backing_generator(self)); }

static uint64_t reseed(Generator *self) { return backed_methods(self)->reseed(backing_generator(self)); }

static void set_state(Generator *self, const Tensor *state) {
    backed_methods(self)->set_state(backing_generator(self), state);
}

static void **state_into(void **result, Generator *self) {
    *result = backed_methods(self)->state(backing_generator(self)).object;
    return result;
}
RETURNS_SMART_POINTER(state);

static void destroy(Counted *self) { release(backing_generator((Generator *)self)); }

static void destroy_and_free(Counted *self) {
    destroy(self);
    libtorch.free_object(self);
}

static struct {
    TableHeader header;
    GeneratorMethods methods;
} table;

/* Like C++'s `new`, this leaves the reference count at zero. */
static Generator *wrap(Generator *backed, Device npu) {
    NpuGenerator *self = libtorch.allocate_object(sizeof *self);
    libtorch.construct_generator(&self->base, npu, settings.npu.set);
    self->base.counted.methods = &table.methods.counted;
    self->backed = backed;
    return &self->base;
}

static Generator *clone_generator(Generator *self) {
    Generator *backed = backed_methods(self)->clone(backing_generator(self));
    backed->counted.counts = SOLE_OWNER;
    return wrap(backed, self->device);
}

Generator *new_npu_generator(Device npu) {
    const uint64_t default_seed = UINT64_C(67280421310721); /* what every new torch.Generator starts from */
    Returned backed = backing.gpu_hooks
                          ? backing.gpu_hooks->methods->new_generator(backing.gpu_hooks, backing_device(npu).index)
                          : libtorch.new_cpu_generator(default_seed);
    Generator *self = wrap(backed.object, npu);
    self->counted.counts = SOLE_OWNER;
    return self;
}

static Generator *const *(*default_gpu_generator)(int8_t index);

static Generator *const *drawing_generator(void) {
    return &((NpuGenerator *)default_generators[result_device])->backed;
}

static Generator *const *cpu_generator(void) {
    return result_device < 0 ? libtorch.default_cpu_generator() : drawing_generator();
}

static Generator *const *gpu_generator(int8_t index) {
    return result_device < 0 ? default_gpu_generator(index) : drawing_generator();
}

/* Fused dropout and attention take no generator argument, so it is not enough to pass ours to those that do. */
bool intercept_default_generator(void) {
    table.header = *libtorch.generator_table;
    table.methods = *(const GeneratorMethods *)(libtorch.generator_table + 1);
    table.methods.counted.destroy = destroy;
    table.methods.counted.destroy_and_free = destroy_and_free;
    table.methods.set_seed = set_seed;
    table.methods.set_offset = set_offset;
    table.methods.offset = offset;
    table.methods.seed = seed;
    table.methods.reseed = reseed;
    table.methods.set_state = set_state;
    table.methods.state = (Returned(*)(Generator *))state;
    table.methods.clone = clone_generator;

    if (backing.type == DEVICE_CPU)
        return redirect_calls(libtorch.cpu, "_ZN2at6detail22getDefaultCPUGeneratorEv", (void (*)(void))cpu_generator);
    const char *symbol = "_ZN2at4cuda6detail23getDefaultCUDAGeneratorEa";
    void *library = libtorch_open("libtorch_cuda.so");
    default_gpu_generator = library ? libtorch_symbol(library, symbol) : NULL;
    return default_gpu_generator && redirect_calls(library, symbol, (void (*)(void))gpu_generator);
}
