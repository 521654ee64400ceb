/* Loads, stores, and atomic additions that are like stores. A thread moves each run of its slots as one vector if the
 * addresses are consecutive and aligned and the mask is the same across it. What cannot be proved of that is tested
 * when the kernel runs. */
#include "compiler/target/cuda/lower/lowering.h"

typedef struct {
    Lowering *lowering;
    const Inst *inst;
    bool loads;
    int size;
    Sweep sweep;
    const Array *array; /* the elements on their way */
    Buffer *stage;      /* or where a copy puts them */
    bool one_run;       /* the tile is too large for registers, and the array holds one run at a time */
} Access;

static Value live(Access *access) {
    Lowering *lowering = access->lowering;
    Value mask = ir_and(lowering->code, swept_element(lowering, access->inst->operands[1]), sweep_valid(lowering));
    return access->loads ? mask
                         : ir_and(lowering->code, mask, is_owner(lowering, layout_thread_mask(access->sweep.layout)));
}

static Value address(Access *access) { return swept_element(access->lowering, access->inst->operands[0]); }
static Value payload(Access *access) { return swept_element(access->lowering, access->inst->operands[2]); }

static Value load_element(Access *access) {
    Function *code = access->lowering->code;
    const Type *type = ir_element_type(code, access->inst->type);
    if (access->inst->imm[0]) {
        Value mask = ir_and(code, live(access), is_owner(access->lowering, layout_thread_mask(access->sweep.layout)));
        return IR(code, OP_LOAD, OPERANDS(address(access), mask, payload(access)), .imm = {1});
    }
    ll_dtype bits = integer_dtype(access->size, false);
    Value other = ir_bitcast(code, payload(access), bits);
    return ir_bitcast_to(code, DO(access->lowering, OP_LOAD_IF, address(access), live(access), other), type);
}

static void store_element(Access *access, Value value) {
    if (access->inst->op == OP_ATOMIC) {
        update_atomically(access->lowering, access->inst, live(access), address(access), 0, value);
        return;
    }
    ll_dtype bits = integer_dtype(access->size, false);
    DO(access->lowering, OP_STORE_IF, address(access), live(access), ir_bitcast(access->lowering->code, value, bits));
}

/* Each pass over the array goes over all of the thread's runs, or over the current one. */
static Value open_runs(Access *access) {
    Value region = access->lowering->code->region;
    if (!access->one_run) sweep_axes(access->lowering, UINT32_MAX);
    return region;
}

static void close_runs(Access *access, Value region) {
    close_to(access->lowering, region);
    if (access->one_run) sweep_set_lane(access->lowering, ir_i32(access->lowering->code, 0));
}

static Value array_slot(Access *access) {
    return access->one_run ? access->sweep.lane : sweep_slot(access->lowering, access->sweep.inner);
}

static void fill_with_payload(Access *access) {
    Value region = open_runs(access);
    sweep_lanes(access->lowering);
    array_set(access->lowering, access->array, array_slot(access), payload(access));
    close_runs(access, region);
}

static void put_in_stage(Access *access, Value element) {
    Lowering *lowering = access->lowering;
    Value offset = buffer_offset(lowering, access->stage, access->sweep.index);
    DO(lowering, OP_WRITE, sweep_valid(lowering), access->stage->address, offset, element);
}

static void move_elements(Access *access) {
    Value region = open_runs(access);
    sweep_lanes(access->lowering);
    if (access->stage)
        put_in_stage(access, load_element(access));
    else if (access->loads)
        array_set(access->lowering, access->array, array_slot(access), load_element(access));
    else
        store_element(access, array_get(access->lowering, access->array, array_slot(access)));
    close_runs(access, region);
}

static void copy_vectors(Access *access) {
    Lowering *lowering = access->lowering;
    Value region = open_runs(access);
    int bytes = access->sweep.width * access->size;
    Value copies =
        ir_and(lowering->code, sweep_valid(lowering), is_owner(lowering, layout_thread_mask(access->sweep.layout)));
    DO(lowering, bytes == VECTOR_BYTES ? OP_COPY_VECTOR : OP_COPY_ELEMENT, copies, access->stage->address,
       buffer_offset(lowering, access->stage, access->sweep.index), address(access), live(access),
       ir_i32(lowering->code, bytes));
    close_runs(access, region);
}

