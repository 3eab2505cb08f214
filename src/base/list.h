/* A circular doubly linked list, embedded in its elements. A zeroed node is in no list. */
#pragma once

#include "base/util.h"

struct list {
    struct list *next, *previous;
};

static inline void list_init(struct list *head)
{
    head->next = head->previous = head;
}

static inline bool list_is_empty(const struct list *head)
{
    return head->next == head;
}

static inline bool list_is_linked(const struct list *node)
{
    return node->next != NULL;
}

static inline void list_append(struct list *head, struct list *node)
{
    node->next = head;
    node->previous = head->previous;
    head->previous->next = node;
    head->previous = node;
}

/* Does nothing to a node that is in no list. */
static inline void list_remove(struct list *node)
{
    if (!list_is_linked(node))
        return;
    node->previous->next = node->next;
    node->next->previous = node->previous;
    node->next = node->previous = NULL;
}

/* Removes and returns the first node, or NULL. */
static inline struct list *list_pop(struct list *head)
{
    struct list *node = head->next;
    if (node == head)
        return NULL;
    head->next = node->next;
    node->next->previous = head;
    node->next = node->previous = NULL;
    return node;
}

/* Makes `to` a list of all the nodes of `from`, which is left empty. */
static inline void list_move_all(struct list *to, struct list *from)
{
    list_init(to);
    if (list_is_empty(from))
        return;
    *to = *from;
    to->next->previous = to->previous->next = to;
    list_init(from);
}

/* Puts all the nodes of `from`, which is left empty, before those of `to`. */
static inline void list_move_to_front(struct list *to, struct list *from)
{
    if (list_is_empty(from))
        return;
    from->previous->next = to->next;
    to->next->previous = from->previous;
    to->next = from->next;
    to->next->previous = to;
    list_init(from);
}

/* Declares `item`, a `type *`, for each element. The body may remove that element, and no other. */
/* NOLINTBEGIN(bugprone-macro-parentheses): a type and a declared name take no parentheses. */
#define list_for_each(type, item, head, member)                                                    \
    for (type *item = container_of((head)->next, type, member), *item##_following;                 \
         (char *)item + offsetof(type, member) != (const char *)(head) &&                          \
         (item##_following = container_of(item->member.next, type, member), true);                 \
         item = item##_following)
/* NOLINTEND(bugprone-macro-parentheses) */
