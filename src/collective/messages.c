/* Sends, receives and their requests. */
#include <sched.h>
#include <stdlib.h>

#include "collective/queue.h"
#include "collective/wait.h"

typedef struct {
    uint64_t moves_seen;
    ll_request *request;
} Watch;

static void wake_progress_thread(Queue *queue) {
    if (queue->busy && queue->progress_idle) pthread_cond_signal(&queue->progress_needed);
}

static ll_status start(ll_group *group, bool is_send, ll_span values, ll_dtype dtype, int peer, int tag,
                       ll_request **started, ll_error *error) {
    *started = NULL;
    LL_TRY(check_span(values, dtype, error));
    LL_TRY(check_rank(group, peer, is_send ? "receiver" : "sender", error));
    LL_TRY(group_usable(group, error));
    /* A short message would otherwise vanish into a pipe that nobody reads. */
    if (is_send)
        LL_TRY(wait_check_hope(group, &(Wait){never_ready, .needed = rank_bit(peer), .activity = "send"}, error));
    ll_request *request = malloc(sizeof *request);
    if (!request) return ll_fail(error, LL_NO_MEMORY, "out of memory");
    *request = (ll_request){.group = group,
                            .peer = peer,
                            .is_send = is_send,
                            .envelope = {values.count, tag, (int32_t)dtype},
                            .data = values.data,
                            .bytes = values.count * ll_dtype_size(dtype)};
    Queue *queue = group->queue;
    pthread_mutex_lock(&queue->lock);
    if (!group->shared->failure_author) mail_post(request);
    mail_move(group);
    wake_progress_thread(queue);
    pthread_mutex_unlock(&queue->lock);
    *started = request;
    return LL_OK;
}

static bool has_news(ll_group *group, void *subject) {
    Watch *watch = subject;
    return mail_has_moved(group, &watch->moves_seen) || watch->request->complete;
}

static RankSet its_peer(ll_group *group, void *watch) { return (void)group, rank_bit(((Watch *)watch)->request->peer); }

static Wait wait_for_news(Watch *watch) {
    ll_request *request = watch->request;
    ll_group *group = request->group;
    watch->moves_seen = group->queue->moves;
    Bell *bell = &group->shared->members[group->rank].mail_bell;
    return (Wait){has_news, its_peer, watch, rank_bit(request->peer), bell, request->is_send ? "send" : "recv"};
}

ll_status ll_request_test(ll_request *request, bool *complete, ll_error *error) {
    ll_group *group = request->group;
    *complete = request->complete;
    if (*complete) return LL_OK;
    LL_TRY(group_usable(group, error));
    Watch watch = {.request = request};
    Wait wait = wait_for_news(&watch);
    if (!has_news(group, &watch)) LL_TRY(wait_check_hope(group, &wait, error));
    *complete = request->complete;
    return LL_OK;
}

ll_status ll_request_wait(ll_request *request, ll_error *error) {
    ll_group *group = request->group;
    if (request->complete) return LL_OK;
    LL_TRY(group_usable(group, error));
    Queue *queue = group->queue;
    ll_status status = LL_OK;
    queue->waiters++;
    for (uint64_t asked_ns = 0; status == LL_OK && !request->complete;) {
        Watch watch = {.request = request};
        Wait wait = wait_for_news(&watch);
        wait.shares_core = group->shared->members[request->peer].mail_core == sched_getcpu();
        status = wait_until(group, &wait, error);
        if (status == LL_OK && !request->complete)
            status = wait_check_long_call(group, wait.activity, &asked_ns, error);
    }
    pthread_mutex_lock(&queue->lock);
    queue->waiters--;
    wake_progress_thread(queue);
    pthread_mutex_unlock(&queue->lock);
    return status;
}

void ll_request_free(ll_request *request) {
    if (!request) return;
    ll_group *group = request->group;
    if (!request->complete && !group_is_inherited(group)) {
        group_fail(group, NULL, LL_PEER_LOST, "rank %d abandoned a message %s rank %d", group->labels[group->rank],
                   request->is_send ? "to" : "from", group->labels[request->peer]);
        pthread_mutex_lock(&group->queue->lock);
        mail_drop_all(group);
        pthread_mutex_unlock(&group->queue->lock);
    }
    free(request);
}

ll_status ll_send_start(ll_group *group, ll_span values, ll_dtype dtype, int peer, int tag, ll_request **request,
                        ll_error *error) {
    return start(group, true, values, dtype, peer, tag, request, error);
}

ll_status ll_receive_start(ll_group *group, ll_span values, ll_dtype dtype, int peer, int tag, ll_request **request,
                           ll_error *error) {
    return start(group, false, values, dtype, peer, tag, request, error);
}

static ll_status run(ll_group *group, bool is_send, ll_span values, ll_dtype dtype, int peer, int tag,
                     ll_error *error) {
    ll_request *request = NULL;
    LL_TRY(start(group, is_send, values, dtype, peer, tag, &request, error));
    ll_status status = ll_request_wait(request, error);
    ll_request_free(request);
    return status;
}

ll_status ll_send(ll_group *group, ll_span values, ll_dtype dtype, int peer, int tag, ll_error *error) {
    return run(group, true, values, dtype, peer, tag, error);
}

ll_status ll_receive(ll_group *group, ll_span values, ll_dtype dtype, int peer, int tag, ll_error *error) {
    return run(group, false, values, dtype, peer, tag, error);
}
