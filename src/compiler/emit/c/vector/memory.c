/* Vector loads and stores. A lane that is masked off never touches the user's memory. */
#include "compiler/emit/c/vector/vectors.h"

static const char *element(const Vectors *vectors, const Access *access, const char *lane) {
    const char *address = access->first ? VSAY("%s + %s * (i64)%s", access->first, lane, access->step) : "0";
    if (access->offsets) address = VSAY("%s + (i64)%s[%s] * %d", address, access->offsets, lane, access->offset_scale);
    return VSAY("*(%s *)(%s)", ll_dtype_name(access->dtype), address);
}

static const char *whole_vector(const Vectors *vectors, const Access *access) {
    return VSAY("*(%s *)(%s)", vector_type(vectors, access->dtype), access->first);
}

/* An instruction that moves the lanes under `mask` between `vector` and memory, or null if there is none. */
static const char *masked_move(const Vectors *vectors, const Access *access, const char *vector, const char *mask,
                               bool stores) {
    int size = (int)ll_dtype_size(access->dtype);
    const char *memory = whole_vector(vectors, access);
    if (!access->contiguous || !fits_assembly(vectors, access->dtype)) return NULL;
    if (vectors->isa == LL_ISA_AVX512) {
        const char *move =
            VSAY("vpmov%c2m %%2, %%%%k1; vmovdqu%d %%1, %%0%%{%%%%k1%%}", "bw d   q"[vectors->mask_size - 1], 8 * size);
        return VSAY("__asm__ volatile(\"%s\" : \"+%c\"(%s) : \"%c\"(%s), \"v\"(%s) : \"k1\");", move,
                    stores ? 'm' : 'v', stores ? memory : vector, stores ? 'v' : 'm', stores ? vector : memory, mask);
    }
    if (size < 4) return NULL;
    const char *fitted = vector_mask_for(vectors, access->dtype, mask);
    if (stores)
        return VSAY("__asm__ volatile(\"vmaskmovps %%1, %%2, %%0\" : \"+m\"(%s) : \"x\"(%s), \"x\"(%s));", memory,
                    vector, fitted);
    return VSAY(
        "{ %s got; __asm__ volatile(\"vmaskmovps %%1, %%2, %%0\" : \"=x\"(got) : \"m\"(%s), \"x\"(%s)); %s = %s; }",
        vector_type(vectors, access->dtype), memory, fitted, vector,
        vector_select(vectors, access->dtype, mask, "got", vector));
}

/* Moves the first lanes in pieces of halving size, where there is no masked move or it is slow. */
static const char *move_first_lanes(const Vectors *vectors, const Access *access, const char *to, const char *from) {
    int size = (int)ll_dtype_size(access->dtype), bytes = vector_bytes(vectors, access->dtype);
    const char *name = VSAY("move_first_%dx%d", size, vectors->lanes);
    if (emitter_needs(vectors->emitter, name)) {
        Text *text = &vectors->emitter->helpers;
        text_printf(text,
                    "INLINE void %s(char *to, char *from, i64 count) {\n"
                    "  if (count >= %d) { __builtin_memcpy(to, from, %d); return; }\n",
                    name, vectors->lanes, bytes);
        for (int piece = bytes / 2; piece >= size; piece /= 2)
            text_printf(text, "  if (count & %d) __builtin_memcpy(to, from, %d), to += %d, from += %d;\n", piece / size,
                        piece, piece, piece);
        text_printf(text, "}\n");
    }
    return VSAY("%s((char *)(%s), (char *)(%s), %s);", name, to, from, access->live_count);
}

static const char *even_lanes(const Vectors *vectors, const Access *access) {
    const char *type = vector_type(vectors, access->dtype);
    Text order = {vectors->emitter->arena};
    /* The second vector starts one element early, so that it ends with the last lane. */
    for (int lane = 0; lane < vectors->lanes; lane++)
        text_printf(&order, ", %d", 2 * lane + (2 * lane >= vectors->lanes));
    return VSAY("SHUFFLE(%s, %s, *(%s *)(%s + %d)%s)", vector_type(vectors, bits_dtype(vectors, access->dtype)),
                whole_vector(vectors, access), type, access->first,
                (vectors->lanes - 1) * (int)ll_dtype_size(access->dtype), text_string(&order));
}

