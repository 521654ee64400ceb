#include <ctype.h>
#include <string.h>

#include "base/error.h"
#include "lowland/store.h"

static const char *skip_blanks(const char *text) { return text + strspn(text, " \t"); }

ll_status ll_store_parse_size(const char *text, uint64_t *bytes, ll_error *error) {
    /* By hand, since strtod follows the locale and takes "nan" and "0x1p3". */
    const char *cursor = skip_blanks(text);
    double number = 0, divisor = 1;
    int digits = 0;
    for (bool fraction = false; isdigit((unsigned char)*cursor) || (*cursor == '.' && !fraction); cursor++) {
        if (*cursor == '.') {
            fraction = true;
            continue;
        }
        number = number * 10 + (*cursor - '0');
        if (fraction) divisor *= 10;
        digits++;
    }
    cursor = skip_blanks(cursor);
    static const char units[] = "kmgt";
    const char *unit = *cursor ? strchr(units, tolower((unsigned char)*cursor)) : NULL;
    if (unit) {
        number *= (double)(UINT64_C(1024) << (10 * (unit - units)));
        cursor += tolower((unsigned char)cursor[1]) == 'i' ? 2 : 1;
    }
    if (tolower((unsigned char)*cursor) == 'b') cursor++;
    number /= divisor;
    if (!digits || *skip_blanks(cursor) || !(number < 0x1p62))
        return ll_fail(error, LL_INVALID, "'%s' is not a size; expected one such as 512MiB or 1.5GB", text);
    *bytes = (uint64_t)number;
    return LL_OK;
}
