/* Tells a value's owner in the directory that this host holds it, which settles a race between puts and shows who else
 * does. Then has other hosts adopt it until there are enough copies. */
#include "store/cluster/directory/updates.h"
#include "store/cluster/directory/view.h"
#include "store/cluster/peers/answers.h"
#include "store/cluster/tasks/task.h"

static const Step COPY_STEP;

static void after_announcing(Task *task, Subtask *subtask) {
    subtask->tried = 0;
    if (task->kind == &ADOPT_TASK)
        subtask_end(subtask, LL_STORE_DONE);
    else
        subtask->step = &COPY_STEP;
}

/* A put whose value has been removed meanwhile is done, as on one host. */
static bool end_if_gone(const Task *task, Subtask *subtask) {
    if (subtask->entry->state == ENTRY_STORED) return false;
    subtask_end(subtask, task->kind == &PUT_TASK ? LL_STORE_DONE : LL_STORE_MISSING);
    return true;
}

/* An owner that cannot be told now is told when its connection is made again. */
static void announce_advance(Task *task, Subtask *subtask) {
    if (end_if_gone(task, subtask)) return;
    const Peer *owner = owner_of(task->cluster, subtask->item.fingerprint);
    subtask->item.code = CODE_DONE;
    if (peer_is_up(owner))
        subtask_ask(subtask, owner);
    else if (task->kind == &LEND_TASK)
        subtask_end(subtask, LL_STORE_FULL);
    else if (peer_is_lost(task->cluster, owner) || !subtask_retry(task, subtask))
        after_announcing(task, subtask);
}

static void announce_on_reply(Task *task, Subtask *subtask, const PeerItem *reply) {
    if (!reply) return;
    if (reply->code != CODE_DONE) {
        bool removed_put = reply->code != CODE_LOST && task->kind == &PUT_TASK;
        subtask_end(subtask, removed_put ? LL_STORE_DONE : LL_STORE_DUPLICATE);
        return;
    }
    subtask->item.holder_count = reply->holder_count;
    memcpy(subtask->item.holders, reply->holders, sizeof reply->holders);
    after_announcing(task, subtask);
}

static bool is_candidate(const Cluster *cluster, const Subtask *subtask, const Peer *peer) {
    return peer && !peer->member.draining && peer->member.rank != cluster->self.rank &&
           !item_has_holder(&subtask->item, peer->member.rank);
}

static Peer *next_preferred(const Task *task, Subtask *subtask) {
    for (unsigned index = 0; index < task->placement.host_count; index++) {
        Peer *peer = peer_of_rank(task->cluster, task->placement.hosts[index]);
        if (subtask->tried >> index & 1 || !is_candidate(task->cluster, subtask, peer) || !peer_is_up(peer)) continue;
        subtask->tried |= 1U << index;
        return peer;
    }
    return NULL;
}

/* Every holder goes through the hosts in one order, so two that copy a value at once choose the same. Null at the end
 * of the order, which then starts again. */
static Peer *next_in_order(const Task *task, Subtask *subtask) {
    uint64_t spare_bytes = task->kind == &LEND_TASK ? heap_footprint(subtask->item.value_bytes) : 0, best_score = 0;
    Peer *best = NULL;
    EACH_PEER(peer, task->cluster) {
        if (!is_candidate(task->cluster, subtask, peer) || !peer_is_up(peer)) continue;
        uint64_t score = rendezvous_score(subtask->item.id, peer->member.rank);
        if (score >= subtask->number || score < best_score || peer->stats[HOST_SPARE_BYTES] < spare_bytes) continue;
        best = peer;
        best_score = score;
    }
    subtask->number = best ? best_score : UINT64_MAX;
    if (best) best->stats[HOST_SPARE_BYTES] -= spare_bytes;
    return best;
}

/* A host that was busy, or out of reach, or not yet a member when its turn came, is worth another round. */
static bool all_have_refused(Cluster *cluster, const Subtask *subtask) {
    unsigned candidates = 0;
    EACH_PEER(peer, cluster) candidates += is_candidate(cluster, subtask, peer) && !peer_is_lost(cluster, peer);
    return subtask->refusals >= candidates;
}

static bool stays_here(const Task *task) {
    const ll_store_placement *placement = &task->placement;
    if (task->kind == &LEND_TASK || task->cluster->draining) return false;
    for (unsigned index = 0; index < placement->host_count; index++)
        if (placement->hosts[index] == task->cluster->self.rank) return true;
    return !placement->host_count || placement->host_count < placement->replicas;
}

