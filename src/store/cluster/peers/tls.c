#include "store/cluster/peers/tls.h"

#include <errno.h>
#include <openssl/err.h>
#include <openssl/x509v3.h>

#include "base/error.h"

ll_status tls_read_password(const char *path, char password[PASSWORD_BYTES], ll_error *error) {
    *password = '\0';
    if (!path) return LL_OK;
    FILE *file = fopen(path, "re");
    if (!file) return ll_fail_errno(error, errno, "cannot read the password in %s", path);
    if (fgets(password, PASSWORD_BYTES, file)) password[strcspn(password, "\r\n")] = '\0';
    fclose(file);
    return LL_OK;
}

const char *tls_reason(const SSL *session) {
    long verdict = session ? SSL_get_verify_result(session) : X509_V_OK;
    if (verdict != X509_V_OK) return X509_verify_cert_error_string(verdict);
    unsigned long code = ERR_peek_error();
    const char *reason =
        ERR_GET_LIB(code) == ERR_LIB_SYS ? strerror(ERR_GET_REASON(code)) : ERR_reason_error_string(code);
    return reason ? reason : "the connection was closed";
}

static ll_status fail_file(const char *what, const char *path, ll_error *error) {
    return ll_fail(error, LL_INVALID, "cannot use the %s in %s: %s", what, path, tls_reason(NULL));
}

static ll_status load(SSL_CTX *context, const TlsFiles *files, ll_error *error) {
    if (!SSL_CTX_load_verify_locations(context, files->ca, NULL)) return fail_file("CA", files->ca, error);
    if (!SSL_CTX_use_certificate_chain_file(context, files->cert)) return fail_file("certificate", files->cert, error);
    if (!SSL_CTX_use_PrivateKey_file(context, files->key, SSL_FILETYPE_PEM) || !SSL_CTX_check_private_key(context))
        return fail_file("key", files->key, error);
    if (!files->crl) return LL_OK;
    X509_STORE *store = SSL_CTX_get_cert_store(context);
    X509_LOOKUP *lookup = X509_STORE_add_lookup(store, X509_LOOKUP_file());
    if (!lookup || !X509_load_crl_file(lookup, files->crl, X509_FILETYPE_PEM))
        return fail_file("revocation list", files->crl, error);
    X509_STORE_set_flags(store, X509_V_FLAG_CRL_CHECK);
    return LL_OK;
}

ll_status tls_open(const TlsFiles *files, SSL_CTX **opened, ll_error *error) {
    char password[PASSWORD_BYTES];
    LL_TRY(tls_read_password(files->password, password, error));
    SSL_CTX *context = *opened = SSL_CTX_new(TLS_method());
    if (!context) return ll_fail(error, LL_SYSTEM, "cannot start OpenSSL: %s", tls_reason(NULL));
    SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION);
    SSL_CTX_set_ciphersuites(context, "TLS_AES_128_GCM_SHA256:TLS_AES_256_GCM_SHA384:TLS_CHACHA20_POLY1305_SHA256");
    SSL_CTX_set_verify(context, SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, NULL);
    SSL_CTX_set_num_tickets(context, 0);
    SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
    SSL_CTX_set_mode(context, SSL_MODE_ENABLE_PARTIAL_WRITE | SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER);
    SSL_CTX_set_default_passwd_cb_userdata(context, password); /* an empty one too, or OpenSSL would prompt */
    ll_status status = load(context, files, error);
    SSL_CTX_set_default_passwd_cb_userdata(context, NULL);
    OPENSSL_cleanse(password, sizeof password);
    return status;
}

bool tls_names(X509 *certificate, const char *host) {
    return certificate &&
           (X509_check_ip_asc(certificate, host, 0) == 1 || X509_check_host(certificate, host, 0, 0, NULL) == 1);
}
