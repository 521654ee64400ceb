/* Joining a cluster, and leaving it. */
#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/error.h"
#include "store/cluster/directory/removals.h"
#include "store/cluster/directory/updates.h"
#include "store/cluster/directory/view.h"
#include "store/cluster/peers/connection.h"
#include "store/cluster/tasks/maintenance.h"
#include "store/cluster/tasks/task.h"

enum { EXPIRY_SLACK_MS = 2000 }; /* for etcd to notice a lapsed lease, and the directory to be rebuilt */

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
    cluster->retry_window_ns = (options->host_timeout_s * 1000 + EXPIRY_SLACK_MS) * MILLISECOND_NS;
    cluster->id_salt = service->cache.instance;
    cluster->self = (Member){(unsigned)options->rank, 0, LEAST_PEER_PROTOCOL, MOST_PEER_PROTOCOL};
    for (unsigned partition = 0; partition < PARTITIONS; partition++)
        cluster->owners[partition] = cluster->announced_owners[partition] = NO_HOST;
    Link *lists[] = {&cluster->recent_removals, &cluster->connections, &cluster->dirty, &cluster->closed,
                     &cluster->tasks};
    for (size_t index = 0; index < sizeof lists / sizeof *lists; index++) list_init(lists[index]);
    cluster->listener = -1;
    cluster->epoll = epoll_create1(EPOLL_CLOEXEC);
    cluster->event_fd = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
    LL_TRY(workers_start(&cluster->workers, error));
    if (!watch_input(cluster, cluster->event_fd, &cluster->event_fd) ||
        !watch_input(cluster, cluster->workers.done_fd, &cluster->workers))
        return ll_fail_errno(error, errno, "cannot wait for other hosts");
    if (options->peer_tls.cert) LL_TRY(tls_open(&options->peer_tls, &cluster->tls, error));
    LL_TRY(open_listener(cluster, error));
    LL_TRY(removals_open(cluster, error));
    service->cache.observer = cluster;
    service->cache.withdraw = updates_withdraw;
    service->cache.lend = maintenance_lend;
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
        status = membership_start(&cluster->options, &cluster->self, cluster->position, cluster->event_fd,
                                  &cluster->membership, error);
    if (status == LL_OK) status = await_membership(cluster, stop_fd, error);
    if (status != LL_OK && cluster) cluster_leave(cluster);
    return status;
}

void cluster_leave(Cluster *cluster) {
    cluster->cache->withdraw = NULL;
    cluster->cache->lend = NULL;
    view_replace(cluster, NULL, 0);
    LIST_EACH(link, &cluster->connections) connection_close(LIST_MEMBER(link, PeerConnection, link), NULL);
    membership_stop(cluster->membership);
    workers_stop(&cluster->workers);
    connections_free_closed(cluster);
    tasks_destroy(cluster);
    if (cluster->draining) cluster->service->undrained = cluster->cache->stored.count;
    removals_close(cluster);
    directory_clear(&cluster->directory);
    SSL_CTX_free(cluster->tls);
    int fds[] = {cluster->listener, cluster->event_fd, cluster->epoll};
    for (size_t index = 0; index < sizeof fds / sizeof *fds; index++)
        if (fds[index] >= 0) close(fds[index]);
    cluster->service->cluster = NULL;
    free(cluster);
}