static void move_vectors(Access *access, bool aligned) {
    Lowering *lowering = access->lowering;
    if (access->loads) fill_with_payload(access);
    Value region = open_runs(access);
    static const Op moves[2][2] = {{OP_STORE_UNALIGNED, OP_STORE_WORDS}, {OP_LOAD_UNALIGNED, OP_LOAD_WORDS}};
    Value word =
        ir_with_int(lowering->code, OP_SHR, ir_with_int(lowering->code, OP_MUL, array_slot(access), access->size), 2);
    DO(lowering, access->inst->op == OP_ATOMIC ? OP_ADD_WORDS : moves[access->loads][aligned], address(access),
       live(access), access->array->variable, word, ir_i32(lowering->code, access->sweep.width * access->size / 4));
    close_runs(access, region);
}

typedef struct {
    Value regular; /* in every run the addresses are consecutive and the mask does not change */
    Value aligned;
} Tests;

/* The variable is set before the loops, which are open by the time that the condition turns out to be constant. */
static Value fold_into(Lowering *lowering, Value variable, Value condition) {
    int64_t known = 0;
    if (ir_constant(lowering->code, condition, &known)) return condition;
    ir_set(lowering->code, variable, ir_and(lowering->code, ir_get(lowering->code, variable), condition));
    return 0;
}

/* Where addresses come from loaded indices, a thread compares those of its run, which is open. */
static Value compare_lanes(Access *access, Value regular) {
    Lowering *lowering = access->lowering;
    Function *code = lowering->code;
    sweep_set_lane(lowering, ir_i32(code, 0));
    Value first = address(access), is_live = live(access), region = code->region;
    sweep_lanes(lowering);
    Value expected = ir_binary(code, OP_ADDPTR, first, ir_cast(code, access->sweep.lane, LL_I64));
    fold_into(
        lowering, regular,
        ir_and(code, ir_binary(code, OP_EQ, address(access), expected), ir_binary(code, OP_EQ, live(access), is_live)));
    close_to(lowering, region);
    return first;
}

static Tests test_runs(Access *access) {
    Lowering *lowering = access->lowering;
    Function *code = lowering->code;
    int bytes = access->sweep.width * access->size;
    Value yes = ir_bool(code, true), regular = ir_variable(code, yes), aligned = ir_variable(code, yes);
    Value region = open_runs(access);
    Box run = open_box(code, &lowering->facts, 1, &access->sweep.width);
    sweep_set_lane(lowering, run.index[0]);
    Form pointer = form_of(&run, address(access)), mask = form_of(&run, live(access));
    Tests tests = {ir_bool(code, false), yes};
    Value first = 0;
    if (pointer.holds && mask.holds && ir_is_constant(code, step_along(&run, pointer, 0), access->size)) {
        tests.regular = fold_into(lowering, regular, ir_and(code, pointer.holds, mask.holds));
        first = pointer.first;
    } else if (!pointer.holds && !is_computed_from_indices(lowering->plan, access->inst->operands[0])) {
        tests.regular = 0;
        first = compare_lanes(access, regular);
    }
    if (first && low_zeros(&lowering->facts, first) < __builtin_ctz((unsigned)bytes)) {
        Value low = ir_with_int(code, OP_AND, ir_cast(code, ir_bitcast(code, first, LL_I64), LL_I32), bytes - 1);
        tests.aligned = fold_into(lowering, aligned, ir_with_int(code, OP_EQ, low, 0));
    }
    close_runs(access, region);
    return (Tests){tests.regular ? tests.regular : ir_get(code, regular),
                   tests.aligned ? tests.aligned : ir_get(code, aligned)};
}

