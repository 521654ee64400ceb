#include "store/cluster/peers/conversation.h"

#include <stdlib.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "store/cluster/directory/mirror.h"
#include "store/cluster/errands/errand.h"
#include "store/cluster/peers/answers.h"
#include "store/cluster/peers/peers.h"

enum {
    INLINE_PAYLOAD_BYTES = 256 << 10, /* a worker would take longer to wake */
    PUMP_PATIENCE_MS = 2,
    MAX_UNSENT_BYTES = 4 << 20, /* past these two, a peer's next request waits */
    MAX_OPEN_REQUESTS = 256,
    READS_A_TURN = 16,
};

void conversation_wake(Conversation *conversation) {
    if (!conversation->closed && list_empty(&conversation->dirty))
        list_append(&conversation->cluster->dirty, &conversation->dirty);
}

Conversation *conversation_open(Cluster *cluster, int fd, SSL_CTX *tls, Peer *dialled, bool for_values) {
    Conversation *conversation = malloc(sizeof *conversation);
    if (!conversation) {
        close(fd);
        return NULL;
    }
    *conversation = (Conversation){
        .cluster = cluster, .peer = dialled, .dialled = dialled, .for_values = for_values, .heard_ns = cluster->now_ns};
    channel_open(&conversation->channel, fd, tls, dialled, for_values, cluster->cache);
    list_init(&conversation->calls);
    list_init(&conversation->dirty);
    list_append(&cluster->conversations, &conversation->link);
    cluster->stranger_count += !dialled;
    conversation_wake(conversation);
    return conversation;
}

/* With no events it is not watched at all, since epoll would report a hang-up again and again. */
static void watch(Conversation *conversation, uint32_t events) {
    if (events == conversation->events) return;
    int change = !events ? EPOLL_CTL_DEL : conversation->events ? EPOLL_CTL_MOD : EPOLL_CTL_ADD;
    if (!epoll_ctl(conversation->cluster->epoll, change, conversation->channel.fd,
                   &(struct epoll_event){events, {.ptr = conversation}}))
        conversation->events = events;
}

/* Only now that no worker has the channel may the memory that it was moving be let go. */
static void dismantle(Conversation *conversation) {
    Cluster *cluster = conversation->cluster;
    watch(conversation, 0);
    channel_close(&conversation->channel);
    store_buffer_free(&conversation->updates);
    LIST_EACH(link, &conversation->calls) call_fail(LIST_MEMBER(link, Call, link));
    if (conversation->sending) errand_release(conversation->sending);
    LIST_EACH(link, &cluster->errands) {
        Errand *errand = LIST_MEMBER(link, Errand, link);
        if (errand->asker == conversation) errand->asker = NULL;
    }
    list_append(&cluster->closed, &conversation->link);
}

void conversation_close(Conversation *conversation, const char *reason) {
    if (!conversation || conversation->closed) return;
    conversation->closed = true;
    list_remove(&conversation->link);
    list_remove(&conversation->dirty);
    peer_forget_conversation(conversation, reason);
    if (conversation->pumping)
        shutdown(conversation->channel.fd, SHUT_RDWR);
    else
        dismantle(conversation);
}

StoreBuffer *conversation_begin(Conversation *conversation, FrameHead head) {
    const Cluster *cluster = conversation->cluster;
    head.removals = cluster->position.removals;
    head.view = head.op != PEER_UPDATE || conversation->in_step ? cluster->view : 0;
    if (!head.is_reply && !conversation->replies_owed++) conversation->heard_ns = cluster->now_ns;
    store_buffer_append(&conversation->channel.output, &head, sizeof head);
    conversation_wake(conversation);
    return &conversation->channel.output;
}

void conversation_reply(Conversation *conversation, const FrameHead *request, const void *body, size_t bytes) {
    FrameHead head = {(uint32_t)bytes, request->op, .is_reply = true, .id = request->id};
    store_buffer_append(conversation_begin(conversation, head), body, bytes);
}

typedef struct {
    Job job;
    Conversation *conversation;
    uint64_t payload_bytes;
} Pumping;

static void run_pumping(Job *job) { channel_pump(&((Pumping *)job)->conversation->channel, PUMP_PATIENCE_MS); }

static void await_socket(Conversation *conversation) {
    const Channel *channel = &conversation->channel;
    bool reads = !conversation->deferred && !(channel->payload_bytes && channel->sends_payload);
    watch(conversation, EPOLLRDHUP | (reads ? EPOLLIN : 0) | (channel->needs_room ? EPOLLOUT : 0));
}

