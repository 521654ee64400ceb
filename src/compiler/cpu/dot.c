/* sum += left @ right, a tile of registers at a time. */
#include "compiler/cpu/routines.h"
#include "compiler/cpu/vector/vectors.h"

typedef struct {
    ll_dtype dtype;
    int left_stride, right_stride, sum_stride, rows, columns, depth;
} Product;

static const char *multiply_add(const Vectors *vectors, ll_dtype dtype, const char *sum, const char *left,
                                const char *right) {
    if (!ll_dtype_is_float(dtype)) return VSAY("%s + %s * %s", sum, left, right);
    return VSAY("%s(%s, %s, %s)", vector_fma_helper(vectors, dtype), left, right, sum);
}

/* Rows `first` to `end`, `height` at a time, of the `width` vectors from column j. */
static void print_tiles(Text *text, const Vectors *vectors, Product product, int first, int end, int height,
                        int width) {
    if (first == end) return;
    const char *type = vector_type(vectors, product.dtype), *element = ll_dtype_name(product.dtype);
    int lanes = vectors->lanes;
    text_printf(text, "    for (i64 i = %d; i < %d; i += %d) {\n", first, end, height);
    text_printf(text, "      %s *a = left + i * %d, *b = right + j, *c = sum + i * %d + j;\n", element,
                product.left_stride, product.sum_stride);
    for (int at = 0; at < height * width; at++)
        text_printf(text, "      %s c%d = *(%s *)(c + %d);\n", type, at, type,
                    at / width * product.sum_stride + at % width * lanes);
    text_printf(text, "      for (%s *stop = a + %d; a != stop; a++, b += %d) {\n        %s x", element, product.depth,
                product.right_stride, type);
    for (int column = 0; column < width; column++)
        text_printf(text, ", b%d = *(%s *)(b + %d)", column, type, column * lanes);
    for (int at = 0; at < height * width; at++) {
        if (at % width == 0)
            text_printf(text, ";\n        x = %s",
                        vector_splat(vectors, product.dtype, VSAY("a[%d]", at / width * product.left_stride)));
        text_printf(text, "; c%d = %s", at,
                    multiply_add(vectors, product.dtype, VSAY("c%d", at), "x", VSAY("b%d", at % width)));
    }
    text_printf(text, ";\n      }\n");
    for (int at = 0; at < height * width; at++)
        text_printf(text, "      *(%s *)(c + %d) = c%d;\n", type, at / width * product.sum_stride + at % width * lanes,
                    at);
    text_printf(text, "    }\n");
}

/* Takes the widest panels first and narrows them for what is left, so no column needs a mask. */
static void print_panels(Text *text, Emitter *emitter, ll_isa isa, Product product) {
    Vectors vectors = {emitter, isa, isa_vector_bytes(isa) / (int)ll_dtype_size(product.dtype)};
    int width = isa == LL_ISA_AVX512 ? 4 : 2, height = product.rows < 6 ? product.rows : 6;
    for (int done = 0; done < product.columns; *(width > 1 ? &width : &vectors.lanes) /= 2) {
        int panel = width * vectors.lanes, end = product.columns - (product.columns - done) % panel;
        if (end == done) continue;
        int whole_rows = product.rows / height * height, rest = product.rows - whole_rows;
        /* Two middling tiles keep the multipliers busy, where a tall one and a sliver would not. */
        if (rest == 2 && whole_rows) whole_rows -= height, rest = 4;
        text_printf(text, "  for (i64 j = %d; j < %d; j += %d) {\n", done, end, panel);
        print_tiles(text, &vectors, product, 0, whole_rows, height, width);
        print_tiles(text, &vectors, product, whole_rows, product.rows, rest, width);
        text_printf(text, "  }\n");
        done = end;
    }
}

const char *define_dot(Emitter *emitter, ll_isa isa, const Inst *call) {
    int numbers[6];
    for (int slot = 0; slot < 6; slot++)
        numbers[slot] = (int)ir_inst(emitter->function, call->operands[slot + 3])->imm[0];
    Product product = {ir_type_of(emitter->function, call->operands[0])->dtype,
                       numbers[0],
                       numbers[1],
                       numbers[2],
                       numbers[3],
                       numbers[4],
                       numbers[5]};
    const char *element = ll_dtype_name(product.dtype);
    const char *name = arena_printf(emitter->arena, "dot_%s_%dx%dx%d_%d_%d_%d", element, product.rows, product.columns,
                                    product.depth, product.left_stride, product.right_stride, product.sum_stride);
    if (!emitter_needs(emitter, name)) return name;
    Text body = {emitter->arena};
    print_panels(&body, emitter, isa, product);
    text_printf(&emitter->helpers, "static __attribute__((noinline)) void %s(%s *left, %s *right, %s *sum) {\n%s}\n",
                name, element, element, element, text_string(&body));
    return name;
}
