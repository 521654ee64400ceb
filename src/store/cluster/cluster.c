#include <errno.h>
#include <poll.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/error.h"
#include "store/cluster/errands/errand.h"

enum {
    MAX_EVENTS = 64,
    BUSY_TICK_MS = 10,
    IDLE_TICK_MS = 250,
    EXPIRY_SLACK_MS = 2000, /* for etcd to notice a lapsed lease, and the directory to be rebuilt */
};

void complain(char trouble[TROUBLE_BYTES], const char *format, ...) {
    char message[TROUBLE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    if (!*trouble) fprintf(stderr, "lowland store: %s\n", message);
    memcpy(trouble, message, sizeof message);
}

static void hear_members(Cluster *cluster, const News *news) {
    if (news->self.incarnation != cluster->self.incarnation || news->position.identity != cluster->owed.identity) {
        view_replace(cluster, NULL, 0); /* to the others, this is a new host */
        cluster->lease_end_ns = 0;
        cluster->owed = news->position;
        cluster->bookmark_stale |= cluster->position.identity != 0;
    }
    cluster->self = news->self;
    cluster->epoch = news->revision;
    view_replace(cluster, (const Member *)news->data, news->bytes / sizeof(Member));
}

static void hear_member(Cluster *cluster, const News *news) {
    cluster->epoch = news->revision;
    if (!cluster->self.incarnation) return;
    if (news->self.rank != cluster->self.rank || news->self.incarnation == cluster->self.incarnation) {
        view_update(cluster, &news->self);
        return;
    }
    complain(cluster->trouble, "this host's membership has lapsed");
    view_replace(cluster, NULL, 0);
    cluster->self.incarnation = 0;
}

static void hear_lease(Cluster *cluster, const News *news) {
    cluster->lease_end_ns = news->number;
    if (*cluster->trouble && cluster_serves(cluster)) fprintf(stderr, "lowland store: in touch with etcd\n");
    *cluster->trouble = '\0';
}

static void hear_written(Cluster *cluster, const News *news) {
    LIST_EACH(link, &cluster->errands) {
        Errand *errand = LIST_MEMBER(link, Errand, link);
        if (errand->ticket != news->number) continue;
        errand->ticket = 0;
        errand->removals = news->position.removals;
    }
}

void cluster_hear(Cluster *cluster, const News *news) {
    switch (news->kind) {
    case NEWS_MEMBERS: hear_members(cluster, news); break;
    case NEWS_MEMBER: hear_member(cluster, news); break;
    case NEWS_LEASE: hear_lease(cluster, news); break;
    case NEWS_WRITTEN: hear_written(cluster, news); break;
    case NEWS_TROUBLE:
        if (cluster->joined)
            complain(cluster->trouble, "%s", news->data);
        else /* a failure to join is reported once, at the end */
            snprintf(cluster->trouble, sizeof cluster->trouble, "%s", news->data);
        cluster->failed |= news->number && !cluster->joined;
        break;
    default:
        removals_hear(cluster, news);
        LIST_EACH(link, &cluster->conversations) {
            if (LIST_MEMBER(link, Conversation, link)->deferred)
                conversation_wake(LIST_MEMBER(link, Conversation, link));
        }
    }
}

static void read_news(Cluster *cluster) {
    eventfd_read(cluster->news_fd, &(eventfd_t){0});
    bool served = cluster_serves(cluster);
    for (News *news; (news = keeper_take(cluster->keeper)); free(news)) cluster_hear(cluster, news);
    view_settle(cluster);
    if (!served) cluster->tick_ns = 0;
}

int cluster_fd(const Cluster *cluster) { return cluster->epoll; }

void cluster_listen(Cluster *cluster) {
    struct epoll_event events[MAX_EVENTS];
    int count = epoll_wait(cluster->epoll, events, MAX_EVENTS, 0);
    cluster->now_ns = monotonic_ns();
    for (const struct epoll_event *event = events; event < events + (count < 0 ? 0 : count); event++) {
        if (event->data.ptr == &cluster->listener)
            peers_accept(cluster);
        else if (event->data.ptr == &cluster->news_fd)
            read_news(cluster);
        else if (event->data.ptr == &cluster->workers)
            workers_collect(&cluster->workers);
        else /* a closed one is not freed before cluster_work */
            conversation_advance(event->data.ptr, event->events);
    }
}

void cluster_note_disk_job(Cluster *cluster) { errands_wake(cluster); }

static void free_closed(Cluster *cluster) {
    LIST_EACH(link, &cluster->closed) free(LIST_MEMBER(link, Conversation, link));
    list_init(&cluster->closed);
}

static bool is_busy(Cluster *cluster) {
    EACH_PEER(peer, cluster) {
        if (!peer_is_up(peer) && !peer_is_lost(cluster, peer)) return true;
    }
    return !list_empty(&cluster->errands) || cluster->repair.running || cluster->draining ||
           (cluster->fenced_since_ns && cluster->now_ns < cluster->fenced_since_ns + cluster->patience_ns);
}

static void tick(Cluster *cluster) {
    if (cluster_serves(cluster))
        cluster->fenced_since_ns = 0;
    else if (!cluster->fenced_since_ns)
        cluster->fenced_since_ns = cluster->now_ns;
    peers_tick(cluster);
    directory_review(cluster);
    cluster->sessions_may_advance = true; /* some have deadlines */
    cluster->tick_ns = cluster->now_ns + (is_busy(cluster) ? BUSY_TICK_MS : IDLE_TICK_MS) * MILLISECOND_NS;
}

bool cluster_work(Cluster *cluster, uint64_t *due_ns) {
    cluster->now_ns = monotonic_ns();
    bool ticks = cluster->now_ns >= cluster->tick_ns;
    if (ticks) tick(cluster);
    for (bool worked = true; worked; ticks = false) {
        mirror_refresh(cluster);
        upkeep_run(cluster);
        worked = errands_run(cluster, ticks) || !list_empty(&cluster->dirty);
        while (!list_empty(&cluster->dirty)) {
            Conversation *conversation = LIST_MEMBER(cluster->dirty.next, Conversation, dirty);
            list_remove(&conversation->dirty);
            conversation_advance(conversation, 0);
        }
    }
    removals_save_bookmark(cluster);
    free_closed(cluster);
    uint64_t soon_ns = cluster->now_ns + BUSY_TICK_MS * MILLISECOND_NS;
    if (cluster->tick_ns > soon_ns && (!list_empty(&cluster->errands) || cluster->repair.running))
        cluster->tick_ns = soon_ns;
    if (cluster->tick_ns < *due_ns) *due_ns = cluster->tick_ns;
    bool advances = cluster->sessions_may_advance;
    cluster->sessions_may_advance = false;
    return advances;
}

void cluster_gather_figures(Cluster *cluster) {
    const Cache *cache = cluster->cache;
    uint64_t *figures = cluster->figures;
    figures[HOST_KEYS] = cache->stored.count;
    figures[HOST_MEMORY_BYTES] = cache->heap.capacity_bytes;
    figures[HOST_USED_BYTES] = cache->heap.capacity_bytes - cache->heap.free_bytes;
    figures[HOST_SPARE_BYTES] = upkeep_spare_bytes(cluster);
    figures[HOST_DISK_BYTES] = cache->disk ? cache->disk->capacity_bytes : 0;
    figures[HOST_DISK_USED_BYTES] = cache->disk ? cache->disk->used_bytes : 0;
    figures[HOST_CLIENTS] = cluster->service->client_count;
    figures[HOST_SERVING] = cluster_serves(cluster);
    figures[HOST_DIRECTORY_KEYS] = cluster->directory.count;
    figures[HOST_HITS] = cluster->service->hits;
    figures[HOST_MISSES] = cluster->service->misses;
}

ClusterReport cluster_report(Cluster *cluster) {
    cluster_gather_figures(cluster);
    return (ClusterReport){cluster->options.name,
                           cluster->trouble,
                           cluster->self.rank,
                           cluster->peer_count,
                           (unsigned)cluster->options.replicas,
                           cluster->epoch,
                           cluster->position.removals,
                           cluster_serves(cluster),
                           cluster->draining,
                           cluster->tls};
}

HostReport cluster_report_host(const Cluster *cluster, unsigned index) {
    const Peer *peer = cluster->peers[index];
    return (HostReport){
        peer->member.rank,     peer->member.address,
        peer->trouble,         peer_is_up(peer),
        peer->member.draining, peer->member.rank == cluster->self.rank ? cluster->figures : peer->figures};
}

static ll_status open_listener(Cluster *cluster, ll_error *error) {
    const ClusterOptions *options = &cluster->options;
    Endpoint bound, advertised;
    LL_TRY(address_resolve("--listen", options->listen, &bound, error));
    if (!cluster->tls && !options->insecure && !address_is_loopback(&bound))
        return ll_fail(
            error, LL_INVALID,
            "--listen %s is beyond loopback, so it needs --tls-ca, --tls-cert and --tls-key, or else --insecure",
            options->listen);
    if ((cluster->listener = address_listen(&bound, SOMAXCONN)) < 0)
        return ll_fail_errno(error, errno, "--listen: cannot listen on %s", options->listen);
    advertised = bound;
    if (options->advertise) LL_TRY(address_resolve("--advertise", options->advertise, &advertised, error));
    if (!strcmp(advertised.port, "0")) memcpy(advertised.port, bound.port, sizeof bound.port);
    if (address_is_any(&advertised))
        return ll_fail(error, LL_INVALID, "other hosts cannot dial %s; say where they can with --advertise HOST:PORT",
                       advertised.host);
    address_text(&advertised, cluster->self.address);
    memcpy(cluster->self.host, advertised.host, sizeof advertised.host);
    if (cluster->tls && !options->any_name && !tls_names(SSL_CTX_get0_certificate(cluster->tls), advertised.host))
        return ll_fail(error, LL_INVALID,
                       "%s does not name %s, so other hosts would refuse it; see --advertise and --tls-any-name",
                       options->peer_tls.cert, advertised.host);
    return LL_OK;
}

static bool watch_input(const Cluster *cluster, int fd, void *source) {
    return fd >= 0 && !epoll_ctl(cluster->epoll, EPOLL_CTL_ADD, fd, &(struct epoll_event){EPOLLIN, {.ptr = source}});
}

ll_status cluster_open(Service *service, const ClusterOptions *options, ll_error *error) {
    Cluster *cluster = service->cluster = calloc(1, sizeof *cluster);
    if (!cluster) return ll_fail(error, LL_NO_MEMORY, "out of memory");
    cluster->service = service;
    cluster->cache = &service->cache;
    cluster->options = *options;
    cluster->now_ns = monotonic_ns();
    cluster->patience_ns = (options->host_timeout_s * 1000 + EXPIRY_SLACK_MS) * MILLISECOND_NS;
    cluster->id_salt = service->cache.instance;
    cluster->self = (Member){options->rank == ANY_RANK ? NO_HOST : (unsigned)options->rank, 0, LEAST_PEER_PROTOCOL,
                             MOST_PEER_PROTOCOL};
    for (unsigned partition = 0; partition < PARTITIONS; partition++)
        cluster->owners[partition] = cluster->announced_owners[partition] = NO_HOST;
    Link *lists[] = {&cluster->recent_removals, &cluster->conversations, &cluster->dirty, &cluster->closed,
                     &cluster->errands};
    for (size_t index = 0; index < sizeof lists / sizeof *lists; index++) list_init(lists[index]);
    cluster->listener = -1;
    cluster->epoll = epoll_create1(EPOLL_CLOEXEC);
    cluster->news_fd = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
    LL_TRY(workers_start(&cluster->workers, error));
    if (!watch_input(cluster, cluster->news_fd, &cluster->news_fd) ||
        !watch_input(cluster, cluster->workers.done_fd, &cluster->workers))
        return ll_fail_errno(error, errno, "cannot wait for other hosts");
    if (options->peer_tls.cert) LL_TRY(tls_open(&options->peer_tls, &cluster->tls, error));
    LL_TRY(open_listener(cluster, error));
    LL_TRY(removals_open(cluster, error));
    service->cache.observer = cluster;
    service->cache.withdraw = mirror_withdraw;
    service->cache.lend = upkeep_lend;
    return LL_OK;
}

static ll_status await_membership(Cluster *cluster, int stop_fd, ll_error *error) {
    uint64_t deadline_ns = monotonic_ns() + cluster->options.join_timeout_ns;
    while (!cluster_serves(cluster)) {
        if (cluster->failed || (cluster->now_ns > deadline_ns && (*cluster->trouble || !cluster->self.incarnation)))
            return ll_fail(error, cluster->failed ? LL_UNSUPPORTED : LL_TIMED_OUT, "cannot join the cluster '%s': %s",
                           cluster->options.name, *cluster->trouble ? cluster->trouble : "etcd does not answer");
        struct pollfd sources[] = {{cluster->epoll, POLLIN}, {stop_fd, POLLIN}};
        if (poll(sources, 2, IDLE_TICK_MS) > 0 && sources[1].revents)
            return ll_fail(error, LL_INTERRUPTED, "stopped before joining the cluster '%s'", cluster->options.name);
        cluster_listen(cluster);
        cluster_work(cluster, &(uint64_t){UINT64_MAX});
    }
    cluster->joined = true;
    return LL_OK;
}

ll_status cluster_join(Service *service, const ClusterOptions *options, int stop_fd, ll_error *error) {
    ll_status status = cluster_open(service, options, error);
    Cluster *cluster = service->cluster;
    if (status == LL_OK)
        status = keeper_start(&cluster->options, &cluster->self, cluster->position, cluster->news_fd, &cluster->keeper,
                              error);
    if (status == LL_OK) status = await_membership(cluster, stop_fd, error);
    if (status != LL_OK && cluster) cluster_leave(cluster);
    return status;
}

void cluster_leave(Cluster *cluster) {
    cluster->cache->withdraw = NULL;
    cluster->cache->lend = NULL;
    view_replace(cluster, NULL, 0);
    LIST_EACH(link, &cluster->conversations) conversation_close(LIST_MEMBER(link, Conversation, link), NULL);
    keeper_stop(cluster->keeper);
    workers_stop(&cluster->workers);
    free_closed(cluster);
    errands_destroy(cluster);
    if (cluster->draining) cluster->service->undrained = cluster->cache->stored.count;
    removals_close(cluster);
    directory_clear(&cluster->directory);
    SSL_CTX_free(cluster->tls);
    int fds[] = {cluster->listener, cluster->news_fd, cluster->epoll};
    for (size_t index = 0; index < sizeof fds / sizeof *fds; index++)
        if (fds[index] >= 0) close(fds[index]);
    cluster->service->cluster = NULL;
    free(cluster);
}
