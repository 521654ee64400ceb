/* The daemon's one loop. No socket ever blocks it. */
#pragma once

#include "store/daemon/listener.h"
#include "store/daemon/report/web.h"

typedef struct {
    Service *service;
    Listener *listener;
    Web *web;         /* or null */
    int stop_fd;      /* each time this is readable counts as one request to stop */
    uint64_t idle_ns; /* stop after this long without a client; 0 for never */
} ServerOptions;

/* Serves until told to stop, and saves values to disk unless told a second time. Then closes all that it was given. */
ll_status server_run(const ServerOptions *options, ll_error *error);
