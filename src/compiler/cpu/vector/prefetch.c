/* A long loop that only computes leaves memory idle, and the loops around it then wait on memory alone. So each long
 * contiguous access remembers where it stopped, which is mostly where it will start next time, and the computing loop
 * fetches from there. A wrong guess costs a little time and nothing else. */
#include "compiler/cpu/vector/loop.h"

enum { MIN_LOOP_LENGTH = 256, LINE_BYTES = 64 };

static bool is_long(const Function *function, Value loop) {
    return ir_inst(function, loop)->op == OP_LANES && ir_inst(function, loop)->imm[0] >= MIN_LOOP_LENGTH;
}

static bool touches_memory(const Function *function, const Lane *lanes, Value value) {
    const Inst *inst = ir_inst(function, value);
    return (inst->op == OP_LOAD || inst->op == OP_STORE) && !lanes[inst->operands[0]].in_scratch;
}

static bool only_computes(const Function *function, const Lane *lanes, Value loop) {
    bool has_maths = false;
    for (Value value = loop; value < ir_inst(function, loop)->end; value++) {
        if (touches_memory(function, lanes, value)) return false;
        has_maths |= ir_inst(function, value)->op == OP_MATH;
    }
    return has_maths;
}

Streams find_streams(const Function *function, const Lane *lanes) {
    Streams streams = {0};
    for (Value loop = 1; loop < function->count && !streams.fetcher; loop++)
        if (is_long(function, loop) && only_computes(function, lanes, loop)) streams.fetcher = loop;
    for (Value value = 1; streams.fetcher && value < function->count && streams.count < MAX_STREAMS; value++) {
        const Inst *inst = ir_inst(function, value), *loop = ir_inst(function, inst->region),
                   *fetcher = ir_inst(function, streams.fetcher);
        bool is_beside_fetcher =
            loop->op == OP_LANES && loop->region == fetcher->region && loop->imm[0] == fetcher->imm[0];
        if (is_beside_fetcher && touches_memory(function, lanes, value) &&
            is_contiguous(function, lanes, inst->operands[0]))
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
        emit_line(emitter, "if (%s) stream%d = v%u + run * %d;",
                  lanes[mask].kind == SAME ? scalar_name(emitter, mask) : "1", stream, address,
                  (int)lanes[address].step);
    }
}

void emit_prefetches(Emitter *emitter, const Streams *streams, const Lane *lanes, Value loop, int elements) {
    for (int stream = 0; loop == streams->fetcher && stream < streams->count; stream++) {
        int size = (int)lanes[ir_inst(emitter->function, streams->accesses[stream])->operands[0]].step;
        for (int byte = 0; byte < elements * size; byte += LINE_BYTES)
            emit_line(emitter, "__builtin_prefetch((void *)(stream%d + (v%u + k) * %d + %d), 0, 2);", stream, loop,
                      size, byte);
    }
}
