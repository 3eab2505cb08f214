/* Emulated files: descriptors of the program whose write(), read(), ioctl(), fstat() and close()
 * come to us, as a kernel device's come to its driver. Each stands on a real descriptor, such as
 * an eventfd or a memfd, so that poll(), mmap() and O_NONBLOCK work by themselves.
 *
 * A front end defines the operations of a node of /dev/infiniband, and names them in the table of
 * preload/nodes.c. */
#pragma once

#include <sys/stat.h>
#include <sys/types.h>

#include "base/util.h"
#include "os/fd_marks.h"

/* All are called with no lock held, may block, and return a negative errno on failure. Where one
 * is NULL, the call goes to the real descriptor. `fd` is the number that the program used: ask it
 * about O_NONBLOCK, but do not store it. To signal the file later, keep a copy of your own from
 * open(): `fd_keep(fcntl(fd, F_DUPFD_CLOEXEC, 0))`. Reach the real `fd` with REAL(read).
 *
 * As with the kernel's RDMA devices, a forked child gets EACCES from a file that it inherited.
 * No operation runs for it, unless `serves_children`, and release() never does. */
struct emulated_operations {
    /* Returns a new real descriptor, which becomes the program's. `unit` is the number in the
     * node's name, or 0. The caller applies O_CLOEXEC and O_NONBLOCK. */
    int (*open)(uint32_t unit, void **state);
    ssize_t (*write)(void *state, int fd, const void *buffer, size_t length);
    ssize_t (*read)(void *state, int fd, void *buffer, size_t length);
    int (*ioctl)(void *state, int fd, unsigned long request, void *argument);
    /* The last duplicate is closed, and no other operation is still running. */
    void (*release)(void *state);
    bool serves_children;
};

struct emulated_file {
    const struct emulated_operations *operations;
    void *state;
    struct stat status; /* What fstat() shows. */
    pid_t opener;
    dev_t real_device; /* These two tell that the number was closed and reused unseen. */
    ino_t real_inode;
    uint32_t references; /* Descriptors and running calls. Under the table's lock. */
};

/* Makes the real descriptor `fd` an emulated file. With no `status`, fstat() shows the real one.
 * On failure the caller still owns `fd` and `state`. */
int emulated_attach(int fd, const struct emulated_operations *operations, void *state,
                    const struct stat *status);

/* Fails with -EACCES and a cause in any process but `opener`. */
int emulated_check_opener(pid_t opener);

extern struct fd_marks emulated_marks;

/* The check that every other descriptor pays: one load. */
static inline bool emulated_may_be(int fd)
{
    return unlikely(fd_marks_has(&emulated_marks, fd));
}

/* The file behind `fd`, held until emulated_put(), or NULL. These keep errno. */
struct emulated_file *emulated_get(int fd);
void emulated_put(struct emulated_file *file);

/* Records that `copy` is now a duplicate of `fd`, whatever either was. */
void emulated_duplicate(int fd, int copy);

/* Records that the descriptors from `first` to `last` are being closed. */
void emulated_detach(unsigned first, unsigned last);
