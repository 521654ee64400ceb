/* TCP addresses, as flags give them. */
#pragma once

#include <netdb.h>
#include <stdbool.h>

#include "lowland/error.h"

enum { HOST_BYTES = 256, ADDRESS_BYTES = 80 };

typedef struct {
    char host[HOST_BYTES], port[8]; /* the host may be empty */
    struct sockaddr_storage address;
    socklen_t address_bytes;
} Endpoint;

/* Takes HOST:PORT, [HOST]:PORT, :PORT or PORT, and fills the first two fields. */
bool address_split(const char *text, Endpoint *endpoint);
/* Fills all the fields. No host means loopback. `flag` is for the message; without one, no name server is asked. */
ll_status address_resolve(const char *flag, const char *text, Endpoint *endpoint, ll_error *error);
/* Gives a socket that does not block, or -1 with errno set. Fills in the port that it took. */
int address_listen(Endpoint *endpoint, int backlog);
/* Numeric, as HOST:PORT. */
void address_text(const Endpoint *endpoint, char text[ADDRESS_BYTES]);

bool address_is_loopback(const Endpoint *endpoint);
bool address_is_any(const Endpoint *endpoint);
/* Asks no name server. */
bool address_names_loopback(const char *host);
