/* A client of etcd's JSON gateway: one call at a time, beside one watch. For one thread, but for etcd_wake. */
#pragma once

#include "store/cluster/cluster.h"
#include "store/cluster/etcd/fields.h"

typedef struct Etcd Etcd;
/* `result` is null if etcd sent an error, or something that is not JSON. */
typedef void EtcdWatcher(void *context, const json_t *result);

/* Call etcd_close even if this fails. */
ll_status etcd_open(const ClusterOptions *options, Etcd **etcd, ll_error *error);
void etcd_close(Etcd *etcd);

/* `method` is such as "kv/range". Frees `body`, which is null if memory ran out. The reply is good until the next
 * call. A failure ends the watch, and turns to the next endpoint. LL_NO_MEMORY if etcd is over its quota. */
ll_status etcd_call(Etcd *etcd, const char *method, json_t *body, long timeout_ms, const json_t **reply,
                    ll_error *error);

/* Frees `body`. `watcher` is called from within etcd_call and etcd_wait. */
void etcd_watch(Etcd *etcd, json_t *body, EtcdWatcher *watcher, void *context);
bool etcd_watching(const Etcd *etcd);
void etcd_end_watch(Etcd *etcd);

/* Returns early if the watch has an event, or on etcd_wake. */
void etcd_wait(Etcd *etcd, int timeout_ms);
void etcd_wake(Etcd *etcd);
