/* The fields of etcd's JSON gateway, which gives bytes in base 64 and leaves out whatever is 0 or empty. */
#pragma once

#include <jansson.h>
#include <stdint.h>

#include "store/protocol/buffer.h"

/* 0 if `object`, which may be null, has no such number. */
uint64_t field_number(const json_t *object, const char *name);
/* Replaces the buffer's contents with the field's, and a terminator that is not counted. */
void field_bytes(const json_t *object, const char *name, StoreBuffer *bytes);
/* Null without memory. */
json_t *encode_number(uint64_t number);
json_t *encode_bytes(const void *data, size_t bytes);
