/* A model of how Ascend's compiler fills the unified buffer, drawn from its documentation and its users' reports:
 * - addresses and masks become transfers, and take no room;
 * - what passes straight between memory and `dot` stays in the cube core's own buffers;
 * - an element-wise result takes the place of an operand that nothing needs afterwards. */
#include "compiler/passes/check/probing.h"

enum { ROW_BYTES = 32, MIXED_ROW_BYTES = 512 };
enum { FOR_ADDRESS = 1, FOR_CUBE = 2, FOR_STORE = 4, FOR_VECTOR = 8 };

typedef struct {
    unsigned demand;
    bool from_cube;
    Value last_use;
    Value assigned_to; /* a variable */
    Value buffer;      /* the value that names the memory it is in, or 0 */
    /* Of a value that names a buffer: */
    Value first, last;
    int64_t bytes;
    bool is_transferred;
} Tile;

typedef struct {
    const Function *function;
    Tile *tiles;
    BufferRules rules;
} Model;

static bool is_renaming(Op op) { return op == OP_BROADCAST || op == OP_RESHAPE || op == OP_BITCAST || op == OP_GET; }

static unsigned demand_on(const Model *model, Value user, uint32_t slot) {
    const Inst *inst = ir_inst(model->function, user);
    const Tile *tile = &model->tiles[user];
    if (is_access(inst->op))
        return slot < 2 - (inst->op == OP_CAS) ? FOR_ADDRESS : inst->op == OP_LOAD ? FOR_VECTOR : FOR_STORE;
    if (inst->op == OP_DOT) return FOR_CUBE;
    if (inst->op == OP_SET) return model->tiles[inst->operands[0]].demand;
    bool on_cube = inst->op == OP_PERMUTE ? tile->demand == FOR_CUBE : inst->op == OP_CAST && tile->from_cube;
    bool computes_address = tile->demand == FOR_ADDRESS && (op_is(inst->op, MAP) || inst->op == OP_PERMUTE);
    return is_renaming(inst->op) || on_cube || computes_address || (!tile->demand && op_is(inst->op, MAP))
               ? tile->demand
               : FOR_VECTOR;
}

static void find_demands(const Model *model) {
    const Function *function = model->function;
    Tile *tiles = model->tiles;
    for (int sweep = 0; sweep < 2; sweep++)
        for (Value value = 1; value < function->count; value++) {
            const Inst *inst = ir_inst(function, value);
            if (inst->op == OP_SET) tiles[inst->operands[0]].from_cube |= tiles[inst->operands[1]].from_cube;
            tiles[value].from_cube |= inst->op == OP_DOT || ((is_renaming(inst->op) || inst->op == OP_CAST) &&
                                                             tiles[inst->operands[0]].from_cube);
        }
    for (bool changed = true; changed;) {
        changed = false;
        for (Value value = function->count; value-- > 1;) {
            const Inst *inst = ir_inst(function, value);
            for (uint32_t slot = inst->op == OP_SET; slot < inst->operand_count; slot++) {
                unsigned demand = demand_on(model, value, slot), *held = &tiles[inst->operands[slot]].demand;
                changed |= (demand & ~*held) != 0;
                *held |= demand;
            }
        }
    }
}

static bool takes_room(const Model *model, Value value) {
    const Inst *inst = ir_inst(model->function, value);
    const Tile *tile = &model->tiles[value];
    if (!inst->type || inst->type->count == 1 || inst->type->pointer_depth) return false;
    if (ir_splat_source(model->function, value)) return tile->demand & FOR_STORE && !tile->assigned_to;
    if (is_renaming(inst->op)) return inst->op == OP_BROADCAST && tile->demand & FOR_STORE;
    if (tile->from_cube) return tile->demand & FOR_VECTOR;
    if (inst->op == OP_LOAD || inst->op == OP_PERMUTE)
        return tile->demand & ~(FOR_CUBE | (inst->op == OP_PERMUTE ? FOR_ADDRESS : 0));
    bool is_arithmetic = op_is(inst->op, MAP) || inst->op == OP_IOTA || inst->op == OP_VAR;
    return tile->demand & ~(is_arithmetic ? FOR_ADDRESS : 0);
}

static int64_t padded_bytes(const Type *type, int64_t row_multiple) {
    int last = type->rank - 1;
    while (last > 0 && type->shape[last] == 1) last--;
    int64_t length = type->shape[last], row = type_is_bool(type) ? (length + 7) / 8 : length * type_size(type);
    return (row + row_multiple - 1) / row_multiple * row_multiple * (type->count / length);
}

static void find_last_uses(const Model *model) {
    const Function *function = model->function;
    for (Value value = function->count; value-- > 1;) {
        const Inst *inst = ir_inst(function, value);
        Tile *tile = &model->tiles[value];
        if (inst->op == OP_SET) model->tiles[inst->operands[1]].assigned_to = inst->operands[0];
        /* What takes no room is worked out where it is used. */
        bool is_deferred =
            (is_renaming(inst->op) || op_is(inst->op, MAP)) && inst->type->count > 1 && !takes_room(model, value);
        for (uint32_t slot = 0; slot < inst->operand_count; slot++) {
            Value *last = &model->tiles[inst->operands[slot]].last_use;
            Value until =
                ir_last_read(function, inst->operands[slot], is_deferred && tile->last_use ? tile->last_use : value);
            if (until > *last) *last = until;
        }
    }
}

