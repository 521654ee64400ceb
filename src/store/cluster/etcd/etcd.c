#include "store/cluster/etcd/etcd.h"

#include <curl/curl.h>
#include <limits.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/error.h"
#include "store/cluster/address.h"
#include "store/cluster/peers/tls.h"
#include "store/engine/system/process.h"

enum { MAX_ENDPOINTS = 16, URL_BYTES = HOST_BYTES + 32, MAX_REPLY_BYTES = 64 << 20, QUOTED_BYTES = 200 };

struct Etcd {
    char endpoints[MAX_ENDPOINTS][URL_BYTES];
    size_t endpoint_count, current;
    CURLM *multi;
    CURL *call, *watch;
    struct curl_slist *headers;
    bool calling, watching;
    CURLcode result;
    char reason[CURL_ERROR_SIZE];
    StoreBuffer reply, stream;
    json_t *parsed_reply;
    EtcdWatcher *watcher;
    void *context;
};

static ll_status add_endpoint(Etcd *etcd, const char *text, size_t bytes, const ClusterOptions *options,
                              ll_error *error) {
    while (bytes && text[bytes - 1] == '/') bytes--;
    bool has_certificate = options->etcd_tls.cert;
    const char *scheme = memmem(text, bytes, "://", 3) ? "" : has_certificate ? "https://" : "http://";
    char *url = etcd->endpoints[etcd->endpoint_count];
    int length = snprintf(url, URL_BYTES, "%s%.*s", scheme, (int)bytes, text);
    bool secure = !strncmp(url, "https://", strlen("https://"));
    Endpoint endpoint;
    if (length >= URL_BYTES || (!secure && strncmp(url, "http://", strlen("http://")) != 0) ||
        !address_split(strstr(url, "://") + 3, &endpoint) || !*endpoint.host)
        return ll_fail(error, LL_INVALID,
                       "--etcd has '%.*s'; expected URLs such as https://10.0.0.1:2379, with commas between",
                       (int)bytes, text);
    etcd->endpoint_count++;
    if ((secure && has_certificate) || options->insecure || address_names_loopback(endpoint.host)) return LL_OK;
    return ll_fail(
        error, LL_INVALID,
        "%s is beyond loopback, so it needs https:// and a certificate (--tls-ca, --tls-cert and --tls-key), "
        "or else --insecure",
        url);
}

static size_t collect(char *data, size_t size, size_t count, void *context) {
    StoreBuffer *buffer = context;
    store_buffer_append(buffer, data, size * count);
    return buffer->failed || buffer->bytes > MAX_REPLY_BYTES ? 0 : size * count;
}

/* libcurl reads the file for each connection, by when a daemon in the background has left its folder. */
static void set_path(CURL *handle, CURLoption option, const char *path) {
    char folder[PATH_MAX], absolute[2 * PATH_MAX];
    bool relative = path && *path != '/' && getcwd(folder, sizeof folder);
    if (relative) snprintf(absolute, sizeof absolute, "%s/%s", folder, path);
    curl_easy_setopt(handle, option, relative ? absolute : path);
}

