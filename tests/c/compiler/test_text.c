/* Runs each file of passes/: parse, run the named pass, drop dead values, print, and compare with the text after
 * "; expect:", or with the input if there is none. Every pass must have a file. Then damages each file at random: no
 * text may crash the compiler, and what a file of tile IR becomes at every stage must parse and verify again. */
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

static ll_status compile_text(Context *context, const char *text, int copy, bool is_lowered, ll_error *error) {
    IR_GUARD(context, error);
    int choice = copy / 3;
    CompileOptions options = {
        {LL_BACKEND_CPU, (ll_isa)(choice % 3)}, .plain = choice % 7 == 6, .keeps_stages = copy % 3 == 0};
    if (choice % 5 == 0) options.target = (ll_target){LL_BACKEND_CUDA, .cuda_arch = 90};
    const Function *function = ir_parse(context, "test", text);
    if (is_lowered) return ir_parse(context, "again", ir_print(function)), LL_OK;
    Compiled compiled = compile_function(function, &options);
    CHECK(strstr(compiled.source.text, "kernel_test("));
    for (uint32_t stage = 0; stage < compiled.stage_count; stage++)
        ir_parse(context, "stage", compiled.stages[stage].ir);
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
        if (compile_text(&context, text, copy, strstr(input, "; in lowered code"), &error) == LL_OK)
            accepted++;
        else
            CHECK(copy % 3 && error.message[0]);
        arena_free(&context.arena);
    }
    CHECK(accepted > 7);
}

static ll_status parse(Context *context, const char *text, ll_error *error) {
    IR_GUARD(context, error);
    ir_parse(context, "test", text);
    return LL_OK;
}

static void refuse_ill_typed_lines(void) {
    static const char values[] = "%p = param *f32 0, 1\n%n = param i32 1, 1\n%x = param f32 2, 1\n%b = param i1 3, 1\n"
                                 "%v = broadcast f32[8] %x\n%short = broadcast f32[4] %x\n%m = broadcast i1[8] %b\n"
                                 "%r = var f32[8]\n%buffer = cuda.shared_buffer *u8 0\n";
    static const char *const right_and_wrong[][2] = {
        {"load_vector f32[8] %p, %m, %v", "load_vector f32[4] %p, %m, %short"},
        {"store_vector %p, %m, %v", "store_vector %n, %m, %v"},
        {"x86.min f32[8] %v, %v", "x86.min f32[8] %v, %short"},
        {"x86.sqrt f32[8] %v", "x86.sqrt f32[8] %v, %v"},
        {"compare i32[8] %v, %v, lt", "compare i64[8] %v, %v, lt"},
        {"compare i32[8] %v, %v, eq", "compare i32[8] %v, %v, store"},
        {"shuffle f32[4] %short, %short, 0, 1, 2, 7", "shuffle f32[4] %short, %short, 0, 1, 2, 8"},
        {"vector f32[2] %x, %x", "vector f32[2] %x, %x, %x"},
        {"reinterpret i64[4] %v", "reinterpret i64[8] %v"},
        {"convert_lanes i64[8] %v", "convert_lanes i64[4] %v"},
        {"set_at %r, %n, %x", "set_at %v, %n, %x"},
        {"get_at f32 %r, %n", "get_at i32 %r, %n"},
        {"cuda.read f32 %buffer, %n", "cuda.read f32 %p, %n"},
        {"cuda.from_lane f32 %x, %n", "cuda.from_lane f32 %x, %x"},
    };
    for (size_t row = 0; row < sizeof right_and_wrong / sizeof *right_and_wrong; row++)
        for (int is_wrong = 0; is_wrong < 2; is_wrong++) {
            char text[MOST_BYTES];
            Context context = {0};
            ll_error error = {0};
            snprintf(text, sizeof text, "%s%s\n", values, right_and_wrong[row][is_wrong]);
            CHECK(parse(&context, text, &error) == (is_wrong ? LL_BAD_KERNEL : LL_OK));
            CHECK(!is_wrong || strstr(error.message, "malformed"));
            arena_free(&context.arena);
        }
}

int main(void) {
    refuse_ill_typed_lines();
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
    for (size_t row = 0; pass_name(row); row++)
        if (!(tested_rows >> row & 1)) return printf("%s has no test\n", pass_name(row)), 1;
    return 0;
}
