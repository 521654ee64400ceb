#include <signal.h>
#include <stdatomic.h>
#include <sys/mman.h>

#include "base/clock.h"
#include "ranks.h"

static const ll_reduction FLOAT_SUM = {LL_F32, LL_REDUCE_SUM};
static ll_error error;
static float values[1 << 18];
enum { VALUE_COUNT = sizeof values / sizeof *values, MOST_DELAY_NS = 2000000000 };

static struct {
    atomic_int joined, trial;
    _Atomic uint64_t killed_ns;
} * board;

static void await_joined(int count) {
    while (board->joined < count) usleep(500);
    board->joined = 0;
}

static void disagree(ll_group *group, int rank, int size) {
    bool odd = rank == size - 1;
    for (size_t at = 0; at < VALUE_COUNT; at++) values[at] = 1;
    CHECK_FAILS(ll_all_reduce(group, values, values, odd ? VALUE_COUNT : 8, FLOAT_SUM, &error), LL_INVALID, &error,
                "ranks 0-2 called all_reduce(8 x float32, SUM); rank 3 called all_reduce(262144 x float32, SUM)");
    CHECK_FAILS(ll_all_reduce(group, values, values, 8, (ll_reduction){odd ? LL_I32 : LL_F32}, &error), LL_INVALID,
                &error, "rank 3 called all_reduce(8 x int32, SUM)");
    CHECK_FAILS(ll_all_reduce(group, values, values, 8, (ll_reduction){LL_F32, odd ? LL_REDUCE_MAX : 0}, &error),
                LL_INVALID, &error, "rank 3 called all_reduce(8 x float32, MAX)");
    CHECK_FAILS(odd ? ll_barrier(group, &error) : ll_broadcast(group, (ll_span){values, 2}, LL_U8, rank % 2, &error),
                LL_INVALID, &error,
                "ranks 0, 2 called broadcast(2 x uint8, root 0); rank 1 called broadcast(2 x uint8, root 1); rank 3 "
                "called barrier()");
    ll_span parts[] = {{values, 4}, {values + 4, odd ? 3 : 4}, {values + 8, 4}, {values + 12, 4}};
    CHECK_FAILS(ll_all_gather(group, parts, parts[rank], LL_F32, &error), LL_INVALID, &error,
                "rank 1 sends 4 x float32 to rank 3, which expects 3");
    CHECK_FAILS(ll_reduce_scatter(group, parts[rank].data, parts, FLOAT_SUM, &error), LL_INVALID, &error,
                "rank 3 sends 3 x float32 to rank 1, which expects 4");
    ll_quant_format format = {odd ? LL_QUANT_E5M2 : LL_QUANT_INT8, LL_SCALES_F32_PER_128, LL_F32};
    CHECK_FAILS(ll_quant_all_reduce(group, values, (ll_quantised){values + 128, values + 256}, 128, format, &error),
                LL_INVALID, &error, "rank 3 called quant_all_reduce(128 x float8_e5m2, float32 scales, to float32)");
    /* Nothing was written, and the group still works. */
    CHECK_OK(ll_all_reduce(group, values, values, VALUE_COUNT, FLOAT_SUM, &error), &error);
    for (size_t at = 0; at < VALUE_COUNT; at++) CHECK(values[at] == 4);

    if (rank == 0) CHECK_OK(ll_send(group, (ll_span){values, 5}, LL_F32, 1, 0, &error), &error);
    CHECK_FAILS(rank == 1 ? ll_receive(group, (ll_span){values, 6}, LL_F32, 0, 0, &error) : ll_barrier(group, &error),
                LL_INVALID, &error, "rank 0 sent 5 x float32 to rank 1, which expected 6 x float32");
}