static void finish_pumping(Job *job) {
    Conversation *conversation = ((Pumping *)job)->conversation;
    const Channel *channel = &conversation->channel;
    conversation->pumping = false;
    if (channel->payload_bytes != ((Pumping *)job)->payload_bytes)
        conversation->heard_ns = conversation->cluster->now_ns;
    if (conversation->closed)
        dismantle(conversation);
    else if (channel->payload_bytes && !channel->failure)
        await_socket(conversation);
    else
        conversation_wake(conversation);
}

/* Says whether the payload has all been moved. */
static bool pump(Conversation *conversation) {
    Channel *channel = &conversation->channel;
    Pumping *pumping = channel->payload_bytes > INLINE_PAYLOAD_BYTES ? malloc(sizeof *pumping) : NULL;
    if (!pumping) {
        uint64_t before = channel->payload_bytes;
        channel_pump(channel, 0);
        if (channel->payload_bytes != before) conversation->heard_ns = conversation->cluster->now_ns;
        return !channel->payload_bytes;
    }
    *pumping = (Pumping){{.run = run_pumping, .finish = finish_pumping}, conversation, channel->payload_bytes};
    watch(conversation, 0);
    conversation->pumping = true;
    workers_submit(&conversation->cluster->workers, &pumping->job);
    return false;
}

static bool hear_reply(Conversation *conversation, const Frame *reply) {
    if (!conversation->replies_owed) return false;
    conversation->replies_owed--;
    if (reply->head.op == PEER_PING) {
        peer_hear_figures(conversation, reply);
        return true;
    }
    bool updates = reply->head.op == PEER_UPDATE;
    if ((!updates || reply->head.id) && !call_hear(conversation, reply)) return false;
    if (updates) mirror_hear_verdicts(conversation->cluster, reply);
    return true;
}

static bool must_wait(const Conversation *conversation, const FrameHead *head) {
    return conversation->greeted && !head->is_reply &&
           (head->removals > conversation->cluster->position.removals ||
            conversation->channel.output.bytes > MAX_UNSENT_BYTES || conversation->open_requests >= MAX_OPEN_REQUESTS);
}

/* Says whether it took one. */
static bool take_frame(Conversation *conversation) {
    Channel *channel = &conversation->channel;
    Frame frame;
    FrameState state =
        !channel->input.bytes
            ? FRAME_PARTIAL
            : frame_parse(channel->input.data + channel->consumed, channel->input.bytes - channel->consumed,
                          conversation->greeted, conversation->cluster->version, &frame);
    if (state == FRAME_PARTIAL) return false;
    bool sound = state == FRAME_WHOLE && frame.head.is_reply == conversation->dialled;
    if (sound && (conversation->deferred = must_wait(conversation, &frame.head))) return false;
    if (sound) {
        channel->consumed += sizeof frame.head + frame.head.body_bytes;
        if (!conversation->greeted)
            peer_greet(conversation, &frame);
        else
            sound = conversation->dialled ? hear_reply(conversation, &frame) : answer_request(conversation, &frame);
    }
    if (!sound)
        conversation_close(conversation,
                           "it sent a message that makes no sense; is TLS on at both ends, or at neither?");
    return sound;
}

void conversation_advance(Conversation *conversation, uint32_t events) {
    Channel *channel = &conversation->channel;
    if (conversation->closed || conversation->pumping) return;
    channel->needs_room = false;
    bool reads = events || channel->tls || !conversation->greeted; /* TLS may have read ahead */
    for (int turns = 0; !conversation->closed && !conversation->ending && !channel->failure;) {
        if (channel->payload_bytes && !pump(conversation)) break;
        if (conversation->unconfirmed_id)
            conversation_begin(conversation, (FrameHead){.op = PEER_CONFIRM, .id = conversation->unconfirmed_id});
        conversation->unconfirmed_id = 0;
        if (take_frame(conversation)) continue;
        if (conversation->closed) return;
        mirror_flush(conversation);
        channel_flush(channel);
        if (conversation->deferred || !reads || !channel_fill(channel)) break;
        if (conversation->greeted) conversation->heard_ns = conversation->cluster->now_ns;
        if (++turns < READS_A_TURN) continue;
        channel->needs_room = true; /* the loop comes straight back */
        break;
    }
    list_remove(&conversation->dirty);
    if (conversation->closed || conversation->pumping) return;
    bool flushed = channel_flush(channel);
    if (channel->failure || (conversation->ending && flushed) ||
        (conversation->deferred && events & (EPOLLRDHUP | EPOLLHUP | EPOLLERR)))
        conversation_close(conversation, channel->failure);
    else
        await_socket(conversation);
}

void conversations_free_closed(Cluster *cluster) {
    LIST_EACH(link, &cluster->closed) free(LIST_MEMBER(link, Conversation, link));
    list_init(&cluster->closed);
}
