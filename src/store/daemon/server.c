#include "store/daemon/server.h"

#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/error.h"
#include "store/cluster/cluster.h"
#include "store/daemon/dispatch.h"
#include "store/engine/system/process.h"

enum { MAX_EVENTS = 64, READ_BYTES = 64 << 10, EXPIRY_PAUSE_NS = 10000000, ACCEPT_PAUSE_NS = 100000000 };

typedef struct Server Server;

/* A descriptor in the loop. */
typedef struct Source {
    int fd;
    void (*ready)(Server *server, struct Source *source, uint32_t events);
} Source;

typedef struct {
    Source source; /* its socket; later perhaps its process */
    Link link, waiting;
    Session session;
    size_t sent;
    uint32_t events;
    pid_t pid;
    int process_fd;
} Connection;

struct Server {
    ServerOptions options;
    Service *service;
    int epoll;
    int spare_fd; /* given up for a moment, to tell a client that there are no more */
    Source listener, stop, disk, web, cluster;
    Link connections, waiting, dying;
    uint64_t idle_since_ns, accept_again_ns;
};

static bool watch(const Server *server, int change, Source *source, uint32_t events) {
    return !epoll_ctl(server->epoll, change, source->fd, &(struct epoll_event){events, {.ptr = source}});
}

static void forget(Server *server, Source *source, uint32_t events) {
    (void)server, (void)events;
    Connection *connection = (Connection *)source;
    session_end(&connection->session, false);
    if (connection->process_fd >= 0) close(connection->process_fd);
    list_remove(&connection->link);
    free(connection);
}

/* A dying process closes its socket before its GPU is told to stop, so space that a GPU may be filling is given to
 * nobody else until the process has gone altogether. */
static void hang_up(Server *server, Connection *connection) {
    close(connection->source.fd);
    list_remove(&connection->waiting);
    list_remove(&connection->link);
    if (connection->session.client) server->idle_since_ns = monotonic_ns();
    connection->source = (Source){connection->process_fd, forget};
    if (session_end(&connection->session, connection->session.gpu_writes && connection->process_fd >= 0) &&
        watch(server, EPOLL_CTL_ADD, &connection->source, EPOLLIN))
        list_append(&server->dying, &connection->link);
    else
        forget(server, &connection->source, 0);
}

static ssize_t send_with(int fd, char *data, size_t bytes, int passed_fd) {
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof passed_fd)] = {0};
    struct msghdr message = {.msg_iov = &(struct iovec){data, bytes}, .msg_iovlen = 1};
    if (passed_fd >= 0) {
        message.msg_control = control;
        message.msg_controllen = sizeof control;
        struct cmsghdr *header = (struct cmsghdr *)control;
        *header =
            (struct cmsghdr){.cmsg_len = CMSG_LEN(sizeof passed_fd), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
        memcpy(CMSG_DATA(header), &passed_fd, sizeof passed_fd);
    }
    return sendmsg(fd, &message, MSG_NOSIGNAL);
}

/* Says whether all of the output has gone. */
static bool flush(const Server *server, Connection *connection) {
    Session *session = &connection->session;
    ssize_t sent =
        send_with(connection->source.fd, session->output.data + connection->sent,
                  session->output.bytes - connection->sent, session->owed_pool ? server->service->cache.pool_fd : -1);
    if (sent < 0 && errno == EAGAIN) return false;
    session->owed_pool = false;
    /* A client that cannot be answered may have requests queued still, and its holds last until it hangs up. */
    if (sent < 0)
        shutdown(connection->source.fd, SHUT_WR);
    else if ((connection->sent += (size_t)sent) < session->output.bytes)
        return false;
    store_buffer_clear(&session->output);
    connection->sent = 0;
    return true;
}

