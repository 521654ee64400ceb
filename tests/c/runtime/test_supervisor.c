#include <signal.h>
#include <stdatomic.h>
#include <sys/mman.h>

#include "fixture.h"
#include "runtime/interruptible.h"

static atomic_int questions_until_yes;

static bool interrupted(void) { return --questions_until_yes <= 0; }

static void last_words(const ll_launch *launch, const ll_fault *fault) {
    _exit(fault->is_unsafe && strcmp(launch->label, "mine") == 0 ? 0 : 1);
}

static ll_status launch(ll_kernel *kernel, int32_t programs, uint64_t argument, ll_fault *fault) {
    return ll_kernel_launch(kernel, &(ll_launch){{programs, 1, 1}, &argument, .fault = fault, .label = "mine"}, NULL);
}

static void test_an_endless_kernel_is_left_on_every_thread(void) {
    ll_kernel *kernel = load(ENTRY_HEAD "{ for (volatile long spins = 0; slots[0];) spins++; return 0; }", 0);
    for (int32_t programs = 1; programs <= 64; programs *= 8) {
        questions_until_yes = 2;
        CHECK(launch(kernel, programs, 1, NULL) == LL_INTERRUPTED && questions_until_yes == 0);
        CHECK(launch(kernel, programs, 0, NULL) == LL_OK);
    }
    ll_kernel_free(kernel);
}

static void test_a_fault_is_reported_and_the_kernel_runs_again(void) {
    ll_kernel *kernel = load(ENTRY_HEAD "{ return *(volatile unsigned *)slots[0]; }", 0);
    uint64_t state = 3;
    for (int round = 0; round < 200; round++) {
        uint64_t address = 4 * (next_random(&state) % 1000);
        ll_fault fault = {0};
        CHECK(launch(kernel, 1 + (int32_t)(next_random(&state) % 50), address, &fault) == LL_BAD_KERNEL);
        CHECK(fault.has_address && fault.address == address && fault.is_in_kernel && !fault.is_unsafe);
        CHECK(launch(kernel, 9, (uintptr_t) & (unsigned){0}, NULL) == LL_OK);
    }
    ll_kernel_free(kernel);
}

static void test_a_store_that_runs_off_its_memory_ends_the_process(void) {
    ll_kernel *kernel = load(ENTRY_HEAD "{ for (volatile char *at = (char *)slots[0];; at++) *at = 0; }", 0);
    char *pages = mmap(NULL, 3 << 16, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(mprotect(pages, 1 << 16, PROT_READ | PROT_WRITE) == 0);
    pid_t child = fork();
    if (child == 0) _exit((int)launch(kernel, 1, (uintptr_t)pages, NULL) + 1);
    CHECK(ended_well(child));
    ll_kernel_free(kernel);
}

static atomic_int stage;

static void work(void *unused) {
    (void)unused;
    while (stage == 0) usleep(1000);
}

static void discard(void *unused) { (void)unused, stage = 2; }

static void test_an_abandoned_task_cleans_up_after_itself(void) {
    questions_until_yes = 1;
    CHECK(!run_interruptibly(work, discard, NULL));
    stage = 1;
    while (stage != 2) usleep(1000);
    stage = 1;
    questions_until_yes = 1 << 30;
    CHECK(run_interruptibly(work, discard, NULL) && stage == 1);
}

int main(void) {
    enter_sandbox();
    ll_runtime_supervise((ll_supervisor){interrupted, last_words});
    static void (*const tests[])(void) = {
        test_an_endless_kernel_is_left_on_every_thread,
        test_a_fault_is_reported_and_the_kernel_runs_again,
        test_a_store_that_runs_off_its_memory_ends_the_process,
        test_an_abandoned_task_cleans_up_after_itself,
    };
    for (size_t index = 0; index < sizeof tests / sizeof *tests; index++) {
        questions_until_yes = 1 << 30;
        tests[index]();
    }
    remove_tree(sandbox);
    return 0;
}
