/* Runs each file of passes/: parse, run the named pass, drop dead values, print, and compare with the text after
 * "; expect:", or with the input if there is none. Every pass must have a file. Then damages each file of tile IR
 * at random: no text may crash the compiler. */
#include <glob.h>
#include <string.h>

#include "check.h"
#include "compiler/pipeline.h"

enum { MOST_BYTES = 16384, DAMAGED_COPIES = 4000 };

static const char marker[] = "; expect:\n";

static uint64_t tested_rows;

static const Function *run_named_pass(const Function *function, const char *text) {
    Arena *arena = &function->context->arena;
    bool for_gpu = strstr(text, "; for a GPU");
    CompileOptions options = {{for_gpu ? LL_BACKEND_CUDA : LL_BACKEND_CPU, LL_ISA_AVX2, .cuda_arch = 90}};
    Compiled result = {{options.target, .argument_count = function->param_count}};
    Compilation compilation = {&options, result};
    function->context->target = options.target;
    uint64_t rows = 0;
    for (size_t row = 0; pass_name(row); row++)
        rows |= (uint64_t)(strstr(text, arena_printf(arena, "; pass: %s\n", pass_name(row))) != NULL) << row;
    CHECK(rows);
    tested_rows |= rows;
    return run_pass((size_t)__builtin_ctzll(rows), function, &compilation);
}

static ll_status check_pass(Context *context, const char *input, const char *expected, ll_error *error) {
    IR_GUARD(context, error);
    const char *got = ir_print(remove_dead_values(run_named_pass(ir_parse(context, "test", input), input)));
    if (strcmp(got, expected) != 0) return ll_fail(error, LL_INVALID, "got:\n%s", got);
    CHECK(!strcmp(ir_print(ir_parse(context, "again", got)), got));
    return LL_OK;
}

static ll_status compile_text(Context *context, const char *text, uint64_t choice, ll_error *error) {
    IR_GUARD(context, error);
    CompileOptions options = {{LL_BACKEND_CPU, (ll_isa)(choice % 3)}, .plain = choice % 7 == 0};
    if (choice % 5 == 0) options.target = (ll_target){LL_BACKEND_CUDA, .cuda_arch = 90};
    CHECK(strstr(compile_function(ir_parse(context, "test", text), &options).source.text, "kernel_test("));
    return LL_OK;
}

static void compile_damaged_copies(const char *input, uint64_t seed) {
    size_t length = strlen(input);
    int accepted = 0;
    for (int copy = 0; copy < DAMAGED_COPIES; copy++) {
        char text[MOST_BYTES];
        memcpy(text, input, length + 1);
        for (int edit = 0; edit < copy % 3; edit++) {
            size_t at = next_random(&seed) % length;
            const char *letters = copy % 2 ? input : "0123456789";
            text[at] = letters[next_random(&seed) % strlen(letters)];
        }
        if (copy > 21 && !strcmp(text, input)) continue;
        Context context = {0};
        ll_error error = {0};
        if (compile_text(&context, text, (uint64_t)copy / 3, &error) == LL_OK)
            accepted++;
        else
            CHECK(copy % 3 && error.message[0]);
        arena_free(&context.arena);
    }
    CHECK(accepted > 7);
}

int main(void) {
    glob_t files;
    CHECK(glob("passes/*.ir", 0, NULL, &files) == 0);
    for (size_t index = 0; index < files.gl_pathc; index++) {
        char text[MOST_BYTES] = "";
        FILE *file = fopen(files.gl_pathv[index], "re");
        CHECK(file && fread(text, 1, sizeof text - 1, file) > 0);
        fclose(file);
        puts(files.gl_pathv[index]);
        char *split = strstr(text, marker);
        const char *expected = split ? split + strlen(marker) : strstr(text, "\n%") + 1;
        if (split) *split = '\0';
        Context context = {0};
        ll_error error = {0};
        CHECK_OK(check_pass(&context, text, expected, &error), &error);
        arena_free(&context.arena);
        if (!strstr(text, "; in lowered code")) compile_damaged_copies(text, index);
    }
    globfree(&files);
    for (size_t row = 0; pass_name(row); row++)
        if (!(tested_rows >> row & 1)) return printf("%s has no test\n", pass_name(row)), 1;
    return 0;
}
