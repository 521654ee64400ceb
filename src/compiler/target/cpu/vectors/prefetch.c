/* A long loop that only computes leaves memory idle, and the loops around it then wait on memory alone. So each long
 * contiguous access remembers where it stopped, which is mostly where it will start next time, and the computing loop
 * fetches from there. A wrong guess costs a little time and nothing else. */
#include "compiler/target/cpu/vectors/widening.h"

enum { MIN_LOOP_LENGTH = 256, LINE_BYTES = 64 };

static bool is_long(const Function *function, Value loop) {
    return ir_inst(function, loop)->op == OP_VECTORS && ir_inst(function, loop)->imm[0] >= MIN_LOOP_LENGTH &&
           !ir_inst(function, loop)->imm[1];
}

static bool touches_memory(const Function *function, const Lane *lanes, Value value) {
    const Inst *inst = ir_inst(function, value);
    return (inst->op == OP_LOAD || inst->op == OP_STORE) && !lanes[inst->operands[0]].in_scratch;
}

static bool has(const Function *function, const Lane *lanes, Value loop, Op op) {
    for (Value value = loop; value < ir_inst(function, loop)->end; value++)
        if (ir_inst(function, value)->op == op && (op == OP_MATH || touches_memory(function, lanes, value)))
            return true;
    return false;
}

/* Best is a loop of maths alone, then any other that touches no tensor, then a second pass that reads and only sums. */
static int fitness(const Function *function, const Lane *lanes, Value loop, bool follows_a_read) {
    if (!follows_a_read || has(function, lanes, loop, OP_STORE)) return 0;
    if (!has(function, lanes, loop, OP_LOAD)) return 2 + has(function, lanes, loop, OP_MATH);
    return ir_inst(function, ir_inst(function, loop)->end - 1)->op == OP_ACCUMULATE;
}

void plan_streams(Widening *self) {
    const Function *function = self->old;
    Value reader = 0;
    int best = 0, count = 0;
    for (Value loop = 1; loop < function->count; loop++) {
        if (!is_long(function, loop)) continue;
        int own = fitness(function, self->lanes, loop, reader);
        if (own > best) best = own, self->fetcher = loop;
        if (!reader && has(function, self->lanes, loop, OP_LOAD)) reader = loop;
    }
    for (Value value = 1; self->fetcher && value < function->count && count < MAX_STREAMS; value++) {
        const Inst *inst = ir_inst(function, value), *loop = ir_inst(function, inst->region);
        /* What later loops load is mostly weights, which stay in the cache. */
        bool streams_on = inst->op == OP_STORE || inst->region < self->fetcher;
        if (!is_long(function, inst->region) || loop->imm[0] != ir_inst(function, self->fetcher)->imm[0] ||
            !streams_on || !touches_memory(function, self->lanes, value) ||
            !is_contiguous(function, self->lanes, inst->operands[0]))
            continue;
        self->streams[count] = value;
        self->stream_ends[count++] = IR(self->code, OP_LASTING);
    }
}

/* Ends count from here, so that the first guess is memory that exists. */
static Value origin(Function *code) { return IR(code, OP_SCRATCH, ir_type(code, LL_I8, 1, 0, NULL)); }

void record_stream_ends(Widening *self, Value loop, Value length) {
    Function *code = self->code;
    for (int stream = 0; stream < MAX_STREAMS; stream++) {
        const Inst *access = ir_inst(self->old, self->streams[stream]);
        if (access->region != loop) continue;
        Value region = code->region, first = self->rewrite.map[ir_inst(self->old, access->operands[0])->operands[0]];
        if (access->operands[1] < loop) ir_only_if(code, self->rewrite.map[access->operands[1]]);
        Value end = ir_bitcast(code, ir_binary(code, OP_ADDPTR, first, length), LL_I64);
        ir_set(code, self->stream_ends[stream], ir_binary(code, OP_SUB, end, ir_bitcast(code, origin(code), LL_I64)));
        ir_close_to(code, region);
    }
}

void prefetch_streams(Widening *self, Value start) {
    Function *code = self->code;
    for (int stream = 0; stream < MAX_STREAMS && self->streams[stream]; stream++) {
        int64_t size = self->lanes[ir_inst(self->old, self->streams[stream])->operands[0]].step;
        Value first = ir_binary(code, OP_ADDPTR, origin(code), ir_get(code, self->stream_ends[stream]));
        first = ir_binary(code, OP_ADDPTR, first,
                          ir_with_int(code, OP_MUL, ir_binary(code, OP_ADD, start, self->position), size));
        for (int byte = 0; byte < size * self->loop->width * self->loop->copies; byte += LINE_BYTES)
            ir_unary(code, OP_PREFETCH, ir_binary(code, OP_ADDPTR, first, ir_i64(code, byte)));
    }
}
