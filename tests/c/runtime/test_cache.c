#include <fcntl.h>
#include <glob.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "fixture.h"
#include "runtime/cache.h"
#include "runtime/cache_size.h"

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

/* The name that release 0.1.0 gave it. */
static void test_a_note_keeps_its_name_in_every_release(void) {
    CacheKey key = cache_key_of_note("sample", 6);
    CHECK(cache_put(&key, "", 0) &&
          strstr(only_entry(), "/10db44c7429dfe4e0a88065caf01fad75208650e79747290f59789ebab2b35b2.note"));
}

static CacheKey numbered(const char *kind, int number) {
    CacheKey key = cache_key_start(kind);
    cache_key_add(&key, &number, sizeof number);
    return key;
}

static bool holds(const char *kind, int number) {
    CacheKey key = numbered(kind, number);
    Bytes found = {0};
    bool is_there = cache_get(&key, &found);
    free(found.data);
    return is_there;
}

static long bytes_in_cache(void) {
    glob_t found;
    long bytes = 0;
    CHECK(glob(in_sandbox("cache/*/*"), 0, NULL, &found) == 0);
    for (size_t index = 0; index < found.gl_pathc; index++) {
        struct stat facts;
        CHECK(stat(found.gl_pathv[index], &facts) == 0);
        bytes += facts.st_size;
    }
    globfree(&found);
    return bytes;
}

static void test_what_was_used_longest_ago_is_evicted(void) {
    static const char payload[20000];
    enum { ENTRIES = 120 };
    char folder[PATH_MAX], other[PATH_MAX + 16];
    setenv("LOWLAND_CACHE_SIZE", "400K", 1);
    CacheKey note = numbered("note", 0);
    CHECK(cache_put(&note, "tuned", 5) && cache_locate(folder, NULL) == LL_OK);
    snprintf(other, sizeof other, "%s/a library's", folder);
    CHECK(write_file(other, "", 0));
    uint64_t state = 7;
    for (int number = 0; number < ENTRIES; number++) {
        CacheKey key = numbered("cpu", number);
        usleep(2000); /* file dates are coarse */
        CHECK(cache_put(&key, payload, next_random(&state) % sizeof payload) && holds("cpu", 0));
        CHECK(bytes_in_cache() <= 400 << 10);
    }
    CHECK(holds("note", 0) && holds("cpu", ENTRIES - 1) && !holds("cpu", 1) && access(other, F_OK) == 0);
    CHECK(bytes_in_cache() > 200 << 10);
    setenv("LOWLAND_CACHE_SIZE", "0", 1);
    CHECK(is_never_kept() && bytes_in_cache() == 0);
    unsetenv("LOWLAND_CACHE_SIZE");
}

static uint64_t limit_for(const char *text) {
    uint64_t bytes = 0;
    setenv("LOWLAND_CACHE_SIZE", text, 1);
    ll_status status = cache_size_limit(&bytes, NULL);
    unsetenv("LOWLAND_CACHE_SIZE");
    return status == LL_OK ? bytes : UINT64_MAX;
}

static void test_sizes_as_people_type_them(void) {
    CHECK(limit_for("") == 1 << 30 && limit_for("4096") == 4096 && limit_for(" 3 mb\r") == 3 << 20);
    CHECK(limit_for("2GiB") == UINT64_C(2) << 30 && limit_for("1k") == 1024 && limit_for("7B") == 7);
    static const char *const wrong[] = {"big", "-1",  "1.5G",          "1G1",          "1 2",
                                        "1X",  "1iB", "999999999999T", "9999999999999"};
    for (size_t index = 0; index < sizeof wrong / sizeof *wrong; index++) CHECK(limit_for(wrong[index]) == UINT64_MAX);
    uint64_t state = 1;
    for (int round = 0; round < 20000; round++) {
        char text[20] = "";
        for (size_t length = next_random(&state) % sizeof text; length--;)
            text[length] = "0199 KkMGTiB.-"[next_random(&state) % 14];
        CHECK(limit_for(text) == UINT64_MAX || !strpbrk(text, ".-"));
    }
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
        test_a_note_keeps_its_name_in_every_release,
        test_what_was_used_longest_ago_is_evicted,
        test_sizes_as_people_type_them,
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
