/* Lowers `dot`: chooses the engine, and brings the factors into the form that it takes. */
#include "compiler/cpu/routines.h"
#include "compiler/cpu/views.h"
#include "compiler/ir/numbers.h"
#include "compiler/passes/passes.h"

enum {
    FEW_ROWS = 6,           /* each element of the right factor is used too seldom to be worth converting ahead */
    MAX_UNPACKED_ROWS = 32, /* or, if it has the sum's type, worth copying */
    MATRIX_SIDE = 16,
    MATRIX_ROW_BYTES = 64,
    BATCH_ROW_BYTES = 1024,
    MAX_BATCH_BYTES = 1 << 19,
};

typedef struct {
    Engine engine;
    ll_dtype factor; /* the type that the engine multiplies */
    int rows, columns, depth;
} Method;

/* AMX spends longer moving the sum than multiplying a shallow pair of factors. So a loop that only accumulates packs
 * the factors of several trips side by side, and multiplies them at once. */
typedef struct Batch {
    Value dot, loop;
    const Buffer *left, *right;
    Value filled; /* a variable: the depth so far */
    struct Batch *outer;
} Batch;

static int word_elements(ll_dtype dtype) { return 4 / (int)ll_dtype_size(dtype); }

static int matrix_depth(const Method *method) {
    int most = MATRIX_ROW_BYTES / (int)ll_dtype_size(method->factor), depth = most;
    while (method->depth % depth) depth /= 2;
    return depth;
}

static Method choose_method(const Lowering *lowering, const Inst *dot) {
    const Type *sum = dot->type, *left = ir_type_of(lowering->tiles, dot->operands[0]);
    Method basic = {ENGINE_VECTORS, sum->dtype, sum->shape[sum->rank - 2], sum->shape[sum->rank - 1],
                    left->shape[sum->rank - 1]},
           method = basic;
    bool is_bytes = type_size(left) == 1 && sum->dtype == LL_I32;
    bool fits_bf16 = (left->dtype == LL_BF16 || type_size(left) == 1) && sum->dtype == LL_F32;
    if (lowering->plain || lowering->target.isa == LL_ISA_PORTABLE || !(is_bytes || fits_bf16) ||
        method.rows <= FEW_ROWS)
        return basic;
    method.engine = ENGINE_MATRICES;
    method.factor = is_bytes ? left->dtype : LL_BF16;
    if (lowering->target.products == LL_PRODUCTS_AMX && method.depth % MATRIX_SIDE == 0 &&
        method.columns % MATRIX_SIDE == 0 && (method.rows % MATRIX_SIDE == 0 || method.rows < MATRIX_SIDE))
        return method;
    method.engine = ENGINE_WORDS;
    method.factor = is_bytes ? LL_I16 : LL_BF16;
    bool has_instruction =
        is_bytes || (lowering->target.isa == LL_ISA_AVX512 && lowering->target.products >= LL_PRODUCTS_BF16);
    return has_instruction && method.depth % 2 == 0 && method.columns >= 4 ? method : basic;
}

/* Of the right factor, when each word holds neighbouring elements of a column. */
static const Type *words_type(const Function *out, const Type *right, ll_dtype factor) {
    Type words = *right;
    words.shape[right->rank - 2] /= word_elements(factor);
    return ir_type(out, LL_U32, 0, words.rank, words.shape);
}

static void pack_words(Lowering *lowering, const View *words, const View *right, ll_dtype factor) {
    Function *out = lowering->out;
    int deep = right->type->rank - 2, count = word_elements(factor);
    if (right->inner_axis == deep) {
        View columns = view_as(lowering, right, factor, deep);
        columns.type = words->type;
        copy_view(lowering, words, &columns);
        return;
    }
    Nest nest = open_nest(lowering, words->type, deep + 1, VECTORISED);
    Value word = ir_int(out, ir_scalar_type(out, LL_U32), 0), first = ir_with_int(out, OP_MUL, nest.index[deep], count);
    for (int part = 0; part < count; part++) {
        Index index = index_replacing(nest.index, deep, ir_with_int(out, OP_ADD, first, part));
        Value element = cast_through_f32(out, view_read(lowering, right, index.at), factor);
        Value bits = ir_cast(out, ir_bitcast(out, element, integer_dtype(4 / count, false)), LL_U32);
        word = ir_binary(out, OP_OR, word, ir_with_int(out, OP_SHL, bits, part * 32 / count));
    }
    view_write(lowering, words, nest.index, word);
    close_loops(lowering, &nest, 0);
}