static const char *lane_by_lane(const Vectors *vectors, const char *mask, const char *target, const char *source) {
    return VSAY("for (int l = 0; l < %d; l++) if (%s[l]) %s = %s;", vectors->lanes, mask, target, source);
}

void emit_vector_load(const Vectors *vectors, const Access *access, const char *target, const char *mask) {
    Emitter *emitter = vectors->emitter;
    if (access->contiguous && (!mask || access->overhang_is_safe)) {
        emit_line(emitter, "%s = %s;", target, whole_vector(vectors, access));
    } else if (mask) {
        const char *move = masked_move(vectors, access, target, mask, false);
        if (!move && access->contiguous && access->live_count)
            move = move_first_lanes(vectors, access, VSAY("&%s", target), access->first);
        if (!move && access->contiguous)
            emit_line(emitter, "if (%s(%s)) %s = %s; else", vector_all_helper(vectors, LL_BOOL), mask, target,
                      whole_vector(vectors, access));
        emit_line(emitter, "%s",
                  move ? move : lane_by_lane(vectors, mask, VSAY("%s[l]", target), element(vectors, access, "l")));
    } else if (access->alternate && fits_assembly(vectors, access->dtype)) {
        emit_line(emitter, "%s = %s;", target, even_lanes(vectors, access));
    } else if (access->backwards) {
        emit_line(emitter, "%s = *(%s *)&%s;", target, vector_type(vectors, access->dtype),
                  element(vectors, access, VSAY("%d", vectors->lanes - 1)));
        emit_line(emitter, "%s = %s;", target, vector_swap(vectors, access->dtype, target, vectors->lanes - 1));
    } else {
        if (access->maybe_contiguous)
            emit_line(emitter, "if (%s == %zu) %s = %s; else", access->step, ll_dtype_size(access->dtype), target,
                      whole_vector(vectors, access));
        if (access->maybe_contiguous)
            emit_line(emitter, "if (%s == 0) %s = %s; else", access->step, target,
                      vector_splat(vectors, access->dtype, element(vectors, access, "0")));
        Text list = {emitter->arena};
        for (int lane = 0; lane < vectors->lanes; lane++)
            text_printf(&list, "%s%s", lane ? ", " : "", element(vectors, access, VSAY("%d", lane)));
        emit_line(emitter, "%s = (%s){%s};", target, vector_type(vectors, access->dtype), text_string(&list));
    }
}

void emit_vector_store(const Vectors *vectors, const Access *access, const char *value, const char *mask) {
    Emitter *emitter = vectors->emitter;
    if (access->contiguous && (!mask || access->overhang_is_safe)) {
        const char *memory = whole_vector(vectors, access);
        emit_line(emitter, "%s = %s;", memory,
                  mask ? vector_select(vectors, access->dtype, mask, value, memory) : value);
    } else if (access->contiguous && access->live_count && vectors->isa != LL_ISA_AVX512) {
        emit_line(emitter, "%s", move_first_lanes(vectors, access, access->first, VSAY("&%s", value)));
    } else if (mask) {
        const char *move = masked_move(vectors, access, value, mask, true);
        /* AVX2's masked store is slow on some processors. */
        if (access->contiguous && (!move || vectors->isa == LL_ISA_AVX2))
            emit_line(emitter, "if (%s(%s)) %s = %s; else", vector_all_helper(vectors, LL_BOOL), mask,
                      whole_vector(vectors, access), value);
        emit_line(emitter, "%s",
                  move ? move : lane_by_lane(vectors, mask, element(vectors, access, "l"), VSAY("%s[l]", value)));
    } else {
        if (access->maybe_contiguous)
            emit_line(emitter, "if (%s == %zu) %s = %s; else", access->step, ll_dtype_size(access->dtype),
                      whole_vector(vectors, access), value);
        emit_line(emitter, "{");
        for (int lane = 0; lane < vectors->lanes; lane++)
            emit_line(emitter, "%s = %s[%d];", element(vectors, access, VSAY("%d", lane)), value, lane);
        emit_line(emitter, "}");
    }
}
