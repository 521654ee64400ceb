/* The public interface: a builder's life, and the checks that every operation shares. */
#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "compiler/frontend/operations.h"

#define AS_UPSTREAM(field, upstream, ascend) .field = upstream,
#define AS_ASCEND(field, upstream, ascend) .field = ascend,
const DialectRules dialect_rules[DIALECT_COUNT] = {
    [LL_DIALECT_UPSTREAM] = {DIALECT_FIELDS(AS_UPSTREAM)},
    [LL_DIALECT_ASCEND] = {DIALECT_FIELDS(AS_ASCEND)},
};

typedef struct {
    const char *name;
    BuildFunction *function;
    int variant;
    const char *signature;
} Operation;

#define AS_OPERATION(name, function, variant, signature) {name, function, variant, signature},
static const Operation operations[] = {BUILDER_OPERATIONS(AS_OPERATION)};

enum { MAX_POINTER_DEPTH = 8 };

static ll_status start(Builder *builder, const char *name, const char *text, ll_error *error) {
    IR_GUARD(&builder->context, error)
    name = arena_printf(&builder->context.arena, "%s", name);
    builder->function = text ? ir_parse(&builder->context, name, text) : ir_function(&builder->context, name);
    return LL_OK;
}

static ll_status create(const char *name, ll_dialect dialect, const char *text, Builder **created, ll_error *error) {
    if ((unsigned)dialect >= DIALECT_COUNT) return ll_fail(error, LL_INVALID, "there is no dialect %d", (int)dialect);
    Builder *builder = calloc(1, sizeof *builder);
    if (!builder) return ll_fail(error, LL_NO_MEMORY, "out of memory while compiling");
    builder->rules = &dialect_rules[dialect];
    ll_status status = start(builder, name, text, error ? error : &(ll_error){0});
    if (status == LL_OK)
        *created = builder;
    else
        ll_builder_free(builder);
    return status;
}

ll_status ll_builder_new(const char *name, ll_dialect dialect, ll_builder **builder, ll_error *error) {
    return create(name, dialect, NULL, builder, error);
}

ll_status ll_builder_parse(const char *name, const char *text, ll_builder **builder, ll_error *error) {
    return create(name, LL_DIALECT_UPSTREAM, text, builder, error);
}

void ll_builder_free(ll_builder *builder) {
    if (!builder) return;
    arena_free(&builder->context.arena);
    free(builder);
}

static bool is_built(const Builder *builder, const ll_operand *operand) {
    return operand->kind == LL_OPERAND_VALUE && operand->as.value > 0 && operand->as.value < builder->function->count;
}

static bool fits(const Builder *builder, const ll_operand *operand, int letter) {
    if (isupper(letter) && operand->kind == LL_OPERAND_NONE) return true;
    switch (tolower(letter)) {
    case 'x': return is_number(operand) || (is_built(builder, operand) && type_of(builder, operand->as.value));
    case 'h': return is_built(builder, operand);
    case 'i': return operand->kind == LL_OPERAND_INT || operand->kind == LL_OPERAND_BOOL;
    case 's': return operand->kind == LL_OPERAND_STRING && operand->as.string;
    case 't':
        return operand->kind == LL_OPERAND_ELEMENT && (unsigned)operand->as.element.dtype < LL_DTYPE_COUNT &&
               (unsigned)operand->as.element.pointer_depth <= MAX_POINTER_DEPTH;
    default:
        if (operand->kind != LL_OPERAND_LIST) return false;
        for (uint32_t index = 0; index < operand->count; index++)
            if (!fits(builder, &operand->as.items[index], letter == 'n' ? 'i' : 'x')) return false;
        return true;
    }
}

static const char *expectation(int letter) {
    switch (tolower(letter)) {
    case 'x': return "a tensor or a number";
    case 'h': return "a variable or a region";
    case 'i': return "a constant integer";
    case 's': return "a string";
    case 't': return "a dtype";
    case 'n': return "a list of constant integers";
    default: return "a list of tensors or numbers";
    }
}

