#include "store/cluster/tasks/task.h"

#include <stdlib.h>

#include "store/cluster/directory/updates.h"
#include "store/cluster/peers/connection.h"
#include "store/cluster/peers/peers.h"

/* A large fetch is cut into calls, to keep several connections busy. */
enum { FETCH_PARTS = 2 * VALUE_CONNECTIONS, LEAST_FETCH_BYTES = 2 << 20, MOST_FETCH_BYTES = 16 << 20 };

Task *task_start(Cluster *cluster, const TaskKind *kind, size_t count, size_t key_bytes) {
    Task *task = malloc(sizeof *task + count * sizeof(Subtask) + key_bytes);
    if (!task) return NULL;
    *task = (Task){.cluster = cluster,
                   .kind = kind,
                   .awake = true,
                   .first_removals = cluster->position.removals,
                   .started_ns = cluster->now_ns,
                   .give_up_ns = cluster->now_ns + cluster->retry_window_ns,
                   .next_key = (char *)(task->subtasks + count)};
    list_append(&cluster->tasks, &task->link);
    return task;
}

Subtask *task_add_item(Task *task, const PeerItem *item) {
    Subtask *subtask = &task->subtasks[task->count++];
    *subtask = (Subtask){*item, .step = task->kind->first, .number = UINT64_MAX};
    return subtask;
}

Subtask *task_add_key(Task *task, const char *key, size_t key_bytes) {
    Subtask *subtask = task_add_item(task, &(PeerItem){fingerprint_of(key, key_bytes)});
    subtask->key =
        (Key){memcpy(task->next_key, key, key_bytes), (uint32_t)key_bytes, (uint32_t)subtask->item.fingerprint.first};
    task->next_key += key_bytes;
    return subtask;
}

Subtask *task_add_entry(Task *task, Entry *entry) {
    PeerItem item = describe_entry(task->cluster, entry);
    Subtask *subtask = task_add_item(task, &item);
    subtask->key = entry_key(entry);
    subtask_pin(task, subtask, entry);
    return subtask;
}

void task_release(Task *task) { task->released = true; }

void subtask_pin(Task *task, Subtask *subtask, Entry *entry) {
    subtask->entry = entry;
    cache_pin(task->cluster->cache, entry);
    task->cluster->service->brief_bytes += heap_footprint(entry->value_bytes);
}

void subtask_unpin(Task *task, Subtask *subtask) {
    if (!subtask->entry) return;
    task->cluster->service->brief_bytes -= heap_footprint(subtask->entry->value_bytes);
    cache_unpin(task->cluster->cache, subtask->entry);
    subtask->entry = NULL;
}

void subtask_ask(Subtask *subtask, const Peer *peer) {
    subtask->rank = (uint16_t)peer->member.rank;
    subtask->asking = true;
}

void subtask_end(Subtask *subtask, ll_store_outcome outcome) {
    subtask->step = NULL;
    subtask->outcome = (uint8_t)outcome;
}

bool subtask_retry(const Task *task, Subtask *subtask) {
    return subtask->paused = task->cluster->now_ns < task->give_up_ns;
}

void call_send(Call *call, PeerConnection *connection) {
    bool keyed = op_is_keyed(call->op);
    FrameHead head = {
        .op = call->op, .count = (uint16_t)call->count, .id = call->id = ++connection->cluster->last_call_id};
    for (size_t index = 0; index < call->count; index++)
        head.body_bytes += sizeof(PeerItem) + (keyed ? call->subtasks[index]->key.bytes : 0);
    updates_flush(connection);
    StoreBuffer *output = connection_begin(connection, head);
    for (size_t index = 0; index < call->count; index++) {
        Subtask *subtask = call->subtasks[index];
        subtask->item.key_bytes = (uint16_t)(keyed ? subtask->key.bytes : 0);
        store_buffer_append(output, &subtask->item, sizeof subtask->item);
        store_buffer_append(output, subtask->key.text, subtask->item.key_bytes);
    }
    connection->cluster->stats[HOST_REQUESTS]++;
    list_append(&connection->calls, &call->link);
}

static void tell(Task *task, Subtask *subtask, const PeerItem *reply) {
    subtask->asked = false;
    subtask->step->on_reply(task, subtask, reply);
}

static void end_call(Call *call) {
    call->task->calls--;
    call->task->awake |= !call->task->calls; /* sooner would make many small frames of the next round */
    list_remove(&call->link);
    free(call);
}

void call_fail(Call *call) {
    for (size_t index = 0; index < call->count; index++) tell(call->task, call->subtasks[index], NULL);
    end_call(call);
}

static void confirm_fetch(Cluster *cluster, Call *call) {
    call->task->give_up_ns = cluster->now_ns + cluster->retry_window_ns; /* a long transfer is no fault */
    for (size_t index = 0; index < call->count; index++) {
        Subtask *subtask = call->subtasks[index];
        if (subtask->granted) cluster->stats[HOST_RECEIVED_BYTES] += subtask->item.value_bytes;
        tell(call->task, subtask, &(PeerItem){.code = subtask->outcome});
    }
    end_call(call);
}

