#include "runtime/cpu/grid.h"

#include <stdalign.h>
#include <string.h>

#include "base/clock.h"
#include "base/error.h"
#include "runtime/cpu/pool.h"
#include "runtime/cpu/scratch.h"
#include "runtime/cpu/spares.h"
#include "runtime/cpu/torch_threads.h"
#include "runtime/cpu/windows.h"
#include "runtime/reciprocals.h"

enum {
    WORTH_SHARING_NS = 6000, /* below this, handing work out costs more than it saves */
    LEAST_SHARE_NS = 2000,
    CHUNK_NS = 4000, /* long enough to hide the cost of claiming it */
    MOST_SLICES = 64,
    WORTH_ORDERING_NS = 20000,  /* of one program */
    FEW_PROGRAMS_A_THREAD = 16, /* with more, the last one to end matters little */
    RECOUNT_NS = 100000000,
};

/* Each thread starts on the same slice at every launch, where its cache is warm, and then helps with the others. */
typedef struct {
    alignas(64) _Atomic int64_t next;
    int64_t end;
} Slice;

typedef struct {
    const CpuProgram *program;
    Run *run;
    bool polls;
    History *history; /* if there is one, a chunk is one turn of its order */
    int64_t chunk;
    int threads, slice_count;
    Spares spares; /* for a program that polls; there is then one slice, and a chunk is one program */
    alignas(64) _Atomic uint64_t busy_ns;
    Slice slices[MOST_SLICES];
} Job;

typedef struct {
    int count;
    bool on_torch_team;
} Threads;

static Threads usable_threads(uint64_t now_ns) {
    static _Thread_local struct {
        int cores;
        uint64_t until_ns;
    } counted; /* affinity belongs to a thread, and both it and the quota can change */
    if (now_ns >= counted.until_ns) {
        counted.cores = ll_cpu_count();
        counted.until_ns = now_ns + RECOUNT_NS;
    }
    int asked = torch_thread_count();
    if (asked <= 0) return (Threads){counted.cores, false};
    /* OMP_PROC_BIND pins the caller to one core, and the rest of its team to the others. */
    if (torch_team_usable() && (asked <= counted.cores || torch_team_pinned())) return (Threads){asked, true};
    return (Threads){asked < counted.cores ? asked : counted.cores, false};
}

int grid_thread_count(void) {
    torch_threads_find();
    return usable_threads(monotonic_ns()).count;
}

static int64_t clamp(int64_t value, int64_t least, int64_t most) {
    value = value < most ? value : most;
    return value > least ? value : least;
}

static void *fresh_scratch(const CpuProgram *program) {
    void *scratch = thread_scratch(program->scratch_bytes);
    if (!scratch || !program->zeroed_bytes) return scratch;
    windows_start(memset(scratch, 0, program->zeroed_bytes), program->window_count);
    return scratch;
}

static void finish_sums(const CpuProgram *program, Run *run, void *scratch) {
    if (program->window_count && !run_entry(run, windows_close, 0, program->window_count, scratch))
        windows_discard(scratch, program->window_count);
}

static bool run_chunk(Job *job, Slice *slice, void *scratch) {
    if (atomic_load_explicit(&job->run->stopped_by, memory_order_relaxed)) return false;
    if (atomic_load_explicit(&slice->next, memory_order_relaxed) >= slice->end) return false;
    int64_t first = atomic_fetch_add_explicit(&slice->next, job->chunk, memory_order_relaxed);
    if (first >= slice->end) return false;
    int64_t end = first + job->chunk < slice->end ? first + job->chunk : slice->end;
    int64_t moved = job->history ? history_program(job->history, first) - first : 0;
    uint64_t start_ns = job->history ? monotonic_ns() : 0;
    Spares *outer = job->polls ? spares_serve(&job->spares) : NULL;
    bool goes_on = run_programs(job->run, first + moved, end + moved, scratch);
    if (job->polls) spares_serve(outer), job->spares.progress++;
    if (job->history) history_record(job->history, first, monotonic_ns() - start_ns);
    return goes_on;
}

