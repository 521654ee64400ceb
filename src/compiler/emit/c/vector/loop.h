/* Prints a `lanes` loop as vector code. Value N is vN at the start of a run, sN its step, and xN a vector of it. */
#pragma once

#include "compiler/emit/c/vector/vectors.h"
#include "compiler/target/cpu/lanes.h"

enum { MAX_STREAMS = 4 };

/* prefetch.c: the accesses whose next addresses the loop `fetcher` asks for ahead of time. */
typedef struct {
    Value fetcher, accesses[MAX_STREAMS];
    int count;
} Streams;

Streams find_streams(const Function *function, const Lane *lanes);
void declare_streams(Emitter *emitter, const Streams *streams);
void emit_stream_updates(Emitter *emitter, const Streams *streams, const Lane *lanes, Value loop);
/* For a trip of the loop that covers `elements`. */
void emit_prefetches(Emitter *emitter, const Streams *streams, const Lane *lanes, Value loop, int elements);

/* loop.c */
Vectors choose_vectors(Emitter *emitter, ll_isa isa, int widest, int length);
void emit_lanes(Emitter *emitter, ll_isa isa, const Lane *lanes, const Streams *streams, Value loop);

/* runs.c: computes the values that are not varied at the start of a run, and shortens `run` to where they hold. */
void emit_run_start(Emitter *emitter, const Lane *lanes, Value loop);
/* An i64. */
const char *step_text(Emitter *emitter, const Lane *lanes, Value value);
