/* sum += left @ right, a tile of registers at a time. */
#include "compiler/target/cpu/routines/routines.h"

enum { MAX_HEIGHT = 8, MAX_WIDTH = 8, LINE_BYTES = 64, FIRST_NAMED_REGISTER = 8 };

typedef struct {
    const Routine *routine;
    Function *code;
    const Value *at;
    const Type *type; /* of a vector of sums */
    bool by_words;
    int rows, columns, size, right_size;
    Op in_place; /* it adds to its register, which GCC would shuffle and spill unless told which it is */
} Product;

static int whole_parts(int count, int part) { return (count + part - 1) / part; }

void write_prefetches(const Routine *routine, int turns) {
    Function *code = routine->code;
    for (uint32_t slot = DOT_AHEAD; slot < routine->count; slot += AHEAD_SLOTS) {
        const Value *block = routine->at + slot, fetched = routine->fetched[(slot - DOT_AHEAD) / AHEAD_SLOTS];
        Value region = code->region, first = ir_get(code, fetched);
        Value end = ir_with_int(code, OP_ADD, first, whole_parts(routine->numbers[slot + AHEAD_ROWS], turns));
        ir_set(code, fetched, end);
        Value row =
            IR(code, OP_STEPS, OPERANDS(first, ir_binary(code, OP_MIN, end, block[AHEAD_ROWS]), ir_i64(code, 1)));
        Value start = advanced(code, block[AHEAD_ADDRESS], row, block[AHEAD_STRIDE]);
        int lines = whole_parts(routine->numbers[slot + AHEAD_BYTES], LINE_BYTES);
        Value line = IR(code, OP_REPEAT, ir_scalar_type(code, LL_I64), .imm = {lines, 8});
        ir_unary(code, OP_PREFETCH, advanced_by(code, start, line, LINE_BYTES));
        ir_close_to(code, region);
    }
}

static void multiply_add(const Product *product, Value sum, Value left, Value right) {
    Function *code = product->code;
    if (product->in_place == OP_X86_ADD_QUADS && product->routine->types[DOT_LEFT]->dtype == LL_I8)
        IR(code, product->in_place, OPERANDS(sum, right, left));
    else if (product->in_place)
        IR(code, product->in_place, OPERANDS(sum, left, right));
    else if (type_is_float(product->type))
        ir_set(code, sum, IR(code, OP_FMA, OPERANDS(left, right, ir_get(code, sum)), .imm = {APPROXIMATE}));
    else
        ir_set(code, sum,
               ir_binary(code, OP_ADD, ir_get(code, sum),
                         ir_binary(code, product->by_words ? OP_X86_PAIRS : OP_MUL, left, right)));
}

/* A vector of `right`, so many elements past an address, in the sum's type. */
static Value right_vector(const Product *product, Value address, Value elements) {
    Function *code = product->code;
    ll_dtype stored = product->by_words ? product->type->dtype : product->routine->types[DOT_RIGHT]->dtype;
    Value loaded = load_whole(code, advanced_by(code, address, elements, product->right_size),
                              ir_with_dtype(code, product->type, stored));
    return stored == product->type->dtype ? loaded
                                          : expand_half_casts(code, (Inst){OP_CAST, product->type, OPERANDS(loaded)});
}

/* The rows from `row` whose left factors start at `lefts`, and `width` vectors from each column `first` to `end`. The
 * last vector stops at the last column, so it may overlap the one beside it, and both then compute the same. */
