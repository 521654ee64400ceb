/* A long loop that only computes leaves memory idle, and the loops around it then wait on memory alone. So each long
 * contiguous access remembers where it stopped, which is mostly where it will start next time, and the computing loop
 * fetches from there. A wrong guess costs a little time and nothing else. */
#include "compiler/emit/c/vector/loop.h"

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

Streams find_streams(const Function *function, const Lane *lanes) {
    Streams streams = {0};
    Value reader = 0;
    int best = 0;
    for (Value loop = 1; loop < function->count; loop++) {
        if (!is_long(function, loop)) continue;
        int own = fitness(function, lanes, loop, reader);
        if (own > best) best = own, streams.fetcher = loop;
        if (!reader && has(function, lanes, loop, OP_LOAD)) reader = loop;
    }
    for (Value value = 1; streams.fetcher && value < function->count && streams.count < MAX_STREAMS; value++) {
        const Inst *inst = ir_inst(function, value), *loop = ir_inst(function, inst->region);
        /* What later loops load is mostly weights, which stay in the cache. */
        bool streams_on = inst->op == OP_STORE || inst->region < streams.fetcher;
        if (is_long(function, inst->region) && loop->imm[0] == ir_inst(function, streams.fetcher)->imm[0] &&
            streams_on && touches_memory(function, lanes, value) && is_contiguous(function, lanes, inst->operands[0]))
            streams.accesses[streams.count++] = value;
    }
    return streams;
}

void declare_streams(Emitter *emitter, const Streams *streams) {
    for (int stream = 0; stream < streams->count; stream++) emit_line(emitter, "i64 stream%d = (i64)scratch;", stream);
}

void emit_stream_updates(Emitter *emitter, const Streams *streams, const Lane *lanes, Value loop) {
    for (int stream = 0; stream < streams->count; stream++) {
        const Inst *access = ir_inst(emitter->function, streams->accesses[stream]);
        if (access->region != loop) continue;
        Value address = access->operands[0], mask = access->operands[1];
        emit_line(emitter, "if (%s) stream%d = %s + run * %d;",
                  lanes[mask].kind == SAME ? scalar_name(emitter, mask) : "1", stream,
                  scalar_name(emitter, ir_inst(emitter->function, address)->operands[0]), (int)lanes[address].step);
    }
}

void emit_prefetches(Emitter *emitter, const Streams *streams, const Lane *lanes, Value loop, int elements) {
    for (int stream = 0; loop == streams->fetcher && stream < streams->count; stream++) {
        int size = (int)lanes[ir_inst(emitter->function, streams->accesses[stream])->operands[0]].step;
        for (int byte = 0; byte < elements * size; byte += LINE_BYTES)
            emit_line(emitter, "__builtin_prefetch((void *)(stream%d + (start + k) * %d + %d), 0, 2);", stream, size,
                      byte);
    }
}
