#include "runtime/cpu/c_compiler.h"

#include <errno.h>
#include <fcntl.h>
#include <link.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/utsname.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/error.h"
#include "runtime/supervisor.h"

/* -O2 takes half as long again and gains little on explicit vectors. Without the second flag GCC leaves out vzeroupper,
 * and each call into libm then costs a hundred cycles more. Without the third, a float that is live across a call,
 * however seldom made, stays in memory. */
static const char common_flags[] = "-O1 -fexpensive-optimizations -fcaller-saves -std=gnu11 -fPIC -shared -fwrapv "
                                   "-fno-strict-aliasing -ffp-contract=off "
                                   "-fno-math-errno -fno-stack-protector -fno-asynchronous-unwind-tables -pipe -w";

static const char line_flags[] = " -g1 -gdwarf-4 -fasynchronous-unwind-tables";

static const char *const isa_flags[] = {
    [LL_ISA_PORTABLE] = "",
    [LL_ISA_AVX2] = "-mavx2 -mfma -mf16c",
    [LL_ISA_AVX512] = "-mavx2 -mfma -mf16c -mavx512f -mavx512bw -mavx512dq -mavx512vl",
};

/* Reading libc and libm is most of the linker's work, and the process that loads the kernel has both already. Fewer
 * segments mean fewer mappings for each kernel. A second attempt links the ordinary way, for unusual toolchains. */
static const char quick_link_flags[] = "-nostdlib -lgcc -Wl,-z,noseparate-code,-z,norelro,--build-id=none";
static const char plain_link_flags[] = "-lm";

static const char blanks[] = " \t\n";
enum { MOST_WORDS = 128, MOST_RUNS = 2 };

typedef struct {
    CCompiler compiler;
    const ll_source *source;
} Build;

static bool is_program(const char *path) {
    struct stat facts;
    return stat(path, &facts) == 0 && S_ISREG(facts.st_mode) && access(path, X_OK) == 0;
}

static bool find_program(const char *name, size_t length, char path[PATH_MAX]) {
    if (memchr(name, '/', length))
        return snprintf(path, PATH_MAX, "%.*s", (int)length, name) < PATH_MAX && is_program(path);
    const char *folders = getenv("PATH");
    for (const char *folder = folders ? folders : "/usr/local/bin:/usr/bin:/bin"; *folder;) {
        size_t folder_length = strcspn(folder, ":");
        snprintf(path, PATH_MAX, "%.*s/%.*s", (int)folder_length, folder, (int)length, name);
        if (folder_length && is_program(path)) return true;
        folder += folder_length + (folder[folder_length] == ':');
    }
    return false;
}

ll_status c_compiler_find(CCompiler *compiler, ll_error *error) {
    const char *variable = setting("LOWLAND_CC") ? "LOWLAND_CC" : "CC", *command = setting(variable);
    compiler->options[0] = '\0';
    if (command) {
        if (find_program(command, strlen(command), compiler->program)) return LL_OK; /* a path may hold blanks */
        const char *name = command + strspn(command, blanks);
        size_t length = strcspn(name, blanks);
        snprintf(compiler->options, sizeof compiler->options, "%s", name + length);
        if (find_program(name, length, compiler->program)) return LL_OK;
        return ll_fail(
            error, LL_NOT_FOUND,
            "the C compiler '%s', which %s names, was not found; install it, or set LOWLAND_CC to gcc or clang",
            command, variable);
    }
    static const char *const usual_names[] = {"cc", "gcc", "clang"};
    for (size_t index = 0; index < sizeof usual_names / sizeof *usual_names; index++)
        if (find_program(usual_names[index], strlen(usual_names[index]), compiler->program)) return LL_OK;
    return ll_fail(error, LL_NOT_FOUND,
                   "kernels need a C compiler, and none of cc, gcc and clang is on PATH; install one (apt install gcc, "
                   "dnf install gcc) or set LOWLAND_CC to its path");
}