bool call_handle_reply(PeerConnection *connection, const Frame *reply) {
    Link *link = connection->calls.next;
    while (link != &connection->calls && LIST_MEMBER(link, Call, link)->id != reply->head.id) link = link->next;
    if (link == &connection->calls) return false;
    Call *call = LIST_MEMBER(link, Call, link);
    if (reply->head.op != call->op || (call->op != PEER_CONFIRM && reply->head.count != call->count)) return false;
    if (call->op == PEER_CONFIRM) {
        confirm_fetch(connection->cluster, call);
        peer_start_fetches(connection->cluster, connection->peer);
        return true;
    }
    const char *cursor = reply->body;
    for (size_t index = 0; index < call->count; index++) {
        Subtask *subtask = call->subtasks[index];
        PeerItem item;
        frame_next(&cursor, &item);
        if (call->op != PEER_FETCH) {
            tell(call->task, subtask, &item);
            continue;
        }
        subtask->outcome = item.code; /* until the bytes are confirmed */
        subtask->granted = item.code == CODE_DONE;
        if (subtask->granted) channel_add_payload(&connection->channel, subtask->entry, false);
    }
    if (call->op != PEER_FETCH) {
        end_call(call);
        return true;
    }
    call->op = PEER_CONFIRM;
    connection->unconfirmed_id = call->id;
    return true;
}

static void make_call(Task *task, Subtask **subtasks, size_t count) {
    Call *call = malloc(sizeof *call + count * sizeof *subtasks);
    if (!call) {
        while (count--) tell(task, subtasks[count], NULL);
        return;
    }
    *call = (Call){.task = task, .op = (*subtasks)->step->op, .count = count};
    for (size_t index = 0; index < count; index++) call->subtasks[index] = subtasks[index];
    task->calls++;
    Peer *peer = task->cluster->by_rank[(*subtasks)->rank];
    if (call->op != PEER_FETCH) {
        call_send(call, peer->control);
        return;
    }
    list_append(&peer->fetches, &call->link);
    peer_start_fetches(task->cluster, peer);
}

static int question_of(const Subtask *subtask) { return subtask->rank * PEER_OP_END + (int)subtask->step->op; }

static int compare_questions(const void *left, const void *right) {
    const Subtask *first = *(Subtask *const *)left, *second = *(Subtask *const *)right;
    int order = question_of(first) - question_of(second);
    return order ? order : (first > second) - (first < second);
}

static uint64_t fetched_bytes(const Subtask *subtask) {
    return subtask->step->op == PEER_FETCH ? subtask->item.value_bytes : 0;
}

static void make_calls(Task *task, Subtask **asking, size_t count) {
    uint64_t part_bytes = 0;
    for (size_t index = 0; index < count; index++) part_bytes += fetched_bytes(asking[index]) / FETCH_PARTS;
    if (part_bytes < LEAST_FETCH_BYTES) part_bytes = LEAST_FETCH_BYTES;
    if (part_bytes > MOST_FETCH_BYTES) part_bytes = MOST_FETCH_BYTES;
    qsort(asking, count, sizeof *asking, compare_questions);
    for (size_t first = 0, end = 0; first < count; first = end) {
        for (uint64_t bytes = 0;
             end < count && question_of(asking[end]) == question_of(asking[first]) && bytes < part_bytes; end++)
            bytes += fetched_bytes(asking[end]);
        make_call(task, asking + first, end - first);
    }
}

static void advance_subtasks(Task *task, bool ticks) {
    Subtask **asking = task->cluster->asking;
    size_t count = 0;
    task->subtasks_ended = true;
    task->awaited_bytes = 0;
    EACH_SUBTASK(subtask, task) {
        subtask->paused &= !ticks;
        for (const Step *last = NULL; subtask->step && subtask->step != last && !subtask->asked && !subtask->paused;)
            (last = subtask->step)->advance(task, subtask);
        task->subtasks_ended &= !subtask->step;
        if (!subtask->step || !subtask->asking) continue;
        subtask->asking = false;
        subtask->asked = true;
        asking[count++] = subtask;
    }
    make_calls(task, asking, count);
}

/* From the back, as a client's holds end, so that a prefix's last block is the first to be evicted. */
static void destroy(Task *task) {
    while (task->count) subtask_unpin(task, &task->subtasks[--task->count]);
    list_remove(&task->link);
    free(task);
}

bool tasks_run(Cluster *cluster, bool ticks) {
    bool worked = false;
    for (Link *link = cluster->tasks.next; link != &cluster->tasks;) {
        Task *task = LIST_MEMBER(link, Task, link);
        if (task->released && !task->kind->outlives_owner) task->finished = true;
        if (!task->finished && !task->subtasks_ended && (task->awake || ticks)) {
            if (task == cluster->loans) cluster->loans = NULL;
            task->awake = false;
            advance_subtasks(task, ticks);
            worked = true;
        }
        if (!task->finished && task->subtasks_ended && (!task->kind->conclude || task->kind->conclude(task)))
            task->finished = cluster->sessions_may_advance = worked = true;
        link = link->next;
        if (task->finished && task->released && !task->calls) destroy(task);
    }
    return worked;
}

void tasks_wake(Cluster *cluster) {
    LIST_EACH(link, &cluster->tasks) {
        Task *task = LIST_MEMBER(link, Task, link);
        task->awake |= !task->calls;
    }
}

void tasks_destroy(Cluster *cluster) {
    LIST_EACH(link, &cluster->tasks) {
        Task *task = LIST_MEMBER(link, Task, link);
        if (task->kind == &LEND_TASK && !task->finished) task->kind->conclude(task);
        destroy(task);
    }
}
