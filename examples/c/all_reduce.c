/* Four processes sum a vector with the C library alone. docs/reference/c-api.md says how to build it. */
#include <lowland/collective.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

int main(void) {
    char name[32];
    snprintf(name, sizeof name, "example-%d", (int)getpid());
    ll_group_options options = {.name = name, .size = 4};
    for (int rank = 1; rank < options.size && options.rank == 0; rank++)
        if (fork() == 0) options.rank = rank;

    float values[] = {1, (float)options.rank};
    ll_group *group = NULL;
    ll_error error;
    ll_status status = ll_group_join(&options, &group, &error);
    if (status == LL_OK)
        status = ll_all_reduce(group, values, values, 2, (ll_reduction){LL_F32, LL_REDUCE_SUM, 1}, &error);
    ll_group_leave(group);

    if (status == LL_OK)
        printf("rank %d: %g %g\n", options.rank, values[0], values[1]);
    else
        fprintf(stderr, "%s\n", error.message);
    int failed = status != LL_OK;
    for (int child_status; wait(&child_status) > 0;) failed |= child_status != 0;
    return failed;
}
