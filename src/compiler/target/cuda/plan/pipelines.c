/* Finds the loops whose loads can be copied ahead of time. What their addresses need is run early, and
 * twice, which changes nothing. In a loop that writes, a copy may be stale; feeding.c then makes it again. */
#include "compiler/target/cuda/plan/products.h"

enum { MAX_STAGES = 4, ENOUGH_STAGES = 3, FEW_SUMS = 64, SPARE_BYTES = 4096, MAX_BULK_ROWS = 256 };
enum { OLDEST_ARCH_TO_COPY = 80, SMALLEST_COPY_BYTES = 4, SMALL_STAGE_BYTES = 16384 };
enum { MAX_SHORT_STAGES = 16, BYTES_AHEAD_A_THREAD = 192 };

static bool is_write(const Inst *inst) { return inst->op == OP_STORE || inst->op == OP_ATOMIC; }

static bool writes(const Function *tiles, Value loop) {
    for (Value value = loop + 1; value < ir_inst(tiles, loop)->end; value++)
        if (is_write(ir_inst(tiles, value))) return true;
    return false;
}

static bool multiplies_in(const Function *tiles, Value loop) {
    for (Value value = loop + 1; value < ir_inst(tiles, loop)->end; value++)
        if (ir_inst(tiles, value)->op == OP_DOT && ir_inst(tiles, value)->region == loop) return true;
    return false;
}

/* It takes every trip, waits for no other program, and its writes can be followed. */
static bool runs_straight_through(const Plan *plan, Value loop) {
    const Inst *opener = ir_inst(plan->tiles, loop);
    for (Value value = loop + 1; value < opener->end; value++) {
        const Inst *inst = ir_inst(plan->tiles, value);
        if (is_write(inst) && (plan->values[value].uses || inst->region != loop || !has_range(plan, value)))
            return false;
        if (inst->op == OP_CAS || inst->op == OP_ASM || inst->op == OP_RETURN || inst->op == OP_ASSERT ||
            (inst->op == OP_LOAD && inst->imm[0]) || (inst->op == OP_LEAVE && inst->operands[0] <= loop))
            return false;
    }
    return ll_dtype_is_signed(opener->type->dtype);
}

/* Marks what a value needs from the loop's body. False if some of that cannot be run ahead. */
static bool mark_needed(const Function *tiles, Value loop, bool *copied, Value value) {
    const Inst *inst = ir_inst(tiles, value);
    if (value <= loop || copied[value] || inst->op == OP_CONST || inst->op == OP_VAR) return true;
    copied[value] = true;
    bool simple = op_is(inst->op, MAP) || inst->op <= OP_TAKE || (inst->op == OP_LOAD && !inst->imm[0]) ||
                  inst->op == OP_GET || inst->op == OP_SET;
    if (!simple || inst->region != loop) return false;
    for (uint32_t slot = 0; slot < inst->operand_count; slot++)
        if (!mark_needed(tiles, loop, copied, inst->operands[slot])) return false;
    if (inst->op != OP_GET) return true;
    if (inst->operands[0] > loop) return false;
    for (Value other = loop + 1; other < ir_inst(tiles, loop)->end; other++) {
        const Inst *write = ir_inst(tiles, other);
        if (write->op == OP_SET && write->operands[0] == inst->operands[0] &&
            (inst->type->rank || !mark_needed(tiles, loop, copied, other)))
            return false;
    }
    return true;
}

Product *next_in_loop(const Plan *plan, Value loop, Product *product) {
    product = product ? product->next : plan->products;
    while (product && ir_inst(plan->tiles, product->dot)->region != loop) product = product->next;
    return product;
}

/* Chooses how threads copy a load: by 16 bytes where it has such runs, or else by elements of at least 4. */
static bool plan_copies(const Plan *plan, Stream *stream) {
    const Inst *load = ir_inst(plan->tiles, stream->load);
    const Type *type = load->type;
    const Placement *placement = &plan->values[stream->load];
    int inner = placement->contiguous_axis, run = VECTOR_BYTES / type_size(type), threads = plan->threads;
    bool by_vectors = inner != NO_AXIS && type->shape[inner] % run == 0 && (type->rank == 2 || inner == type->rank - 1);
    if (!by_vectors && type_size(type) < SMALLEST_COPY_BYTES) return false;
    if (!by_vectors) inner = type->rank - 1, run = 1;
    while (threads * run > type->count) threads /= 2;
    stream->width = run;
    stream->layout = layout_blocked(type, threads, inner, run);
    if (by_vectors && type->rank == 2)
        stream->panels = (Panels){inner, type->shape[1 - inner], type->shape[inner] * type_size(type), 1};
    /* A copy can fill with zeros, and with nothing else. */
    return (ir_is_constant(plan->tiles, load->operands[2], 0) || ir_is_constant(plan->tiles, load->operands[1], 1)) &&
           plan_unrolls(plan, &stream->layout);
}

