/* Prints a `vectors` loop. Value N is the vector xN, and k counts the steps of the run. */
#pragma once

#include "compiler/emit/c/vector/lanes.h"
#include "compiler/emit/c/vector/vectors.h"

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
/* From a `vectors`, or from the `runs` around it. */
void emit_vector_loop(Emitter *emitter, ll_isa isa, const Lane *lanes, const Streams *streams, Value opener);
