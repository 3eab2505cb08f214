#include "os/emulated.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/cause.h"
#include "os/libc.h"

struct fd_marks emulated_marks;

/* The innermost lock of the library: nothing is called with it held but the allocator. */
static pthread_mutex_t table_lock = PTHREAD_MUTEX_INITIALIZER;
static struct emulated_file **table;
static size_t table_size;
static _Atomic pid_t table_owner;

static void table_enter(void)
{
    pthread_mutex_lock(&table_lock);
}

static void table_leave(void)
{
    pthread_mutex_unlock(&table_lock);
}

static void table_inherit(void)
{
    table_owner = getpid();
    table_leave();
}

/* Registered before any handler that takes an outer lock, so that fork() takes this one last. */
__attribute__((constructor(101))) static void table_watch_forks(void)
{
    table_owner = getpid();
    pthread_atfork(table_enter, table_leave, table_inherit);
}

/* A child of vfork() shares this memory but has descriptors of its own, so it must change
 * nothing here. */
static bool table_is_ours(void)
{
    return table_owner == 0 || table_owner == getpid();
}

static bool table_make_room(int fd)
{
    if ((size_t)fd < table_size)
        return true;
    if (fd >= FD_MARKS_LIMIT)
        return false;
    size_t size = power_of_two(max_u32((uint32_t)fd + 1, 64));
    struct emulated_file **grown = realloc(table, size * sizeof(*table));
    if (!grown)
        return false;
    memset(grown + table_size, 0, (size - table_size) * sizeof(*table));
    table = grown;
    table_size = size;
    return true;
}

/* Makes `fd` refer to `file`, or to nothing. */
static bool table_set(int fd, struct emulated_file *file)
{
    table_enter();
    bool has_room = table_make_room(fd);
    struct emulated_file *previous = has_room ? table[fd] : NULL;
    if (has_room) {
        table[fd] = file;
        if (file) {
            file->references++;
            fd_marks_add(&emulated_marks, fd);
        } else {
            fd_marks_remove(&emulated_marks, fd);
        }
    }
    table_leave();
    if (previous)
        emulated_put(previous);
    return has_room;
}

int emulated_attach(int fd, const struct emulated_operations *operations, void *state,
                    const struct stat *status)
{
    struct stat real;
    if (REAL(fstat)(fd, &real))
        return refuse_errno("fstat");
    struct emulated_file *file = malloc(sizeof(*file));
    if (file) {
        *file = (struct emulated_file){.operations = operations,
                                       .state = state,
                                       .status = status ? *status : real,
                                       .opener = getpid(),
                                       .real_device = real.st_dev,
                                       .real_inode = real.st_ino};
        if (table_set(fd, file))
            return 0;
    }
    free(file);
    return refuse(ENOMEM, "no memory to track descriptor %d", fd);
}

int emulated_check_opener(pid_t opener)
{
    return opener == getpid()
               ? 0
               : refuse(EACCES, "it was inherited through fork, and works only in the "
                                "parent; open the device or the event channel after the fork");
}

static bool still_stands_on(const struct emulated_file *file, int fd)
{
    int saved_errno = errno;
    struct stat real;
    bool same = REAL(fstat)(fd, &real) == 0 && real.st_dev == file->real_device &&
                real.st_ino == file->real_inode;
    errno = saved_errno;
    return same;
}

struct emulated_file *emulated_get(int fd)
{
    if (!emulated_may_be(fd) || !table_is_ours())
        return NULL;
    table_enter();
    struct emulated_file *file = table[fd];
    if (file)
        file->references++;
    table_leave();
    if (!file || still_stands_on(file, fd))
        return file;
    /* fclose() and raw system calls close descriptors without passing through us. */
    emulated_put(file);
    table_set(fd, NULL);
    return NULL;
}

void emulated_put(struct emulated_file *file)
{
    table_enter();
    bool last = --file->references == 0;
    table_leave();
    if (!last)
        return;
    int saved_errno = errno;
    if (file->operations->release && file->opener == getpid())
        file->operations->release(file->state);
    free(file);
    errno = saved_errno;
}

void emulated_duplicate(int fd, int copy)
{
    struct emulated_file *file = emulated_get(fd);
    if (!file) {
        emulated_detach(copy, copy);
        return;
    }
    table_set(copy, file);
    emulated_put(file);
}

void emulated_detach(unsigned first, unsigned last)
{
    int fd = fd_marks_next(&emulated_marks, first, last);
    if (fd < 0 || !table_is_ours())
        return;
    for (; fd >= 0; fd = fd_marks_next(&emulated_marks, fd + 1, last))
        table_set(fd, NULL);
}
