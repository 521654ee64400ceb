/* Dialling, greeting and watching the other hosts. */
#pragma once

#include "store/cluster/state.h"

void peers_accept(Cluster *cluster);
/* Dials, pings, and hangs up on what has stalled. */
void peers_tick(Cluster *cluster);
/* For a connection's first frame. */
void peer_greet(PeerConnection *connection, const Frame *frame);
void peer_ping(Cluster *cluster, Peer *peer);
void peer_handle_stats(PeerConnection *connection, const Frame *reply);
/* Gives the waiting fetches to idle connections, and dials more if need be. */
void peer_start_fetches(Cluster *cluster, Peer *peer);
void peer_forget_connection(PeerConnection *connection, const char *reason);
/* Ends its connections, and forgets what it holds. */
void peer_reset(Cluster *cluster, Peer *peer);
