#include "store/protocol/socket.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/error.h"

static ll_status make_private_folder(char folder[PATH_MAX], ll_error *error) {
    const char *temporary = getenv("TMPDIR");
    snprintf(folder, PATH_MAX, "%s/lowland-store-%u", temporary && *temporary == '/' ? temporary : "/tmp", geteuid());
    struct stat found;
    if ((mkdir(folder, 0700) < 0 && errno != EEXIST) || lstat(folder, &found) < 0)
        return ll_fail_errno(error, errno, "cannot make the store's folder %s", folder);
    /* Anyone can make this name first, and would then be handed our values. */
    if (!S_ISDIR(found.st_mode) || found.st_uid != geteuid() || (found.st_mode & (S_IWGRP | S_IWOTH)))
        return ll_fail(error, LL_DENIED, "%s is not a folder of this user's alone; remove it, or set TMPDIR", folder);
    return LL_OK;
}

ll_status store_socket_choose(const char *path, StoreSocket *chosen, ll_error *error) {
    if (!path || !*path) path = getenv("LOWLAND_STORE");
    chosen->is_default = !path || !*path;
    char folder[PATH_MAX] = "";
    if (chosen->is_default) {
        LL_TRY(make_private_folder(folder, error));
        path = "socket";
    } else if (*path != '/' && !getcwd(folder, sizeof folder)) {
        return ll_fail_errno(error, errno, "cannot find the current folder");
    }
    if (snprintf(chosen->path, sizeof chosen->path, "%s%s%s", folder, *folder ? "/" : "", path) >= PATH_MAX)
        return ll_fail(error, LL_INVALID, "the socket's path is too long");
    return LL_OK;
}

static int attach(int fd, const char *path, bool binding) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    const int room = sizeof address.sun_path;
    int folder = -1, length = snprintf(address.sun_path, room, "%s", path);
    const char *name = strrchr(path, '/');
    if (length >= room && name) { /* an address holds 107 bytes, so go through a descriptor of the folder */
        char folder_path[PATH_MAX];
        snprintf(folder_path, sizeof folder_path, "%.*s/", (int)(name - path), path);
        if ((folder = open(folder_path, O_PATH | O_DIRECTORY | O_CLOEXEC)) < 0) return errno;
        length = snprintf(address.sun_path, room, "/proc/self/fd/%d%s", folder, name);
    }
    int failure = length >= room ? ENAMETOOLONG : EINTR;
    while (failure == EINTR) {
        const struct sockaddr *generic = (const struct sockaddr *)&address;
        failure = (binding ? bind(fd, generic, sizeof address) : connect(fd, generic, sizeof address)) < 0 ? errno : 0;
    }
    if (folder >= 0) close(folder);
    return failure;
}

int store_socket_bind(int fd, const char *path) { return attach(fd, path, true); }
int store_socket_connect(int fd, const char *path) { return attach(fd, path, false); }
