#include "store/client/handle.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/error.h"
#include "lowland/cpu.h"
#include "store/client/copy/locate.h"
#include "store/client/launch.h"

enum { DEFAULT_TIMEOUT_MS = 60000, MOST_DEFAULT_THREADS = 4, LAUNCH_TRIES = 3 };

/* Guards the list of handles, their lists of connections and their pools' counts. It is held across a fork, so the
 * child knows of every socket that it has inherited. */
static pthread_mutex_t registry_lock = PTHREAD_MUTEX_INITIALIZER;
static Link handles = {&handles, &handles};

static void lock_registry(void) { pthread_mutex_lock(&registry_lock); }
static void unlock_registry(void) { pthread_mutex_unlock(&registry_lock); }

static void begin_in_this_process(ll_store *store) {
    snprintf(store->name, sizeof store->name, "%d-%" PRIx64, getpid(), monotonic_ns());
    list_init(&store->connections);
    store->anchor = NULL;
    store->direct = (StoreDirect){PTHREAD_MUTEX_INITIALIZER, PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP,
                                  PTHREAD_MUTEX_INITIALIZER};
    store_claims_init(&store->direct.reservations);
    store_claims_init(&store->direct.leases);
}

/* A child that kept its parent's sockets would keep a dead parent's holds alive. Their memory is left alone, since a
 * thread that no longer exists may have been changing it. */
static void after_fork_in_child(void) {
    LIST_EACH(handle, &handles) {
        ll_store *store = LIST_MEMBER(handle, ll_store, link);
        LIST_EACH(link, &store->connections) close(LIST_MEMBER(link, StoreConnection, link)->fd);
        begin_in_this_process(store);
    }
    store_locator_forget_process();
    unlock_registry();
}

static void watch_forks(void) { pthread_atfork(lock_registry, unlock_registry, after_fork_in_child); }

static void disconnect(StoreConnection *connection) {
    /* One that is still borrowed, and sound, is the one with the leases, and its handle is being closed. */
    store_connection_say_goodbye(connection, connection->busy && !connection->broken);
    lock_registry();
    close(connection->fd);
    list_remove(&connection->link);
    StorePool *unused = connection->pool && !--connection->pool->users ? connection->pool : NULL;
    unlock_registry();
    if (unused) store_pool_unmap(unused);
    store_buffer_free(&connection->request);
    store_buffer_free(&connection->reply);
    store_buffer_free(&connection->grants);
    free(connection);
}

static ll_status attach_pool(ll_store *store, StoreConnection *connection, const StoreWelcome *welcome, int fd,
                             ll_error *error) {
    lock_registry();
    StorePool *pool = NULL;
    LIST_EACH(link, &store->connections) {
        StorePool *known = LIST_MEMBER(link, StoreConnection, link)->pool;
        if (known && known->instance == welcome->instance) pool = known;
    }
    ll_status status = pool ? LL_OK : store_pool_map(fd, welcome, &pool, error);
    if (status == LL_OK) {
        pool->users++;
        connection->pool = pool;
        store->may_start = false;
        store->was_private = welcome->is_private;
    }
    unlock_registry();
    return status;
}

static ll_status dial(ll_store *store, ll_store_role role, StoreConnection **dialled, ll_error *error) {
    StoreConnection *connection = malloc(sizeof *connection);
    if (!connection) return ll_fail(error, LL_NO_MEMORY, "out of memory");
    lock_registry();
    *connection = (StoreConnection){
        .fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0), .options = &store->options, .busy = true};
    ll_status status = connection->fd < 0 ? ll_fail_errno(error, errno, "cannot make a socket") : LL_OK;
    list_append(&store->connections, &connection->link);
    unlock_registry();
    StoreWelcome welcome;
    int pool_fd = -1;
    if (status == LL_OK) status = store_connection_greet(connection, store->name, role, &welcome, &pool_fd, error);
    if (status == LL_OK) status = attach_pool(store, connection, &welcome, pool_fd, error);
    if (pool_fd >= 0) close(pool_fd);
    if (status == LL_OK)
        *dialled = connection;
    else
        disconnect(connection);
    return status;
}

/* A timeout or an interruption closes a connection, which must not look like the end of a donor. */
static ll_status renew_anchor(ll_store *store, const StoreConnection *fresh, ll_error *error) {
    lock_registry();
    bool anchored = store->anchor && store->anchor->pool == fresh->pool;
    unlock_registry();
    if (anchored) return LL_OK;
    StoreConnection *anchor = NULL;
    if (fresh->ends_with_donors) LL_TRY(dial(store, store->options.role, &anchor, error));
    if (anchor) anchor->broken = true; /* it has no holds to linger over */
    lock_registry();
    StoreConnection *replaced = store->anchor;
    store->anchor = anchor;
    unlock_registry();
    if (replaced) disconnect(replaced);
    return LL_OK;
}

