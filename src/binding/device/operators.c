/* One call of an operator: alias the npu arguments, run the backing's kernel, and label the results. The arguments
 * themselves keep their label throughout, because other threads may be reading them. */
#include "npu.h"

_Thread_local int8_t result_device = -1;
_Thread_local bool kernel_has_generator;

enum { INLINE_PAIRS = 16 };

/* An argument and what the kernel gets in its place, which is the argument itself if that is not on npu.
 * For PAIR_LIST and PAIR_ITEM, see swap_list(). The pair holds a reference to each. */
typedef struct {
    enum { PAIR_TENSOR, PAIR_STORAGE, PAIR_LIST, PAIR_ITEM } kind;
    void *given, *passed;
} Pair;

typedef struct {
    const Operator *entry;
    Pair *pairs;
    size_t count, capacity;
    uint32_t *table; /* past INLINE_PAIRS: open addressing over both sides of the pairs; an entry is its index + 1 */
    Device device;   /* of the npu arguments */
    Device stranger; /* of an argument that may not be mixed with them */
    Device target;   /* what a `device` argument asks for */
    bool has_device, has_stranger, has_target, has_generator;
    int8_t outer_result_device;
    bool outer_has_generator;
    Pair inline_pairs[INLINE_PAIRS];
} Call;

static size_t table_size(const Call *call) { return 4 * call->capacity; }

static size_t first_slot(const Call *call, const void *object) {
    return (((uintptr_t)object * UINT64_C(0x9E3779B97F4A7C15)) >> 32) & (table_size(call) - 1);
}

static bool pairs_with(const Pair *pair, const void *object) {
    return pair->kind <= PAIR_STORAGE && (pair->given == object || pair->passed == object);
}

static Pair *find_pair(Call *call, const void *object) {
    if (!call->table) {
        for (size_t index = 0; index < call->count; index++)
            if (pairs_with(&call->pairs[index], object)) return &call->pairs[index];
        return NULL;
    }
    for (size_t slot = first_slot(call, object); call->table[slot]; slot = (slot + 1) & (table_size(call) - 1))
        if (pairs_with(&call->pairs[call->table[slot] - 1], object)) return &call->pairs[call->table[slot] - 1];
    return NULL;
}

static void index_pair(Call *call, size_t index) {
    const Pair *pair = &call->pairs[index];
    if (pair->kind > PAIR_STORAGE) return;
    const void *sides[] = {pair->given, pair->passed};
    for (int side = 0; side < 2; side++) {
        size_t slot = first_slot(call, sides[side]);
        while (call->table[slot]) slot = (slot + 1) & (table_size(call) - 1);
        call->table[slot] = (uint32_t)index + 1;
    }
}

/* An optimiser passes thousands of tensors in one call. */
static void grow(Call *call) {
    size_t capacity = 8 * call->capacity;
    Pair *pairs = calloc(capacity, sizeof *pairs + 4 * sizeof *call->table);
    if (!pairs) throw_error("out of memory in %s", call->entry->name.name.text);
    memcpy(pairs, call->pairs, call->count * sizeof *pairs);
    if (call->pairs != call->inline_pairs) free(call->pairs);
    call->pairs = pairs;
    call->capacity = capacity;
    call->table = (uint32_t *)(pairs + capacity);
    for (size_t index = 0; index < call->count; index++) index_pair(call, index);
}

/* Takes over the pair's references. Returns what is passed. */
static void *add_pair(Call *call, Pair pair) {
    if (call->count == call->capacity) grow(call);
    call->pairs[call->count++] = pair;
    if (call->table) index_pair(call, call->count - 1);
    return pair.passed;
}

/* ---- Arguments ---- */

static void note_device(Call *call, Device device, bool may_differ) {
    bool first = device.type == DEVICE_NPU && !call->has_device;
    if (first) {
        call->device = npu_device(device.index);
        call->has_device = true;
    } else if (!may_differ && (device.type != DEVICE_NPU || npu_device(device.index).index != call->device.index)) {
        call->stranger = device;
        call->has_stranger = true;
    }
}

static Storage *storage_to_pass(Call *call, Storage *given) {
    Pair *known = find_pair(call, given);
    return known ? known->passed : add_pair(call, (Pair){PAIR_STORAGE, retain(given), backing_storage(given)});
}

