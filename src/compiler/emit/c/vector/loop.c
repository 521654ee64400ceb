#include "compiler/emit/c/vector/loop.h"

#include "compiler/ir/numbers.h"

typedef struct {
    Vectors vectors;
    const Function *function;
    const Lane *lanes;
    const Streams *streams;
    Value loop, end;
    int copies, copy; /* a trip handles this many vectors, side by side, each with its own partial results */
    Value true_mask;  /* known to hold wherever the body runs */
    bool at_edge;     /* only the lanes in `live` count */
} Loop;

#define SAY(...) arena_printf(loop->vectors.emitter->arena, __VA_ARGS__)
#define LINE(...) emit_line(loop->vectors.emitter, __VA_ARGS__)

static ll_dtype dtype_of(const Loop *loop, Value value) { return type_storage(ir_type_of(loop->function, value)); }
static const char *type_of(const Loop *loop, Value value) { return vector_type(&loop->vectors, dtype_of(loop, value)); }
static const char *scalar(const Loop *loop, Value value) { return scalar_name(loop->vectors.emitter, value); }
static const char *step_of(const Loop *loop, Value value) {
    return loop->lanes[value].kind == SAME ? "0LL" : scalar(loop, ir_inst(loop->function, value)->operands[1]);
}

static const char *name_of(const Loop *loop, Value value) {
    return SAY("x%u%s", value, loop->copies > 1 ? SAY("_%d", loop->copy) : "");
}

static const char *vector(const Loop *loop, Value value) {
    if (loop->lanes[value].kind != SAME) return name_of(loop, value);
    return vector_splat(&loop->vectors, dtype_of(loop, value), scalar(loop, value));
}

/* A value that is not varied, in the first lane of this vector. */
static const char *first_lane(const Loop *loop, Value value) {
    if (loop->lanes[value].kind == SAME) return scalar(loop, value);
    return SAY("%s + %s * %s", scalar(loop, ir_inst(loop->function, value)->operands[0]),
               loop->copy ? SAY("(k + %d)", loop->copy * loop->vectors.lanes) : "k", step_of(loop, value));
}

static Access access_of(const Loop *loop, const Inst *inst) {
    Value address = inst->operands[0], indices = gather_indices(loop->function, loop->lanes, address);
    Access access = {dtype_of(loop, inst->operands[2])};
    int size = (int)ll_dtype_size(access.dtype);
    Value base = indices ? ir_inst(loop->function, address)->operands[0] : address;
    const Lane *lane = &loop->lanes[base];
    if (loop->lanes[address].kind == VARIED) {
        access.offsets = vector(loop, indices ? indices : address);
        access.offset_scale = indices ? size : 1;
    } else {
        access.contiguous = is_contiguous(loop->function, loop->lanes, address);
        access.maybe_contiguous = lane->step_at_run_time;
        access.backwards = !lane->step_at_run_time && lane->step == -size;
        access.alternate = !lane->step_at_run_time && lane->step == 2 * (int64_t)size;
        access.overhang_is_safe = lane->in_scratch;
    }
    if (lane->kind != VARIED) {
        access.first = first_lane(loop, base);
        access.step = step_of(loop, base);
    }
    return access;
}

static void emit_access(const Loop *loop, Value value) {
    const Inst *inst = ir_inst(loop->function, value);
    Value mask = inst->operands[1];
    Access access = access_of(loop, inst);
    bool by_run = loop->lanes[mask].kind == SAME;
    bool branches = by_run && mask != loop->true_mask && !ir_is_constant(loop->function, mask, 1);
    const char *lanes = by_run ? (loop->at_edge ? "live" : NULL) : vector(loop, mask);
    if (by_run && loop->at_edge) access.live_count = "(run - k)";
    if (!by_run && loop->at_edge) {
        LINE("%s m%u = %s & live;", type_of(loop, mask), value, lanes);
        lanes = SAY("m%u", value);
    }
    LINE("%s %s = %s;", type_of(loop, inst->operands[2]), name_of(loop, value), vector(loop, inst->operands[2]));
    if (branches) LINE("if (!SELDOM(!%s)) {", scalar(loop, mask));
    (inst->op == OP_LOAD ? emit_vector_load : emit_vector_store)(&loop->vectors, &access, name_of(loop, value), lanes);
    if (branches) LINE("}");
}

