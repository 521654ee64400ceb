/* Values move in one way only: the host that wants one makes room for it, and fetches it. */
#include "store/cluster/directory/updates.h"
#include "store/cluster/directory/view.h"
#include "store/cluster/peers/answers.h"
#include "store/cluster/tasks/maintenance.h"
#include "store/cluster/tasks/task.h"

enum { MOST_ROUNDS = 4 }; /* of a get whose holders have just let the value go */

static const Step ROOM_STEP, FETCH_STEP, ADOPT_STEP;

static void lookup_advance(Task *task, Subtask *subtask) {
    const Peer *owner = owner_of(task->cluster, subtask->item.fingerprint);
    if (peer_is_up(owner))
        subtask_ask(subtask, owner);
    else if (peer_is_lost(task->cluster, owner) || !subtask_retry(task, subtask))
        subtask_end(subtask, LL_STORE_MISSING);
}

static void lookup_on_reply(Task *task, Subtask *subtask, const PeerItem *reply) {
    if ((!reply || reply->code == CODE_UNSURE) && subtask_retry(task, subtask)) return;
    if (!reply || reply->code != CODE_DONE || !same_fingerprint(reply->fingerprint, subtask->item.fingerprint)) {
        subtask_end(subtask, LL_STORE_MISSING);
        return;
    }
    subtask->item = *reply;
    task->found_bytes += reply->value_bytes;
    if (task->kind != &GET_TASK)
        subtask_end(subtask, LL_STORE_DONE);
    else if (subtask->number != STORE_ANY_SIZE && subtask->number != reply->value_bytes)
        subtask_end(subtask, LL_STORE_WRONG_SIZE);
    else
        subtask->step = &ROOM_STEP;
}

/* An adopted value is reserved under its key from before the fetch, so that a removal meanwhile ends it. A get's copy
 * is under no key, and goes with its last hold: no host has a copy that the directory does not know of. */
static void room_advance(Task *task, Subtask *subtask) {
    Cache *cache = task->cluster->cache;
    const Service *service = task->cluster->service;
    subtask_unpin(task, subtask);
    if (task->kind == &ADOPT_TASK && subtask->item.address & DONATED_ADDRESS_BIT && service->ends_with_donors &&
        !service->donor_count) {
        subtask_end(subtask, LL_STORE_NOT_HELD); /* no donor's exit would ever end it here */
        return;
    }
    Entry *entry = NULL;
    Room room = cache_reserve(cache, subtask->key, subtask->item.value_bytes, task->awaited_bytes, &entry);
    if (room == ROOM_COMING) task->awaited_bytes += heap_footprint(subtask->item.value_bytes);
    if (room == ROOM_NONE) subtask_end(subtask, LL_STORE_FULL);
    if (room != ROOM_FOUND) return;
    subtask_pin(task, subtask, entry);
    cache_unpin(cache, entry);
    entry->address = subtask->item.address;
    if (task->kind == &GET_TASK) cache_remove(cache, entry);
    subtask->item.code = task->kind == &GET_TASK ? CODE_READ : CODE_DONE;
    subtask->tried = 0; /* an adoption comes here again if a rival put, which then lost, got ahead of its first fetch */
    subtask->step = &FETCH_STEP;
}

static void fetch_advance(Task *task, Subtask *subtask) {
    const Cluster *cluster = task->cluster;
    const PeerItem *item = &subtask->item;
    bool hopeful = false;
    for (unsigned turn = 0; turn < item->holder_count; turn++) {
        unsigned index = (cluster->self.rank + turn) % item->holder_count; /* readers share out the replicas */
        const Peer *holder = peer_of_rank(cluster, item->holders[index]);
        if (subtask->tried >> index & 1 || item->holders[index] == cluster->self.rank) continue;
        hopeful |= !peer_is_lost(cluster, holder);
        if (!peer_is_up(holder)) continue;
        subtask->tried |= 1U << index;
        subtask_ask(subtask, holder);
        return;
    }
    subtask_unpin(task, subtask);
    if (task->kind == &ADOPT_TASK) { /* its sender tries again, as when our connection to it is still being made */
        subtask_end(subtask, hopeful || subtask->rounds ? (ll_store_outcome)STORE_BUSY : LL_STORE_MISSING);
    } else if (!table_find(&cluster->cache->stored, subtask->key) && (hopeful || ++subtask->rounds < MOST_ROUNDS) &&
               subtask_retry(task, subtask)) {
        subtask->step = &LOOKUP_STEP;
        subtask->paused = hopeful || subtask->rounds != 1;
    } else {
        subtask_end(subtask, LL_STORE_MISSING);
    }
}

