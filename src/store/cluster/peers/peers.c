#include "store/cluster/peers/peers.h"

#include <errno.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "store/cluster/directory/view.h"
#include "store/cluster/errands/errand.h"
#include "store/cluster/peers/conversation.h"
#include "store/cluster/peers/owner.h"
#include "store/daemon/process.h"

enum {
    MAX_STRANGERS = 1024, /* connections that have not said hello */
    FIRST_DIAL_PAUSE_MS = 10,
    LONGEST_DIAL_PAUSE_MS = 320,
    IDLE_VALUES_MS = 60000,
    SURVEY_PAUSE_MS = 250,
    SURVEYED_AT_ONCE = 8,
    DISK_PATIENCE = 20, /* host timeouts, for a holder that answers pings but has not begun to send */
};

static PeerHello make_hello(const Cluster *cluster, const Peer *peer, bool for_values) {
    return (PeerHello){PEER_MAGIC,
                       LEAST_PEER_PROTOCOL,
                       MOST_PEER_PROTOCOL,
                       (uint16_t)cluster->self.rank,
                       (uint16_t)peer->member.rank,
                       cluster->position.identity,
                       cluster->self.incarnation,
                       peer->member.incarnation,
                       for_values};
}

static int connect_to(Cluster *cluster, Peer *peer) {
    if (peer->member.rank == cluster->self.rank) {
        int ends[2];
        if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends) < 0) return -1;
        conversation_open(cluster, ends[1], NULL, NULL, false);
        return ends[0];
    }
    Endpoint endpoint;
    errno = EPROTONOSUPPORT;
    if (!protocols_meet(peer->member.least_protocol, peer->member.most_protocol) ||
        address_resolve(NULL, peer->member.address, &endpoint, NULL) != LL_OK)
        return -1;
    errno = EPERM; /* a record in etcd is no licence to send values over a network in the clear */
    if (!cluster->tls && !cluster->options.insecure && !address_is_loopback(&endpoint)) return -1;
    int fd = socket(endpoint.address.ss_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0 || !connect(fd, (struct sockaddr *)&endpoint.address, endpoint.address_bytes) || errno == EINPROGRESS)
        return fd;
    int failure = errno;
    close(fd);
    errno = failure;
    return -1;
}

static void note_failure(Cluster *cluster, Peer *peer, const char *reason) {
    /* A peer hangs up on a host that it has not heard of yet, which is not worth a line in the log. */
    if (reason && cluster->now_ns > peer->down_since_ns + cluster->patience_ns / 4)
        complain(peer->trouble, "cannot reach host %u at %s: %s", peer->member.rank, peer->member.address, reason);
    if (!peer->dial_pause_ns)
        peer->dial_pause_ns = FIRST_DIAL_PAUSE_MS * MILLISECOND_NS;
    else if (peer->dial_pause_ns < LONGEST_DIAL_PAUSE_MS * MILLISECOND_NS)
        peer->dial_pause_ns *= 2;
    peer->dial_ns = cluster->now_ns + peer->dial_pause_ns;
}

static Conversation *dial(Cluster *cluster, Peer *peer, bool for_values) {
    int fd = connect_to(cluster, peer);
    SSL_CTX *tls = peer->member.rank == cluster->self.rank ? NULL : cluster->tls;
    Conversation *conversation = fd < 0 ? NULL : conversation_open(cluster, fd, tls, peer, for_values);
    if (!conversation) {
        ll_error lack;
        note_failure(cluster, peer,
                     errno == EPERM                            ? "it is beyond loopback, which takes TLS or --insecure"
                     : process_lacks_descriptors(errno, &lack) ? lack.message
                                                               : strerror(errno));
        return NULL;
    }
    PeerHello hello = make_hello(cluster, peer, for_values);
    store_buffer_append(conversation_begin(conversation, (FrameHead){sizeof hello, PEER_HELLO}), &hello, sizeof hello);
    return conversation;
}

