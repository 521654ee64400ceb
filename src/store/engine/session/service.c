#include "store/engine/session/service.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/error.h"

ll_status service_open(Service *service, const CacheOptions *options, ll_error *error) {
    *service = (Service){.socket_path = "",
                         .max_memory_bytes = options->max_memory_bytes,
                         .started_ns = monotonic_ns(),
                         .next_expiry_ns = UINT64_MAX};
    list_init(&service->clients);
    list_init(&service->lessees);
    return cache_open(&service->cache, options, error);
}

void service_close(Service *service) { cache_close(&service->cache); }

Client *service_join(Service *service, Key name, uint64_t donated_bytes) {
    LIST_EACH(link, &service->clients) {
        Client *known = LIST_MEMBER(link, Client, link);
        if (known->name_bytes != name.bytes || memcmp(known->name, name.text, name.bytes) != 0) continue;
        known->session_count++;
        return known;
    }
    Client *client = malloc(sizeof *client + name.bytes);
    if (!client) return NULL;
    uint64_t limit = service->max_memory_bytes;
    *client = (Client){
        .donated_bytes = donated_bytes < limit ? donated_bytes : limit, .session_count = 1, .name_bytes = name.bytes};
    memcpy(client->name, name.text, name.bytes);
    list_append(&service->clients, &client->link);
    service->client_count++;
    service->connections++;
    service->donated_bytes += client->donated_bytes;
    heap_grow(&service->cache.heap, service->donated_bytes < limit ? service->donated_bytes : limit);
    return client;
}

void service_give_role(Service *service, Client *client, ll_store_role role) {
    if (!service->ends_with_donors || client->role != LL_STORE_USER) return;
    client->role = role;
    service->donor_count += role == LL_STORE_DONOR;
    service->guest_count += role == LL_STORE_GUEST;
}

/* The pool does not shrink: values outlive their writer. */
void service_leave(Service *service, Client *client) {
    if (--client->session_count) return;
    service->client_count--;
    service->disconnections++;
    service->donated_bytes -= client->donated_bytes;
    service->donor_count -= client->role == LL_STORE_DONOR;
    service->guest_count -= client->role == LL_STORE_GUEST;
    if (!service->donor_count &&
        (client->role == LL_STORE_DONOR || (client->role == LL_STORE_GUEST && !service->guest_count)))
        cache_drop_donated(&service->cache);
    list_remove(&client->link);
    free(client);
}

void service_count(Service *service, const StoreRequest *request, bool failed, uint64_t elapsed_ns) {
    OpCounters *counters = &service->counters[request->op][request->count > 1];
    if (!counters->requests++ || elapsed_ns < counters->least_ns) counters->least_ns = elapsed_ns;
    if (elapsed_ns > counters->most_ns) counters->most_ns = elapsed_ns;
    counters->failures += failed;
    counters->total_ns += elapsed_ns;
}

/* In the order of eviction, so that on a disk too small for all of them the warmest remain. */
ll_status service_save(Service *service, bool (*interrupted)(void *context), void *context, ll_error *error) {
    Cache *cache = &service->cache;
    if (!cache->disk) return LL_OK;
    uint64_t failed_before = cache->disk->failed_writes;
    Workers *workers = &cache->disk->workers;
    while (!interrupted(context)) {
        Entry *victim = policy_victim(&cache->policy);
        if (victim && workers->in_flight < 4 * WORKER_COUNT && cache_evict(cache, victim)) continue;
        if (!workers->in_flight) break;
        workers_await(workers);
    }
    uint64_t lost = cache->disk->failed_writes - failed_before;
    if (!lost) return LL_OK;
    return ll_fail_errno(error, cache->disk->write_failure,
                         "the store has stopped, but could not save %" PRIu64 " of its values in %s", lost,
                         cache->disk->path);
}
