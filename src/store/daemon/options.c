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
    "  --stale-disk         open a cluster's folder without --etcd, with any keys that it has removed since\n"
    "  --metrics HOST:PORT  serve /metrics and /health; a bare PORT means loopback\n"
    "  --metrics-keys       let whoever reaches that address list and look up keys\n"
    "  --lease-ms NUMBER    how long a MemCache lease lasts if its client does not say (default: 10000)\n"
    "  --idle-exit SECONDS  exit after this long without a client\n"
    "  --detach             go into the background once ready\n"
    "  --with-parent        exit when the parent process does\n"
    "  --end-with-donors    drop what MemCache clients have put when the last of them that donates has gone\n"
    "  --private            as a client starts it: --detach, --idle-exit 1800, --end-with-donors, and --memory is\n"
    "                       only a request\n"
    "\nIn a cluster:\n"
    "  --etcd URL[,URL...]  join the cluster that this etcd keeps\n"
    "  --listen HOST:PORT   where to listen for other hosts\n"
    "  --advertise HOST:PORT  where they can reach that (default: the same)\n"
    "  --cluster NAME       which cluster, if the etcd keeps several (default: default)\n"
    "  --rank NUMBER        this host's number (default: its last, or the lowest that is free)\n"
    "  --replicas NUMBER    copies of a value whose put does not say (default: 1)\n"
    "  --host-timeout SECONDS  how long a silent host stays a member (default: 3)\n"
    "  --join-timeout SECONDS  exit if joining takes this long (default: 10 more than --host-timeout)\n"
    "  --tls-ca FILE, --tls-cert FILE, --tls-key FILE  mutual TLS, to other hosts and to etcd\n"
    "  --tls-crl FILE       revoked certificates\n"
    "  --tls-password FILE  holds the key's password\n"
    "  --tls-any-name       take any certificate of the CA, whichever host it names\n"
    "  --etcd-ca, --etcd-cert, --etcd-key, --etcd-crl, --etcd-password FILE  if etcd's differ\n"
    "  --insecure           without TLS, allow traffic beyond loopback, and with other users\n"
    "  --memcache-config FILE  take the cluster's options from a MemCache configuration\n";

enum { LEAST_BYTES = 4096, PRIVATE_IDLE_SECONDS = 1800, DEFAULT_LEASE_MS = 10000 };
enum { DEFAULT_HOST_TIMEOUT_S = 3, LEAST_HOST_TIMEOUT_S = 2, MOST_HOST_TIMEOUT_S = 600, JOIN_SLACK_S = 10 };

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

typedef enum { SWITCH, TEXT, SIZE, SECONDS, MILLISECONDS, WHOLE } FlagKind;

typedef struct {
    const char *name;
    FlagKind kind;
    void *target;    /* a bool for a switch, a string for a text, or else a uint64_t. Seconds are kept as nanoseconds */
    int least, most; /* of a whole number */
} Flag;

static ll_status parse_size(const Flag *flag, const char *text, ll_error *error) {
    uint64_t *bytes = flag->target;
    if (ll_store_parse_size(text, bytes, NULL) == LL_OK && *bytes >= LEAST_BYTES) return LL_OK;
    return ll_fail(error, LL_INVALID, "--%s is '%s'; expected a size of at least 4KiB, such as 512MiB or 1.5GB",
                   flag->name, text);
}

static ll_status parse_time(const Flag *flag, const char *text, double scale, ll_error *error) {
    char *end = NULL;
    double number = strtod(text, &end);
    if (*end || !(number * scale >= 1 && number <= UINT32_MAX))
        return ll_fail(error, LL_INVALID, "--%s is '%s'; expected a positive number", flag->name, text);
    *(uint64_t *)flag->target = (uint64_t)(number * scale);
    return LL_OK;
}

static ll_status parse_whole(const Flag *flag, const char *text, ll_error *error) {
    char *end = NULL;
    long number = strtol(text, &end, 10);
    if (end == text || *end || number < flag->least || number > flag->most)
        return ll_fail(error, LL_INVALID, "--%s is '%s'; expected a whole number from %d to %d", flag->name, text,
                       flag->least, flag->most);
    *(uint64_t *)flag->target = (uint64_t)number;
    return LL_OK;
}

