#include "compiler/emit/c/vector/vectors.h"
#include "compiler/ir/numbers.h"

static const char *convert(const Vectors *vectors, const char *vector, ll_dtype to) {
    return VSAY("__builtin_convertvector(%s, %s)", vector, vector_type(vectors, to));
}

/* One instruction from `a` to `r`. A vector smaller than a register rides in the low bytes of one. */
static const char *convert_by(const Vectors *vectors, const char *instruction, ll_dtype from, ll_dtype to,
                              const char *vector) {
    int in = vector_bytes(vectors, from), out = vector_bytes(vectors, to);
    Vectors quads = {vectors->emitter, vectors->isa, 2};
    const char *whole = vector_type(&quads, LL_I64), *result = vector_type(vectors, to);
    const char *body =
        VSAY("%s r; __asm__(\"%s\" : \"=v\"(r) : \"v\"(%s)); return (%s)%s;", out < 16 ? whole : result, instruction,
             in < 16 ? VSAY("(%s){(i%d)a}", whole, 8 * in) : "a", result, out < 16 ? VSAY("(i%d)r[0]", 8 * out) : "r");
    const char *stem = VSAY("%s_to", ll_dtype_name(from));
    return VSAY("%s(%s)", vector_helper(vectors, stem, to, VSAY("%s a", vector_type(vectors, from)), body), vector);
}

/* AVX2 narrows only with saturation, so the unsigned numbers must fit already. */
static const char *pack(const Vectors *vectors, ll_dtype from, const char *vector) {
    Vectors half = {vectors->emitter, vectors->isa, 16};
    ll_dtype packed = integer_dtype((int)ll_dtype_size(from) / 2, false);
    const char *body = VSAY(
        "%s r; __asm__(\"vextracti128 $1, %%1, %%0; vpackus%s %%0, %%x1, %%0\" : \"=&x\"(r) : \"x\"(a)); return (%s)r;",
        vector_type(&half, LL_I8), packed == LL_U8 ? "wb" : "dw", vector_type(vectors, packed));
    const char *stem = VSAY("%s_to", ll_dtype_name(from));
    return VSAY("%s(%s)", vector_helper(vectors, stem, packed, VSAY("%s a", vector_type(vectors, from)), body), vector);
}

static bool can_pack(const Vectors *vectors, ll_dtype from) {
    return vectors->isa == LL_ISA_AVX2 && vector_bytes(vectors, from) == 32 && ll_dtype_size(from) < 8;
}

const char *vector_narrow(const Vectors *vectors, const char *vector) {
    return can_pack(vectors, LL_U32) ? pack(vectors, LL_U32, vector) : vector_cast(vectors, LL_U32, LL_U16, vector);
}

static const char *resize(const Vectors *vectors, ll_dtype from, ll_dtype to, const char *vector) {
    int from_size = (int)ll_dtype_size(from), to_size = (int)ll_dtype_size(to);
    if (from_size == to_size) return from == to ? vector : VSAY("(%s)(%s)", vector_type(vectors, to), vector);
    char source = size_letter(from), target = size_letter(to);
    if (to_size > from_size && fits_assembly(vectors, to))
        return convert_by(vectors, VSAY("vpmov%cx%c%c %%1, %%0", ll_dtype_is_signed(from) ? 's' : 'z', source, target),
                          from, to, vector);
    if (to_size < from_size && fits_assembly(vectors, from) && vectors->isa == LL_ISA_AVX512)
        return convert_by(vectors, VSAY("vpmov%c%c %%1, %%0", source, target), from, to, vector);
    if (to_size < from_size && can_pack(vectors, from))
        return resize(vectors, integer_dtype(from_size / 2, false), to,
                      pack(vectors, from, VSAY("(%s) & %d", vector, from_size == 2 ? 0xff : 0xffff)));
    /* Compilers keep a conversion in vectors only when it halves or doubles the size. */
    ll_dtype next = integer_dtype(to_size > from_size ? 2 * from_size : from_size / 2, ll_dtype_is_signed(from));
    return resize(vectors, next, to, convert(vectors, vector, next));
}

const char *vector_mask_for(const Vectors *vectors, ll_dtype dtype, const char *mask) {
    return resize(vectors, bits_dtype(vectors, LL_BOOL), bits_dtype(vectors, dtype), mask);
}

static const char *cast_half(const Vectors *vectors, ll_dtype from, ll_dtype to, const char *vector) {
    if (fits_assembly(vectors, LL_F32))
        return convert_by(vectors, to == LL_F32 ? "vcvtph2ps %1, %0" : "vcvtps2ph $0, %1, %0", from, to, vector);
    return VSAY("%s(%s)", vector_from_pattern(vectors, to == LL_F32 ? "from_f16" : "to_f16", from, to), vector);
}

const char *vector_cast(const Vectors *vectors, ll_dtype from, ll_dtype to, const char *vector) {
    if (from == LL_BOOL)
        return VSAY("(%s)(%s & (%s)%s)", vector_type(vectors, to), vector_mask_for(vectors, to, vector),
                    vector_type(vectors, bits_dtype(vectors, to)), vector_splat(vectors, to, "1"));
    if (to == LL_BOOL) {
        const char *nonzero = vector_compare(vectors, from, vector, "!=", vector_splat(vectors, from, "0"));
        return resize(vectors, bits_dtype(vectors, from), bits_dtype(vectors, LL_BOOL), nonzero);
    }
    if (from == LL_F16 || to == LL_F16) return cast_half(vectors, from, to, vector);
    if (!ll_dtype_is_float(from) && !ll_dtype_is_float(to)) return resize(vectors, from, to, vector);
    if (to == LL_I64 && vectors->isa == LL_ISA_AVX2 && fits_assembly(vectors, LL_I32)) {
        /* AVX2 converts only to 32 bits, and gives the lowest integer for what does not fit. */
        const char *body =
            VSAY("%s low = %s;\n  return SELDOM(!%s(low != -0x7fffffff - 1)) ? %s : %s;", vector_type(vectors, LL_I32),
                 convert_by(vectors, from == LL_F32 ? "vcvttps2dq %1, %0" : "vcvttpd2dq %1, %0", from, LL_I32, "a"),
                 vector_all_helper(vectors, LL_I32), convert(vectors, "a", to), resize(vectors, LL_I32, to, "low"));
        const char *stem = VSAY("%s_to", ll_dtype_name(from));
        return VSAY("%s(%s)", vector_helper(vectors, stem, to, VSAY("%s a", vector_type(vectors, from)), body), vector);
    }
    return convert(vectors, ll_dtype_size(from) < 4 ? resize(vectors, from, LL_I32, vector) : vector, to);
}
