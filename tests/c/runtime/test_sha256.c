#include <string.h>

#include "check.h"
#include "runtime/sha256.h"

static void check_digest(const char *piece, int repeats, const char *expected) {
    Sha256 hash = sha256_start();
    for (int turn = 0; turn < repeats; turn++) sha256_add(&hash, piece, strlen(piece));
    Digest digest = sha256_finish(&hash);
    char text[65];
    for (size_t index = 0; index < sizeof digest.bytes; index++)
        snprintf(text + 2 * index, 3, "%02x", digest.bytes[index]);
    CHECK(strcmp(text, expected) == 0);
}

/* The lengths straddle the points where the padding needs another block. The digests are sha256sum's. */
int main(void) {
    check_digest("", 1, "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855");
    check_digest("abc", 1, "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad");
    check_digest("a", 55, "9f4390f8d30c2dd92ec9f095b65e2b9ae9b0a925a5258e241c9f1e910f734318");
    check_digest("a", 56, "b35439a4ac6f0948b6d6f9e3c6af0f5f590ce20f1bde7090ef7970686ec6738a");
    check_digest("a", 64, "ffe054fe7ae0cb6dc65c3af9b61d5209f439851db43d0ba5997337df154668eb");
    check_digest("0123456", 1000, "efa20244b07f2afa4aaf90e425a72dd94623d7be1262089e842ea8db47abacb2");
    return 0;
}
