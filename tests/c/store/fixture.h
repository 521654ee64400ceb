/* A daemon on a thread of the test, in a folder of its own. */
#pragma once

#include <ftw.h>
#include <inttypes.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "check.h"
#include "store/daemon/server.h"

typedef struct {
    char folder[64], socket[96], disk[96];
    Service service;
    Listener listener;
    ServerOptions server;
    pthread_t thread;
} Fixture;

/* LOWLAND_TEST_SEED chooses another run. */
static inline uint64_t announce_seed(void) {
    const char *text = getenv("LOWLAND_TEST_SEED");
    uint64_t seed = text ? strtoull(text, NULL, 10) : 1;
    printf("LOWLAND_TEST_SEED=%" PRIu64 "\n", seed);
    fflush(stdout);
    return seed;
}

static inline void fill_random(void *memory, size_t bytes, uint64_t seed) {
    for (size_t done = 0; done < bytes; done += sizeof seed) {
        uint64_t word = next_random(&seed);
        memcpy((char *)memory + done, &word, bytes - done < sizeof word ? bytes - done : sizeof word);
    }
}

static inline void open_service(Fixture *fixture, uint64_t memory_bytes, uint64_t disk_bytes) {
    snprintf(fixture->folder, sizeof fixture->folder, "/tmp/lowland-test-XXXXXX");
    CHECK(mkdtemp(fixture->folder));
    snprintf(fixture->socket, sizeof fixture->socket, "%s/socket", fixture->folder);
    snprintf(fixture->disk, sizeof fixture->disk, "%s/disk", fixture->folder);
    ll_error error;
    CacheOptions options = {memory_bytes, memory_bytes, disk_bytes ? fixture->disk : NULL, disk_bytes};
    CHECK_OK(service_open(&fixture->service, &options, &error), &error);
}

static inline int remove_path(const char *path, const struct stat *found, int kind, struct FTW *walk) {
    (void)found, (void)kind, (void)walk;
    return remove(path);
}

static inline void remove_folder(const Fixture *fixture) {
    CHECK(!nftw(fixture->folder, remove_path, 8, FTW_DEPTH | FTW_PHYS));
}

static inline void *serve(void *options) {
    ll_error error;
    CHECK_OK(server_run(options, &error), &error);
    return NULL;
}

static inline ll_store *start_daemon(Fixture *fixture, uint64_t memory_bytes, uint64_t disk_bytes) {
    open_service(fixture, memory_bytes, disk_bytes);
    ll_error error;
    CHECK_OK(listener_open(&fixture->listener, fixture->socket, NULL, &error), &error);
    fixture->server = (ServerOptions){&fixture->service, &fixture->listener, .stop_fd = eventfd(0, EFD_NONBLOCK)};
    CHECK(!pthread_create(&fixture->thread, NULL, serve, &fixture->server));
    ll_store *store = NULL;
    CHECK_OK(ll_store_open(&(ll_store_options){fixture->socket, .copy_threads = 3}, &store, &error), &error);
    return store;
}

static inline void stop_daemon(Fixture *fixture, ll_store *store) {
    ll_error error;
    CHECK_OK(ll_store_stop(store, &error), &error);
    ll_store_close(store);
    CHECK(!pthread_join(fixture->thread, NULL));
    close(fixture->server.stop_fd);
    remove_folder(fixture);
}
