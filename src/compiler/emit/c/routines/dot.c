/* sum += left @ right, a tile of registers at a time. */
#include "compiler/emit/c/routines/routines.h"

enum { MAX_HEIGHT = 8, MAX_WIDTH = 8, LINE_BYTES = 64 };

typedef struct {
    Routine *routine;
    Vectors vectors;
    ll_dtype dtype;
    bool by_words;
    int rows, columns, size, right_size;
    const char *type;
    bool in_place; /* the instruction adds to its register, which GCC would shuffle and spill unless told which it is */
} Product;

static int whole_parts(int count, int part) { return (count + part - 1) / part; }

void write_prefetches(Routine *routine, int64_t turns) {
    for (int slot = DOT_AHEAD, block = 0; slot < (int)routine->call->operand_count; slot += AHEAD_SLOTS, block++) {
        int64_t rows = routine_constant(routine, slot + AHEAD_ROWS);
        WRITE("      for (int n = 0; n < %d && fetched%d < ahead%d_rows; n++) {\n"
              "        char *row = ahead%d + fetched%d++ * ahead%d_stride;\n"
              "        _Pragma(\"GCC unroll 8\") for (i64 at = 0; at < ahead%d_bytes; at += %d) __builtin_prefetch(row "
              "+ at, 0, 2);\n"
              "      }\n",
              whole_parts((int)rows, (int)turns), block, block, block, block, block, block, LINE_BYTES);
    }
}

/* A statement. */
static const char *multiply_add(const Product *product, int sum, const char *left, const char *right) {
    const Vectors *vectors = &product->vectors;
    if (product->in_place)
        return VSAY("__asm__(\"%s %%2, %%1, %%0\" : \"+v\"(c%d) : \"v\"(%s), \"v\"(%s))",
                    product->dtype == LL_F32 ? "vdpbf16ps" : "vpdpwssd", sum, left, right);
    if (product->by_words) {
        const char *helper =
            vector_helper(vectors, "pairs", product->dtype, VSAY("%s a, %s b", product->type, product->type),
                          "__asm__(\"vpmaddwd %2, %1, %0\" : \"=v\"(a) : \"v\"(a), \"v\"(b)); return a;");
        return VSAY("c%d += %s(%s, %s)", sum, helper, left, right);
    }
    if (!ll_dtype_is_float(product->dtype)) return VSAY("c%d += %s * %s", sum, left, right);
    return VSAY("c%d = %s(%s, %s, c%d)", sum, vector_fma_helper(vectors, product->dtype), left, right, sum);
}

/* A vector of `right`, in the sum's type. */
static const char *right_vector(const Product *product, const char *address) {
    const Vectors *vectors = &product->vectors;
    ll_dtype stored = product->by_words ? product->dtype : routine_type(product->routine, DOT_RIGHT)->dtype;
    const char *loaded = VSAY("*(%s *)(%s)", vector_type(vectors, stored), address);
    if (stored == product->dtype) return loaded;
    if (stored != LL_BF16) return vector_cast(vectors, stored, product->dtype, loaded);
    return VSAY("(%s)(%s << 16)", product->type, vector_cast(vectors, LL_U16, LL_U32, loaded));
}

static const char *vector_start(const Product *product, int column, bool may_overlap) {
    return may_overlap ? "last" : arena_printf(product->routine->emitter->arena, "%d", column * product->vectors.lanes);
}

/* `height` rows from i, and `width` vectors from each column `first` to `end`. The last vector stops at the last
 * column, so it may overlap the one beside it, and both then compute the same. */
static void write_tiles(const Product *product, int height, int width, int first, int end, int turns) {
    Routine *routine = product->routine;
    const Vectors *vectors = &product->vectors;
    const char *type = product->type;
    int lanes = vectors->lanes, overlapping = end > product->columns ? width - 1 : -1;
    if (first == end) return;
    WRITE("    for (i64 j = %d; j < %d; j += %d) {\n", first, end, width * lanes);
    write_prefetches(routine, turns);
    if (overlapping >= 0)
        WRITE("      i64 last = j + %d > columns ? columns - %d - j : %d;\n", width * lanes, lanes,
              overlapping * lanes);
    WRITE("      char *b = right + j * %d, *c = sum + i * sum_stride + j * %d;\n", product->right_size, product->size);
    for (int row = 0, at = 0; row < height; row++)
        for (int column = 0; column < width; column++, at++)
            WRITE("      %s *to%d = (%s *)(c + %d * sum_stride + %s * %d); register %s c%d%s = %s;\n", type, at, type,
                  row, vector_start(product, column, column == overlapping), product->size, type, at,
                  product->in_place ? VSAY(" __asm__(\"%cmm%d\")", "xyz"[lanes / 8], 8 + at) : "",
                  routine_constant(routine, DOT_FRESH) ? "{}" : VSAY("*to%d", at));
    WRITE("      for (i64 p = 0; p != depth * left_step; p += %d * left_step, b += right_stride) {\n        %s x",
          product->by_words ? 2 : 1, type);
    for (int column = 0; column < width; column++)
        WRITE(", b%d = %s", column,
              right_vector(product, VSAY("b + %s * %d", vector_start(product, column, column == overlapping),
                                         product->right_size)));
    ll_dtype element = product->by_words ? LL_I32 : product->dtype;
    for (int row = 0, at = 0; row < height; row++) {
        WRITE(";\n        x = (%s)%s", type,
              vector_splat(vectors, element, VSAY("*(%s *)(a%d + p)", ll_dtype_name(element), row)));
        for (int column = 0; column < width; column++, at++)
            WRITE("; %s", multiply_add(product, at, "x", VSAY("b%d", column)));
    }
    WRITE(";\n      }\n     ");
    for (int at = 0; at < height * width; at++) WRITE(" *to%d = c%d;", at, at);
    WRITE("\n    }\n");
}