/* The file's size and date stand for its version: asking for --version would cost a process on every load. */
static void add_program_to_key(CacheKey *key, const char *path) {
    struct stat facts = {0};
    stat(path, &facts);
    const int64_t identity[] = {facts.st_size, facts.st_mtim.tv_sec, facts.st_mtim.tv_nsec};
    cache_key_add_text(key, path);
    cache_key_add(key, identity, sizeof identity);
}

static CacheKey key_for(const Build *build) {
    CacheKey key = cache_key_start("cpu");
    add_program_to_key(&key, build->compiler.program);
    const char *wrapped = build->compiler.options + strspn(build->compiler.options, blanks);
    char path[PATH_MAX];
    if (find_program(wrapped, strcspn(wrapped, blanks), path)) add_program_to_key(&key, path);
    struct utsname system = {0};
    uname(&system);
    const char *const parts[] = {build->compiler.options,
                                 system.machine,
                                 common_flags,
                                 isa_flags[build->source->target.isa],
                                 quick_link_flags,
                                 build->source->text,
                                 build->source->has_lines ? line_flags : ""};
    for (size_t index = 0; index < sizeof parts / sizeof *parts; index++) cache_key_add_text(&key, parts[index]);
    return key;
}

static size_t append_words(char **words, size_t count, char *text) {
    char *rest = NULL;
    for (char *word = strtok_r(text, blanks, &rest); word && count < MOST_WORDS; word = strtok_r(NULL, blanks, &rest))
        words[count++] = word;
    return count;
}

/* Ours with `first` in front, where it wins over a later setting of the same name. */
static char **environment_with(char *first) {
    size_t count = 0, name_length = strcspn(first, "=") + 1;
    while (environ && environ[count]) count++;
    char **variables = calloc(count + 2, sizeof *variables);
    if (!variables) return NULL;
    variables[0] = first;
    for (size_t index = 0, kept = 1; index < count; index++)
        if (strncmp(environ[index], first, name_length) != 0) variables[kept++] = environ[index];
    return variables;
}

/* False if interrupted, once the compiler and its children are dead. */
static bool await_compiler(pid_t child, int *outcome) {
    struct pollfd ending = {(int)syscall(__NR_pidfd_open, child, 0), POLLIN};
    bool is_wanted = true;
    for (uint64_t asked_ns = monotonic_ns(); is_wanted && waitpid(child, outcome, WNOHANG) == 0;) {
        poll(&ending, 1, ending.fd < 0 ? 1 : ASKING_PERIOD_MS); /* older systems have no such descriptor */
        if (monotonic_ns() - asked_ns < UINT64_C(1000000) * ASKING_PERIOD_MS) continue;
        asked_ns = monotonic_ns();
        is_wanted = !is_interrupted();
    }
    if (ending.fd >= 0) close(ending.fd);
    if (is_wanted) return true;
    kill(-child, SIGKILL);
    while (waitpid(child, outcome, 0) < 0 && errno == EINTR) continue;
    return false;
}

/* Returns an errno, which is EINTR if interrupted. `outcome` is as waitpid gives it, and stays 0 in a process that
 * ignores SIGCHLD. */
static int run_to_end(char **words, const char *folder, const char *log, int *outcome) {
    char temporary_setting[PATH_MAX];
    snprintf(temporary_setting, sizeof temporary_setting, "TMPDIR=%s", folder);
    char **variables = environment_with(temporary_setting);
    if (!variables) return ENOMEM;

    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, log, O_WRONLY | O_CREAT, 0600);
    posix_spawn_file_actions_adddup2(&actions, STDOUT_FILENO, STDERR_FILENO);
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    sigset_t signals;
    sigemptyset(&signals);
    posix_spawnattr_setsigmask(&attributes, &signals);
    sigaddset(&signals, SIGCHLD); /* the compiler waits for children of its own */
    posix_spawnattr_setsigdefault(&attributes, &signals);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF | POSIX_SPAWN_SETPGROUP);

    pid_t child = 0;
    int errnum = posix_spawn(&child, words[0], &actions, &attributes, words, variables);
    if (!errnum && !await_compiler(child, outcome)) errnum = EINTR;
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    free(variables);
    return errnum;
}

