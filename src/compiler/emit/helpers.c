#include <string.h>

#include "compiler/emit/printer.h"

typedef struct Helper {
    const char *text, *name;
    size_t name_length;
    bool is_used;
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

/* Moves to the next word outside comments and strings, and gives its length; 0 at the end. */
static size_t next_word(const char **cursor) {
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
static Helper *read_helpers(Arena *arena, const char *helpers) {
    Helper *last = NULL;
    for (const char *start = helpers, *end; *start; start = end) {
        end = past(start, "\n\n");
        Helper *helper = ARENA_NEW(arena, Helper, 1);
        helper->name = helper->text =
            memcpy(arena_alloc(arena, (size_t)(end - start) + 1, 1), start, (size_t)(end - start));
        for (; (helper->name_length = next_word(&helper->name)); helper->name += helper->name_length) {
            const char *after = helper->name + helper->name_length;
            if (*helper->name != '_' && (*after == '(' || !strncmp(after, " {", 2))) break;
        }
        helper->earlier = last;
        last = helper;
    }
    return last;
}

static void mark_used(Helper *last, const char *text) {
    for (size_t length; (length = next_word(&text)); text += length)
        for (Helper *helper = last; helper; helper = helper->earlier)
            helper->is_used |= helper->name_length == length && !memcmp(helper->name, text, length);
}

const char *helpers_used_by(Arena *arena, const char *helpers, const char *text) {
    Helper *last = read_helpers(arena, helpers);
    const char *used = "";
    mark_used(last, text);
    for (Helper *helper = last; helper; helper = helper->earlier) {
        if (!helper->is_used) continue;
        mark_used(helper->earlier, helper->text);
        used = arena_printf(arena, "%s%s", helper->text, used);
    }
    return used;
}
