/* Gives each buffer its place. Buffers that are never in use together may share memory. */
#include "compiler/target/cuda/lower/lowering.h"

enum { SMALL_BYTES = 1024, UNSHARED_BUDGET_BYTES = 8192, SCRATCH_ALIGNMENT = 1024 };

size_t shared_limit(int arch) {
    size_t kibibytes = arch < 80 ? 64 : arch == 80 || arch == 87 ? 163 : arch == 90 || arch / 10 == 10 ? 227 : 99;
    return kibibytes * 1024;
}

static size_t round_up(size_t size, size_t unit) { return (size + unit - 1) / unit * unit; }

/* What is written before a loop and read in it is needed in every trip. */
static void extend_over_loops(const Function *code, Buffer *buffer) {
    Value ends[2] = {buffer->first, buffer->last};
    for (int which = 0; which < 2; which++)
        for (Value region = ir_inst(code, ends[which])->region; region; region = ir_inst(code, region)->region) {
            const Inst *loop = ir_inst(code, region);
            if (!op_is(loop->op, REPEATS)) continue;
            if (!buffer->is_variable && region < ends[0] && ends[1] < loop->end) continue;
            if (region < buffer->first) buffer->first = region;
            if (loop->end > buffer->last) buffer->last = loop->end;
        }
}

static bool overlap(const Buffer *left, const Buffer *right) {
    return left->is_shared == right->is_shared && left->offset < right->offset + right->bytes &&
           right->offset < left->offset + left->bytes;
}

/* The lowest offset at which it is out of the way of the buffers placed so far. */
static void place(Buffer *buffer, bool is_shared, Buffer *const *placed, size_t count) {
    buffer->is_shared = is_shared;
    buffer->offset = 0;
    for (size_t index = 0; index < count; index++) {
        const Buffer *other = placed[index];
        if (other->first > buffer->last || buffer->first > other->last || !overlap(buffer, other)) continue;
        buffer->offset = round_up(other->offset + other->bytes, buffer->alignment);
        index = SIZE_MAX; /* start again */
    }
}

/* Two ranges overlap exactly when one holds the start of the other. Bit 0 stands for global memory. */
static void mark_ranges(Buffer *const *buffers, size_t count) {
    for (size_t index = 0, starts = 0; index < count; index++) {
        const Buffer *start = buffers[index];
        bool repeated = false;
        for (size_t other = 0; other < index && !repeated; other++)
            repeated = buffers[other]->is_shared == start->is_shared && buffers[other]->offset == start->offset;
        if (repeated) continue;
        uint64_t bit = UINT64_C(2) << (starts++ % 63);
        for (size_t other = 0; other < count; other++)
            if (overlap(start, buffers[other]) && buffers[other]->offset <= start->offset)
                buffers[other]->ranges |= bit;
    }
}

static int priority(const Buffer *buffer) {
    return buffer->needs_shared ? 0 : buffer->is_reserved ? 1 : buffer->bytes <= SMALL_BYTES ? 2 : 3;
}

bool allocate_buffers(Lowering *lowering) {
    size_t count = 0, unshared_bytes = 0;
    Buffer **placed = ARENA_NEW(lowering->arena, Buffer *, lowering->buffer_count);
    for (int turn = 0; turn < 4; turn++)
        for (Buffer *buffer = lowering->buffers; buffer; buffer = buffer->older) {
            if (priority(buffer) != turn || !buffer->first) continue;
            extend_over_loops(lowering->code, buffer);
            /* Sharing can cost a barrier, which a small buffer is not worth. */
            if (buffer->is_reserved || (turn == 2 && (unshared_bytes += buffer->bytes) <= UNSHARED_BUDGET_BYTES)) {
                buffer->first = 1;
                buffer->last = lowering->code->count;
            }
            place(buffer, true, placed, count);
            if (buffer->offset + buffer->bytes > shared_limit(lowering->plan->arch))
                place(buffer, false, placed, count);
            if (turn < 2 && !buffer->is_shared) return false;
            size_t *total = buffer->is_shared ? &lowering->shared_bytes : &lowering->scratch_bytes;
            if (buffer->offset + buffer->bytes > *total) *total = buffer->offset + buffer->bytes;
            placed[count++] = buffer;
            Inst *address = &lowering->code->insts[buffer->address];
            address->op = buffer->is_shared ? OP_SHARED_BUFFER : OP_SCRATCH_BUFFER;
            address->imm[0] = (int64_t)buffer->offset;
        }
    lowering->scratch_bytes = round_up(lowering->scratch_bytes, SCRATCH_ALIGNMENT);
    mark_ranges(placed, count);
    return true;
}