static const char *combine(const Loop *loop, const Inst *accumulate, const char *left, const char *right) {
    Value variable = accumulate->operands[0];
    Inst inst = {(Op)accumulate->imm[0], ir_type_of(loop->function, variable), OPERANDS(variable, variable)};
    return vector_operation(&loop->vectors, &inst, (const char *[]){left, right});
}

static const char *identity(const Loop *loop, const Inst *accumulate) {
    ll_dtype dtype = dtype_of(loop, accumulate->operands[0]);
    return vector_splat(&loop->vectors, dtype,
                        scalar_literal(loop->vectors.emitter, dtype, identity_bits((Op)accumulate->imm[0], dtype)));
}

static void emit_accumulate(const Loop *loop, Value value) {
    const Inst *inst = ir_inst(loop->function, value);
    const char *type = type_of(loop, inst->operands[1]), *term = vector(loop, inst->operands[1]);
    if (loop->at_edge)
        term = vector_select(&loop->vectors, dtype_of(loop, inst->operands[1]), "live", term, identity(loop, inst));
    const char *partial = SAY("p%u_%d", value, loop->copy);
    LINE("%s %s = %s;", type, name_of(loop, value), term);
    LINE("%s = %s;", partial, combine(loop, inst, partial, name_of(loop, value)));
}

/* Each round combines a lane with the one twice as far back as before. */
static void emit_running(const Loop *loop, Value value) {
    const Inst *inst = ir_inst(loop->function, value);
    const Vectors *vectors = &loop->vectors;
    ll_dtype dtype = dtype_of(loop, value);
    const char *type = type_of(loop, value), *name = name_of(loop, value), *other = SAY("%s_other", name);
    LINE("%s %s = %s, %s;", type, name, vector(loop, inst->operands[1]), other);
    for (int distance = 1; distance < vectors->lanes; distance *= 2) {
        LINE("%s = %s;", other, vector_shift_in(vectors, dtype, name, name, distance, distance));
        LINE("%s = %s;", other, combine(loop, inst, other, name));
        LINE("%s = %s;", name, vector_shift_in(vectors, dtype, name, other, distance, 0));
    }
    LINE("%s = %s;", other, vector_splat(vectors, dtype, scalar(loop, inst->operands[0])));
    LINE("%s = %s;", name, combine(loop, inst, other, name));
    int last = vectors->lanes - 1;
    LINE("v%u = %s[%s];", inst->operands[0], name,
         loop->at_edge ? SAY("run - k > %d ? %d : run - k - 1", last, last) : SAY("%d", last));
}

static void emit_operation(const Loop *loop, Value value) {
    const Inst *inst = ir_inst(loop->function, value);
    const char *operands[3] = {0}, *expression = NULL;
    for (uint32_t slot = 0; slot < inst->operand_count; slot++) operands[slot] = vector(loop, inst->operands[slot]);
    if (inst->op == OP_SELECT && loop->lanes[inst->operands[0]].kind == SAME)
        expression = SAY("%s ? %s : %s", scalar(loop, inst->operands[0]), operands[1], operands[2]);
    else
        expression = vector_operation(&loop->vectors, inst, operands);
    if (expression) {
        LINE("%s %s = %s;", type_of(loop, value), name_of(loop, value), expression);
        return;
    }
    for (uint32_t slot = 0; slot < inst->operand_count; slot++) {
        Value operand = inst->operands[slot];
        operands[slot] =
            loop->lanes[operand].kind == SAME ? scalar(loop, operand) : SAY("%s[l]", name_of(loop, operand));
    }
    LINE("%s %s = {};", type_of(loop, value), name_of(loop, value));
    LINE("for (int l = 0; l < %d%s; l++) %s[l] = %s;", loop->vectors.lanes, loop->at_edge ? " && l < run - k" : "",
         name_of(loop, value), scalar_expression(loop->vectors.emitter, inst, operands));
}

