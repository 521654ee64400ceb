/* Whole-file reads and writes, and private folders for files that live a moment. */
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <stddef.h>

/* `data` comes from malloc and belongs to whoever holds the struct. */
typedef struct {
    unsigned char *data;
    size_t size;
} Bytes;

/* These return false with errno set. What is read has a zero byte after its end. */
bool read_whole(int descriptor, Bytes *bytes);
bool read_file(const char *path, Bytes *bytes);
bool write_whole(int descriptor, const void *data, size_t size);
bool write_file(const char *path, const void *data, size_t size);

/* The value of an environment variable; null if it is unset or empty. */
const char *setting(const char *name);

/* Any one place may be full, read-only or noexec, so callers try each in turn. */
enum { TEMPORARY_PLACES = 3, TEMPORARY_PATH_MAX = PATH_MAX / 2 };
bool make_temporary_folder(int place, char path[TEMPORARY_PATH_MAX]);
void remove_temporary_folder(const char *path);
