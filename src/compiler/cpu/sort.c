#include "compiler/cpu/routines.h"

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