static void write_tiles(const Product *product, Value row, const Value *lefts, int height, int width, int first,
                        int end, int turns) {
    if (first == end) return;
    Function *code = product->code;
    const Value *at = product->at;
    const Type *type = product->type, *element = ir_element_type(code, type);
    const int *numbers = product->routine->numbers, lanes = type->count;
    Value column = open_range(code, first, end, (int64_t)width * lanes), starts[MAX_WIDTH] = {0},
          rights[MAX_WIDTH] = {0};
    Value sums[MAX_HEIGHT * MAX_WIDTH] = {0}, places[MAX_HEIGHT * MAX_WIDTH] = {0};
    write_prefetches(product->routine, turns);
    for (int across = 0; across < width; across++) starts[across] = ir_i64(code, (int64_t)across * lanes);
    if (end > product->columns)
        starts[width - 1] = ir_binary(
            code, OP_MIN, ir_binary(code, OP_SUB, ir_i64(code, product->columns - lanes), column), starts[width - 1]);
    Value corner = advanced_by(code, advanced(code, at[DOT_SUM], row, at[DOT_SUM_STRIDE]), column, product->size);
    for (int tile = 0; tile < height * width; tile++) {
        Value offset = ir_with_int(code, OP_MUL, starts[tile % width], product->size);
        places[tile] = ir_binary(code, OP_ADDPTR, corner,
                                 ir_with_int(code, OP_ADD, offset, (int64_t)(tile / width) * numbers[DOT_SUM_STRIDE]));
        sums[tile] = product->in_place ? IR(code, OP_X86_REGISTER, type, .imm = {FIRST_NAMED_REGISTER + tile})
                                       : IR(code, OP_VAR, type);
        ir_set(code, sums[tile], numbers[DOT_FRESH] ? ir_int(code, type, 0) : load_whole(code, places[tile], type));
    }
    Value next = ir_variable(code, advanced_by(code, at[DOT_RIGHT], column, product->right_size));
    int64_t step = numbers[DOT_LEFT_STEP];
    Value depth = open_range(code, 0, numbers[DOT_DEPTH] * step, product->by_words ? 4 : step),
          right = ir_get(code, next);
    for (int across = 0; across < width; across++) rights[across] = right_vector(product, right, starts[across]);
    for (int down = 0; down < height; down++) {
        Value address =
            ir_bitcast_to(code, ir_binary(code, OP_ADDPTR, lefts[down], depth), ir_type(code, type->dtype, 1, 0, NULL));
        Value left =
            ir_splat(code, IR(code, OP_LOAD, OPERANDS(address, ir_bool(code, true), ir_int(code, element, 0))), type);
        for (int across = 0; across < width; across++)
            multiply_add(product, sums[down * width + across], left, rights[across]);
    }
    ir_set(code, next, ir_binary(code, OP_ADDPTR, right, at[DOT_RIGHT_STRIDE]));
    IR(code, OP_END);
    for (int tile = 0; tile < height * width; tile++) store_whole(code, places[tile], ir_get(code, sums[tile]));
    IR(code, OP_END);
}

/* A few rows of `left` stay in the nearest cache while `right` passes, so `left` need not be packed. */
static void write_rows(const Product *product, int accumulators) {
    Function *code = product->code;
    int lanes = product->type->count, count = whole_parts(product->columns, lanes), width = accumulators / 6;
    while (2 * width * product->rows <= accumulators && width < MAX_WIDTH) width *= 2;
    if (width > count) width = count;
    int tallest = accumulators / width < MAX_HEIGHT ? accumulators / width : MAX_HEIGHT;
    /* Heights differ by one at most, since a sliver would leave the multipliers idle. */
    int groups = whole_parts(product->rows, tallest), height = whole_parts(product->rows, groups);
    int tall_rows = (product->rows - groups * (height - 1)) * height, narrow = count % width;
    for (int first = 0, end = tall_rows; first < product->rows; first = end, end = product->rows, height--) {
        Value row = open_range(code, first, end, height), stride = product->at[DOT_LEFT_STRIDE];
        Value lefts[MAX_HEIGHT] = {advanced(code, product->at[DOT_LEFT], row, stride)};
        for (int down = 1; down < height; down++) lefts[down] = ir_binary(code, OP_ADDPTR, lefts[down - 1], stride);
        int turns = groups * whole_parts(count, width);
        write_tiles(product, row, lefts, height, narrow, 0, narrow * lanes, turns);
        write_tiles(product, row, lefts, height, width, narrow * lanes, count * lanes, turns);
        IR(code, OP_END);
    }
}

/* The sums of neighbouring pairs of lanes: those of `low` where a lane's number lacks the bit `half`, else of `high`.
 */
static Value fold_pair(Function *code, Value low, Value high, int half) {
    return ir_binary(code, OP_ADD, merge_lanes(code, low, high, half, 0), merge_lanes(code, low, high, half, half));
}