static void take_part(void *context, int thread) {
    Job *job = context;
    bool is_launcher = pthread_equal(job->run->launcher, pthread_self());
    void *scratch = is_launcher ? thread_scratch(0) : thread < job->threads ? fresh_scratch(job->program) : NULL;
    if (!scratch) return; /* the caller has its scratch already, and does whatever others leave */
    uint64_t start_ns = monotonic_ns();
    for (int step = 0; step < job->slice_count; step++)
        while (run_chunk(job, &job->slices[(thread + step) % job->slice_count], scratch)) continue;
    finish_sums(job->program, job->run, scratch);
    atomic_fetch_add_explicit(&job->busy_ns, monotonic_ns() - start_ns, memory_order_relaxed);
}

static void run_one(void *context) {
    Job *job = context;
    void *scratch = fresh_scratch(job->program);
    if (scratch) run_chunk(job, job->slices, scratch);
}

static bool has_more(void *context) { return ((Job *)context)->slices->next < ((Job *)context)->slices->end; }

/* While another launch has the pool, work alone and keep asking. */
static void run_on_pool(Job *job, void *scratch) {
    for (int slice = 0; slice < job->slice_count && !pool_try_run(take_part, job, job->threads, job->run);) {
        uint64_t start_ns = monotonic_ns();
        if (!run_chunk(job, &job->slices[slice], scratch)) slice++;
        job->busy_ns += monotonic_ns() - start_ns;
    }
}

typedef struct {
    int64_t first, end;
    float each_ns; /* expected of one program; 0 if unknown */
} Range;

/* Adds the time that all threads spent to `busy_ns`. */
static void run_shared(CpuProgram *program, Run *run, Range range, void *scratch, uint64_t *busy_ns) {
    uint64_t start_ns = monotonic_ns();
    Threads usable = usable_threads(start_ns);
    int64_t count = range.end - range.first;
    int threads = (int)clamp(count, 1, usable.count);
    float shares = range.each_ns * (float)count / LEAST_SHARE_NS;
    if (range.each_ns > 0 && shares < (float)threads) threads = (int)clamp((int)shares, 1, threads);
    if (threads == 1 && !program->polls) {
        run_programs(run, range.first, range.end, scratch);
        *busy_ns += monotonic_ns() - start_ns;
        return;
    }

    Job job; /* not zeroed: most of the slices go unused */
    job.program = program;
    job.run = run;
    job.polls = program->polls;
    job.threads = threads;
    bool uneven = false, few = count <= (int64_t)FEW_PROGRAMS_A_THREAD * threads && count <= MOST_REMEMBERED_PROGRAMS;
    bool remembers = program->in_any_order && few && count > threads && !range.first &&
                     range.each_ns >= WORTH_ORDERING_NS && history_open(&program->history, (int)count, &uneven);
    job.history = remembers ? &program->history : NULL;
    job.spares = (Spares){run_one, has_more, &job};
    job.slice_count = uneven || program->polls ? 1 : threads < MOST_SLICES ? threads : MOST_SLICES;
    atomic_init(&job.busy_ns, 0);
    int64_t share = count / threads, timely = range.each_ns > 0 ? (int64_t)(CHUNK_NS / range.each_ns) : 1;
    job.chunk = remembers || program->polls ? 1 : clamp(timely, share / 64 + 1, share / 4 + 1);
    for (int64_t index = 0, first = range.first; index < job.slice_count; index++) {
        atomic_init(&job.slices[index].next, first);
        first += count / job.slice_count + (index < count % job.slice_count);
        job.slices[index].end = first;
    }
    shared_launches++;
    if (threads == 1)
        take_part(&job, 0);
    else if (!usable.on_torch_team || !torch_team_try_run(take_part, &job, run))
        run_on_pool(&job, scratch);
    spares_await(&job.spares, run);
    shared_launches--;
    if (remembers) history_close(job.history);
    *busy_ns += job.busy_ns;
}

static bool is_cheap(Range range) {
    return range.each_ns > 0 && range.each_ns * (float)(range.end - range.first) < WORTH_SHARING_NS;
}