static void emit_vector(const Loop *loop, Value value) {
    Op op = ir_inst(loop->function, value)->op;
    loop->vectors.emitter->site = ir_inst(loop->function, value)->site;
    if (loop->lanes[value].kind == VARIED) {
        (op == OP_LOAD || op == OP_STORE ? emit_access
         : op == OP_RUNNING              ? emit_running
         : op == OP_ACCUMULATE           ? emit_accumulate
                                         : emit_operation)(loop, value);
        return;
    }
    const char *element = ll_dtype_name(dtype_of(loop, value));
    LINE("%s %s = (%s)(%s) + %s * (%s)%s;", type_of(loop, value), name_of(loop, value), element,
         first_lane(loop, value), vector_iota(&loop->vectors, dtype_of(loop, value)), element, step_of(loop, value));
}

static bool needs_vector(const Lane *lane) { return lane->as_vector && lane->kind != SAME; }

static void emit_body(Loop *loop) {
    const Vectors *vectors = &loop->vectors;
    ll_dtype mask = bits_dtype(vectors, LL_BOOL);
    if (loop->at_edge) {
        const char *count =
            vector_splat(vectors, mask, SAY("run - k < %d ? run - k : %d", vectors->lanes, vectors->lanes));
        LINE("%s live = %s;", vector_type(vectors, mask),
             vector_compare(vectors, mask, vector_iota(vectors, mask), "<", count));
    }
    for (Value value = loop->loop; value < loop->end; value++)
        for (loop->copy = 0; needs_vector(&loop->lanes[value]) && loop->copy < (loop->at_edge ? 1 : loop->copies);
             loop->copy++)
            emit_vector(loop, value);
    vectors->emitter->site = ir_inst(loop->function, loop->loop)->site;
}

static void start_partials(const Loop *loop, Value value) {
    const Inst *inst = ir_inst(loop->function, value);
    for (int turn = 0; turn < loop->copies; turn++)
        LINE("%s p%u_%d = %s;", type_of(loop, inst->operands[0]), value, turn, identity(loop, inst));
}

static void finish_partials(const Loop *loop, Value value) {
    const Inst *inst = ir_inst(loop->function, value);
    Value variable = inst->operands[0];
    const char *total = SAY("p%u_0", value), *other = SAY("p%u_1", value);
    for (int half = loop->copies / 2; half; half /= 2)
        for (int turn = 0; turn < half; turn++) {
            const char *partial = SAY("p%u_%d", value, turn);
            LINE("%s = %s;", partial, combine(loop, inst, partial, SAY("p%u_%d", value, turn + half)));
        }
    if (loop->copies == 1) LINE("%s %s;", type_of(loop, variable), other);
    for (int distance = loop->vectors.lanes / 2; distance; distance /= 2) {
        LINE("%s = %s;", other, vector_swap(&loop->vectors, dtype_of(loop, variable), total, distance));
        LINE("%s = %s;", total, combine(loop, inst, total, other));
    }
    Inst last = {(Op)inst->imm[0], ir_type_of(loop->function, variable), OPERANDS(variable, variable)};
    const char *result = SAY(dtype_of(loop, variable) == LL_BOOL ? "(%s[0] & 1)" : "%s[0]", total);
    LINE("v%u = %s;", variable,
         scalar_expression(loop->vectors.emitter, &last, (const char *[]){scalar(loop, variable), result}));
}

static void for_accumulators(const Loop *loop, void (*emit)(const Loop *, Value)) {
    for (Value value = loop->loop; value < loop->end; value++)
        if (ir_inst(loop->function, value)->op == OP_ACCUMULATE) emit(loop, value);
}

