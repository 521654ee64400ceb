#include "store/cluster/fingerprint.h"

#include <string.h>

#include "store/cluster/cluster.h"
#include "store/engine/index/table.h"

static const char SIPHASH_KEY[16] = "lowland cluster2";

static uint64_t rotate(uint64_t bits, int count) { return bits << count | bits >> (64 - count); }

static inline void mix(uint64_t state[4], int rounds) {
    while (rounds--) {
        state[0] += state[1];
        state[2] += state[3];
        state[1] = rotate(state[1], 13) ^ state[0];
        state[3] = rotate(state[3], 16) ^ state[2];
        state[0] = rotate(state[0], 32) + state[3];
        state[2] += state[1];
        state[1] = rotate(state[1], 17) ^ state[2];
        state[3] = rotate(state[3], 21) ^ state[0];
        state[2] = rotate(state[2], 32);
    }
}

static inline void absorb(uint64_t state[4], uint64_t word) {
    state[3] ^= word;
    mix(state, 2);
    state[0] ^= word;
}

static inline uint64_t squeeze(uint64_t state[4]) {
    mix(state, 4);
    return state[0] ^ state[1] ^ state[2] ^ state[3];
}

/* SipHash-2-4 with 128 bits of output, by Aumasson and Bernstein. The tests hold it to OpenSSL's, which takes twice as
 * long for a key. */
static Fingerprint siphash(const char *text, size_t bytes) {
    uint64_t key[2], word;
    memcpy(key, SIPHASH_KEY, sizeof key);
    uint64_t state[4] = {key[0] ^ 0x736f6d6570736575U, key[1] ^ 0x646f72616e646f6dU ^ 0xee,
                         key[0] ^ 0x6c7967656e657261U, key[1] ^ 0x7465646279746573U};
    size_t done = 0;
    for (; bytes - done >= sizeof word; done += sizeof word) {
        memcpy(&word, text + done, sizeof word);
        absorb(state, word);
    }
    for (word = (uint64_t)bytes << 56; done < bytes; done++)
        word |= (uint64_t)(unsigned char)text[done] << (done % sizeof word * 8);
    absorb(state, word);
    state[2] ^= 0xee;
    uint64_t first = squeeze(state);
    state[1] ^= 0xdd;
    return (Fingerprint){first, squeeze(state)};
}

Fingerprint fingerprint_of(const char *key, size_t key_bytes) {
    Fingerprint fingerprint = siphash(key, key_bytes);
    fingerprint.first = fingerprint.first >> 32 << 32 | table_key(CLUSTER_HASH_SEED, key, key_bytes).hash;
    return fingerprint;
}