static ll_status parse_flag(const Flag *flag, const char *text, ll_error *error) {
    switch (flag->kind) {
    case SWITCH: *(bool *)flag->target = true; break;
    case TEXT: *(const char **)flag->target = text; break;
    case SIZE: return parse_size(flag, text, error);
    case SECONDS: return parse_time(flag, text, 1e9, error);
    case MILLISECONDS: return parse_time(flag, text, 1, error);
    case WHOLE: return parse_whole(flag, text, error);
    }
    return LL_OK;
}

static ll_status check_tls(const char *prefix, const TlsFiles *files, ll_error *error) {
    if (files->ca && files->cert && files->key) return LL_OK;
    if (!files->ca && !files->cert && !files->key && !files->crl && !files->password) return LL_OK;
    return ll_fail(error, LL_INVALID, "--%s-ca, --%s-cert and --%s-key go together", prefix, prefix, prefix);
}

static ll_status complete_cluster(ClusterOptions *cluster, ll_error *error) {
    static const char letters[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-";
    if (!cluster->listen) return ll_fail(error, LL_INVALID, "--etcd needs --listen HOST:PORT");
    size_t length = strlen(cluster->name);
    if (!length || length >= CLUSTER_NAME_BYTES || strspn(cluster->name, letters) < length)
        return ll_fail(error, LL_INVALID,
                       "--cluster is '%s'; expected 1 to %d letters, digits, dots, dashes or underscores",
                       cluster->name, CLUSTER_NAME_BYTES - 1);
    LL_TRY(check_tls("tls", &cluster->peer_tls, error));
    TlsFiles *etcd = &cluster->etcd_tls;
    if (etcd->cert && strstr(cluster->etcd, "http://"))
        return ll_fail(error, LL_INVALID, "--etcd-cert asks for TLS, but --etcd has an http:// URL");
    if (!etcd->ca && !etcd->cert && !etcd->key && !etcd->crl && !etcd->password) *etcd = cluster->peer_tls;
    LL_TRY(check_tls("etcd", etcd, error));
    if (cluster->any_name && !etcd->ca)
        return ll_fail(error, LL_INVALID, "--tls-any-name needs --tls-ca, --tls-cert and --tls-key");
    if (!cluster->join_timeout_ns) cluster->join_timeout_ns = (cluster->host_timeout_s + JOIN_SLACK_S) * 1000000000;
    return LL_OK;
}

static ll_status complete(DaemonOptions *options, ll_error *error) {
    CacheOptions *cache = &options->cache;
    if (cache->takes_cluster_disk && (!cache->disk_path || options->cluster.etcd))
        return ll_fail(error, LL_INVALID, "--stale-disk needs --disk, and cannot go with --etcd");
    if (options->metrics_keys && !options->metrics) return ll_fail(error, LL_INVALID, "--metrics-keys needs --metrics");
    if (options->cluster.etcd) {
        cache->takes_cluster_disk = true;
        LL_TRY(complete_cluster(&options->cluster, error));
        cache->seed = CLUSTER_HASH_SEED;
    }
    if (!cache->disk_path != !cache->disk_bytes)
        return ll_fail(error, LL_INVALID, "--disk and --disk-size go together");
    options->detach |= options->is_private;
    options->ends_with_donors |= options->is_private;
    if (options->ends_with_donors && cache->disk_path)
        return ll_fail(error, LL_INVALID, "--disk keeps values, so it cannot go with --end-with-donors or --private");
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

static ll_status parse_flags(int count, char **arguments, DaemonOptions *options, ll_error *error) {
    CacheOptions *cache = &options->cache;
    ClusterOptions *cluster = &options->cluster;
    const Flag flags[] = {
        {"socket", TEXT, &options->socket},
        {"group", TEXT, &options->group},
        {"memory", SIZE, &cache->memory_bytes},
        {"max-memory", SIZE, &cache->max_memory_bytes},
        {"disk", TEXT, &cache->disk_path},
        {"disk-size", SIZE, &cache->disk_bytes},
        {"metrics", TEXT, &options->metrics},
        {"metrics-keys", SWITCH, &options->metrics_keys},
        {"stale-disk", SWITCH, &cache->takes_cluster_disk},
        {"idle-exit", SECONDS, &options->idle_ns},
        {"lease-ms", MILLISECONDS, &options->lease_ms},
        {"commit", SWITCH, &cache->commit},
        {"detach", SWITCH, &options->detach},
        {"with-parent", SWITCH, &options->with_parent},
        {"end-with-donors", SWITCH, &options->ends_with_donors},
        {"private", SWITCH, &options->is_private},
        {"etcd", TEXT, &cluster->etcd}, /* and the rest need it */
        {"listen", TEXT, &cluster->listen},
        {"advertise", TEXT, &cluster->advertise},
        {"cluster", TEXT, &cluster->name},
        {"rank", WHOLE, &cluster->rank, 0, MAX_HOSTS - 1},
        {"replicas", WHOLE, &cluster->replicas, 1, LL_STORE_MAX_REPLICAS},
        {"host-timeout", WHOLE, &cluster->host_timeout_s, LEAST_HOST_TIMEOUT_S, MOST_HOST_TIMEOUT_S},
        {"join-timeout", SECONDS, &cluster->join_timeout_ns},
        {"insecure", SWITCH, &cluster->insecure},
        {"tls-any-name", SWITCH, &cluster->any_name},
        {"tls-ca", TEXT, &cluster->peer_tls.ca},
        {"tls-cert", TEXT, &cluster->peer_tls.cert},
        {"tls-key", TEXT, &cluster->peer_tls.key},
        {"tls-crl", TEXT, &cluster->peer_tls.crl},
        {"tls-password", TEXT, &cluster->peer_tls.password},
        {"etcd-ca", TEXT, &cluster->etcd_tls.ca},
        {"etcd-cert", TEXT, &cluster->etcd_tls.cert},
        {"etcd-key", TEXT, &cluster->etcd_tls.key},
        {"etcd-crl", TEXT, &cluster->etcd_tls.crl},
        {"etcd-password", TEXT, &cluster->etcd_tls.password},
    };
    enum { FLAG_COUNT = sizeof flags / sizeof *flags, FIRST_CODE = 256 };
    struct option known[FLAG_COUNT + 2] = {[FLAG_COUNT] = {"help", .val = 'h'}};
    const Flag *etcd = flags, *needs_etcd = NULL;
    while (etcd->target != &cluster->etcd) etcd++;
    for (int row = 0; row < FLAG_COUNT; row++)
        known[row] = (struct option){flags[row].name, flags[row].kind != SWITCH, NULL, FIRST_CODE + row};
    for (int code; (code = getopt_long(count, arguments, ":h", known, NULL)) != -1;) {
        if (code == ':') return ll_fail(error, LL_INVALID, "%s needs a value", arguments[optind - 1]);
        if (code == '?') return ll_fail(error, LL_INVALID, "unknown option '%s'; see --help", arguments[optind - 1]);
        if (code == 'h') {
            options->help = true;
            return LL_OK;
        }
        const Flag *flag = &flags[code - FIRST_CODE];
        LL_TRY(parse_flag(flag, optarg, error));
        if (flag > etcd) needs_etcd = flag;
    }
    if (optind < count) return ll_fail(error, LL_INVALID, "unexpected argument '%s'; see --help", arguments[optind]);
    return needs_etcd && !cluster->etcd ? ll_fail(error, LL_INVALID, "--%s needs --etcd", needs_etcd->name) : LL_OK;
}

ll_status options_parse(int count, char **arguments, DaemonOptions *options, ll_error *error) {
    *options = (DaemonOptions){
        .lease_ms = DEFAULT_LEASE_MS,
        .cluster = {.name = "default", .host_timeout_s = DEFAULT_HOST_TIMEOUT_S, .replicas = 1, .rank = ANY_RANK}};
    LL_TRY(parse_flags(count, arguments, options, error));
    return options->help ? LL_OK : complete(options, error);
}