static Tensor *tensor_to_pass(Call *call, Tensor *given, bool may_differ) {
    const TensorFields *fields = fields_of(given);
    bool host_scalar = fields->device.type == DEVICE_CPU && fields->rank == 0;
    note_device(call, fields->device, may_differ || host_scalar);
    Pair *known = find_pair(call, given);
    if (known) return known->passed;
    if (fields->device.type != DEVICE_NPU) return add_pair(call, (Pair){PAIR_TENSOR, retain(given), retain(given)});
    if (!given->storage || given->storage->memory.device.type != DEVICE_NPU)
        throw_error("%s was given an npu tensor that has no npu memory", call->entry->name.name.text);
    Tensor *alias = new_alias(given, retain(storage_to_pass(call, given->storage)));
    return add_pair(call, (Pair){PAIR_TENSOR, retain(given), alias});
}

static bool is_defined_tensor(const Value *value) {
    return value->tag == TAG_TENSOR && value->tensor != libtorch.undefined_tensor;
}

static void replace(Value *value, void *owned) {
    void *previous = value->object;
    value->object = owned;
    release(previous);
}

/* The caller may share the list, so finish() puts its items back: a PAIR_LIST keeps it alive, and a PAIR_ITEM holds
 * an item and, without owning it, its place. */
static void swap_list(Call *call, List *list, bool may_differ) {
    bool kept = false;
    for (Value *item = list->items.begin; item < list->items.end; item++) {
        if (!is_defined_tensor(item)) continue;
        if (!kept) add_pair(call, (Pair){PAIR_LIST, retain(list), NULL});
        kept = true;
        Pair *swapped = find_pair(call, item->tensor);
        if (swapped && swapped->given != item->tensor) return; /* the same list, passed twice */
        Tensor *passed = tensor_to_pass(call, item->tensor, may_differ);
        add_pair(call, (Pair){PAIR_ITEM, item->tensor, item});
        item->tensor = retain(passed);
    }
}

static const char *type_name(int8_t type) {
    return type == DEVICE_NPU ? "npu" : type == DEVICE_CUDA ? "cuda" : type == DEVICE_CPU ? "cpu" : "another device";
}

static void swap_argument(Call *call, Value *argument, bool may_differ) {
    switch (argument->tag) {
    case TAG_TENSOR:
        if (is_defined_tensor(argument)) replace(argument, retain(tensor_to_pass(call, argument->tensor, may_differ)));
        break;
    case TAG_LIST: swap_list(call, argument->list, may_differ); break;
    case TAG_STORAGE:
        if (!argument->storage) break;
        note_device(call, argument->storage->memory.device, may_differ);
        if (argument->storage->memory.device.type == DEVICE_NPU)
            replace(argument, retain(storage_to_pass(call, argument->storage)));
        break;
    case TAG_GENERATOR:
        if (!argument->generator) break;
        if (argument->generator->device.type != DEVICE_NPU)
            throw_error("Expected a 'npu' device type for generator but found '%s'",
                        type_name(argument->generator->device.type));
        call->has_generator = true;
        replace(argument, retain(*generator_for_draw(argument->generator)));
        break;
    case TAG_DEVICE:
        call->has_target = true;
        call->target = argument->device.type == DEVICE_NPU ? npu_device(argument->device.index) : argument->device;
        if (call->target.type == DEVICE_NPU) argument->device = backing_device(call->target);
        break;
    default: break;
    }
}

static void check_devices(const Call *call) {
    const char *name = call->entry->name.name.text;
    if (call->has_generator && !call->has_device && !call->has_target)
        throw_error("Expected a '%s' device type for generator but found 'npu' (in %s)", type_name(call->stranger.type),
                    name);
    if (!call->has_stranger || !call->has_device) return;
    char index[8] = "";
    if (call->stranger.index >= 0) snprintf(index, sizeof index, ":%d", call->stranger.index);
    throw_error(
        "Expected all tensors to be on the same device, but found at least two devices, npu:%d and %s%s! (in %s)",
        call->device.index, type_name(call->stranger.type), index, name);
}

/* ---- Results ---- */

