/* SHA-256 (FIPS 180-4). Here so that the library links against nothing but libc. */
#pragma once

#include <stddef.h>
#include <stdint.h>

typedef struct {
    uint8_t bytes[32];
} Digest;

typedef struct {
    uint32_t state[8];
    uint8_t block[64];
    uint64_t length;
} Sha256;

Sha256 sha256_start(void);
void sha256_add(Sha256 *hash, const void *data, size_t size);
Digest sha256_finish(Sha256 *hash);
