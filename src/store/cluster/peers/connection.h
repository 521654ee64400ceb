/* Frames in and out of one connection. */
#pragma once

#include "store/cluster/state.h"

PeerConnection *connection_open(Cluster *cluster, int fd, SSL_CTX *tls, Peer *dialled, bool for_values);
void connection_close(PeerConnection *connection, const char *reason);
/* A closed one lasts until this, since an event for it may be pending. */
void connections_free_closed(Cluster *cluster);
/* Does all that it can do now. */
void connection_advance(PeerConnection *connection, uint32_t events);
void connection_wake(PeerConnection *connection);
/* Queues a frame's head, and fills in its `removals`. The caller appends the body to the channel's output. */
StoreBuffer *connection_begin(PeerConnection *connection, FrameHead head);
void connection_reply(PeerConnection *connection, const FrameHead *request, const void *body, size_t bytes);
