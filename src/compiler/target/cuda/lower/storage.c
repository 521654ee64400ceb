/* Where kept tiles live: arrays in registers, and buffers in memory. */
#include "compiler/target/cuda/lower/lowering.h"

enum { BANK_ROW_BYTES = 128 };

const Array *new_array(Lowering *lowering, const Type *element, int64_t length, bool packed, int inner) {
    Array *array = ARENA_NEW(lowering->arena, Array, 1);
    const Type *type =
        packed ? ir_vector_type(lowering->code, LL_U32, (int32_t)(length * type_size(element) + 3) / 4)
               : ir_type(lowering->code, element->dtype, element->pointer_depth, 1, &(int32_t){(int32_t)length});
    *array = (Array){IR(lowering->code, OP_VAR, .type = type), element, packed, inner};
    return array;
}

Value array_get(Lowering *lowering, const Array *array, Value slot) {
    return IR(lowering->code, array->packed ? OP_UNPACK : OP_GET_AT, array->element, OPERANDS(array->variable, slot));
}

void array_set(Lowering *lowering, const Array *array, Value slot, Value value) {
    DO(lowering, array->packed ? OP_PACK : OP_SET_AT, array->variable, slot, value);
}

static Value flat_slot(Lowering *lowering, const Layout *layout, const Value *slots, int inner) {
    Value flat = ir_i32(lowering->code, 0);
    for (int axis = 0; axis < layout->rank; axis++)
        if (axis != inner) flat = times_plus(lowering, flat, layout->axes[axis].slots, slots[axis]);
    return inner == NO_AXIS ? flat : times_plus(lowering, flat, layout->axes[inner].slots, slots[inner]);
}

Value sweep_slot(Lowering *lowering, int inner) {
    return flat_slot(lowering, lowering->sweep->layout, lowering->sweep->slots, inner);
}

/* The slot in which this thread holds the element at `index`; 0 unless every thread holds the one that it wants. */
static Value held_slot(Lowering *lowering, const Layout *location, int inner, const Value *index) {
    const Sweep *sweep = lowering->sweep;
    Value slots[IR_MAX_RANK] = {0};
    for (int axis = 0; axis < location->rank; axis++) {
        slots[axis] =
            location->axes[axis].extent == 1 && !location->axes[axis].bit_count ? ir_i32(lowering->code, 0) : 0;
        for (int swept = 0; sweep && swept < sweep->layout->rank && !slots[axis]; swept++)
            if (sweep->index[swept] == index[axis] && axis_equal(&sweep->layout->axes[swept], &location->axes[axis]) &&
                (sweep->unrolled || location->axes[axis].slots == 1))
                slots[axis] = sweep->slots[swept];
        if (!slots[axis]) return 0;
    }
    return flat_slot(lowering, location, slots, inner);
}

static size_t alignment_of(const Type *type) { return type->rank > 1 ? BANK_ROW_BYTES : VECTOR_BYTES; }

size_t tile_bytes(const Type *type) {
    size_t unit = alignment_of(type);
    return ((size_t)type->count * (size_t)type_size(type) + unit - 1) / unit * unit;
}

Buffer *new_tile_buffer(Lowering *lowering, const Type *type) {
    Buffer *buffer = ARENA_NEW(lowering->arena, Buffer, 1);
    Value address = IR(lowering->code, OP_SHARED_BUFFER, ir_type(lowering->code, LL_U8, 1, 0, NULL)); /* placed later */
    lowering->buffer_count++;
    *buffer = (Buffer){address, type, tile_bytes(type), alignment_of(type), type->rank - 1, .older = lowering->buffers};
    return lowering->buffers = buffer;
}

Buffer *new_panel_buffer(Lowering *lowering, const Type *type, Panels panels) {
    Buffer *buffer = new_tile_buffer(lowering, type);
    buffer->bytes = panels_bytes(panels);
    buffer->alignment = PANEL_ALIGNMENT;
    buffer->inner = type->rank - 2 + panels.inner;
    buffer->panels = panels;
    buffer->needs_shared = true;
    return buffer;
}