/* A new reference. Results that share memory with an argument, or with each other, share its npu storage. */
static Storage *storage_to_return(Call *call, Storage *backed) {
    Pair *known = find_pair(call, backed);
    if (known) return retain(known->given);
    Storage *npu = npu_storage(backed, call->target);
    add_pair(call, (Pair){PAIR_STORAGE, retain(npu), retain(backed)});
    return npu;
}

static void label_result(Call *call, Value *result) {
    if (result->tag == TAG_LIST)
        for (Value *item = result->list->items.begin; item < result->list->items.end; item++) label_result(call, item);
    if (!is_defined_tensor(result)) return;
    Tensor *tensor = result->tensor;
    Pair *known = find_pair(call, tensor);
    if (known) {
        replace(result, retain(known->given));
        return;
    }
    if (call->target.type != DEVICE_NPU || fields_of(tensor)->device.type != backing.type) return;
    if (!tensor->storage || !(fields_of(tensor)->keys & settings.dense_keys))
        throw_error("%s makes a sparse, nested or quantized tensor; the npu device has only strided tensors",
                    call->entry->name.name.text);
    Storage *storage = storage_to_return(call, tensor->storage);
    if (tensor->counted.counts == SOLE_OWNER && !tensor->autograd)
        relabel(tensor, storage);
    else
        replace(result, new_alias(tensor, storage));
}

static bool same_integers(Integers a, Integers b) {
    return a.count == b.count && memcmp(a.values, b.values, a.count * sizeof *a.values) == 0;
}

/* out=, resize_ and set_ change a tensor's shape or storage. */
static void follow_alias(Call *call, Tensor *given, const Tensor *passed) {
    TensorFields *before = fields_of(given), *after = fields_of(passed);
    Pair *storage = find_pair(call, passed->storage);
    if (!storage || storage->given != given->storage) {
        Storage *previous = given->storage;
        given->storage = storage_to_return(call, passed->storage);
        release(previous);
    }
    if (before->offset != after->offset || !same_integers(sizes_of(before), sizes_of(after)) ||
        !same_integers(strides_of(before), strides_of(after)))
        libtorch.set_geometry(given, sizes_of(after), strides_of(after), &(OptionalInteger){after->offset, true});
}

/* Also runs when the kernel throws, by which time it may have moved an argument's memory. */
static void finish(Call *call) {
    result_device = call->outer_result_device;
    kernel_has_generator = call->outer_has_generator;
    while (call->count > 0) {
        Pair pair = call->pairs[--call->count];
        if (pair.kind == PAIR_ITEM) {
            replace(pair.passed, pair.given);
            continue;
        }
        if (pair.kind == PAIR_STORAGE) follow_backing(pair.given);
        if (pair.passed) release(pair.passed);
        release(pair.given);
    }
    if (call->pairs != call->inline_pairs) free(call->pairs);
}

void call_on_backing(const Kernel *kernel, const OperatorHandle *handle, uint64_t keys, Values *stack,
                     size_t argument_count, uint64_t foreign_arguments) {
    __attribute__((cleanup(finish))) Call call;
    memset(&call, 0, offsetof(Call, inline_pairs));
    call.entry = handle->entry;
    call.pairs = call.inline_pairs;
    call.capacity = INLINE_PAIRS;
    call.outer_result_device = result_device;
    call.outer_has_generator = kernel_has_generator;

    size_t base = (size_t)(stack->end - stack->begin) - argument_count;
    for (size_t index = 0; index < argument_count; index++)
        swap_argument(&call, stack->begin + base + index, index < 64 && (foreign_arguments >> index & 1));
    check_devices(&call);
    if (!call.has_target) call.target = call.has_device ? call.device : npu_device(-1);
    result_device = (int8_t)(call.target.type == DEVICE_NPU ? call.target.index : -1);
    kernel_has_generator = call.has_generator;

    kernel->boxed(kernel->state, handle, keys, stack);

    for (size_t index = 0, count = call.count; index < count; index++) {
        Pair pair = call.pairs[index];
        if (pair.kind == PAIR_TENSOR && pair.given != pair.passed) follow_alias(&call, pair.given, pair.passed);
    }
    for (Value *result = stack->begin + base; result < stack->end; result++) label_result(&call, result);
}