/* The mask, fixed for a run, under which the loop has all its effects; or 0. */
static Value common_mask(const Loop *loop) {
    Value mask = 0;
    for (Value value = loop->loop + 1; value < loop->end; value++) {
        const Inst *inst = ir_inst(loop->function, value);
        if (!op_is(inst->op, EFFECT)) continue;
        if (inst->op != OP_STORE || loop->lanes[inst->operands[1]].kind != SAME || (mask && mask != inst->operands[1]))
            return 0;
        mask = inst->operands[1];
    }
    return ir_is_constant(loop->function, mask, 1) ? 0 : mask;
}

static void emit_run(Loop *loop, bool has_whole_vectors, bool has_edge) {
    if (loop->true_mask) LINE("if (%s) {", scalar(loop, loop->true_mask));
    LINE("i64 k = 0;");
    for (int edge = !has_whole_vectors; edge <= has_edge; edge++) {
        int trip = loop->vectors.lanes * (edge ? 1 : loop->copies);
        LINE("for (; k < %s; k += %d) {", edge ? "run" : SAY("(run & -%d)", trip), trip);
        loop->at_edge = edge;
        if (!edge) emit_prefetches(loop->vectors.emitter, loop->streams, loop->lanes, loop->loop, trip);
        emit_body(loop);
        LINE("}");
    }
    if (loop->true_mask) LINE("}");
}

Vectors choose_vectors(Emitter *emitter, ll_isa isa, int widest, int length) {
    int lanes = isa_vector_bytes(isa) / widest;
    while (lanes > 4 && lanes / 2 >= length) lanes /= 2;
    return (Vectors){emitter, isa, lanes, lanes * widest < 16 ? 16 / lanes : widest};
}

/* Copies hide the loop's own cost in a short body, and the latency of a long chain of maths. Each costs compile time.
 */
static int choose_copies(const Loop *loop, int trips) {
    int size = 0, functions = 0;
    for (Value value = loop->loop; value < loop->end; value++) {
        size += needs_vector(&loop->lanes[value]) && ir_inst(loop->function, value)->op != OP_BITCAST;
        functions += needs_vector(&loop->lanes[value]) && ir_inst(loop->function, value)->op == OP_MATH;
    }
    if (trips < 32 || size > 24 || functions > 1) return 1;
    return size <= 8 && !functions ? 4 : 2;
}

void emit_vector_loop(Emitter *emitter, ll_isa isa, const Lane *lanes, const Streams *streams, Value opener) {
    const Function *function = emitter->function;
    Value inner = opener;
    while (ir_inst(function, inner)->op != OP_VECTORS) inner++;
    const Inst *inst = ir_inst(function, inner);
    int length = (int)inst->imm[0];
    bool has_runs = inner != opener;
    Loop state =
             {choose_vectors(emitter, isa, lanes[inner].widest, length), function, lanes, streams, inner, inst->end, 1},
         *loop = &state;
    int width = loop->vectors.lanes;
    if (!inst->imm[1]) loop->copies = choose_copies(loop, length / width);
    loop->true_mask = common_mask(loop);
    LINE("{");
    for_accumulators(loop, start_partials);
    if (has_runs) {
        const Inst *runs = ir_inst(function, opener);
        LINE("for (i64 start = 0, run; start < %s; start += run) {",
             runs->operand_count ? scalar(loop, runs->operands[0]) : SAY("%d", length));
        LINE("i32 v%u = start;", opener);
    }
    for (Value value = opener + 1; value < inner; value++) {
        emitter->site = ir_inst(function, value)->site;
        if (!emitter->dialect->statement(emitter, value)) emit_statement(emitter, value);
    }
    emitter->site = inst->site;
    LINE(has_runs ? "run = %s;" : "const i64 start = 0, run = %s;", scalar(loop, inst->operands[0]));
    emit_stream_updates(emitter, streams, lanes, inner);
    bool has_edge = has_runs || length % (width * loop->copies);
    /* The edge's code takes whole vectors too, only more slowly. */
    emit_run(loop, length >= width && !(has_edge && inst->imm[1]), has_edge);
    if (has_runs) LINE("}");
    for_accumulators(loop, finish_partials);
    LINE("}");
}