static unsigned count_other_copies(const Cluster *cluster, const PeerItem *item, bool only_reachable) {
    unsigned count = 0;
    for (unsigned index = 0; index < item->holder_count; index++) {
        const Peer *holder = peer_of_rank(cluster, item->holders[index]);
        count += holder && holder->member.rank != cluster->self.rank && !holder->member.draining &&
                 (!only_reachable || peer_is_up(holder));
    }
    return count;
}

static void copy_advance(Task *task, Subtask *subtask) {
    if (end_if_gone(task, subtask)) return;
    Cluster *cluster = task->cluster;
    bool stays = stays_here(task), lends = task->kind == &LEND_TASK;
    unsigned others = count_other_copies(cluster, &subtask->item, !stays), wanted = replicas_wanted(subtask->item.id);
    unsigned hosts =
        cluster->staying_count - (subtask->abstentions < cluster->staying_count ? subtask->abstentions : 0);
    if (wanted > hosts) wanted = hosts;
    bool enough = others + stays >= wanted || (lends && subtask->copies);
    const Peer *target = enough || subtask->item.holder_count == MAX_HOLDERS ? NULL : next_preferred(task, subtask);
    if (!target && !enough && subtask->item.holder_count < MAX_HOLDERS) target = next_in_order(task, subtask);
    if (target) {
        subtask->item.code = lends ? CODE_LOAN : CODE_DONE;
        subtask_ask(subtask, target);
    } else if (lends || enough || all_have_refused(cluster, subtask) || !subtask_retry(task, subtask)) {
        bool leaves = !stays && others && (enough || !lends);
        if (leaves) cache_remove(cluster->cache, subtask->entry);
        /* If the hosts asked for would not take it, the copy here counts after all. */
        subtask_end(subtask, enough || others + !leaves >= wanted ? LL_STORE_DONE : LL_STORE_FULL);
    } else {
        subtask->refusals = subtask->abstentions = subtask->tried = 0;
    }
}

static void copy_on_reply(Task *task, Subtask *subtask, const PeerItem *reply) {
    Cluster *cluster = task->cluster;
    Peer *target = peer_of_rank(cluster, subtask->rank);
    if (reply && reply->code == CODE_DONE) {
        subtask->item.holders[subtask->item.holder_count++] = subtask->rank;
        subtask->copies++;
        cluster->stats[HOST_REBUILT] += task->kind == &REPLICATE_TASK;
        cluster->stats[HOST_LENT] += task->kind == &LEND_TASK;
    } else if (task->kind == &LEND_TASK && target) {
        target->stats[HOST_SPARE_BYTES] = 0;
    } else if (reply && reply->code != CODE_UNSURE && subtask->number != UINT64_MAX) {
        subtask->refusals++; /* a preferred host counts when its turn in the order comes */
        subtask->abstentions += reply->code == CODE_LOST;
    }
}

static void replicate_advance(Task *task, Subtask *subtask) {
    Entry *entry = find_by_fingerprint(&task->cluster->cache->stored, subtask->item.fingerprint);
    if (!entry) {
        subtask_end(subtask, LL_STORE_MISSING);
        return;
    }
    subtask->item = describe_entry(task->cluster, entry);
    subtask->key = entry_key(entry);
    subtask_pin(task, subtask, entry);
    subtask->step = &ANNOUNCE_STEP;
}

static bool answer_replication(Task *task) {
    EACH_SUBTASK(subtask, task) subtask->outcome = subtask->copies ? LL_STORE_DONE : LL_STORE_MISSING;
    return answer_task(task);
}

static bool end_loans(Task *task) {
    EACH_SUBTASK(subtask, task) {
        Entry *entry = subtask->entry;
        subtask_unpin(task, subtask);
        cache_end_loan(task->cluster->cache, entry);
    }
    tasks_wake(task->cluster);
    return true;
}

const Step ANNOUNCE_STEP = {announce_advance, announce_on_reply, PEER_UPDATE};
static const Step COPY_STEP = {copy_advance, copy_on_reply, PEER_ADOPT}, REPLICATE_STEP = {replicate_advance};

const TaskKind PUT_TASK = {&ANNOUNCE_STEP, .outlives_owner = true}, DRAIN_TASK = {&ANNOUNCE_STEP},
               REPLICATE_TASK = {&REPLICATE_STEP, .outlives_owner = true, answer_replication},
               LEND_TASK = {&ANNOUNCE_STEP, .outlives_owner = true, end_loans};
