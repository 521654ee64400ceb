#include "store/engine/disk/checksum.h"

#include <pthread.h>
#include <string.h>

/* remainders[n][b] is that of the byte b followed by n zero bytes. */
static uint32_t remainders[8][256];

static void fill_remainders(void) {
    for (uint32_t byte = 0; byte < 256; byte++) {
        uint32_t crc = byte;
        for (int zeroes = 0; zeroes < 8; zeroes++) {
            for (int bit = 0; bit < 8; bit++) crc = crc >> 1 ^ (crc & 1 ? 0x82f63b78U : 0);
            remainders[zeroes][byte] = crc;
        }
    }
}

uint32_t crc32c_portable(uint32_t crc, const void *data, size_t bytes) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, fill_remainders);
    const unsigned char *cursor = data;
    for (crc = ~crc; bytes >= 8; bytes -= 8, cursor += 8) {
        uint64_t carried = crc;
        crc = 0;
        for (int index = 0; index < 8; index++)
            crc ^= remainders[7 - index][cursor[index] ^ (carried >> 8 * index & 255)];
    }
    while (bytes--) crc = crc >> 8 ^ remainders[0][(crc ^ *cursor++) & 255];
    return ~crc;
}

#if defined(__x86_64__)
__attribute__((target("sse4.2"))) static uint32_t crc32c_words(uint32_t crc, const char *data, size_t count) {
    uint64_t state = ~crc, word;
    for (size_t index = 0; index < count; index++) {
        memcpy(&word, data + index * sizeof word, sizeof word);
        state = __builtin_ia32_crc32di(state, word);
    }
    return ~(uint32_t)state;
}
#endif

uint32_t crc32c(uint32_t crc, const void *data, size_t bytes) {
#if defined(__x86_64__)
    if (__builtin_cpu_supports("sse4.2"))
        return crc32c_portable(crc32c_words(crc, data, bytes / 8), (const char *)data + bytes / 8 * 8, bytes % 8);
#endif
    return crc32c_portable(crc, data, bytes);
}
