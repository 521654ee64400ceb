#include "store/cluster/etcd/fields.h"

#include <inttypes.h>
#include <openssl/evp.h>

/* Numbers of 64 bits are strings. */
uint64_t field_number(const json_t *object, const char *name) {
    const char *text = json_string_value(json_object_get(object, name));
    return text ? strtoull(text, NULL, 10) : 0;
}

json_t *encode_number(uint64_t number) { return json_sprintf("%" PRIu64, number); }

void field_bytes(const json_t *object, const char *name, StoreBuffer *bytes) {
    const json_t *field = json_object_get(object, name);
    const char *text = json_string_value(field);
    size_t length = json_string_length(field);
    store_buffer_clear(bytes);
    if (!store_buffer_reserve(bytes, length + 1)) return;
    int decoded = length ? EVP_DecodeBlock((unsigned char *)bytes->data, (const unsigned char *)text, (int)length) : 0;
    if (decoded >= 3) bytes->bytes = (size_t)decoded - (text[length - 1] == '=') - (text[length - 2] == '=');
    bytes->data[bytes->bytes] = '\0';
}

json_t *encode_bytes(const void *data, size_t bytes) {
    char *text = malloc((bytes + 2) / 3 * 4 + 1);
    if (!text) return NULL;
    json_t *string = json_stringn_nocheck(text, (size_t)EVP_EncodeBlock((unsigned char *)text, data, (int)bytes));
    free(text);
    return string;
}