static bool is_read_in_place(const Plan *plan, const Product *product, const Factor *factor, const Stream *stream) {
    const Type *type = ir_type_of(plan->tiles, stream->load);
    return factor->source == stream->load && stream->panels.rows && stream->panels.inner == factor->inner &&
           type->dtype == product->dtype && factor->padded[factor->depth_axis] == type->shape[factor->depth_axis];
}

/* Pads its panels for the products that read it in place. False if it is not to be streamed. */
static bool plan_stage(const Plan *plan, Stream *stream, bool factors_only) {
    bool is_factor = false;
    for (const Product *product = plan->products; product; product = product->next)
        for (const Factor *factor = product->factors; factor < product->factors + 2; factor++) {
            if (factor->source == stream->load && (factor->hoisted || factor->in_registers)) return false;
            if (!is_read_in_place(plan, product, factor, stream)) continue;
            is_factor = true;
            stream->panels.rows = (int32_t)most(stream->panels.rows, factor_panels(product, factor).rows);
            stream->panels.row_bytes =
                (int32_t)most(stream->panels.row_bytes, factor_panels(product, factor).row_bytes);
        }
    stream->stage_bytes =
        stream->panels.rows ? panels_bytes(stream->panels) : tile_bytes(ir_type_of(plan->tiles, stream->load));
    return is_factor || !factors_only;
}

/* In a loop that writes, another load would give stale addresses, which might be anywhere. */
static bool can_run_ahead(const Plan *plan, Value loop, Value load) {
    bool *needed = ARENA_NEW(&plan->tiles->context->arena, bool, plan->tiles->count);
    if (!mark_needed(plan->tiles, loop, needed, load)) return false;
    if (!writes(plan->tiles, loop)) return true;
    for (Value value = loop; value < ir_inst(plan->tiles, loop)->end; value++)
        if (needed[value] && value != load && ir_inst(plan->tiles, value)->op == OP_LOAD) return false;
    return has_range(plan, load);
}

static bool feeds_a_copy(const Function *tiles, Value loop, const bool *copied, Value load) {
    for (Value value = load + 1; value < ir_inst(tiles, loop)->end; value++)
        for (uint32_t slot = 0; copied[value] && slot < ir_inst(tiles, value)->operand_count; slot++)
            if (ir_inst(tiles, value)->operands[slot] == load) return true;
    return false;
}

/* A load that another's addresses depend on must reach the threads at once, so it is no stream. */
static void find_streams(const Plan *plan, Value loop, bool factors_only, Pipeline *pipeline) {
    const Function *tiles = plan->tiles;
    Arena *arena = &tiles->context->arena;
    for (Value value = ir_inst(tiles, loop)->end; --value > loop;) {
        if (ir_inst(tiles, value)->op != OP_LOAD || pipeline->copied[value]) continue;
        Stream stream = {value, .next = pipeline->streams};
        if (!plan_copies(plan, &stream) || !plan_stage(plan, &stream, factors_only) ||
            !can_run_ahead(plan, loop, value))
            continue;
        mark_needed(tiles, loop, pipeline->copied, value);
        *(pipeline->streams = ARENA_NEW(arena, Stream, 1)) = stream;
    }
    /* One that is needed only in the next trip, through a variable, was met too early. */
    for (Stream **link = &pipeline->streams; *link;)
        if (feeds_a_copy(tiles, loop, pipeline->copied, (*link)->load))
            *link = (*link)->next;
        else
            link = &(*link)->next;
}

static bool has_stream_for(const Plan *plan, const Pipeline *pipeline, const Product *product, const Factor *factor) {
    for (const Stream *stream = pipeline->streams; stream; stream = stream->next)
        if (is_read_in_place(plan, product, factor, stream)) return true;
    return false;
}