static void watch_listener(Cluster *cluster, bool listening) {
    if (listening != cluster->listening &&
        !epoll_ctl(cluster->epoll, listening ? EPOLL_CTL_ADD : EPOLL_CTL_DEL, cluster->listener,
                   &(struct epoll_event){EPOLLIN, {.ptr = &cluster->listener}}))
        cluster->listening = listening;
}

void peers_accept(Cluster *cluster) {
    int fd = -1;
    while (cluster->stranger_count < MAX_STRANGERS &&
           (fd = accept4(cluster->listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC)) >= 0)
        conversation_open(cluster, fd, cluster->tls, NULL, false);
    if (cluster->stranger_count < MAX_STRANGERS && errno == EAGAIN) return;
    if (cluster->stranger_count < MAX_STRANGERS) process_lacks_descriptors(errno, NULL);
    watch_listener(cluster, false); /* until the next tick */
}

/* Every user of a machine can reach its loopback. Gives what is wrong with this one, or null. */
static const char *judge_user(const Conversation *conversation, char reason[TROUBLE_BYTES]) {
    int fd = conversation->channel.fd, family = AF_UNSPEC;
    getsockopt(fd, SOL_SOCKET, SO_DOMAIN, &family, &(socklen_t){sizeof family});
    if (conversation->channel.tls || conversation->cluster->options.insecure || family == AF_UNIX) return NULL;
    bool is_ours = false;
    int failure = owner_check(fd, &is_ours);
    if (!failure) return is_ours ? NULL : "the two hosts are of different users, which takes TLS or --insecure";
    process_lacks_descriptors(failure, NULL);
    snprintf(reason, TROUBLE_BYTES,
             "the kernel does not say whose the other host is (%s), so it takes TLS or --insecure", strerror(failure));
    return reason;
}

/* Gives what is wrong with a hello, or null. */
static const char *judge(const Conversation *conversation, const PeerHello *hello, const Peer *peer,
                         char reason[TROUBLE_BYTES]) {
    const Cluster *cluster = conversation->cluster;
    if (memcmp(hello->magic, PEER_MAGIC, sizeof hello->magic) != 0) return "that is not a lowland store";
    const char *stranger = judge_user(conversation, reason);
    if (stranger) return stranger;
    if (!protocols_meet(hello->least_protocol, hello->most_protocol)) {
        snprintf(reason, TROUBLE_BYTES,
                 "one host speaks versions %u to %u of the peer protocol, and the other %d to %d",
                 hello->least_protocol, hello->most_protocol, LEAST_PEER_PROTOCOL, MOST_PEER_PROTOCOL);
        return reason;
    }
    if (!cluster_caught_up(cluster)) return "the host is still joining its cluster";
    if (hello->identity != cluster->position.identity) return "the two hosts are in different clusters";
    if (!peer || peer->member.rank != hello->from_rank || peer->member.incarnation != hello->from_incarnation ||
        hello->to_rank != cluster->self.rank || hello->to_incarnation != cluster->self.incarnation)
        return "the two hosts do not know each other as members";
    SSL *tls = conversation->channel.tls;
    X509 *certificate = tls ? SSL_get_peer_certificate(tls) : NULL;
    bool named = !tls || cluster->options.any_name || tls_names(certificate, peer->member.host);
    X509_free(certificate);
    if (named) return NULL;
    snprintf(reason, TROUBLE_BYTES, "the certificate of host %u does not name %s", peer->member.rank,
             peer->member.host);
    return reason;
}

static void forget_holdings(Cluster *cluster, Peer *peer) {
    if (peer->in_directory) directory_forget_holder(&cluster->directory, peer->member.rank);
    peer->in_directory = false;
    peer->complete_view = 0;
    if (!cluster->unsure_since_ns) cluster->unsure_since_ns = cluster->now_ns;
}

static void welcome(Conversation *conversation, const Frame *frame, Peer *peer, bool for_values) {
    Cluster *cluster = conversation->cluster;
    cluster->stranger_count--;
    conversation->peer = peer;
    conversation->for_values = for_values;
    PeerHello hello = make_hello(cluster, peer, for_values);
    conversation_reply(conversation, &frame->head, &hello, sizeof hello);
    if (for_values) return;
    conversation_close(peer->caller, NULL);
    peer->caller = conversation;
    forget_holdings(cluster, peer);
    if (!peer->control) cluster->tick_ns = peer->dial_ns = 0; /* it is there, and knows of us */
}

