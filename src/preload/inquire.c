/* The other questions about a path: access, links and extended attributes. The tree has no
 * attributes, but ls asks, and must not hear that the file is missing. */
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "preload/interpose.h"
#include "preload/path.h"

/* Fails with `error` unless the path has one of its own. */
static int answer(const struct tree_path *path, int error)
{
    return libc_result(path->error ? path->error : -error);
}

/* Everyone has the same rights, and R_OK, W_OK and X_OK are the bits for "others". */
static int access_path(const struct tree_path *path, int mode)
{
    struct stat status = {0};
    if (!path->error)
        sysfs_stat(&path->file, &status);
    return answer(path, mode & ~status.st_mode & S_IRWXO ? EACCES : 0);
}

EXPORT int access(const char *name, int mode)
{
    struct tree_path path;
    if (path_is_ours(&path, AT_FDCWD, &name))
        return access_path(&path, mode);
    return REAL(access)(name, mode);
}

EXPORT int euidaccess(const char *name, int mode)
{
    struct tree_path path;
    if (path_is_ours(&path, AT_FDCWD, &name))
        return access_path(&path, mode);
    return REAL(euidaccess)(name, mode);
}
EXPORT_ALIAS(euidaccess, eaccess);

EXPORT int faccessat(int directory, const char *name, int mode, int flags)
{
    struct tree_path path;
    if (path_is_ours(&path, directory, &name))
        return access_path(&path, mode);
    return REAL(faccessat)(directory, name, mode, flags);
}

static ssize_t read_link(const struct tree_path *path, char *target, size_t length)
{
    if (path->error || !path->file.entry->link || !length)
        return answer(path, EINVAL);
    char whole[SYSFS_PATH_SIZE];
    sysfs_read_link(&path->file, whole);
    length = strnlen(whole, min_u64(length, sizeof(whole)));
    memcpy(target, whole, length);
    return (ssize_t)length;
}

EXPORT ssize_t readlink(const char *name, char *target, size_t length)
{
    struct tree_path path;
    if (path_is_ours_following(&path, AT_FDCWD, &name, false))
        return read_link(&path, target, length);
    return REAL(readlink)(name, target, length);
}

EXPORT ssize_t readlinkat(int directory, const char *name, char *target, size_t length)
{
    struct tree_path path;
    if (path_is_ours_following(&path, directory, &name, false))
        return read_link(&path, target, length);
    return REAL(readlinkat)(directory, name, target, length);
}

EXPORT ssize_t __readlink_chk(const char *name, char *target, size_t length, size_t room)
{
    struct tree_path path;
    if (length <= room && path_is_ours_following(&path, AT_FDCWD, &name, false))
        return read_link(&path, target, length);
    return REAL(__readlink_chk)(name, target, length, room);
}

EXPORT ssize_t __readlinkat_chk(int directory, const char *name, char *target, size_t length,
                                size_t room)
{
    struct tree_path path;
    if (length <= room && path_is_ours_following(&path, directory, &name, false))
        return read_link(&path, target, length);
    return REAL(__readlinkat_chk)(directory, name, target, length, room);
}

static char *resolve_path(const struct tree_path *path, char *resolved)
{
    if (path->error)
        return libc_null(path->error);
    if (!resolved)
        return strdup(path->file.path);
    return memcpy(resolved, path->file.path, strlen(path->file.path) + 1);
}

EXPORT char *realpath(const char *name, char *resolved)
{
    struct tree_path path;
    if (path_is_ours(&path, AT_FDCWD, &name))
        return resolve_path(&path, resolved);
    /* Before glibc 2.36, dlsym() finds the oldest realpath(), which cannot allocate. */
    if (!resolved && name)
        return REAL(canonicalize_file_name)(name);
    return REAL(realpath)(name, resolved);
}

EXPORT char *__realpath_chk(const char *name, char *resolved, size_t room)
{
    struct tree_path path;
    if (room >= PATH_MAX && path_is_ours(&path, AT_FDCWD, &name))
        return resolve_path(&path, resolved);
    return REAL(__realpath_chk)(name, resolved, room);
}

EXPORT char *canonicalize_file_name(const char *name)
{
    struct tree_path path;
    if (path_is_ours(&path, AT_FDCWD, &name))
        return resolve_path(&path, NULL);
    return REAL(canonicalize_file_name)(name);
}

EXPORT ssize_t getxattr(const char *name, const char *attribute, void *value, size_t size)
{
    struct tree_path path;
    if (path_is_ours(&path, AT_FDCWD, &name))
        return answer(&path, ENODATA);
    return REAL(getxattr)(name, attribute, value, size);
}

EXPORT ssize_t lgetxattr(const char *name, const char *attribute, void *value, size_t size)
{
    struct tree_path path;
    if (path_is_ours(&path, AT_FDCWD, &name))
        return answer(&path, ENODATA);
    return REAL(lgetxattr)(name, attribute, value, size);
}

EXPORT ssize_t listxattr(const char *name, char *list, size_t size)
{
    struct tree_path path;
    if (path_is_ours(&path, AT_FDCWD, &name))
        return answer(&path, 0);
    return REAL(listxattr)(name, list, size);
}

EXPORT ssize_t llistxattr(const char *name, char *list, size_t size)
{
    struct tree_path path;
    if (path_is_ours(&path, AT_FDCWD, &name))
        return answer(&path, 0);
    return REAL(llistxattr)(name, list, size);
}
