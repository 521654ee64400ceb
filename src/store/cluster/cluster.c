/* The cluster's turn in the daemon's loop, and what it reports. */
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>

#include "base/clock.h"
#include "base/error.h"
#include "store/cluster/directory/mirror.h"
#include "store/cluster/directory/removals.h"
#include "store/cluster/directory/view.h"
#include "store/cluster/errands/errand.h"
#include "store/cluster/errands/upkeep.h"
#include "store/cluster/peers/answers.h"
#include "store/cluster/peers/conversation.h"
#include "store/cluster/peers/peers.h"

enum { MAX_EVENTS = 64 };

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
    if (news->self.incarnation != cluster->self.incarnation || news->position.identity != cluster->owed.identity ||
        news->version != cluster->version) {
        view_replace(cluster, NULL, 0); /* to the others, this is a new host */
        cluster->lease_end_ns = 0;
        cluster->version = news->version;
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
    if (news->bytes) {
        complain(cluster->trouble, "%s", news->data);
        return;
    }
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

static void hear_refused(Cluster *cluster, const News *news) {
    if (!news->number) {
        snprintf(cluster->drain_refusal, sizeof cluster->drain_refusal, "%s", news->data);
        cluster->draining = cluster->drain.wanted = false;
        return;
    }
    LIST_EACH(link, &cluster->errands) {
        Errand *errand = LIST_MEMBER(link, Errand, link);
        if (errand->ticket == news->number)
            ll_set_error(&errand->error, LL_SYSTEM, 0, "the keys may not have been removed: %s", news->data);
    }
}

void cluster_hear(Cluster *cluster, const News *news) {
    switch (news->kind) {
    case NEWS_MEMBERS: hear_members(cluster, news); break;
    case NEWS_MEMBER: hear_member(cluster, news); break;
    case NEWS_LEASE: hear_lease(cluster, news); break;
    case NEWS_WRITTEN: hear_written(cluster, news); break;
    case NEWS_REFUSED: hear_refused(cluster, news); break;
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
        for (Link *link; (link = list_take(&cluster->dirty));)
            conversation_advance(LIST_MEMBER(link, Conversation, dirty), 0);
    }
    removals_save_bookmark(cluster);
    conversations_free_closed(cluster);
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
    figures[HOST_USED_BYTES] = cache_used_bytes(cache);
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
                           cluster->version,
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
