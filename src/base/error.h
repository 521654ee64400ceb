#pragma once

#include "lowland/error.h"

/* `error` may be null. A nonzero `errnum` appends the system's text for it. */
__attribute__((format(printf, 4, 5))) void ll_set_error(ll_error *error, ll_status status, int errnum,
                                                        const char *format, ...);

/* Fill `error` and give the status back. Macros, so that static analysis sees which status comes out. */
#define ll_fail(error, status, ...) (ll_set_error(error, status, 0, __VA_ARGS__), (status))
#define ll_fail_errno(error, errnum, ...) (ll_set_error(error, LL_SYSTEM, errnum, __VA_ARGS__), LL_SYSTEM)

#define LL_TRY(call)                                                                                                   \
    do {                                                                                                               \
        ll_status tried_ = (call);                                                                                     \
        if (tried_ != LL_OK) return tried_;                                                                            \
    } while (0)
