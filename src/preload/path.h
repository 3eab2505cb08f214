/* Decides whether a path that the program names is in the in-memory tree, and opens it if so. */
#pragma once

#include <fcntl.h>
#include <stdatomic.h>

#include "frontend/sysfs/tree.h"
#include "os/emulated.h"

struct tree_path {
    int error; /* 0, or why the path names nothing: a negative errno. */
    struct sysfs_file file;
};

/* `*name` is relative to `directory`, as for openat(). If it is not ours, the caller passes it on
 * to libc; it may by then point into `path`. Keeps errno. */
bool path_is_ours(struct tree_path *path, int directory, const char **name);

/* The same, but unless `follow`, a link at the end of the path stands for itself. */
bool path_is_ours_following(struct tree_path *path, int directory, const char **name, bool follow);

/* The path that the kernel has for a descriptor of a directory, or for AT_FDCWD. */
bool path_of_host_directory(int directory, char path[SYSFS_PATH_SIZE]);

/* False in a process that has never been in a directory of ours. It is never cleared. */
extern atomic_bool working_directory_may_be_ours;

/* Gives the working directory if it is one of ours. Keeps errno. */
bool working_directory_find(char path[SYSFS_PATH_SIZE]);

/* Returns a descriptor or a negative errno. */
int path_open(const struct tree_path *path, int flags);

/* Makes the real `fd` show as `file`, and returns it. On failure, releases `fd` and `state`. */
int path_attach(int fd, const struct sysfs_file *file, const struct emulated_operations *operations,
                void *state);

/* Returns a descriptor or a negative errno. */
int directory_open(const struct sysfs_file *file);

/* Copies the directory that `fd` is open on, if it is one of ours. */
bool directory_of(int fd, struct sysfs_file *file);

/* The stock libraries take a file that will not open for a missing device. Returns `result`. */
int path_explain_shortage(const struct tree_path *path, int result);
