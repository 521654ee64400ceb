/* Where a daemon listens. */
#pragma once

#include <limits.h>
#include <stdbool.h>

#include "lowland/error.h"

typedef struct {
    char path[PATH_MAX]; /* absolute */
    bool is_default;
} StoreSocket;

/* `path`, or else $LOWLAND_STORE, or else a socket in a folder of this user's alone, which is made if need be. */
ll_status store_socket_choose(const char *path, StoreSocket *chosen, ll_error *error);

/* bind and connect, for a path of any length. Give 0 or an errno. */
int store_socket_bind(int fd, const char *path);
int store_socket_connect(int fd, const char *path);
