/* A group's life: its memory, who is present, and its first failure. */
#include "collective/group.h"

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/cgroup.h"
#include "collective/queue.h"
#include "collective/step.h"
#include "collective/wait.h"

enum { KIB = 1024, DEFAULT_TIMEOUT_MS = 30 * 60 * 1000 };

static atomic_uint forks;
static void count_fork(void) { forks++; }
static int fork_watch_error;
static void watch_forks(void) { fork_watch_error = pthread_atfork(NULL, NULL, count_fork); }

bool group_is_inherited(const ll_group *group) { return group->forks_at_birth != forks; }

static size_t header_bytes(const ll_group *group) { return sizeof(SharedHeader) + group->size * sizeof(Member); }
static size_t all_slots_bytes(const ll_group *group) {
    return 2 * (size_t)group->size * (sizeof(Slot) + group->payload_bytes);
}

static void plan_memory(ll_group *group) {
    /* A step's data should stay in the second-level cache, yet hold a useful piece for every rank. */
    group->payload_bytes = group->size <= 4 ? 128 * KIB : group->size <= 8 ? 256 * KIB : 512 * KIB;
    group->pipe_bytes = group->size <= 8 ? 256 * KIB : group->size <= 16 ? 64 * KIB : 16 * KIB;
    size_t all_pipes_bytes = (size_t)group->size * group->size * (sizeof(Pipe) + group->pipe_bytes);
    group->shared_bytes = header_bytes(group) + all_slots_bytes(group) + all_pipes_bytes;
}

ll_status group_create_memory(const ll_group *group, int *file, ll_error *error) {
    *file = memfd_create("lowland-group", MFD_CLOEXEC);
    if (*file < 0) return ll_fail_errno(error, errno, "cannot create the group's memory");
    if (fchmod(*file, S_IRUSR | S_IWUSR) == 0 && ftruncate(*file, (off_t)group->shared_bytes) == 0) return LL_OK;
    int cause = errno;
    close(*file);
    return ll_fail_errno(error, cause, "cannot make %zu bytes of memory for the group", group->shared_bytes);
}

static void share_affinity(ll_group *group) {
    cpu_set_t allowed;
    bool known = sched_getaffinity(0, sizeof allowed, &allowed) == 0;
    for (int core = 0; core < 64 * CORE_MASK_WORDS; core++)
        if (!known || CPU_ISSET(core, &allowed)) group->shared->cores[core / 64] |= (uint64_t)1 << core % 64;
}

static bool is_crowded(const ll_group *group) {
    int cores = 0;
    for (int word = 0; word < CORE_MASK_WORDS; word++) cores += __builtin_popcountll(group->shared->cores[word]);
    return group->size > cores || group->size > cgroup_core_quota("/proc/self/cgroup", "/sys/fs/cgroup");
}

ll_status group_enter(ll_group *group, int file, ll_error *error) {
    unsigned char *memory = mmap(NULL, group->shared_bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (memory == MAP_FAILED) return ll_fail_errno(error, errno, "cannot map the group's memory");
    group->shared = (SharedHeader *)memory;
    if (madvise(memory, group->shared_bytes, MADV_DONTFORK)) /* a stray child must not keep it alive */
        return ll_fail_errno(error, errno, "cannot keep the group's memory from child processes");
    group->slots = memory + header_bytes(group);
    group->pipes = group->slots + all_slots_bytes(group);
    share_affinity(group);

    pthread_mutexattr_t robust;
    pthread_mutexattr_init(&robust);
    pthread_mutexattr_setpshared(&robust, PTHREAD_PROCESS_SHARED);
    pthread_mutexattr_setrobust(&robust, PTHREAD_MUTEX_ROBUST);
    int cause = pthread_mutex_init(&group->shared->members[group->rank].life, &robust);
    pthread_mutexattr_destroy(&robust);
    if (cause) return ll_fail_errno(error, cause, "this system has no robust mutexes");
    return queue_open(group, error);
}

Presence group_presence(ll_group *group, int rank) {
    Member *member = &group->shared->members[rank];
    if (member->presence != RANK_PRESENT) return member->presence;
    int outcome = pthread_mutex_trylock(&member->life);
    if (outcome == EOWNERDEAD) {
        Presence expected = RANK_PRESENT;
        atomic_compare_exchange_strong(&member->presence, &expected, RANK_DEAD);
        pthread_mutex_consistent(&member->life);
    }
    if (outcome == 0 || outcome == EOWNERDEAD) pthread_mutex_unlock(&member->life);
    return member->presence;
}

static ll_status check_options(const ll_group_options *options, ll_error *error) {
    if (options->size < 1 || options->size > LL_MAX_RANKS)
        return ll_fail(error, LL_INVALID, "a group has %d ranks on one host; expected 1 to %d", options->size,
                       LL_MAX_RANKS);
    if (options->rank < 0 || options->rank >= options->size)
        return ll_fail(error, LL_INVALID, "rank is %d; expected 0 to %d", options->rank, options->size - 1);
    if (!options->name || !options->name[0] || strlen(options->name) > LL_MAX_GROUP_NAME)
        return ll_fail(error, LL_INVALID, "a group's name must have 1 to %d characters", LL_MAX_GROUP_NAME);
    return LL_OK;
}

ll_status ll_group_join(const ll_group_options *options, ll_group **joined, ll_error *error) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    *joined = NULL;
    LL_TRY(check_options(options, error));
    pthread_once(&once, watch_forks);
    if (fork_watch_error) return ll_fail_errno(error, fork_watch_error, "cannot watch for forks");
    ll_group *group = calloc(1, sizeof *group);
    if (!group) return ll_fail(error, LL_NO_MEMORY, "out of memory");
    group->rank = options->rank;
    group->size = options->size;
    for (int rank = 0; rank < group->size; rank++) group->labels[rank] = options->labels ? options->labels[rank] : rank;
    group->interrupted = options->interrupted;
    group->context = options->context;
    group->kernels = kernels_for(ll_cpu_isa());
    group->forks_at_birth = forks;
    pthread_mutex_init(&group->failure_lock, NULL);
    plan_memory(group);

    ll_group_set_timeout(group, options->join_timeout_ms ? options->join_timeout_ms : options->timeout_ms);
    ll_status status = group_rendezvous(group, options->name, error);
    if (status == LL_OK) status = step_meet(group, CALL_JOIN, error);
    if (status != LL_OK) {
        ll_group_leave(group);
        return status;
    }
    ll_group_set_timeout(group, options->timeout_ms);
    group->crowded = is_crowded(group);
    *joined = group;
    return LL_OK;
}

