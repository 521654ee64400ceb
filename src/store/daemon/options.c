#include "store/daemon/options.h"

#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/cgroup.h"
#include "base/error.h"

const char DAEMON_USAGE[] =
    "usage: lowland store serve [OPTION...]\n\n"
    "  --socket PATH        where to listen (default: $LOWLAND_STORE, or this user's own socket)\n"
    "  --group NAME         admit this group as well as the owner\n"
    "  --memory SIZE        the pool, such as 8GiB (default: a quarter of available memory)\n"
    "  --max-memory SIZE    grow up to this as MemCache clients donate (default: no growth with --memory,\n"
    "                       three quarters of available memory without)\n"
    "  --commit             take the memory now, so that the first puts do not wait for it\n"
    "  --disk DIR           spill evicted values to this folder\n"
    "  --disk-size SIZE     at most this much\n"
    "  --metrics HOST:PORT  serve /metrics and /health; a bare PORT means loopback\n"
    "  --lease-ms NUMBER    how long a MemCache lease lasts if its client does not say (default: 10000)\n"
    "  --idle-exit SECONDS  exit after this long without a client\n"
    "  --detach             go into the background once ready\n"
    "  --with-parent        exit when the parent process does\n"
    "  --private            as a client starts it: --detach, --idle-exit 1800, and --memory is only a request\n";

enum { LEAST_BYTES = 4096, PRIVATE_IDLE_SECONDS = 1800, DEFAULT_LEASE_MS = 10000 };

static uint64_t available_memory(void) {
    static const char label[] = "MemAvailable:";
    uint64_t bytes = UINT64_C(1) << 30; /* if the kernel does not say */
    char line[128];
    FILE *file = fopen("/proc/meminfo", "re");
    while (file && fgets(line, sizeof line, file))
        if (!strncmp(line, label, strlen(label))) bytes = strtoull(line + strlen(label), NULL, 10) << 10;
    if (file) fclose(file);
    uint64_t limit = (uint64_t)cgroup_memory_limit("/proc/self/cgroup", "/sys/fs/cgroup");
    return bytes < limit ? bytes : limit;
}

static ll_status parse_size(const char *flag, const char *text, uint64_t *bytes, ll_error *error) {
    if (ll_store_parse_size(text, bytes, NULL) == LL_OK && *bytes >= LEAST_BYTES) return LL_OK;
    return ll_fail(error, LL_INVALID, "--%s is '%s'; expected a size of at least 4KiB, such as 512MiB or 1.5GB", flag,
                   text);
}

static ll_status parse_time(const char *flag, const char *text, double scale, uint64_t *scaled, ll_error *error) {
    char *end = NULL;
    double number = strtod(text, &end);
    if (*end || !(number * scale >= 1 && number <= UINT32_MAX))
        return ll_fail(error, LL_INVALID, "--%s is '%s'; expected a positive number", flag, text);
    *scaled = (uint64_t)(number * scale);
    return LL_OK;
}

static ll_status complete(DaemonOptions *options, ll_error *error) {
    CacheOptions *cache = &options->cache;
    if (!cache->disk_path != !cache->disk_bytes)
        return ll_fail(error, LL_INVALID, "--disk and --disk-size go together");
    options->detach |= options->is_private;
    if (options->detach && options->with_parent)
        return ll_fail(error, LL_INVALID, "--with-parent cannot go with --detach");
    if (options->is_private && !options->idle_ns) options->idle_ns = PRIVATE_IDLE_SECONDS * UINT64_C(1000000000);
    bool exact = cache->memory_bytes && !options->is_private;
    uint64_t quarter = available_memory() / 4 >> 20 << 20;
    if (!cache->max_memory_bytes) cache->max_memory_bytes = exact ? cache->memory_bytes : 3 * quarter;
    if (!cache->memory_bytes) cache->memory_bytes = quarter;
    if (cache->commit && cache->memory_bytes > 4 * quarter)
        return ll_fail(error, LL_NO_MEMORY, "--commit: --memory is more than is available");
    if (cache->memory_bytes <= cache->max_memory_bytes) return LL_OK;
    if (exact) return ll_fail(error, LL_INVALID, "--max-memory is less than --memory");
    cache->memory_bytes = cache->max_memory_bytes;
    return LL_OK;
}

ll_status options_parse(int count, char **arguments, DaemonOptions *options, ll_error *error) {
    static const struct option flags[] = {
        {"socket", required_argument, .val = 's'},
        {"group", required_argument, .val = 'g'},
        {"memory", required_argument, .val = 'm'},
        {"max-memory", required_argument, .val = 'M'},
        {"disk", required_argument, .val = 'd'},
        {"disk-size", required_argument, .val = 'D'},
        {"metrics", required_argument, .val = 'w'},
        {"idle-exit", required_argument, .val = 'i'},
        {"lease-ms", required_argument, .val = 'l'},
        {"commit", no_argument, .val = 'c'},
        {"detach", no_argument, .val = 'b'},
        {"with-parent", no_argument, .val = 'P'},
        {"private", no_argument, .val = 'p'},
        {"help", no_argument, .val = 'h'},
        {NULL},
    };
    *options = (DaemonOptions){.lease_ms = DEFAULT_LEASE_MS};
    CacheOptions *cache = &options->cache;
    for (int flag, row = 0; (flag = getopt_long(count, arguments, ":h", flags, &row)) != -1;) {
        switch (flag) {
        case 's': options->socket = optarg; break;
        case 'g': options->group = optarg; break;
        case 'm': LL_TRY(parse_size(flags[row].name, optarg, &cache->memory_bytes, error)); break;
        case 'M': LL_TRY(parse_size(flags[row].name, optarg, &cache->max_memory_bytes, error)); break;
        case 'd': cache->disk_path = optarg; break;
        case 'D': LL_TRY(parse_size(flags[row].name, optarg, &cache->disk_bytes, error)); break;
        case 'w': options->metrics = optarg; break;
        case 'i': LL_TRY(parse_time(flags[row].name, optarg, 1e9, &options->idle_ns, error)); break;
        case 'l': LL_TRY(parse_time(flags[row].name, optarg, 1, &options->lease_ms, error)); break;
        case 'c': cache->commit = true; break;
        case 'b': options->detach = true; break;
        case 'P': options->with_parent = true; break;
        case 'p': options->is_private = true; break;
        case 'h': options->help = true; return LL_OK;
        case ':': return ll_fail(error, LL_INVALID, "%s needs a value", arguments[optind - 1]);
        default: return ll_fail(error, LL_INVALID, "unknown option '%s'; see --help", arguments[optind - 1]);
        }
    }
    if (optind < count) return ll_fail(error, LL_INVALID, "unexpected argument '%s'; see --help", arguments[optind]);
    return complete(options, error);
}