static void configure(const Etcd *etcd, CURL *handle, const ClusterOptions *options, const char *password,
                      StoreBuffer *sink) {
    const TlsFiles *files = &options->etcd_tls;
    curl_easy_setopt(handle, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(handle, CURLOPT_PROXY, ""); /* whatever the environment says */
    curl_easy_setopt(handle, CURLOPT_HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1);
    curl_easy_setopt(handle, CURLOPT_HTTPHEADER, etcd->headers);
    curl_easy_setopt(handle, CURLOPT_TCP_KEEPALIVE, 1L);
    curl_easy_setopt(handle, CURLOPT_WRITEFUNCTION, collect);
    curl_easy_setopt(handle, CURLOPT_WRITEDATA, sink);
    set_path(handle, CURLOPT_SSLCERT, files->cert);
    set_path(handle, CURLOPT_SSLKEY, files->key);
    curl_easy_setopt(handle, CURLOPT_KEYPASSWD, password);
    set_path(handle, CURLOPT_CRLFILE, files->crl);
    if (!files->ca) return;
    if (options->any_name) curl_easy_setopt(handle, CURLOPT_SSL_VERIFYHOST, 0L);
    set_path(handle, CURLOPT_CAINFO, files->ca);
    curl_easy_setopt(handle, CURLOPT_CAPATH, NULL); /* or the system's CAs would count too */
}

ll_status etcd_open(const ClusterOptions *options, Etcd **opened, ll_error *error) {
    Etcd *etcd = *opened = calloc(1, sizeof *etcd);
    if (!etcd) return ll_fail(error, LL_NO_MEMORY, "out of memory");
    for (const char *text = options->etcd;; text++) {
        if (etcd->endpoint_count == MAX_ENDPOINTS)
            return ll_fail(error, LL_INVALID, "--etcd has more than %d URLs", MAX_ENDPOINTS);
        text += strspn(text, " ");
        LL_TRY(add_endpoint(etcd, text, strcspn(text, ","), options, error));
        if (!*(text += strcspn(text, ","))) break;
    }
    etcd->current = (size_t)getpid() % etcd->endpoint_count; /* spreads the hosts over etcd's members */
    char password[PASSWORD_BYTES];
    LL_TRY(tls_read_password(options->etcd_tls.password, password, error));
    if (curl_global_init(CURL_GLOBAL_DEFAULT) || !(etcd->multi = curl_multi_init()) ||
        !(etcd->call = curl_easy_init()) || !(etcd->watch = curl_easy_init()) ||
        !(etcd->headers = curl_slist_append(NULL, "Expect:")))
        return ll_fail(error, LL_SYSTEM, "cannot start libcurl");
    configure(etcd, etcd->call, options, password, &etcd->reply);
    configure(etcd, etcd->watch, options, password, &etcd->stream);
    curl_easy_setopt(etcd->call, CURLOPT_ERRORBUFFER, etcd->reason);
    OPENSSL_cleanse(password, sizeof password);
    return LL_OK;
}

void etcd_close(Etcd *etcd) {
    if (!etcd) return;
    etcd_end_watch(etcd);
    curl_easy_cleanup(etcd->call);
    curl_easy_cleanup(etcd->watch);
    curl_multi_cleanup(etcd->multi);
    curl_slist_free_all(etcd->headers);
    json_decref(etcd->parsed_reply);
    store_buffer_free(&etcd->reply);
    store_buffer_free(&etcd->stream);
    free(etcd);
}

static bool start(Etcd *etcd, CURL *handle, const char *method, json_t *body) {
    char url[URL_BYTES + 32], *text = json_dumps(body, JSON_COMPACT);
    json_decref(body);
    snprintf(url, sizeof url, "%s/v3/%s", etcd->endpoints[etcd->current], method);
    bool started = text && !curl_easy_setopt(handle, CURLOPT_URL, url) &&
                   !curl_easy_setopt(handle, CURLOPT_POSTFIELDSIZE, (long)strlen(text)) &&
                   !curl_easy_setopt(handle, CURLOPT_COPYPOSTFIELDS, text) &&
                   !curl_multi_add_handle(etcd->multi, handle);
    free(text);
    return started;
}

/* The stream is one message a line. */
static void deliver(Etcd *etcd) {
    StoreBuffer *stream = &etcd->stream;
    size_t done = 0;
    for (const char *end;
         etcd->watching && done < stream->bytes && (end = memchr(stream->data + done, '\n', stream->bytes - done));
         done = (size_t)(end + 1 - stream->data)) {
        json_t *message = json_loadb(stream->data + done, (size_t)(end - stream->data) - done, 0, NULL);
        etcd->watcher(etcd->context, json_object_get(message, "result"));
        json_decref(message);
    }
    if (done) memmove(stream->data, stream->data + done, stream->bytes -= done);
}

static void perform(Etcd *etcd) {
    int count = 0;
    bool watch_ended = false;
    curl_multi_perform(etcd->multi, &count);
    for (const CURLMsg *message; (message = curl_multi_info_read(etcd->multi, &count));) {
        watch_ended |= message->easy_handle == etcd->watch;
        if (message->easy_handle != etcd->call) continue;
        etcd->result = message->data.result;
        etcd->calling = false;
    }
    deliver(etcd);
    if (watch_ended) etcd_end_watch(etcd);
}

void etcd_wait(Etcd *etcd, int timeout_ms) {
    curl_multi_poll(etcd->multi, NULL, 0, timeout_ms, NULL);
    perform(etcd);
}

void etcd_wake(Etcd *etcd) { curl_multi_wakeup(etcd->multi); }

ll_status etcd_call(Etcd *etcd, const char *method, json_t *body, long timeout_ms, const json_t **reply,
                    ll_error *error) {
    store_buffer_clear(&etcd->reply);
    *etcd->reason = '\0';
    etcd->result = CURLE_OUT_OF_MEMORY;
    curl_easy_setopt(etcd->call, CURLOPT_TIMEOUT_MS, timeout_ms);
    for (etcd->calling = start(etcd, etcd->call, method, body); etcd->calling;) etcd_wait(etcd, (int)timeout_ms);
    curl_multi_remove_handle(etcd->multi, etcd->call);
    long code = 0;
    curl_easy_getinfo(etcd->call, CURLINFO_RESPONSE_CODE, &code);
    const char *text = etcd->reply.bytes ? etcd->reply.data : "";
    json_decref(etcd->parsed_reply);
    etcd->parsed_reply = json_loadb(text, etcd->reply.bytes, JSON_DISABLE_EOF_CHECK, NULL);
    const json_t *result = json_object_get(etcd->parsed_reply, "result"); /* a streaming method wraps its reply */
    *reply = result ? result : etcd->parsed_reply;
    if (etcd->result == CURLE_OK && code == 200 && json_object_get(*reply, "header")) return LL_OK;

    const char *endpoint = etcd->endpoints[etcd->current];
    etcd->current = (etcd->current + 1) % etcd->endpoint_count;
    etcd_end_watch(etcd);
    ll_error lack;
    if (etcd->result != CURLE_OK && process_lacks_descriptors(process_try_descriptor(), &lack))
        return ll_fail(error, LL_PEER_LOST, "cannot reach etcd at %s: %s", endpoint, lack.message);
    if (etcd->result != CURLE_OK)
        return ll_fail(error, LL_PEER_LOST, "cannot reach etcd at %s: %s", endpoint,
                       *etcd->reason ? etcd->reason : curl_easy_strerror(etcd->result));
    static const char over_quota[] = "database space exceeded";
    if (memmem(text, etcd->reply.bytes, over_quota, strlen(over_quota)))
        return ll_fail(error, LL_NO_MEMORY,
                       "etcd at %s is over its space quota, and takes no writes; run `etcdctl compact`, `defrag` and "
                       "`alarm disarm`, or raise --quota-backend-bytes",
                       endpoint);
    int quoted = 0;
    while (quoted < QUOTED_BYTES && (size_t)quoted < etcd->reply.bytes && text[quoted] >= ' ') quoted++;
    return ll_fail(error, LL_PEER_LOST, "etcd at %s answered %ld: %.*s", endpoint, code, quoted, text);
}

void etcd_watch(Etcd *etcd, json_t *body, EtcdWatcher *watcher, void *context) {
    etcd_end_watch(etcd);
    store_buffer_clear(&etcd->stream);
    etcd->watcher = watcher;
    etcd->context = context;
    etcd->watching = start(etcd, etcd->watch, "watch", body);
}

bool etcd_watching(const Etcd *etcd) { return etcd->watching; }

void etcd_end_watch(Etcd *etcd) {
    if (etcd->watching) curl_multi_remove_handle(etcd->multi, etcd->watch);
    etcd->watching = false;
}