static void hear_welcome(Conversation *conversation, Peer *peer) {
    Cluster *cluster = conversation->cluster;
    conversation->replies_owed--;
    if (conversation->for_values) {
        peer_start_fetches(cluster, peer);
        return;
    }
    if (*peer->trouble)
        fprintf(stderr, "lowland store: reached host %u at %s\n", peer->member.rank, peer->member.address);
    *peer->trouble = '\0';
    peer->dial_pause_ns = 0;
    cluster->mirror_stale = cluster->repair.wanted = true; /* an earlier repair could not have asked it */
    cluster->tick_ns = 0;
    peer_ping(cluster, peer);
}

static void hear_refusal(Conversation *conversation, const Frame *frame) {
    char reason[TROUBLE_BYTES / 2] = "";
    for (size_t index = 0; index < frame->head.body_bytes && index + 1 < sizeof reason; index++)
        reason[index] = (char)(frame->body[index] >= ' ' && frame->body[index] <= '~' ? frame->body[index] : '?');
    conversation_close(conversation, reason);
}

void peer_greet(Conversation *conversation, const Frame *frame) {
    Cluster *cluster = conversation->cluster;
    if (frame->head.op == PEER_REFUSE) {
        hear_refusal(conversation, frame);
        return;
    }
    PeerHello hello = {0}; /* a later version may add to it */
    memcpy(&hello, frame->body, frame->head.body_bytes < sizeof hello ? frame->head.body_bytes : sizeof hello);
    Peer *peer = conversation->dialled ? conversation->peer : peer_of_rank(cluster, hello.from_rank);
    char text[TROUBLE_BYTES];
    const char *reason = judge(conversation, &hello, peer, text);
    conversation->greeted = !reason;
    if (reason && conversation->dialled) {
        conversation_close(conversation, reason);
    } else if (reason) {
        conversation_reply(conversation, &(FrameHead){.op = PEER_REFUSE}, reason, strlen(reason));
        conversation->ending = true;
    } else if (!conversation->dialled) {
        welcome(conversation, frame, peer, hello.for_values);
    } else {
        hear_welcome(conversation, peer);
    }
}

void peer_ping(Cluster *cluster, Peer *peer) {
    if (!peer_is_up(peer)) return;
    conversation_begin(peer->control, (FrameHead){.op = PEER_PING, .id = cluster->now_ns});
    peer->pinged_removals = cluster->position.removals;
    peer->pings_owed++;
}

void peer_hear_figures(Conversation *conversation, const Frame *reply) {
    Peer *peer = conversation->peer;
    memcpy(peer->figures, reply->body,
           reply->head.body_bytes < sizeof peer->figures ? reply->head.body_bytes : sizeof peer->figures);
    peer->figures_ns = reply->head.id;
    peer->removals = reply->head.removals;
    peer->pings_owed -= peer->pings_owed > 0;
}

static void fail_fetches(Peer *peer) { LIST_EACH(link, &peer->fetches) call_fail(LIST_MEMBER(link, Call, link)); }

void peer_start_fetches(Cluster *cluster, Peer *peer) {
    size_t coming = 0, wanted = 0;
    for (Conversation **place = peer->values; place < peer->values + VALUE_CONNECTIONS && !list_empty(&peer->fetches);
         place++) {
        coming += *place && !(*place)->greeted;
        if (!*place || !(*place)->greeted || !list_empty(&(*place)->calls)) continue;
        Call *call = LIST_MEMBER(peer->fetches.next, Call, link);
        list_remove(&call->link);
        call_send(call, *place);
    }
    for (const Link *link = peer->fetches.next; link != &peer->fetches && wanted < VALUE_CONNECTIONS; link = link->next)
        wanted++;
    for (Conversation **place = peer->values; place < peer->values + VALUE_CONNECTIONS && coming < wanted; place++) {
        if (*place) continue;
        if (!(*place = dial(cluster, peer, true))) {
            fail_fetches(peer);
            return;
        }
        coming++;
    }
}

