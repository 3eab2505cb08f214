/* Listing the tree's directories. Each open one stands on a real directory, so that libc's own
 * DIR, fdopendir() and dirfd() serve, and only the reading is ours. A directory of the host's that
 * has files of ours lists them after its own. */
#include <dirent.h>
#include <linux/magic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "preload/interpose.h"
#include "preload/path.h"

/* Nothing can be changed through this one by a call that is not interposed, such as unlinkat(). */
#define STAND_IN "/proc/self/task"

struct listing {
    struct sysfs_file directory; /* It has no entry if it is the host's. */
    uint32_t position;
    struct dirent entry;
};

static const struct emulated_operations listing_operations = {.release = free};

int directory_open(const struct sysfs_file *file)
{
    int fd = REAL(open)(STAND_IN, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0)
        return -errno;
    struct listing *listing = calloc(1, sizeof(*listing));
    if (!listing) {
        REAL(close)(fd);
        return -ENOMEM;
    }
    listing->directory = *file;
    return path_attach(fd, file, &listing_operations, listing);
}

/* The listing lasts as long as the caller keeps `fd` open. */
static struct listing *listing_of(int fd)
{
    struct emulated_file *file = emulated_may_be(fd) ? emulated_get(fd) : NULL;
    if (!file)
        return NULL;
    struct listing *listing = file->operations == &listing_operations ? file->state : NULL;
    emulated_put(file);
    return listing;
}

bool directory_of(int fd, struct sysfs_file *file)
{
    const struct listing *listing = listing_of(fd);
    if (!listing || !listing->directory.entry)
        return false;
    *file = listing->directory;
    return true;
}

static struct dirent *describe(struct listing *listing, const struct sysfs_file *file,
                               const char *name)
{
    struct stat status;
    sysfs_stat(file, &status);
    struct dirent *entry = &listing->entry;
    *entry = (struct dirent){.d_ino = status.st_ino,
                             .d_off = ++listing->position,
                             .d_reclen = sizeof(*entry),
                             .d_type = (unsigned char)IFTODT(status.st_mode)};
    snprintf(entry->d_name, sizeof(entry->d_name), "%s", name);
    return entry;
}

static struct dirent *listing_next(struct listing *listing)
{
    static const char *const dots[] = {".", ".."};
    if (listing->position < ARRAY_SIZE(dots))
        return describe(listing, &listing->directory, dots[listing->position]);
    struct sysfs_file file;
    if (!sysfs_child(&listing->directory, listing->position - (uint32_t)ARRAY_SIZE(dots), &file))
        return NULL;
    return describe(listing, &file, sysfs_name(&file));
}

/* Every listing that a program reads to its end pays for this, with one system call as a rule. */
static struct listing *graft_listing(int fd)
{
    struct statfs system;
    char path[SYSFS_PATH_SIZE];
    struct sysfs_file first;
    if (fstatfs(fd, &system) || (system.f_type != SYSFS_MAGIC && system.f_type != TMPFS_MAGIC) ||
        !path_of_host_directory(fd, path) || !sysfs_grafted_child(path, 0, &first))
        return NULL;
    struct listing *listing = calloc(1, sizeof(*listing));
    if (!listing || emulated_attach(fd, &listing_operations, listing, NULL)) {
        free(listing);
        return NULL;
    }
    memcpy(listing->directory.path, path, sizeof(path));
    return listing;
}

/* The host has already listed a name that both of us have. */
static OUT_OF_LINE struct dirent *next_graft(int fd, struct listing *listing)
{
    if (!listing && !(listing = graft_listing(fd)))
        return NULL;
    struct sysfs_file file;
    struct stat status;
    for (; sysfs_grafted_child(listing->directory.path, listing->position, &file);
         listing->position++)
        if (REAL(fstatat)(fd, sysfs_name(&file), &status, AT_SYMLINK_NOFOLLOW))
            return describe(listing, &file, sysfs_name(&file));
    return NULL;
}

EXPORT DIR *opendir(const char *name)
{
    struct tree_path path;
    if (!path_is_ours(&path, AT_FDCWD, &name))
        return REAL(opendir)(name);
    int fd = path_open(&path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0)
        return libc_null(fd);
    DIR *stream = fdopendir(fd);
    if (!stream) {
        path_explain_shortage(&path, -errno);
        close(fd);
    }
    return stream;
}

EXPORT struct dirent *readdir(DIR *stream)
{
    struct listing *listing = listing_of(dirfd(stream));
    /* Callers tell the end from a failure by errno. */
    int saved_errno = errno;
    errno = 0;
    bool ours = listing && listing->directory.entry;
    struct dirent *entry = ours ? listing_next(listing) : REAL(readdir)(stream);
    if (!ours && !entry && errno)
        return NULL;
    if (!ours && !entry)
        entry = next_graft(dirfd(stream), listing);
    errno = saved_errno;
    return entry;
}
EXPORT_ALIAS(readdir, readdir64);

EXPORT void rewinddir(DIR *stream)
{
    struct listing *listing = listing_of(dirfd(stream));
    if (listing)
        listing->position = 0;
    REAL(rewinddir)(stream);
}

EXPORT int closedir(DIR *stream)
{
    /* libc tolerates a null stream, though its declaration lets the compiler assume none. */
    DIR *volatile checked = stream;
    int fd = checked ? dirfd(stream) : -1;
    if (emulated_may_be(fd))
        emulated_detach(fd, fd);
    return REAL(closedir)(stream);
}
