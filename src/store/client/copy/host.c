#include "store/client/copy/host.h"

#include <pthread.h>
#include <signal.h>

#include "lowland/cpu.h"
#include "store/client/copy/locate.h"
#include "store/client/interruption.h"

enum {
    STREAMED_BATCH_BYTES = 4 << 20,
    STREAMED_SPAN_BYTES = 1024,
    BYTES_PER_THREAD = 4 << 20, /* ten times what starting one costs */
    LINE_BYTES = 64,
};

typedef void LineCopier(char *target, const char *source, size_t bytes);

#if defined(__x86_64__)
#include <immintrin.h>

/* A batch too large for the cache is written past it. That saves reading each target line first, a third of the
 * traffic, and memcpy cannot know to do it, since it sees one small piece at a time. */
__attribute__((target("avx2"))) static void stream_lines(char *target, const char *source, size_t bytes) {
    for (size_t offset = 0; offset < bytes; offset += LINE_BYTES) {
        __m256i low = _mm256_loadu_si256((const __m256i *)(source + offset));
        __m256i high = _mm256_loadu_si256((const __m256i *)(source + offset) + 1);
        _mm256_stream_si256((__m256i *)(target + offset), low);
        _mm256_stream_si256((__m256i *)(target + offset) + 1, high);
    }
}

static LineCopier *choose_streamer(void) { return ll_cpu_isa() >= LL_ISA_AVX2 ? stream_lines : NULL; }
static void finish_streaming(void) { _mm_sfence(); }
#else
static LineCopier *choose_streamer(void) { return NULL; }
static void finish_streaming(void) {}
#endif

typedef struct {
    StorePool *pool;
    const StoreSpan *spans;
    size_t count;
    bool to_pool;
    LineCopier *stream; /* or null */
    atomic_size_t next;
} Work;

static void copy_span(const Work *work, const StoreSpan *span) {
    char *pooled = work->pool->base + span->offset;
    char *target = work->to_pool ? pooled : span->memory, *source = work->to_pool ? span->memory : pooled;
    if (work->to_pool) store_pages_prefault(work->pool->base, work->pool->steps_mapped, span->offset, span->bytes);
    size_t done = 0;
    if (work->stream && span->bytes >= STREAMED_SPAN_BYTES) {
        size_t head = -(uintptr_t)target % LINE_BYTES, lines = (span->bytes - head) / LINE_BYTES * LINE_BYTES;
        memcpy(target, source, head);
        work->stream(target + head, source + head, lines);
        done = head + lines;
    }
    memcpy(target + done, source + done, span->bytes - done);
}

/* Copies until it has done `bytes`. Says whether spans may be left. */
static bool copy_spans(Work *work, uint64_t bytes) {
    uint64_t done = 0;
    for (size_t index;
         done < bytes && (index = atomic_fetch_add_explicit(&work->next, 1, memory_order_relaxed)) < work->count;) {
        if (work->spans[index].device != STORE_HOST) continue;
        copy_span(work, &work->spans[index]);
        done += work->spans[index].bytes;
    }
    finish_streaming();
    return done >= bytes;
}

static void *help(void *work) {
    copy_spans(work, UINT64_MAX);
    return NULL;
}

/* The helpers last for one batch, which leaves nothing to repair after a fork. */
ll_status store_host_copy(StorePool *pool, const StoreSpan *spans, size_t count, uint64_t bytes, bool to_pool,
                          const ll_store_options *options, ll_error *error) {
    uint32_t threads = options->copy_threads;
    Work work = {pool, spans, count, to_pool, bytes >= STREAMED_BATCH_BYTES ? choose_streamer() : NULL};
    if (threads > bytes / BYTES_PER_THREAD) threads = (uint32_t)(bytes / BYTES_PER_THREAD);
    pthread_t helpers[LL_STORE_MAX_COPY_THREADS - 1];
    uint32_t started = 0;
    if (threads > 1) {
        sigset_t all, before;
        sigfillset(&all);
        pthread_sigmask(SIG_BLOCK, &all, &before);
        while (started + 1 < threads && !pthread_create(&helpers[started], NULL, help, &work)) started++;
        pthread_sigmask(SIG_SETMASK, &before, NULL);
    }
    ll_status status = LL_OK;
    while (status == LL_OK && copy_spans(&work, STORE_INTERRUPT_BYTES)) status = store_check_interrupt(options, error);
    atomic_store_explicit(&work.next, count, memory_order_relaxed);
    while (started) pthread_join(helpers[--started], NULL);
    return status;
}
