/* Lowers tile IR to the scalar code of one thread. Every thread computes every scalar, so control flow is the same in
 * all of them. The code is a series of steps; each records what memory it touches, and barriers are placed afterwards
 * between the steps that conflict. */
#pragma once

#include "compiler/analysis/elements.h"
#include "compiler/target/cuda/plan/products.h"

/* Memory that all threads of a program see: shared memory while there is room, then global scratch. */
typedef struct Buffer {
    Value address;
    const Type *type; /* of the tile in it */
    size_t bytes, alignment;
    int inner;         /* the axis whose elements are neighbours */
    Panels panels;     /* with rows, if it lies so */
    bool needs_shared; /* tensor cores read it, or copies fill it */
    Value shift;       /* in a ring: the offset of the current stage */
    bool is_variable;  /* its contents last from one trip of a loop to the next */
    bool is_reserved;  /* it has shared memory to itself for the whole kernel */
    Value first, last; /* the steps between which it is in use */
    bool is_shared;
    size_t offset;
    uint64_t ranges; /* buffers that overlap have a bit in common */
    struct Buffer *older;
} Buffer;

/* A thread's share of a tile, in registers. */
typedef struct {
    Value variable;
    const Type *element;
    bool packed; /* into 32-bit words, as in memory */
    int inner;   /* the axis whose slots are neighbours */
} Array;

typedef struct {
    const Array *array;
    Buffer *buffer;
    Buffer *stages[2];               /* of a product's factors */
    const struct Arrivals *arrivals; /* of a loop */
} Location;

typedef struct Feed Feed;

/* The barriers in shared memory at which bulk copies arrive, one for each stage of a ring. They are made once, so the
 * variables last from one run of the loop to the next. */
typedef struct Arrivals {
    Buffer *barriers;
    Value stage, phase; /* to wait for next */
} Arrivals;

/* One tile, by the copy engine. */
typedef struct {
    Value possible; /* the same in all threads */
    Value position;
} BulkCopy;

enum { ALWAYS_NEEDED = 1 }; /* as a barrier's immediate */

typedef struct Touch {
    Value step;
    Buffer *buffer; /* null for the kernel's own global memory */
    bool writes;
    const struct Touch *older;
} Touch;

/* A loop nest over a thread's slots. Along `inner` it goes by runs of `width` slots, with lanes inside each run. */
typedef struct {
    const Layout *layout;
    int inner, width;
    bool unrolled;
    Value region; /* the one around it */
    Value run_slot, run_index, lane;
    Value slots[IR_MAX_RANK], index[IR_MAX_RANK];
} Sweep;

typedef struct Lowering {
    Elements elements;
    Plan *plan;
    const Function *tiles;
    Function *code;
    Arena *arena;
    Facts facts;
    Value thread;
    Value warp_start; /* the first thread of its warp, in a form that the assembler knows to be the same across it */
    Value *scalars;   /* by value of `tiles`, as is `locations` */
    Location *locations;
    Sweep *sweep;
    Value step;
    const Value *arguments; /* inside a user's combining function, where threads go their own ways */
    const Feed *feed;
    Value program_ids[3]; /* if they are not the block's own place in the grid */
    Value assumed;        /* a tile of truths that has been tested, and is true everywhere */
    Buffer *buffers;
    const Touch *touches;
    int buffer_count;
    bool replan; /* some tile has to go through memory after all */
    bool reports, can_be_stopped;
    size_t shared_bytes, scratch_bytes;
} Lowering;

#define SAY(lowering, ...) arena_printf((lowering)->arena, __VA_ARGS__)
#define DO(lowering, op, ...) IR((lowering)->code, op, OPERANDS(__VA_ARGS__))

/* builder.c: scalar code */
const Type *element_type(const Lowering *lowering, Value tile);
Value times_plus(Lowering *lowering, Value value, int64_t factor, Value addend);
/* For `lowland explain`: what the current line became, and why. */
#define NOTE(lowering, form, ...) IR((lowering)->code, OP_NOTE, .string = SAY(lowering, form "\t" __VA_ARGS__))
/* The counter of a new loop; a constant if there is only one trip. `unroll` is 0 for all trips. */
Value open_repeat(Lowering *lowering, int64_t count, int unroll);
/* As ir_close_to, and forgets the elements that were computed inside. */
void close_to(Lowering *lowering, Value region);
/* The bits of the thread's number that are in `mask`, packed together. */
Value thread_bits(Lowering *lowering, uint32_t mask);
/* True in one of each set of threads that agree on the bits in `mask`. */
Value is_owner(Lowering *lowering, uint32_t mask);

/* sweep.c */
void begin_step(Lowering *lowering);
void note_access(Lowering *lowering, Buffer *buffer, bool writes);
/* The index along an axis of one of this thread's slots. */
Value index_of_slot(Lowering *lowering, const AxisLayout *axis, Value slot);
void sweep_begin(Lowering *lowering, Sweep *sweep, const Layout *layout, int inner, int width);
/* With the layout's own runs. */
void sweep_begin_runs(Lowering *lowering, Sweep *sweep, const Layout *layout);
/* Opens the loops of the axes in the mask; along the inner axis, over its runs. */
void sweep_axes(Lowering *lowering, uint32_t axes);
void sweep_lanes(Lowering *lowering);
void sweep_set_lane(Lowering *lowering, Value lane);
/* Begins a sweep and opens all its loops. */
void sweep_all(Lowering *lowering, Sweep *sweep, const Layout *layout);
/* Closes all its loops, so that they can be opened again. */
void sweep_rewind(Lowering *lowering);
void sweep_end(Lowering *lowering);
/* False where the current slot is padding. */
Value sweep_valid(Lowering *lowering);
/* The element of a tile at the current slot. */
Value swept_element(Lowering *lowering, Value tile);
/* Opens a loop that deals out the numbers below `count` to the threads. */
Value deal_out(Lowering *lowering, int64_t count);

