#include "compiler/cpu/routines/routines.h"

/* Merges runs of doubling length between the row and its spare, with no branch on the data. */
static const char merge_sort[] =
    "  T *from = (T *)row, *to = (T *)spare;\n"
    "  for (i64 width = 1; width < length; width *= 2) {\n"
    "    for (i64 start = 0; start < length; start += 2 * width) {\n"
    "      i64 middle = start + width < length ? start + width : length;\n"
    "      i64 end = middle + width < length ? middle + width : length, i = start, j = middle, out = start;\n"
    "      while (i < middle && j < end) {\n"
    "        T a = from[i], b = from[j];\n"
    "        i64 second = (b < a) | ((a != a) & (b == b));\n"
    "        to[out++] = from[second ? j : i];\n"
    "        i += !second, j += second;\n"
    "      }\n"
    "      while (i < middle) to[out++] = from[i++];\n"
    "      while (j < end) to[out++] = from[j++];\n"
    "    }\n"
    "    T *merged = to; to = from; from = merged;\n"
    "  }\n"
    "  for (i64 i = 0, j = length - 1; i <= j; i++, j--) {\n"
    "    T a = from[i], b = from[j];\n"
    "    ((T *)row)[i] = descending ? b : a, ((T *)row)[j] = descending ? a : b;\n"
    "  }\n";

void write_sort(Routine *routine) {
    WRITE("  typedef %s T;\n%s", ll_dtype_name(routine_type(routine, 0)->dtype), merge_sort);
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
