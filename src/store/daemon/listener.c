#include "store/daemon/listener.h"

#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/error.h"
#include "store/engine/system/process.h"

enum { LOCK_TRIES = 1000, LOCK_PAUSE_US = 10000 };

static ll_status find_group(const char *name, gid_t *group, ll_error *error) {
    const struct group *named = getgrnam(name);
    char *end = NULL;
    unsigned long number = strtoul(name, &end, 10);
    if (!named && (end == name || *end || number >= UINT32_MAX))
        return ll_fail(error, LL_INVALID, "there is no group '%s'", name);
    *group = named ? named->gr_gid : (gid_t)number;
    return LL_OK;
}

static ll_status check_unserved(const char *path, ll_error *error) {
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0) return ll_fail_errno(error, errno, "cannot make a socket");
    int failure = store_socket_connect(fd, path);
    close(fd);
    if (failure == ENOENT || failure == ECONNREFUSED) return LL_OK;
    if (failure && failure != EAGAIN) return ll_fail_errno(error, failure, "cannot use %s", path);
    return ll_fail(error, LL_EXISTS, "%s is already being served; `lowland store stop` ends a store", path);
}

/* The lock decides between daemons that start together, and makes a new one wait for one that is leaving. */
static ll_status claim(Listener *listener, ll_error *error) {
    const char *path = listener->socket.path;
    struct stat found;
    if (!lstat(path, &found) && !S_ISSOCK(found.st_mode))
        return ll_fail(error, LL_INVALID, "%s exists and is not a socket", path);
    char lock_path[PATH_MAX + 8];
    snprintf(lock_path, sizeof lock_path, "%s.lock", path);
    if ((listener->lock_fd = open(lock_path, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600)) < 0)
        return ll_fail_errno(error, errno, "cannot create %s", lock_path);
    for (int tries = 0; tries < LOCK_TRIES; tries++) {
        bool locked = !flock(listener->lock_fd, LOCK_EX | LOCK_NB);
        LL_TRY(check_unserved(path, error));
        if (locked)
            return unlink(path) < 0 && errno != ENOENT ? ll_fail_errno(error, errno, "cannot replace %s", path) : LL_OK;
        LL_TRY(process_check_stop(error));
        usleep(LOCK_PAUSE_US);
    }
    return ll_fail(error, LL_TIMED_OUT, "the last store at %s has not exited yet", path);
}

ll_status listener_open(Listener *listener, const char *path, const char *group, ll_error *error) {
    *listener = (Listener){.fd = -1, .lock_fd = -1, .has_group = group};
    if (group) LL_TRY(find_group(group, &listener->group, error));
    LL_TRY(store_socket_choose(path, &listener->socket, error));
    if (group && listener->socket.is_default)
        return ll_fail(error, LL_INVALID, "--group needs --socket, in a folder that the group can enter");
    LL_TRY(claim(listener, error));
    path = listener->socket.path;
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0) return ll_fail_errno(error, errno, "cannot make a socket");
    int failure = store_socket_bind(fd, path);
    if (failure) {
        close(fd);
        return ll_fail_errno(error, failure, "cannot listen on %s", path);
    }
    listener->fd = fd;
    if (group && chown(path, (uid_t)-1, listener->group) < 0)
        return ll_fail_errno(error, errno, "cannot give %s to the group '%s'", path, group);
    if (chmod(path, group ? 0660 : 0600) < 0 || listen(fd, SOMAXCONN) < 0)
        return ll_fail_errno(error, errno, "cannot listen on %s", path);
    return LL_OK;
}

void listener_stop(Listener *listener) {
    if (listener->fd < 0) return;
    unlink(listener->socket.path);
    close(listener->fd);
    listener->fd = -1;
}

void listener_close(Listener *listener) {
    listener_stop(listener);
    if (listener->lock_fd >= 0) close(listener->lock_fd);
    listener->lock_fd = -1;
}

static bool peer_in_group(int fd, gid_t group) {
    static gid_t groups[NGROUPS_MAX];
    socklen_t bytes = sizeof groups;
    if (getsockopt(fd, SOL_SOCKET, SO_PEERGROUPS, groups, &bytes) < 0) return false;
    for (size_t index = 0; index < bytes / sizeof *groups; index++)
        if (groups[index] == group) return true;
    return false;
}

bool listener_admits(const Listener *listener, int fd, struct ucred *peer) {
    if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, peer, &(socklen_t){sizeof *peer}) < 0) return false;
    return peer->uid == geteuid() ||
           (listener->has_group && (peer->gid == listener->group || peer_in_group(fd, listener->group)));
}
