/* Moves messages through the pipes, and matches them with receives. */
#include <inttypes.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>

#include "collective/queue.h"
#include "collective/wait.h"

/* A pipe is filled and drained in parts, so that both ends work at once. */
enum { PARTS_PER_PIPE = 4 };

static size_t whole_lines(size_t bytes) { return (bytes + LINE_BYTES - 1) / LINE_BYTES * LINE_BYTES; }

static void append(ll_request **list, ll_request *request) {
    while (*list) list = &(*list)->next;
    request->next = NULL;
    *list = request;
}

static ll_request *take_with_tag(ll_request **list, int tag) {
    while (*list && (*list)->envelope.tag != tag) list = &(*list)->next;
    ll_request *found = *list;
    if (found) *list = found->next;
    return found;
}

/* The bytes of `request` to move next, at `position` of a pipe that has room or data for `available`. */
static size_t next_part(const ll_group *group, const ll_request *request, uint64_t position, size_t available) {
    size_t to_end = group->pipe_bytes - position % group->pipe_bytes;
    return smaller(smaller(request->bytes - request->moved_bytes, group->pipe_bytes / PARTS_PER_PIPE),
                   smaller(available, to_end));
}

static void announce_move(ll_group *group, int peer) {
    atomic_int *last_core = &group->shared->members[group->rank].mail_core;
    int core = sched_getcpu();
    if (*last_core != core) *last_core = core; /* the peers keep the line while it does not change */
    group->queue->moves++;
    bell_ring(&group->shared->members[peer].mail_bell);
}

static bool write_part(ll_group *group, int peer) {
    Correspondent *with = &group->queue->peers[peer];
    ll_request *send = with->sends;
    if (!send) return false;
    Pipe *pipe = pipe_between(group, group->rank, peer);
    uint64_t position = pipe->written, limit = pipe->consumed + group->pipe_bytes;
    if (position == limit) return false;
    if (!send->announced) {
        memcpy(pipe->bytes + position % group->pipe_bytes, &send->envelope, sizeof send->envelope);
        position += LINE_BYTES;
        send->announced = true;
    }
    size_t bytes = next_part(group, send, position, limit - position);
    if (bytes) memcpy(pipe->bytes + position % group->pipe_bytes, send->data + send->moved_bytes, bytes);
    pipe->written = position + whole_lines(bytes);
    send->moved_bytes += bytes;
    if (send->moved_bytes == send->bytes) {
        with->sends = send->next;
        send->complete = true;
    }
    announce_move(group, peer);
    return true;
}

static bool fits(ll_group *group, Envelope sent, const ll_request *receive) {
    Envelope expected = receive->envelope;
    if (sent.count == expected.count && sent.dtype == expected.dtype) return true;
    group_fail(group, NULL, LL_INVALID,
               "ranks disagree: rank %d sent %" PRIu64 " x %s to rank %d, which expected %" PRIu64 " x %s",
               group->labels[receive->peer], sent.count, dtype_long_name(sent.dtype), group->labels[group->rank],
               expected.count, dtype_long_name(expected.dtype));
    return false;
}

static void deliver_early(ll_group *group, ll_request *early, ll_request *receive) {
    if (fits(group, early->envelope, receive)) {
        if (early->bytes) memcpy(receive->data, early->data, early->bytes);
        receive->complete = true;
    }
    free(early);
}

/* Where the message with this envelope goes. Null if the group fails over it. */
static ll_request *destination(ll_group *group, int peer, Envelope envelope) {
    ll_request *receive = take_with_tag(&group->queue->peers[peer].receives, envelope.tag);
    if (receive) return fits(group, envelope, receive) ? receive : NULL;
    size_t bytes = envelope.count * ll_dtype_size(envelope.dtype);
    ll_request *early = malloc(sizeof *early + bytes);
    if (!early) {
        group_fail(group, NULL, LL_NO_MEMORY, "rank %d has no memory for %zu bytes that came ahead of their receive",
                   group->labels[group->rank], bytes);
        return NULL;
    }
    *early = (ll_request){.is_early = true, .envelope = envelope, .data = (unsigned char *)(early + 1), .bytes = bytes};
    return early;
}

static void finish_arrival(ll_group *group, Correspondent *with) {
    ll_request *arrived = with->arriving;
    with->arriving = NULL;
    if (!arrived->is_early) {
        arrived->complete = true;
        return;
    }
    ll_request *receive = take_with_tag(&with->receives, arrived->envelope.tag);
    if (receive)
        deliver_early(group, arrived, receive);
    else
        append(&with->early, arrived);
}

static bool read_part(ll_group *group, int peer) {
    Correspondent *with = &group->queue->peers[peer];
    if (!with->arriving && !with->receives) return false;
    Pipe *pipe = pipe_between(group, peer, group->rank);
    uint64_t position = pipe->consumed, limit = pipe->written;
    if (position == limit) return false;
    if (!with->arriving) {
        Envelope envelope;
        memcpy(&envelope, pipe->bytes + position % group->pipe_bytes, sizeof envelope);
        position += LINE_BYTES;
        with->arriving = destination(group, peer, envelope);
        if (!with->arriving) return false;
    }
    ll_request *receive = with->arriving;
    size_t bytes = next_part(group, receive, position, limit - position);
    if (bytes) memcpy(receive->data + receive->moved_bytes, pipe->bytes + position % group->pipe_bytes, bytes);
    pipe->consumed = position + whole_lines(bytes);
    receive->moved_bytes += bytes;
    if (receive->moved_bytes == receive->bytes) finish_arrival(group, with);
    announce_move(group, peer);
    return true;
}

void mail_post(ll_request *request) {
    ll_group *group = request->group;
    Correspondent *with = &group->queue->peers[request->peer];
    ll_request *early = request->is_send ? NULL : take_with_tag(&with->early, request->envelope.tag);
    if (early) {
        deliver_early(group, early, request);
        return;
    }
    append(request->is_send ? &with->sends : &with->receives, request);
    group->queue->busy |= rank_bit(request->peer);
}

void mail_move(ll_group *group) {
    Queue *queue = group->queue;
    uint64_t moves_before = queue->moves;
    for (RankSet peers = queue->busy; peers; peers &= peers - 1) {
        int peer = __builtin_ctzll(peers);
        /* One pipeful a visit, and a part more for the wrap, so that no peer starves the others. */
        for (int part = 0; part <= PARTS_PER_PIPE && !group->shared->failure_author; part++) {
            bool wrote = write_part(group, peer);
            if (!read_part(group, peer) && !wrote) break;
        }
        const Correspondent *with = &queue->peers[peer];
        if (!with->sends && !with->receives && !with->arriving) queue->busy &= ~rank_bit(peer);
    }
    /* Another thread of this rank may be asleep on a request that has just completed. */
    if (queue->moves != moves_before) bell_ring(&group->shared->members[group->rank].mail_bell);
}

bool mail_has_moved(ll_group *group, void *moves_seen) {
    Queue *queue = group->queue;
    pthread_mutex_lock(&queue->lock);
    mail_move(group);
    pthread_mutex_unlock(&queue->lock);
    return queue->moves != *(uint64_t *)moves_seen;
}

void mail_drop_all(ll_group *group) {
    for (int peer = 0; peer < group->size; peer++) {
        Correspondent *with = &group->queue->peers[peer];
        if (with->arriving && with->arriving->is_early) free(with->arriving);
        for (ll_request *early = with->early, *next = NULL; early; early = next) {
            next = early->next;
            free(early);
        }
        *with = (Correspondent){0};
    }
    group->queue->busy = 0;
}
