#include "compiler/passes/sort_keys.h"
#include "compiler/target/cpu/routines/routines.h"

static Value element_of(Function *code, Value row, Value index, Value exists) {
    Value zero = ir_int(code, ir_scalar_type(code, ir_type_of(code, row)->dtype), 0);
    return IR(code, OP_LOAD, OPERANDS(ir_binary(code, OP_ADDPTR, row, index), exists, zero));
}

static void put(Function *code, Value row, Value index, Value element) {
    IR(code, OP_STORE, OPERANDS(ir_binary(code, OP_ADDPTR, row, index), ir_bool(code, true), element));
}

/* Merges runs of doubling length between the row and its spare. */
void write_merge_sort(Routine *routine) {
    Function *code = routine->code;
    Value row = ir_bitcast_to(code, routine->at[0], routine->types[0]),
          spare = ir_bitcast_to(code, routine->at[1], routine->types[0]);
    int length = routine->numbers[2], levels = length > 1 ? 32 - __builtin_clz((unsigned)length - 1) : 0;
    Value region = code->region, one = ir_i64(code, 1), yes = ir_bool(code, true),
          level = open_range(code, 0, levels, 1);
    Value width = ir_binary(code, OP_SHL, one, level), is_odd = ir_cast(code, ir_and(code, level, one), LL_BOOL);
    Value from = ir_select(code, is_odd, spare, row), to = ir_select(code, is_odd, row, spare);
    Value start = IR(code, OP_STEPS, OPERANDS(ir_i64(code, 0), routine->at[2], ir_with_int(code, OP_MUL, width, 2)));
    Value middle = ir_with_int(code, OP_MIN, ir_binary(code, OP_ADD, start, width), length);
    Value end = ir_with_int(code, OP_MIN, ir_binary(code, OP_ADD, middle, width), length),
          next = ir_variable(code, start);
    Value place = IR(code, OP_STEPS, OPERANDS(start, end, one)), low = ir_get(code, next);
    Value high = ir_binary(code, OP_ADD, middle, ir_binary(code, OP_SUB, place, low));
    Value has_low = ir_binary(code, OP_LT, low, middle), has_high = ir_binary(code, OP_LT, high, end);
    Value first = element_of(code, from, low, has_low), second = element_of(code, from, high, has_high);
    Value takes_low = ir_and(code, has_low, ir_not(code, ir_and(code, has_high, precedes(code, second, first))));
    put(code, to, place, ir_select(code, takes_low, first, second));
    ir_set(code, next, ir_binary(code, OP_ADD, low, ir_cast(code, takes_low, LL_I64)));
    ir_close_to(code, region);
    Value ends[2] = {open_range(code, 0, (length + 1) / 2, 1)}, elements[2];
    ends[1] = ir_binary(code, OP_SUB, ir_i64(code, length - 1), ends[0]);
    for (int side = 0; side < 2; side++) elements[side] = element_of(code, levels % 2 ? spare : row, ends[side], yes);
    for (int side = 0; side < 2; side++) put(code, row, ends[side], elements[side ^ routine->numbers[3]]);
}

/* Lanes i and i ^ partner put the smaller first; then the same at halving distances from `distance`. */
static Value exchange_lanes(Function *code, Value keys, int partner, int distance) {
    for (; partner; partner = distance, distance /= 2) {
        Value other = merge_lanes(code, keys, keys, 0, partner), low = ir_binary(code, OP_MIN, keys, other);
        keys = merge_lanes(code, low, ir_binary(code, OP_MAX, keys, other),
                           1 << (31 - __builtin_clz((unsigned)partner)), 0);
    }
    return keys;
}

/* For each pair of a row's vectors that are `distance` apart, or mirrored in a block of twice that. */
static void exchange_vectors(Function *code, Value row, const Type *type, int vectors, Value distance, bool mirrored) {
    Value pair = open_range(code, 0, vectors / 2, 1);
    Value low = ir_binary(code, OP_ADD, pair, ir_and(code, pair, ir_unary(code, OP_NEG, distance)));
    Value high =
        mirrored ? ir_binary(code, OP_XOR, low, ir_with_int(code, OP_SUB, ir_with_int(code, OP_MUL, distance, 2), 1))
                 : ir_binary(code, OP_ADD, low, distance);
    low = advanced_by(code, row, low, type_bytes(type)), high = advanced_by(code, row, high, type_bytes(type));
    Value first = load_whole(code, low, type), second = load_whole(code, high, type);
    if (mirrored) second = merge_lanes(code, second, second, 0, type->count - 1);
    store_whole(code, low, ir_binary(code, OP_MIN, first, second));
    second = ir_binary(code, OP_MAX, first, second);
    store_whole(code, high, mirrored ? merge_lanes(code, second, second, 0, type->count - 1) : second);
    IR(code, OP_END);
}

/* A bitonic network. Each merge compares its two halves mirrored, and then pairs at halving distances. */
void write_sorting_network(Routine *routine) {
    Function *code = routine->code;
    int size = type_pointee_size(routine->types[0]), lanes = machine_of(code)->vector_bytes / size;
    int count = routine->numbers[1], length = routine->numbers[2], vectors = length / lanes;
    const Type *type = ir_vector_type(code, routine->types[0]->dtype, lanes);
    Value place = advanced_by(code, routine->at[0], open_range(code, 0, count, lanes), size),
          keys = load_whole(code, place, type);
    for (int block = 2; block <= lanes && block <= length; block *= 2)
        keys = exchange_lanes(code, keys, block - 1, block / 4);
    store_whole(code, place, keys);
    IR(code, OP_END);
    if (vectors < 2) return;
    Value row = advanced_by(code, routine->at[0], open_range(code, 0, count, length), size), one = ir_i64(code, 1);
    Value level = open_range(code, 0, __builtin_ctz((unsigned)vectors), 1), half = ir_binary(code, OP_SHL, one, level);
    exchange_vectors(code, row, type, vectors, half, true);
    Value halvings = IR(code, OP_STEPS, OPERANDS(one, ir_binary(code, OP_ADD, level, one), one));
    exchange_vectors(code, row, type, vectors, ir_binary(code, OP_SHR, half, halvings), false);
    IR(code, OP_END);
    place = advanced_by(code, row, open_range(code, 0, length, lanes), size);
    store_whole(code, place, exchange_lanes(code, load_whole(code, place, type), lanes / 2, lanes / 4));
}
