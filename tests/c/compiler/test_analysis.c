/* Asks the analysis about random index arithmetic, gives the kernel's arguments values near the edges of their types,
 * and holds each answer whose test passes to what every element really is. The builder's folding is the evaluator. */
#include "check.h"
#include "compiler/analysis/elements.h"
#include "compiler/analysis/forms.h"
#include "compiler/analysis/ranges.h"
#include "compiler/ir/numbers.h"
#include "compiler/passes/passes.h"

enum { SEEDS = 3000, DRAWS = 4, PARAMS = 3, ALIGNMENT = 8 };

typedef struct {
    Function *tiles;
    const Type *shape;
    uint64_t seed;
} Maker;

static struct { int forms, masks, ranges, failed_tests, cuts; } seen;

static int pick(Maker *maker, int count) { return (int)(next_random(&maker->seed) % (uint64_t)count); }

static int64_t draw_number(Maker *maker) {
    static const int64_t near[] = {0, 0, 0, 16, 64, 120, 250, -64, INT32_MAX, INT32_MIN, UINT32_MAX, INT64_MAX - 32};
    return near[pick(maker, sizeof near / sizeof *near)] + pick(maker, 17) - 4;
}

static Value draw_splat(Maker *maker, ll_dtype dtype) {
    Function *tiles = maker->tiles;
    int slot = pick(maker, 2 * PARAMS);
    Value scalar = slot < PARAMS
                       ? IR(tiles, OP_PARAM, .type = ir_scalar_type(tiles, LL_I64), .imm = {slot, slot ? 1 : ALIGNMENT})
                       : ir_i64(tiles, draw_number(maker));
    return IR(tiles, OP_BROADCAST, .type = ir_with_dtype(tiles, maker->shape, dtype),
              OPERANDS(ir_cast(tiles, scalar, dtype)));
}

static Value draw_index(Maker *maker, ll_dtype dtype, int depth);

static ll_dtype draw_dtype(Maker *maker) {
    return (ll_dtype[]){LL_I32, LL_I32, LL_I64, LL_U32, LL_U64, LL_I8, LL_U8}[pick(maker, 7)];
}

static Value draw_mask(Maker *maker, int depth) {
    if (depth && pick(maker, 3) == 0) {
        Value left = draw_mask(maker, depth - 1), right = draw_mask(maker, depth - 1);
        return ir_binary(maker->tiles, pick(maker, 2) ? OP_AND : OP_OR,
                         pick(maker, 2) ? left : ir_not(maker->tiles, left), right);
    }
    ll_dtype dtype = draw_dtype(maker);
    Value sides[] = {draw_index(maker, dtype, depth), 0};
    sides[1] = pick(maker, 2) ? draw_splat(maker, dtype) : draw_index(maker, dtype, depth);
    int first = pick(maker, 2);
    return ir_binary(maker->tiles, pick(maker, 2) ? OP_LT : OP_LE, sides[first], sides[!first]);
}

static Value draw_index(Maker *maker, ll_dtype dtype, int depth) {
    static const Op ops[] = {OP_ADD, OP_ADD, OP_ADD, OP_SUB, OP_MUL,    OP_DIV,  OP_REM, OP_AND,
                             OP_SHL, OP_SHR, OP_MIN, OP_MAX, OP_SELECT, OP_CAST, OP_NEG};
    Function *tiles = maker->tiles;
    if (!depth) {
        int axis = pick(maker, 2);
        int32_t line[] = {1, 1};
        line[axis] = maker->shape->shape[axis];
        Value along = IR(tiles, OP_IOTA, .type = ir_type(tiles, LL_I32, 0, 1, &line[axis]));
        along = IR(tiles, OP_RESHAPE, .type = ir_type(tiles, LL_I32, 0, 2, line), OPERANDS(along));
        along = ir_cast(tiles, IR(tiles, OP_BROADCAST, .type = maker->shape, OPERANDS(along)), dtype);
        return pick(maker, 2) ? along : ir_binary(tiles, OP_ADD, along, draw_splat(maker, dtype));
    }
    Op op = ops[pick(maker, sizeof ops / sizeof *ops)];
    Value left = draw_index(maker, op == OP_CAST ? draw_dtype(maker) : dtype, depth - 1);
    if (op == OP_CAST) return ir_cast(tiles, left, dtype);
    if (op == OP_NEG) return ir_unary(tiles, op, left);
    Value right = pick(maker, 3) ? draw_splat(maker, dtype) : draw_index(maker, dtype, depth - 1);
    return op == OP_SELECT ? ir_select(tiles, draw_mask(maker, depth - 1), left, right)
                           : ir_binary(tiles, op, left, right);
}

static Value nothing_kept(Elements *elements, Value value, const Value *index) {
    (void)elements, (void)value, (void)index;
    return 0;
}

static Range scalars_only(Ranges *ranges, Value value, bool must) {
    if (ir_type_of(ranges->tiles, value)->rank) return must ? no_range(ranges->out) : (Range){0};
    Value scalar = element_at(ranges->asker, value, NULL);
    return range_between(ranges->out, scalar, scalar);
}

