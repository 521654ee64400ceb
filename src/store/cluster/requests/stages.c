#include "store/cluster/requests/stages.h"

bool request_is_overdue(const Handling *handling) {
    StoreOp op = handling->request->header.op;
    uint64_t timeout_ns = handling->session->timeout_ms * MILLISECOND_NS;
    uint64_t allowed_ns = timeout_ns / 10 * (op == STORE_RESERVE || op == STORE_COMMIT ? 4 : 8); /* a put is two */
    return timeout_ns && handling->service->cluster->now_ns > handling->request->started_ns + allowed_ns;
}

bool start_remote_task(const Handling *handling, const TaskKind *kind) {
    Request *request = handling->request;
    EACH_ITEM(item, request) {
        if (item->settled || item->found) continue;
        if (!request->task && !(request->task = task_start(handling->service->cluster, kind, request->header.count,
                                                           request->header.body_bytes)))
            return false;
        Subtask *subtask = task_add_key(request->task, item->key.text, item->key.bytes);
        subtask->number = item->number;
        item->subtask = (uint32_t)request->task->count;
    }
    return true;
}

Subtask *result_of(const Request *request, const Item *item) {
    Subtask *subtask = item->subtask ? &request->task->subtasks[item->subtask - 1] : NULL;
    return subtask && !subtask->step && subtask->outcome != LL_STORE_MISSING ? subtask : NULL;
}

void settle_remote(Item *item, int outcome, const Subtask *subtask) {
    handler_settle(item, outcome, NULL);
    item->answer.value_bytes = subtask->item.value_bytes;
    item->answer.address = subtask->item.address;
}
