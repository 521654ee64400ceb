#include "store/daemon/report/web.h"

#include "base/error.h"

#ifdef HAVE_MICROHTTPD

#include <errno.h>
#include <microhttpd.h>
#include <stdio.h>
#include <unistd.h>

#include "store/cluster/address.h"
#include "store/daemon/report/routes.h"

enum { MAX_CONNECTIONS = 64, IDLE_SECONDS = 15 };

static Key find_parameter(void *connection, const char *name) {
    const char *text = NULL;
    size_t bytes = 0;
    MHD_lookup_connection_value_n(connection, MHD_GET_ARGUMENT_KIND, name, strlen(name), &text, &bytes);
    return (Key){text, text ? (uint32_t)bytes : 0};
}

static enum MHD_Result respond(void *service, struct MHD_Connection *connection, const char *path, const char *method,
                               const char *version, const char *upload, size_t *upload_bytes, void **state) {
    (void)version, (void)upload;
    if (!*state || *upload_bytes) { /* answer only once the body, which no route reads, has gone by */
        *state = connection;
        *upload_bytes = 0;
        return MHD_YES;
    }
    WebReply reply = route(service, &(WebRequest){method, path, find_parameter, connection});
    struct MHD_Response *response =
        reply.body.failed ? NULL
                          : MHD_create_response_from_buffer(reply.body.bytes, reply.body.data, MHD_RESPMEM_MUST_FREE);
    if (!response) {
        store_buffer_free(&reply.body);
        return MHD_NO;
    }
    MHD_add_response_header(response, "Content-Type", reply.type);
    MHD_add_response_header(response, "X-Content-Type-Options", "nosniff");
    enum MHD_Result result = MHD_queue_response(connection, reply.code, response);
    MHD_destroy_response(response);
    return result;
}

ll_status web_start(Service *service, const char *address, Web **web, ll_error *error) {
    Endpoint endpoint;
    LL_TRY(address_resolve("--metrics", address, &endpoint, error));
    int listener = address_listen(&endpoint, MAX_CONNECTIONS);
    *web = listener < 0 ? NULL
                        : MHD_start_daemon(MHD_USE_EPOLL, 0, NULL, NULL, respond, service, MHD_OPTION_LISTEN_SOCKET,
                                           listener, MHD_OPTION_CONNECTION_LIMIT, (unsigned)MAX_CONNECTIONS,
                                           MHD_OPTION_CONNECTION_TIMEOUT, (unsigned)IDLE_SECONDS, MHD_OPTION_END);
    int failure = errno;
    char text[ADDRESS_BYTES];
    address_text(&endpoint, text);
    if (*web)
        snprintf(service->metrics_url, sizeof service->metrics_url, "http://%s", text);
    else if (listener >= 0)
        close(listener);
    return *web ? LL_OK : ll_fail_errno(error, failure, "--metrics: cannot listen on %s", address);
}

void web_stop(Web *web) { MHD_stop_daemon(web); }
int web_fd(Web *web) { return MHD_get_daemon_info(web, MHD_DAEMON_INFO_EPOLL_FD)->epoll_fd; }
void web_run(Web *web) { MHD_run(web); }

int web_timeout_ms(Web *web) {
    unsigned long long timeout_ms = 0;
    return MHD_get_timeout(web, &timeout_ms) == MHD_YES ? (int)timeout_ms : -1;
}

#else

ll_status web_start(Service *service, const char *address, Web **web, ll_error *error) {
    (void)service, (void)address, (void)web;
    return ll_fail(error, LL_UNSUPPORTED,
                   "--metrics was left out of this build by LOWLAND_STORE_HTTP=OFF; build again without that option");
}

void web_stop(Web *web) { (void)web; }
int web_fd(Web *web) { return (void)web, -1; }
int web_timeout_ms(Web *web) { return (void)web, -1; }
void web_run(Web *web) { (void)web; }

#endif
