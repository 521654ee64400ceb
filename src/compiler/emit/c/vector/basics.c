#include "compiler/emit/c/vector/vectors.h"
#include "compiler/ir/numbers.h"

ll_dtype bits_dtype(const Vectors *vectors, ll_dtype dtype) {
    return integer_dtype(dtype == LL_BOOL ? vectors->mask_size : (int)ll_dtype_size(dtype), true);
}

const char *vector_type(const Vectors *vectors, ll_dtype dtype) {
    const char *element = ll_dtype_name(dtype == LL_BOOL ? bits_dtype(vectors, dtype) : dtype);
    const char *name = VSAY("%sx%d", element, vectors->lanes);
    if (emitter_needs(vectors->emitter, name))
        text_printf(&vectors->emitter->helpers, "typedef %s %s __attribute__((vector_size(%d), aligned(1)));\n",
                    element, name, vector_bytes(vectors, dtype));
    return name;
}

/* Subtracting zero keeps the sign of -0.0, where adding it would not. */
const char *vector_splat(const Vectors *vectors, ll_dtype dtype, const char *scalar) {
    if (dtype == LL_BOOL) return vector_splat(vectors, bits_dtype(vectors, dtype), VSAY("-(%s)", scalar));
    return VSAY("((%s)(%s) - (%s){})", ll_dtype_name(dtype), scalar, vector_type(vectors, dtype));
}

static const char *lane_numbers(const Vectors *vectors, int flipped_bits) {
    Text list = {vectors->emitter->arena};
    for (int lane = 0; lane < vectors->lanes; lane++) text_printf(&list, lane ? ", %d" : "%d", lane ^ flipped_bits);
    return text_string(&list);
}

const char *vector_compare(const Vectors *vectors, ll_dtype dtype, const char *left, const char *symbol,
                           const char *right) {
    const char *mask = vector_type(vectors, bits_dtype(vectors, dtype)), *type = vector_type(vectors, dtype);
    if (vectors->lanes > 2) return VSAY("(%s)(%s %s %s)", mask, left, symbol, right);
    /* GCC 12 can crash where it would select between two lanes by a comparison, which SSE2 cannot always do. */
    return VSAY("({ %s left = %s, right = %s; (%s){-(left[0] %s right[0]), -(left[1] %s right[1])}; })", type, left,
                right, mask, symbol, symbol);
}

const char *vector_iota(const Vectors *vectors, ll_dtype dtype) {
    return VSAY("(%s){%s}", vector_type(vectors, dtype), lane_numbers(vectors, 0));
}

const char *vector_swap(const Vectors *vectors, ll_dtype dtype, const char *vector, int distance) {
    return VSAY("SHUFFLE(%s, %s, %s, %s)", vector_type(vectors, bits_dtype(vectors, dtype)), vector, vector,
                lane_numbers(vectors, distance));
}

const char *vector_merge(const Vectors *vectors, ll_dtype dtype, const char *low, const char *high, int distance,
                         bool swapped) {
    Text order = {vectors->emitter->arena};
    for (int lane = 0; lane < vectors->lanes; lane++)
        text_printf(&order, ", %d", (swapped ? lane ^ distance : lane) + (lane & distance ? vectors->lanes : 0));
    return VSAY("SHUFFLE(%s, %s, %s%s)", vector_type(vectors, bits_dtype(vectors, dtype)), low, high,
                text_string(&order));
}

const char *vector_shift_in(const Vectors *vectors, ll_dtype dtype, const char *low, const char *high, int count,
                            int shift) {
    Text order = {vectors->emitter->arena};
    for (int lane = 0; lane < vectors->lanes; lane++)
        text_printf(&order, ", %d", lane < count ? lane : vectors->lanes + lane - shift);
    return VSAY("SHUFFLE(%s, %s, %s%s)", vector_type(vectors, bits_dtype(vectors, dtype)), low, high,
                text_string(&order));
}

const char *vector_helper_name(const Vectors *vectors, const char *stem, ll_dtype result) {
    const char *name = VSAY("%s_%s", stem, vector_type(vectors, result));
    /* Profilers name the line inside an inlined function, so each site that has lines gets a copy of its own. */
    return *line_marker(vectors->emitter) ? VSAY("%s_at%u", name, vectors->emitter->site) : name;
}

