/* Zipping the first half of a square's rows with the second, once for each bit of the side, transposes it. The squares
 * have 16-byte rows, since no processor pays extra to shuffle within those, and a wider vector holds two, one above the
 * other. AVX-512 takes whole cache lines of wide elements instead, which keeps more of them in flight. The last squares
 * may overlap those before them. */
#include "compiler/target/cpu/routines/routines.h"

enum { FROM, TO, FROM_STRIDE, TO_STRIDE, ROWS, COLUMNS };

/* Interleaves the low or the high halves of each square's rows. */
static Value zip(Function *code, Value first, Value second, int side, bool high) {
    int32_t order[MAX_LANES], lanes = ir_type_of(code, first)->count;
    for (int lane = 0; lane < lanes; lane++)
        order[lane] = lane / side * side + lane % side / 2 + lane % 2 * lanes + high * side / 2;
    return IR(code, OP_SHUFFLE, OPERANDS(first, second), .list = order);
}

static Value open_squares(Function *code, int length, int step) {
    return ir_with_int(code, OP_MIN, open_range(code, 0, length, step), length - step);
}

void write_transpose(Routine *routine) {
    Function *code = routine->code;
    const Value *at = routine->at;
    ll_isa isa = code->context->target.isa;
    int size = type_pointee_size(routine->types[FROM]), rows = routine->numbers[ROWS],
        columns = routine->numbers[COLUMNS];
    bool by_lines = transposes_by_lines(isa, size, rows, columns);
    int side = by_lines ? machine_of(code)->vector_bytes / size : transposed_side(size);
    bool stacked = !by_lines && isa != LL_ISA_PORTABLE && rows >= 2 * side;
    ll_dtype dtype = integer_dtype(size, true);
    /* Whole lines are read once in any order, so the target, which may be a tensor, is then written along its rows. */
    Value column = by_lines ? open_squares(code, columns, side) : 0, row = open_squares(code, rows, side << stacked);
    if (!by_lines) column = open_squares(code, columns, side);
    Value source = advanced_by(code, advanced(code, at[FROM], row, at[FROM_STRIDE]), column, size);
    Value target = advanced_by(code, advanced(code, at[TO], column, at[TO_STRIDE]), row, size);
    Value rounds[2][MAX_LANES], *lines = rounds[0];
    for (int line = 0; line < side; line++, source = ir_binary(code, OP_ADDPTR, source, at[FROM_STRIDE])) {
        lines[line] = load_whole(code, source, ir_vector_type(code, dtype, side));
        if (!stacked) continue;
        Value below = advanced_by(code, source, at[FROM_STRIDE], side);
        lines[line] = IR(code, OP_X86_LOAD_HIGH, ir_vector_type(code, dtype, 2 * side), OPERANDS(lines[line], below));
    }
    for (int round = 1; 1 << round <= side; lines = rounds[round++ % 2])
        for (int line = 0; line < side; line++)
            rounds[round % 2][line] = zip(code, lines[line / 2], lines[line / 2 + side / 2], side, line % 2);
    for (int line = 0; line < side; line++)
        store_whole(code, advanced_by(code, target, at[TO_STRIDE], line), lines[line]);
}
