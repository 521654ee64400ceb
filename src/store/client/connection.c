#include "store/client/connection.h"

#include <errno.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/error.h"
#include "store/client/interruption.h"
#include "store/protocol/socket.h"

enum { LINGER_MS = 500, CONNECT_PAUSE_US = 1000, SPIN_NS = 100000, MOST_SPIN_FAILURES = 8 };

ll_status store_connection_fail_lost(const StoreConnection *connection, ll_error *error) {
    return ll_fail(error, LL_PEER_LOST, "the store at %s has gone away", connection->options->socket);
}

static ll_status fail_timed_out(const StoreConnection *connection, ll_error *error) {
    return ll_fail(error, LL_TIMED_OUT, "the store at %s did not answer within %g s", connection->options->socket,
                   connection->options->timeout_ms / 1e3);
}

bool store_connection_lost(const StoreConnection *connection) {
    return poll(&(struct pollfd){.fd = connection->fd, .events = POLLRDHUP}, 1, 0) > 0;
}

/* After a send or receive has failed with errno: waits until it is worth another try. */
static ll_status await(StoreConnection *connection, short event, uint64_t *deadline_ns, ll_error *error) {
    if (errno == EPIPE || errno == ECONNRESET) return store_connection_fail_lost(connection, error);
    if (errno != EAGAIN && errno != EINTR)
        return ll_fail_errno(error, errno, "cannot talk to the store at %s", connection->options->socket);
    uint64_t now_ns = monotonic_ns();
    if (!*deadline_ns)
        *deadline_ns = now_ns + connection->options->timeout_ms * UINT64_C(1000000) -
                       (connection->in_cluster ? connection->waited_ns : 0);
    if (now_ns >= *deadline_ns) return fail_timed_out(connection, error);
    uint64_t wait_ms = (*deadline_ns - now_ns) / 1000000 + 1;
    int ready = poll(&(struct pollfd){.fd = connection->fd, .events = event}, 1,
                     wait_ms < STORE_INTERRUPT_MS ? (int)wait_ms : STORE_INTERRUPT_MS);
    connection->waited_ns += monotonic_ns() - now_ns;
    return ready > 0 ? LL_OK : store_check_interrupt(connection->options, error);
}

ll_status store_send(StoreConnection *connection, ll_error *error) {
    const StoreBuffer *request = &connection->request;
    connection->broken = true; /* until it has all gone: closing the connection is what ends its holds otherwise */
    if (request->failed) return ll_fail(error, LL_NO_MEMORY, "out of memory");
    uint64_t deadline_ns = 0;
    for (size_t done = 0; done < request->bytes;) {
        ssize_t sent = send(connection->fd, request->data + done, request->bytes - done, MSG_DONTWAIT | MSG_NOSIGNAL);
        if (sent < 0)
            LL_TRY(await(connection, POLLOUT, &deadline_ns, error));
        else
            done += (size_t)sent;
        connection->cut_short = done && done < request->bytes;
    }
    connection->broken = false;
    return LL_OK;
}

