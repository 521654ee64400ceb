#include "store/cluster/peers/wire.h"

#include "store/cluster/cluster.h"

_Static_assert(sizeof(FrameHead) == 32 && sizeof(PeerItem) == 64 && sizeof(PeerHello) == 48,
               "they are sent as they are");

const char *frame_next(const char **cursor, PeerItem *item) {
    memcpy(item, *cursor, sizeof *item);
    const char *key = *cursor + sizeof *item;
    *cursor = key + item->key_bytes;
    return key;
}

static bool sound_item(const PeerItem *item, bool keyed) {
    if ((item->key_bytes > 0) != keyed || item->key_bytes > LL_STORE_MAX_KEY_BYTES || item->code >= CODE_END ||
        item->value_bytes > LL_STORE_MAX_VALUE_BYTES || item->address > INT64_MAX - LL_STORE_MAX_VALUE_BYTES ||
        item->holder_count > MAX_HOLDERS)
        return false;
    for (unsigned index = 0; index < item->holder_count; index++)
        if (item->holders[index] >= MAX_HOSTS) return false;
    return true;
}

static bool sound_items(const Frame *frame, bool keyed) {
    const char *cursor = frame->body, *end = cursor + frame->head.body_bytes;
    for (unsigned index = 0; index < frame->head.count; index++) {
        PeerItem item;
        if ((size_t)(end - cursor) < sizeof item) return false;
        memcpy(&item, cursor, sizeof item);
        cursor += sizeof item;
        if (!sound_item(&item, keyed) || item.key_bytes > end - cursor) return false;
        if (keyed && !same_fingerprint(item.fingerprint, fingerprint_of(cursor, item.key_bytes))) return false;
        cursor += item.key_bytes;
    }
    return cursor == end;
}

FrameState frame_parse(const char *data, size_t bytes, bool greeted, Frame *frame) {
    if (bytes < sizeof frame->head) return FRAME_PARTIAL;
    const FrameHead *head = memcpy(&frame->head, data, sizeof *head);
    frame->body = data + sizeof *head;
    bool greets = head->op == PEER_HELLO || head->op == PEER_REFUSE;
    bool has_items = !greets && head->op != PEER_PING && head->op != PEER_CONFIRM;
    bool keyed = op_is_keyed(head->op) && !head->is_reply;
    if (!head->op || head->op >= PEER_OP_END || head->is_reply > 1 || greets == greeted ||
        head->count > (has_items ? LL_STORE_MAX_BATCH : 0) ||
        head->body_bytes >
            (has_items ? head->count * (sizeof(PeerItem) + keyed * LL_STORE_MAX_KEY_BYTES) : MAX_NOTE_BYTES))
        return FRAME_BAD;
    if (bytes - sizeof *head < head->body_bytes) return FRAME_PARTIAL;
    return !has_items || sound_items(frame, keyed) ? FRAME_WHOLE : FRAME_BAD;
}
