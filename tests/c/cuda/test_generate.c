/* The back end from IR text to source, where the sanitizers can see it, and its refusals. */
#include <string.h>

#include "base/error.h"
#include "check.h"
#include "lowland/compiler.h"
#include "lowland/runtime.h"

/* Copies a square tile of side %1$d through a product, a reduction and a sort, in a loop that can be pipelined. */
static const char kernel[] = "%%x = param *f16 0, 16\n"
                             "%%out = param *f32 1, 16\n"
                             "%%trips = param i32 2, 1\n"
                             "%%zero = const i32 0\n"
                             "%%one = const i32 1\n"
                             "%%flat = iota i32[%2$d]\n"
                             "%%at = reshape i32[%1$d,%1$d] %%flat\n"
                             "%%wide = cast i64[%1$d,%1$d] %%at\n"
                             "%%yes = const i1 1\n"
                             "%%all = broadcast i1[%1$d,%1$d] %%yes\n"
                             "%%nought = const f16 0\n"
                             "%%other = broadcast f16[%1$d,%1$d] %%nought\n"
                             "%%xs = broadcast *f16[%1$d,%1$d] %%x\n"
                             "%%from = addptr *f16[%1$d,%1$d] %%xs, %%wide\n"
                             "%%start = cast f32[%1$d,%1$d] %%other\n"
                             "%%sum = var f32[%1$d,%1$d]\n"
                             "set %%sum, %%start\n"
                             "%%trip = for i32 %%zero, %%trips, %%one\n"
                             "  %%a = load f16[%1$d,%1$d] %%from, %%all, %%other, 0\n"
                             "  %%b = load f16[%1$d,%1$d] %%from, %%all, %%other, 0\n"
                             "  %%before = get f32[%1$d,%1$d] %%sum\n"
                             "  %%after = dot f32[%1$d,%1$d] %%a, %%b, %%before, 0\n"
                             "  set %%sum, %%after\n"
                             "end\n"
                             "%%total = get f32[%1$d,%1$d] %%sum\n"
                             "%%sorted = sort f32[%1$d,%1$d] %%total, 1, 0\n"
                             "%%rows = reduce f32[%1$d] %%sorted, add, 0\n"
                             "%%top = reduce f32 %%rows, max, 0\n"
                             "store %%out, %%yes, %%top\n";

/* The source lasts until the next call. */
static ll_status generate(int side, int arch, ll_source *source, ll_error *error) {
    static ll_builder *builder;
    char text[4096];
    ll_compiled compiled;
    snprintf(text, sizeof text, kernel, side, side * side);
    if (builder) ll_builder_free(builder);
    CHECK_OK(ll_builder_parse("k", text, &builder, error), error);
    LL_TRY(ll_builder_compile(builder, &(ll_compile_options){{LL_BACKEND_CUDA, .cuda_arch = arch}}, &compiled, error));
    *source = compiled.source;
    return LL_OK;
}

int main(void) {
    static const int sides[] = {1, 7, 64, 100, 128, 176, 1024};
    static const struct {
        int arch;
        size_t shared_kibibytes;
    } gpus[] = {{75, 64}, {80, 163}, {89, 99}, {90, 227}, {120, 99}};
    ll_source source;
    ll_error error;
    for (size_t gpu = 0; gpu < sizeof gpus / sizeof *gpus; gpu++)
        for (size_t side = 0; side < sizeof sides / sizeof *sides; side++) {
            CHECK_OK(generate(sides[side], gpus[gpu].arch, &source, &error), &error);
            CHECK(source.shared_bytes <= gpus[gpu].shared_kibibytes << 10 && source.threads <= 1024);
            CHECK(sides[side] < 1024 || source.scratch_bytes >= 4 << 20);
            CHECK(sides[side] != 64 || !strstr(source.text, "wgmma.mma_async") == (gpus[gpu].arch != 90));
            CHECK(sides[side] != 64 || !strstr(source.text, "cp.async") == (gpus[gpu].arch == 75));
            CHECK(sides[side] != 128 || source.tile_map_count == (gpus[gpu].arch == 90 ? 2 : 0));
        }

    ll_kernel *loaded = NULL;
    ll_source astray = {source.target, "k", "", 1, .tile_map_count = 1, .tile_maps = {{.pointer = 1}}};
    CHECK(ll_kernel_load(&astray, &loaded, &error) == LL_INVALID && strstr(error.message, "tile maps"));
    setenv("LOWLAND_NVRTC", "/nonexistent/libnvrtc.so", 1);
    CHECK(ll_kernel_load(&source, &loaded, &error) == LL_UNSUPPORTED && strstr(error.message, "LOWLAND_NVRTC"));
    CHECK(generate(8, 70, &source, &error) == LL_UNSUPPORTED && strstr(error.message, "7.5 or later"));
    return 0;
}