/* Sums a vector along each column of `right`, then folds as many of those as there are lanes into one. */
static void write_columns(const Product *product) {
    Function *code = product->code;
    const Value *at = product->at;
    const Type *type = product->type;
    const int *numbers = product->routine->numbers, lanes = type->count,
              chains = numbers[DOT_DEPTH] / lanes % 2 ? 1 : 2;
    Value column = open_range(code, 0, product->columns, lanes), row = open_range(code, 0, product->rows, 1);
    Value parts = IR(code, OP_STACK, ir_type_of(code, at[DOT_SUM]), .imm = {(int64_t)lanes * type_bytes(type)});
    Value part = open_range(code, 0, lanes, 1), zero = ir_int(code, type, 0),
          sums[] = {ir_variable(code, zero), ir_variable(code, zero)};
    write_prefetches(product->routine, product->rows * product->columns);
    Value left = advanced(code, at[DOT_LEFT], row, at[DOT_LEFT_STRIDE]);
    Value right = advanced(code, at[DOT_RIGHT], ir_binary(code, OP_ADD, column, part), at[DOT_RIGHT_STRIDE]);
    Value depth = open_range(code, 0, numbers[DOT_DEPTH], (int64_t)chains * lanes);
    for (int chain = 0; chain < chains; chain++) {
        Value elements = ir_with_int(code, OP_ADD, depth, (int64_t)chain * lanes);
        Value lefts = load_whole(code, advanced_by(code, left, elements, product->size), type);
        multiply_add(product, sums[chain], lefts, right_vector(product, right, elements));
    }
    IR(code, OP_END);
    store_whole(code, advanced_by(code, parts, part, type_bytes(type)),
                ir_binary(code, OP_ADD, ir_get(code, sums[0]), ir_get(code, sums[1])));
    IR(code, OP_END);
    Value totals[MAX_LANES] = {0};
    for (int lane = 0; lane < lanes; lane++)
        totals[lane] = load_whole(code, advanced_by(code, parts, ir_i64(code, lane), type_bytes(type)), type);
    for (int half = lanes / 2; half; half /= 2)
        for (int lane = 0; lane < half; lane++) totals[lane] = fold_pair(code, totals[lane], totals[lane + half], half);
    Value place = advanced_by(code, advanced(code, at[DOT_SUM], row, at[DOT_SUM_STRIDE]), column, product->size);
    store_whole(code, place,
                numbers[DOT_FRESH] ? *totals : ir_binary(code, OP_ADD, load_whole(code, place, type), *totals));
}

void write_dot(Routine *routine) {
    Function *code = routine->code;
    Engine engine = (Engine)routine->numbers[DOT_ENGINE];
    ll_target target = code->context->target;
    ll_dtype dtype = routine->types[DOT_SUM]->dtype;
    int size = (int)ll_dtype_size(dtype), lanes = machine_of(code)->vector_bytes / size;
    while (lanes > routine->numbers[DOT_COLUMNS]) lanes /= 2;
    Product product = {routine,
                       code,
                       routine->at,
                       ir_vector_type(code, dtype, lanes),
                       engine == ENGINE_WORDS,
                       routine->numbers[DOT_ROWS],
                       routine->numbers[DOT_COLUMNS],
                       size,
                       type_pointee_size(routine->types[DOT_RIGHT])};
    if (product.by_words && target.isa == LL_ISA_AVX512 && target.products >= LL_PRODUCTS_VNNI)
        product.in_place = dtype == LL_F32                        ? OP_X86_ADD_BF16_PAIRS
                           : routine->numbers[DOT_LEFT_STEP] == 1 ? OP_X86_ADD_QUADS
                                                                  : OP_X86_ADD_PAIRS;
    for (int block = 0; block < 2; block++) routine->fetched[block] = ir_variable(code, ir_i64(code, 0));
    if (engine == ENGINE_MATRICES)
        write_amx_dot(routine);
    else if (engine == ENGINE_COLUMNS)
        write_columns(&product);
    else
        write_rows(&product, machine_of(code)->accumulators);
}
