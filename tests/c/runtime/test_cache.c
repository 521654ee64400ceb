#include <fcntl.h>
#include <glob.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "fixture.h"
#include "runtime/cache.h"

static const char *constant_kernel(int value) {
    static char text[256];
    snprintf(text, sizeof text, ENTRY_HEAD "{ *(int *)slots[0] = %d; return 0; }\n", value);
    return text;
}

static int result_of(ll_kernel *kernel) {
    int result = -1;
    const uint64_t slots[] = {(uintptr_t)&result};
    CHECK(ll_kernel_launch(kernel, &(ll_launch){{1, 1, 1}, slots}, NULL) == LL_OK);
    return result;
}

/* A compiler that adds a byte to a tally, runs the shell commands `first`, and then compiles. */
static void install_compiler(const char *first) {
    char script[3 * PATH_MAX];
    snprintf(script, sizeof script, "#!/bin/sh\ncd '%s'\necho >>tally\n%s\nexec cc \"$@\"\n", sandbox, first);
    CHECK(write_file(in_sandbox("compiler"), script, strlen(script)) && chmod(in_sandbox("compiler"), 0700) == 0);
    setenv("LOWLAND_CC", in_sandbox("compiler"), 1);
}

static long take_tally(void) {
    struct stat facts = {0};
    stat(in_sandbox("tally"), &facts);
    unlink(in_sandbox("tally"));
    return facts.st_size;
}

static void load_and_check(int value) {
    ll_kernel *kernel = load(constant_kernel(value), 0);
    CHECK(result_of(kernel) == value);
    ll_kernel_free(kernel);
}

static long compiles_to_load(int value) {
    load_and_check(value);
    return take_tally();
}

static bool is_kept_after(long compiles) {
    long first = compiles_to_load(1);
    return first == compiles && compiles_to_load(1) == 0;
}

static bool is_never_kept(void) {
    long first = compiles_to_load(1);
    return first == 1 && compiles_to_load(1) == 1;
}

static const char *only_entry(void) {
    static char path[PATH_MAX];
    glob_t found;
    CHECK(glob(in_sandbox("cache/*/*"), 0, NULL, &found) == 0 && found.gl_pathc == 1);
    snprintf(path, sizeof path, "%s", found.gl_pathv[0]);
    globfree(&found);
    return path;
}

static void test_many_cold_processes_compile_once(void) {
    enum { PROCESSES = 64 };
    install_compiler("sleep 0.2");
    pid_t children[PROCESSES];
    for (int index = 0; index < PROCESSES; index++) {
        if ((children[index] = fork()) != 0) continue;
        load_and_check(1);
        _exit(0);
    }
    for (int index = 0; index < PROCESSES; index++) CHECK(ended_well(children[index]));
    CHECK(take_tally() == 1);
    only_entry();
}

static void test_a_damaged_entry_costs_one_compile(void) {
    CHECK(is_kept_after(1));
    uint64_t state = 1;
    for (int round = 0; round < 6; round++) {
        Bytes entry;
        CHECK(read_file(only_entry(), &entry));
        size_t at = round < 2 ? 0 : next_random(&state) % entry.size;
        entry.data[at] ^= 1;
        CHECK(write_file(only_entry(), entry.data, round % 2 ? at : entry.size));
        free(entry.data);
        CHECK(is_kept_after(1));
    }
}

static void test_an_entry_under_another_name_is_void(void) {
    CHECK(compiles_to_load(1) == 1 && rename(only_entry(), in_sandbox("moved")) == 0);
    CHECK(compiles_to_load(2) == 1 && rename(in_sandbox("moved"), only_entry()) == 0);
    CHECK(compiles_to_load(2) == 1);
}