typedef struct {
    Value at[DOT_MAX_OPERANDS];
    uint32_t count;
} Call;

/* A loop that accumulates mostly goes on along the depth, so that is what to prefetch. A wrong guess costs little. */
static void fetch_ahead(Lowering *lowering, Call *call, const View *factor, int deep, int depth) {
    Function *out = lowering->out;
    if (factor->buffer || factor->type->rank != 2) return;
    Index next = index_replacing(first_index(lowering).at, deep, ir_i32(out, factor->type->shape[deep]));
    int inner = factor->inner_axis, outer = 1 - inner;
    Value *block = &call->at[call->count];
    block[AHEAD_ADDRESS] = view_address(lowering, factor, next.at);
    block[AHEAD_STRIDE] = factor->strides[outer];
    block[AHEAD_ROWS] = ir_i32(out, outer == deep ? depth : factor->type->shape[outer]);
    block[AHEAD_BYTES] =
        ir_i32(out, (int64_t)(inner == deep ? depth : factor->type->shape[inner]) * type_size(factor->type));
    call->count += AHEAD_SLOTS;
}

/* The call has its depth, freshness and prefetches already. */
static void multiply(Lowering *lowering, Call *call, const Method *method, const View *left, const View *right,
                     const Buffer *sum) {
    Function *out = lowering->out;
    int column = sum->type->rank - 1, row = column - 1;
    Nest nest = open_outer_loops(lowering, with_unit_axis(out, sum->type, row), column);
    call->at[DOT_LEFT] = view_address(lowering, left, nest.index);
    call->at[DOT_RIGHT] = view_address(lowering, right, nest.index);
    call->at[DOT_SUM] = buffer_address(lowering, sum, nest.index);
    call->at[DOT_LEFT_STRIDE] = left->strides[row];
    call->at[DOT_RIGHT_STRIDE] = right->strides[method->engine == ENGINE_COLUMNS ? column : row];
    call->at[DOT_LEFT_STEP] = left->strides[column];
    call->at[DOT_SUM_STRIDE] = ir_i32(out, (int64_t)sum->strides[row] * type_size(sum->type));
    call->at[DOT_ROWS] = ir_i32(out, method->rows);
    call->at[DOT_COLUMNS] = ir_i32(out, method->columns);
    call->at[DOT_TILE_DEPTH] = ir_i32(out, method->engine == ENGINE_MATRICES ? matrix_depth(method) : 0);
    call->at[DOT_ENGINE] = ir_i32(out, method->engine);
    IR(out, OP_CALL, .string = "dot", .operands = call->at, .operand_count = call->count);
    close_loops(lowering, &nest, 0);
}

static void multiply_plainly(Lowering *lowering, const View *left, const View *right, const Buffer *sum) {
    Function *out = lowering->out;
    int column = sum->type->rank - 1;
    Nest nest = open_outer_loops(lowering, sum->type, -1);
    Value depth = IR(out, OP_FOR, OPERANDS(ir_i32(out, 0), ir_i32(out, left->type->shape[column]), ir_i32(out, 1)));
    Value first = view_read(lowering, left, index_replacing(nest.index, column, depth).at);
    Value second = view_read(lowering, right, index_replacing(nest.index, column - 1, depth).at);
    Value product = ir_binary(out, OP_MUL, cast_through_f32(out, first, sum->type->dtype),
                              cast_through_f32(out, second, sum->type->dtype));
    buffer_write(lowering, sum, nest.index, ir_binary(out, OP_ADD, buffer_read(lowering, sum, nest.index), product));
    IR(out, OP_END);
    close_loops(lowering, &nest, 0);
}