/* The exit status is not always to be had, so the output must speak for itself. Section headers come last. */
static bool is_whole_object(const Bytes *object) {
    ElfW(Ehdr) header;
    if (object->size < sizeof header) return false;
    memcpy(&header, object->data, sizeof header);
    return memcmp(header.e_ident, ELFMAG, SELFMAG) == 0 &&
           header.e_shoff + (size_t)header.e_shnum * header.e_shentsize <= object->size;
}

static ll_status report_failure(const Build *build, const char *log, int outcome, ll_error *error) {
    Bytes said = {0};
    read_file(log, &said);
    bool killed = WIFSIGNALED(outcome);
    ll_set_error(error, LL_SYSTEM, 0,
                 "the C compiler %s did not build kernel %s (%s %d); LOWLAND_CC chooses another\n%s",
                 build->compiler.program, build->source->name, killed ? "signal" : "exit status",
                 killed ? WTERMSIG(outcome) : WEXITSTATUS(outcome), said.data ? (char *)said.data : "");
    free(said.data);
    return LL_SYSTEM;
}

static ll_status compile_in(const char *folder, const Build *build, const char *link_flags, Bytes *object,
                            ll_error *error) {
    char input[PATH_MAX], output[PATH_MAX], log[PATH_MAX], flags[2048], trailing_flags[256];
    snprintf(input, sizeof input, "%s/kernel.c", folder);
    snprintf(output, sizeof output, "%s/kernel.so", folder);
    snprintf(log, sizeof log, "%s/log", folder);
    if (!write_file(input, build->source->text, strlen(build->source->text)))
        return ll_fail_errno(error, errno, "cannot write %s; set TMPDIR to a folder with room", input);

    snprintf(flags, sizeof flags, "%s %s%s %s -o", build->compiler.options, common_flags,
             build->source->has_lines ? line_flags : "", isa_flags[build->source->target.isa]);
    snprintf(trailing_flags, sizeof trailing_flags, "%s", link_flags);
    char *words[MOST_WORDS + 3] = {(char *)build->compiler.program};
    size_t count = append_words(words, 1, flags);
    words[count++] = output;
    words[count++] = input;
    append_words(words, count, trailing_flags);

    int outcome = 0, errnum = run_to_end(words, folder, log, &outcome);
    if (errnum == EINTR) return ll_fail(error, LL_INTERRUPTED, "the compile was interrupted");
    if (errnum) return ll_fail_errno(error, errnum, "cannot start the C compiler %s", build->compiler.program);
    if (outcome == 0 && read_file(output, object)) {
        if (is_whole_object(object)) return LL_OK;
        free(object->data);
    }
    return report_failure(build, log, outcome, error);
}

/* A second run, in another place, gets past a full disk or a compiler that was killed. */
static ll_status compile(void *context, Bytes *object, ll_error *error) {
    ll_status status = LL_SYSTEM;
    for (int place = 0, runs = 0; status == LL_SYSTEM && place < TEMPORARY_PLACES && runs < MOST_RUNS; place++) {
        char folder[TEMPORARY_PATH_MAX];
        if (make_temporary_folder(place, folder)) {
            status = compile_in(folder, context, runs++ ? plain_link_flags : quick_link_flags, object, error);
            remove_temporary_folder(folder);
        } else if (runs == 0) {
            ll_set_error(error, LL_SYSTEM, errno, "no folder to compile in; set TMPDIR to one that can be written");
        }
    }
    return status;
}

ll_status c_compiler_build(const ll_source *source, Bytes *object, ll_error *error) {
    Build build = {.source = source};
    LL_TRY(c_compiler_find(&build.compiler, error));
    CacheKey key = key_for(&build);
    return cache_fetch(&key, compile, &build, object, error);
}