static void test_source_target_and_compiler_are_in_the_key(void) {
    CHECK(is_kept_after(1) && compiles_to_load(2) == 1 && compiles_to_load(1) == 0);
    if (ll_cpu_isa() != LL_ISA_PORTABLE) {
        setenv("LOWLAND_ISA", "portable", 1);
        CHECK(compiles_to_load(1) == 1);
        unsetenv("LOWLAND_ISA");
    }
    install_compiler("# a newer release");
    CHECK(compiles_to_load(1) == 1);
}

static void test_what_others_can_write_is_not_loaded(void) {
    char folder[PATH_MAX];
    CHECK(compiles_to_load(1) == 1 && cache_locate(folder, NULL) == LL_OK);
    CHECK(chmod(only_entry(), 0666) == 0 && is_kept_after(1));
    CHECK(chmod(folder, 0770) == 0 && compiles_to_load(1) == 1 && cache_locate(folder, NULL) == LL_DENIED);
    CHECK(chmod(folder, 0700) == 0 && compiles_to_load(1) == 0);
    CHECK(chmod(in_sandbox("cache"), 0777) == 0 && compiles_to_load(1) == 1);
    CHECK(chmod(in_sandbox("cache"), 01777) == 0 && compiles_to_load(1) == 0); /* sticky, like /tmp */
    if (chown(only_entry(), geteuid() + 1, -1) == 0) CHECK(compiles_to_load(1) == 1);
    if (chown(folder, geteuid() + 1, -1) == 0) CHECK(is_never_kept());
}

static void test_a_killed_compiler_is_run_again(void) {
    install_compiler("mkdir once 2>/dev/null && kill -9 $$");
    CHECK(is_kept_after(2));
}

static void test_a_killed_process_frees_its_lock(void) {
    install_compiler("mkdir once 2>/dev/null && kill -9 $PPID && exit");
    pid_t child = fork();
    if (child == 0) {
        setenv("TMPDIR", sandbox, 1);
        load_and_check(1);
        _exit(0);
    }
    CHECK(!ended_well(child) && is_kept_after(2));
}

static void test_the_cache_may_vanish_during_a_compile(void) {
    install_compiler("rm -r cache");
    CHECK(is_kept_after(1));
}

static void test_unusable_folders_cost_a_compile(void) {
    setenv("TRITON_CACHE_DIR", "/dev/null/cache", 1);
    setenv("TMPDIR", "/dev/null/tmp", 1);
    CHECK(is_never_kept());
    unsetenv("TMPDIR");
}

static void test_a_failed_write_leaves_the_old_entry(void) {
    static const char large[8192];
    CacheKey key = cache_key_start("note");
    struct rlimit before;
    CHECK(cache_put(&key, "old", 3) && getrlimit(RLIMIT_FSIZE, &before) == 0);
    signal(SIGXFSZ, SIG_IGN);
    CHECK(setrlimit(RLIMIT_FSIZE, &(struct rlimit){4096, before.rlim_max}) == 0); /* as a full disk */
    CHECK(!cache_put(&key, large, sizeof large) && setrlimit(RLIMIT_FSIZE, &before) == 0);
    Bytes kept;
    CHECK(cache_get(&key, &kept) && strcmp((char *)kept.data, "old") == 0 && only_entry());
    free(kept.data);
}

/* Format 1, spelt out: a line, the SHA-256 of the name, a zero byte and the payload, and then the payload. */
static void test_entry_format_1(void) {
    CacheKey key = cache_key_start("note");
    CHECK(cache_put(&key, "", 0));
    const char *name = strrchr(only_entry(), '/') + 1;
    Sha256 hash = sha256_start();
    sha256_add(&hash, name, strlen(name) + 1);
    sha256_add(&hash, "payload", 7);
    const struct {
        char line[16];
        Digest checksum;
        char payload[7];
    } sample = {"lowland entry 1\n", sha256_finish(&hash), "payload"};
    Bytes found;
    CHECK(write_file(only_entry(), &sample, sizeof sample) && cache_get(&key, &found));
    CHECK(strcmp((char *)found.data, "payload") == 0);
    free(found.data);
}