/* Whether the loop around a dot uses its sum for nothing but to add to it. */
static bool only_accumulates(const Lowering *lowering, Value dot) {
    const Function *tiles = lowering->tiles;
    const Inst *inst = ir_inst(tiles, dot);
    Value variable = lowering->plans[dot].home, start = inst->operands[2];
    if (!variable || lowering->plans[start].home != variable || lowering->plans[start].uses != 1 ||
        lowering->plans[dot].uses != 1 || ir_inst(tiles, start)->region != inst->region)
        return false;
    int accesses = 0;
    for (Value value = inst->region; value < ir_inst(tiles, inst->region)->end; value++) {
        const Inst *other = ir_inst(tiles, value);
        if (other->op == OP_LEAVE && other->operands[0] < inst->region) return false;
        accesses += (other->op == OP_GET || other->op == OP_SET) && other->operands[0] == variable;
    }
    return accesses == 2;
}

void start_batches(Lowering *lowering) {
    Function *out = lowering->out;
    Value loop = lowering->position, end = ir_inst(lowering->tiles, loop)->end;
    for (Value value = loop; value < end; value++) {
        const Inst *dot = ir_inst(lowering->tiles, value);
        if (dot->op != OP_DOT || dot->region != loop || dot->type->rank != 2) continue;
        Method method = choose_method(lowering, dot);
        int size = (int)ll_dtype_size(method.factor), trips = BATCH_ROW_BYTES / size / method.depth;
        while ((int64_t)trips * method.depth * size * (method.rows + method.columns) > MAX_BATCH_BYTES) trips /= 2;
        if (method.engine != ENGINE_MATRICES || trips < 2 || !only_accumulates(lowering, value)) continue;
        int32_t left[] = {method.rows, trips * method.depth},
                right[] = {left[1] / word_elements(method.factor), method.columns};
        Batch *batch = ARENA_NEW(&out->context->arena, Batch, 1);
        *batch = (Batch){value, loop, new_buffer(lowering, ir_type(out, method.factor, 0, 2, left), 1, loop, end),
                         .filled = new_accumulator(lowering, OP_ADD, ir_scalar_type(out, LL_I32)),
                         .outer = lowering->batches};
        batch->right = new_buffer(lowering, ir_type(out, LL_U32, 0, 2, right), 1, loop, end);
        lowering->batches = batch;
    }
}

static void multiply_batch(Lowering *lowering, const Batch *batch, Call *call, Value depth) {
    Method method = choose_method(lowering, ir_inst(lowering->tiles, batch->dot));
    View left = view_of_buffer(lowering, batch->left), right = view_of_buffer(lowering, batch->right);
    call->at[DOT_DEPTH] = depth;
    call->at[DOT_FRESH] = ir_bool(lowering->out, false);
    multiply(lowering, call, &method, &left, &right, lowering->buffers[batch->dot]);
}

static void add_to_batch(Lowering *lowering, const Batch *batch, const Method *method, const View *left,
                         const View *right) {
    Function *out = lowering->out;
    Value filled = ir_unary(out, OP_GET, batch->filled), zero = ir_i32(out, 0);
    Value words_filled = ir_with_int(out, OP_DIV, filled, word_elements(method->factor));
    View left_part = view_of_buffer(lowering, batch->left), right_part = view_of_buffer(lowering, batch->right);
    left_part.first = view_address(lowering, &left_part, (Value[]){zero, filled});
    left_part.type = ir_with_dtype(out, left->type, method->factor);
    right_part.first = view_address(lowering, &right_part, (Value[]){words_filled, zero});
    right_part.type = words_type(out, right->type, method->factor);
    copy_view(lowering, &left_part, left);
    pack_words(lowering, &right_part, right, method->factor);
    int capacity = batch->left->type->shape[1];
    filled = ir_with_int(out, OP_ADD, filled, method->depth);
    ir_binary(out, OP_SET, batch->filled, filled);
    ir_unary(out, OP_IF, ir_with_int(out, OP_EQ, filled, capacity));
    Call call = {.count = DOT_AHEAD};
    fetch_ahead(lowering, &call, left, 1, capacity);
    fetch_ahead(lowering, &call, right, 0, capacity);
    multiply_batch(lowering, batch, &call, ir_i32(out, capacity));
    ir_binary(out, OP_SET, batch->filled, zero);
    IR(out, OP_END);
}

