/* Lays tiles out in scratch memory, reusing the space of those that are no longer needed. */
#include "compiler/target/cpu/lower/lowering.h"

/* The slack lets a vector that starts inside a buffer be read and written whole. */
enum { LINE_BYTES = 64, SLACK_BYTES = 64, ALIASING_ROW_BYTES = 512 };

static size_t whole_lines(size_t bytes) { return (bytes + LINE_BYTES - 1) / LINE_BYTES * LINE_BYTES; }

static int32_t padded_row(const Type *type, int32_t length) {
    size_t size = (size_t)type_size(type), bytes = size * (size_t)length;
    if (bytes < LINE_BYTES || length == type->count) return length;
    /* Otherwise a column would fall into a few cache sets. */
    bytes = whole_lines(bytes) + (whole_lines(bytes) % ALIASING_ROW_BYTES ? 0 : LINE_BYTES);
    return (int32_t)(bytes / size);
}

static void place(Lowering *lowering, Buffer *buffer) {
    for (Buffer **link = &lowering->allocated; *link;) {
        Buffer *other = *link;
        if (other->live_until < lowering->position) {
            *link = other->next;
            continue;
        }
        link = &other->next;
        if (other->live_until < buffer->live_from || other->live_from > buffer->live_until) continue;
        if (other->offset >= buffer->offset + buffer->bytes) break;
        if (other->offset + other->bytes > buffer->offset) buffer->offset = other->offset + other->bytes;
    }
    Buffer **link = &lowering->allocated;
    while (*link && (*link)->offset < buffer->offset) link = &(*link)->next;
    buffer->next = *link;
    *link = buffer;
    if (buffer->offset + buffer->bytes > lowering->scratch_bytes)
        lowering->scratch_bytes = buffer->offset + buffer->bytes;
}

const Buffer *new_buffer(Lowering *lowering, const Type *type, int inner_axis, Value live_from, Value live_until) {
    Buffer *buffer = ARENA_NEW(&lowering->out->context->arena, Buffer, 1);
    *buffer = (Buffer){type, inner_axis, .live_from = live_from, .live_until = live_until};
    int32_t stride = type->rank ? padded_row(type, type->shape[inner_axis]) : 1;
    buffer->strides[inner_axis] = 1;
    for (int axis = type->rank - 1; axis >= 0; axis--) {
        if (axis == inner_axis) continue;
        buffer->strides[axis] = stride;
        stride *= type->shape[axis];
    }
    buffer->bytes = whole_lines((size_t)stride * (size_t)type_size(type)) + SLACK_BYTES;
    place(lowering, buffer);
    return buffer;
}

const Buffer *temporary_buffer(Lowering *lowering, const Type *type, int inner_axis) {
    return new_buffer(lowering, type, inner_axis, lowering->position, lowering->position);
}

/* A bool is kept as a byte. */
static const Type *stored_type(const Function *out, const Buffer *buffer) {
    return type_is_bool(buffer->type) ? ir_scalar_type(out, LL_I8) : ir_element_type(out, buffer->type);
}

Value buffer_address(Lowering *lowering, const Buffer *buffer, const Value *index) {
    Function *out = lowering->out;
    const Type *element = stored_type(out, buffer);
    Value address = IR(out, OP_SCRATCH, .type = ir_type(out, element->dtype, element->pointer_depth + 1, 0, NULL),
                       .imm = {(int64_t)buffer->offset});
    for (int step = 0; step < buffer->type->rank; step++) {
        int axis = (buffer->inner_axis + 1 + step) % buffer->type->rank; /* the inner one last: the rest is a row's */
        Value offset = ir_binary(out, OP_MUL, ir_cast(out, index[axis], LL_I64), ir_i64(out, buffer->strides[axis]));
        address = ir_binary(out, OP_ADDPTR, address, offset);
    }
    return address;
}

Value buffer_read(Lowering *lowering, const Buffer *buffer, const Value *index) {
    Function *out = lowering->out;
    Value address = buffer_address(lowering, buffer, index);
    Value element = IR(out, OP_LOAD, OPERANDS(address, ir_bool(out, true), ir_int(out, stored_type(out, buffer), 0)));
    return type_is_bool(buffer->type) ? ir_cast(out, element, LL_BOOL) : element;
}

void buffer_write(Lowering *lowering, const Buffer *buffer, const Value *index, Value element) {
    Function *out = lowering->out;
    if (type_is_bool(buffer->type)) element = ir_cast(out, element, LL_I8);
    Value address = buffer_address(lowering, buffer, index), mask = ir_bool(out, true);
    /* `x = where(c, y, x)` writes only where c holds, so updating a slice of a variable skips its other rows. */
    const Inst *choice = ir_inst(out, element);
    const Inst *otherwise = ir_inst(out, choice->op == OP_SELECT ? choice->operands[2] : 0);
    bool read_in_this_step = ir_inst(out, out->region)->op == OP_LANES && otherwise->region == out->region;
    if (read_in_this_step && otherwise->op == OP_LOAD && otherwise->operands[0] == address) {
        mask = choice->operands[0];
        element = choice->operands[1];
    }
    IR(out, OP_STORE, OPERANDS(address, mask, element));
}