static void fetch_on_reply(Task *task, Subtask *subtask, const PeerItem *reply) {
    if (!reply || reply->code == CODE_UNSURE) subtask->rounds = 1; /* the value may well be there still */
    if (!reply || reply->code != CODE_DONE) return;
    if (task->kind == &GET_TASK) {
        subtask_end(subtask, LL_STORE_DONE);
        task->arrived_bytes += subtask->item.value_bytes;
        task->cluster->sessions_may_advance = true;
        return;
    }
    ll_store_outcome outcome = cache_commit(task->cluster->cache, subtask->entry);
    if (subtask->entry->state == ENTRY_STORED) {
        subtask->entry->generation = subtask->item.id;
        subtask->step = &ANNOUNCE_STEP;
    } else if (outcome == LL_STORE_DUPLICATE) {
        subtask_unpin(task, subtask);
        subtask->step = &ADOPT_STEP;
    } else {
        subtask_end(subtask, LL_STORE_MISSING);
    }
}

static void adopt_advance(Task *task, Subtask *subtask) {
    Cluster *cluster = task->cluster;
    Entry *own = table_find(&cluster->cache->stored, subtask->key);
    bool is_loan = subtask->item.code == CODE_LOAN;
    if (cluster->draining || (own && value_id_of(cluster, own) != subtask->item.id) ||
        (is_loan && !own && maintenance_spare_bytes(cluster) < heap_footprint(subtask->item.value_bytes))) {
        subtask_end(subtask, LL_STORE_FULL);
    } else if (own) {
        subtask_pin(task, subtask, own);
        subtask->step = &ANNOUNCE_STEP;
    } else {
        subtask->step = &ROOM_STEP;
    }
}

/* A load for a peer makes no loan. The borrower's fetch could be queued behind the very fetch that waits for it. */
static Room load_for_peer(Task *task, Entry *entry) {
    Cache *cache = task->cluster->cache;
    cache->lend = NULL;
    Room room = cache_load(cache, entry, task->awaited_bytes);
    cache->lend = maintenance_lend;
    if (room == ROOM_COMING) task->awaited_bytes += heap_footprint(entry->value_bytes);
    return room == ROOM_COMING && !cache->disk->workers.in_flight ? ROOM_NONE : room;
}

static void send_advance(Task *task, Subtask *subtask) {
    Cache *cache = task->cluster->cache;
    if (!subtask->entry) {
        Entry *entry = table_find(&cache->stored, subtask->key);
        if (!entry || value_id_of(task->cluster, entry) != subtask->item.id ||
            entry->value_bytes != subtask->item.value_bytes) {
            subtask_end(subtask, LL_STORE_MISSING);
            return;
        }
        Room room = entry_in_memory(entry) ? ROOM_FOUND : load_for_peer(task, entry);
        if (room == ROOM_NONE) subtask_end(subtask, (ll_store_outcome)STORE_BUSY);
        if (room != ROOM_FOUND) return;
        subtask_pin(task, subtask, entry);
        if (subtask->item.code == CODE_READ) cache_touch(cache, entry, true);
    }
    if (!subtask->entry->loading) subtask_end(subtask, subtask->entry->unreadable ? LL_STORE_MISSING : LL_STORE_DONE);
}

static bool send_values(Task *task) {
    answer_task(task);
    EACH_SUBTASK(subtask, task) {
        if (subtask->outcome != LL_STORE_DONE) continue;
        channel_add_payload(&task->asker->channel, subtask->entry, true);
        task->cluster->stats[HOST_SENT_BYTES] += subtask->entry->value_bytes;
    }
    return true;
}

const Step LOOKUP_STEP = {lookup_advance, lookup_on_reply, PEER_LOOKUP};
static const Step ROOM_STEP = {room_advance}, FETCH_STEP = {fetch_advance, fetch_on_reply, PEER_FETCH},
                  ADOPT_STEP = {adopt_advance}, SEND_STEP = {send_advance};

const TaskKind LOOKUP_TASK = {&LOOKUP_STEP}, GET_TASK = {&LOOKUP_STEP},
               ADOPT_TASK = {&ADOPT_STEP, .outlives_owner = true, answer_task},
               SEND_TASK = {&SEND_STEP, .conclude = send_values};
