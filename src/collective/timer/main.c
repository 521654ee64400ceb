/* One rank of the C part of `lowland bench collectives`: times a float32 all-reduce, a copy of the same bytes and,
 * under Open MPI's mpirun, MPI_Allreduce, taking turns in the same processes. Rank 0 prints a JSON line a size. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "lowland/collective.h"

enum { ROUNDS = 9, FIRST_SIZE_ARGUMENT = 5 };

/* Open MPI is loaded at run time, so that building lowland does not need it. Its handles are addresses of symbols. */
typedef struct {
    int (*init)(int *, char ***);
    int (*finalize)(void);
    int (*all_reduce)(const void *input, void *output, int count, void *dtype, void *op, void *communicator);
    void *float32, *sum, *world;
} OpenMpi;

typedef struct {
    ll_group *group;
    OpenMpi mpi;
    float *values, *spare;
    size_t count;
} Bench;

static _Noreturn void stop(const char *why) {
    fprintf(stderr, "lowland-collective-timer: %s\n", why);
    exit(1);
}

static void *symbol(void *library, const char *name) {
    void *address = dlsym(library, name);
    if (!address) stop(dlerror());
    return address;
}

static OpenMpi load_open_mpi(const char *path) {
    void *library = dlopen(path, RTLD_NOW | RTLD_GLOBAL);
    if (!library) stop(dlerror());
    return (OpenMpi){symbol(library, "MPI_Init"),        symbol(library, "MPI_Finalize"),
                     symbol(library, "MPI_Allreduce"),   symbol(library, "ompi_mpi_float"),
                     symbol(library, "ompi_mpi_op_sum"), symbol(library, "ompi_mpi_comm_world")};
}

static void reduce(ll_group *group, void *values, size_t count, ll_dtype dtype, ll_reduce_op op) {
    ll_error error;
    if (ll_all_reduce(group, values, values, count, (ll_reduction){dtype, op}, &error) != LL_OK) stop(error.message);
}

/* Each contender returns where its result is. */
static const float *run_lowland(const Bench *bench) {
    reduce(bench->group, bench->values, bench->count, LL_F32, LL_REDUCE_SUM);
    return bench->values;
}

static const float *run_copy(const Bench *bench) {
    memcpy(bench->spare, bench->values, bench->count * sizeof(float));
    return NULL;
}

static const float *run_mpi(const Bench *bench, const void *input, float *output) {
    const OpenMpi *mpi = &bench->mpi;
    if (mpi->all_reduce(input, output, (int)bench->count, mpi->float32, mpi->sum, mpi->world)) stop("MPI failed");
    return output;
}

static const float *run_mpi_in_place(const Bench *bench) {
    return run_mpi(bench, (void *)1 /* MPI_IN_PLACE */, bench->values);
}
static const float *run_mpi_out_of_place(const Bench *bench) { return run_mpi(bench, bench->values, bench->spare); }

typedef const float *Contender(const Bench *bench);
static const struct {
    const char *name;
    Contender *run;
} contenders[] = {{"lowland", run_lowland},
                  {"copy", run_copy},
                  {"mpi_in_place", run_mpi_in_place},
                  {"mpi_out_of_place", run_mpi_out_of_place}};
enum { CONTENDERS = sizeof contenders / sizeof *contenders, CONTENDERS_WITHOUT_MPI = 2 };

static void check(const Bench *bench, Contender *run) {
    size_t rank = (size_t)ll_group_rank(bench->group), size = (size_t)ll_group_size(bench->group);
    for (size_t at = 0; at < bench->count; at++) bench->values[at] = (float)(at % 1009 * (rank + 1));
    const float *result = run(bench);
    size_t weight = size * (size + 1) / 2;
    for (size_t at = 0; result && at < bench->count; at++)
        if (result[at] != (float)(at % 1009 * weight)) stop("wrong sum");
}

/* Seconds a call on the slowest rank. */
static double time_calls(const Bench *bench, Contender *run, size_t calls) {
    double seconds = 0;
    reduce(bench->group, &seconds, 1, LL_F64, LL_REDUCE_MAX);
    uint64_t start_ns = monotonic_ns();
    for (size_t call = 0; call < calls; call++) run(bench);
    seconds = (double)(monotonic_ns() - start_ns) * 1e-9 / (double)calls;
    reduce(bench->group, &seconds, 1, LL_F64, LL_REDUCE_MAX);
    return seconds;
}

static int ascending(const void *first, const void *second) {
    return (*(const double *)first > *(const double *)second) - (*(const double *)first < *(const double *)second);
}

static void measure(Bench *bench, size_t bytes, double seconds_each) {
    bench->count = bytes / sizeof(float);
    bench->values = aligned_alloc(64, (bytes + 63) / 64 * 64);
    bench->spare = aligned_alloc(64, (bytes + 63) / 64 * 64);
    if (!bench->values || !bench->spare) stop("out of memory");
    int taking_part = bench->mpi.init ? CONTENDERS : CONTENDERS_WITHOUT_MPI;
    size_t calls[CONTENDERS];
    double seconds[CONTENDERS][ROUNDS];
    for (int index = 0; index < taking_part; index++) {
        check(bench, contenders[index].run);
        time_calls(bench, contenders[index].run, 2);
        calls[index] = 1 + (size_t)(seconds_each / ROUNDS / (time_calls(bench, contenders[index].run, 3) + 1e-8));
    }
    for (int round = 0; round < ROUNDS; round++)
        for (int index = 0; index < taking_part; index++)
            seconds[index][round] = time_calls(bench, contenders[index].run, calls[index]);
    if (ll_group_rank(bench->group) == 0) {
        printf("{\"bytes\": %zu", bytes);
        for (int index = 0; index < taking_part; index++) {
            qsort(seconds[index], ROUNDS, sizeof(double), ascending);
            printf(", \"%s\": %.4g", contenders[index].name, seconds[index][ROUNDS / 2]);
        }
        printf("}\n");
    }
    free(bench->values);
    free(bench->spare);
}

int main(int count, char **arguments) {
    if (count <= FIRST_SIZE_ARGUMENT) stop("expected GROUP_NAME RANKS (RANK | OPEN_MPI_LIBRARY) SECONDS BYTES...");
    Bench bench = {0};
    const char *rank = arguments[3];
    if (strstr(arguments[3], "libmpi")) {
        bench.mpi = load_open_mpi(arguments[3]);
        rank = getenv("OMPI_COMM_WORLD_RANK");
        if (!rank || bench.mpi.init(NULL, NULL)) stop("not started by Open MPI's mpirun");
    }
    ll_group_options options = {
        .name = arguments[1], .rank = atoi(rank), .size = atoi(arguments[2]), .timeout_ms = 60000};
    ll_error error;
    if (ll_group_join(&options, &bench.group, &error) != LL_OK) stop(error.message);
    for (int index = FIRST_SIZE_ARGUMENT; index < count; index++)
        measure(&bench, strtoull(arguments[index], NULL, 10), strtod(arguments[4], NULL));
    ll_group_leave(bench.group);
    return bench.mpi.finalize ? bench.mpi.finalize() : 0;
}
