#include "frontend/sysfs/tree.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/sysmacros.h>

#include "base/digest.h"
#include "core/hca.h"
#include "frontend/sysfs/tables.h"

int sysfs_print(char *text, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, SYSFS_TEXT_SIZE - 1, format, arguments);
    va_end(arguments);
    size_t length = strlen(text);
    memcpy(text + length, "\n", 2);
    return (int)length + 1;
}

bool sysfs_may_hold(const char *path)
{
    return strstr(path, "infiniband") || strstr(path, "rdma_cm");
}

/* A position among a directory's files. */
struct cursor {
    const struct sysfs_entry *entry;
    uint32_t next_member;
    struct sysfs_place place;
    char name[SYSFS_NAME_SIZE];
};

static bool cursor_name_member(struct cursor *cursor)
{
    uint32_t n = cursor->next_member++;
    if (cursor->entry->member)
        return cursor->entry->member(&cursor->place, n, cursor->name);
    snprintf(cursor->name, sizeof(cursor->name), "%s", cursor->entry->name);
    return n == 0;
}

static bool cursor_advance(struct cursor *cursor, const struct sysfs_place *parent)
{
    while (cursor->entry->name || cursor->entry->member) {
        cursor->place = *parent;
        if (cursor_name_member(cursor))
            return true;
        cursor->entry++;
        cursor->next_member = 0;
    }
    return false;
}

static bool path_append(char *path, const char *name, size_t length)
{
    size_t used = strlen(path);
    if (used + 1 + length >= SYSFS_PATH_SIZE)
        return false;
    path[used] = '/';
    memcpy(path + used + 1, name, length);
    path[used + 1 + length] = '\0';
    return true;
}

bool sysfs_child(const struct sysfs_file *directory, uint32_t n, struct sysfs_file *child)
{
    struct cursor cursor = {.entry = directory->entry->children};
    do {
        if (!cursor_advance(&cursor, &directory->place))
            return false;
    } while (n--);
    *child = *directory;
    child->entry = cursor.entry;
    child->place = cursor.place;
    return path_append(child->path, cursor.name, strlen(cursor.name));
}

/* The root that the plain path `path` is in, or NULL. */
static const struct sysfs_entry *root_of(const char *path)
{
    for (const struct sysfs_entry *root = sysfs_roots; root->name; root++) {
        size_t length = strlen(root->name);
        if (strncmp(path, root->name, length) == 0 && (path[length] == '/' || !path[length]))
            return root;
    }
    return NULL;
}

static int descend(struct sysfs_file *file, const char *name, size_t length)
{
    if (!file->entry->children)
        return -ENOTDIR;
    struct cursor cursor = {.entry = file->entry->children};
    while (cursor_advance(&cursor, &file->place)) {
        if (strlen(cursor.name) == length && memcmp(cursor.name, name, length) == 0) {
            file->entry = cursor.entry;
            file->place = cursor.place;
            return SYSFS_FOUND;
        }
    }
    return -ENOENT;
}

/* Finds the entry for `file->path`. */
static int find(struct sysfs_file *file)
{
    file->entry = root_of(file->path);
    file->place = (struct sysfs_place){0};
    if (!file->entry)
        return SYSFS_OUTSIDE;
    int result = SYSFS_FOUND;
    for (const char *rest = file->path + strlen(file->entry->name); *rest && !result;) {
        size_t length = strcspn(++rest, "/");
        result = descend(file, rest, length);
        rest += length;
    }
    return result;
}

static int find_directory(struct sysfs_file *file)
{
    int result = find(file);
    return result == SYSFS_FOUND && !file->entry->children ? -ENOTDIR : result;
}

/* The tree has no symbolic links, so ".." is the name before. */
int sysfs_lookup(const char *path, struct sysfs_file *file)
{
    bool has_entered = false;
    file->path[0] = '\0';
    while (*path) {
        size_t length = strcspn(++path, "/");
        if (length <= 2 && strspn(path, ".") == length) {
            int result = find_directory(file);
            if (result < 0)
                return result;
            has_entered |= result == SYSFS_FOUND;
            if (length == 2 && file->path[0])
                *strrchr(file->path, '/') = '\0';
        } else if (!path_append(file->path, path, length)) {
            return root_of(file->path) ? -ENOENT : SYSFS_OUTSIDE;
        }
        path += length;
    }
    int result = find(file);
    if (result != SYSFS_OUTSIDE || !has_entered)
        return result;
    if (!file->path[0])
        path_append(file->path, "", 0);
    return SYSFS_LEFT;
}

const char *sysfs_name(const struct sysfs_file *file)
{
    return strrchr(file->path, '/') + 1;
}

/* Programs that walk trees tell files apart, and find loops, by inode number. */
static ino_t inode_of(const char *path)
{
    return digest_of(path, strlen(path)) >> 1 | 1;
}

void sysfs_stat(const struct sysfs_file *file, struct stat *status)
{
    const struct sysfs_entry *entry = file->entry;
    /* One link tells find(1) that a directory's count of subdirectories is unknown. */
    *status =
        (struct stat){.st_ino = inode_of(file->path), .st_nlink = 1, .st_blksize = SYSFS_TEXT_SIZE};
    if (entry->children) {
        status->st_mode = S_IFDIR | 0555;
    } else if (entry->major) {
        status->st_mode = S_IFCHR | 0666;
        status->st_rdev = makedev(entry->major, entry->first_minor + file->place.index);
    } else {
        status->st_mode = S_IFREG | 0444;
        status->st_size = SYSFS_TEXT_SIZE;
        status->st_blocks = SYSFS_TEXT_SIZE / S_BLKSIZE; /* Else cp takes the rest for a hole. */
    }
}

int sysfs_read(const struct sysfs_file *file, char text[SYSFS_TEXT_SIZE])
{
    if (!file->entry->show)
        return sysfs_print(text, "%s", file->entry->text);
    if (!file->place.device)
        return file->entry->show(&file->place, text);
    hca_lock(file->place.device->hca);
    device_refresh(file->place.device);
    int length = file->entry->show(&file->place, text);
    hca_unlock(file->place.device->hca);
    return length;
}
