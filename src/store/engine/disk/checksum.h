#pragma once

#include <stddef.h>
#include <stdint.h>

/* CRC-32C. `crc` is that of the bytes before, or 0. */
uint32_t crc32c(uint32_t crc, const void *data, size_t bytes);
/* The same without the processor's help. */
uint32_t crc32c_portable(uint32_t crc, const void *data, size_t bytes);
