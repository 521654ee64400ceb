/* Lowers `dot`: chooses the engine, and brings the factors into the form that it takes. */
#include "compiler/target/cpu/lower/products.h"

#include "compiler/passes/passes.h"

enum {
    FEW_ROWS = 6,              /* each element of the right factor is used too seldom to be worth converting ahead */
    MIN_COLUMNS_OF_QUADS = 32, /* with fewer, undoing their bias costs more than they save */
    MATRIX_SIDE = 16,
    MATRIX_ROW_BYTES = 64,
};

static int word_elements(ll_dtype dtype) { return 4 / (int)ll_dtype_size(dtype); }

static int matrix_depth(const Method *method) {
    int most = MATRIX_ROW_BYTES / (int)ll_dtype_size(method->factor), depth = most;
    while (method->depth % depth) depth /= 2;
    return depth;
}

Method choose_method(const Lowering *lowering, const Inst *dot) {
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
    bool has_quads = lowering->target.isa == LL_ISA_AVX512 && lowering->target.products >= LL_PRODUCTS_VNNI &&
                     method.depth % 4 == 0 && method.columns >= MIN_COLUMNS_OF_QUADS;
    method.factor = !is_bytes ? LL_BF16 : has_quads ? left->dtype : LL_I16;
    /* The processors that have AMX take longer over a bf16 pair than over two floats. */
    bool has_instruction =
        is_bytes || (lowering->target.isa == LL_ISA_AVX512 && lowering->target.products == LL_PRODUCTS_BF16);
    return has_instruction && method.depth % 2 == 0 && method.columns >= 4 ? method : basic;
}

