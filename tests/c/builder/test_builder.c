/* Builds kernels through the public interface: one that runs, and thousands of random calls that must not crash. */
#include <string.h>

#include "check.h"
#include "compiler/frontend/operations.h"
#include "lowland/compiler.h"
#include "lowland/runtime.h"
#include "runtime/fixture.h"

#define VALUE(handle)                                                                                                  \
    { LL_OPERAND_VALUE, .as.value = (handle) }
#define INT(number)                                                                                                    \
    { LL_OPERAND_INT, .as.integer = (number) }
#define NONE                                                                                                           \
    { LL_OPERAND_NONE }
#define BUILD(operation, ...)                                                                                          \
    built(builder, operation, (ll_operand[]){__VA_ARGS__}, sizeof((ll_operand[]){__VA_ARGS__}) / sizeof(ll_operand))

static ll_value built(ll_builder *builder, const char *operation, const ll_operand *operands, size_t count) {
    ll_value result;
    ll_error error;
    CHECK_OK(ll_build(builder, 1, operation, operands, count, &result, &error), &error);
    return result;
}

static void run_doubling(ll_builder *builder) {
    ll_compiled compiled;
    ll_kernel *kernel;
    ll_error error;
    CHECK_OK(ll_builder_compile(builder, &(ll_compile_options){{LL_BACKEND_CPU, ll_cpu_isa()}}, &compiled, &error),
             &error);
    CHECK_OK(ll_kernel_load(&compiled.source, &kernel, &error), &error);
    int16_t numbers[] = {1, 2, 3, 4, 5, 6};
    CHECK_OK(ll_kernel_launch(kernel, &(ll_launch){{1, 1, 1}, (uint64_t[]){(uintptr_t)numbers}}, &error), &error);
    CHECK(memcmp(numbers, (int16_t[]){2, 4, 6, 8, 10, 6}, sizeof numbers) == 0);
    ll_kernel_free(kernel);
    ll_builder_free(builder);
}

static void test_a_kernel_runs_as_built_and_as_parsed(void) {
    ll_builder *builder, *parsed;
    ll_error error;
    CHECK_OK(ll_builder_new("doubling", LL_DIALECT_UPSTREAM, &builder, &error), &error);
    ll_value base = BUILD("param", {LL_OPERAND_ELEMENT, .as.element = {LL_I16, 1}}, INT(1));
    ll_value pointers = BUILD("add", VALUE(base), VALUE(BUILD("arange", INT(0), INT(5))));
    ll_value loaded = BUILD("load", VALUE(pointers), NONE, NONE);
    CHECK(ll_build(builder, 7, "mul", (ll_operand[]){VALUE(loaded), INT(1 << 20)}, 2, NULL, &error) == LL_BAD_KERNEL);
    CHECK(error.site == 7 && strstr(error.message, "out of range for type int16"));
    BUILD("store", VALUE(pointers), NONE, VALUE(BUILD("mul", VALUE(loaded), INT(2))));
    const char *text;
    CHECK_OK(ll_builder_print(builder, &text, &error), &error);
    CHECK_OK(ll_builder_parse("doubling", text, &parsed, &error), &error);
    run_doubling(builder);
    run_doubling(parsed);
}

static int64_t random_integer(uint64_t *state) {
    static const int64_t extremes[] = {INT64_MIN, INT64_MAX, INT32_MIN, INT32_MAX, 1 << 20, 33};
    return next_random(state) % 16 ? (int64_t)(next_random(state) % 5) - 1 : extremes[next_random(state) % 6];
}

static ll_operand random_operand(const ll_builder *builder, int letter, uint64_t *state, ll_operand items[3]) {
    static const char *const strings[] = {"", "add", "and", "xchg", "exp", "pow", "tf32"};
    if (next_random(state) % 20 == 0) letter = (unsigned char)"xXistnl"[next_random(state) % 7];
    uint64_t choice = next_random(state);
    switch (letter) {
    case 'i': return (ll_operand)INT(random_integer(state));
    case 's': return (ll_operand){LL_OPERAND_STRING, .as.string = strings[choice % 7]};
    case 'T':
    case 't': return (ll_operand){LL_OPERAND_ELEMENT, .as.element = {choice % 16, (choice >> 8) % 4 == 0}};
    case 'n':
    case 'l':
        if (!items) return (ll_operand)NONE;
        for (int index = 0; index < 3; index++)
            items[index] = random_operand(builder, letter == 'n' ? 'i' : 'x', state, NULL);
        return (ll_operand){LL_OPERAND_LIST, choice % 4, .as.items = items};
    default:
        if (letter == 'X' && choice % 2) return (ll_operand)NONE;
        if (choice % 7 == 0) return (ll_operand)INT(random_integer(state));
        if (choice % 7 == 1) return (ll_operand){LL_OPERAND_FLOAT, .as.real = (double)random_integer(state) * 1.5};
        return (ll_operand)VALUE(next_random(state) % (ll_builder_mark(builder) + 1));
    }
}

static void test_random_calls_are_built_or_refused(uint64_t seed) {
#define AS_ROW(name, function, variant, signature) {name, signature},
    static const char *const rows[][2] = {BUILDER_OPERATIONS(AS_ROW)};
    ll_builder *builder;
    ll_error error;
    CHECK_OK(ll_builder_new("random", seed % 2, &builder, &error), &error);
    uint64_t state = seed;
    int accepted = 0;
    for (int step = 0; step < 2000; step++) {
        const char *const *row = rows[next_random(&state) % (sizeof rows / sizeof *rows)];
        ll_operand operands[5], items[5][3];
        size_t count = strlen(row[1]);
        for (size_t index = 0; index < count; index++)
            operands[index] = random_operand(builder, row[1][index], &state, items[index]);
        uint32_t mark = ll_builder_mark(builder);
        ll_status status = ll_build(builder, 1, row[0], operands, count, NULL, &error);
        CHECK(status == LL_OK ||
              ((status == LL_BAD_KERNEL || status == LL_UNSUPPORTED) && ll_builder_mark(builder) == mark));
        accepted += status == LL_OK;
        if (step % 97 == 0) ll_builder_rewind(builder, mark * 3 / 4);
    }
    CHECK(accepted > 200);
    ll_builder_free(builder);
}

int main(void) {
    enter_sandbox();
    test_a_kernel_runs_as_built_and_as_parsed();
    for (uint64_t seed = 0; seed < 100; seed++) test_random_calls_are_built_or_refused(seed);
    remove_tree(sandbox);
    return 0;
}