/* A test that each run reads one element, or 0 if there is none. */
static Value test_repeats(Access *access, bool clamps_bite) {
    Lowering *lowering = access->lowering;
    Function *code = lowering->code;
    Value repeats = ir_variable(code, ir_bool(code, true)), region = open_runs(access), known = 0;
    Box run = open_box(code, &lowering->facts, 1, &access->sweep.width);
    run.clamps_bite = clamps_bite;
    sweep_set_lane(lowering, run.index[0]);
    Form pointer = form_of(&run, address(access)), mask = form_of(&run, live(access));
    bool may_repeat = pointer.holds && !pointer.steps && mask.holds;
    if (may_repeat) known = fold_into(lowering, repeats, ir_and(code, pointer.holds, mask.holds));
    close_runs(access, region);
    return !may_repeat ? 0 : known ? known : ir_get(code, repeats);
}

/* Past the end of a tensor, a clamped index reads one element for a whole run. If so, an `else` is left open. */
static void try_repeating_elements(Access *access) {
    Lowering *lowering = access->lowering;
    Function *code = lowering->code;
    Value repeats = test_repeats(access, true);
    if (!repeats) return;
    ir_unary(code, OP_IF, repeats);
    const Array *elements = new_array(lowering, ir_element_type(code, access->inst->type),
                                      layout_slots(access->sweep.layout), false, NO_AXIS);
    Value region = open_runs(access); /* all the loads are in flight together */
    array_set(lowering, elements, array_slot(access), load_element(access));
    close_runs(access, region);
    open_runs(access);
    Value element = array_get(lowering, elements, array_slot(access));
    sweep_lanes(lowering);
    put_in_stage(access, element);
    close_runs(access, region);
    publish_writes(lowering);
    IR(code, OP_ELSE);
}

/* Returns whether anything is left for other cases; if so, their `else` is open. */
static bool move_vectors_if(Access *access, Value condition, bool aligned) {
    Function *code = access->lowering->code;
    if (ir_is_constant(code, condition, 0)) return true;
    ir_only_if(code, condition);
    if (access->stage)
        copy_vectors(access);
    else
        move_vectors(access, aligned);
    if (ir_is_constant(code, condition, 1)) return false;
    IR(code, OP_ELSE);
    return true;
}

static void note_runs(const Access *access, Tests tests) {
    Lowering *lowering = access->lowering;
    const Function *code = lowering->code;
    const char *verb = op_info[access->inst->op].text;
    bool is_regular = ir_is_constant(code, tests.regular, 1), is_aligned = ir_is_constant(code, tests.aligned, 1);
    if (ir_is_constant(code, tests.regular, 0)) {
        NOTE(lowering, "strided", "%s by elements: its mask or its addresses may change within a vector", verb);
        return;
    }
    NOTE(lowering, "vector", "%s of %d bytes a thread%s%s", verb, access->sweep.width * access->size,
         is_regular ? "" : "; tested at run time for edges", is_aligned ? "" : "; tested at run time for alignment");
}

static void move_runs(Access *access) {
    Lowering *lowering = access->lowering;
    Value region = lowering->code->region;
    if (!access->loads) fill_with_payload(access);
    Tests tests = test_runs(access);
    if (!access->stage) note_runs(access, tests);
    bool more = move_vectors_if(access, ir_and(lowering->code, tests.regular, tests.aligned), true);
    /* Rows of two-byte elements often start anywhere, and one access an element would be slow. */
    if (more && !access->stage && access->inst->op != OP_ATOMIC && access->size == 2 && access->sweep.width > 2 &&
        !ir_is_constant(lowering->code, tests.aligned, 1))
        more = move_vectors_if(access, tests.regular, false);
    if (more && access->stage) try_repeating_elements(access);
    /* Aligned runs are irregular only at an edge, which is not worth much code. */
    if (access->stage && ir_is_constant(lowering->code, tests.aligned, 1) &&
        is_computed_from_indices(lowering->plan, access->inst->operands[0]) &&
        is_computed_from_indices(lowering->plan, access->inst->operands[1]))
        access->sweep.unrolled = false;
    if (more) move_elements(access);
    if (more && access->stage) publish_writes(lowering);
    close_runs(access, region);
}