void peer_forget_conversation(Conversation *conversation, const char *reason) {
    Cluster *cluster = conversation->cluster;
    Peer *peer = conversation->peer;
    conversation->peer = NULL;
    if (!peer) {
        cluster->stranger_count--;
    } else if (peer->caller == conversation) {
        peer->caller = NULL;
    } else if (peer->control == conversation) {
        if (conversation->greeted) peer->down_since_ns = conversation->heard_ns;
        if (conversation->greeted && !conversation->replies_owed) peer->down_since_ns = cluster->now_ns;
        peer->control = NULL;
        peer->pings_owed = 0;
        note_failure(cluster, peer, reason);
        for (int index = 0; index < VALUE_CONNECTIONS; index++) conversation_close(peer->values[index], NULL);
        fail_fetches(peer);
    } else if (conversation->dialled) {
        for (int index = 0; index < VALUE_CONNECTIONS; index++)
            if (peer->values[index] == conversation) peer->values[index] = NULL;
        fail_fetches(peer);
    }
}

void peer_reset(Cluster *cluster, Peer *peer) {
    for (Link *link = cluster->conversations.next; link != &cluster->conversations;) {
        Conversation *conversation = LIST_MEMBER(link, Conversation, link);
        if (conversation->peer == peer) conversation_close(conversation, NULL);
        link = conversation->closed ? cluster->conversations.next : link->next; /* one may take others with it */
    }
    peer->removals = 0;
    forget_holdings(cluster, peer);
}

static bool has_stalled(const Conversation *conversation) {
    const Cluster *cluster = conversation->cluster;
    uint64_t quiet_ns = cluster->now_ns - conversation->heard_ns,
             limit_ns = cluster->options.host_timeout_s * 1000 * MILLISECOND_NS;
    if (conversation->pumping) return false;
    if (!conversation->greeted || conversation->channel.payload_bytes) return quiet_ns > limit_ns;
    if (!conversation->for_values) return conversation->replies_owed && quiet_ns > limit_ns;
    if (conversation->sending) return conversation->sending->finished && quiet_ns > limit_ns;
    return quiet_ns > (conversation->replies_owed ? DISK_PATIENCE * limit_ns
                                                  : (2 - conversation->dialled) * (IDLE_VALUES_MS * MILLISECOND_NS));
}

static bool awaits_reply(const Peer *peer) {
    for (int index = 0; index < VALUE_CONNECTIONS; index++)
        if (peer->values[index] && peer->values[index]->replies_owed) return true;
    return peer->control->replies_owed;
}

void peers_tick(Cluster *cluster) {
    watch_listener(cluster, true);
    for (Link *link = cluster->conversations.next; link != &cluster->conversations;) {
        Conversation *conversation = LIST_MEMBER(link, Conversation, link);
        if (conversation->deferred) conversation_wake(conversation);
        if (has_stalled(conversation)) conversation_close(conversation, "it does not answer");
        link = conversation->closed ? cluster->conversations.next : link->next;
    }
    EACH_PEER(peer, cluster) {
        if (!peer->control && cluster->now_ns >= peer->dial_ns && cluster_caught_up(cluster))
            peer->control = dial(cluster, peer, false);
        /* A reply may rightly take long, so a ping tells a slow peer from a stopped one. */
        if (peer_is_up(peer) && !peer->pings_owed && awaits_reply(peer) &&
            cluster->now_ns > peer->control->heard_ns + SURVEY_PAUSE_MS * MILLISECOND_NS)
            peer_ping(cluster, peer);
    }
    if (cluster->now_ns < cluster->survey_ns) return;
    cluster->survey_ns = cluster->now_ns + SURVEY_PAUSE_MS * MILLISECOND_NS;
    for (unsigned turn = 0; turn < SURVEYED_AT_ONCE && turn < cluster->peer_count; turn++) {
        Peer *peer = cluster->peers[cluster->survey_cursor++ % cluster->peer_count];
        if (!peer->pings_owed) peer_ping(cluster, peer);
    }
}
