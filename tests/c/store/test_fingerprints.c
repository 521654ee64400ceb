/* Fingerprints are stored, and hosts of different releases compare them. */
#include "store/fixture.h"

#ifdef HAVE_CLUSTER

#include <openssl/evp.h>

#include "store/cluster/cluster.h"
#include "store/cluster/fingerprint.h"

static Fingerprint siphash_of_openssl(const char *key, size_t key_bytes) {
    Fingerprint hash;
    size_t bytes = sizeof hash;
    EVP_PKEY *secret =
        EVP_PKEY_new_raw_private_key(EVP_PKEY_SIPHASH, NULL, (const unsigned char *)"lowland cluster2", 16);
    EVP_MD_CTX *context = EVP_MD_CTX_new();
    CHECK(secret && context && EVP_DigestSignInit(context, NULL, NULL, NULL, secret) == 1);
    CHECK(EVP_DigestSign(context, (unsigned char *)&hash, &bytes, (const unsigned char *)key, key_bytes) == 1);
    CHECK(bytes == sizeof hash);
    EVP_MD_CTX_free(context);
    EVP_PKEY_free(secret);
    return hash;
}

static void a_fingerprint_is_the_hash_of_the_index_and_siphash(uint64_t random) {
    for (size_t bytes = 1; bytes <= LL_STORE_MAX_KEY_BYTES; bytes++) {
        char *key = malloc(bytes); /* so that the sanitizer sees a read past its end */
        CHECK(key);
        fill_random(key, bytes, next_random(&random));
        Fingerprint wanted = siphash_of_openssl(key, bytes);
        memcpy(&wanted, &(uint32_t){table_key(CLUSTER_HASH_SEED, key, bytes).hash}, sizeof(uint32_t));
        CHECK(same_fingerprint(fingerprint_of(key, bytes), wanted));
        free(key);
    }
}

/* The samples' keys are short, and the index's hash takes other paths for long ones. */
static void fingerprints_never_change(void) {
    char key[LL_STORE_MAX_KEY_BYTES];
    uint64_t digest = 0;
    for (size_t bytes = 1; bytes <= sizeof key; bytes++) {
        key[bytes - 1] = (char)(bytes * 37);
        Fingerprint fingerprint = fingerprint_of(key, bytes);
        digest = (digest * 31 + fingerprint.first) * 31 + fingerprint.second;
    }
    CHECK(digest == 0xac3075f4160ccad3U);
}

int main(void) {
    a_fingerprint_is_the_hash_of_the_index_and_siphash(announce_seed());
    fingerprints_never_change();
    return 0;
}

#else

int main(void) { return puts("built without the cluster, so there is nothing to test") < 0; }

#endif
