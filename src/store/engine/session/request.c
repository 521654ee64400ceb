#include "store/engine/session/request.h"

#include <inttypes.h>

#include "base/error.h"
#include "store/engine/index/table.h"

typedef struct {
    uint32_t least_items, most_items;
    bool keyed, sized;
} Shape;

#define KEYS                                                                                                           \
    { .most_items = LL_STORE_MAX_BATCH, .keyed = true }
#define SIZED_KEYS                                                                                                     \
    { .most_items = LL_STORE_MAX_BATCH, .keyed = true, .sized = true }
#define NUMBERS                                                                                                        \
    { .most_items = LL_STORE_MAX_BATCH }
/* An op with no row takes no items. */
static const Shape shapes[STORE_OP_END] = {
    [STORE_HELLO] = {.least_items = 1, .most_items = 1, .keyed = true},
    [STORE_EXISTS] = KEYS,
    [STORE_PREFIX] = KEYS,
    [STORE_DESCRIBE] = KEYS,
    [STORE_RESERVE] = SIZED_KEYS,
    [STORE_FETCH] = KEYS,
    [STORE_COMMIT] = NUMBERS,
    [STORE_RELEASE] = NUMBERS,
    [STORE_REMOVE] = KEYS,
    [STORE_SPILL] = KEYS,
    [STORE_HOSTS] = KEYS,
    [STORE_CONFIGURE] = {.least_items = 1, .most_items = 1 + LL_STORE_MAX_REPLICAS},
    [STORE_FETCH_LEASED] = NUMBERS,
    [STORE_MERGE] = {.most_items = 2 * STORE_MAX_RANGES},
};

ll_status request_check_header(const StoreRequest *header, ll_error *error) {
    if (header->op == STORE_HELLO && header->argument != STORE_PROTOCOL_VERSION)
        return ll_fail(error, LL_UNSUPPORTED,
                       "the client speaks version %" PRIu32 " of the store's protocol and the daemon version %d; "
                       "use one release of lowland for both",
                       header->argument, STORE_PROTOCOL_VERSION);
    if (!header->op || header->op >= STORE_OP_END || (header->flags & ~STORE_KNOWN_FLAGS))
        return ll_fail(error, LL_INVALID, "unknown request %u with flags %u", header->op, header->flags);
    const Shape *shape = &shapes[header->op];
    if (header->count < shape->least_items || header->count > shape->most_items)
        return ll_fail(error, LL_INVALID, "a batch of %" PRIu32 " items; expected %" PRIu32 " to %" PRIu32,
                       header->count, shape->least_items, shape->most_items);
    if (header->body_bytes < header->count * (STORE_ITEM_HEAD_BYTES + shape->keyed) ||
        header->body_bytes > header->count * (STORE_ITEM_HEAD_BYTES + shape->keyed * LL_STORE_MAX_KEY_BYTES))
        return ll_fail(error, LL_INVALID, "%" PRIu32 " items cannot take %" PRIu32 " bytes", header->count,
                       header->body_bytes);
    return LL_OK;
}

ll_status request_parse(Request *request, const StoreRequest *header, const char *body, uint64_t seed,
                        ll_error *error) {
    store_buffer_clear(&request->storage);
    request->items = store_buffer_extend(&request->storage, header->count * sizeof(Item));
    if (!request->items) return ll_fail(error, LL_NO_MEMORY, "the daemon is out of memory");
    request->header = *header;
    request->begun = request->owes_touches = false;
    request->stage = STAGE_NEW;
    const Shape *shape = &shapes[header->op];
    const char *end = body + header->body_bytes;
    for (uint32_t index = 0; index < header->count; index++) {
        uint64_t number;
        uint16_t key_bytes;
        if (end - body < STORE_ITEM_HEAD_BYTES)
            return ll_fail(error, LL_INVALID, "item %" PRIu32 " is cut short", index);
        memcpy(&number, body, sizeof number);
        memcpy(&key_bytes, body + sizeof number, sizeof key_bytes);
        body += STORE_ITEM_HEAD_BYTES;
        if (key_bytes > end - body || key_bytes > LL_STORE_MAX_KEY_BYTES || (key_bytes > 0) != shape->keyed)
            return ll_fail(error, LL_INVALID, "item %" PRIu32 " cannot have a key of %u bytes", index, key_bytes);
        if (shape->sized && number > LL_STORE_MAX_VALUE_BYTES)
            return ll_fail(error, LL_INVALID, "a value of %" PRIu64 " bytes; expected at most 1 TiB", number);
        request->items[index] = (Item){.key = table_key(seed, body, key_bytes), .number = number};
        body += key_bytes;
    }
    return body == end ? LL_OK : ll_fail(error, LL_INVALID, "bytes are left over after the last item");
}
