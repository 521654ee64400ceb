#include "store/daemon/web.h"

#include "base/error.h"

#ifdef HAVE_MICROHTTPD

#include <errno.h>
#include <microhttpd.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "store/daemon/routes.h"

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

static ll_status resolve(const char *address, struct addrinfo **found, ll_error *error) {
    static const char scheme[] = "http://";
    const char *host = strncmp(address, scheme, strlen(scheme)) ? address : address + strlen(scheme);
    const char *colon = strrchr(host, ':'), *digits = colon ? colon + 1 : host;
    char *end = NULL, name[256] = "127.0.0.1", port_text[8];
    unsigned long port = strtoul(digits, &end, 10);
    if (end == digits || port > UINT16_MAX || (*end && strcmp(end, "/") != 0))
        return ll_fail(error, LL_INVALID, "--metrics is '%s'; expected HOST:PORT or PORT", address);
    int bracket = *host == '[';
    if (colon && colon - host > 2 * bracket)
        snprintf(name, sizeof name, "%.*s", (int)(colon - host) - 2 * bracket, host + bracket);
    snprintf(port_text, sizeof port_text, "%lu", port);
    int failure =
        getaddrinfo(name, port_text, &(struct addrinfo){.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV}, found);
    return failure ? ll_fail(error, LL_INVALID, "--metrics: cannot find the host '%s': %s", name, gai_strerror(failure))
                   : LL_OK;
}

static void note_url(Service *service, int listener) {
    struct sockaddr_storage bound = {0};
    socklen_t length = sizeof bound;
    char host[64] = "", port[8] = "";
    getsockname(listener, (struct sockaddr *)&bound, &length);
    getnameinfo((struct sockaddr *)&bound, length, host, sizeof host, port, sizeof port,
                NI_NUMERICHOST | NI_NUMERICSERV);
    snprintf(service->metrics_url, sizeof service->metrics_url,
             bound.ss_family == AF_INET6 ? "http://[%s]:%s" : "http://%s:%s", host, port);
}

ll_status web_start(Service *service, const char *address, Web **web, ll_error *error) {
    struct addrinfo *found = NULL;
    LL_TRY(resolve(address, &found, error));
    int listener = socket(found->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    bool listening = listener >= 0 && !setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) &&
                     !bind(listener, found->ai_addr, found->ai_addrlen) && !listen(listener, MAX_CONNECTIONS);
    *web = !listening ? NULL
                      : MHD_start_daemon(MHD_USE_EPOLL, 0, NULL, NULL, respond, service, MHD_OPTION_LISTEN_SOCKET,
                                         listener, MHD_OPTION_CONNECTION_LIMIT, (unsigned)MAX_CONNECTIONS,
                                         MHD_OPTION_CONNECTION_TIMEOUT, (unsigned)IDLE_SECONDS, MHD_OPTION_END);
    int failure = errno;
    freeaddrinfo(found);
    if (*web)
        note_url(service, listener);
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
                   "--metrics needs libmicrohttpd, which was missing when lowland was built; install "
                   "libmicrohttpd-dev (Debian, Ubuntu) or libmicrohttpd-devel (Fedora) and build lowland again");
}

void web_stop(Web *web) { (void)web; }
int web_fd(Web *web) { return (void)web, -1; }
int web_timeout_ms(Web *web) { return (void)web, -1; }
void web_run(Web *web) { (void)web; }

#endif
