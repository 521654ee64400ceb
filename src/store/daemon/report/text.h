/* Keys and paths in what the daemon prints. */
#pragma once

#include "store/protocol/buffer.h"

/* Any bytes as the inside of a JSON string. What could pass for markup, a line break or a terminal's command is
 * escaped, and a byte that is not UTF-8 becomes \udcXX, as in Python's "surrogateescape". */
void report_text(StoreBuffer *out, const char *text, size_t bytes);
void report_json_string(StoreBuffer *out, const char *text, size_t bytes);
