#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "compiler/ir/internal.h"

enum { FIRST_CAPACITY = 128 };

void ir_fail(const Function *function, ll_status status, const char *format, ...) {
    Context *context = function->context;
    if (!context->error || !context->arena.on_exhaustion) abort(); /* called outside IR_GUARD */
    context->error->status = status;
    context->error->site = function->site;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(context->error->message, sizeof context->error->message, format, arguments);
    va_end(arguments);
    longjmp(*context->arena.on_exhaustion, 2);
}

Function *ir_function(Context *context, const char *name) {
    Function *function = ARENA_NEW(&context->arena, Function, 1);
    *function = (Function){context, arena_printf(&context->arena, "%s", name), .count = 1};
    ir_reserve(function, FIRST_CAPACITY);
    return function;
}

bool ir_visible(const Function *function, Value value) {
    const Inst *inst = ir_inst(function, value);
    if (op_is(inst->op, DECLARED)) return true;
    if (op_is(inst->op, OPENS | TYPED)) return !inst->end;
    return !ir_inst(function, inst->region)->end;
}

static Value *bucket_of(const Function *function, const Inst *inst) {
    uint64_t hash = inst->op + 97 * (uint64_t)inst->imm[0];
    for (uint32_t slot = 0; slot < inst->operand_count; slot++) hash = hash * 8191 + inst->operands[slot];
    return &function->buckets[(hash * 0x9e3779b97f4a7c15U >> 32) * function->capacity >> 32];
}

static void link_by_hash(Function *function, Value value) {
    Inst *inst = &function->insts[value];
    if (!op_is(inst->op, PURE)) return;
    inst->same_hash = *bucket_of(function, inst);
    *bucket_of(function, inst) = value;
}

void ir_reserve(Function *function, size_t capacity) {
    if (capacity <= function->capacity) return;
    Inst *insts = ARENA_NEW(&function->context->arena, Inst, capacity);
    Value *buckets = ARENA_NEW(&function->context->arena, Value, capacity);
    if (function->insts) memcpy(insts, function->insts, function->count * sizeof *insts);
    function->insts = insts;
    function->buckets = buckets;
    function->capacity = capacity;
    for (Value value = 1; value < function->count; value++) link_by_hash(function, value);
}

static size_t list_bytes(const Inst *inst) {
    return inst->list ? (size_t)ir_list_length(inst) * sizeof *inst->list : 0;
}

static bool same_inst(const Inst *left, const Inst *right) {
    if (left->op != right->op || left->type != right->type || left->operand_count != right->operand_count) return false;
    for (uint32_t slot = 0; slot < left->operand_count; slot++)
        if (left->operands[slot] != right->operands[slot]) return false;
    return left->imm[0] == right->imm[0] && left->imm[1] == right->imm[1] &&
           (!left->list || !right->list || !memcmp(left->list, right->list, list_bytes(left)));
}

static const void *copy_of(Function *function, const void *items, size_t bytes) {
    return items ? memcpy(arena_alloc(&function->context->arena, bytes, 1), items, bytes) : NULL;
}

static Value append(Function *function, Inst inst) {
    inst.operands = copy_of(function, inst.operands, inst.operand_count * sizeof(Value));
    inst.list = copy_of(function, inst.list, list_bytes(&inst));
    if (inst.string) inst.string = copy_of(function, inst.string, strlen(inst.string) + 1);
    if (function->count == function->capacity) ir_reserve(function, 2 * function->capacity);
    Value value = function->count++;
    if (inst.op == OP_END || inst.op == OP_ELSE) {
        function->insts[function->region].end = value;
        function->region = function->insts[function->region].region;
    }
    inst.site = function->site;
    inst.region = function->region;
    inst.end = 0;
    function->insts[value] = inst;
    link_by_hash(function, value);
    if (op_is(inst.op, OPENS)) function->region = value;
    if (inst.op == OP_PARAM && inst.imm[0] >= function->param_count) function->param_count = (uint32_t)inst.imm[0] + 1;
    return value;
}

Value ir_add(Function *function, Inst inst) {
    inst.type = ir_check(function, &inst);
    if (inst.op != OP_PERMUTE && inst.op != OP_SHUFFLE) inst.list = NULL;
    if (inst.op == OP_CONST) {
        bool is_signed = !type_is_float(inst.type) && ll_dtype_is_signed(type_storage(inst.type));
        ll_dtype bits = type_is_bool(inst.type) ? LL_BOOL : integer_dtype(type_size(inst.type), is_signed);
        inst.imm[0] = wrap_integer(bits, (uint64_t)inst.imm[0]);
    }
    if (!op_is(inst.op, PURE)) return append(function, inst);
    Value simpler = ir_simplify(function, &inst);
    if (simpler) return simpler;
    for (Value *link = bucket_of(function, &inst); *link;) {
        Inst *older = &function->insts[*link];
        if (!ir_visible(function, *link))
            *link = older->same_hash; /* or each trip of an unrolled loop would lengthen the chain */
        else if (same_inst(older, &inst))
            return *link;
        else
            link = &older->same_hash;
    }
    return append(function, inst);
}

void ir_truncate(Function *function, uint32_t count) {
    while (function->count > count && function->count > 1) {
        Value value = --function->count;
        const Inst *inst = ir_inst(function, value);
        if (*bucket_of(function, inst) == value) *bucket_of(function, inst) = inst->same_hash;
        function->region = inst->region;
        if (inst->op != OP_END && inst->op != OP_ELSE) continue;
        Value opener = value - 1;
        while (function->insts[opener].end != value) opener--;
        function->insts[opener].end = 0;
        function->region = opener;
    }
}

Value ir_unary(Function *function, Op op, Value operand) { return IR(function, op, OPERANDS(operand)); }
Value ir_binary(Function *function, Op op, Value left, Value right) { return IR(function, op, OPERANDS(left, right)); }

