/* The cluster's turn in the daemon's loop, and what it reports. */
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>

#include "base/clock.h"
#include "base/error.h"
#include "store/cluster/directory/removals.h"
#include "store/cluster/directory/updates.h"
#include "store/cluster/directory/view.h"
#include "store/cluster/peers/answers.h"
#include "store/cluster/peers/connection.h"
#include "store/cluster/peers/peers.h"
#include "store/cluster/tasks/maintenance.h"
#include "store/cluster/tasks/task.h"

enum { MAX_EVENTS = 64 };

void note_trouble(char trouble[TROUBLE_BYTES], const char *format, ...) {
    char message[TROUBLE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    if (!*trouble) fprintf(stderr, "lowland store: %s\n", message);
    memcpy(trouble, message, sizeof message);
}

static void on_members(Cluster *cluster, const Event *event) {
    if (event->self.incarnation != cluster->self.incarnation || event->position.identity != cluster->owed.identity) {
        view_replace(cluster, NULL, 0); /* to the others, this is a new host */
        cluster->lease_end_ns = 0;
        cluster->owed = event->position;
        cluster->bookmark_stale |= cluster->position.identity != 0;
    }
    cluster->self = event->self;
    cluster->epoch = event->revision;
    view_replace(cluster, (const Member *)event->data, event->bytes / sizeof(Member));
}

static void on_member(Cluster *cluster, const Event *event) {
    cluster->epoch = event->revision;
    if (!cluster->self.incarnation) return;
    if (event->self.rank != cluster->self.rank || event->self.incarnation == cluster->self.incarnation) {
        view_update(cluster, &event->self);
        return;
    }
    note_trouble(cluster->trouble, "this host's membership has lapsed");
    view_replace(cluster, NULL, 0);
    cluster->self.incarnation = 0;
}

static void on_lease(Cluster *cluster, const Event *event) {
    cluster->lease_end_ns = event->number;
    if (event->bytes) {
        note_trouble(cluster->trouble, "%s", event->data);
        return;
    }
    if (*cluster->trouble && cluster_serves(cluster)) fprintf(stderr, "lowland store: in touch with etcd\n");
    *cluster->trouble = '\0';
}

static void on_written(Cluster *cluster, const Event *event) {
    LIST_EACH(link, &cluster->tasks) {
        Task *task = LIST_MEMBER(link, Task, link);
        if (task->ticket != event->number) continue;
        task->ticket = 0;
        task->removals = event->position.removals;
    }
}

static void on_refused(Cluster *cluster, const Event *event) {
    if (!event->number) {
        snprintf(cluster->drain_refusal, sizeof cluster->drain_refusal, "%s", event->data);
        cluster->draining = cluster->drain.wanted = false;
        return;
    }
    LIST_EACH(link, &cluster->tasks) {
        Task *task = LIST_MEMBER(link, Task, link);
        if (task->ticket == event->number)
            ll_set_error(&task->error, LL_SYSTEM, 0, "the keys may not have been removed: %s", event->data);
    }
}

void cluster_handle_event(Cluster *cluster, const Event *event) {
    switch (event->kind) {
    case EVENT_MEMBERS: on_members(cluster, event); break;
    case EVENT_MEMBER: on_member(cluster, event); break;
    case EVENT_LEASE: on_lease(cluster, event); break;
    case EVENT_WRITTEN: on_written(cluster, event); break;
    case EVENT_REFUSED: on_refused(cluster, event); break;
    case EVENT_TROUBLE:
        if (cluster->joined)
            note_trouble(cluster->trouble, "%s", event->data);
        else /* a failure to join is reported once, at the end */
            snprintf(cluster->trouble, sizeof cluster->trouble, "%s", event->data);
        cluster->failed |= event->number && !cluster->joined;
        break;
    default:
        removals_handle_event(cluster, event);
        LIST_EACH(link, &cluster->connections) {
            if (LIST_MEMBER(link, PeerConnection, link)->deferred)
                connection_wake(LIST_MEMBER(link, PeerConnection, link));
        }
    }
}

static void read_events(Cluster *cluster) {
    eventfd_read(cluster->event_fd, &(eventfd_t){0});
    bool served = cluster_serves(cluster);
    for (Event *event; (event = membership_take(cluster->membership)); free(event))
        cluster_handle_event(cluster, event);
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
        else if (event->data.ptr == &cluster->event_fd)
            read_events(cluster);
        else if (event->data.ptr == &cluster->workers)
            workers_collect(&cluster->workers);
        else /* a closed one is not freed before cluster_work */
            connection_advance(event->data.ptr, event->events);
    }
}

