/* Runs each file of passes/: parse, run the named pass, drop dead values, print, and compare with the text after
 * "; expect:", or with the input if there is none. Then damages each file at random: no text may crash the compiler. */
#include <glob.h>
#include <string.h>

#include "check.h"
#include "compiler/compile.h"
#include "compiler/passes/passes.h"

enum { MOST_BYTES = 8192, DAMAGED_COPIES = 4000 };

static const char marker[] = "; expect:\n";

static Function *run_named_pass(const Function *function, const char *text) {
    if (strstr(text, "pass: simplify-variables")) return simplify_variables(function);
    if (strstr(text, "pass: add-inside-dots")) return add_inside_dots(function);
    if (strstr(text, "pass: reduce-inside-loops")) return reduce_inside_loops(function);
    if (strstr(text, "pass: widen-narrow-floats")) return widen_narrow_floats(function);
    CHECK(strstr(text, "pass: remove-dead-values"));
    return remove_dead_values(function);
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
        compile_damaged_copies(text, index);
    }
    globfree(&files);
    return 0;
}