/* The variable of `x = dot(a, b, x)`, if the loop does nothing else with x and the factors stay put meanwhile. */
static Value find_accumulator(const Plan *plan, const Product *product) {
    const Inst *dot = ir_inst(plan->tiles, product->dot), *start = ir_inst(plan->tiles, dot->operands[2]);
    for (int side = 0; side < 2; side++)
        if (!product->factors[side].streamed && !product->factors[side].hoisted) return 0;
    if (!product->width || start->op != OP_GET || start->region != dot->region || start->operands[0] > dot->region ||
        plan->values[dot->operands[2]].uses != 1 || plan->values[product->dot].uses != 1)
        return 0;
    const Layout *kept = plan->values[start->operands[0]].location, *made = plan->values[product->dot].location;
    int mentions = 0;
    bool closes = false;
    for (Value value = dot->region + 1; value < ir_inst(plan->tiles, dot->region)->end; value++) {
        const Inst *inst = ir_inst(plan->tiles, value);
        if ((inst->op != OP_GET && inst->op != OP_SET) || inst->operands[0] != start->operands[0]) continue;
        mentions++;
        closes |= inst->op == OP_SET && inst->operands[1] == product->dot && inst->region == dot->region;
    }
    bool same = axis_equal(&kept->axes[0], &made->axes[0]) && axis_equal(&kept->axes[1], &made->axes[1]);
    return same && closes && mentions == 2 ? start->operands[0] : 0;
}

static bool has_few_sums(const Plan *plan) {
    int64_t slots = 0;
    for (const Product *product = plan->products; product; product = product->next)
        slots += layout_slots(plan->values[product->dot].location);
    return slots <= FEW_SUMS;
}

static int count_stages(const Plan *plan, size_t fixed_bytes, size_t stage_bytes) {
    size_t room = shared_limit(plan->arch);
    /* A small block leaves registers for a second one, which hides its waits if it finds shared memory too. */
    size_t fewest = plan->paired || plan->threads <= 4 * WARP_SIZE ? 2 : ENOUGH_STAGES;
    if ((fewest == 2 || has_few_sums(plan)) && fixed_bytes + fewest * stage_bytes <= room / 2) room /= 2;
    size_t stages = room > fixed_bytes ? (room - fixed_bytes) / stage_bytes : 0;
    return stages < MAX_STAGES ? (int)stages : MAX_STAGES;
}

/* A trip without a product is short, so many must be on their way; but room is left for other blocks. */
static int count_short_stages(const Plan *plan, size_t stage_bytes) {
    size_t stages = (size_t)BYTES_AHEAD_A_THREAD * (size_t)plan->threads / stage_bytes;
    return stages * stage_bytes + SPARE_BYTES > shared_limit(plan->arch) ? 0
           : stages < MAX_SHORT_STAGES                                   ? (int)stages
                                                                         : MAX_SHORT_STAGES;
}

static Pipeline draft_pipeline(const Plan *plan, Value loop, bool factors_only) {
    Pipeline pipeline = {.copied = ARENA_NEW(&plan->tiles->context->arena, bool, plan->tiles->count)};
    find_streams(plan, loop, factors_only, &pipeline);
    size_t fixed_bytes = SPARE_BYTES, stage_bytes = 0;
    for (const Stream *stream = pipeline.streams; stream; stream = stream->next) stage_bytes += stream->stage_bytes;
    FOR_EACH_PRODUCT(product, plan, loop)
    for (const Factor *factor = product->factors; factor < product->factors + 2; factor++) {
        if (!factor->in_registers && !has_stream_for(plan, &pipeline, product, factor))
            fixed_bytes += panels_bytes(factor_panels(product, factor));
    }
    if (stage_bytes)
        pipeline.stages = multiplies_in(plan->tiles, loop) ? count_stages(plan, fixed_bytes, stage_bytes)
                                                           : count_short_stages(plan, stage_bytes);
    return pipeline;
}

static bool plan_bulk_copy(Plan *plan, Stream *stream) {
    const Type *type = ir_type_of(plan->tiles, stream->load);
    Panels panels = stream->panels;
    if (!panels.rows || plan->tile_map_count == LL_CUDA_MAX_TILE_MAPS) return false;
    ll_cuda_tile_map map = {.rows = (uint32_t)panels.rows,
                            .panels = (uint32_t)(panels.row_bytes / panel_width(panels)),
                            .panel_bytes = (uint32_t)panel_width(panels)};
    /* The stage's barrier waits for all of its bytes, so a padded tile would never arrive. */
    bool fills_stage = (size_t)type->count * (size_t)type_size(type) == stream->stage_bytes;
    /* The engine swizzles by address, which agrees with our rows only if each panel starts on a whole pattern. */
    if (!fills_stage || panels.rows % 8 || panels.rows > MAX_BULK_ROWS || !find_row_stride(plan, stream->load, &map))
        return false;
    plan->tile_maps[plan->tile_map_count] = map;
    stream->map = (int)++plan->tile_map_count;
    return true;
}