static Value buffer_for(const Model *model, Value value, int64_t bytes) {
    const Inst *inst = ir_inst(model->function, value);
    const Tile *tiles = model->tiles;
    if (tiles[value].assigned_to && tiles[tiles[value].assigned_to].buffer && tiles[value].assigned_to < value)
        return tiles[value].assigned_to;
    for (uint32_t slot = 0; op_is(inst->op, MAP) && slot < inst->operand_count; slot++) {
        Value buffer = tiles[inst->operands[slot]].buffer;
        bool is_free = buffer && (tiles[buffer].last <= value || (ir_inst(model->function, buffer)->op == OP_VAR &&
                                                                  tiles[inst->operands[slot]].last_use == value));
        if (is_free && tiles[buffer].bytes >= bytes) return buffer;
    }
    return value;
}

static void assign_buffers(const Model *model) {
    const Function *function = model->function;
    Tile *tiles = model->tiles;
    for (Value value = 1; value < function->count; value++) {
        const Inst *inst = ir_inst(function, value);
        Tile *tile = &tiles[value];
        if (is_access(inst->op) && inst->op != OP_LOAD) tiles[tiles[inst->operands[2]].buffer].is_transferred = true;
        if (!takes_room(model, value)) {
            if (is_renaming(inst->op)) tile->buffer = tiles[inst->operands[0]].buffer;
            continue;
        }
        bool meets_cube = tile->from_cube || tile->demand & FOR_CUBE;
        int64_t bytes = padded_bytes(inst->type, meets_cube ? MIXED_ROW_BYTES : ROW_BYTES);
        tile->buffer = buffer_for(model, value, bytes);
        Tile *buffer = &tiles[tile->buffer];
        if (buffer == tile) buffer->first = buffer->last = value;
        if (bytes > buffer->bytes) buffer->bytes = bytes;
        if (tile->last_use > buffer->last) buffer->last = tile->last_use;
        buffer->is_transferred |= inst->op == OP_LOAD;
    }
}

/* A line that loads several times in one region was unrolled. Each trip keeps its tile, as widened, to the last. */
static void hold_unrolled(const Model *model) {
    const Function *function = model->function;
    for (Value value = 1; value < function->count; value++) {
        const Inst *inst = ir_inst(function, value);
        bool widens = inst->op == OP_CAST && ir_inst(function, inst->operands[0])->op == OP_LOAD &&
                      model->tiles[value].buffer == value;
        if (widens) model->tiles[inst->operands[0]].last = model->tiles[inst->operands[0]].last_use;
        if (!model->tiles[value].bytes || (inst->op != OP_LOAD && !widens)) continue;
        for (Value later = function->count; --later > model->tiles[value].last;) {
            const Inst *other = ir_inst(function, later);
            if (other->op == inst->op && other->site == inst->site && other->region == inst->region)
                model->tiles[value].last = later;
        }
    }
}

static int copies_of(const Model *model, const Tile *buffer) {
    return 1 + (model->rules.multibuffers && buffer->is_transferred);
}

BufferPeak estimate_buffer(const Function *function, BufferRules rules) {
    Arena *arena = &function->context->arena;
    function =
        remove_dead_values(add_inside_dots(remove_dead_values(simplify_variables(remove_dead_values(function)))));
    Model model = {function, ARENA_NEW(arena, Tile, function->count), rules};
    find_demands(&model);
    find_last_uses(&model);
    assign_buffers(&model);
    if (rules.holds_unrolled) hold_unrolled(&model);
    int64_t *change = ARENA_NEW(arena, int64_t, function->count + 1), held = 0;
    for (Value value = 1; value < function->count; value++) {
        const Tile *buffer = &model.tiles[value];
        change[buffer->first] += buffer->bytes * copies_of(&model, buffer);
        change[buffer->last + 1] -= buffer->bytes * copies_of(&model, buffer);
    }
    BufferPeak peak = {0};
    Value at = 0;
    for (Value value = 1; value < function->count; value++)
        if ((held += change[value]) > peak.bytes) {
            peak = (BufferPeak){held, ir_inst(function, value)->site};
            at = value;
        }
    HeldTile *listed = ARENA_NEW(arena, HeldTile, function->count);
    for (Value value = 1; value <= at; value++) {
        const Tile *buffer = &model.tiles[value];
        if (buffer->bytes && buffer->last >= at)
            listed[peak.tile_count++] = (HeldTile){ir_inst(function, value)->site, ir_type_of(function, value),
                                                   buffer->bytes, copies_of(&model, buffer)};
    }
    peak.tiles = listed;
    return peak;
}
