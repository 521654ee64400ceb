/* Maths on vectors: the patterns of library.inc, instructions, and the C library's vector forms. */
#include <string.h>

#include "compiler/emit/c/vector/vectors.h"
#include "compiler/emit/library.h"

/* As on x86: the second operand if either is NaN. */
static const char *extremum_helper(const Vectors *vectors, bool is_min) {
    if (fits_assembly(vectors, LL_F32)) return float_instruction(vectors, is_min ? "vmin" : "vmax", LL_F32, 2);
    const char *type = vector_type(vectors, LL_F32);
    return vector_helper(vectors, is_min ? "min" : "max", LL_F32, VSAY("%s a, %s b", type, type),
                         VSAY("return %s((%s)(a %c b), a, b);", vector_blend_helper(vectors, LL_F32),
                              vector_type(vectors, LL_I32), is_min ? '<' : '>'));
}

static const char *cast_helper(const Vectors *vectors, const char *name, ll_dtype from, ll_dtype to) {
    return vector_helper(vectors, name, to, VSAY("%s a", vector_type(vectors, from)),
                         VSAY("return %s;", vector_cast(vectors, from, to, "a")));
}

static const char *named_helper(const Vectors *vectors, const char *name) {
    if (!strcmp(name, "fma")) return vector_fma_helper(vectors, LL_F32);
    if (!strcmp(name, "blend")) return vector_blend_helper(vectors, LL_F32);
    if (!strcmp(name, "all")) return vector_all_helper(vectors, LL_F32);
    if (!strcmp(name, "widen")) return cast_helper(vectors, name, LL_U16, LL_I32);
    if (!strcmp(name, "narrow")) return cast_helper(vectors, name, LL_I32, LL_U16);
    if (!strcmp(name, "min") || !strcmp(name, "max")) return extremum_helper(vectors, !strcmp(name, "min"));
    return vector_from_pattern(vectors, name, LL_F32, LL_F32);
}

const char *vector_from_pattern(const Vectors *vectors, const char *name, ll_dtype from, ll_dtype to) {
    Emitter *emitter = vectors->emitter;
    if (emitter_has(emitter, vector_helper_name(vectors, name, to))) return vector_helper_name(vectors, name, to);
    const char *body = helper_body(emitter->arena, c_library, VSAY("v_%s", name));
    if (!body) return NULL;
    /* Its macros use the names too, so the preprocessor replaces them. */
    Text defined = {emitter->arena}, undefined = {emitter->arena};
    const char *word = VSAY("%s%s", body, helpers_used_by(emitter->arena, c_library, body));
    for (size_t length; (length = next_word(&word)); word += length) {
        const char *undefinition = VSAY("#undef %.*s\n", (int)length, word);
        if (strncmp(word, "v_", 2) != 0 || strstr(text_string(&undefined), undefinition)) continue;
        text_printf(&defined, "#define %.*s %s\n", (int)length, word,
                    named_helper(vectors, VSAY("%.*s", (int)length - 2, word + 2)));
        text_printf(&undefined, "%s", undefinition);
    }
    return vector_helper(vectors, name, to, VSAY("%s x", vector_type(vectors, from)),
                         VSAY("typedef %s F; typedef %s I;\n%s%s%s", vector_type(vectors, LL_F32),
                              vector_type(vectors, LL_I32), text_string(&defined), body, text_string(&undefined)));
}

static const char *rounding_helper(const Vectors *vectors, Math function, ll_dtype dtype) {
    int mode = function == MATH_FLOOR ? 1 : function == MATH_CEIL ? 2 : function == MATH_TRUNC ? 3 : 0;
    const char *body =
        VSAY("__asm__(\"%sp%c $%d, %%1, %%0\" : \"=v\"(x) : \"v\"(x)); return x;",
             vectors->isa == LL_ISA_AVX512 ? "vrndscale" : "vround", dtype == LL_F32 ? 's' : 'd', 8 + mode);
    return vector_helper(vectors, math_info[function].text, dtype, VSAY("%s x", vector_type(vectors, dtype)), body);
}