static const char *description(const Builder *builder, const ll_operand *operand, int letter) {
    switch (operand->kind) {
    case LL_OPERAND_NONE: return "None";
    case LL_OPERAND_VALUE: return fits(builder, operand, 'x') ? "a run-time value" : "an unknown value";
    case LL_OPERAND_ELEMENT: return "a dtype";
    case LL_OPERAND_STRING: return "a string";
    case LL_OPERAND_LIST: return letter == 'n' || letter == 'l' ? "a list of other things" : "a tuple";
    default: return "a number";
    }
}

static const Operation *find_operation(const char *name) {
    for (size_t index = 0; index < sizeof operations / sizeof *operations; index++)
        if (strcmp(operations[index].name, name) == 0) return &operations[index];
    return NULL;
}

static ll_status build(Builder *builder, const Operation *operation, const ll_operand *operands, ll_value *result,
                       ll_error *error) {
    IR_GUARD(&builder->context, error)
    for (size_t index = 0; operation->signature[index]; index++)
        if (!fits(builder, &operands[index], operation->signature[index]))
            reject(builder, "`%s` expected %s, but got %s", operation->name, expectation(operation->signature[index]),
                   description(builder, &operands[index], operation->signature[index]));
    *result = operation->function(builder, operation->variant, operands);
    return LL_OK;
}

ll_status ll_build(ll_builder *builder, uint32_t site, const char *operation, const ll_operand *operands, size_t count,
                   ll_value *result, ll_error *error) {
    const Operation *found = find_operation(operation);
    if (!found) return ll_fail(error, LL_INVALID, "there is no operation `%s`", operation);
    if (count != strlen(found->signature))
        return ll_fail(error, LL_INVALID, "`%s` takes %zu operands, not %zu", operation, strlen(found->signature),
                       count);
    builder->function->site = site;
    uint32_t mark = ll_builder_mark(builder);
    ll_status status =
        build(builder, found, operands, result ? result : &(ll_value){0}, error ? error : &(ll_error){0});
    if (status != LL_OK) ll_builder_rewind(builder, mark);
    return status;
}

static ll_operand constant_of(const Builder *builder, Value value) {
    const Type *type = type_of(builder, value);
    int64_t bits;
    if (type->rank || type->pointer_depth || !ir_constant(builder->function, value, &bits)) return (ll_operand){0};
    if (type_is_float(type)) return (ll_operand){LL_OPERAND_FLOAT, .as.real = float_from_bits(type->dtype, bits)};
    if (type_is_bool(type)) return (ll_operand){LL_OPERAND_BOOL, .as.integer = bits != 0};
    return (ll_operand){type->dtype == LL_U64 && bits < 0 ? LL_OPERAND_LARGE_INT : LL_OPERAND_INT, .as.integer = bits};
}

bool ll_builder_describe(const ll_builder *builder, ll_value value, ll_value_info *info) {
    ll_operand operand = as_operand(value);
    if (!fits(builder, &operand, 'x')) return false;
    const Type *type = type_of(builder, value);
    *info = (ll_value_info){element_of(type), type->rank, type->shape, constant_of(builder, value)};
    return true;
}

uint32_t ll_builder_mark(const ll_builder *builder) { return builder->function->count; }

void ll_builder_rewind(ll_builder *builder, uint32_t mark) {
    if (mark == 0 || mark >= builder->function->count) return;
    ir_truncate(builder->function, mark);
}

static ll_status print(Builder *builder, const char **text, ll_error *error) {
    IR_GUARD(&builder->context, error)
    *text = ir_print(builder->function);
    return LL_OK;
}

ll_status ll_builder_print(ll_builder *builder, const char **text, ll_error *error) {
    return print(builder, text, error ? error : &(ll_error){0});
}

/* The atomics whose results depend on which program comes first. One scalar is a lock, and needs no order. */
