#include "compiler/cpu/routines.h"
#include "compiler/cpu/vector/vectors.h"
#include "compiler/ir/numbers.h"

/* Interleaves the low or the high halves of two vectors. */
static const char *zip(const Vectors *vectors, const char *type, int round, int first, int second, bool high) {
    Text order = {vectors->emitter->arena};
    for (int lane = 0; lane < vectors->lanes; lane++)
        text_printf(&order, ", %d", lane / 2 + lane % 2 * vectors->lanes + high * vectors->lanes / 2);
    return VSAY("SHUFFLE(%s, r%d_%d, r%d_%d%s)", type, round, first, round, second, text_string(&order));
}

/* Squares of 16-byte rows, since no processor pays extra to shuffle within those. Zipping the first half of the rows
 * with the second, once for each bit of the side, transposes a square. The last square may overlap the one before. */
const char *define_transpose(Emitter *emitter, const Inst *call) {
    int size = type_pointee_size(ir_type_of(emitter->function, call->operands[0])), side = 16 / size, round = 0;
    const char *name = arena_printf(emitter->arena, "transpose%d", size);
    if (!emitter_needs(emitter, name)) return name;
    const Vectors *vectors = &(Vectors){emitter, LL_ISA_PORTABLE, side};
    const char *type = vector_type(vectors, integer_dtype(size, true));
    Text *text = &emitter->helpers;
    text_printf(text, "static void %s(i%d *from, i%d *to, i64 from_stride, i64 to_stride, i64 rows, i64 columns) {\n",
                name, 8 * size, 8 * size);
    text_printf(text,
                "  for (i64 row = 0; row < rows; row += %d) for (i64 column = 0; column < columns; column += %d) {\n",
                side, side);
    text_printf(text,
                "    i64 i = row < rows - %d ? row : rows - %d, j = column < columns - %d ? column : columns - %d;\n",
                side, side, side, side);
    for (int row = 0; row < side; row++)
        text_printf(text, "    %s r0_%d = *(%s *)(from + (i + %d) * from_stride + j);\n", type, row, type, row);
    for (; 1 << round < side; round++)
        for (int row = 0; row < side; row++)
            text_printf(text, "    %s r%d_%d = %s;\n", type, round + 1, row,
                        zip(vectors, type, round, row / 2, row / 2 + side / 2, row % 2));
    for (int row = 0; row < side; row++)
        text_printf(text, "    *(%s *)(to + (j + %d) * to_stride + i) = r%d_%d;\n", type, row, round, row);
    text_printf(text, "  }\n}\n");
    return name;
}