/* It has more, but those miss whole results such as log10(1e7) in the last place. */
static const bool in_library[MATH_COUNT] = {
    [MATH_EXP] = true,  [MATH_EXPM1] = true, [MATH_LOG] = true,   [MATH_LOG1P] = true, [MATH_POW] = true,
    [MATH_SIN] = true,  [MATH_COS] = true,   [MATH_TAN] = true,   [MATH_ASIN] = true,  [MATH_ACOS] = true,
    [MATH_ATAN] = true, [MATH_ATAN2] = true, [MATH_SINH] = true,  [MATH_COSH] = true,  [MATH_TANH] = true,
    [MATH_ERF] = true,  [MATH_ERFC] = true,  [MATH_ASINH] = true, [MATH_ACOSH] = true, [MATH_ATANH] = true,
};

/* The GNU C library's vector form, where the process has one. */
static const char *library_helper(const Vectors *vectors, Math function, ll_dtype dtype) {
    if (!in_library[function]) return NULL;
    bool is_binary = math_info[function].operand_count == 2;
    const char *type = vector_type(vectors, dtype),
               *name = VSAY("%s%s", math_info[function].text, dtype == LL_F32 ? "f" : "");
    const char *symbol = VSAY("_ZGV%cN%d%s_%s", "bde"[vector_bytes(vectors, dtype) / 32], vectors -> lanes,
                              is_binary ? "vv" : "v", name);
    const char *parameters = is_binary ? VSAY("%s a, %s b", type, type) : VSAY("%s a", type);
    if (emitter_needs(vectors->emitter, symbol))
        text_printf(&vectors->emitter->helpers, "__attribute__((weak)) %s %s(%s);\n", type, symbol, parameters);
    const char *body =
        VSAY("if (%s) return %s(%s);\n  for (int l = 0; l < %d; l++) a[l] = __builtin_%s(%s);\n  return a;", symbol,
             symbol, is_binary ? "a, b" : "a", vectors->lanes, name, is_binary ? "a[l], b[l]" : "a[l]");
    return vector_helper(vectors, math_info[function].text, dtype, parameters, body);
}

const char *vector_math_helper(const Vectors *vectors, Math function, ll_dtype dtype) {
    bool has_instructions = fits_assembly(vectors, dtype);
    bool needs_fma = function == MATH_SIN || function == MATH_COS;
    const char *pattern = dtype == LL_F32 && (has_instructions || !needs_fma)
                              ? vector_from_pattern(vectors, math_info[function].text, dtype, dtype)
                              : NULL;
    if (pattern) return pattern;
    if (!has_instructions) return NULL;
    if (function >= MATH_FLOOR && function <= MATH_RINT) return rounding_helper(vectors, function, dtype);
    if (function == MATH_ROUND) { /* adds the number just under a half, with x's sign */
        const char *type = vector_type(vectors, dtype), *bits = vector_type(vectors, bits_dtype(vectors, dtype));
        const char *body =
            VSAY("return %s(x + (%s)(((%s)x & (%s)%s) | (%s)%s));", rounding_helper(vectors, MATH_TRUNC, dtype), type,
                 bits, bits, vector_splat(vectors, dtype, "-0.0"), bits,
                 vector_splat(vectors, dtype, dtype == LL_F32 ? "0x1.fffffep-2" : "0x1.fffffffffffffp-2"));
        return vector_helper(vectors, "round", dtype, VSAY("%s x", type), body);
    }
    if (function != MATH_SQRT && function != MATH_RSQRT) return library_helper(vectors, function, dtype);
    const char *root = float_instruction(vectors, "vsqrt", dtype, 1);
    if (function == MATH_SQRT) return root;
    return vector_helper(vectors, "rsqrt", dtype, VSAY("%s x", vector_type(vectors, dtype)),
                         VSAY("return 1 / %s(x);", root));
}
