#include <dirent.h>
#include <pthread.h>
#include <sched.h>

#include "fixture.h"
#include "runtime/cpu/pool.h"

enum { SCRATCH_BYTES = 100000, LAUNCHERS = 4 };

/* Counts each program's visits, after `slots[1]` turns of work in the scratch. Program `slots[2]` fails an assertion.
 */
static const char visit_text[] =
    ENTRY_HEAD "{\n"
               "    if ((unsigned long)scratch % 64) return 1;\n"
               "    volatile long *tile = scratch;\n"
               "    for (long program = first; program < end; program++) {\n"
               "        if (program == (long)slots[2]) return 7;\n"
               "        tile[100000 / 8 - 1] = program;\n"
               "        for (tile[0] = 0; tile[0] < (long)slots[1]; tile[0]++) {}\n"
               "        if (tile[100000 / 8 - 1] != program) return 2;\n"
               "        __atomic_fetch_add((int *)slots[0] + program, 1, __ATOMIC_RELAXED);\n"
               "    }\n"
               "    return 0;\n"
               "}\n";
static ll_kernel *visit;

static int running_threads(void) {
    DIR *tasks = opendir("/proc/self/task");
    CHECK(tasks);
    int count = -2;
    while (readdir(tasks)) count++;
    closedir(tasks);
    return count;
}

static void check_visits(int32_t x, int32_t y, int32_t z, uint64_t turns) {
    size_t count = (size_t)x * (size_t)y * (size_t)z;
    int *visits = calloc(count + 1, sizeof *visits);
    CHECK(visits);
    ll_error error;
    const uint64_t slots[] = {(uintptr_t)visits, turns, UINT64_MAX};
    CHECK_OK(ll_kernel_launch(visit, &(ll_launch){{x, y, z}, slots}, &error), &error);
    for (size_t program = 0; program <= count; program++) CHECK(visits[program] == (program < count));
    free(visits);
}

static void *launch_random_grids(void *seed) {
    uint64_t state = (uintptr_t)seed;
    for (int round = 0; round < 300; round++) {
        uint64_t bits = next_random(&state);
        check_visits((int32_t)(bits % 70), (int32_t)(bits >> 8 & 3) + 1, (int32_t)(bits >> 16 & 1) + 1,
                     bits >> 24 & 3 ? 0 : 2000);
    }
    return NULL;
}

static void *launch_on_one_core(void *unused) {
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    CHECK(sched_setaffinity(0, sizeof one, &one) == 0);
    int before = running_threads();
    check_visits(500, 1, 1, 2000);
    CHECK(running_threads() == before);
    return unused;
}

static void test_threads_start_only_when_they_can_help(void) {
    pthread_t pinned;
    CHECK(pthread_create(&pinned, NULL, launch_on_one_core, NULL) == 0 && pthread_join(pinned, NULL) == 0);
    int before = running_threads();
    check_visits(1, 1, 1, 100000);
    CHECK(running_threads() <= before);
    check_visits(1000, 1, 1, 20000);
    CHECK(running_threads() >= ll_cpu_count());
}

/* On a busy machine the others may finish before the failing thread gets its turn, so it has several attempts. */
static void test_a_failed_assertion_stops_the_grid(void) {
    enum { COUNT = 4000 };
    int visited = COUNT;
    for (int attempt = 0; attempt < 10 && visited >= COUNT / 2; attempt++) {
        int visits[COUNT] = {0};
        ll_error error;
        const uint64_t slots[] = {(uintptr_t)visits, 20000, 0};
        CHECK(ll_kernel_launch(visit, &(ll_launch){{COUNT, 1, 1}, slots}, &error) == LL_BAD_KERNEL && error.site == 7);
        visited = 0;
        for (int program = 0; program < COUNT; program++) visited += visits[program];
    }
    CHECK(visited < COUNT / 2);
}

static void test_bad_grids(void) {
    CHECK(ll_kernel_launch(visit, &(ll_launch){{4, -1, 1}}, NULL) == LL_INVALID);
    CHECK(ll_kernel_launch(visit, &(ll_launch){{INT32_MAX, INT32_MAX, INT32_MAX}}, NULL) == LL_INVALID);
    CHECK(ll_kernel_launch(visit, &(ll_launch){{4, 0, 1}}, NULL) == LL_OK);
    ll_kernel *greedy = load(visit_text, SIZE_MAX - 1);
    CHECK(ll_kernel_launch(greedy, &(ll_launch){{1, 1, 1}}, NULL) == LL_NO_MEMORY);
    ll_kernel_free(greedy);
}

static void mark_thread(void *marks, int thread) {
    ((int *)marks)[thread]++;
    if (thread == 0) sched_yield();
}