/* A few rows of `left` stay in the nearest cache while `right` passes, so `left` need not be packed. */
static void write_rows(const Product *product, int accumulators) {
    Routine *routine = product->routine;
    int lanes = product->vectors.lanes, count = whole_parts(product->columns, lanes), width = accumulators / 6;
    while (2 * width * product->rows <= accumulators && width < MAX_WIDTH) width *= 2;
    if (width > count) width = count;
    int tallest = accumulators / width < MAX_HEIGHT ? accumulators / width : MAX_HEIGHT;
    /* Heights differ by one at most, since a sliver would leave the multipliers idle. */
    int groups = whole_parts(product->rows, tallest), height = whole_parts(product->rows, groups);
    int tall_rows = (product->rows - groups * (height - 1)) * height, narrow = count % width;
    for (int first = 0, end = tall_rows; first < product->rows; first = end, end = product->rows, height--) {
        WRITE("  for (i64 i = %d; i < %d; i += %d) {\n    char *a0 = left + i * left_stride", first, end, height);
        for (int row = 1; row < height; row++) WRITE(", *a%d = a%d + left_stride", row, row - 1);
        WRITE(";\n");
        int turns = groups * whole_parts(count, width);
        write_tiles(product, height, narrow, 0, narrow * lanes, turns);
        write_tiles(product, height, width, narrow * lanes, count * lanes, turns);
        WRITE("  }\n");
    }
}

/* Sums a vector along each column of `right`, then folds as many of those as there are lanes into one. */
static void write_columns(const Product *product) {
    Routine *routine = product->routine;
    const Vectors *vectors = &product->vectors;
    const char *type = product->type;
    int lanes = vectors->lanes, chains = routine_constant(routine, DOT_DEPTH) / lanes % 2 ? 1 : 2;
    WRITE("  for (i64 j = 0; j < columns; j += %d) for (i64 i = 0; i < rows; i++) {\n    %s parts[%d];\n"
          "    for (i64 column = 0; column < %d; column++) {\n",
          lanes, type, lanes, lanes);
    write_prefetches(routine, (int64_t)product->rows * product->columns);
    WRITE("      char *a = left + i * left_stride, *b = right + (j + column) * right_stride;\n      %s c0 = {}, c1 = "
          "{};\n"
          "      for (i64 p = 0; p < depth; p += %d) {\n",
          type, chains * lanes);
    for (int chain = 0; chain < chains; chain++)
        WRITE("        %s;\n",
              multiply_add(product, chain, VSAY("*(%s *)(a + (p + %d) * %d)", type, chain * lanes, product->size),
                           right_vector(product, VSAY("b + (p + %d) * %d", chain * lanes, product->right_size))));
    WRITE("      }\n      parts[column] = c0 + c1;\n    }\n");
    for (int half = lanes / 2; half; half /= 2)
        WRITE("    for (int n = 0; n < %d; n++) parts[n] = %s + %s;\n", half,
              vector_merge(vectors, product->dtype, "parts[n]", VSAY("parts[n + %d]", half), half, false),
              vector_merge(vectors, product->dtype, "parts[n]", VSAY("parts[n + %d]", half), half, true));
    WRITE("    *(%s *)(sum + i * sum_stride + j * %d) %s parts[0];\n  }\n", type, product->size,
          routine_constant(routine, DOT_FRESH) ? "=" : "+=");
}

void write_dot(Routine *routine) {
    Engine engine = (Engine)routine_constant(routine, DOT_ENGINE);
    ll_dtype dtype = routine_type(routine, DOT_SUM)->dtype;
    int size = (int)ll_dtype_size(dtype);
    ll_isa isa = routine->target.isa;
    Product product = {routine,
                       {routine->emitter, isa, isa_vector_bytes(isa) / size},
                       dtype,
                       engine == ENGINE_WORDS,
                       (int)routine_constant(routine, DOT_ROWS),
                       (int)routine_constant(routine, DOT_COLUMNS),
                       size,
                       type_pointee_size(routine_type(routine, DOT_RIGHT))};
    while (product.vectors.lanes > product.columns) product.vectors.lanes /= 2;
    product.type = vector_type(&product.vectors, dtype);
    product.in_place = product.by_words && isa == LL_ISA_AVX512 && routine->target.products >= LL_PRODUCTS_VNNI;
    WRITE("  i64 fetched0 = 0, fetched1 = 0;\n");
    if (engine == ENGINE_MATRICES) {
        write_matrix_dot(routine);
    } else if (engine == ENGINE_COLUMNS) {
        write_columns(&product);
    } else if (isa != LL_ISA_PORTABLE) {
        write_rows(&product, isa == LL_ISA_AVX512 ? 24 : 12);
    } else {
        WRITE("#ifdef __aarch64__\n");
        write_rows(&product, 24);
        WRITE("#else\n");
        write_rows(&product, 12);
        WRITE("#endif\n");
    }
}
