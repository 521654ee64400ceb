/* A client of etcd's JSON gateway: one call at a time, beside one watch. For one thread, but for etcd_wake. */
#pragma once

#include "store/cluster/cluster.h"
#include "store/cluster/etcd/json.h"

typedef struct Etcd Etcd;
typedef void EtcdWatcher(void *context, Json result);

/* Call etcd_close even if this fails. */
ll_status etcd_open(const ClusterOptions *options, Etcd **etcd, ll_error *error);
void etcd_close(Etcd *etcd);

/* `method` is such as "kv/range". The reply is good until the next call. A failure ends the watch, and turns to the
 * next endpoint. LL_NO_MEMORY if etcd is over its quota. */
ll_status etcd_call(Etcd *etcd, const char *method, const StoreBuffer *body, long timeout_ms, Json *reply,
                    ll_error *error);

/* `watcher` is called from within etcd_call and etcd_wait. */
void etcd_watch(Etcd *etcd, const StoreBuffer *body, EtcdWatcher *watcher, void *context);
bool etcd_watching(const Etcd *etcd);
void etcd_end_watch(Etcd *etcd);

/* Returns early if the watch has news, or on etcd_wake. */
void etcd_wait(Etcd *etcd, int timeout_ms);
void etcd_wake(Etcd *etcd);
