#include "store/cluster/peers/connection.h"

#include <stdlib.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "store/cluster/directory/updates.h"
#include "store/cluster/peers/answers.h"
#include "store/cluster/peers/peers.h"
#include "store/cluster/tasks/task.h"

enum {
    INLINE_PAYLOAD_BYTES = 256 << 10, /* a worker would take longer to wake */
    PUMP_IDLE_MS = 2,
    MAX_UNSENT_BYTES = 4 << 20, /* past these two, a peer's next request waits */
    MAX_OPEN_REQUESTS = 256,
    READS_A_TURN = 16,
};

void connection_wake(PeerConnection *connection) {
    if (!connection->closed && list_empty(&connection->dirty))
        list_append(&connection->cluster->dirty, &connection->dirty);
}

PeerConnection *connection_open(Cluster *cluster, int fd, SSL_CTX *tls, Peer *dialled, bool for_values) {
    PeerConnection *connection = malloc(sizeof *connection);
    if (!connection) {
        close(fd);
        return NULL;
    }
    *connection = (PeerConnection){
        .cluster = cluster, .peer = dialled, .dialled = dialled, .for_values = for_values, .heard_ns = cluster->now_ns};
    channel_open(&connection->channel, fd, tls, dialled, for_values, cluster->cache);
    list_init(&connection->calls);
    list_init(&connection->dirty);
    list_append(&cluster->connections, &connection->link);
    cluster->handshake_count += !dialled;
    connection_wake(connection);
    return connection;
}

/* With no events it is not watched at all, since epoll would report a hang-up again and again. */
static void watch(PeerConnection *connection, uint32_t events) {
    if (events == connection->events) return;
    int change = !events ? EPOLL_CTL_DEL : connection->events ? EPOLL_CTL_MOD : EPOLL_CTL_ADD;
    if (!epoll_ctl(connection->cluster->epoll, change, connection->channel.fd,
                   &(struct epoll_event){events, {.ptr = connection}}))
        connection->events = events;
}

/* Only now that no worker has the channel may the memory that it was moving be let go. */
static void dismantle(PeerConnection *connection) {
    Cluster *cluster = connection->cluster;
    watch(connection, 0);
    channel_close(&connection->channel);
    store_buffer_free(&connection->updates);
    LIST_EACH(link, &connection->calls) call_fail(LIST_MEMBER(link, Call, link));
    if (connection->sending) task_release(connection->sending);
    LIST_EACH(link, &cluster->tasks) {
        Task *task = LIST_MEMBER(link, Task, link);
        if (task->asker == connection) task->asker = NULL;
    }
    list_append(&cluster->closed, &connection->link);
}

void connection_close(PeerConnection *connection, const char *reason) {
    if (!connection || connection->closed) return;
    connection->closed = true;
    list_remove(&connection->link);
    list_remove(&connection->dirty);
    peer_forget_connection(connection, reason);
    if (connection->pumping)
        shutdown(connection->channel.fd, SHUT_RDWR);
    else
        dismantle(connection);
}

StoreBuffer *connection_begin(PeerConnection *connection, FrameHead head) {
    const Cluster *cluster = connection->cluster;
    head.removals = cluster->position.removals;
    head.view = head.op != PEER_UPDATE || connection->in_step ? cluster->view : 0;
    if (!head.is_reply && !connection->replies_owed++) connection->heard_ns = cluster->now_ns;
    store_buffer_append(&connection->channel.output, &head, sizeof head);
    connection_wake(connection);
    return &connection->channel.output;
}

void connection_reply(PeerConnection *connection, const FrameHead *request, const void *body, size_t bytes) {
    FrameHead head = {(uint32_t)bytes, request->op, .is_reply = true, .id = request->id};
    store_buffer_append(connection_begin(connection, head), body, bytes);
}

typedef struct {
    Job job;
    PeerConnection *connection;
    uint64_t payload_bytes;
} Pumping;

static void run_pumping(Job *job) { channel_pump(&((Pumping *)job)->connection->channel, PUMP_IDLE_MS); }

static void await_socket(PeerConnection *connection) {
    const Channel *channel = &connection->channel;
    bool reads = !connection->deferred && !(channel->payload_bytes && channel->sends_payload);
    watch(connection, EPOLLRDHUP | (reads ? EPOLLIN : 0) | (channel->needs_room ? EPOLLOUT : 0));
}