static void test_a_tilde_is_the_home_folder(void) {
    setenv("HOME", sandbox, 1);
    setenv("TRITON_CACHE_DIR", "~/cache", 1);
    CHECK(compiles_to_load(1) == 1 && only_entry());
}

static void test_ignoring_sigchld_hides_nothing(void) {
    signal(SIGCHLD, SIG_IGN);
    CHECK(compiles_to_load(1) == 1);
    ll_source broken = source_of("no_such_type x;", 0);
    ll_kernel *kernel = NULL;
    ll_error error;
    CHECK(ll_kernel_load(&broken, &kernel, &error) == LL_SYSTEM && strstr(error.message, "no_such_type"));
    signal(SIGCHLD, SIG_DFL);
}

static void test_a_missing_compiler_says_what_to_do(void) {
    setenv("LOWLAND_CC", "no-such-compiler -m64", 1);
    ll_source source = source_of(constant_kernel(1), 0);
    ll_kernel *kernel = NULL;
    ll_error error;
    CHECK(ll_kernel_load(&source, &kernel, &error) == LL_NOT_FOUND && strstr(error.message, "set LOWLAND_CC"));
}

/* They share an entry name and, as they load, a descriptor number. */
static void test_loaded_kernels_stay_apart(void) {
    ll_kernel *kernels[12];
    for (int index = 0; index < 12; index++) kernels[index] = load(constant_kernel(index % 3), 0);
    remove_tree(in_sandbox("cache"));
    for (int index = 0; index < 12; index++) {
        CHECK(result_of(kernels[index]) == index % 3);
        ll_kernel_free(kernels[index]);
    }
}

static void test_each_compiler_reaches_libm_and_libgcc(void) {
    static const char text[] =
        ENTRY_HEAD "{ __int128 wide = (__int128)slots[1] << 70;\n"
                   "*(int *)slots[0] = __builtin_tgamma(slots[1]) + (wide / (wide - 1)); return 0; }";
    static const char *const commands[] = {"gcc", "clang", "env cc -g"};
    for (size_t index = 0; index < sizeof commands / sizeof *commands; index++) {
        setenv("LOWLAND_CC", commands[index], 1);
        ll_source source = source_of(text, 0);
        ll_kernel *kernel = NULL;
        ll_error error;
        ll_status status = ll_kernel_load(&source, &kernel, &error);
        if (status == LL_NOT_FOUND) continue;
        CHECK_OK(status, &error);
        int result = 0;
        const uint64_t slots[] = {(uintptr_t)&result, 5};
        CHECK(ll_kernel_launch(kernel, &(ll_launch){{1, 1, 1}, slots}, NULL) == LL_OK && result == 25);
        ll_kernel_free(kernel);
    }
}

int main(void) {
    static void (*const tests[])(void) = {
        test_many_cold_processes_compile_once,
        test_a_damaged_entry_costs_one_compile,
        test_an_entry_under_another_name_is_void,
        test_source_target_and_compiler_are_in_the_key,
        test_what_others_can_write_is_not_loaded,
        test_a_killed_compiler_is_run_again,
        test_a_killed_process_frees_its_lock,
        test_the_cache_may_vanish_during_a_compile,
        test_unusable_folders_cost_a_compile,
        test_a_failed_write_leaves_the_old_entry,
        test_entry_format_1,
        test_a_tilde_is_the_home_folder,
        test_ignoring_sigchld_hides_nothing,
        test_a_missing_compiler_says_what_to_do,
        test_loaded_kernels_stay_apart,
        test_each_compiler_reaches_libm_and_libgcc,
    };
    for (size_t index = 0; index < sizeof tests / sizeof *tests; index++) {
        enter_sandbox();
        install_compiler("");
        tests[index]();
        remove_tree(sandbox);
    }
    return 0;
}