void finish_batches(Lowering *lowering) {
    Function *out = lowering->out;
    for (Batch *batch = lowering->batches; batch && ir_inst(lowering->tiles, batch->loop)->end == lowering->position;
         batch = lowering->batches = batch->outer) {
        Value filled = ir_unary(out, OP_GET, batch->filled);
        ir_unary(out, OP_IF, ir_with_int(out, OP_NE, filled, 0));
        multiply_batch(lowering, batch, &(Call){.count = DOT_AHEAD}, filled);
        IR(out, OP_END);
    }
}

/* For the engines that multiply in the sum's own type. */
static void arrange_right(Lowering *lowering, Method *method, View *right) {
    int column = right->type->rank - 1,
        lanes = isa_vector_bytes(lowering->target.isa) / (int)ll_dtype_size(method->factor);
    ll_dtype stored = right->type->dtype;
    bool is_fp8 = type_is_float(right->type) && type_size(right->type) == 1;
    bool stays =
        stored == method->factor || (method->rows <= FEW_ROWS && method->columns >= lanes && lanes >= 4 && !is_fp8);
    if (stays && right->inner_axis == column - 1 && method->rows <= FEW_ROWS && method->depth % lanes == 0 &&
        method->columns % lanes == 0)
        method->engine = ENGINE_COLUMNS;
    else if (!stays || right->inner_axis != column || (!right->buffer && method->rows > MAX_UNPACKED_ROWS))
        *right = copy_of_view(lowering, right, method->factor, column);
}

void lower_dot(Lowering *lowering) {
    Function *out = lowering->out;
    const Inst *inst = ir_inst(lowering->tiles, lowering->position);
    int column = inst->type->rank - 1;
    Method method = choose_method(lowering, inst);
    const Buffer *sum = result_buffer(lowering, column);
    View left = view_of_tile(lowering, inst->operands[0], method.factor);
    View right = view_of_tile(lowering, inst->operands[1], method.factor);
    for (const Batch *batch = lowering->batches; batch; batch = batch->outer) {
        if (batch->dot != lowering->position) continue;
        add_to_batch(lowering, batch, &method, &left, &right);
        return;
    }
    Call call = {.count = DOT_AHEAD};
    if (lowering->plans[lowering->position].home && inst->region) {
        fetch_ahead(lowering, &call, &left, column, method.depth);
        fetch_ahead(lowering, &call, &right, column - 1, method.depth);
    }
    if (left.buffer == sum) left = copy_of_view(lowering, &left, method.factor, column);
    if (right.buffer == sum) right = copy_of_view(lowering, &right, method.factor, column);
    bool fresh = !lowering->plain && ir_is_constant(lowering->tiles, inst->operands[2], 0);
    if (!fresh && lowering->buffers[inst->operands[2]] != sum) fill_buffer(lowering, sum, inst->operands[2]);
    if (lowering->plain) {
        multiply_plainly(lowering, &left, &right, sum);
        return;
    }
    if (method.engine == ENGINE_VECTORS) {
        arrange_right(lowering, &method, &right);
    } else {
        View words =
            view_of_buffer(lowering, temporary_buffer(lowering, words_type(out, right.type, method.factor), column));
        pack_words(lowering, &words, &right, method.factor);
        right = words;
    }
    /* Single elements can be read along any axis, but a tensor's long strides would crowd a few sets of the cache. */
    if (method.engine == ENGINE_VECTORS && left.inner_axis != column && !left.buffer)
        left = copy_of_view(lowering, &left, method.factor, left.inner_axis);
    left = view_as(lowering, &left, method.factor, method.engine == ENGINE_VECTORS ? left.inner_axis : column);
    call.at[DOT_DEPTH] = ir_i32(out, method.depth);
    call.at[DOT_FRESH] = ir_bool(out, fresh);
    multiply(lowering, &call, &method, &left, &right, sum);
}
