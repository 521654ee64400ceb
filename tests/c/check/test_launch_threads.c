/* Instrumented kernels on all threads, with seeded strides and bounds, against a plain count of every address. */
#include <string.h>

#include "check.h"
#include "compiler/passes/check/check.h"
#include "compiler/pipeline.h"
#include "lowland/runtime.h"
#include "runtime/check/check.h"
#include "runtime/fixture.h"

enum { LANES = 40, MOST_PROGRAMS = 200, LENGTH = 5000, LOAD_LINE = 19, STORE_LINE = 22 };

/* Program p reads `x[p * stride + shift + i]` and writes `p * factor` to `x[p * stride + i]`, for i below `count`. */
static const char kernel_text[] = "%x = param *i32 0, 1\n"
                                  "%stride = param i32 1, 1\n"
                                  "%shift = param i64 2, 1\n"
                                  "%count = param i32 3, 1\n"
                                  "%factor = param i32 4, 1\n"
                                  "%p = program_id i32 0\n"
                                  "%start = mul i32 %p, %stride\n"
                                  "%starts = broadcast i32[40] %start\n"
                                  "%i = iota i32[40]\n"
                                  "%at = add i32[40] %starts, %i\n"
                                  "%wide = cast i64[40] %at\n"
                                  "%xs = broadcast *i32[40] %x\n"
                                  "%targets = addptr *i32[40] %xs, %wide\n"
                                  "%shifts = broadcast i64[40] %shift\n"
                                  "%sources = addptr *i32[40] %targets, %shifts\n"
                                  "%counts = broadcast i32[40] %count\n"
                                  "%mask = lt i1[40] %i, %counts\n"
                                  "%ratio = div i32[40] %i, %counts\n"
                                  "%old = load i32[40] %sources, %mask, %ratio, 0\n"
                                  "%value = mul i32 %p, %factor\n"
                                  "%values = broadcast i32[40] %value\n"
                                  "store %targets, %mask, %values\n"
                                  "%sum = reduce i32 %old, or, 0\n"
                                  "%least = const i32 -1\n"
                                  "%holds = lt i1 %least, %sum\n"
                                  "assert %holds\n";

typedef struct {
    int64_t programs, stride, shift, count, factor;
} Launch;

typedef struct {
    bool load_strays, store_strays, races;
} Verdict;

typedef struct {
    int64_t last_user; /* plus 1 */
    bool is_shared, is_read, is_written;
} Address;

/* False if the address is outside. */
static bool touch(Address *addresses, int64_t index, int64_t program, bool writes) {
    if (index < 0 || index >= LENGTH) return false;
    Address *address = &addresses[index];
    address->is_shared |= address->last_user && address->last_user != program + 1;
    address->last_user = program + 1;
    *(writes ? &address->is_written : &address->is_read) = true;
    return true;
}

static Verdict count_plainly(Launch launch) {
    Address addresses[LENGTH] = {0};
    Verdict verdict = {0};
    for (int64_t program = 0; program < launch.programs; program++)
        for (int64_t lane = 0; lane < launch.count; lane++) {
            verdict.load_strays |= !touch(addresses, program * launch.stride + lane + launch.shift, program, false);
            verdict.store_strays |= !touch(addresses, program * launch.stride + lane, program, true);
        }
    for (const Address *address = addresses; address < addresses + LENGTH; address++)
        verdict.races |= address->is_shared && address->is_written && (address->is_read || launch.factor);
    return verdict;
}

static Verdict run_checked(ll_kernel *kernel, const CheckPlan *plan, Launch launch) {
    int32_t *x = calloc(LENGTH, sizeof *x);
    Span whole = {(uintptr_t)x, LENGTH * sizeof *x};
    Reach reaches[5] = {{whole, whole}};
    CheckRun *run;
    ll_error error;
    CHECK_OK(check_begin(plan, reaches, launch.programs, NULL, NULL, &run, &error), &error);
    uint64_t slots[] = {whole.low, launch.stride, launch.shift, launch.count, launch.factor, check_header(run)};
    CHECK_OK(ll_kernel_launch(kernel, &(ll_launch){{(int32_t)launch.programs, 1, 1}, slots}, &error), &error);
    const Finding *findings;
    size_t count;
    CHECK_OK(check_findings(run, &findings, &count, &error), &error);
    Verdict verdict = {0};
    for (const Finding *found = findings; found < findings + count; found++) {
        CHECK(found->kind == FOUND_RACE || found->kind == FOUND_OUT_OF_BOUNDS);
        CHECK(found->site == LOAD_LINE || found->site == STORE_LINE);
        verdict.races |= found->kind == FOUND_RACE;
        verdict.load_strays |= found->kind == FOUND_OUT_OF_BOUNDS && found->site == LOAD_LINE;
        verdict.store_strays |= found->kind == FOUND_OUT_OF_BOUNDS && found->site == STORE_LINE;
    }
    check_end(run);
    free(x);
    return verdict;
}

static ll_status compile(Context *context, CheckPlan *plan, ll_source *source, ll_error *error) {
    IR_GUARD(context, error)
    const Function *function = ir_parse(context, "shifted", kernel_text);
    CHECK(estimate_buffer(function, (BufferRules){.multibuffers = true}).bytes >= 2 * LANES * 4);
    function = instrument(function, CHECK_RACES | CHECK_NON_FINITE, plan);
    *source = compile_function(function, &(CompileOptions){.target = {LL_BACKEND_CPU, ll_cpu_isa()}}).source;
    return LL_OK;
}

int main(void) {
    enter_sandbox();
    Context context = {0};
    CheckPlan plan;
    ll_source source;
    ll_kernel *kernel;
    ll_error error;
    CHECK_OK(compile(&context, &plan, &source, &error), &error);
    CHECK_OK(ll_kernel_load(&source, &kernel, &error), &error);
    int racing = 0, straying = 0, seeds = 120;
    for (int seed = 0; seed < seeds; seed++) {
        uint64_t state = (uint64_t)seed;
        int64_t count = 1 + (int64_t)(next_random(&state) % LANES);
        Launch launch = {1 + (int64_t)(next_random(&state) % MOST_PROGRAMS),
                         count - 1 + (int64_t)(next_random(&state) % 5),
                         (int64_t[]){0, 0, 1, -2, 3000, INT64_C(1) << 40}[next_random(&state) % 6], count,
                         (int64_t)(next_random(&state) % 2)};
        Verdict expected = count_plainly(launch), got = run_checked(kernel, &plan, launch);
        if (memcmp(&expected, &got, sizeof got) != 0) fprintf(stderr, "seed %d\n", seed);
        CHECK(expected.load_strays == got.load_strays && expected.store_strays == got.store_strays &&
              expected.races == got.races);
        racing += got.races;
        straying += got.store_strays;
    }
    CHECK(racing > 10 && racing < seeds - 10 && straying > 5);
    ll_kernel_free(kernel);
    arena_free(&context.arena);
    remove_tree(sandbox);
}
