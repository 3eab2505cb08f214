/* The files that the kernel's RDMA subsystem would show under /sys and /dev, kept only in memory.
 * This walks the tables of tables.h. Whatever the host has under the same names is hidden. */
#pragma once

#include <net/if.h>
#include <sys/stat.h>

#include "base/util.h"

#define SYSFS_PATH_SIZE 512
#define SYSFS_NAME_SIZE 64
#define SYSFS_TEXT_SIZE 4096

/* What the directories above a file have selected. */
struct sysfs_place {
    struct device *device;
    struct port *port;
    uint32_t index; /* Of a GID, a P_Key, a counter or a device node. */
    char interface[IF_NAMESIZE];
};

/* A directory if it has `children`, a symbolic link if it has a `link`, a character device if it
 * has a `major`, else an attribute. A table ends with a zeroed entry. */
struct sysfs_entry {
    /* Either one file with this name, or a family: member() names the nth and records it in
     * `place`, or returns false past the last. */
    const char *name;
    bool (*member)(struct sysfs_place *place, uint32_t n, char name[SYSFS_NAME_SIZE]);

    const struct sysfs_entry *children;
    /* Gives an absolute path, with no link in it, of up to SYSFS_PATH_SIZE. */
    void (*link)(const struct sysfs_place *place, char *target);
    uint32_t major, first_minor; /* The place's index is added to the minor. */
    /* Either fixed text, or show(), which returns what sysfs_print() did or a negative errno.
     * Below a device, it runs with the adapter's lock held. */
    const char *text;
    int (*show)(const struct sysfs_place *place, char *text);
};

/* Formats an attribute's one line, and returns its length. */
PRINTF_LIKE(2) int sysfs_print(char *text, const char *format, ...);

struct sysfs_file {
    char path[SYSFS_PATH_SIZE]; /* Absolute, with no "." or "..", and none of our links before its
                                   end. */
    const struct sysfs_entry *entry;
    struct sysfs_place place;
};

enum {
    SYSFS_FOUND,
    SYSFS_OUTSIDE, /* The path is the host's. */
    SYSFS_LEFT, /* It came out again through ".." or a link, to the host's file at `file->path`. */
};

/* False for nearly every path that is not ours, and cheap. `path` may be relative. */
bool sysfs_may_hold(const char *path);

/* Returns one of the above, or -ENOENT or -ENOTDIR. `path` is absolute. `follow` says what becomes
 * of a link at its end. */
int sysfs_lookup(const char *path, bool follow, struct sysfs_file *file);

/* Finds the nth of the files that we add to a directory of the host's, or returns false. */
bool sysfs_grafted_child(const char *directory, uint32_t n, struct sysfs_file *child);

/* Gives the target of a link, relative to its directory as the kernel's are. */
void sysfs_read_link(const struct sysfs_file *file, char target[SYSFS_PATH_SIZE]);

/* Finds the nth file of a directory, or returns false. */
bool sysfs_child(const struct sysfs_file *directory, uint32_t n, struct sysfs_file *child);

const char *sysfs_name(const struct sysfs_file *file);
void sysfs_stat(const struct sysfs_file *file, struct stat *status);

/* Returns the length of an attribute's text, or a negative errno. */
int sysfs_read(const struct sysfs_file *file, char text[SYSFS_TEXT_SIZE]);
