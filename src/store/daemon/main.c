/* lowland-store: the daemon. */
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/error.h"
#include "store/daemon/options.h"
#include "store/daemon/server.h"
#include "store/engine/system/process.h"

/* Returns in the child, with a descriptor to write to once ready. The parent then exits with 0, or with the child's
 * code if that fails first. */
static ll_status detach(int *ready_fd, ll_error *error) {
    /* Holding the starter's pipes or sockets open would keep their other ends waiting for as long as we live. */
    if (syscall(SYS_close_range, 3, ~0U, 0) < 0)
        for (int fd = 3; fd < 4096; fd++) close(fd);
    signal(SIGCHLD, SIG_DFL);
    int ends[2], code = 0;
    pid_t child = pipe2(ends, O_CLOEXEC) < 0 ? -1 : fork();
    if (child < 0) return ll_fail_errno(error, errno, "cannot go into the background");
    close(ends[child ? 1 : 0]);
    if (!child) {
        *ready_fd = ends[1];
        setsid();
        return LL_OK;
    }
    if (read(ends[0], &code, 1) == 1) _exit(EXIT_SUCCESS);
    _exit(waitpid(child, &code, 0) == child && WIFEXITED(code) ? WEXITSTATUS(code) : EXIT_FAILURE);
}

static ll_status report_ready(int ready_fd, ll_error *error) {
    int null = open("/dev/null", O_RDWR);
    for (int fd = STDIN_FILENO; null >= 0 && fd <= STDERR_FILENO; fd++) dup2(null, fd);
    if (null > STDERR_FILENO) close(null);
    bool reported = null >= 0 && !chdir("/") && write(ready_fd, "", 1) == 1;
    close(ready_fd);
    return reported ? LL_OK : ll_fail_errno(error, errno, "cannot go into the background");
}

static void announce(const DaemonOptions *options, Service *service) {
    const Cache *cache = &service->cache;
    double mebibytes = (double)cache->heap.capacity_bytes / (1 << 20);
    printf("lowland: %s of %.4g %s at %s (pid %d)", options->is_private ? "started a private store" : "serving a store",
           mebibytes < 1024 ? mebibytes : mebibytes / 1024, mebibytes < 1024 ? "MiB" : "GiB", service->socket_path,
           getpid());
    ClusterReport cluster = service->cluster ? cluster_report(service->cluster) : (ClusterReport){0};
    if (cluster.name) printf("; host %u of the cluster '%s'", cluster.rank, cluster.name);
    if (cache->disk) printf("; %zu values on disk", cache->disk->record_count);
    if (*service->metrics_url) printf("; metrics at %s", service->metrics_url);
    if (options->idle_ns) printf("; it exits after %g minutes without a client", (double)options->idle_ns / 60e9);
    printf("\n");
    fflush(stdout);
}

static int fail(const ll_error *error, int code) {
    fprintf(stderr, "lowland store: %s\n", error->message);
    return code;
}

int main(int count, char **arguments) {
    static Service service;
    static Listener listener;
    DaemonOptions options;
    ll_error error;
    if (options_parse(count, arguments, &options, &error) != LL_OK) return fail(&error, STORE_EXIT_USAGE);
    if (options.help) return fputs(DAEMON_USAGE, stdout) < 0;

    ServerOptions server = {&service, &listener, .idle_ns = options.idle_ns};
    int ready_fd = -1, code = EXIT_FAILURE;
    if ((options.detach && detach(&ready_fd, &error) != LL_OK) ||
        process_prepare(options.with_parent, &server.stop_fd, &error) != LL_OK)
        return fail(&error, code);
    /* The socket comes first: clients queue on it while a large disk tier is scanned. */
    ll_status status = listener_open(&listener, options.socket, options.group, &error);
    if (status == LL_EXISTS) code = STORE_EXIT_ALREADY_SERVED;
    if (status == LL_OK) status = service_open(&service, &options.cache, &error);
    service.socket_path = listener.socket.path;
    service.lease_ms = options.lease_ms;
    service.shows_keys = options.metrics_keys;
    service.ends_with_donors = options.ends_with_donors;
    service.is_private = options.is_private && !options.cluster.etcd; /* a client could not start its like */
    if (status == LL_OK && options.metrics &&
        (status = web_start(&service, options.metrics, &server.web, &error)) != LL_OK)
        code = STORE_EXIT_NO_METRICS;
    if (status == LL_OK && options.cluster.etcd)
        status = cluster_join(&service, &options.cluster, server.stop_fd, &error);
    if (status == LL_OK) announce(&options, &service);
    if (status == LL_OK && options.detach) status = report_ready(ready_fd, &error);
    if (status == LL_OK) status = server_run(&server, &error);
    listener_close(&listener);
    return status == LL_OK ? EXIT_SUCCESS : fail(&error, code);
}
