/* Frames in and out of one connection. */
#pragma once

#include "store/cluster/state.h"

Conversation *conversation_open(Cluster *cluster, int fd, SSL_CTX *tls, Peer *dialled, bool for_values);
void conversation_close(Conversation *conversation, const char *reason);
/* A closed one lasts until this, since an event for it may be pending. */
void conversations_free_closed(Cluster *cluster);
/* Does all that it can do now. */
void conversation_advance(Conversation *conversation, uint32_t events);
void conversation_wake(Conversation *conversation);
/* Queues a frame's head, and fills in its `removals`. The caller appends the body to the channel's output. */
StoreBuffer *conversation_begin(Conversation *conversation, FrameHead head);
void conversation_reply(Conversation *conversation, const FrameHead *request, const void *body, size_t bytes);
