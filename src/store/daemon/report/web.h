/* The HTTP server. It has no thread: the daemon's loop drives it, so routes read the cache without locks. */
#pragma once

#include "store/engine/session/service.h"

typedef struct MHD_Daemon Web;

/* `address` is PORT, :PORT (both on loopback), HOST:PORT or an http:// URL. Fills the service's `metrics_url`. */
ll_status web_start(Service *service, const char *address, Web **web, ll_error *error);
void web_stop(Web *web);

/* Call web_run when this is readable, or when web_timeout_ms, which is -1 for never, has passed. */
int web_fd(Web *web);
int web_timeout_ms(Web *web);
void web_run(Web *web);
