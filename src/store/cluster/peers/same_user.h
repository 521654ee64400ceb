/* Stands in for TLS on loopback, where the kernel knows who is at the other end. */
#pragma once

#include <stdbool.h>

/* Whether the far end of a TCP connection is an open socket of this user's, on this machine. Gives 0, or an errno if
 * the kernel would not say. The far end must have been accepted. */
int check_same_user(int fd, bool *is_ours);
