#include "compiler/emit/c/routines/routines.h"
#include "compiler/emit/library.h"

void write_sort(Routine *routine) {
    WRITE("  typedef %s T;%s", ll_dtype_name(routine_type(routine, 0)->dtype),
          helper_body(routine->emitter->arena, c_library, "merge_sort"));
}

/* Lanes i and i ^ partner of `x` put the smaller first. */
static void write_exchange(Routine *routine, const Vectors *vectors, ll_dtype dtype, int partner) {
    int upper = 1 << (31 - __builtin_clz((unsigned)partner));
    WRITE("    y = %s; x = %s;\n", vector_swap(vectors, dtype, "x", partner),
          vector_merge(vectors, dtype, integer_extremum(vectors, dtype, true, "x", "y"),
                       integer_extremum(vectors, dtype, false, "x", "y"), upper, false));
}

/* A bitonic network. Each merge compares its two halves mirrored, and then pairs at halving distances. */
void write_sort_keys(Routine *routine) {
    ll_dtype dtype = routine_type(routine, 0)->dtype;
    int lanes = isa_vector_bytes(routine->target.isa) / (int)ll_dtype_size(dtype);
    const Vectors *vectors = &(Vectors){routine->emitter, routine->target.isa, lanes};
    const char *low = integer_extremum(vectors, dtype, true, "x", "y"),
               *high = integer_extremum(vectors, dtype, false, "x", "y");
    const char *reverse_y = VSAY("y = %s;", vector_swap(vectors, dtype, "y", lanes - 1));
    WRITE("  %s *v = (void *)keys, x, y;\n  for (i64 i = 0; i * %d < count; i++) {\n    x = v[i];\n",
          vector_type(vectors, dtype), lanes);
    for (int size = 2; size <= lanes && size <= routine_constant(routine, 2); size *= 2) {
        write_exchange(routine, vectors, dtype, size - 1);
        for (int distance = size / 4; distance; distance /= 2) write_exchange(routine, vectors, dtype, distance);
    }
    WRITE("    v[i] = x;\n  }\n"
          "  for (i64 row = 0; row < count; row += length, v += length / %d) for (i64 half = 1; half < length / %d; "
          "half *= 2) {\n"
          "    for (i64 n = 0; n < length / %d; n++) {\n"
          "      i64 i = n + (n & -half), j = i ^ (2 * half - 1);\n"
          "      x = v[i], y = v[j]; %s v[i] = %s; y = %s; %s v[j] = y;\n    }\n",
          lanes, lanes, 2 * lanes, reverse_y, low, high, reverse_y);
    WRITE("    for (i64 distance = half / 2; distance; distance /= 2) for (i64 n = 0; n < length / %d; n++) {\n"
          "      i64 i = n + (n & -distance);\n"
          "      x = v[i], y = v[i + distance]; v[i] = %s; v[i + distance] = %s;\n    }\n"
          "    for (i64 i = 0; i < length / %d; i++) {\n    x = v[i];\n",
          2 * lanes, low, high, lanes);
    for (int distance = lanes / 2; distance; distance /= 2) write_exchange(routine, vectors, dtype, distance);
    WRITE("    v[i] = x;\n    }\n  }\n");
}
