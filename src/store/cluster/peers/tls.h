/* Mutual TLS between hosts. */
#pragma once

#include <openssl/ssl.h>

#include "store/cluster/cluster.h"

enum { PASSWORD_BYTES = 1024 };

/* For both ends of a connection. Each demands a certificate that the CA has signed. */
ll_status tls_open(const TlsFiles *files, SSL_CTX **context, ll_error *error);
/* The file's first line. Empty if `path` is null. */
ll_status tls_read_password(const char *path, char password[PASSWORD_BYTES], ll_error *error);
bool tls_names(X509 *certificate, const char *host);
/* Why this thread's last call of OpenSSL failed. `session` may be null. */
const char *tls_reason(const SSL *session);
