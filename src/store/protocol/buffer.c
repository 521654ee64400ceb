#include "store/protocol/buffer.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

enum { FIRST_CAPACITY = 64, KEPT_CAPACITY = 1 << 20 };

bool store_buffer_reserve(StoreBuffer *buffer, size_t bytes) {
    if (buffer->failed) return false;
    if (bytes < buffer->capacity - buffer->bytes) return true;
    size_t capacity = buffer->bytes + bytes + FIRST_CAPACITY;
    if (capacity < 2 * buffer->capacity) capacity = 2 * buffer->capacity;
    char *data = realloc(buffer->data, capacity);
    buffer->failed = !data;
    if (!data) return false;
    buffer->data = data;
    buffer->capacity = capacity;
    return true;
}

void store_buffer_print(StoreBuffer *buffer, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    size_t length = (size_t)vsnprintf(NULL, 0, format, arguments);
    va_end(arguments);
    char *text = store_buffer_extend(buffer, length); /* always leaves a byte over, for the terminator */
    if (!text) return;
    va_start(arguments, format);
    vsnprintf(text, length + 1, format, arguments);
    va_end(arguments);
}

void store_buffer_clear(StoreBuffer *buffer) {
    if (buffer->capacity > KEPT_CAPACITY) store_buffer_free(buffer);
    buffer->bytes = 0;
    buffer->failed = false;
}

void store_buffer_free(StoreBuffer *buffer) {
    free(buffer->data);
    *buffer = (StoreBuffer){0};
}
