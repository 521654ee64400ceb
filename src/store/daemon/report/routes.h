/* What the daemon answers over HTTP: MemCache's read-only routes, and /status. */
#pragma once

#include "store/engine/session/service.h"

typedef struct {
    const char *method, *path;
    /* The query's parameter of that name, with no text if there is none. */
    Key (*parameter)(void *context, const char *name);
    void *context;
} WebRequest;

typedef struct {
    unsigned code;
    const char *type;
    StoreBuffer body;
} WebReply;

WebReply route(Service *service, const WebRequest *request);
