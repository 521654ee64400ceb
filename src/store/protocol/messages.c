#include "store/protocol/messages.h"

#include <string.h>

void store_request_begin(StoreBuffer *request, StoreOp op, uint16_t flags, uint32_t argument) {
    store_buffer_clear(request);
    store_buffer_append(request, &(StoreRequest){.op = op, .flags = flags, .argument = argument}, sizeof(StoreRequest));
}

void store_request_add(StoreBuffer *request, uint64_t number, const char *key, size_t key_bytes) {
    char *item = store_buffer_extend(request, STORE_ITEM_HEAD_BYTES + key_bytes);
    if (!item) return;
    uint16_t length = (uint16_t)key_bytes;
    memcpy(item, &number, sizeof number);
    memcpy(item + sizeof number, &length, sizeof length);
    if (key_bytes) memcpy(item + STORE_ITEM_HEAD_BYTES, key, key_bytes);
    StoreRequest *header = (StoreRequest *)request->data;
    header->count++;
    header->body_bytes += STORE_ITEM_HEAD_BYTES + key_bytes;
}