const Type *packed_type(const Function *out, const Method *method, const Type *right) {
    if (method->engine == ENGINE_VECTORS) return ir_with_dtype(out, right, method->factor);
    Type words = *right;
    words.shape[right->rank - 2] /= word_elements(method->factor);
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

/* The instruction for four bytes takes one factor signed and the other unsigned. So the right one is packed with its
 * sign bits flipped, which moves each of its elements by 128. */
static bool is_biased(const Method *method) {
    return method->engine == ENGINE_WORDS && ll_dtype_size(method->factor) == 1;
}

static void add_bias(Lowering *lowering, const View *words) {
    Nest nest = open_nest(lowering, words->type, words->inner_axis, VECTORISED);
    view_write(lowering, words, nest.index,
               ir_with_int(lowering->out, OP_XOR, view_read(lowering, words, nest.index), 0x80808080));
    close_loops(lowering, &nest, 0);
}

static void undo_bias(Lowering *lowering, const View *left, const Buffer *sum) {
    Function *out = lowering->out;
    int column = sum->type->rank - 1;
    Nest nest = open_outer_loops(lowering, sum->type, column);
    int outer_depth = nest.depth;
    Value total = ir_accumulator(out, OP_ADD, sum->type);
    open_inner_loop(lowering, &nest, left->type, column, VECTORISED);
    IR(out, OP_ACCUMULATE, OPERANDS(total, ir_cast(out, view_read(lowering, left, nest.index), LL_I32)),
       .imm = {OP_ADD});
    close_loops(lowering, &nest, outer_depth);
    Value correction = ir_with_int(out, OP_MUL, ir_get(out, total), left->type->dtype == LL_I8 ? -128 : 128);
    open_inner_loop(lowering, &nest, sum->type, column, VECTORISED);
    buffer_write(lowering, sum, nest.index, ir_binary(out, OP_ADD, buffer_read(lowering, sum, nest.index), correction));
    close_loops(lowering, &nest, 0);
}

void pack_right(Lowering *lowering, const Method *method, const View *packed, const View *right) {
    if (method->engine == ENGINE_VECTORS)
        copy_view(lowering, packed, right);
    else
        pack_words(lowering, packed, right, method->factor);
    if (is_biased(method)) add_bias(lowering, packed);
}

/* A loop that accumulates mostly goes on along the depth, so that is what to prefetch. A wrong guess costs little. */
Value *fetch_ahead(Lowering *lowering, Call *call, const View *factor, int deep, int depth) {
    Function *out = lowering->out;
    if (factor->buffer || factor->type->rank != 2) return NULL;
    Index next = index_replacing(first_index(lowering).at, deep, ir_i32(out, factor->type->shape[deep]));
    int inner = factor->inner_axis, outer = 1 - inner;
    Value *block = &call->at[call->count];
    block[AHEAD_ADDRESS] = view_address(lowering, factor, next.at);
    block[AHEAD_STRIDE] = factor->strides[outer];
    block[AHEAD_ROWS] = ir_i32(out, outer == deep ? depth : factor->type->shape[outer]);
    block[AHEAD_BYTES] =
        ir_i32(out, (int64_t)(inner == deep ? depth : factor->type->shape[inner]) * type_size(factor->type));
    call->count += AHEAD_SLOTS;
    return block;
}

void multiply(Lowering *lowering, Call *call, const Method *method, const View *left, const View *right,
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

/* Whether the engine can read the right factor as it is, which may mean taking another engine. */
static bool takes_unpacked(const Lowering *lowering, Method *method, const View *right) {
    int column = right->type->rank - 1;
    int lanes = machine_of(lowering->out)->vector_bytes / (int)ll_dtype_size(method->factor);
    bool is_fp8 = type_is_float(right->type) && type_size(right->type) == 1;
    bool converts = method->rows <= FEW_ROWS && method->columns >= lanes && lanes >= 4 && !is_fp8;
    if (method->engine != ENGINE_VECTORS || (right->type->dtype != method->factor && !converts)) return false;
    if (right->inner_axis == column) return right->buffer || method->rows <= MAX_UNPACKED_ROWS;
    if (right->inner_axis != column - 1 || method->rows > FEW_ROWS || method->depth % lanes || method->columns % lanes)
        return false;
    method->engine = ENGINE_COLUMNS;
    return true;
}

void lower_dot(Lowering *lowering) {
    Function *out = lowering->out;
    const Inst *inst = ir_inst(lowering->tiles, lowering->position);
    int column = inst->type->rank - 1;
    Method method = choose_method(lowering, inst);
    const Buffer *sum = result_buffer(lowering, column);
    View left = view_of_tile(lowering, inst->operands[0], method.factor);
    View right = view_of_tile(lowering, inst->operands[1], method.factor);
    if (add_to_batch(lowering, &left, &right)) return;
    if (left.buffer == sum) left = copy_of_view(lowering, &left, method.factor, column);
    if (right.buffer == sum) right = copy_of_view(lowering, &right, method.factor, column);
    bool fresh = !lowering->plain && ir_is_constant(lowering->tiles, inst->operands[2], 0);
    if (!fresh && lowering->buffers[inst->operands[2]] != sum) fill_buffer(lowering, sum, inst->operands[2]);
    if (lowering->plain) {
        multiply_plainly(lowering, &left, &right, sum);
        return;
    }
    Call call = {.count = DOT_AHEAD};
    bool goes_on = lowering->plans[lowering->position].location && inst->region;
    if (goes_on) fetch_ahead(lowering, &call, &left, column, method.depth);
    if (!pack_into_panel(lowering, &call, &right)) {
        if (goes_on) fetch_ahead(lowering, &call, &right, column - 1, method.depth);
        if (!takes_unpacked(lowering, &method, &right)) {
            View packed =
                view_of_buffer(lowering, temporary_buffer(lowering, packed_type(out, &method, right.type), column));
            pack_right(lowering, &method, &packed, &right);
            right = packed;
        }
    }
    /* Single elements can be read along any axis, but a tensor's long strides would crowd a few sets of the cache. */
    if (method.engine == ENGINE_VECTORS && left.inner_axis != column && !left.buffer)
        left = copy_of_view(lowering, &left, method.factor, left.inner_axis);
    left = view_as(lowering, &left, method.factor, method.engine == ENGINE_VECTORS ? left.inner_axis : column);
    call.at[DOT_DEPTH] = ir_i32(out, method.depth);
    call.at[DOT_FRESH] = ir_bool(out, fresh);
    multiply(lowering, &call, &method, &left, &right, sum);
    if (is_biased(&method)) undo_bias(lowering, &left, sum);
}