static void finish_pumping(Job *job) {
    PeerConnection *connection = ((Pumping *)job)->connection;
    const Channel *channel = &connection->channel;
    connection->pumping = false;
    if (channel->payload_bytes != ((Pumping *)job)->payload_bytes) connection->heard_ns = connection->cluster->now_ns;
    if (connection->closed)
        dismantle(connection);
    else if (channel->payload_bytes && !channel->failure)
        await_socket(connection);
    else
        connection_wake(connection);
}

/* Says whether the payload has all been moved. */
static bool pump(PeerConnection *connection) {
    Channel *channel = &connection->channel;
    Pumping *pumping = channel->payload_bytes > INLINE_PAYLOAD_BYTES ? malloc(sizeof *pumping) : NULL;
    if (!pumping) {
        uint64_t before = channel->payload_bytes;
        channel_pump(channel, 0);
        if (channel->payload_bytes != before) connection->heard_ns = connection->cluster->now_ns;
        return !channel->payload_bytes;
    }
    *pumping = (Pumping){{.run = run_pumping, .finish = finish_pumping}, connection, channel->payload_bytes};
    watch(connection, 0);
    connection->pumping = true;
    workers_submit(&connection->cluster->workers, &pumping->job);
    return false;
}

static bool handle_reply(PeerConnection *connection, const Frame *reply) {
    if (!connection->replies_owed) return false;
    connection->replies_owed--;
    if (reply->head.op == PEER_PING) {
        peer_handle_stats(connection, reply);
        return true;
    }
    bool updates = reply->head.op == PEER_UPDATE;
    if ((!updates || reply->head.id) && !call_handle_reply(connection, reply)) return false;
    if (updates) updates_handle_reply(connection->cluster, reply);
    return true;
}

static bool must_wait(const PeerConnection *connection, const FrameHead *head) {
    return connection->greeted && !head->is_reply &&
           (head->removals > connection->cluster->position.removals ||
            connection->channel.output.bytes > MAX_UNSENT_BYTES || connection->open_requests >= MAX_OPEN_REQUESTS);
}

/* Says whether it took one. */
static bool take_frame(PeerConnection *connection) {
    Channel *channel = &connection->channel;
    Frame frame;
    FrameState state = !channel->input.bytes
                           ? FRAME_PARTIAL
                           : frame_parse(channel->input.data + channel->consumed,
                                         channel->input.bytes - channel->consumed, connection->greeted, &frame);
    if (state == FRAME_PARTIAL) return false;
    bool sound = state == FRAME_WHOLE && frame.head.is_reply == connection->dialled;
    if (sound && (connection->deferred = must_wait(connection, &frame.head))) return false;
    if (sound) {
        channel->consumed += sizeof frame.head + frame.head.body_bytes;
        if (!connection->greeted)
            peer_greet(connection, &frame);
        else
            sound = connection->dialled ? handle_reply(connection, &frame) : answer_request(connection, &frame);
    }
    if (!sound)
        connection_close(connection, "it sent a message that makes no sense; is TLS on at both ends, or at neither?");
    return sound;
}

void connection_advance(PeerConnection *connection, uint32_t events) {
    Channel *channel = &connection->channel;
    if (connection->closed || connection->pumping) return;
    channel->needs_room = false;
    bool reads = events || channel->tls || !connection->greeted; /* TLS may have read ahead */
    for (int turns = 0; !connection->closed && !connection->ending && !channel->failure;) {
        if (channel->payload_bytes && !pump(connection)) break;
        if (connection->unconfirmed_id)
            connection_begin(connection, (FrameHead){.op = PEER_CONFIRM, .id = connection->unconfirmed_id});
        connection->unconfirmed_id = 0;
        if (take_frame(connection)) continue;
        if (connection->closed) return;
        updates_flush(connection);
        channel_flush(channel);
        if (connection->deferred || !reads || !channel_fill(channel)) break;
        if (connection->greeted) connection->heard_ns = connection->cluster->now_ns;
        if (++turns < READS_A_TURN) continue;
        channel->needs_room = true; /* the loop comes straight back */
        break;
    }
    list_remove(&connection->dirty);
    if (connection->closed || connection->pumping) return;
    bool flushed = channel_flush(channel);
    if (channel->failure || (connection->ending && flushed) ||
        (connection->deferred && events & (EPOLLRDHUP | EPOLLHUP | EPOLLERR)))
        connection_close(connection, channel->failure);
    else
        await_socket(connection);
}

void connections_free_closed(Cluster *cluster) {
    LIST_EACH(link, &cluster->closed) free(LIST_MEMBER(link, PeerConnection, link));
    list_init(&cluster->closed);
}