static ll_status dial_anchored(ll_store *store, StoreConnection **dialled, ll_error *error) {
    LL_TRY(dial(store, LL_STORE_USER, dialled, error));
    ll_status status = store->options.role == LL_STORE_USER ? LL_OK : renew_anchor(store, *dialled, error);
    if (status == LL_OK) return LL_OK;
    (*dialled)->broken = true;
    disconnect(*dialled);
    *dialled = NULL;
    return status;
}

static StoreConnection *take_idle(ll_store *store) {
    StoreConnection *idle = NULL;
    lock_registry();
    for (Link *link = store->connections.next; !idle && link != &store->connections; link = link->next)
        // NOLINTNEXTLINE(clang-analyzer-unix.Malloc): the analyser does not see that list_remove changes the head
        if (!LIST_MEMBER(link, StoreConnection, link)->busy) idle = LIST_MEMBER(link, StoreConnection, link);
    if (idle) idle->busy = true;
    unlock_registry();
    return idle;
}

/* A private daemon is replaced, but only after the caller has been told that its values are gone. Any other is
 * somebody's to restart, and a private one must not take its socket meanwhile. */
static void note_loss(ll_store *store) {
    lock_registry();
    store->may_start |= store->was_private && store->socket.is_default && !store->options.never_start;
    unlock_registry();
}

ll_status store_borrow(ll_store *store, StoreConnection **connection, ll_error *error) {
    while ((*connection = take_idle(store))) {
        if (!store_connection_lost(*connection)) return LL_OK;
        disconnect(*connection);
    }
    lock_registry();
    int tries = store->may_start ? LAUNCH_TRIES : 0; /* more than one, since an idle daemon may leave as we come */
    unlock_registry();
    for (;; tries--) {
        ll_status status = dial_anchored(store, connection, error);
        if (status != LL_NOT_FOUND && status != LL_PEER_LOST) return status;
        if (!tries) break;
        LL_TRY(store_launch(&store->options, error));
    }
    note_loss(store);
    if (error) error->status = LL_PEER_LOST;
    return LL_PEER_LOST;
}

ll_status store_give_back(ll_store *store, StoreConnection *connection, ll_status status) {
    if (status == LL_PEER_LOST) note_loss(store);
    if (connection->broken) {
        disconnect(connection);
        return status;
    }
    connection->waited_ns = 0;
    lock_registry();
    connection->busy = false;
    unlock_registry();
    return status;
}

static ll_status choose_threads(uint32_t *threads, ll_error *error) {
    if (*threads > LL_STORE_MAX_COPY_THREADS)
        return ll_fail(error, LL_INVALID, "%u threads; expected at most %d", *threads, LL_STORE_MAX_COPY_THREADS);
    if (*threads) return LL_OK;
    const char *text = getenv("LOWLAND_STORE_THREADS");
    char *end = NULL;
    long wanted = text && *text ? strtol(text, &end, 10) : ll_cpu_count() / 2;
    if (end && (*end || wanted < 1 || wanted > LL_STORE_MAX_COPY_THREADS))
        return ll_fail(error, LL_INVALID, "LOWLAND_STORE_THREADS is '%s'; expected 1 to %d", text,
                       LL_STORE_MAX_COPY_THREADS);
    if (!end && wanted > MOST_DEFAULT_THREADS) wanted = MOST_DEFAULT_THREADS;
    *threads = wanted < 1 ? 1 : (uint32_t)wanted;
    return LL_OK;
}

static ll_status configure(ll_store *store, ll_error *error) {
    ll_store_options *options = &store->options;
    if ((unsigned)options->role > LL_STORE_GUEST)
        return ll_fail(error, LL_INVALID, "there is no role %u", options->role);
    LL_TRY(store_socket_choose(options->socket, &store->socket, error));
    options->socket = store->socket.path;
    if (options->program) {
        snprintf(store->program, sizeof store->program, "%s", options->program);
        options->program = store->program;
    }
    if (!options->timeout_ms) options->timeout_ms = DEFAULT_TIMEOUT_MS;
    store->may_start = store->socket.is_default && !options->never_start;
    return choose_threads(&options->copy_threads, error);
}

ll_status ll_store_open(const ll_store_options *options, ll_store **opened, ll_error *error) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, watch_forks);
    *opened = NULL;
    ll_store *store = calloc(1, sizeof *store);
    if (!store) return ll_fail(error, LL_NO_MEMORY, "out of memory");
    if (options) store->options = *options;
    begin_in_this_process(store);
    lock_registry();
    list_append(&handles, &store->link);
    unlock_registry();
    StoreConnection *connection = NULL;
    ll_status status = configure(store, error);
    if (status == LL_OK) status = store_borrow(store, &connection, error);
    if (status != LL_OK) {
        ll_store_close(store);
        return status;
    }
    *opened = store;
    return store_give_back(store, connection, LL_OK);
}

void ll_store_close(ll_store *store) {
    if (!store) return;
    store_claims_clear(&store->direct.reservations);
    store_claims_clear(&store->direct.leases);
    LIST_EACH(link, &store->connections) disconnect(LIST_MEMBER(link, StoreConnection, link));
    lock_registry();
    list_remove(&store->link);
    unlock_registry();
    free(store);
}
