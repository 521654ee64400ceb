#include "store/daemon/report/text.h"

#include <inttypes.h>

/* The length of the well-formed character at `text`, or 0. */
static size_t decode_utf8(const unsigned char *text, size_t bytes, uint32_t *code) {
    static const uint32_t least[] = {0, 0, 0x80, 0x800, 0x10000};
    size_t length = *text < 0x80 ? 1 : *text < 0xc0 ? 0 : *text < 0xe0 ? 2 : *text < 0xf0 ? 3 : *text < 0xf8 ? 4 : 0;
    if (!length || length > bytes) return 0;
    *code = length == 1 ? *text : *text & (0x7fU >> length);
    for (size_t index = 1; index < length; index++) {
        if ((text[index] & 0xc0) != 0x80) return 0;
        *code = *code << 6 | (text[index] & 0x3fU);
    }
    return *code < least[length] || *code > 0x10ffff || (*code >= 0xd800 && *code < 0xe000) ? 0 : length;
}

static bool needs_escape(uint32_t code) {
    bool control = code < 0x20 || (code >= 0x7f && code < 0xa0);
    bool breaks_or_reorders = (code >= 0x2028 && code <= 0x202e) || (code >= 0x2066 && code <= 0x2069);
    return control || breaks_or_reorders || code == '"' || code == '\\' || code == '<' || code == '>';
}

void report_text(StoreBuffer *out, const char *text, size_t bytes) {
    for (size_t done = 0; done < bytes;) {
        uint32_t code = 0;
        size_t length = decode_utf8((const unsigned char *)text + done, bytes - done, &code);
        if (!length)
            store_buffer_print(out, "\\udc%02x", (unsigned char)text[done]);
        else if (needs_escape(code))
            store_buffer_print(out, "\\u%04" PRIx32, code);
        else
            store_buffer_append(out, text + done, length);
        done += length ? length : 1;
    }
}

void report_json_string(StoreBuffer *out, const char *text, size_t bytes) {
    store_buffer_append(out, "\"", 1);
    report_text(out, text, bytes);
    store_buffer_append(out, "\"", 1);
}