const char *vector_helper(const Vectors *vectors, const char *stem, ll_dtype result, const char *parameters,
                          const char *body) {
    const char *type = vector_type(vectors, result), *name = vector_helper_name(vectors, stem, result);
    if (emitter_needs(vectors->emitter, name))
        define_helper(vectors->emitter, VSAY("INLINE %s %s(%s) { %s }\n", type, name, parameters, body));
    return name;
}

const char *float_instruction(const Vectors *vectors, const char *mnemonic, ll_dtype dtype, int operand_count) {
    const char *type = vector_type(vectors, dtype);
    const char *body =
        VSAY("__asm__(\"%sp%c %s%%1, %%0\" : \"=v\"(a) : \"v\"(a)%s); return a;", mnemonic, dtype == LL_F32 ? 's' : 'd',
             operand_count == 2 ? "%2, " : "", operand_count == 2 ? ", \"v\"(b)" : "");
    return vector_helper(vectors, mnemonic, dtype, VSAY("%s a%s", type, operand_count == 2 ? VSAY(", %s b", type) : ""),
                         body);
}

/* Not assembly: the compiler must be free to choose which operand is overwritten. Where there is no such instruction it
 * rounds twice, which the maths functions allow for. */
const char *vector_fma_helper(const Vectors *vectors, ll_dtype dtype) {
    const char *type = vector_type(vectors, dtype), *body = "return a * b + c;", *shape = dtype == LL_F32 ? "4s" : "2d";
    int bytes = vector_bytes(vectors, dtype);
    if (bytes == 16)
        body = VSAY("\n#ifdef __aarch64__\n  __asm__(\"fmla %%0.%s, %%1.%s, %%2.%s\" : \"+w\"(c) : \"w\"(a), "
                    "\"w\"(b)); return c;\n#endif\n  %s",
                    shape, shape, shape, body);
    if (fits_assembly(vectors, dtype))
        body = VSAY("return FMA(__builtin_ia32_vfmaddp%c%s);", dtype == LL_F32 ? 's' : 'd',
                    bytes == 64   ? "512_mask(a, b, c, -1, 4)"
                    : bytes == 32 ? "256(a, b, c)"
                                  : "(a, b, c)");
    return vector_helper(vectors, "fma", dtype, VSAY("%s a, %s b, %s c", type, type, type), body);
}

const char *vector_blend_helper(const Vectors *vectors, ll_dtype dtype) {
    const char *type = vector_type(vectors, dtype), *bits = vector_type(vectors, bits_dtype(vectors, dtype));
    const char *body = VSAY("return (%s)((m & (%s)a) | (~m & (%s)b));", type, bits, bits);
    if (vectors->isa == LL_ISA_AVX2 && fits_assembly(vectors, dtype))
        body = VSAY("__asm__(\"%s %%3, %%2, %%1, %%0\" : \"=x\"(a) : \"x\"(b), \"x\"(a), \"x\"(m)); return a;",
                    vector_bytes(vectors, dtype) >= 4 * vectors->lanes ? "vblendvps" : "vpblendvb");
    return vector_helper(vectors, "blend", dtype, VSAY("%s m, %s a, %s b", bits, type, type), body);
}

const char *vector_select(const Vectors *vectors, ll_dtype dtype, const char *mask, const char *if_true,
                          const char *if_false) {
    return VSAY("%s(%s, %s, %s)", vector_blend_helper(vectors, dtype), vector_mask_for(vectors, dtype, mask), if_true,
                if_false);
}

const char *vector_all_helper(const Vectors *vectors, ll_dtype dtype) {
    const char *type = vector_type(vectors, bits_dtype(vectors, dtype)), *name = VSAY("all_%s", type);
    if (!emitter_needs(vectors->emitter, name)) return name;
    int bytes = vector_bytes(vectors, dtype);
    const char *body = VSAY("i64 all = -1; for (int l = 0; l < %d; l++) all &= m[l]; return all != 0;", vectors->lanes);
    if (fits_assembly(vectors, dtype))
        body = VSAY("u64 set; __asm__(%s); return set == ~0ULL >> %d;",
                    bytes == 64 ? "\"vpmovb2m %1, %%k1; kmovq %%k1, %0\" : \"=r\"(set) : \"v\"(m) : \"k1\""
                                : "\"vpmovmskb %1, %k0\" : \"=r\"(set) : \"x\"(m)",
                    64 - bytes);
    text_printf(&vectors->emitter->helpers, "INLINE int %s(%s m) { %s }\n", name, type, body);
    return name;
}
