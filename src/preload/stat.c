/* stat() and its kin. */
#include <sys/sysmacros.h>

#include "preload/interpose.h"
#include "preload/path.h"

static int stat_path(const struct tree_path *path, struct stat *status)
{
    if (!path->error)
        sysfs_stat(&path->file, status);
    return libc_result(path->error);
}

static bool stat_emulated(int fd, struct stat *status)
{
    struct emulated_file *file = emulated_may_be(fd) ? emulated_get(fd) : NULL;
    if (!file)
        return false;
    *status = file->status;
    emulated_put(file);
    return true;
}

/* The kernel takes a null name here, though libc's declarations say that it cannot be. */
static bool names_descriptor(const char *volatile name, int flags)
{
    return (flags & AT_EMPTY_PATH) && (!name || !name[0]);
}

EXPORT int stat(const char *name, struct stat *status)
{
    struct tree_path path;
    if (path_is_ours(&path, AT_FDCWD, &name))
        return stat_path(&path, status);
    return REAL(stat)(name, status);
}
EXPORT_ALIAS(stat, stat64);

EXPORT int lstat(const char *name, struct stat *status)
{
    struct tree_path path;
    if (path_is_ours_following(&path, AT_FDCWD, &name, false))
        return stat_path(&path, status);
    return REAL(lstat)(name, status);
}
EXPORT_ALIAS(lstat, lstat64);

EXPORT int fstat(int fd, struct stat *status)
{
    return stat_emulated(fd, status) ? 0 : REAL(fstat)(fd, status);
}
EXPORT_ALIAS(fstat, fstat64);

EXPORT int fstatat(int directory, const char *name, struct stat *status, int flags)
{
    struct tree_path path;
    if (path_is_ours_following(&path, directory, &name, !(flags & AT_SYMLINK_NOFOLLOW)))
        return stat_path(&path, status);
    if (names_descriptor(name, flags) && stat_emulated(directory, status))
        return 0;
    return REAL(fstatat)(directory, name, status, flags);
}
EXPORT_ALIAS(fstatat, fstatat64);

EXPORT int statx(int directory, const char *name, int flags, unsigned mask, struct statx *extended)
{
    struct tree_path path;
    struct stat status;
    if (path_is_ours_following(&path, directory, &name, !(flags & AT_SYMLINK_NOFOLLOW))) {
        if (path.error)
            return libc_result(path.error);
        sysfs_stat(&path.file, &status);
    } else if (!names_descriptor(name, flags) || !stat_emulated(directory, &status)) {
        return REAL(statx)(directory, name, flags, mask, extended);
    }
    *extended = (struct statx){.stx_mask = STATX_BASIC_STATS,
                               .stx_blksize = (uint32_t)status.st_blksize,
                               .stx_nlink = (uint32_t)status.st_nlink,
                               .stx_mode = (uint16_t)status.st_mode,
                               .stx_ino = status.st_ino,
                               .stx_size = status.st_size,
                               .stx_blocks = status.st_blocks,
                               .stx_rdev_major = major(status.st_rdev),
                               .stx_rdev_minor = minor(status.st_rdev)};
    return 0;
}

/* What programs built against glibc before 2.33 call. A 64-bit system has one layout version.
 * They go through local names, since a library loaded before this one may wrap stat() around
 * these. */
#define LOCAL_NAME(function)                                                                       \
    static __typeof__(function) local_##function                                                   \
        __attribute__((alias(#function), COPY_ATTRIBUTES(function)))
LOCAL_NAME(stat);
LOCAL_NAME(lstat);
LOCAL_NAME(fstat);
LOCAL_NAME(fstatat);

int __xstat(int version, const char *name, struct stat *status);
int __lxstat(int version, const char *name, struct stat *status);
int __fxstat(int version, int fd, struct stat *status);
int __fxstatat(int version, int directory, const char *name, struct stat *status, int flags);

EXPORT int __xstat(int version, const char *name, struct stat *status)
{
    (void)version;
    return local_stat(name, status);
}
EXPORT_ALIAS(__xstat, __xstat64);

EXPORT int __lxstat(int version, const char *name, struct stat *status)
{
    (void)version;
    return local_lstat(name, status);
}
EXPORT_ALIAS(__lxstat, __lxstat64);

EXPORT int __fxstat(int version, int fd, struct stat *status)
{
    (void)version;
    return local_fstat(fd, status);
}
EXPORT_ALIAS(__fxstat, __fxstat64);

EXPORT int __fxstatat(int version, int directory, const char *name, struct stat *status, int flags)
{
    (void)version;
    return local_fstatat(directory, name, status, flags);
}
EXPORT_ALIAS(__fxstatat, __fxstatat64);
