/* A queue of events for the program, behind a descriptor that is readable while there are any.
 * It serves completion channels and asynchronous events. Opening and closing one need the adapter's
 * lock. The other calls take the mailbox's own, since any engine may post to it. */
#pragma once

#include <semaphore.h>

#include "base/list.h"
#include "os/lock.h"

struct letter {
    void *subject;
    uint64_t value;
};

enum mailbox_kind {
    MAILBOX_COMPLETIONS,
    MAILBOX_ASYNCHRONOUS,
    MAILBOX_CONNECTIONS,
    MAILBOX_MADS,
    MAILBOX_CALLBACKS, /* Which a thread of the library's reads. */
};

struct mailbox {
    struct list link; /* In `mailboxes`. */
    enum mailbox_kind kind;
    int given_fd;   /* The number that the program has. */
    _Atomic int fd; /* The program may poll it, and make it non-blocking. */
    struct lock lock;
    struct letter *letters;
    uint32_t capacity, first;
    _Atomic uint32_t count; /* May be read without the lock. */
    uint32_t sleepers;
    sem_t arrivals;
    _Atomic uint32_t
        holders; /* Its owner, and the threads between mailbox_hold and mailbox_drop. */
    void *container;
};

/* All that are open. Under the adapter's lock. */
extern struct list mailboxes;

int mailbox_open(struct mailbox *mailbox, enum mailbox_kind kind);
void mailbox_close(struct mailbox *mailbox);

/* The program may close a context or a channel while one of its threads waits on it, as it may
 * close a descriptor under read(). That thread goes on waiting, and holds the mailbox meanwhile.
 * The owner of a closed mailbox calls mailbox_free on the allocation around it, which goes with the
 * last hold. mailbox_drop suits pthread_cleanup_push. */
void mailbox_hold(struct mailbox *mailbox);
void mailbox_drop(void *mailbox);
void mailbox_free(struct mailbox *mailbox, void *container);

/* Returns the descriptor, now the program's to close, and goes on with a kept copy of it. */
int mailbox_hand_over(struct mailbox *mailbox);

/* Keeps half of the mailbox free, since nobody can be told that a letter is lost. Whatever would
 * lead to more letters can be refused if this fails. */
int mailbox_make_room(struct mailbox *mailbox);

/* Fails only if there has been no memory for as long as the free half took to fill. */
int mailbox_post(struct mailbox *mailbox, struct letter letter);

/* Drops the unread letters about `subject`. */
void mailbox_withdraw(struct mailbox *mailbox, const void *subject);

/* Whether it is empty and its descriptor is blocking. */
bool mailbox_would_wait(const struct mailbox *mailbox);

/* Takes the first letter, if there is one. The caller may hold the mailbox's lock around it. */
bool mailbox_take(struct mailbox *mailbox, struct letter *letter);

/* Waits, with no lock held, until there may be a letter. Like read(), it gives -EAGAIN if the
 * descriptor is non-blocking and -EINTR after a handler without SA_RESTART, and a thread can be
 * cancelled in it. */
int mailbox_wait(struct mailbox *mailbox);

/* How many letters the calling thread has posted in all. */
uint64_t mailboxes_posted(void);

/* In a forked child: empties every mailbox and parts its descriptor from the parent's. */
void mailboxes_after_fork(void);
