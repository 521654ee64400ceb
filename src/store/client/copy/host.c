#include "store/client/copy/host.h"

#include <pthread.h>
#include <signal.h>

#include "lowland/cpu.h"
#include "store/client/copy/locate.h"

enum {
    STREAMED_BATCH_BYTES = 4 << 20,
    STREAMED_SPAN_BYTES = 1024,
    BYTES_PER_THREAD = 4 << 20, /* ten times what starting one costs */
    MAX_THREADS = 64,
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

static void *copy_spans(void *argument) {
    Work *work = argument;
    for (size_t index; (index = atomic_fetch_add_explicit(&work->next, 1, memory_order_relaxed)) < work->count;)
        if (work->spans[index].device == STORE_HOST) copy_span(work, &work->spans[index]);
    finish_streaming();
    return NULL;
}

/* The helpers last for one batch, which leaves nothing to repair after a fork. */
void store_host_copy(StorePool *pool, const StoreSpan *spans, size_t count, uint64_t bytes, bool to_pool,
                     uint32_t threads) {
    Work work = {pool, spans, count, to_pool, bytes >= STREAMED_BATCH_BYTES ? choose_streamer() : NULL};
    if (threads > bytes / BYTES_PER_THREAD) threads = (uint32_t)(bytes / BYTES_PER_THREAD);
    pthread_t helpers[MAX_THREADS - 1];
    uint32_t started = 0;
    if (threads > 1) {
        sigset_t all, before;
        sigfillset(&all);
        pthread_sigmask(SIG_BLOCK, &all, &before);
        while (started + 1 < threads && started + 1 < MAX_THREADS &&
               !pthread_create(&helpers[started], NULL, copy_spans, &work))
            started++;
        pthread_sigmask(SIG_SETMASK, &before, NULL);
    }
    copy_spans(&work);
    while (started) pthread_join(helpers[--started], NULL);
}
