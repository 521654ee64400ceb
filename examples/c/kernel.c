/* Builds the kernel x[i] *= 3, compiles it for this processor and runs it. docs/reference/c-api.md says how to build
 * this. */
#include <lowland/compiler.h>
#include <lowland/runtime.h>
#include <stdio.h>
#include <stdlib.h>

enum { BLOCK = 256, COUNT = 1000 };

static ll_error error;

static void must(ll_status status) {
    if (status == LL_OK) return;
    fprintf(stderr, "%s\n", error.message);
    exit(1);
}

static ll_operand integer(int64_t number) { return (ll_operand){LL_OPERAND_INT, .as.integer = number}; }

static ll_operand type(ll_dtype dtype, int pointer_depth) {
    return (ll_operand){LL_OPERAND_ELEMENT, .as.element = {dtype, pointer_depth}};
}

static ll_operand build(ll_builder *builder, int line, const char *operation, const ll_operand *operands,
                        size_t count) {
    ll_operand result = {LL_OPERAND_VALUE};
    must(ll_build(builder, (uint32_t)line, operation, operands, count, &result.as.value, &error));
    return result;
}

#define BUILD(operation, ...)                                                                                          \
    build(builder, __LINE__, operation, (ll_operand[]){__VA_ARGS__},                                                   \
          sizeof((ll_operand[]){__VA_ARGS__}) / sizeof(ll_operand))

int main(void) {
    ll_builder *builder;
    must(ll_builder_new("triple", LL_DIALECT_UPSTREAM, &builder, &error));
    ll_operand x = BUILD("param", type(LL_F32, 1), integer(1));
    ll_operand count = BUILD("param", type(LL_I32, 0), integer(1));
    ll_operand first = BUILD("mul", BUILD("program_id", integer(0)), integer(BLOCK));
    ll_operand index = BUILD("add", first, BUILD("arange", integer(0), integer(BLOCK)));
    ll_operand inside = BUILD("lt", index, count);
    ll_operand addresses = BUILD("add", x, index);
    BUILD("store", addresses, inside, BUILD("mul", BUILD("load", addresses, inside, integer(0)), integer(3)));

    ll_compiled compiled;
    ll_kernel *kernel;
    must(ll_builder_compile(builder, &(ll_compile_options){{LL_BACKEND_CPU, ll_cpu_isa()}}, &compiled, &error));
    must(ll_kernel_load(&compiled.source, &kernel, &error));
    ll_builder_free(builder);

    float values[COUNT];
    for (int at = 0; at < COUNT; at++) values[at] = (float)at;
    uint64_t arguments[] = {(uintptr_t)values, COUNT};
    must(ll_kernel_launch(kernel, &(ll_launch){{(COUNT + BLOCK - 1) / BLOCK, 1, 1}, arguments}, &error));
    ll_kernel_free(kernel);
    printf("%g %g ... %g\n", values[0], values[1], values[COUNT - 1]);
    return 0;
}
