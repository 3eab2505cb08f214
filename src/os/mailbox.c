#include "os/mailbox.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/cause.h"
#include "os/fd.h"
#include "os/libc.h"
#include "os/ordering.h"

#define FIRST_CAPACITY 32

struct list mailboxes = {&mailboxes, &mailboxes};
static THREAD_LOCAL uint64_t posted;

uint64_t mailboxes_posted(void)
{
    return posted;
}

int mailbox_open(struct mailbox *mailbox, enum mailbox_kind kind)
{
    *mailbox = (struct mailbox){.fd = eventfd(0, EFD_CLOEXEC), .holders = 1, .kind = kind};
    mailbox->given_fd = mailbox->fd;
    if (mailbox->fd < 0)
        return refuse_errno("eventfd");
    lock_init_leaf(&mailbox->lock);
    int error = mailbox_make_room(mailbox);
    if (error) {
        close(mailbox->fd);
        return error;
    }
    sem_init(&mailbox->arrivals, 0, 0);
    list_append(&mailboxes, &mailbox->link);
    return 0;
}

int mailbox_hand_over(struct mailbox *mailbox)
{
    int given = mailbox->fd, kept = fd_keep(REAL(fcntl)(given, F_DUPFD_CLOEXEC, 0));
    if (kept < 0)
        return refuse_errno("duplicating an event descriptor");
    mailbox->fd = kept;
    return given;
}

void mailbox_close(struct mailbox *mailbox)
{
    list_remove(&mailbox->link);
    lock_acquire(&mailbox->lock);
    mailbox->count = 0;
    fd_close(mailbox->fd);
    mailbox->fd = -1;
    lock_release(&mailbox->lock);
    free(mailbox->letters);
}

void mailbox_hold(struct mailbox *mailbox)
{
    mailbox->holders++;
}

/* ThreadSanitizer ignores the order of an atomic in a thread that was cancelled in a wait. */
__attribute__((no_sanitize("thread"))) void mailbox_drop(void *mailbox)
{
    struct mailbox *held = mailbox;
    ordering_send(held);
    if (--held->holders > 0)
        return;
    ordering_receive(held);
    free(held->container);
}

void mailbox_free(struct mailbox *mailbox, void *container)
{
    mailbox->container = container;
    mailbox_drop(mailbox);
}

static struct letter *letter_at(const struct mailbox *mailbox, uint32_t index)
{
    return &mailbox->letters[(mailbox->first + index) & (mailbox->capacity - 1)];
}

static int grow(struct mailbox *mailbox)
{
    uint32_t capacity = max_u32(2 * mailbox->capacity, FIRST_CAPACITY);
    struct letter *letters = malloc(capacity * sizeof(*letters));
    if (!letters)
        return refuse(ENOMEM, "there is no memory to queue %u events", capacity);
    for (uint32_t i = 0; i < mailbox->count; i++)
        letters[i] = *letter_at(mailbox, i);
    free(mailbox->letters);
    mailbox->letters = letters;
    mailbox->capacity = capacity;
    mailbox->first = 0;
    return 0;
}

int mailbox_make_room(struct mailbox *mailbox)
{
    lock_acquire(&mailbox->lock);
    int error = 2 * mailbox->count >= mailbox->capacity ? grow(mailbox) : 0;
    lock_release(&mailbox->lock);
    return error;
}

int mailbox_post(struct mailbox *mailbox, struct letter letter)
{
    lock_acquire(&mailbox->lock);
    int error = mailbox_make_room(mailbox);
    if (mailbox->count < mailbox->capacity) {
        error = 0;
        *letter_at(mailbox, mailbox->count++) = letter;
        posted++;
        eventfd_write(mailbox->fd, 1);
        if (mailbox->sleepers > 0) {
            mailbox->sleepers--;
            sem_post(&mailbox->arrivals);
        }
    }
    lock_release(&mailbox->lock);
    return error;
}

/* Looks first, since a program that has read the descriptor itself would make this block. */
static void lower_flag(const struct mailbox *mailbox)
{
    eventfd_t ignored;
    int ready = poll(&(struct pollfd){.fd = mailbox->fd, .events = POLLIN}, 1, 0);
    /* A signal ends only a look that finds nothing. */
    if (ready > 0 || (ready < 0 && errno != EINTR))
        eventfd_read(mailbox->fd, &ignored);
}

void mailbox_withdraw(struct mailbox *mailbox, const void *subject)
{
    uint32_t kept = 0;
    lock_acquire(&mailbox->lock);
    for (uint32_t i = 0; i < mailbox->count; i++)
        if (letter_at(mailbox, i)->subject != subject)
            *letter_at(mailbox, kept++) = *letter_at(mailbox, i);
    if (kept == 0 && mailbox->count > 0)
        lower_flag(mailbox);
    mailbox->count = kept;
    lock_release(&mailbox->lock);
}

bool mailbox_would_wait(const struct mailbox *mailbox)
{
    return mailbox->count == 0 && !(fcntl(mailbox->fd, F_GETFL) & O_NONBLOCK);
}

bool mailbox_take(struct mailbox *mailbox, struct letter *letter)
{
    lock_acquire(&mailbox->lock);
    bool found = mailbox->count > 0;
    if (found) {
        *letter = *letter_at(mailbox, 0);
        mailbox->first++;
        if (--mailbox->count == 0)
            lower_flag(mailbox);
    }
    lock_release(&mailbox->lock);
    return found;
}

int mailbox_wait(struct mailbox *mailbox)
{
    if (!mailbox_would_wait(mailbox))
        return mailbox->count > 0 ? 0 : refuse(EAGAIN, "no event is waiting");
    lock_acquire(&mailbox->lock);
    bool empty = mailbox->count == 0;
    /* A sleeper that is interrupted stays counted, which costs one needless turn later. */
    mailbox->sleepers += empty;
    lock_release(&mailbox->lock);
    if (!empty || sem_wait(&mailbox->arrivals) == 0 || mailbox->count > 0)
        return 0;
    return refuse(EINTR, "a signal interrupted the wait");
}

/* A daemon may have closed the descriptor that it inherited, and put a file at its number. Every
 * eventfd has the same inode. */
static bool is_same_kind(int fd, int other)
{
    struct stat first, second;
    return fstat(fd, &first) == 0 && fstat(other, &second) == 0 && first.st_dev == second.st_dev &&
           first.st_ino == second.st_ino;
}

static void part_from_parent(struct mailbox *mailbox)
{
    /* The child loses every kept descriptor. */
    int flags = fd_is_kept(mailbox->fd) ? -1 : fcntl(mailbox->fd, F_GETFL);
    if (flags < 0) {
        mailbox->fd = -1;
        return;
    }
    int fresh = eventfd(0, EFD_CLOEXEC | (flags & O_NONBLOCK ? EFD_NONBLOCK : 0));
    if (fresh < 0)
        return;
    if (is_same_kind(fresh, mailbox->fd))
        dup3(fresh, mailbox->fd, O_CLOEXEC);
    else
        mailbox->fd = -1;
    close(fresh);
}

void mailboxes_after_fork(void)
{
    list_for_each (struct mailbox, mailbox, &mailboxes, link) {
        lock_init_leaf(&mailbox->lock);
        mailbox->count = mailbox->sleepers = 0;
        sem_init(&mailbox->arrivals, 0, 0);
        part_from_parent(mailbox);
    }
}