static void pass_bad_arguments(ll_group *group, int rank, int size) {
    ll_span some = {values, 4};
    ll_quantised input = {values, values};
    CHECK_FAILS(ll_all_reduce(group, NULL, values, 4, FLOAT_SUM, &error), LL_INVALID, &error, "null");
    CHECK_FAILS(ll_all_reduce(group, values, values, SIZE_MAX, FLOAT_SUM, &error), LL_INVALID, &error, "in memory");
    CHECK_FAILS(ll_all_reduce(group, values, values, 4, (ll_reduction){99}, &error), LL_INVALID, &error, "dtype");
    CHECK_FAILS(ll_all_reduce(group, values, values, 4, (ll_reduction){LL_F32, LL_REDUCE_XOR}, &error), LL_UNSUPPORTED,
                &error, "cannot reduce float32 with BXOR");
    CHECK_FAILS(ll_broadcast(group, some, LL_F32, size, &error), LL_INVALID, &error, "the root is rank 1");
    CHECK_FAILS(ll_gather(group, NULL, some, LL_F32, rank, &error), LL_INVALID, &error, "null");
    CHECK_FAILS(ll_send(group, some, LL_F32, -1, 0, &error), LL_INVALID, &error, "the receiver is rank -1");
    CHECK_FAILS(ll_quant_all_reduce(group, values, input, 100, (ll_quant_format){.output = LL_F32}, &error), LL_INVALID,
                &error, "whole blocks of 128");
    pid_t child = fork();
    if (child == 0) {
        CHECK_FAILS(ll_barrier(group, &error), LL_INVALID, &error, "forked");
        ll_group_leave(group);
        _exit(0);
    }
    CHECK(wait_status(child) == 0);
    CHECK_OK(ll_barrier(group, &error), &error);
}

static int victim;

static void work_until_failure(ll_group *group, int rank, int size) {
    int trial = board->trial;
    /* A child that outlives its rank, as a data loader's worker does, must not pass for it. */
    if (rank == victim && fork() == 0) {
        for (int naps = 0; naps < 1000 && board->trial == trial; naps++) usleep(10000);
        _exit(0);
    }
    board->joined++;
    ll_span half = {values, VALUE_COUNT / 2}, other_half = {values + VALUE_COUNT / 2, VALUE_COUNT / 2};
    ll_status status = LL_OK;
    while (status == LL_OK) {
        ll_request *send = NULL;
        status = ll_all_reduce(group, values, values, VALUE_COUNT, FLOAT_SUM, &error);
        if (status == LL_OK) status = ll_send_start(group, half, LL_F32, (rank + 1) % size, 0, &send, &error);
        if (status == LL_OK) status = ll_receive(group, other_half, LL_F32, (rank + size - 1) % size, 0, &error);
        if (status == LL_OK) status = ll_request_wait(send, &error);
        ll_request_free(send);
    }
    char blame[32];
    snprintf(blame, sizeof blame, "rank %d died", victim);
    CHECK_FAILS(status, LL_PEER_LOST, &error, blame);
    CHECK(monotonic_ns() - board->killed_ns < MOST_DELAY_NS);
}

static void kill_at_random_points(void) {
    enum { SIZE = 4 };
    for (uint64_t seed = 0; seed < 12; seed++) {
        uint64_t state = seed;
        victim = (int)(seed % SIZE);
        board->killed_ns = 0;
        ll_group_options options = new_group_options(SIZE);
        pid_t ranks[SIZE];
        for (int rank = 0; rank < SIZE; rank++) ranks[rank] = fork_rank(options, rank, work_until_failure);
        await_joined(SIZE);
        usleep(next_random(&state) % 20000);
        board->killed_ns = monotonic_ns();
        kill(ranks[victim], SIGKILL);
        for (int rank = 0; rank < SIZE; rank++) CHECK(wait_status(ranks[rank]) == (rank == victim ? SIGKILL : 0));
        board->trial++;
    }
}

static void stop_self(ll_group *group, int rank, int size) {
    raise(SIGSTOP);
    CHECK(rank == size - 1);
    CHECK_FAILS(ll_barrier(group, &error), LL_TIMED_OUT, &error, "waiting for rank 1");
}

static pid_t stopped_rank;

static void time_out(ll_group *group, int rank, int size) {
    CHECK(rank == size - 2 && waitpid(stopped_rank, NULL, WUNTRACED) == stopped_rank);
    ll_group_set_timeout(group, 200);
    uint64_t start_ns = monotonic_ns();
    CHECK_FAILS(ll_barrier(group, &error), LL_TIMED_OUT, &error, "after 0.2 s in barrier, waiting for rank 1");
    CHECK(monotonic_ns() - start_ns >= 200000000);
}

