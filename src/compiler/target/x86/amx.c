/* sum += left @ right on AMX's eight tiles: four of the sum, two of `left` and two of `right`. */
#include "compiler/target/cpu/routines/routines.h"

enum { SIDE = 16, ROW_BYTES = 64, FIRST_LEFT = 4, FIRST_RIGHT = 6 };

/* One or two tiles each way. */
typedef struct {
    int first, end, tiles;
} Band;

/* The tile that is so many down and across from `corner`. */
static void move_tile(Function *code, Op op, int number, Value corner, Value stride, int down, int across) {
    Value place =
        advanced_by(code, advanced_by(code, corner, stride, (int64_t)SIDE * down), ir_i64(code, across), ROW_BYTES);
    IR(code, op, NULL, op == OP_AMX_ZERO ? 0 : 2, (Value[]){place, stride}, .imm = {number});
}

static void move_sums(const Routine *routine, Op op, Value corner, Band rows, Band columns) {
    for (int down = 0; down < rows.tiles; down++)
        for (int across = 0; across < columns.tiles; across++)
            move_tile(routine->code, op, 2 * down + across, corner, routine->at[DOT_SUM_STRIDE], down, across);
}

static void write_blocks(const Routine *routine, Band rows, Band columns, int turns) {
    if (rows.first >= rows.end || columns.first >= columns.end) return;
    Function *code = routine->code;
    const Value *at = routine->at;
    ll_dtype factor = routine->types[DOT_LEFT]->dtype;
    Op op = factor == LL_BF16 ? OP_AMX_DOT_BF16 : factor == LL_I8 ? OP_AMX_DOT_I8 : OP_AMX_DOT_U8;
    int bytes = routine->numbers[DOT_TILE_DEPTH] * routine->numbers[DOT_LEFT_STEP];
    Value region = code->region, row = open_range(code, rows.first, rows.end, (int64_t)SIDE * rows.tiles);
    Value column = open_range(code, columns.first, columns.end, (int64_t)SIDE * columns.tiles);
    Value corner = advanced_by(code, advanced(code, at[DOT_SUM], row, at[DOT_SUM_STRIDE]), column, 4);
    move_sums(routine, routine->numbers[DOT_FRESH] ? OP_AMX_ZERO : OP_AMX_LOAD, corner, rows, columns);
    Value lefts = ir_variable(code, advanced(code, at[DOT_LEFT], row, at[DOT_LEFT_STRIDE]));
    Value rights = ir_variable(code, advanced_by(code, at[DOT_RIGHT], column, 4));
    IR(code, OP_STEPS, OPERANDS(ir_i64(code, 0), at[DOT_DEPTH], at[DOT_TILE_DEPTH]));
    Value left = ir_get(code, lefts), right = ir_get(code, rights);
    for (int down = 0; down < rows.tiles; down++) {
        move_tile(code, OP_AMX_LOAD, FIRST_LEFT + down, left, at[DOT_LEFT_STRIDE], down, 0);
        for (int across = 0; across < columns.tiles; across++) {
            if (!down) move_tile(code, OP_AMX_LOAD, FIRST_RIGHT + across, right, at[DOT_RIGHT_STRIDE], 0, across);
            IR(code, op,
               OPERANDS(ir_i32(code, 2 * down + across), ir_i32(code, FIRST_LEFT + down),
                        ir_i32(code, FIRST_RIGHT + across)));
        }
    }
    write_prefetches(routine, turns);
    ir_set(code, lefts, ir_binary(code, OP_ADDPTR, left, ir_i64(code, bytes)));
    ir_set(code, rights, advanced_by(code, right, at[DOT_RIGHT_STRIDE], bytes / 4));
    IR(code, OP_END);
    move_sums(routine, OP_AMX_STORE, corner, rows, columns);
    ir_close_to(code, region);
}

void write_amx_dot(Routine *routine) {
    Function *code = routine->code;
    const int *numbers = routine->numbers, rows = numbers[DOT_ROWS], columns = numbers[DOT_COLUMNS];
    IR(code, OP_AMX_CONFIGURE,
       OPERANDS(ir_i32(code, rows < SIDE ? rows : SIDE),
                ir_i32(code, (int64_t)numbers[DOT_TILE_DEPTH] * numbers[DOT_LEFT_STEP])));
    int paired_rows = rows & -2 * SIDE, paired_columns = columns & -2 * SIDE;
    Band down[] = {{0, paired_rows, 2}, {paired_rows, rows, 1}};
    Band across[] = {{0, paired_columns, 2}, {paired_columns, columns, 1}};
    /* A depth that is known only at run time has no prefetches. */
    int steps = numbers[DOT_DEPTH] / numbers[DOT_TILE_DEPTH];
    int turns = ((rows - 1) / (2 * SIDE) + 1) * ((columns - 1) / (2 * SIDE) + 1) * (steps ? steps : 1);
    for (int part = 0; part < 4; part++) write_blocks(routine, down[part / 2], across[part % 2], turns);
    IR(code, OP_AMX_RELEASE);
}