/* By value of the box's function. */
static const int64_t *evaluate(const Box *box, Function *constants, const int64_t *arguments, const int64_t *index) {
    const Function *code = box->function;
    Rewrite rewrite = {code, constants, ARENA_NEW(&code->context->arena, Value, code->count)};
    int64_t *numbers = ARENA_NEW(&code->context->arena, int64_t, code->count);
    for (Value value = 1; value < code->count; value++) {
        Inst inst = rewrite_inst(&rewrite, value);
        rewrite.map[value] = inst.op == OP_PARAM     ? ir_i64(constants, arguments[inst.imm[0]])
                             : inst.op == OP_UNKNOWN ? ir_i32(constants, index[value == box->index[1]])
                                                     : ir_add(constants, inst);
        CHECK(ir_constant(constants, rewrite.map[value], &numbers[value]));
    }
    return numbers;
}

static ll_status check_seed(Context *context, uint64_t seed, ll_error *error) {
    IR_GUARD(context, error);
    Maker *maker = &(Maker){ir_function(context, "tiles"), .seed = seed};
    int32_t shape[] = {1 + pick(maker, 3), 2 << pick(maker, 3)};
    bool may_be_cut = seed % 3 == 0;
    if (may_be_cut) shape[0] = 2 + pick(maker, 20), shape[1] = 1;
    maker->shape = ir_type(maker->tiles, LL_I32, 0, 2, shape);
    Value tile = ir_cast(maker->tiles, draw_index(maker, draw_dtype(maker), 1 + pick(maker, 3)), LL_I64);
    Value mask = draw_mask(maker, pick(maker, 3));
    Function *code = ir_function(context, "code"), *constants = ir_function(context, "constants");
    Elements elements = {maker->tiles, code, nothing_kept};
    Facts facts = {code}, tile_facts = {maker->tiles};
    Range range = range_of(&(Ranges){maker->tiles, code, &tile_facts, scalars_only, &elements}, tile);
    Box box = open_box(code, &facts, may_be_cut ? 1 : 2, shape);
    if (may_be_cut) box.index[1] = ir_i32(code, 0), box.length = ir_i64(code, shape[0]);
    box.clamps_bite = pick(maker, 2);
    Value element = element_at(&elements, tile, box.index), truth = element_at(&elements, mask, box.index);
    Form form = form_of(&box, element), uniform = form_of(&box, truth);
    Value everywhere = true_everywhere(&box, truth), steps[2] = {0};
    for (int axis = 0; axis < box.rank && form.holds; axis++) steps[axis] = step_along(&box, form, axis);
    for (int draw = 0; draw < DRAWS; draw++) {
        int64_t arguments[PARAMS];
        for (int slot = 0; slot < PARAMS; slot++) arguments[slot] = draw_number(maker) & (slot ? -1 : -ALIGNMENT);
        for (int64_t at = 0; at < maker->shape->count; at++) {
            int64_t index[] = {at / shape[1], at % shape[1]};
            const uint64_t *is = (const uint64_t *)evaluate(&box, constants, arguments, index);
            bool is_past_the_cut = may_be_cut && (uint64_t)at >= is[box.length];
            if (is_past_the_cut) {
                CHECK(at || !is[form.holds] || !is[uniform.holds]);
                seen.cuts++;
                break;
            }
            if ((is[form.holds] && is[element] != is[form.first] + index[0] * is[steps[0]] + index[1] * is[steps[1]]) ||
                (is[uniform.holds] && is[truth] != is[uniform.first]) || (is[everywhere] && !is[truth]) ||
                (is[range.holds] && is[element] - is[range.low] > is[range.span]))
                return ll_fail(error, LL_INVALID, "seed %d gave a wrong answer", (int)seed);
            for (Value value = 1; value < code->count; value++) {
                Fact fact = fact_of(&facts, value);
                CHECK(!is[value] || __builtin_ctzll(is[value]) >= fact.zeros);
                CHECK(!fact.bounded || (fact.low <= (int64_t)is[value] && (int64_t)is[value] <= fact.high));
            }
            if (at) continue;
            seen.forms += is[form.holds] && form.steps;
            seen.masks += (int)is[everywhere];
            seen.ranges += (int)is[range.holds];
            seen.failed_tests += form.holds && !is[form.holds];
        }
    }
    return LL_OK;
}

int main(void) {
    for (uint64_t seed = 0; seed < SEEDS; seed++) {
        Context context = {0};
        ll_error error = {0};
        CHECK_OK(check_seed(&context, seed, &error), &error);
        arena_free(&context.arena);
    }
    printf("%d forms, %d masks, %d ranges, %d failed tests\n", seen.forms, seen.masks, seen.ranges, seen.failed_tests);
    CHECK(seen.forms > SEEDS && seen.masks > SEEDS && seen.ranges > SEEDS && seen.failed_tests > SEEDS / 4 &&
          seen.cuts > SEEDS / 10);
    return 0;
}