void ll_group_leave(ll_group *group) {
    if (!group) return;
    if (!group_is_inherited(group)) {
        queue_close(group);
        if (group->shared) munmap(group->shared, group->shared_bytes);
        pthread_mutex_destroy(&group->failure_lock);
    }
    free(group);
}

int ll_group_rank(const ll_group *group) { return group->rank; }
int ll_group_size(const ll_group *group) { return group->size; }
size_t ll_group_shared_bytes(const ll_group *group) { return group->shared_bytes; }

void ll_group_set_timeout(ll_group *group, uint64_t timeout_ms) {
    group->timeout_ms = timeout_ms ? timeout_ms : DEFAULT_TIMEOUT_MS;
}

ll_status group_usable(const ll_group *group, ll_error *error) {
    if (group_is_inherited(group))
        return ll_fail(error, LL_INVALID, "the group belongs to the process that this one was forked from");
    int author = group->shared ? group->shared->failure_author : 0;
    if (!author) return LL_OK;
    const ll_error *failure = &group->shared->members[author - 1].failure;
    if (error) *error = *failure;
    return failure->status;
}

ll_status group_fail(ll_group *group, ll_error *error, ll_status status, const char *format, ...) {
    ll_error failure = {.status = status};
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(failure.message, sizeof failure.message, format, arguments);
    va_end(arguments);
    if (!group->shared) return ll_fail(error, status, "%s", failure.message);

    /* Written before it is claimed, so that a rank killed in between leaves no half of a message. */
    pthread_mutex_lock(&group->failure_lock);
    int nobody = 0;
    if (!group->shared->failure_author) group->shared->members[group->rank].failure = failure;
    atomic_compare_exchange_strong(&group->shared->failure_author, &nobody, group->rank + 1);
    pthread_mutex_unlock(&group->failure_lock);
    bell_ring(&group->shared->step_bell);
    for (int rank = 0; rank < group->size; rank++) bell_ring(&group->shared->members[rank].mail_bell);
    return group_usable(group, error);
}

void ll_group_abort(ll_group *group, ll_status status, const char *reason) {
    if (!group_is_inherited(group)) group_fail(group, NULL, status == LL_OK ? LL_PEER_LOST : status, "%s", reason);
}

ll_status ll_group_health(ll_group *group, uint64_t *dead, ll_error *error) {
    LL_TRY(group_usable(group, error));
    if (!dead) return LL_OK;
    *dead = 0;
    for (int rank = 0; rank < group->size; rank++)
        if (group_presence(group, rank) == RANK_DEAD) *dead |= rank_bit(rank);
    return LL_OK;
}

ll_status check_rank(const ll_group *group, int rank, const char *role, ll_error *error) {
    if (rank >= 0 && rank < group->size) return LL_OK;
    return ll_fail(error, LL_INVALID, "the %s is rank %d; expected 0 to %d", role, rank, group->size - 1);
}

ll_status check_span(ll_span span, ll_dtype dtype, ll_error *error) {
    if ((unsigned)dtype >= LL_DTYPE_COUNT) return ll_fail(error, LL_INVALID, "%d is not a dtype", dtype);
    if (span.count > SIZE_MAX / 16) return ll_fail(error, LL_INVALID, "%zu elements cannot be in memory", span.count);
    if (span.count && !span.data) return ll_fail(error, LL_INVALID, "a buffer of %zu elements is null", span.count);
    return LL_OK;
}

RankNames name_ranks(const ll_group *group, RankSet ranks) {
    RankNames names;
    size_t used = (size_t)snprintf(names.text, sizeof names.text, ranks & (ranks - 1) ? "ranks" : "rank");
    const char *separator = " ";
    for (int first = 0; first < group->size && used < sizeof names.text; first++) {
        if (!(ranks & rank_bit(first))) continue;
        int last = first;
        while (last + 1 < group->size && ranks & rank_bit(last + 1) &&
               group->labels[last + 1] == group->labels[last] + 1)
            last++;
        if (last < first + 2) last = first;
        used += (size_t)snprintf(names.text + used, sizeof names.text - used, last > first ? "%s%d-%d" : "%s%d",
                                 separator, group->labels[first], group->labels[last]);
        separator = ", ";
        first = last;
    }
    return names;
}
