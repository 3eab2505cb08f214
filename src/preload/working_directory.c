/* A directory of the tree as the working directory.
 *
 * Only the kernel's working directory lasts through fork and exec. So to enter one of ours, a
 * process enters an empty directory whose name spells that path, and removes it. Nothing can be
 * made in it, nothing is left behind, and /proc still tells its name. */
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "preload/interpose.h"
#include "preload/path.h"

#define MARK      "/softhca-cwd"
#define SEPARATOR '%'
#define DELETED   " (deleted)"

atomic_bool working_directory_may_be_ours;

/* The kernel has no path to give for a directory that has been removed. */
__attribute__((constructor(101))) static void look_at_start(void)
{
    char byte;
    int saved_errno = errno;
    if (syscall(SYS_getcwd, &byte, sizeof(byte)) < 0 && errno == ENOENT)
        working_directory_may_be_ours = true;
    errno = saved_errno;
}

static void replace(char *text, char old, char new)
{
    while ((text = strchr(text, old)))
        *text++ = new;
}

bool working_directory_find(char path[SYSFS_PATH_SIZE])
{
    if (!working_directory_may_be_ours)
        return false;
    int saved_errno = errno;
    ssize_t length = REAL(readlink)("/proc/thread-self/cwd", path, SYSFS_PATH_SIZE - 1);
    errno = saved_errno;
    path[length > 0 ? length : 0] = '\0';
    char *name = strrchr(path, '/'), *end = strrchr(path, SEPARATOR);
    if (!name || end < name || strncmp(name, MARK, strlen(MARK)) != 0 || !strstr(end, DELETED))
        return false;
    *end = '\0';
    name += strlen(MARK);
    memmove(path, name, strlen(name) + 1);
    replace(path, SEPARATOR, '/');
    return path[0] == '/';
}

static int enter_under(const char *folder, const struct sysfs_file *file)
{
    char stand_in[SYSFS_PATH_SIZE];
    if (snprintf(stand_in, sizeof(stand_in), "%s" MARK "%s/XXXXXX", folder, file->path) >=
        (int)sizeof(stand_in))
        return -ENAMETOOLONG;
    replace(stand_in + strlen(folder) + strlen(MARK), '/', SEPARATOR);
    if (!mkdtemp(stand_in))
        return -errno;
    working_directory_may_be_ours = true;
    int error = REAL(chdir)(stand_in) ? -errno : 0;
    rmdir(stand_in);
    return error;
}

static int enter(const struct sysfs_file *file)
{
    if (!file->entry->children)
        return -ENOTDIR;
    int saved_errno = errno;
    int error = enter_under("/dev/shm", file);
    if (error)
        error = enter_under("/tmp", file);
    errno = saved_errno;
    return error;
}

EXPORT int chdir(const char *name)
{
    struct tree_path path;
    if (path_is_ours(&path, AT_FDCWD, &name))
        return libc_result(path.error ? path.error : enter(&path.file));
    return REAL(chdir)(name);
}

EXPORT int fchdir(int fd)
{
    struct sysfs_file file;
    return directory_of(fd, &file) ? libc_result(enter(&file)) : REAL(fchdir)(fd);
}

/* As glibc does, allocates if there is no buffer, and takes a size of 0 for whatever is needed. */
static char *give_path(const char *path, char *buffer, size_t size)
{
    size_t needed = strlen(path) + 1;
    if (buffer && !size)
        return libc_null(-EINVAL);
    if (size && size < needed)
        return libc_null(-ERANGE);
    if (!buffer)
        buffer = malloc(size ? size : needed);
    return buffer ? memcpy(buffer, path, needed) : NULL;
}

EXPORT char *getcwd(char *buffer, size_t size)
{
    char path[SYSFS_PATH_SIZE];
    return working_directory_find(path) ? give_path(path, buffer, size)
                                        : REAL(getcwd)(buffer, size);
}

EXPORT char *__getcwd_chk(char *buffer, size_t size, size_t room)
{
    char path[SYSFS_PATH_SIZE];
    if (size <= room && working_directory_find(path))
        return give_path(path, buffer, size);
    return REAL(__getcwd_chk)(buffer, size, room);
}

EXPORT char *get_current_dir_name(void)
{
    char path[SYSFS_PATH_SIZE];
    return working_directory_find(path) ? strdup(path) : REAL(get_current_dir_name)();
}
