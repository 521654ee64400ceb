#include "store/cluster/peers/peers.h"

#include <errno.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "store/cluster/directory/view.h"
#include "store/cluster/peers/connection.h"
#include "store/cluster/peers/same_user.h"
#include "store/cluster/tasks/task.h"
#include "store/engine/system/process.h"

enum {
    MAX_HANDSHAKES = 1024, /* connections that have not said hello */
    FIRST_DIAL_PAUSE_MS = 10,
    LONGEST_DIAL_PAUSE_MS = 320,
    IDLE_VALUES_MS = 60000,
    STATS_POLL_PAUSE_MS = 250,
    POLLED_AT_ONCE = 8,
    DISK_TIMEOUTS = 20, /* host timeouts, for a holder that answers pings but has not begun to send */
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
        connection_open(cluster, ends[1], NULL, NULL, false);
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
    if (reason && cluster->now_ns > peer->down_since_ns + cluster->retry_window_ns / 4)
        note_trouble(peer->trouble, "cannot reach host %u at %s: %s", peer->member.rank, peer->member.address, reason);
    if (!peer->dial_pause_ns)
        peer->dial_pause_ns = FIRST_DIAL_PAUSE_MS * MILLISECOND_NS;
    else if (peer->dial_pause_ns < LONGEST_DIAL_PAUSE_MS * MILLISECOND_NS)
        peer->dial_pause_ns *= 2;
    peer->dial_ns = cluster->now_ns + peer->dial_pause_ns;
}

static PeerConnection *dial(Cluster *cluster, Peer *peer, bool for_values) {
    int fd = connect_to(cluster, peer);
    SSL_CTX *tls = peer->member.rank == cluster->self.rank ? NULL : cluster->tls;
    PeerConnection *connection = fd < 0 ? NULL : connection_open(cluster, fd, tls, peer, for_values);
    if (!connection) {
        ll_error lack;
        note_failure(cluster, peer,
                     errno == EPERM                            ? "it is beyond loopback, which takes TLS or --insecure"
                     : process_lacks_descriptors(errno, &lack) ? lack.message
                                                               : strerror(errno));
        return NULL;
    }
    PeerHello hello = make_hello(cluster, peer, for_values);
    store_buffer_append(connection_begin(connection, (FrameHead){sizeof hello, PEER_HELLO}), &hello, sizeof hello);
    return connection;
}

static void watch_listener(Cluster *cluster, bool listening) {
    if (listening != cluster->listening &&
        !epoll_ctl(cluster->epoll, listening ? EPOLL_CTL_ADD : EPOLL_CTL_DEL, cluster->listener,
                   &(struct epoll_event){EPOLLIN, {.ptr = &cluster->listener}}))
        cluster->listening = listening;
}

void peers_accept(Cluster *cluster) {
    int fd = -1;
    while (cluster->handshake_count < MAX_HANDSHAKES &&
           (fd = accept4(cluster->listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC)) >= 0)
        connection_open(cluster, fd, cluster->tls, NULL, false);
    if (cluster->handshake_count < MAX_HANDSHAKES && errno == EAGAIN) return;
    if (cluster->handshake_count < MAX_HANDSHAKES) process_lacks_descriptors(errno, NULL);
    watch_listener(cluster, false); /* until the next tick */
}

/* Every user of a machine can reach its loopback. Gives what is wrong with this one, or null. */
static const char *check_user(const PeerConnection *connection, char reason[TROUBLE_BYTES]) {
    int fd = connection->channel.fd, family = AF_UNSPEC;
    getsockopt(fd, SOL_SOCKET, SO_DOMAIN, &family, &(socklen_t){sizeof family});
    if (connection->channel.tls || connection->cluster->options.insecure || family == AF_UNIX) return NULL;
    bool is_ours = false;
    int failure = check_same_user(fd, &is_ours);
    if (!failure) return is_ours ? NULL : "the two hosts are of different users, which takes TLS or --insecure";
    process_lacks_descriptors(failure, NULL);
    snprintf(reason, TROUBLE_BYTES,
             "the kernel does not say whose the other host is (%s), so it takes TLS or --insecure", strerror(failure));
    return reason;
}

