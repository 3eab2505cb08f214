#include "preload/path.h"

#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "diagnostics/explain.h"
#include "os/output.h"
#include "preload/interpose.h"
#include "preload/nodes.h"

bool path_of_host_directory(int directory, char path[SYSFS_PATH_SIZE])
{
    if (directory == AT_FDCWD)
        return REAL(getcwd)(path, SYSFS_PATH_SIZE) && path[0] == '/';
    char link[48];
    snprintf(link, sizeof(link), "/proc/thread-self/fd/%d", directory);
    ssize_t length = REAL(readlink)(link, path, SYSFS_PATH_SIZE - 1);
    path[length > 0 ? length : 0] = '\0';
    return path[0] == '/';
}

static __attribute__((noinline)) int look_up_relative(struct sysfs_file *file, int directory,
                                                      const char *name, bool follow)
{
    bool starts_inside =
        directory == AT_FDCWD ? working_directory_find(file->path) : directory_of(directory, file);
    if (!starts_inside && !(sysfs_may_hold(name) && path_of_host_directory(directory, file->path)))
        return SYSFS_OUTSIDE;
    char absolute[2 * SYSFS_PATH_SIZE];
    if (snprintf(absolute, sizeof(absolute), "%s/%s", file->path, name) >= (int)sizeof(absolute))
        return starts_inside ? -ENAMETOOLONG : SYSFS_OUTSIDE;
    return sysfs_lookup(absolute, follow, file);
}

static bool may_start_inside(int directory, const char *name)
{
    return name[0] != '/' &&
           (directory == AT_FDCWD ? working_directory_may_be_ours : emulated_may_be(directory));
}

bool path_is_ours(struct tree_path *path, int directory, const char **name)
{
    return path_is_ours_following(path, directory, name, true);
}

bool path_is_ours_following(struct tree_path *path, int directory, const char **name, bool follow)
{
    if (!*name || !**name || likely(!sysfs_may_hold(*name) && !may_start_inside(directory, *name)))
        return false;
    int saved_errno = errno;
    int result = **name == '/' ? sysfs_lookup(*name, follow, &path->file)
                               : look_up_relative(&path->file, directory, *name, follow);
    errno = saved_errno;
    if (result == SYSFS_LEFT)
        *name = path->file.path;
    path->error = result;
    return result <= SYSFS_FOUND;
}

int path_attach(int fd, const struct sysfs_file *file, const struct emulated_operations *operations,
                void *state)
{
    struct stat status;
    sysfs_stat(file, &status);
    int result = emulated_attach(fd, operations, state, &status);
    if (result == 0)
        return fd;
    if (operations->release)
        operations->release(state);
    REAL(close)(fd);
    return result;
}

/* The text is fixed when the file is opened. */
static int open_attribute(const struct sysfs_file *file)
{
    static const struct emulated_operations plain = {0};
    char text[SYSFS_TEXT_SIZE];
    int length = sysfs_read(file, text);
    if (length < 0)
        return length;
    if (output_check_size((size_t)length)) {
        explain("cannot open %s", file->path);
        return -EFBIG;
    }
    int fd = memfd_create(sysfs_name(file), MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (fd < 0)
        return -errno;
    if (pwrite(fd, text, length, 0) != length) {
        REAL(close)(fd);
        return -ENOMEM;
    }
    REAL(fcntl)(fd, F_ADD_SEALS, F_SEAL_WRITE | F_SEAL_GROW | F_SEAL_SHRINK);
    return path_attach(fd, file, &plain, NULL);
}

static int open_node(const struct sysfs_file *file)
{
    const struct emulated_operations *operations = node_operations(sysfs_name(file));
    if (!operations)
        return -ENXIO;
    void *state = NULL;
    int fd = operations->open(file->place.index, &state);
    return fd < 0 ? fd : path_attach(fd, file, operations, state);
}

static int open_file(const struct sysfs_file *file, int flags)
{
    bool writes = (flags & O_ACCMODE) != O_RDONLY;
    if ((flags & O_CREAT) && (flags & O_EXCL))
        return -EEXIST;
    if (file->entry->link)
        return flags & O_DIRECTORY ? -ENOTDIR : -ELOOP;
    if (file->entry->children)
        return writes ? -EISDIR : directory_open(file);
    if (flags & O_DIRECTORY)
        return -ENOTDIR;
    if (file->entry->major)
        return open_node(file);
    return writes ? -EACCES : open_attribute(file);
}

int path_explain_shortage(const struct tree_path *path, int result)
{
    if (is_shortage(result)) {
        cause_set("%s", strerrordesc_np(-result));
        explain("cannot open %s", path->file.path);
    }
    return result;
}

int path_open(const struct tree_path *path, int flags)
{
    if (path->error)
        return path->error == -ENOENT && (flags & O_CREAT) ? -EACCES : path->error;
    int fd = open_file(&path->file, flags);
    if (fd >= 0) {
        REAL(fcntl)(fd, F_SETFD, flags & O_CLOEXEC ? FD_CLOEXEC : 0);
        REAL(fcntl)(fd, F_SETFL, flags & O_NONBLOCK);
    }
    return path_explain_shortage(path, fd);
}