static size_t regular_bytes(const Plan *plan, const Pipeline *pipeline) {
    size_t bytes = 0;
    for (const Stream *stream = pipeline->streams; stream; stream = stream->next)
        if (stream->panels.rows && find_row_stride(plan, stream->load, &(ll_cuda_tile_map){0}))
            bytes += stream->stage_bytes;
    return bytes;
}

/* Without a product, one load that is waited for in each trip leaves nothing to gain. */
static bool leaves_a_load(const Plan *plan, Value loop, const Pipeline *pipeline) {
    int left = 0;
    for (Value value = loop + 1; value < ir_inst(plan->tiles, loop)->end; value++)
        left += ir_inst(plan->tiles, value)->op == OP_LOAD;
    for (const Stream *stream = pipeline->streams; stream; stream = stream->next) left--;
    return left > 0;
}

static void plan_pipeline(Plan *plan, Value loop) {
    Pipeline pipeline = draft_pipeline(plan, loop, true), fuller = draft_pipeline(plan, loop, false);
    if (plan->effort == STREAMED_LOADS && (fuller.stages >= pipeline.stages || fuller.stages >= ENOUGH_STAGES))
        pipeline = fuller;
    if (pipeline.stages < 2 || (!multiplies_in(plan->tiles, loop) && leaves_a_load(plan, loop, &pipeline))) return;
    pipeline.ahead = pipeline.stages - 1;
    bool by_groups = false, in_flight = false;
    FOR_EACH_PRODUCT(product, plan, loop) {
        for (Factor *factor = product->factors; factor < product->factors + 2; factor++)
            factor->streamed = has_stream_for(plan, &pipeline, product, factor);
        if (pipeline.stages > 2) product->accumulator = find_accumulator(plan, product);
        by_groups |= product->width != 0;
        in_flight |= product->accumulator != 0;
        if (!pipeline.feeding_dot || product->dot < pipeline.feeding_dot) pipeline.feeding_dot = product->dot;
    }
    if (in_flight) {
        pipeline.ahead--;         /* the product still reads the stage of the trip before */
        pipeline.feeding_dot = 0; /* the next product would hold the copies up until that one had ended */
    }
    /* Several small blocks share a multiprocessor, and for them testing each tile pays only if it saves many copies. */
    bool pays = plan->threads > 4 * WARP_SIZE || (in_flight && regular_bytes(plan, &pipeline) > SMALL_STAGE_BYTES);
    bool in_bulk = by_groups && pays && !writes(plan->tiles, loop);
    for (Stream *stream = pipeline.streams; stream; stream = stream->next) {
        Placement *placement = &plan->values[stream->load];
        placement->stream = stream;
        placement->in_registers = false;
        pipeline.in_bulk |= in_bulk && plan_bulk_copy(plan, stream);
    }
    *(plan->values[loop].pipeline = ARENA_NEW(&plan->tiles->context->arena, Pipeline, 1)) = pipeline;
}

/* A loop that writes is mostly one over tiles, whose inner loop needs the shared memory more. */
static bool is_worth_a_pipeline(const Plan *plan, Value loop) {
    bool multiplies_inside = false, loops_inside = false;
    for (Value value = loop + 1; value < ir_inst(plan->tiles, loop)->end; value++) {
        const Inst *inst = ir_inst(plan->tiles, value);
        multiplies_inside |= inst->op == OP_DOT && inst->region != loop;
        loops_inside |= inst->op == OP_FOR || inst->op == OP_LOOP;
    }
    /* Without a product, loads that no write is in the way of are better off in registers. */
    if (!multiplies_in(plan->tiles, loop))
        return !multiplies_inside && !loops_inside && plan->effort == STREAMED_LOADS && writes(plan->tiles, loop) &&
               !walks_along_row(plan->tiles, loop) && !makes_few_trips(plan->tiles, loop);
    return !writes(plan->tiles, loop) || (plan->effort == STREAMED_LOADS && !multiplies_inside);
}

void plan_pipelines(Plan *plan) {
    if (plan->arch < OLDEST_ARCH_TO_COPY || plan->effort < STREAMED_FACTORS) return;
    for (Value value = 1; value < plan->tiles->count; value++)
        if (ir_inst(plan->tiles, value)->op == OP_FOR && is_worth_a_pipeline(plan, value) &&
            runs_straight_through(plan, value))
            plan_pipeline(plan, value);
}
