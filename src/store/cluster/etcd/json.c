#include "store/cluster/etcd/json.h"

#include <openssl/evp.h>

static bool separates(char letter) { return letter == ',' || letter == ':' || (unsigned char)letter <= ' '; }
static bool opens(char letter) { return letter == '{' || letter == '['; }
static bool closes(char letter) { return letter == '}' || letter == ']'; }

static const char *after_string(const char *cursor, const char *end) {
    for (cursor++; cursor < end; cursor++) {
        if (*cursor == '"') return cursor + 1;
        if (*cursor == '\\' && ++cursor == end) break;
    }
    return end;
}

/* Leaves `rest` at the separator after the value, which tells it from an array or object not yet entered. */
bool json_next(Json *rest, Json *value) {
    const char *cursor = rest->start, *end = rest->end;
    if (cursor == end || !(opens(*cursor) || separates(*cursor))) return false;
    for (cursor++; cursor < end && separates(*cursor);) cursor++;
    if (cursor == end || closes(*cursor)) return false;
    value->start = cursor;
    for (size_t depth = 0; cursor < end && (depth || !(separates(*cursor) || closes(*cursor)));) {
        depth = depth + opens(*cursor) - closes(*cursor);
        cursor = *cursor == '"' ? after_string(cursor, end) : cursor + 1;
    }
    rest->start = value->end = cursor;
    return true;
}

static Json unquoted(Json value) {
    return value.start != value.end && value.end - value.start >= 2 && *value.start == '"'
               ? (Json){value.start + 1, value.end - 1}
               : value;
}

bool json_is(Json value, const char *literal) {
    value = unquoted(value);
    return value.start && (size_t)(value.end - value.start) == strlen(literal) &&
           !memcmp(value.start, literal, strlen(literal));
}

Json json_field(Json object, const char *name) {
    for (Json label, value; json_next(&object, &label) && json_next(&object, &value);)
        if (json_is(label, name)) return value;
    return (Json){0};
}

uint64_t json_number(Json value) {
    uint64_t number = 0;
    for (value = unquoted(value); value.start != value.end; value.start++) {
        if (*value.start < '0' || *value.start > '9') return 0;
        number = number * 10 + (uint64_t)(*value.start - '0');
    }
    return number;
}

void json_decode(Json value, StoreBuffer *bytes) {
    value = unquoted(value);
    size_t length = value.start ? (size_t)(value.end - value.start) : 0;
    store_buffer_clear(bytes);
    if (!store_buffer_reserve(bytes, length + 1)) return;
    int decoded =
        length ? EVP_DecodeBlock((unsigned char *)bytes->data, (const unsigned char *)value.start, (int)length) : 0;
    if (decoded >= 3) bytes->bytes = (size_t)decoded - (value.end[-1] == '=') - (value.end[-2] == '=');
    bytes->data[bytes->bytes] = '\0';
}

void json_encode(StoreBuffer *out, const char *name, const void *data, size_t bytes) {
    store_buffer_print(out, "\"%s\":\"", name);
    unsigned char *text = store_buffer_extend(out, (bytes + 2) / 3 * 4); /* with a byte over, for the terminator */
    if (text) EVP_EncodeBlock(text, data, (int)bytes);
    store_buffer_print(out, "\"");
}
