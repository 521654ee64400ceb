/* Takes a session's requests from its input, and gives each to the cluster or the engine. No socket is touched here. */
#pragma once

#include "store/engine/session/session.h"

/* Handles requests from the input until one has left a reply in the output, or has to wait, or the input runs out. */
void session_advance(Session *session);
/* The work that a client need not wait for. Call it once the reply is sent, before any other session advances. */
void session_follow_up(Session *session);
/* With `keep_writes`, says whether reserved space is left; call again to give that up. */
bool session_end(Session *session, bool keep_writes);
