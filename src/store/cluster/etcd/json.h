/* Picks fields out of etcd's replies, in place. Whatever is absent or malformed reads as empty, or as 0. */
#pragma once

#include "store/buffer.h"

#include <stdint.h>

typedef struct {
    const char *start, *end;
} Json;

Json json_field(Json object, const char *name);
/* Takes the next element off `array`. */
bool json_next(Json *array, Json *element);
/* etcd puts its 64-bit numbers in quotes. */
uint64_t json_number(Json value);
bool json_is(Json value, const char *literal);
/* Replaces the buffer's contents with what a string in base 64 holds, and a terminator that is not counted. */
void json_decode(Json value, StoreBuffer *bytes);
/* Appends "name":"BASE64". */
void json_encode(StoreBuffer *out, const char *name, const void *data, size_t bytes);