/* Nothing more is read from a client that is waiting or has not taken its reply, which bounds what it can cost. */
static void advance(Server *server, Connection *connection) {
    Session *session = &connection->session;
    for (bool flushed = true; flushed;) {
        session_advance(session);
        flushed = session->output.bytes && flush(server, connection);
        session_follow_up(session);
    }
    if (session->refused && !session->output.bytes) shutdown(connection->source.fd, SHUT_WR);
    if (session->gpu_writes && connection->process_fd < 0 &&
        (connection->process_fd = (int)syscall(SYS_pidfd_open, connection->pid, 0)) < 0)
        process_lacks_descriptors(errno, NULL);
    if (!session->waiting)
        list_remove(&connection->waiting);
    else if (list_empty(&connection->waiting))
        list_append(&server->waiting, &connection->waiting);
    uint32_t events = session->waiting ? 0 : session->output.bytes ? EPOLLOUT : EPOLLIN;
    if (events != connection->events && watch(server, EPOLL_CTL_MOD, &connection->source, events))
        connection->events = events;
}

static void on_connection(Server *server, Source *source, uint32_t events) {
    Connection *connection = (Connection *)source;
    StoreBuffer *input = &connection->session.input;
    if (connection->session.waiting) {
        if (events & (EPOLLHUP | EPOLLERR)) hang_up(server, connection);
        return;
    }
    if (!connection->session.output.bytes) {
        char discarded[256];
        connection->session.refused |= !store_buffer_reserve(input, READ_BYTES);
        bool keeps = !connection->session.refused;
        ssize_t bytes = recv(source->fd, keeps ? input->data + input->bytes : discarded,
                             keeps ? input->capacity - input->bytes - 1 : sizeof discarded, 0);
        if (!bytes || (bytes < 0 && errno != EAGAIN)) {
            hang_up(server, connection);
            return;
        }
        if (keeps && bytes > 0) input->bytes += (size_t)bytes;
    }
    advance(server, connection);
}

static void send_reply(int fd, ll_status status, const char *message) {
    StoreReply reply = {(uint32_t)strlen(message), status};
    struct iovec parts[] = {{&reply, sizeof reply}, {(char *)message, reply.body_bytes}};
    sendmsg(fd, &(struct msghdr){.msg_iov = parts, .msg_iovlen = 2}, MSG_NOSIGNAL);
}

/* A job that has ended must be seen out before the next is let in, or the two would seem to overlap. */
static bool job_is_leaving(const Server *server) {
    if (!server->service->donor_count && !server->service->guest_count) return false;
    LIST_EACH(link, &server->connections) {
        const Connection *connection = LIST_MEMBER(link, Connection, link);
        const Client *client = connection->session.client;
        if (client && client->role != LL_STORE_USER && poll(&(struct pollfd){.fd = connection->source.fd}, 1, 0) > 0)
            return true;
    }
    return false;
}