static void run_many(CpuProgram *program, Run *run, int64_t count, void *scratch) {
    float recent_ns = atomic_load_explicit(&program->recent_ns, memory_order_relaxed);
    Range rest = {0, count, recent_ns};
    uint64_t busy_ns = 0;
    /* The arguments may make this launch far longer than the last, so a few programs are timed before the rest. */
    uint64_t start_ns = is_cheap(rest) && !program->polls ? monotonic_ns() : 0;
    if (start_ns) {
        rest.first = count / 64 + 1;
        if (!run_programs(run, 0, rest.first, scratch)) return;
        busy_ns = monotonic_ns() - start_ns + 1;
        /* A short sample is mostly the cost of reading the clock. */
        if (busy_ns > LEAST_SHARE_NS / 2) rest.each_ns = (float)busy_ns / (float)rest.first;
    }
    if (start_ns && is_cheap(rest)) {
        run_programs(run, rest.first, count, scratch);
        busy_ns = monotonic_ns() - start_ns;
    } else {
        run_shared(program, run, rest, scratch, &busy_ns);
    }
    /* Sharing a short launch loses microseconds and not sharing a long one loses more, so slow runs are forgotten
     * slowly. */
    float measured_ns = (float)(busy_ns + 1) / (float)count, faded_ns = recent_ns / 2;
    atomic_store_explicit(&program->recent_ns, measured_ns > faded_ns ? measured_ns : faded_ns, memory_order_relaxed);
}

static ll_status run_grid(CpuProgram *program, const ll_launch *launch, bool is_merged, ll_error *error) {
    void *scratch = fresh_scratch(program);
    if (!scratch)
        return ll_fail(error, LL_NO_MEMORY, "no memory for the kernel's %zu bytes of tiles", program->scratch_bytes);
    int64_t count = (int64_t)launch->grid[0] * launch->grid[1] * launch->grid[2];
    Run run = {program->code, launch, pthread_self(), count > 1 || is_merged};
    if (count == 1 || program->in_order)
        run_programs(&run, 0, count, scratch);
    else
        run_many(program, &run, count, scratch);
    finish_sums(program, &run, scratch);
    uint32_t site = run.stopped_by;
    if (site == SITE_INTERRUPTED) return ll_fail(error, LL_INTERRUPTED, "the kernel was interrupted");
    if (run.has_faulted) return ll_fail(error, LL_BAD_KERNEL, "the kernel used an address that has no memory");
    if (!site) return LL_OK;
    ll_set_error(error, LL_BAD_KERNEL, 0, "an assertion in the kernel failed");
    if (error) error->site = site;
    return LL_BAD_KERNEL;
}

/* As large as leaves a group for each thread, and then as even as can be. */
static int32_t choose_group(ll_merging merging, const int32_t grid[3]) {
    int64_t along = grid[merging.axis], across = (int64_t)grid[0] * grid[1] * grid[2] / along;
    if (merging.least == merging.most || along == 1) return merging.least;
    int64_t turn = (usable_threads(monotonic_ns()).count - 1) / across + 1;
    int64_t groups = ((along - 1) / (merging.most * turn) + 1) * turn;
    return (int32_t)clamp((along - 1) / groups + 1, merging.least, merging.most);
}

ll_status grid_run(CpuProgram *program, const ll_launch *launch, ll_error *error) {
    if (!program->merging.most && !program->divisor_count) return run_grid(program, launch, false, error);
    uint64_t arguments[LL_MAX_EXTENDED_ARGUMENTS + LL_GROUP_ARGUMENTS + LL_MAX_DIVISORS];
    uint32_t count = program->argument_count;
    if (count) memcpy(arguments, launch->arguments, count * sizeof *arguments);
    append_reciprocals(arguments, count, program->divisors, program->divisor_count);
    int32_t along = launch->grid[program->merging.axis];
    int32_t size = program->merging.most ? choose_group(program->merging, launch->grid) : 1;
    arguments[count] = (uint64_t)along;
    arguments[count + 1] = (uint64_t)size;
    ll_launch groups = *launch;
    groups.grid[program->merging.axis] = (along - 1) / size + 1;
    groups.arguments = arguments;
    return run_grid(program, &groups, along > 1, error);
}
