/* Rank 0 hands the group's memory to the others over an abstract Unix socket, which leaves no file behind.
 * Anyone can reach such a socket, so each side checks the other's user. */
#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/clock.h"
#include "collective/wait.h"

enum { RETRY_MS = 2 };

typedef struct {
    int32_t protocol, rank, size;
} Greeting;

typedef struct {
    ll_group *group;
    struct sockaddr_un address;
    socklen_t address_bytes;
    RankSet missing;
    Patience patience;
    ll_error *error;
} Meeting;

typedef union {
    struct cmsghdr header;
    char bytes[CMSG_SPACE(sizeof(int))];
} FileEnvelope;

static RankSet missing_ranks(ll_group *group, void *meeting) { return (void)group, ((Meeting *)meeting)->missing; }

static ll_status keep_waiting(Meeting *meeting) {
    Wait wait = {never_ready, missing_ranks, meeting, all_ranks(meeting->group), .activity = call_name(CALL_JOIN)};
    return wait_check_patience(meeting->group, &wait, &meeting->patience, meeting->error);
}

static ll_status await_input(Meeting *meeting, int socket) {
    struct pollfd watched = {.fd = socket, .events = POLLIN};
    for (int ready = 0; (ready = poll(&watched, 1, NAP_MS)) <= 0;) {
        if (ready < 0 && errno != EINTR) return ll_fail_errno(meeting->error, errno, "cannot wait for the other ranks");
        LL_TRY(keep_waiting(meeting));
    }
    return LL_OK;
}

/* A peer that has gone is no error here: it shows in the next receive, which can name it. */
static ll_status check_sent(const Meeting *meeting, ssize_t sent, const char *what) {
    if (sent >= 0 || errno == EPIPE || errno == ECONNRESET) return LL_OK;
    return ll_fail_errno(meeting->error, errno, "cannot send %s", what);
}

static int open_socket(void) { return socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0); }

static bool is_same_user(int socket) {
    struct ucred peer;
    socklen_t bytes = sizeof peer;
    return getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &bytes) == 0 && peer.uid == geteuid();
}

/* The verdict on a greeting, and with a good one the memory. */
static ll_status send_verdict(const Meeting *meeting, int socket, ll_error *verdict, int file) {
    FileEnvelope envelope = {.bytes = {0}};
    struct iovec body = {verdict, sizeof *verdict};
    struct msghdr message = {.msg_iov = &body, .msg_iovlen = 1};
    if (verdict->status == LL_OK) {
        envelope.header.cmsg_len = CMSG_LEN(sizeof file);
        envelope.header.cmsg_level = SOL_SOCKET;
        envelope.header.cmsg_type = SCM_RIGHTS;
        memcpy(CMSG_DATA(&envelope.header), &file, sizeof file);
        message.msg_control = &envelope;
        message.msg_controllen = sizeof envelope;
    }
    return check_sent(meeting, sendmsg(socket, &message, MSG_NOSIGNAL), "the group's memory");
}

static ll_status receive_verdict(Meeting *meeting, int socket, int *file) {
    LL_TRY(await_input(meeting, socket));
    ll_error verdict;
    FileEnvelope envelope;
    struct iovec body = {&verdict, sizeof verdict};
    struct msghdr message = {
        .msg_iov = &body, .msg_iovlen = 1, .msg_control = &envelope, .msg_controllen = sizeof envelope};
    if (recvmsg(socket, &message, MSG_CMSG_CLOEXEC) != sizeof verdict)
        return ll_fail(meeting->error, LL_PEER_LOST, "rank %d died or gave up while the group was joining",
                       meeting->group->labels[0]);
    if (verdict.status != LL_OK) return ll_fail(meeting->error, verdict.status, "%s", verdict.message);
    if (!CMSG_FIRSTHDR(&message))
        return ll_fail(meeting->error, LL_SYSTEM, "cannot receive the group's memory: too many open files");
    memcpy(file, CMSG_DATA(&envelope.header), sizeof *file);
    return LL_OK;
}

static ll_status judge(const Meeting *meeting, Greeting greeting, ll_error *verdict) {
    ll_group *group = meeting->group;
    if (greeting.protocol != GROUP_PROTOCOL)
        return group_fail(group, verdict, LL_INVALID, "ranks disagree: rank 0 speaks protocol %d and rank %d speaks %d",
                          GROUP_PROTOCOL, greeting.rank, greeting.protocol);
    if (greeting.size != group->size || greeting.rank < 0 || greeting.rank >= group->size)
        return group_fail(group, verdict, LL_INVALID, "ranks disagree: rank 0 expects %d ranks and rank %d expects %d",
                          group->size, greeting.rank, greeting.size);
    if (!(meeting->missing & rank_bit(greeting.rank)))
        return group_fail(group, verdict, LL_INVALID, "rank %d joined twice", group->labels[greeting.rank]);
    return LL_OK;
}

