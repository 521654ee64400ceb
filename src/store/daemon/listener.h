/* The daemon's socket, and who may use it. */
#pragma once

#include <sys/socket.h>
#include <sys/types.h>

#include "store/protocol/socket.h"

typedef struct {
    StoreSocket socket;
    int fd, lock_fd;
    bool has_group;
    gid_t group;
} Listener;

/* `path` and `group`, a name or number, may be null. LL_EXISTS if a daemon already serves there. */
ll_status listener_open(Listener *listener, const char *path, const char *group, ll_error *error);
/* Clients are turned away from now on, but no other daemon can take the path until listener_close. */
void listener_stop(Listener *listener);
void listener_close(Listener *listener);

/* The socket's mode says the same, but a mode can be changed, and does not bind root. */
bool listener_admits(const Listener *listener, int fd, struct ucred *peer);