/* Plain writes, so that TSan checks the ordering that the pool promises; and more threads than there may be cores. */
static void test_the_pool_publishes_its_workers_writes(void) {
    for (int round = 0; round < 500; round++) {
        int marks[6] = {0}, threads = 2 + round % 5;
        CHECK(pool_try_run(mark_thread, marks, threads, NULL) && marks[0] == 1);
        for (int thread = threads; thread < 6; thread++) CHECK(marks[thread] == 0);
    }
}

static void test_a_forked_child_gets_threads_of_its_own(void) {
#if !defined(__SANITIZE_THREAD__) /* TSan allows no new thread after a threaded fork */
    pid_t child = fork();
    if (child == 0) {
        check_visits(1000, 1, 1, 20000);
        _exit(running_threads() == ll_cpu_count() ? 0 : 1);
    }
    CHECK(ended_well(child));
#endif
}

/* Program p notes its turn, and sleeps for p * p * 50 microseconds. */
static const char uneven_text[] = "int usleep(unsigned);\n" ENTRY_HEAD "{\n"
                                  "    int *turns = (int *)slots[0];\n"
                                  "    for (long p = first; p < end; p++) {\n"
                                  "        turns[p + 1] += __atomic_add_fetch(turns, 1, __ATOMIC_RELAXED);\n"
                                  "        usleep(p * p * 50);\n"
                                  "    }\n"
                                  "    return 0;\n"
                                  "}\n";

static void test_the_longest_programs_start_first(void) {
    enum { COUNT = 24 };
    if (ll_cpu_count() < 2 || ll_cpu_count() >= COUNT) return;
    ll_source source = source_of(uneven_text, 0);
    source.in_any_order = true;
    ll_kernel *kernel = NULL;
    ll_error error;
    CHECK_OK(ll_kernel_load(&source, &kernel, &error), &error);
    bool reversed = false;
    for (int launch = 0; launch < 20 && !reversed; launch++) {
        int turns[COUNT + 1] = {0};
        CHECK_OK(ll_kernel_launch(kernel, &(ll_launch){{COUNT, 1, 1}, (uint64_t[]){(uintptr_t)turns}}, &error), &error);
        CHECK(turns[0] == COUNT);
        for (int program = 1; program <= COUNT; program++) CHECK(turns[program]);
        reversed = turns[COUNT] <= 3 && turns[1] > COUNT / 2;
    }
    CHECK(reversed);
    ll_kernel_free(kernel);
}

/* Each program counts itself in, and waits for all the others. Program `slots[1]` fails an assertion instead. */
static const char meeting_text[] = "unsigned (*when_polling)(void);\n" ENTRY_HEAD "{\n"
                                   "    for (long p = first; p < end; p++) {\n"
                                   "        if (p == (long)slots[1]) return 7;\n"
                                   "        __atomic_add_fetch((int *)slots[0], 1, __ATOMIC_SEQ_CST);\n"
                                   "        while (__atomic_load_n((int *)slots[0], __ATOMIC_SEQ_CST) < grid[0])\n"
                                   "            if (when_polling()) return 7;\n"
                                   "    }\n"
                                   "    return 0;\n"
                                   "}\n";

static void test_programs_may_wait_for_later_ones(void) {
    ll_kernel *kernel = load(meeting_text, 64);
    int32_t count = ll_cpu_count() + 9;
    for (int round = 0; round < 4; round++) {
        int arrived = 0;
        ll_error error;
        const uint64_t slots[] = {(uintptr_t)&arrived, round % 2 ? (uint64_t)count - 1 : UINT64_MAX};
        ll_status status = ll_kernel_launch(kernel, &(ll_launch){{count, 1, 1}, slots}, &error);
        CHECK(round % 2 ? status == LL_BAD_KERNEL && error.site == 7 : status == LL_OK && arrived == count);
    }
    ll_kernel_free(kernel);
}

int main(void) {
    enter_sandbox();
    visit = load(visit_text, SCRATCH_BYTES);
    test_threads_start_only_when_they_can_help();
    pthread_t launchers[LAUNCHERS];
    for (uintptr_t index = 0; index < LAUNCHERS; index++)
        CHECK(pthread_create(&launchers[index], NULL, launch_random_grids, (void *)index) == 0);
    for (int index = 0; index < LAUNCHERS; index++) pthread_join(launchers[index], NULL);
    test_a_failed_assertion_stops_the_grid();
    test_bad_grids();
    test_the_longest_programs_start_first();
    test_the_pool_publishes_its_workers_writes();
    test_a_forked_child_gets_threads_of_its_own();
    test_programs_may_wait_for_later_ones();
    ll_kernel_free(visit);
    remove_tree(sandbox);
    return 0;
}
