#include "random_calls.h"

int main(void) {
    static const struct {
        int ranks, calls;
        size_t bytes;
    } runs[] = {{1, 44, 600000}, {2, 220, 900000}, {3, 110, 600000}, {5, 55, 600000},
                {8, 33, 600000}, {17, 22, 100000}, {64, 22, 20000}};
    for (size_t index = 0; index < sizeof runs / sizeof *runs; index++) {
        fprintf(stderr, "%d ranks\n", runs[index].ranks); /* which is also the seed */
        random_call_count = runs[index].calls;
        random_call_bytes = runs[index].bytes;
        run_processes(runs[index].ranks, make_random_calls);
    }
    return 0;
}
