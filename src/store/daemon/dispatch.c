#include "store/daemon/dispatch.h"

#include "base/clock.h"
#include "base/error.h"
#include "store/cluster/cluster.h"
#include "store/daemon/report/status.h"

static void begin_reply(StoreBuffer *output, ll_status status) {
    store_buffer_clear(output);
    store_buffer_append(output, &(StoreReply){.status = status}, sizeof(StoreReply));
}

static void end_reply(Session *session) {
    StoreBuffer *output = &session->output;
    if (!output->failed) {
        ((StoreReply *)output->data)->body_bytes = (uint32_t)(output->bytes - sizeof(StoreReply));
        return;
    }
    store_buffer_clear(output);
    session->refused = true;
}

static void reply_error(Session *session, ll_status status, const ll_error *error) {
    begin_reply(&session->output, status);
    store_buffer_append(&session->output, error->message, strlen(error->message));
    end_reply(session);
}

/* Leaves `waiting` false if a whole request has not come yet. */
static ll_status take_request(Session *session, ll_error *error) {
    size_t available = session->input.bytes - session->consumed;
    StoreRequest header;
    if (available < sizeof header) return LL_OK;
    const char *start = session->input.data + session->consumed;
    memcpy(&header, start, sizeof header);
    LL_TRY(request_check_header(&header, error));
    if ((header.op == STORE_HELLO) != !session->client)
        return ll_fail(error, LL_INVALID, "a connection says hello first, and once");
    if (available - sizeof header < header.body_bytes) return LL_OK;
    session->request.started_ns = monotonic_ns();
    LL_TRY(request_parse(&session->request, &header, start + sizeof header, session->service->cache.seed, error));
    session->consumed += sizeof header + header.body_bytes;
    session->waiting = true;
    return LL_OK;
}

static void drop_consumed_input(Session *session) {
    StoreBuffer *input = &session->input;
    if (session->consumed == input->bytes || session->refused) {
        store_buffer_clear(input);
    } else if (session->consumed) {
        input->bytes -= session->consumed;
        memmove(input->data, input->data + session->consumed, input->bytes);
    }
    session->consumed = 0;
}

static void run_request(Session *session) {
    Request *request = &session->request;
    Handling handling = {session, session->service, &session->service->cache, request};
    begin_reply(&session->output, LL_OK);
    Progress progress = session->service->cluster ? cluster_handle(&handling) : handle_request(&handling);
    request->begun = true;
    if (progress == PROGRESS_ANSWERED && request->header.op == STORE_STATUS)
        report_status(session->service, &session->output);
    if (progress == PROGRESS_ANSWERED)
        end_reply(session);
    else
        store_buffer_clear(&session->output);
    if (progress == PROGRESS_WAITING) return;
    if (progress == PROGRESS_FAILED || progress == PROGRESS_REFUSED)
        reply_error(session, handling.error.status, &handling.error);
    session->refused |= progress == PROGRESS_REFUSED;
    session->waiting = false;
    service_count(session->service, &request->header, handling.missed || handling.error.status != LL_OK,
                  monotonic_ns() - request->started_ns);
}

void session_advance(Session *session) {
    while (!session->refused && !session->output.bytes) {
        ll_error error;
        ll_status status = session->waiting ? LL_OK : take_request(session, &error);
        if (status != LL_OK) {
            reply_error(session, status, &error);
            session->refused = true;
        }
        if (!session->waiting) break;
        run_request(session);
        if (session->waiting) return;
    }
    drop_consumed_input(session);
}

void session_follow_up(Session *session) { handle_touches(&session->service->cache, &session->request); }

bool session_end(Session *session, bool keep_writes) {
    if (session->client) service_leave(session->service, session->client);
    session->client = NULL;
    if (session->request.task) task_release(session->request.task);
    if (session->request.rest) task_release(session->request.rest);
    session->request.task = session->request.rest = NULL;
    session->waiting = false;
    store_buffer_free(&session->input);
    store_buffer_free(&session->output);
    store_buffer_free(&session->request.storage);
    return holds_end(&session->holds, session->service, keep_writes);
}