/* Says whether it took a client off the queue. */
static bool turn_away(Server *server, const ll_error *reason) {
    if (server->spare_fd >= 0) close(server->spare_fd);
    int fd = accept4(server->listener.fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (fd >= 0) {
        send_reply(fd, reason->status, reason->message);
        close(fd);
    }
    server->spare_fd = eventfd(0, EFD_CLOEXEC);
    return fd >= 0;
}

static void on_listener(Server *server, Source *source, uint32_t events) {
    (void)events;
    if (job_is_leaving(server)) return;
    int fd = accept4(source->fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
    ll_error reason;
    if (fd < 0 && errno != EAGAIN && errno != ECONNABORTED &&
        !(process_lacks_descriptors(errno, &reason) && turn_away(server, &reason))) {
        watch(server, EPOLL_CTL_MOD, source, 0); /* trying again at once would spin */
        server->accept_again_ns = monotonic_ns() + ACCEPT_PAUSE_NS;
    }
    if (fd < 0) return;
    if (server->spare_fd < 0) server->spare_fd = eventfd(0, EFD_CLOEXEC); /* another thread had taken its place */
    struct ucred peer;
    bool admitted = listener_admits(server->options.listener, fd, &peer);
    Connection *connection = admitted ? malloc(sizeof *connection) : NULL;
    if (connection) {
        *connection = (Connection){{fd, on_connection},
                                   .session = {server->service, peer.uid == geteuid()},
                                   .events = EPOLLIN,
                                   .pid = peer.pid,
                                   .process_fd = -1};
        list_init(&connection->waiting);
        if (watch(server, EPOLL_CTL_ADD, &connection->source, EPOLLIN)) {
            list_append(&server->connections, &connection->link);
            return;
        }
    }
    if (admitted)
        send_reply(fd, LL_NO_MEMORY, "the daemon is out of memory");
    else
        send_reply(fd, LL_DENIED, "this store admits only its owner, and the group that --group names");
    free(connection);
    close(fd);
}

static bool asked_to_stop(void *context) {
    char taken[128]; /* what a signalfd gives at a time */
    return read(((Server *)context)->stop.fd, taken, sizeof taken) >= 0;
}

static void on_stop(Server *server, Source *source, uint32_t events) {
    (void)source, (void)events;
    server->service->stopping |= asked_to_stop(server);
}

static void advance_waiting(Server *server) {
    LIST_EACH(link, &server->waiting) advance(server, LIST_MEMBER(link, Connection, waiting));
}

static void on_disk(Server *server, Source *source, uint32_t events) {
    (void)source, (void)events;
    workers_collect(&server->service->cache.disk->workers);
    if (server->service->cluster) cluster_note_disk_job(server->service->cluster);
    advance_waiting(server);
}

static void on_cluster(Server *server, Source *source, uint32_t events) {
    (void)source, (void)events;
    cluster_listen(server->service->cluster);
}

static void on_web(Server *server, Source *source, uint32_t events) {
    (void)source, (void)events;
    process_lacks_descriptors(process_try_descriptor(), NULL);
    web_run(server->options.web);
}

static void expire_leases(Server *server, uint64_t now_ns) {
    Service *service = server->service;
    service->next_expiry_ns = UINT64_MAX;
    LIST_EACH(link, &server->connections) {
        holds_expire(&LIST_MEMBER(link, Connection, link)->session.holds, service, now_ns);
    }
    if (service->next_expiry_ns < now_ns + EXPIRY_PAUSE_NS) service->next_expiry_ns = now_ns + EXPIRY_PAUSE_NS;
}

/* Does what is due, and gives the milliseconds until more is, or -1. */
static int run_timers(Server *server) {
    Service *service = server->service;
    uint64_t due_ns = UINT64_MAX;
    while (service->cluster && cluster_work(service->cluster, &due_ns)) advance_waiting(server);
    uint64_t now_ns = monotonic_ns();
    if (now_ns >= service->next_expiry_ns) expire_leases(server, now_ns);
    if (now_ns >= server->accept_again_ns && watch(server, EPOLL_CTL_MOD, &server->listener, EPOLLIN))
        server->accept_again_ns = UINT64_MAX;
    if (service->next_expiry_ns < due_ns) due_ns = service->next_expiry_ns;
    if (server->accept_again_ns < due_ns) due_ns = server->accept_again_ns;
    if (server->options.idle_ns && !service->client_count) {
        uint64_t exit_ns = server->idle_since_ns + server->options.idle_ns;
        service->stopping |= now_ns >= exit_ns;
        if (exit_ns < due_ns) due_ns = exit_ns;
    }
    uint64_t wait_ms = due_ns > now_ns ? (due_ns - now_ns) / 1000000 + 1 : 0;
    int timeout_ms = wait_ms > INT32_MAX ? -1 : (int)wait_ms;
    if (!server->options.web) return timeout_ms;
    if (!web_timeout_ms(server->options.web)) web_run(server->options.web);
    int web_ms = web_timeout_ms(server->options.web);
    return web_ms >= 0 && (timeout_ms < 0 || web_ms < timeout_ms) ? web_ms : timeout_ms;
}

static ll_status serve(Server *server, ll_error *error) {
    if (server->epoll < 0) return ll_fail_errno(error, errno, "cannot wait for clients");
    Source *fixed[] = {&server->listener, &server->stop, &server->disk, &server->web, &server->cluster};
    for (size_t index = 0; index < sizeof fixed / sizeof *fixed; index++)
        if (fixed[index]->fd >= 0 && !watch(server, EPOLL_CTL_ADD, fixed[index], EPOLLIN))
            return ll_fail_errno(error, errno, "cannot wait for clients");
    for (int timeout_ms = run_timers(server); !server->service->stopping; timeout_ms = run_timers(server)) {
        struct epoll_event events[MAX_EVENTS];
        int count = epoll_wait(server->epoll, events, MAX_EVENTS, timeout_ms);
        if (count < 0 && errno != EINTR) return ll_fail_errno(error, errno, "cannot wait for clients");
        for (int index = 0; index < count; index++) { /* a handler frees no source but its own */
            Source *source = events[index].data.ptr;
            source->ready(server, source, events[index].events);
        }
    }
    return LL_OK;
}

/* No space is handed out after this, so clients that are still copying can do no harm. */
static ll_status shut_down(Server *server, ll_error *error) {
    listener_stop(server->options.listener);
    if (server->options.web) web_stop(server->options.web);
    Link stoppers;
    list_init(&stoppers);
    LIST_EACH(link, &server->connections) {
        Connection *connection = LIST_MEMBER(link, Connection, link);
        StoreOp op = connection->session.request.header.op;
        if (connection->session.waiting && (op == STORE_STOP || op == STORE_DRAIN)) {
            session_end(&connection->session, false);
            list_remove(link);
            list_append(&stoppers, link);
        } else {
            hang_up(server, connection);
        }
    }
    LIST_EACH(link, &server->dying) forget(server, &LIST_MEMBER(link, Connection, link)->source, 0);
    if (server->service->cluster) cluster_leave(server->service->cluster);
    char shortfall[96] = "";
    if (server->service->undrained)
        snprintf(shortfall, sizeof shortfall, "the store has stopped, but no other host took %zu of its values",
                 server->service->undrained);
    ll_error unsaved;
    ll_status status = service_save(server->service, asked_to_stop, server, &unsaved);
    service_close(server->service);
    listener_close(server->options.listener);
    LIST_EACH(link, &stoppers) {
        Connection *connection = LIST_MEMBER(link, Connection, link);
        bool fell_short = *shortfall && connection->session.request.header.op == STORE_DRAIN;
        if (status != LL_OK)
            send_reply(connection->source.fd, status, unsaved.message);
        else
            send_reply(connection->source.fd, fell_short ? LL_NO_MEMORY : LL_OK, fell_short ? shortfall : "");
        hang_up(server, connection);
    }
    if (status != LL_OK && error) *error = unsaved;
    return status;
}

ll_status server_run(const ServerOptions *options, ll_error *error) {
    const Disk *disk = options->service->cache.disk;
    Server server = {
        .options = *options,
        .service = options->service,
        .epoll = epoll_create1(EPOLL_CLOEXEC),
        .spare_fd = eventfd(0, EFD_CLOEXEC),
        .listener = {options->listener->fd, on_listener},
        .stop = {options->stop_fd, on_stop},
        .disk = {disk ? disk->workers.done_fd : -1, on_disk},
        .web = {options->web ? web_fd(options->web) : -1, on_web},
        .cluster = {options->service->cluster ? cluster_fd(options->service->cluster) : -1, on_cluster},
        .idle_since_ns = monotonic_ns(),
        .accept_again_ns = UINT64_MAX,
    };
    list_init(&server.connections);
    list_init(&server.waiting);
    list_init(&server.dying);
    ll_status status = serve(&server, error);
    ll_status saved = shut_down(&server, status == LL_OK ? error : NULL);
    if (server.epoll >= 0) close(server.epoll);
    if (server.spare_fd >= 0) close(server.spare_fd);
    return status == LL_OK ? saved : status;
}
