#include "random_calls.h"

enum { TALKERS = 3, MESSAGES_EACH = 30, LONGEST_WORDS = 40000 };

typedef struct {
    pthread_t thread;
    ll_group *group;
    int tag;
} Talker;

/* The threads' messages share one pipe, so they overtake one another and arrive ahead of their receives. */
static void *talk(void *argument) {
    Talker *self = argument;
    int rank = ll_group_rank(self->group);
    uint64_t seed = (uint64_t)self->tag;
    ll_error error;
    for (int message = 0; message < MESSAGES_EACH; message++) {
        size_t count = next_random(&seed) % (message % 3 ? 100 : LONGEST_WORDS);
        ll_span expected = {random_bytes(8 * count, seed), count}, received = {random_bytes(8 * count, 0), count};
        if (message % 2 == rank) {
            CHECK_OK(ll_send(self->group, expected, LL_I64, 1 - rank, self->tag, &error), &error);
        } else {
            CHECK_OK(ll_receive(self->group, received, LL_I64, 1 - rank, self->tag, &error), &error);
            CHECK(memcmp(received.data, expected.data, 8 * count) == 0);
        }
        free(expected.data);
        free(received.data);
    }
    return NULL;
}

static void talk_during_collectives(ll_group *group, int rank, int size) {
    Talker talkers[TALKERS];
    for (int tag = 0; tag < TALKERS; tag++) {
        talkers[tag] = (Talker){.group = group, .tag = tag};
        CHECK(pthread_create(&talkers[tag].thread, NULL, talk, &talkers[tag]) == 0);
    }
    make_random_calls(group, rank, size);
    for (int tag = 0; tag < TALKERS; tag++) pthread_join(talkers[tag].thread, NULL);
}

/* The sender is in a barrier that the receiver reaches only afterwards, so the progress thread has to do the sending.
 */
static void send_in_the_background(ll_group *group, int rank, int size) {
    ll_error error;
    ll_span message = {random_bytes(1 << 20, (uint64_t)rank), 1 << 20};
    ll_request *request = NULL;
    CHECK_OK(rank ? ll_receive(group, message, LL_U8, 0, 0, &error)
                  : ll_send_start(group, message, LL_U8, size - 1, 0, &request, &error),
             &error);
    CHECK_OK(ll_barrier(group, &error), &error);
    bool complete = rank;
    if (request) CHECK_OK(ll_request_test(request, &complete, &error), &error);
    unsigned char *sent = random_bytes(message.count, 0);
    CHECK(complete && memcmp(message.data, sent, message.count) == 0);
    ll_request_free(request);
    free(message.data);
    free(sent);
}

int main(void) {
    random_call_count = 33;
    random_call_bytes = 400000;
    run_threads(3, make_random_calls);
    run_threads(2, talk_during_collectives);
    run_threads(2, send_in_the_background);
    return 0;
}
