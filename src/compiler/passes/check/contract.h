/* What an instrumented kernel and the checker's run time (runtime/check) agree on. The kernel takes one more argument,
 * the address of a CheckHeader, and calls the functions there through the IR's `host`. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Beyond memory, wrapped offsets and division by zero, which are always checked. */
enum { CHECK_RACES = 1 << 0, CHECK_NON_FINITE = 1 << 1, CHECK_WIDE_REMAINDERS = 1 << 2 };

/*    id              name */
#define CHECK_FINDINGS(X)                                                                                              \
    X(OUT_OF_BOUNDS, "out-of-bounds")                                                                                  \
    X(OUTSIDE_VIEW, "outside-view")                                                                                    \
    X(WILD_POINTER, "wild-pointer")                                                                                    \
    X(WRAPPED_OFFSET, "wrapped-offset")                                                                                \
    X(RACE, "race")                                                                                                    \
    X(DIVISION_BY_ZERO, "division-by-zero")                                                                            \
    X(NON_FINITE, "non-finite")                                                                                        \
    X(WIDE_REMAINDER, "wide-remainder")
#define AS_FINDING(id, name) FOUND_##id,
typedef enum { CHECK_FINDINGS(AS_FINDING) FINDING_KIND_COUNT } FindingKind;

/* The arguments that a pointer may come from: a bit for each slot, with the last slots sharing one. */
typedef uint64_t Roots;
enum { LAST_OWN_SLOT = 61, ROOT_OF_LATER_SLOTS = 62, ROOT_OF_INTEGERS = 63 };
static inline Roots root_of_slot(int64_t slot) {
    return UINT64_C(1) << (slot <= LAST_OWN_SLOT ? slot : ROOT_OF_LATER_SLOTS);
}

typedef enum { ACCESS_READ, ACCESS_WRITE, ACCESS_ATOMIC, ACCESS_KIND_COUNT } AccessKind;

/* One place where the kernel calls the checker. */
typedef struct {
    uint32_t site;
    int rank;
    const int32_t *shape;
    int32_t count;
    /* Of an access: */
    AccessKind access;
    int element_bytes;
    bool origin_by_lane; /* otherwise all lanes share one */
    bool is_volatile;
    bool releases, acquires; /* what came before it is published; what follows may rely on others' work */
    /* Of a use of a faulty value: */
    FindingKind fault;
} Probe;

typedef struct {
    unsigned checks;
    uint32_t slot_count; /* the kernel's own; the header's address follows them */
    Probe *probes;
    uint32_t probe_count;
    Roots written;
} CheckPlan;

/* An origin is the address of one of these: the memory that a pointer came from. */
typedef struct {
    uint64_t low, size;             /* lanes outside it are dropped */
    uint64_t quiet_low, quiet_size; /* lanes inside it need no second look */
    uint64_t is_shared;             /* some program of the launch may write there */
} Window;

/* Each function is given the addresses of: its result, the header's address, the probe's number, the program's number,
 * and then what is listed here. All but masks, values and faults are 64 bits wide. */
typedef void HostFunction(void *const *frame);
enum { FRAME_RESULT, FRAME_HEADER, FRAME_PROBE, FRAME_PROGRAM, FRAME_LANES };
typedef struct {
    /* addresses. Gives the origin of each. */
    HostFunction *find_origins;
    /* addresses, mask, origin, the addresses had nothing wrapped. Gives the origin to hold the lanes to or, with an
     * origin by lane, the mask of the lanes that may go ahead. */
    HostFunction *inspect;
    /* addresses, mask, and for a store the values, which it writes. */
    HostFunction *track;
    /* faults: an i32 a lane, 0 or a fault_code. */
    HostFunction *use;
    uint64_t spare;         /* takes the place of a `cas` that is dropped */
    Window nowhere;         /* empty: it stands for the origin 0, which is that of an address in no known allocation */
    const Window **origins; /* by slot */
} CheckHeader;

/* The earlier of two faults has the larger code. */
static inline int32_t fault_code(uint32_t site, bool is_nan) { return INT32_MAX - 2 * (int32_t)site - !is_nan; }
static inline uint32_t fault_site(int32_t code) { return (uint32_t)(INT32_MAX - code) / 2; }
static inline bool fault_is_nan(int32_t code) { return code & 1; }