static ll_status admit(Meeting *meeting, int guest, int file) {
    ll_group *group = meeting->group;
    Greeting greeting;
    LL_TRY(await_input(meeting, guest));
    if (recv(guest, &greeting, sizeof greeting, 0) != sizeof greeting) return LL_OK; /* not a rank, or a dead one */
    ll_error verdict = {0};
    ll_status status = judge(meeting, greeting, &verdict);
    LL_TRY(send_verdict(meeting, guest, &verdict, file));
    if (status != LL_OK) return ll_fail(meeting->error, status, "%s", verdict.message);

    /* The guest answers once it is present. Until then only the socket can tell of its death. */
    char answer = 0;
    LL_TRY(await_input(meeting, guest));
    if (recv(guest, &answer, 1, 0) != 1)
        return group_fail(group, meeting->error, LL_PEER_LOST, "rank %d died or gave up while the group was joining",
                          group->labels[greeting.rank]);
    meeting->missing &= ~rank_bit(greeting.rank);
    return LL_OK;
}

static ll_status admit_all(Meeting *meeting, int door, int file) {
    if (bind(door, (struct sockaddr *)&meeting->address, meeting->address_bytes) || listen(door, LL_MAX_RANKS)) {
        if (errno != EADDRINUSE) return ll_fail_errno(meeting->error, errno, "cannot listen for the other ranks");
        return ll_fail(meeting->error, LL_EXISTS, "another rank 0 is already gathering %s",
                       meeting->address.sun_path + 1);
    }
    while (meeting->missing) {
        LL_TRY(await_input(meeting, door));
        int guest = accept4(door, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
        if (guest < 0 && errno != EAGAIN && errno != ECONNABORTED && errno != EINTR)
            return ll_fail_errno(meeting->error, errno, "cannot accept a rank");
        if (guest < 0) continue;
        ll_status status = is_same_user(guest) ? admit(meeting, guest, file) : keep_waiting(meeting);
        close(guest);
        LL_TRY(status);
    }
    return LL_OK;
}

static ll_status host(Meeting *meeting, int door) {
    int file = -1;
    LL_TRY(group_create_memory(meeting->group, &file, meeting->error));
    ll_status status = group_enter(meeting->group, file, meeting->error);
    if (status == LL_OK && meeting->missing) status = admit_all(meeting, door, file);
    close(file);
    return status;
}

static ll_status visit(Meeting *meeting, int socket) {
    ll_group *group = meeting->group;
    while (connect(socket, (struct sockaddr *)&meeting->address, meeting->address_bytes)) {
        if (errno != ECONNREFUSED && errno != ENOENT && errno != EAGAIN && errno != EINTR)
            return ll_fail_errno(meeting->error, errno, "cannot reach rank %d", group->labels[0]);
        poll(NULL, 0, RETRY_MS);
        LL_TRY(keep_waiting(meeting));
    }
    if (!is_same_user(socket))
        return ll_fail(meeting->error, LL_DENIED, "%s belongs to another user", meeting->address.sun_path + 1);
    Greeting greeting = {GROUP_PROTOCOL, group->rank, group->size};
    LL_TRY(check_sent(meeting, send(socket, &greeting, sizeof greeting, MSG_NOSIGNAL), "a greeting"));
    int file = -1;
    LL_TRY(receive_verdict(meeting, socket, &file));
    ll_status status = group_enter(group, file, meeting->error);
    close(file);
    return status == LL_OK ? check_sent(meeting, send(socket, "", 1, MSG_NOSIGNAL), "an answer") : status;
}

ll_status group_rendezvous(ll_group *group, const char *name, ll_error *error) {
    Meeting meeting = {.group = group,
                       .address.sun_family = AF_UNIX,
                       .missing = group->rank == 0 ? all_ranks(group) & ~rank_bit(0) : rank_bit(0),
                       .patience.looked_ns = monotonic_ns(),
                       .error = error};
    int length = snprintf(meeting.address.sun_path + 1, sizeof meeting.address.sun_path - 1, "lowland-group/%s", name);
    meeting.address_bytes = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + (size_t)length);
    int socket = open_socket();
    if (socket < 0) return ll_fail_errno(error, errno, "cannot open a socket");
    ll_status status = group->rank == 0 ? host(&meeting, socket) : visit(&meeting, socket);
    close(socket);
    return status;
}