Buffer *new_flat_buffer(Lowering *lowering, const Type *element, int64_t count) {
    return new_tile_buffer(
        lowering, ir_type(lowering->code, element->dtype, element->pointer_depth, 1, &(int32_t){(int32_t)count}));
}

/* The 16-byte pieces of a panel's row are permuted by the number of the 128 bytes that it lies in. The place within a
 * piece is added last, so that neighbouring accesses can merge. */
static Value panel_offset(Lowering *lowering, const Buffer *buffer, const Value *index) {
    int width = panel_width(buffer->panels);
    Value row = index[buffer->type->rank - 1 - buffer->panels.inner],
          byte = ir_with_int(lowering->code, OP_MUL, index[buffer->inner], type_size(buffer->type));
    Value turn = ir_with_int(lowering->code, OP_MUL, ir_with_int(lowering->code, OP_AND, row, 7), width / 8);
    Value offset =
        ir_with_int(lowering->code, OP_AND, ir_binary(lowering->code, OP_XOR, byte, turn), width - VECTOR_BYTES);
    offset = times_plus(lowering, row, width, offset);
    offset = times_plus(lowering, ir_with_int(lowering->code, OP_AND, byte, -width), buffer->panels.rows, offset);
    if (buffer->type->rank == 3) offset = times_plus(lowering, index[0], matrix_bytes(buffer->panels), offset);
    return ir_binary(lowering->code, OP_ADD, offset, ir_with_int(lowering->code, OP_AND, byte, VECTOR_BYTES - 1));
}

/* Row-major, but the 16-byte pieces of each row trade places, so that reading down a column, by ones or by runs, meets
 * different banks. */
static Value row_major_offset(Lowering *lowering, const Buffer *buffer, const Value *index) {
    const Type *type = buffer->type;
    Function *code = lowering->code;
    Value offset = ir_with_int(code, OP_MUL, flat_index(lowering->code, type, index), type_size(type));
    int32_t row = type->rank ? type->shape[type->rank - 1] * type_size(type) : 0;
    if (type->rank < 2 || row == type->count * type_size(type) || row % VECTOR_BYTES) return offset;
    Value line = ir_with_int(code, OP_SHR, offset, __builtin_ctz(BANK_ROW_BYTES)), start = ir_i32(code, 0);
    if (row % BANK_ROW_BYTES == 0) { /* kept apart, so that most of an unrolled access's offset is a constant */
        line = flat_index(code, ir_without_axis(code, type, type->rank - 1), index);
        offset = ir_with_int(code, OP_MUL, index[type->rank - 1], type_size(type));
        start = times_plus(lowering, line, row, ir_with_int(code, OP_AND, offset, ~(BANK_ROW_BYTES - VECTOR_BYTES)));
        offset = ir_with_int(code, OP_AND, offset, BANK_ROW_BYTES - VECTOR_BYTES);
    }
    Value turn = ir_binary(code, OP_XOR, line, ir_with_int(code, OP_SHR, line, 3));
    turn = ir_with_int(code, OP_MUL, ir_with_int(code, OP_AND, turn, 7), VECTOR_BYTES);
    return ir_binary(code, OP_ADD, start, ir_binary(code, OP_XOR, offset, turn));
}

static Value swizzled_offset(Lowering *lowering, const Buffer *buffer, const Value *index) {
    Value offset = (buffer->panels.rows ? panel_offset : row_major_offset)(lowering, buffer, index);
    return buffer->shift ? ir_binary(lowering->code, OP_ADD, offset, buffer->shift) : offset;
}