static void outwait_a_stopped_rank(void) {
    ll_group_options options = new_group_options(2);
    stopped_rank = fork_rank(options, 1, stop_self);
    be_rank(options, 0, time_out);
    kill(stopped_rank, SIGCONT);
    CHECK(wait_status(stopped_rank) == 0);
}

static bool wants_out;
static bool read_flag(void *flag) { return *(bool *)flag; }

static void interrupt_rank_0(ll_group *group, int rank, int size) {
    wants_out = rank == 0;
    CHECK_FAILS(ll_receive(group, (ll_span){values, 1}, LL_F32, size - 1 - rank, 0, &error),
                rank == 0 ? LL_INTERRUPTED : LL_PEER_LOST, &error,
                rank == 0 ? "interrupted" : "rank 10 was interrupted");
}

static void interrupt_a_wait(void) {
    ll_group_options options = new_group_options(2);
    options.interrupted = read_flag;
    options.context = &wants_out;
    options.labels = (int[]){10, 20};
    pid_t peer = fork_rank(options, 1, interrupt_rank_0);
    be_rank(options, 0, interrupt_rank_0);
    CHECK(wait_status(peer) == 0);
}

static bool always(void *context) { return (void)context, true; }

/* A lone rank never waits, and has nothing to copy: only the steps take time. */
static void send_endlessly(ll_group *group, int rank, int size) {
    size_t bytes = (size_t)size << 42;
    void *zeros = mmap(NULL, bytes, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    CHECK(zeros != MAP_FAILED);
    CHECK_FAILS(ll_broadcast(group, (ll_span){zeros, bytes}, LL_U8, rank, &error), LL_INTERRUPTED, &error, "broadcast");
    munmap(zeros, bytes);
}

static void interrupt_a_long_call(void) {
    ll_group_options options = new_group_options(1);
    options.interrupted = always;
    be_rank(options, 0, send_endlessly);
}

static void send_and_leave(ll_group *group, int rank, int size) {
    float message = (float)rank;
    if (rank == size - 1) {
        CHECK_OK(ll_send(group, (ll_span){&message, 1}, LL_F32, 0, 0, &error), &error);
        return;
    }
    usleep(50000);
    CHECK_OK(ll_receive(group, (ll_span){&message, 1}, LL_F32, 1, 0, &error), &error);
    CHECK(message == 1);
    CHECK_FAILS(ll_barrier(group, &error), LL_PEER_LOST, &error, "rank 1 left the group");
}

static void join_fails(ll_group_options options, ll_status expected, const char *text) {
    ll_group *group = NULL;
    CHECK_FAILS(ll_group_join(&options, &group, &error), expected, &error, text);
    CHECK(!group);
}

static void join_badly(void) {
    join_fails(new_group_options(65), LL_INVALID, "expected 1 to 64");
    ll_group_options options = new_group_options(3);
    options.join_timeout_ms = 100;
    join_fails(options, LL_TIMED_OUT, "waiting for ranks 1, 2");

    options = new_group_options(2);
    pid_t child = fork();
    if (child == 0) options = (ll_group_options){options.name, .rank = 1, .size = 3};
    join_fails(options, LL_INVALID, "rank 0 expects 2 ranks and rank 1 expects 3");
    if (child == 0) _exit(0);
    CHECK(wait_status(child) == 0);
}

static void do_nothing(ll_group *group, int rank, int size) { CHECK(ll_group_rank(group) == rank && rank < size); }

static void refuse_another_user(void) {
    ll_group_options options = new_group_options(2);
    pid_t host = fork_rank(options, 0, do_nothing), stranger = fork();
    if (stranger == 0) {
        if (setuid(65534)) _exit(0); /* only root can be someone else */
        options.rank = 1;
        join_fails(options, LL_DENIED, "another user");
        _exit(0);
    }
    CHECK(wait_status(stranger) == 0);
    be_rank(options, 1, do_nothing);
    CHECK(wait_status(host) == 0);
}

int main(void) {
    board = mmap(NULL, sizeof *board, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    CHECK(board != MAP_FAILED);
    run_processes(4, disagree);
    run_processes(1, pass_bad_arguments);
    run_processes(2, send_and_leave);
    kill_at_random_points();
    outwait_a_stopped_rank();
    interrupt_a_wait();
    interrupt_a_long_call();
    join_badly();
    refuse_another_user();
    return 0;
}
