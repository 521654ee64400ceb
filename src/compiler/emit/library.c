#include "compiler/emit/library.h"

#include <stdbool.h>
#include <string.h>

typedef struct Helper {
    const char *text, *name;
    size_t name_length;
    bool is_pattern, is_used;
    struct Helper *earlier;
} Helper;

static bool is_in_word(char letter) {
    return letter == '_' || (letter >= '0' && letter <= '9') || ((letter | 32) >= 'a' && (letter | 32) <= 'z');
}

static const char *past(const char *text, const char *end) {
    const char *found = strstr(text, end);
    return found ? found + strlen(end) : text + strlen(text);
}

static const char *past_string(const char *text) {
    while (*text && *text != '"') text += text[0] == '\\' && text[1] ? 2 : 1;
    return text + (*text != 0);
}

size_t next_word(const char **cursor) {
    const char *at = *cursor;
    while (*at && !is_in_word(*at))
        at = *at == '"'                     ? past_string(at + 1)
             : at[0] == '/' && at[1] == '*' ? past(at, "*/")
             : at[0] == '/' && at[1] == '/' ? past(at, "\n")
                                            : at + 1;
    for (*cursor = at; is_in_word(*at);) at++;
    return (size_t)(at - *cursor);
}

/* Gives the last. */
static Helper *read_helpers(Arena *arena, const char *library) {
    Helper *last = NULL;
    for (const char *start = library, *end; *start; start = end) {
        end = past(start, "\n\n");
        Helper *helper = ARENA_NEW(arena, Helper, 1);
        helper->name = helper->text =
            memcpy(arena_alloc(arena, (size_t)(end - start) + 1, 1), start, (size_t)(end - start));
        for (; (helper->name_length = next_word(&helper->name)); helper->name += helper->name_length) {
            const char *after = helper->name + helper->name_length;
            if (*helper->name != '_' && (*after == '(' || !strncmp(after, " {", 2))) break;
        }
        helper->is_pattern = strstr(helper->text, "PATTERN ");
        helper->earlier = last;
        last = helper;
    }
    return last;
}

static Helper *find_helper(Helper *helper, const char *name, size_t length) {
    while (helper && (helper->name_length != length || memcmp(helper->name, name, length) != 0))
        helper = helper->earlier;
    return helper;
}

static void mark_used(Helper *last, const char *text) {
    for (size_t length; (length = next_word(&text)); text += length) {
        Helper *helper = find_helper(last, text, length);
        if (helper && !helper->is_pattern) helper->is_used = true;
    }
}

const char *helpers_used_by(Arena *arena, const char *library, const char *text) {
    Helper *last = read_helpers(arena, library);
    const char *used = "";
    mark_used(last, text);
    for (Helper *helper = last; helper; helper = helper->earlier) {
        if (!helper->is_used) continue;
        mark_used(helper->earlier, helper->text);
        used = arena_printf(arena, "%s%s%s", helper->text, helper == last ? "\n" : "", used);
    }
    return used;
}

const char *helper_body(Arena *arena, const char *library, const char *name) {
    const Helper *helper = find_helper(read_helpers(arena, library), name, strlen(name));
    if (!helper) return NULL;
    const char *start = strchr(helper->name, '{') + 1;
    return arena_printf(arena, "%.*s", (int)(strrchr(start, '}') - start), start);
}