/* storage.c */
const Array *new_array(Lowering *lowering, const Type *element, int64_t length, bool packed, int inner);
Value array_get(Lowering *lowering, const Array *array, Value slot);
void array_set(Lowering *lowering, const Array *array, Value slot, Value value);
/* The slot of the sweep's current element, in an array that has the sweep's layout. */
Value sweep_slot(Lowering *lowering, int inner);
Buffer *new_tile_buffer(Lowering *lowering, const Type *type);
Buffer *new_panel_buffer(Lowering *lowering, const Type *type, Panels panels);
Buffer *new_flat_buffer(Lowering *lowering, const Type *element, int64_t count);
Value buffer_offset(Lowering *lowering, const Buffer *buffer, const Value *index);
Value buffer_get(Lowering *lowering, Buffer *buffer, const Value *index);
void buffer_set(Lowering *lowering, Buffer *buffer, const Value *index, Value condition, Value value);
/* Makes the array and the buffer that the plan asks for. */
void make_location(Lowering *lowering, Value value);
void write_location(Lowering *lowering, Value value, const Value *index, Value element);
/* Copies the sweep's current run to a buffer: from an array that holds just that run, or else from a tile. */
void spill_run(Lowering *lowering, Buffer *buffer, const Array *array, Value tile);
/* A step that copies a tile to a buffer. */
void spill_tile(Lowering *lowering, Buffer *buffer, Value tile, const Layout *layout);
/* After the last write: fills the buffer from the array, or hands a scalar in a buffer to every thread. */
void finish_location(Lowering *lowering, Value value);
Value location_element(Elements *elements, Value value, const Value *index);

/* One for each kind of instruction */
void cuda_lower_range(Lowering *lowering, Value first, Value end);
void cuda_lower_scalar(Lowering *lowering, Value value);
void cuda_lower_load(Lowering *lowering, Value value);
void cuda_lower_store(Lowering *lowering, Value value);
void cuda_lower_atomic(Lowering *lowering, Value value);
void cuda_lower_assembly(Lowering *lowering, Value value);
void cuda_lower_reduce(Lowering *lowering, Value value);
void cuda_combine_in_memory(Lowering *lowering, Value value);
void cuda_combine_in_registers(Lowering *lowering, Value value);
void cuda_sort_in_memory(Lowering *lowering, Value value);
void cuda_sort_in_registers(Lowering *lowering, Value value);
void cuda_lower_histogram(Lowering *lowering, Value value);
void cuda_lower_dot(Lowering *lowering, Value value);
void cuda_lower_assert(Lowering *lowering, Value value);
void cuda_lower_print(Lowering *lowering, Value value);

/* Inlines the user's function of a fold or scan. Each array has a value for each of its tiles. */
Value *combine(Lowering *lowering, Value opener, const Value *earlier, const Value *later);

/* atomic.c: one element of an `atomic` or `cas`. Gives the old value. */
Value update_atomically(Lowering *lowering, const Inst *inst, Value live, Value address, Value expected, Value operand);

/* Tensor cores */
void cuda_lower_tensor_product(Lowering *lowering, const Product *product);
void await_sums(Lowering *lowering, const Array *sums);
Buffer **stage_of(Lowering *lowering, const Product *product, int side);
/* Follows ordinary stores to a stage, since warpgroup instructions read shared memory by a path of their own. */
void publish_writes(Lowering *lowering);
void stage_factor(Lowering *lowering, const Product *product, int side);
void stage_hoisted_factors(Lowering *lowering, Value source);
void cuda_lower_pipelined_loop(Lowering *lowering, Value loop);
void feed_while_multiplying(Lowering *lowering, Value dot);
/* A load that goes straight to a stage, and lands when its group of copies is awaited. */
void cuda_lower_copy(Lowering *lowering, const Stream *stream);

/* bulk.c */
/* At the start of the kernel. */
void make_arrivals(Lowering *lowering);
BulkCopy test_bulk_copy(Lowering *lowering, const Stream *stream);
void issue_bulk_copy(Lowering *lowering, const Stream *stream, BulkCopy copy, const Arrivals *arrivals, Value stage);

/* notes.c: says what the plan chose for an instruction. */
void note_placement(Lowering *lowering, Value value);

/* stopping.c: at the start of a loop's body. */
void heed_requests_to_stop(Lowering *lowering, Value loop);
void heed_requests_in_pipeline(Lowering *lowering, Value loop);

/* order.c: at the start of the kernel, chooses which program each block runs. */
void order_programs(Lowering *lowering);

/* After lowering */
/* False if the factors of products do not fit in shared memory. */
bool allocate_buffers(Lowering *lowering);
void place_barriers(Lowering *lowering);
