/* The transport: bytes to and from one peer, over TCP, with or without TLS. No call blocks for longer than it is told
 * to. One thread at a time may use a channel. */
#pragma once

#include <sys/uio.h>

#include "store/cluster/peers/tls.h"

typedef struct {
    int fd;
    SSL *tls; /* or null */
    const Cache *cache;
    StoreBuffer input, output;
    size_t consumed, sent; /* of those two */
    /* The payload: iovecs in the pool that follow the output, or the input that has been consumed. */
    StoreBuffer runs;
    size_t next_run;
    uint64_t payload_bytes;
    bool sends_payload;
    bool needs_room;     /* set when it is stuck until the socket takes more */
    const char *failure; /* after which it is only good to close */
} Channel;

/* Takes over `fd`, which does not block and may still be connecting. `tls` may be null. */
void channel_open(Channel *channel, int fd, SSL_CTX *tls, bool dialled, bool for_values, const Cache *cache);
void channel_close(Channel *channel);

/* Says whether all the output has gone. */
bool channel_flush(Channel *channel);
/* Says whether more input has come. */
bool channel_fill(Channel *channel);

/* The entry must stay pinned until the channel is closed or the receiver has all its bytes, since the kernel may send
 * from the pool's own pages. */
void channel_add_payload(Channel *channel, const Entry *entry, bool sends);
/* Moves payload until it is done, the peer has been idle for `idle_ms`, or a fair turn is over. */
void channel_pump(Channel *channel, int idle_ms);
