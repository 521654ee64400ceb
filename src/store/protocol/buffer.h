/* Bytes that grow. Running out of memory sets `failed` and turns later additions into no-ops, so check once. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <string.h>

typedef struct {
    char *data;
    size_t bytes, capacity;
    bool failed;
} StoreBuffer;

/* Makes room for `bytes` more without adding them. */
bool store_buffer_reserve(StoreBuffer *buffer, size_t bytes);
__attribute__((format(printf, 2, 3))) void store_buffer_print(StoreBuffer *buffer, const char *format, ...);
/* Keeps the memory, unless one unusually large message made it grow. */
void store_buffer_clear(StoreBuffer *buffer);
void store_buffer_free(StoreBuffer *buffer);

/* Adds `bytes` for the caller to fill. */
static inline void *store_buffer_extend(StoreBuffer *buffer, size_t bytes) {
    if ((buffer->failed || bytes >= buffer->capacity - buffer->bytes) && !store_buffer_reserve(buffer, bytes))
        return NULL;
    buffer->bytes += bytes;
    return buffer->data + buffer->bytes - bytes;
}

static inline void store_buffer_append(StoreBuffer *buffer, const void *data, size_t bytes) {
    void *end = store_buffer_extend(buffer, bytes);
    if (end && bytes) memcpy(end, data, bytes);
}
