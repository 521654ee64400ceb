#include "store/client/launch.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/error.h"
#include "store/client/interruption.h"
#include "store/protocol/messages.h"

enum { LEAST_POOL_BYTES = 2 << 20, EXIT_PAUSE_US = 100 };

static int spawn(const ll_store_options *options, const char *program, int output, pid_t *child) {
    char size[24];
    snprintf(size, sizeof size, "%" PRIu64,
             options->donated_bytes < LEAST_POOL_BYTES ? LEAST_POOL_BYTES : options->donated_bytes);
    const char *arguments[] = {
        program, "--private", "--socket", options->socket, options->donated_bytes ? "--memory" : NULL, size, NULL};
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&actions, output, STDERR_FILENO);
    posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    int failure = posix_spawnp(child, program, &actions, NULL, (char **)arguments, environ);
    posix_spawn_file_actions_destroy(&actions);
    return failure;
}

/* The child exits once the daemon is ready or has failed, and either way the pipe then holds one line. Where the caller
 * reaps children itself, the code is lost, and connecting will tell. A daemon whose child is killed gives up. */
static ll_status await_child(const ll_store_options *options, pid_t child, int output, int *code, ll_error *error) {
    while (!waitpid(child, code, WNOHANG)) {
        if (store_check_interrupt(options, error) != LL_OK) {
            kill(child, SIGKILL);
            while (waitpid(child, code, 0) < 0 && errno == EINTR) continue;
            return LL_INTERRUPTED;
        }
        if (poll(&(struct pollfd){.fd = output}, 1, STORE_INTERRUPT_MS) > 0) usleep(EXIT_PAUSE_US);
    }
    return LL_OK;
}

ll_status store_launch(const ll_store_options *options, ll_error *error) {
    const char *program = options->program ? options->program : "lowland-store";
    int ends[2], code = 0;
    if (pipe2(ends, O_CLOEXEC | O_NONBLOCK) < 0) return ll_fail_errno(error, errno, "cannot start a store");
    pid_t child = 0;
    int failure = spawn(options, program, ends[1], &child);
    close(ends[1]);
    ll_status status = failure ? LL_OK : await_child(options, child, ends[0], &code, error);
    char line[sizeof error->message / 2] = "";
    if (read(ends[0], line, sizeof line - 1) > 0) line[strcspn(line, "\n")] = '\0';
    close(ends[0]);
    LL_TRY(status);
    if (failure) return ll_fail_errno(error, failure, "no store is running, and %s cannot be started", program);
    if (WIFEXITED(code) && WEXITSTATUS(code) == STORE_EXIT_ALREADY_SERVED) return LL_OK;
    if (code) return ll_fail(error, LL_SYSTEM, "cannot start a store: %s", *line ? line : "it was killed");
    if (options->announce && *line) options->announce(line);
    return LL_OK;
}
