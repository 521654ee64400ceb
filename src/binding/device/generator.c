/* An npu generator wraps one of the backing device's, so that drawing on npu leaves the CPU's and CUDA's alone.
 *
 * On Ascend, as on CUDA, its state is a seed and an offset, which kernel libraries read and advance. The CPU's Mersenne
 * Twister has no offset. Where the program asks for one we count it, and seed the Twister from the two for every draw.
 */
#include "npu.h"

enum { OFFSET_STEP = 4, DTYPE_UINT8 = 0 };

typedef struct {
    uint64_t seed, offset;
} Position;

typedef struct {
    Generator base;
    Generator *backed;
    bool has_position; /* otherwise the state is the backing's own */
    Position position;
} NpuGenerator;

Generator *default_generators[MAX_DEVICES];

static NpuGenerator *own(Generator *npu) { return (NpuGenerator *)npu; }

#define BACKED(npu, method, ...)                                                                                       \
    ((const GeneratorMethods *)own(npu)->backed->counted.methods)->method(own(npu)->backed, ##__VA_ARGS__)

static void start_at(Generator *self, uint64_t seed) {
    own(self)->has_position = backing.counts_offsets;
    own(self)->position = (Position){seed, 0};
}

/* The Twister reads 32 bits of its seed. Under one seed, 2^32 draws in a row all get different ones. */
static uint64_t twister_seed(Position position) {
    const uint64_t golden = UINT64_C(0x9E3779B97F4A7C15);
    if (position.offset == 0) return position.seed;
    uint64_t mixed = (position.seed ^ position.seed >> 32) * golden;
    return ((mixed ^ mixed >> 32) + position.offset / OFFSET_STEP) * golden;
}

Generator *const *generator_for_draw(Generator *npu) {
    NpuGenerator *self = own(npu);
    pthread_mutex_lock(&npu->mutex);
    if (self->has_position) {
        /* While another thread draws, the order of the numbers is open anyway, and this draw follows on from that. */
        if (pthread_mutex_trylock(&self->backed->mutex) == 0) {
            BACKED(npu, set_seed, twister_seed(self->position));
            pthread_mutex_unlock(&self->backed->mutex);
        }
        self->position.offset += OFFSET_STEP;
    }
    pthread_mutex_unlock(&npu->mutex);
    return &self->backed;
}

static uint64_t seed(Generator *self) {
    return own(self)->has_position ? own(self)->position.seed : BACKED(self, seed);
}

static void set_seed(Generator *self, uint64_t seed) {
    BACKED(self, set_seed, seed);
    start_at(self, seed);
}

static uint64_t reseed(Generator *self) {
    uint64_t seed = BACKED(self, reseed);
    start_at(self, seed);
    return seed;
}

static uint64_t offset(Generator *self) {
    return backing.type == DEVICE_CPU ? own(self)->position.offset : BACKED(self, offset);
}

static void check_offset(uint64_t offset) {
    if (offset % OFFSET_STEP) throw_error("offset must be a multiple of %d", OFFSET_STEP);
}

/* PyTorch pickles an offset for every device but the CPU, so one of 0 must leave a plain Twister alone. */
static void set_offset(Generator *self, uint64_t offset) {
    check_offset(offset);
    if (backing.type != DEVICE_CPU) {
        BACKED(self, set_offset, offset);
    } else if (offset || own(self)->has_position) {
        own(self)->position = (Position){seed(self), offset};
        own(self)->has_position = true;
    }
}

static bool holds_position(const Tensor *state) {
    const TensorFields *fields = fields_of(state);
    return fields->dtype == DTYPE_UINT8 && fields->device.type == DEVICE_CPU && fields->rank == 1 &&
           fields->element_count == sizeof(Position) && strides_of(fields).values[0] == 1 && state->storage &&
           state->storage->memory.data && state->storage->bytes >= fields->offset + fields->element_count;
}

static void set_state(Generator *self, const Tensor *state) {
    Position position = {0};
    bool has_position = backing.type == DEVICE_CPU && holds_position(state);
    if (has_position) {
        memcpy(&position, (const char *)state->storage->memory.data + fields_of(state)->offset, sizeof position);
        check_offset(position.offset);
    } else {
        BACKED(self, set_state, state);
    }
    own(self)->position = position;
    own(self)->has_position = has_position;
}

static void **state_into(void **result, Generator *self) {
    Tensor *state = *result = BACKED(self, state).object;
    if (!own(self)->has_position) return result;
    /* The Twister's state is a new tensor of bytes, and longer than ours. */
    const int64_t length = sizeof(Position), stride = 1;
    memcpy(state->storage->memory.data, &own(self)->position, sizeof(Position));
    libtorch.set_geometry(state, (Integers){&length, 1}, (Integers){&stride, 1}, &(OptionalInteger){0, true});
    state->storage->bytes = length;
    return result;
}
RETURNS_SMART_POINTER(state);

static void destroy(Counted *self) { release(own((Generator *)self)->backed); }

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
    Generator *backed = BACKED(self, clone);
    backed->counted.counts = SOLE_OWNER;
    Generator *clone = wrap(backed, self->device);
    own(clone)->has_position = own(self)->has_position;
    own(clone)->position = own(self)->position;
    return clone;
}

Generator *new_npu_generator(Device npu) {
    const uint64_t default_seed = UINT64_C(67280421310721); /* what every new torch.Generator starts from */
    Returned backed = backing.gpu_hooks
                          ? backing.gpu_hooks->methods->new_generator(backing.gpu_hooks, backing_device(npu).index)
                          : libtorch.new_cpu_generator(default_seed);
    Generator *self = wrap(backed.object, npu);
    self->counted.counts = SOLE_OWNER;
    start_at(self, default_seed);
    return self;
}

static Generator *const *(*default_gpu_generator)(int8_t index);

/* A kernel asks for the default generator even if it was given another. */
static Generator *const *drawing_generator(void) {
    Generator *npu = default_generators[result_device];
    return kernel_has_generator ? &own(npu)->backed : generator_for_draw(npu);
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
