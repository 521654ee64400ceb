#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

const char *ll_version(void) { return LOWLAND_VERSION; }

void ll_set_error(ll_error *error, ll_status status, int errnum, const char *format, ...) {
    if (!error) return;
    error->status = status;
    error->site = 0;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(error->message, sizeof error->message, format, arguments);
    va_end(arguments);
    if (!errnum) return;
    size_t used = strlen(error->message);
    snprintf(error->message + used, sizeof error->message - used, ": %s", strerror(errnum));
}