/* Gives what is wrong with a hello, or null. */
static const char *check_hello(const PeerConnection *connection, const PeerHello *hello, const Peer *peer,
                               char reason[TROUBLE_BYTES]) {
    const Cluster *cluster = connection->cluster;
    if (memcmp(hello->magic, PEER_MAGIC, sizeof hello->magic) != 0) return "that is not a lowland store";
    const char *wrong_user = check_user(connection, reason);
    if (wrong_user) return wrong_user;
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
    SSL *tls = connection->channel.tls;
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

static void welcome(PeerConnection *connection, const Frame *frame, Peer *peer, bool for_values) {
    Cluster *cluster = connection->cluster;
    cluster->handshake_count--;
    connection->peer = peer;
    connection->for_values = for_values;
    PeerHello hello = make_hello(cluster, peer, for_values);
    connection_reply(connection, &frame->head, &hello, sizeof hello);
    if (for_values) return;
    connection_close(peer->caller, NULL);
    peer->caller = connection;
    forget_holdings(cluster, peer);
    if (!peer->control) cluster->tick_ns = peer->dial_ns = 0; /* it is there, and knows of us */
}

static void handle_welcome(PeerConnection *connection, Peer *peer) {
    Cluster *cluster = connection->cluster;
    connection->replies_owed--;
    if (connection->for_values) {
        peer_start_fetches(cluster, peer);
        return;
    }
    if (*peer->trouble)
        fprintf(stderr, "lowland store: reached host %u at %s\n", peer->member.rank, peer->member.address);
    *peer->trouble = '\0';
    peer->dial_pause_ns = 0;
    cluster->updates_stale = cluster->repair.wanted = true; /* an earlier repair could not have asked it */
    cluster->tick_ns = 0;
    peer_ping(cluster, peer);
}

static void handle_refusal(PeerConnection *connection, const Frame *frame) {
    char reason[TROUBLE_BYTES / 2] = "";
    for (size_t index = 0; index < frame->head.body_bytes && index + 1 < sizeof reason; index++)
        reason[index] = (char)(frame->body[index] >= ' ' && frame->body[index] <= '~' ? frame->body[index] : '?');
    connection_close(connection, reason);
}

void peer_greet(PeerConnection *connection, const Frame *frame) {
    Cluster *cluster = connection->cluster;
    if (frame->head.op == PEER_REFUSE) {
        handle_refusal(connection, frame);
        return;
    }
    PeerHello hello = {0}; /* a later version may add to it */
    memcpy(&hello, frame->body, frame->head.body_bytes < sizeof hello ? frame->head.body_bytes : sizeof hello);
    Peer *peer = connection->dialled ? connection->peer : peer_of_rank(cluster, hello.from_rank);
    char text[TROUBLE_BYTES];
    const char *reason = check_hello(connection, &hello, peer, text);
    connection->greeted = !reason;
    if (reason && connection->dialled) {
        connection_close(connection, reason);
    } else if (reason) {
        connection_reply(connection, &(FrameHead){.op = PEER_REFUSE}, reason, strlen(reason));
        connection->ending = true;
    } else if (!connection->dialled) {
        welcome(connection, frame, peer, hello.for_values);
    } else {
        handle_welcome(connection, peer);
    }
}

void peer_ping(Cluster *cluster, Peer *peer) {
    if (!peer_is_up(peer)) return;
    connection_begin(peer->control, (FrameHead){.op = PEER_PING, .id = cluster->now_ns});
    peer->pinged_removals = cluster->position.removals;
    peer->pings_owed++;
}

void peer_handle_stats(PeerConnection *connection, const Frame *reply) {
    Peer *peer = connection->peer;
    memcpy(peer->stats, reply->body,
           reply->head.body_bytes < sizeof peer->stats ? reply->head.body_bytes : sizeof peer->stats);
    peer->stats_ns = reply->head.id;
    peer->removals = reply->head.removals;
    peer->pings_owed -= peer->pings_owed > 0;
}

static void fail_fetches(Peer *peer) { LIST_EACH(link, &peer->fetches) call_fail(LIST_MEMBER(link, Call, link)); }

void peer_start_fetches(Cluster *cluster, Peer *peer) {
    size_t coming = 0, wanted = 0;
    for (PeerConnection **place = peer->values; place < peer->values + VALUE_CONNECTIONS && !list_empty(&peer->fetches);
         place++) {
        coming += *place && !(*place)->greeted;
        if (!*place || !(*place)->greeted || !list_empty(&(*place)->calls)) continue;
        Call *call = LIST_MEMBER(peer->fetches.next, Call, link);
        list_remove(&call->link);
        call_send(call, *place);
    }
    for (const Link *link = peer->fetches.next; link != &peer->fetches && wanted < VALUE_CONNECTIONS; link = link->next)
        wanted++;
    for (PeerConnection **place = peer->values; place < peer->values + VALUE_CONNECTIONS && coming < wanted; place++) {
        if (*place) continue;
        if (!(*place = dial(cluster, peer, true))) {
            fail_fetches(peer);
            return;
        }
        coming++;
    }
}

void peer_forget_connection(PeerConnection *connection, const char *reason) {
    Cluster *cluster = connection->cluster;
    Peer *peer = connection->peer;
    connection->peer = NULL;
    if (!peer) {
        cluster->handshake_count--;
    } else if (peer->caller == connection) {
        peer->caller = NULL;
    } else if (peer->control == connection) {
        if (connection->greeted) peer->down_since_ns = connection->heard_ns;
        if (connection->greeted && !connection->replies_owed) peer->down_since_ns = cluster->now_ns;
        peer->control = NULL;
        peer->pings_owed = 0;
        note_failure(cluster, peer, reason);
        for (int index = 0; index < VALUE_CONNECTIONS; index++) connection_close(peer->values[index], NULL);
        fail_fetches(peer);
    } else if (connection->dialled) {
        for (int index = 0; index < VALUE_CONNECTIONS; index++)
            if (peer->values[index] == connection) peer->values[index] = NULL;
        fail_fetches(peer);
    }
}

void peer_reset(Cluster *cluster, Peer *peer) {
    for (Link *link = cluster->connections.next; link != &cluster->connections;) {
        PeerConnection *connection = LIST_MEMBER(link, PeerConnection, link);
        if (connection->peer == peer) connection_close(connection, NULL);
        link = connection->closed ? cluster->connections.next : link->next; /* one may take others with it */
    }
    peer->removals = 0;
    forget_holdings(cluster, peer);
}

static bool has_stalled(const PeerConnection *connection) {
    const Cluster *cluster = connection->cluster;
    uint64_t quiet_ns = cluster->now_ns - connection->heard_ns,
             limit_ns = cluster->options.host_timeout_s * 1000 * MILLISECOND_NS;
    if (connection->pumping) return false;
    if (!connection->greeted || connection->channel.payload_bytes) return quiet_ns > limit_ns;
    if (!connection->for_values) return connection->replies_owed && quiet_ns > limit_ns;
    if (connection->sending) return connection->sending->finished && quiet_ns > limit_ns;
    return quiet_ns > (connection->replies_owed ? DISK_TIMEOUTS * limit_ns
                                                : (2 - connection->dialled) * (IDLE_VALUES_MS * MILLISECOND_NS));
}

static bool awaits_reply(const Peer *peer) {
    for (int index = 0; index < VALUE_CONNECTIONS; index++)
        if (peer->values[index] && peer->values[index]->replies_owed) return true;
    return peer->control->replies_owed;
}

void peers_tick(Cluster *cluster) {
    watch_listener(cluster, true);
    for (Link *link = cluster->connections.next; link != &cluster->connections;) {
        PeerConnection *connection = LIST_MEMBER(link, PeerConnection, link);
        if (connection->deferred) connection_wake(connection);
        if (has_stalled(connection)) connection_close(connection, "it does not answer");
        link = connection->closed ? cluster->connections.next : link->next;
    }
    EACH_PEER(peer, cluster) {
        if (!peer->control && cluster->now_ns >= peer->dial_ns && cluster_caught_up(cluster))
            peer->control = dial(cluster, peer, false);
        /* A reply may rightly take long, so a ping tells a slow peer from a stopped one. */
        if (peer_is_up(peer) && !peer->pings_owed && awaits_reply(peer) &&
            cluster->now_ns > peer->control->heard_ns + STATS_POLL_PAUSE_MS * MILLISECOND_NS)
            peer_ping(cluster, peer);
    }
    if (cluster->now_ns < cluster->stats_poll_ns) return;
    cluster->stats_poll_ns = cluster->now_ns + STATS_POLL_PAUSE_MS * MILLISECOND_NS;
    for (unsigned turn = 0; turn < POLLED_AT_ONCE && turn < cluster->peer_count; turn++) {
        Peer *peer = cluster->peers[cluster->stats_poll_cursor++ % cluster->peer_count];
        if (!peer->pings_owed) peer_ping(cluster, peer);
    }
}
