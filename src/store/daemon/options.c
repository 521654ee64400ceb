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
    "  --private            as a client starts it: --detach, --idle-exit 1800, and --memory is only a request\n"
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
    "  --insecure           allow traffic beyond loopback without TLS\n"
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

static ll_status parse_whole(const char *flag, const char *text, uint64_t least, uint64_t most, uint64_t *number,
                             ll_error *error) {
    char *end = NULL;
    *number = strtoull(text, &end, 10);
    if (end != text && !*end && *number >= least && *number <= most) return LL_OK;
    return ll_fail(error, LL_INVALID, "--%s is '%s'; expected a whole number from %d to %d", flag, text, (int)least,
                   (int)most);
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
    if (!etcd->ca && !etcd->cert && !etcd->key && !etcd->crl && !etcd->password) *etcd = cluster->peer_tls;
    LL_TRY(check_tls("etcd", etcd, error));
    if (!cluster->join_timeout_ns) cluster->join_timeout_ns = (cluster->host_timeout_s + JOIN_SLACK_S) * 1000000000;
    return LL_OK;
}

/* The codes of the options that only a cluster has. */
enum {
    FLAG_ETCD = 256,
    FLAG_LISTEN,
    FLAG_ADVERTISE,
    FLAG_CLUSTER,
    FLAG_TLS_CA,
    FLAG_TLS_CERT,
    FLAG_TLS_KEY,
    FLAG_TLS_CRL,
    FLAG_TLS_PASSWORD,
    FLAG_ETCD_CA,
    FLAG_ETCD_CERT,
    FLAG_ETCD_KEY,
    FLAG_ETCD_CRL,
    FLAG_ETCD_PASSWORD,
    FLAG_RANK,
    FLAG_REPLICAS,
    FLAG_HOST_TIMEOUT,
    FLAG_JOIN_TIMEOUT,
    FLAG_ANY_NAME,
    FLAG_INSECURE,
};

static ll_status parse_cluster_flag(const struct option *flag, ClusterOptions *cluster, ll_error *error) {
    TlsFiles *peer = &cluster->peer_tls, *etcd = &cluster->etcd_tls;
    const char **texts[] = {&cluster->etcd, &cluster->listen, &cluster->advertise, &cluster->name,  &peer->ca,
                            &peer->cert,    &peer->key,       &peer->crl,          &peer->password, &etcd->ca,
                            &etcd->cert,    &etcd->key,       &etcd->crl,          &etcd->password};
    uint64_t rank = 0;
    switch (flag->val) {
    case FLAG_RANK:
        LL_TRY(parse_whole(flag->name, optarg, 0, MAX_HOSTS - 1, &rank, error));
        cluster->rank = (int)rank;
        return LL_OK;
    case FLAG_REPLICAS: return parse_whole(flag->name, optarg, 1, LL_STORE_MAX_REPLICAS, &cluster->replicas, error);
    case FLAG_HOST_TIMEOUT:
        return parse_whole(flag->name, optarg, LEAST_HOST_TIMEOUT_S, MOST_HOST_TIMEOUT_S, &cluster->host_timeout_s,
                           error);
    case FLAG_JOIN_TIMEOUT: return parse_time(flag->name, optarg, 1e9, &cluster->join_timeout_ns, error);
    case FLAG_ANY_NAME: cluster->any_name = true; return LL_OK;
    case FLAG_INSECURE: cluster->insecure = true; return LL_OK;
    default: *texts[flag->val - FLAG_ETCD] = optarg; return LL_OK;
    }
}

static ll_status complete(DaemonOptions *options, ll_error *error) {
    CacheOptions *cache = &options->cache;
    if (options->cluster.etcd) {
        LL_TRY(complete_cluster(&options->cluster, error));
        cache->seed = CLUSTER_HASH_SEED;
    }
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
        {"etcd", required_argument, .val = FLAG_ETCD},
        {"listen", required_argument, .val = FLAG_LISTEN},
        {"advertise", required_argument, .val = FLAG_ADVERTISE},
        {"cluster", required_argument, .val = FLAG_CLUSTER},
        {"tls-ca", required_argument, .val = FLAG_TLS_CA},
        {"tls-cert", required_argument, .val = FLAG_TLS_CERT},
        {"tls-key", required_argument, .val = FLAG_TLS_KEY},
        {"tls-crl", required_argument, .val = FLAG_TLS_CRL},
        {"tls-password", required_argument, .val = FLAG_TLS_PASSWORD},
        {"etcd-ca", required_argument, .val = FLAG_ETCD_CA},
        {"etcd-cert", required_argument, .val = FLAG_ETCD_CERT},
        {"etcd-key", required_argument, .val = FLAG_ETCD_KEY},
        {"etcd-crl", required_argument, .val = FLAG_ETCD_CRL},
        {"etcd-password", required_argument, .val = FLAG_ETCD_PASSWORD},
        {"rank", required_argument, .val = FLAG_RANK},
        {"replicas", required_argument, .val = FLAG_REPLICAS},
        {"host-timeout", required_argument, .val = FLAG_HOST_TIMEOUT},
        {"join-timeout", required_argument, .val = FLAG_JOIN_TIMEOUT},
        {"tls-any-name", no_argument, .val = FLAG_ANY_NAME},
        {"insecure", no_argument, .val = FLAG_INSECURE},
        {NULL},
    };
    *options = (DaemonOptions){
        .lease_ms = DEFAULT_LEASE_MS,
        .cluster = {.name = "default", .host_timeout_s = DEFAULT_HOST_TIMEOUT_S, .replicas = 1, .rank = ANY_RANK}};
    const char *cluster_flag = NULL;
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
        case '?': return ll_fail(error, LL_INVALID, "unknown option '%s'; see --help", arguments[optind - 1]);
        default: cluster_flag = flags[row].name; LL_TRY(parse_cluster_flag(&flags[row], &options->cluster, error));
        }
    }
    if (optind < count) return ll_fail(error, LL_INVALID, "unexpected argument '%s'; see --help", arguments[optind]);
    if (cluster_flag && !options->cluster.etcd) return ll_fail(error, LL_INVALID, "--%s needs --etcd", cluster_flag);
    return complete(options, error);
}