static ssize_t receive_some(int fd, StoreBuffer *reply, int *passed_fd) {
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
    struct iovec room = {reply->data + reply->bytes, reply->capacity - reply->bytes};
    struct msghdr message = {.msg_iov = &room,
                             .msg_iovlen = 1,
                             .msg_control = control,
                             .msg_controllen = passed_fd && *passed_fd < 0 ? CMSG_LEN(sizeof(int)) : 0};
    ssize_t bytes = recvmsg(fd, &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
    const struct cmsghdr *header = bytes > 0 && passed_fd ? CMSG_FIRSTHDR(&message) : NULL;
    if (header && header->cmsg_type == SCM_RIGHTS && header->cmsg_len == CMSG_LEN(sizeof(int)))
        memcpy(passed_fd, CMSG_DATA(header), sizeof *passed_fd);
    return bytes;
}

/* Waking a sleeper costs as much as answering a hundred keys, so watch for the reply for a moment first. That fails
 * when the daemon needs this very core, and each failure in a row doubles the number of calls that go straight to
 * sleep. */
static void spin_for_reply(StoreConnection *connection) {
    if (connection->sleeps_owed) {
        connection->sleeps_owed--;
        return;
    }
    for (uint64_t end_ns = monotonic_ns() + SPIN_NS; monotonic_ns() < end_ns; cpu_relax()) {
        if (!poll(&(struct pollfd){.fd = connection->fd, .events = POLLIN}, 1, 0)) continue;
        connection->spin_failures = 0;
        return;
    }
    connection->sleeps_owed = 1U << connection->spin_failures;
    connection->spin_failures += connection->spin_failures < MOST_SPIN_FAILURES;
}

static ll_status receive(StoreConnection *connection, int *passed_fd, ll_error *error) {
    StoreBuffer *reply = &connection->reply;
    store_buffer_clear(reply);
    connection->broken = true;
    StoreReply header = {0};
    uint64_t deadline_ns = 0;
    while (reply->bytes < sizeof header + header.body_bytes) {
        if (!store_buffer_reserve(reply, sizeof header + header.body_bytes - reply->bytes))
            return ll_fail(error, LL_NO_MEMORY, "out of memory");
        ssize_t bytes = receive_some(connection->fd, reply, passed_fd);
        if (!bytes) return store_connection_fail_lost(connection, error);
        if (bytes < 0)
            LL_TRY(await(connection, POLLIN, &deadline_ns, error));
        else
            reply->bytes += (size_t)bytes;
        if (reply->bytes >= sizeof header) memcpy(&header, reply->data, sizeof header);
        if (header.status > LL_INTERRUPTED)
            return ll_fail(error, LL_INVALID, "%s is not a lowland store", connection->options->socket);
    }
    connection->broken = false;
    if (header.status == LL_OK) return LL_OK;
    return ll_fail(error, (ll_status)header.status, "%.*s", (int)header.body_bytes, reply->data + sizeof header);
}

ll_status store_exchange(StoreConnection *connection, ll_error *error) {
    LL_TRY(store_send(connection, error));
    spin_for_reply(connection);
    return receive(connection, NULL, error);
}

ll_status store_connection_configure(StoreConnection *connection, const ll_store_placement *placement,
                                     ll_error *error) {
    store_request_begin(&connection->request, STORE_CONFIGURE, 0, connection->options->timeout_ms);
    store_request_add(&connection->request, placement->replicas + placement->binding * STORE_BINDING, NULL, 0);
    for (uint32_t index = 0; index < placement->host_count; index++)
        store_request_add(&connection->request, placement->hosts[index], NULL, 0);
    LL_TRY(store_exchange(connection, error));
    connection->placement = *placement;
    return LL_OK;
}

static ll_status reach(StoreConnection *connection, ll_error *error) {
    const char *path = connection->options->socket;
    uint64_t deadline_ns = monotonic_ns() + connection->options->timeout_ms * UINT64_C(1000000);
    int failure;
    while ((failure = store_socket_connect(connection->fd, path)) == EAGAIN) { /* its queue is full */
        if (monotonic_ns() > deadline_ns) return fail_timed_out(connection, error);
        LL_TRY(store_check_interrupt(connection->options, error));
        usleep(CONNECT_PAUSE_US);
    }
    if (failure == ENOENT || failure == ECONNREFUSED)
        return ll_fail(error, LL_NOT_FOUND, "no store is running at %s; `lowland store serve` starts one", path);
    if (failure == EACCES) return ll_fail(error, LL_DENIED, "this user may not use the store at %s", path);
    return failure ? ll_fail_errno(error, failure, "cannot reach the store at %s", path) : LL_OK;
}

ll_status store_connection_greet(StoreConnection *connection, const char *name, ll_store_role role,
                                 StoreWelcome *welcome, int *pool_fd, ll_error *error) {
    LL_TRY(reach(connection, error));
    uint16_t flags = role == LL_STORE_DONOR ? STORE_AS_DONOR : role == LL_STORE_GUEST ? STORE_AS_GUEST : 0;
    store_request_begin(&connection->request, STORE_HELLO, flags, STORE_PROTOCOL_VERSION);
    store_request_add(&connection->request, connection->options->donated_bytes, name, strlen(name));
    ll_status status = store_send(connection, error);
    /* A daemon that turns us away says why and hangs up, perhaps before we have spoken. */
    LL_TRY(status == LL_OK || status == LL_PEER_LOST ? receive(connection, pool_fd, error) : status);
    size_t bytes = connection->reply.bytes - sizeof(StoreReply);
    if (bytes < offsetof(StoreWelcome, in_cluster) || *pool_fd < 0)
        return ll_fail(error, LL_SYSTEM,
                       "the store at %s did not pass its pool; this process may have too many open files",
                       connection->options->socket);
    *welcome = (StoreWelcome){0};
    memcpy(welcome, connection->reply.data + sizeof(StoreReply), bytes < sizeof *welcome ? bytes : sizeof *welcome);
    connection->in_cluster = welcome->in_cluster;
    connection->ends_with_donors = welcome->ends_with_donors;
    return connection->in_cluster ? store_connection_configure(connection, &(ll_store_placement){0}, error) : LL_OK;
}

void store_connection_say_goodbye(StoreConnection *connection, bool linger) {
    if (!connection->pool || connection->cut_short) return;
    send(connection->fd, &(StoreRequest){.op = STORE_GOODBYE}, sizeof(StoreRequest), MSG_DONTWAIT | MSG_NOSIGNAL);
    if (linger && !shutdown(connection->fd, SHUT_WR))
        poll(&(struct pollfd){.fd = connection->fd, .events = POLLRDHUP}, 1, LINGER_MS);
}
