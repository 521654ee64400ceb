/* What the shim and lowland._core call of each other. They are built apart, and meet through Python capsules. */
#pragma once

#include <Python.h>

#include <stdbool.h>
#include <stdint.h>

/* ---- Kernel launches, for graphs ---- */

typedef struct {
    PyObject *owner; /* of all that `run` needs besides the arguments' memory */
    int32_t grid[3];
    int slot_count;
    const uint64_t *slots;
    bool is_npu;
    /* For a thread of Python's that does not hold the interpreter's lock. -1 comes with an exception. Null if `owner`
     * is a function and its arguments, to be called in place of the launch. */
    int (*run)(PyObject *owner, const int32_t grid[3], const uint64_t *slots);
} CoreLaunch;

typedef struct {
    /* Unless this is true, a launch just runs. */
    bool (*is_watching)(void);
    /* 1 if the launch has become part of a graph, 0 if it is to run now, or -1 with an exception. Its tensors are
     * somewhere in `arguments`, a nest of tuples and lists. A null launch is one that an autotuner is timing. */
    int (*take)(const CoreLaunch *launch, PyObject *arguments);
} LaunchRecorder;

/* ---- Collectives of one host ---- */

#define CORE_COLLECTIVES(X)                                                                                            \
    X(BARRIER, "barrier")                                                                                              \
    X(ALL_REDUCE, "all_reduce")                                                                                        \
    X(REDUCE, "reduce")                                                                                                \
    X(REDUCE_SCATTER, "reduce_scatter")                                                                                \
    X(BROADCAST, "broadcast")                                                                                          \
    X(ALL_GATHER, "all_gather")                                                                                        \
    X(ALL_TO_ALL, "all_to_all")                                                                                        \
    X(GATHER, "gather")                                                                                                \
    X(SCATTER, "scatter")
#define CORE_COLLECTIVE_ID(id, name) CORE_##id,
typedef enum { CORE_COLLECTIVES(CORE_COLLECTIVE_ID) } CoreCollectiveKind;

typedef struct {
    void *data;
    size_t count;
} CoreSpan;

/* As in lowland/collective.h. A call in place has its one buffer as an output if this rank writes it. */
typedef struct {
    CoreCollectiveKind kind;
    int dtype, op, root;
    double factor;
    int output_count, input_count;
    const CoreSpan *outputs, *inputs;
} CoreCollective;

enum { CORE_MESSAGE_BYTES = 1024 };

/* For a thread that does not hold the interpreter's lock. `group` is a lowland._core.collective.Group. False comes with
 * a message, and on the main thread perhaps with the exception of a signal handler. */
typedef bool CoreRunCollective(PyObject *group, const CoreCollective *call, char message[CORE_MESSAGE_BYTES]);
