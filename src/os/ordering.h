/* Tells ThreadSanitizer of an order that it cannot see: one that passes through a lock of our own,
 * a second mapping of shared memory, or the network. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* These are there if the program has the sanitizer, whether or not this build does. */
extern void __tsan_acquire(void *address) __attribute__((weak));
extern void __tsan_release(void *address) __attribute__((weak));
extern void AnnotateIgnoreWritesBegin(const char *file, int line) __attribute__((weak));
extern void AnnotateIgnoreWritesEnd(const char *file, int line) __attribute__((weak));

/* What comes before sending with a token precedes what follows receiving with it.
 * Other builds pay nothing here, since with the sanitizer they keep to one engine. */
#ifdef __SANITIZE_THREAD__
#define ordering_send(token)    __tsan_release(token)
#define ordering_receive(token) __tsan_acquire(token)
#define ordering_is_hidden()    false
#else
#define ordering_send(token)    ((void)0)
#define ordering_receive(token) ((void)0)
#define ordering_is_hidden()    (__tsan_acquire != NULL)
#endif

/* A program's sanitizer sees none of an adapter's accesses to memory, but would see our copies,
 * which a program may await by looking at a ring or a buffer. These hide reads and writes alike. */
static inline void ordering_hide_accesses(void)
{
    if (ordering_is_hidden())
        AnnotateIgnoreWritesBegin(__FILE__, __LINE__);
}

static inline void ordering_show_accesses(void)
{
    if (ordering_is_hidden())
        AnnotateIgnoreWritesEnd(__FILE__, __LINE__);
}
