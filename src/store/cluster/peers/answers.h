/* What this host does for a peer's request. Whether this host's own lease is live does not matter here: the asker's is,
 * so it has applied every removal that has returned, and its request has waited until this host had too. */
#pragma once

#include "store/cluster/state.h"

/* False if the request breaks the protocol. */
bool answer_request(PeerConnection *connection, const Frame *request);
/* Replies to the peer that asked for the task with each subtask's outcome. */
bool answer_task(Task *task);
/* Stops answering CODE_UNSURE once every member has said what it holds, or has had its time. */
void directory_review(Cluster *cluster);