Value ir_with_int(Function *function, Op op, Value value, int64_t number) {
    return ir_binary(function, op, value, ir_int(function, ir_type_of(function, value), number));
}

Value ir_select(Function *function, Value condition, Value if_true, Value if_false) {
    return IR(function, OP_SELECT, OPERANDS(condition, if_true, if_false));
}

Value ir_and(Function *function, Value left, Value right) { return ir_binary(function, OP_AND, left, right); }

Value ir_not(Function *function, Value condition) {
    return ir_binary(function, OP_XOR, condition, ir_int(function, ir_type_of(function, condition), 1));
}

Value ir_cast(Function *function, Value value, ll_dtype dtype) {
    return IR(function, OP_CAST, .type = ir_with_dtype(function, ir_type_of(function, value), dtype), OPERANDS(value));
}

Value ir_bitcast(Function *function, Value value, ll_dtype dtype) {
    return ir_bitcast_to(function, value, ir_scalar_type(function, dtype));
}

Value ir_bitcast_to(Function *function, Value value, const Type *element) {
    const Type *type = ir_shaped_like(function, element, ir_type_of(function, value));
    return type == ir_type_of(function, value) ? value : IR(function, OP_BITCAST, .type = type, OPERANDS(value));
}

Value ir_splat(Function *function, Value value, const Type *shape) {
    return IR(function, OP_BROADCAST, .type = ir_shaped_like(function, ir_type_of(function, value), shape),
              OPERANDS(value));
}

Value ir_variable(Function *function, Value initial) {
    Value variable = IR(function, OP_VAR, .type = ir_type_of(function, initial));
    ir_set(function, variable, initial);
    return variable;
}

Value ir_get(Function *function, Value variable) { return ir_unary(function, OP_GET, variable); }
void ir_set(Function *function, Value variable, Value value) { ir_binary(function, OP_SET, variable, value); }

Value ir_accumulator(Function *function, Op op, const Type *type) {
    return ir_variable(function, ir_identity(function, op, ir_element_type(function, type)));
}

void ir_only_if(Function *function, Value condition) {
    if (!ir_is_constant(function, condition, 1)) ir_unary(function, OP_IF, condition);
}

void ir_close_to(Function *function, Value region) {
    while (function->region != region) IR(function, OP_END);
}

static Value constant(Function *function, const Type *type, int64_t bits) {
    Value scalar = IR(function, OP_CONST, .type = ir_element_type(function, type), .imm = {bits});
    return type->rank ? ir_splat(function, scalar, type) : scalar;
}

Value ir_int(Function *function, const Type *type, int64_t number) {
    if (type_is_float(type)) return constant(function, type, float_to_bits(type->dtype, (double)number));
    return constant(function, type, type_is_bool(type) ? number != 0 : number);
}

Value ir_float(Function *function, const Type *type, double number) {
    if (type_is_float(type)) return constant(function, type, float_to_bits(type->dtype, number));
    return ir_cast(function, ir_float(function, ir_with_dtype(function, type, LL_F64), number), type->dtype);
}

Value ir_i32(Function *function, int64_t number) {
    return constant(function, ir_scalar_type(function, LL_I32), number);
}
Value ir_i64(Function *function, int64_t number) {
    return constant(function, ir_scalar_type(function, LL_I64), number);
}
Value ir_bool(Function *function, bool truth) { return constant(function, ir_scalar_type(function, LL_BOOL), truth); }

Value ir_identity(Function *function, Op op, const Type *type) {
    return constant(function, type, identity_bits(op, type_storage(type)));
}

bool ir_has(const Function *function, Op op) {
    for (Value value = 1; value < function->count; value++)
        if (ir_inst(function, value)->op == op) return true;
    return false;
}

const uint32_t *ir_count_uses(const Function *function) {
    uint32_t *uses = ARENA_NEW(&function->context->arena, uint32_t, function->count);
    for (const Inst *inst = function->insts; inst < function->insts + function->count; inst++)
        for (uint32_t slot = 0; slot < inst->operand_count; slot++) uses[inst->operands[slot]]++;
    return uses;
}

Value ir_splat_source(const Function *function, Value value) {
    const Inst *inst = ir_inst(function, value);
    while (inst->type && inst->type->rank && (inst->op == OP_BROADCAST || inst->op == OP_RESHAPE)) {
        value = inst->operands[0];
        inst = ir_inst(function, value);
    }
    return inst->type && !inst->type->rank ? value : 0;
}

bool ir_constant(const Function *function, Value value, int64_t *bits) {
    const Inst *source = ir_inst(function, ir_splat_source(function, value));
    if (source->op != OP_CONST) return false;
    *bits = source->imm[0];
    return true;
}

bool ir_is_constant(const Function *function, Value value, int64_t bits) {
    int64_t actual = 0;
    return ir_constant(function, value, &actual) && actual == bits;
}

bool ir_encloses(const Function *function, Value outer, Value inner) {
    while (inner > outer) inner = ir_inst(function, inner)->region;
    return inner == outer;
}

Value ir_innermost(const Function *function, Value region, unsigned flags) {
    while (region && !op_is(ir_inst(function, region)->op, flags)) region = ir_inst(function, region)->region;
    return region;
}

Value ir_outermost(const Function *function, Value value) {
    while (ir_inst(function, value)->region) value = ir_inst(function, value)->region;
    return value;
}

Value ir_last_read(const Function *function, Value value, Value user) {
    Value last = user;
    for (Value region = ir_inst(function, user)->region; region > value; region = ir_inst(function, region)->region)
        if (op_is(ir_inst(function, region)->op, REPEATS)) last = ir_inst(function, region)->end;
    return last;
}
