/* A circular list whose links live inside its members. The head is a link that belongs to no member. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

typedef struct Link {
    struct Link *next, *previous;
} Link;

#define LIST_MEMBER(link, type, field) ((type *)((char *)(link)-offsetof(type, field)))
/* The body may remove the current member, and no other. */
#define LIST_EACH(link, head)                                                                                          \
    for (Link *link = (head)->next, *after_##link = link->next; link != (head);                                        \
         link = after_##link, after_##link = link->next)

static inline void list_init(Link *head) { head->next = head->previous = head; }
static inline bool list_empty(const Link *head) { return head->next == head; }

static inline void list_append(Link *head, Link *link) {
    *link = (Link){.next = head, .previous = head->previous};
    head->previous->next = link;
    head->previous = link;
}

/* Leaves `link` as an empty list, so removing it again is harmless. */
static inline void list_remove(Link *link) {
    link->previous->next = link->next;
    link->next->previous = link->previous;
    list_init(link);
}

/* Removes the first link. Null if there is none. */
static inline Link *list_take(Link *head) {
    if (list_empty(head)) return NULL;
    Link *first = head->next;
    list_remove(first);
    return first;
}
