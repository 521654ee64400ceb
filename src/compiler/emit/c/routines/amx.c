/* sum += left @ right on AMX's eight tiles: four of the sum, two of `left` and two of `right`. */
#include "compiler/emit/c/routines/routines.h"

enum { SIDE = 16, FIRST_LEFT = 4, FIRST_RIGHT = 6 };

/* One or two tiles each way. */
typedef struct {
    int first, end, tiles;
} Span;

static const char *sum_tile(const Routine *routine, int row, int column) {
    return arena_printf(routine->emitter->arena, "%d, sum + (i + %d) * sum_stride + (j + %d) * 4, sum_stride",
                        2 * row + column, SIDE * row, SIDE * column);
}

static void write_blocks(Routine *routine, Span rows, Span columns, int64_t turns) {
    ll_dtype factor = routine_type(routine, DOT_LEFT)->dtype;
    const char *op = factor == LL_BF16 ? "tdpbf16ps" : factor == LL_I8 ? "tdpbssd" : "tdpbuud";
    if (rows.first >= rows.end || columns.first >= columns.end) return;
    WRITE("  for (i64 i = %d; i < %d; i += %d) for (i64 j = %d; j < %d; j += %d) {\n", rows.first, rows.end,
          SIDE * rows.tiles, columns.first, columns.end, SIDE * columns.tiles);
    for (int row = 0; row < rows.tiles; row++)
        for (int column = 0; column < columns.tiles; column++) {
            if (routine_constant(routine, DOT_FRESH))
                WRITE("    TILE_ZERO(%d);\n", 2 * row + column);
            else
                WRITE("    TILE_LOAD(%s);\n", sum_tile(routine, row, column));
        }
    WRITE("    char *a = left + i * left_stride, *b = right + j * 4;\n"
          "    for (i64 p = 0; p < depth; p += tile_depth, a += tile_depth * left_step, "
          "b += tile_depth * left_step / 4 * right_stride) {\n");
    for (int row = 0; row < rows.tiles; row++) {
        WRITE("      TILE_LOAD(%d, a + %d * left_stride, left_stride);\n", FIRST_LEFT + row, SIDE * row);
        for (int column = 0; column < columns.tiles; column++) {
            if (!row) WRITE("      TILE_LOAD(%d, b + %d, right_stride);\n", FIRST_RIGHT + column, 4 * SIDE * column);
            WRITE("      TILE_DOT(%s, %d, %d, %d);\n", op, 2 * row + column, FIRST_LEFT + row, FIRST_RIGHT + column);
        }
    }
    write_prefetches(routine, turns);
    WRITE("    }\n");
    for (int row = 0; row < rows.tiles; row++)
        for (int column = 0; column < columns.tiles; column++)
            WRITE("    TILE_STORE(%s);\n", sum_tile(routine, row, column));
    WRITE("  }\n");
}

void write_matrix_dot(Routine *routine) {
    int rows = (int)routine_constant(routine, DOT_ROWS), columns = (int)routine_constant(routine, DOT_COLUMNS);
    int height = rows < SIDE ? rows : SIDE, tile_depth = (int)routine_constant(routine, DOT_TILE_DEPTH);
    int bytes = tile_depth * (int)routine_constant(routine, DOT_LEFT_STEP);
    WRITE("  static const struct { u8 palette[16]; u16 bytes[16]; u8 rows[16]; } config = {\n"
          "    {1}, {64, 64, 64, 64, %d, %d, 64, 64}, {%d, %d, %d, %d, %d, %d, %d, %d}};\n  TILE_CONFIGURE(config);\n",
          bytes, bytes, height, height, height, height, height, height, bytes / 4, bytes / 4);
    int paired_rows = rows & -2 * SIDE, paired_columns = columns & -2 * SIDE;
    Span down[] = {{0, paired_rows, 2}, {paired_rows, rows, 1}};
    Span across[] = {{0, paired_columns, 2}, {paired_columns, columns, 1}};
    /* A depth that is known only at run time has no prefetches. */
    int64_t steps = routine_constant(routine, DOT_DEPTH) / tile_depth;
    int64_t turns = (int64_t)((rows - 1) / (2 * SIDE) + 1) * ((columns - 1) / (2 * SIDE) + 1) * (steps ? steps : 1);
    for (int part = 0; part < 4; part++) write_blocks(routine, down[part / 2], across[part % 2], turns);
    WRITE("  TILE_RELEASE();\n");
}
