/* Zipping the first half of a square's rows with the second, once for each bit of the side, transposes it. The squares
 * have 16-byte rows, since no processor pays extra to shuffle within those, and a wider vector holds two, one above the
 * other. AVX-512 takes whole cache lines of wide elements instead, which keeps more of them in flight. The last squares
 * may overlap those before them. */
#include "compiler/emit/c/routines/routines.h"
#include "compiler/ir/numbers.h"

/* Interleaves the low or the high halves of each square's rows. */
static const char *zip_order(const Vectors *vectors, int side, bool high) {
    Text order = {vectors->emitter->arena};
    for (int lane = 0; lane < vectors->lanes; lane++)
        text_printf(&order, ", %d", lane / side * side + lane % side / 2 + lane % 2 * vectors->lanes + high * side / 2);
    return text_string(&order);
}

void write_transpose(Routine *routine) {
    int size = type_pointee_size(routine_type(routine, 0)), side = transposed_side(size), round = 0;
    bool by_lines =
        transposes_by_lines(routine->target.isa, size, routine_constant(routine, 4), routine_constant(routine, 5));
    if (by_lines) side = isa_vector_bytes(LL_ISA_AVX512) / size;
    bool stacked =
        !by_lines && routine->target.isa != LL_ISA_PORTABLE && routine_constant(routine, 4) >= 2 * (int64_t)side;
    const Vectors *vectors = &(Vectors){routine->emitter, routine->target.isa, side << stacked};
    ll_dtype dtype = integer_dtype(size, true);
    const char *type = vector_type(vectors, dtype),
               *row_type = vector_type(&(Vectors){routine->emitter, .lanes = side}, dtype);
    /* Whole lines are read once in any order, so the target, which may be a tensor, is then written along its rows. */
    const char *down = VSAY("for (i64 row = 0; row < rows; row += %d)", vectors->lanes),
               *across = VSAY("for (i64 column = 0; column < columns; column += %d)", side);
    WRITE("  %s %s {\n", by_lines ? across : down, by_lines ? down : across);
    WRITE("    i64 i = row < rows - %d ? row : rows - %d, j = column < columns - %d ? column : columns - %d;\n",
          vectors->lanes, vectors->lanes, side, side);
    WRITE("    char *source = from + i * from_stride + j * %d, *target = to + j * to_stride + i * %d;\n", size, size);
    for (int row = 0; row < side; row++) {
        if (stacked)
            WRITE("    %s r0_%d; __asm__(\"vinsertf128 $1, %%2, %%t1, %%0\" : \"=x\"(r0_%d) : \"x\"(*(%s *)source), "
                  "\"m\"(*(%s *)(source + %d * from_stride)));\n",
                  type, row, row, row_type, row_type, side);
        else
            WRITE("    %s r0_%d = *(%s *)source;\n", type, row, type);
        WRITE("    source += from_stride;\n");
    }
    for (; 1 << round < side; round++)
        for (int row = 0; row < side; row++)
            WRITE("    %s r%d_%d = SHUFFLE(%s, r%d_%d, r%d_%d%s);\n", type, round + 1, row, type, round, row / 2, round,
                  row / 2 + side / 2, zip_order(vectors, side, row % 2));
    for (int row = 0; row < side; row++)
        WRITE("    *(%s *)(target + %d * to_stride) = r%d_%d;\n", type, row, round, row);
    WRITE("  }\n");
}