/* Returns whether the access goes by vectors; if so its sweep has begun and it has an array. */
static bool begin_access(Access *access, Lowering *lowering, Value value) {
    const Placement *placement = &lowering->plan->values[value];
    const Inst *inst = ir_inst(lowering->tiles, value);
    *access = (Access){lowering, inst, inst->op == OP_LOAD, accessed_size(lowering->tiles, inst)};
    if (inst->op != OP_ATOMIC) begin_step(lowering);
    note_access(lowering, NULL, !access->loads);
    int axis = placement->contiguous_axis;
    int width = axis == NO_AXIS || (access->loads && inst->imm[0]) ? 1 : axis_run(&placement->sweep->axes[axis]);
    if (width * access->size > VECTOR_BYTES) width = VECTOR_BYTES / access->size;
    if (width == 1 || width * access->size < 4) {
        const char *verb = op_info[inst->op].text;
        if (ir_type_of(lowering->tiles, inst->operands[0])->count == 1)
            NOTE(lowering, "once", "%s of one element", verb);
        else if (axis != NO_AXIS)
            NOTE(lowering, "vector", "%s of one element a thread, from consecutive addresses", verb);
        else if (is_computed_from_indices(lowering->plan, inst->operands[0]))
            NOTE(lowering, "strided", "%s by elements: no axis is known to be contiguous", verb);
        else if (access->loads)
            NOTE(lowering, "gather", "%s: its addresses depend on a tile of data", verb);
        else
            NOTE(lowering, "scatter", "%s: its addresses depend on a tile of data", verb);
        return false;
    }
    sweep_begin(lowering, &access->sweep, placement->sweep, axis, width);
    access->one_run = !access->sweep.unrolled;
    access->array = new_array(lowering, element_type(lowering, inst->operands[2]),
                              access->one_run ? width : layout_slots(placement->sweep), true, axis);
    if (access->one_run) sweep_axes(lowering, UINT32_MAX);
    return true;
}

/* A value that a quotient of the index picks is mostly one for a whole run, and is then loaded once. */
static void load_elements(Access *access, Value value) {
    Lowering *lowering = access->lowering;
    const Inst *inst = access->inst;
    sweep_begin_runs(lowering, &access->sweep, lowering->plan->values[value].sweep);
    bool may_repeat = inst->type->rank && access->sweep.width > 1 && !inst->imm[0] &&
                      ir_splat_source(lowering->tiles, inst->operands[2]);
    Value repeats = may_repeat ? test_repeats(access, false) : 0;
    if (repeats) {
        ir_unary(lowering->code, OP_IF, repeats);
        Value region = open_runs(access), element = load_element(access);
        sweep_lanes(lowering);
        write_location(lowering, value, access->sweep.index, element);
        close_runs(access, region);
        IR(lowering->code, OP_ELSE);
    }
    open_runs(access);
    sweep_lanes(lowering);
    write_location(lowering, value, access->sweep.index, load_element(access));
}

void cuda_lower_load(Lowering *lowering, Value value) {
    Access access;
    if (begin_access(&access, lowering, value)) {
        if (!access.one_run) lowering->locations[value].array = access.array;
        make_location(lowering, value);
        move_runs(&access);
        if (access.one_run && lowering->locations[value].buffer)
            spill_run(lowering, lowering->locations[value].buffer, access.array, 0);
    } else {
        make_location(lowering, value);
        load_elements(&access, value);
    }
    sweep_end(lowering);
    finish_location(lowering, value);
}

void cuda_lower_copy(Lowering *lowering, const Stream *stream) {
    const Inst *inst = ir_inst(lowering->tiles, stream->load);
    Buffer *stage = lowering->locations[stream->load].buffer;
    Access access = {lowering, inst, true, accessed_size(lowering->tiles, inst), .stage = stage};
    begin_step(lowering);
    note_access(lowering, NULL, false);
    sweep_begin(lowering, &access.sweep, &stream->layout, stage->inner, stream->width);
    (stream->width > 1 ? move_runs : copy_vectors)(&access);
    sweep_end(lowering);
}

void cuda_lower_store(Lowering *lowering, Value value) {
    Access access;
    if (begin_access(&access, lowering, value)) {
        move_runs(&access);
    } else {
        sweep_all(lowering, &access.sweep, lowering->plan->values[value].sweep);
        store_element(&access, payload(&access));
    }
    sweep_end(lowering);
}
