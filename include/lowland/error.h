/* How every call of the library reports failure. The library never prints or exits on a caller's behalf. */
#pragma once

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The numbers are part of the interface: new ones go at the end. */
typedef enum {
    LL_OK = 0,
    LL_INVALID,     /* an argument, message or file is wrong */
    LL_UNSUPPORTED, /* valid, but not built or not possible on this machine */
    LL_BAD_KERNEL,  /* a mistake in a kernel */
    LL_NO_MEMORY,
    LL_SYSTEM, /* the operating system, a compiler or a driver failed */
    LL_NOT_FOUND,
    LL_EXISTS,
    LL_DENIED,
    LL_TIMED_OUT,
    LL_PEER_LOST, /* another process died or gave up */
    LL_INTERRUPTED,
} ll_status;

typedef struct {
    ll_status status;
    uint32_t site;      /* for an error in a kernel: where, as the builder numbered it; otherwise 0 */
    char message[1024]; /* fixed, so that reporting still works when memory has run out */
} ll_error;

const char *ll_version(void);

#ifdef __cplusplus
}
#endif