void cluster_note_disk_job(Cluster *cluster) { tasks_wake(cluster); }

static bool is_busy(Cluster *cluster) {
    EACH_PEER(peer, cluster) {
        if (!peer_is_up(peer) && !peer_is_lost(cluster, peer)) return true;
    }
    return !list_empty(&cluster->tasks) || cluster->repair.running || cluster->draining ||
           (cluster->fenced_since_ns && cluster->now_ns < cluster->fenced_since_ns + cluster->retry_window_ns);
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
        updates_refresh(cluster);
        maintenance_run(cluster);
        worked = tasks_run(cluster, ticks) || !list_empty(&cluster->dirty);
        for (Link *link; (link = list_take(&cluster->dirty));)
            connection_advance(LIST_MEMBER(link, PeerConnection, dirty), 0);
    }
    removals_save_bookmark(cluster);
    connections_free_closed(cluster);
    uint64_t soon_ns = cluster->now_ns + BUSY_TICK_MS * MILLISECOND_NS;
    if (cluster->tick_ns > soon_ns && (!list_empty(&cluster->tasks) || cluster->repair.running))
        cluster->tick_ns = soon_ns;
    if (cluster->tick_ns < *due_ns) *due_ns = cluster->tick_ns;
    bool advances = cluster->sessions_may_advance;
    cluster->sessions_may_advance = false;
    return advances;
}

void cluster_gather_stats(Cluster *cluster) {
    const Cache *cache = cluster->cache;
    uint64_t *stats = cluster->stats;
    stats[HOST_KEYS] = cache->stored.count;
    stats[HOST_MEMORY_BYTES] = cache->heap.capacity_bytes;
    stats[HOST_USED_BYTES] = cache_used_bytes(cache);
    stats[HOST_SPARE_BYTES] = maintenance_spare_bytes(cluster);
    stats[HOST_DISK_BYTES] = cache->disk ? cache->disk->capacity_bytes : 0;
    stats[HOST_DISK_USED_BYTES] = cache->disk ? cache->disk->used_bytes : 0;
    stats[HOST_CLIENTS] = cluster->service->client_count;
    stats[HOST_SERVING] = cluster_serves(cluster);
    stats[HOST_DIRECTORY_KEYS] = cluster->directory.count;
    stats[HOST_HITS] = cluster->service->hits;
    stats[HOST_MISSES] = cluster->service->misses;
}

ClusterReport cluster_report(Cluster *cluster) {
    cluster_gather_stats(cluster);
    return (ClusterReport){cluster->options.name,
                           cluster->trouble,
                           cluster->self.rank,
                           cluster->peer_count,
                           (unsigned)cluster->options.replicas,
                           CLUSTER_VERSION,
                           cluster->epoch,
                           cluster->position.removals,
                           cluster_serves(cluster),
                           cluster->draining,
                           cluster->tls};
}

HostReport cluster_report_host(const Cluster *cluster, unsigned index) {
    const Peer *peer = cluster->peers[index];
    return (HostReport){peer->member.rank,     peer->member.address,
                        peer->trouble,         peer_is_up(peer),
                        peer->member.draining, peer->member.rank == cluster->self.rank ? cluster->stats : peer->stats};
}