/* How many lanes of the sweep's run lie together in the buffer, aligned. */
static int lanes_together(const Lowering *lowering, const Buffer *buffer, const Value *index) {
    const Sweep *sweep = lowering->sweep;
    const Type *type = buffer->type;
    if (!sweep || sweep->inner == NO_AXIS || !type->rank || index[buffer->inner] != sweep->index[sweep->inner])
        return 1;
    for (int axis = 0; axis < type->rank; axis++)
        if (axis != buffer->inner && index[axis] > sweep->lane && !ir_is_constant(lowering->code, index[axis], 0))
            return 1;
    int lanes = VECTOR_BYTES / type_size(type) < sweep->width ? VECTOR_BYTES / type_size(type) : sweep->width;
    bool one_row = type->shape[buffer->inner] == type->count && !buffer->panels.rows;
    return type->shape[buffer->inner] % lanes && !one_row ? 1 : lanes;
}

/* Of the first of the lanes that lie together with the current one. */
static Value piece_offset(Lowering *lowering, const Buffer *buffer, const Value *index, int lanes) {
    if (lanes == 1) return swizzled_offset(lowering, buffer, index);
    Value start[IR_MAX_RANK] = {0};
    for (int axis = 0; axis < buffer->type->rank; axis++) start[axis] = index[axis];
    start[buffer->inner] = ir_binary(lowering->code, OP_ADD, lowering->sweep->run_index,
                                     ir_with_int(lowering->code, OP_AND, lowering->sweep->lane, -lanes));
    return swizzled_offset(lowering, buffer, start);
}

/* Where lanes lie together, the offset shows it, so that their accesses can merge. */
Value buffer_offset(Lowering *lowering, const Buffer *buffer, const Value *index) {
    int lanes = lanes_together(lowering, buffer, index);
    Value offset = piece_offset(lowering, buffer, index, lanes);
    if (lanes == 1) return offset;
    return times_plus(lowering, ir_with_int(lowering->code, OP_AND, lowering->sweep->lane, lanes - 1),
                      type_size(buffer->type), offset);
}

Value buffer_get(Lowering *lowering, Buffer *buffer, const Value *index) {
    note_access(lowering, buffer, false);
    const Type *type = ir_element_type(lowering->code, buffer->type);
    /* NVRTC merges the reads of wider elements, and not those of bytes. */
    int lanes = lanes_together(lowering, buffer, index), words = type_size(type) == 1 ? lanes / 4 : 0;
    Value offset = words ? piece_offset(lowering, buffer, index, lanes) : buffer_offset(lowering, buffer, index);
    offset = ir_select(lowering->code, sweep_valid(lowering), offset, ir_i32(lowering->code, 0));
    if (!words) return IR(lowering->code, OP_READ, type, OPERANDS(buffer->address, offset));
    Value lane = ir_with_int(lowering->code, OP_AND, lowering->sweep->lane, lanes - 1);
    return IR(lowering->code, OP_READ_BYTE, type,
              OPERANDS(buffer->address, offset, lane, ir_i32(lowering->code, words)));
}

void buffer_set(Lowering *lowering, Buffer *buffer, const Value *index, Value condition, Value value) {
    note_access(lowering, buffer, true);
    DO(lowering, OP_WRITE, condition, buffer->address, buffer_offset(lowering, buffer, index), value);
}

void make_location(Lowering *lowering, Value value) {
    const Placement *placement = &lowering->plan->values[value];
    const Inst *inst = ir_inst(lowering->tiles, value);
    Location *location = &lowering->locations[value];
    if (placement->in_registers && inst->type->rank && !location->array)
        location->array = new_array(lowering, element_type(lowering, value), layout_slots(placement->location), false,
                                    inst->type->rank - 1);
    if (!placement->in_memory) return;
    location->buffer = new_tile_buffer(lowering, inst->type);
    location->buffer->is_variable = inst->op == OP_VAR;
}

static Value may_write(Lowering *lowering, const Layout *layout) {
    return ir_and(lowering->code, sweep_valid(lowering), is_owner(lowering, layout_thread_mask(layout)));
}

void write_location(Lowering *lowering, Value value, const Value *index, Value element) {
    const Location *location = &lowering->locations[value];
    if (location->array)
        array_set(lowering, location->array,
                  held_slot(lowering, lowering->plan->values[value].location, location->array->inner, index), element);
    else if (location->buffer)
        buffer_set(lowering, location->buffer, index, may_write(lowering, lowering->plan->values[value].location),
                   element);
    else
        lowering->scalars[value] = element;
}

void spill_run(Lowering *lowering, Buffer *buffer, const Array *array, Value tile) {
    Sweep *sweep = lowering->sweep;
    const Type *type = ir_element_type(lowering->code, buffer->type);
    Value region = lowering->code->region;
    int bytes = sweep->width * type_size(type);
    sweep_lanes(lowering);
    bool whole = bytes >= 4 && sweep->width > 1 && lanes_together(lowering, buffer, sweep->index) == sweep->width;
    const Array *words = whole ? new_array(lowering, type, sweep->width, true, NO_AXIS) : NULL;
    Value held = array ? array_get(lowering, array, sweep->lane) : swept_element(lowering, tile);
    if (ir_type_of(lowering->code, held) != type) held = ir_cast(lowering->code, held, type->dtype);
    if (whole)
        array_set(lowering, words, sweep->lane, held);
    else
        buffer_set(lowering, buffer, sweep->index, may_write(lowering, sweep->layout), held);
    close_to(lowering, region);
    sweep_set_lane(lowering, ir_i32(lowering->code, 0));
    if (!whole) return;
    note_access(lowering, buffer, true);
    DO(lowering, OP_WRITE_WORDS, may_write(lowering, sweep->layout), buffer->address,
       swizzled_offset(lowering, buffer, sweep->index), words->variable, ir_i32(lowering->code, bytes / 4));
}

void spill_tile(Lowering *lowering, Buffer *buffer, Value tile, const Layout *layout) {
    int run = axis_run(&layout->axes[buffer->inner]), widest = VECTOR_BYTES / type_size(buffer->type);
    Sweep sweep;
    begin_step(lowering);
    sweep_begin(lowering, &sweep, layout, buffer->inner, run < widest ? run : widest);
    sweep_axes(lowering, UINT32_MAX);
    spill_run(lowering, buffer, NULL, tile);
    sweep_end(lowering);
}

void finish_location(Lowering *lowering, Value value) {
    const Location *location = &lowering->locations[value];
    if (location->buffer && location->array)
        spill_tile(lowering, location->buffer, value, lowering->plan->values[value].location);
    if (!location->buffer || location->buffer->type->rank) return;
    begin_step(lowering);
    lowering->scalars[value] = buffer_get(lowering, location->buffer, NULL);
}

static Value read_location(Lowering *lowering, Value value, const Value *index) {
    Placement *placement = &lowering->plan->values[value];
    const Location *location = &lowering->locations[value];
    Value slot = location->array ? held_slot(lowering, placement->location, location->array->inner, index) : 0;
    if (slot) return array_get(lowering, location->array, slot);
    if (location->buffer) return buffer_get(lowering, location->buffer, index);
    placement->in_memory = lowering->replan = true;
    return IR(lowering->code, OP_UNKNOWN, element_type(lowering, value));
}

Value location_element(Elements *elements, Value value, const Value *index) {
    Lowering *lowering = (Lowering *)elements;
    const Inst *inst = ir_inst(lowering->tiles, value);
    if (!inst->type->rank) return inst->op == OP_CONST ? 0 : lowering->scalars[value];
    if (value == lowering->assumed) return ir_bool(lowering->code, true);
    if (!lowering->plan->values[value].kept) return 0;
    Value read = read_location(lowering, value, index);
    assume_zeros(&lowering->facts, read, low_zeros(lowering->plan->facts, value));
    return read;
}
