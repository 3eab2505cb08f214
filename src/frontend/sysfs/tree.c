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

/* Whether a name in the path is "device", as the link of a network interface is. */
static bool names_device(const char *path)
{
    for (const char *at = path; (at = strstr(at, "device")); at++)
        if ((at == path || at[-1] == '/') && strcspn(at, "/") == strlen("device"))
            return true;
    return false;
}

bool sysfs_may_hold(const char *path)
{
    return strstr(path, "infiniband") || strstr(path, "rdma_cm") || strstr(path, SYSFS_PCI_BUS) ||
           names_device(path);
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

static bool find_nth(const struct sysfs_entry *entries, uint32_t n, struct sysfs_file *file)
{
    struct cursor cursor = {.entry = entries};
    do {
        if (!cursor_advance(&cursor, &file->place))
            return false;
    } while (n--);
    file->entry = cursor.entry;
    file->place = cursor.place;
    return path_append(file->path, cursor.name, strlen(cursor.name));
}

bool sysfs_child(const struct sysfs_file *directory, uint32_t n, struct sysfs_file *child)
{
    *child = *directory;
    return find_nth(directory->entry->children, n, child);
}

static bool graft_matches(const struct sysfs_graft *graft, const char *path,
                          struct sysfs_place *place)
{
    const char *star = strchr(graft->directory, '*');
    if (!star)
        return strcmp(graft->directory, path) == 0;
    size_t before = (size_t)(star - graft->directory);
    if (strncmp(graft->directory, path, before) != 0)
        return false;
    size_t length = strcspn(path + before, "/");
    if (length >= sizeof(place->interface) || strcmp(star + 1, path + before + length) != 0)
        return false;
    memcpy(place->interface, path + before, length);
    return true;
}

/* What we add to the host's directory at `file->path`, or NULL. */
static const struct sysfs_entry *grafted_entries(struct sysfs_file *file)
{
    file->place = (struct sysfs_place){0};
    for (const struct sysfs_graft *graft = sysfs_grafts; graft->directory; graft++)
        if (graft_matches(graft, file->path, &file->place))
            return graft->entries;
    return NULL;
}

bool sysfs_grafted_child(const char *directory, uint32_t n, struct sysfs_file *child)
{
    snprintf(child->path, sizeof(child->path), "%s", directory);
    const struct sysfs_entry *entries = grafted_entries(child);
    return entries && find_nth(entries, n, child);
}

/* Moves from a directory to a file in it, which has no entry if it is the host's. */
static int descend(struct sysfs_file *file, const char *name, size_t length)
{
    bool inside = file->entry;
    struct cursor cursor = {.entry = inside ? file->entry->children : grafted_entries(file)};
    if (inside && !cursor.entry)
        return -ENOTDIR;
    if (!path_append(file->path, name, length))
        return inside ? -ENOENT : SYSFS_OUTSIDE;
    file->entry = NULL;
    /* Naming our files makes the adapter, which a path of the host's gives no reason for. */
    if (!cursor.entry || (!inside && !sysfs_may_hold(sysfs_name(file))))
        return 0;
    while (cursor_advance(&cursor, &file->place)) {
        if (strcmp(cursor.name, sysfs_name(file)) == 0) {
            file->entry = cursor.entry;
            file->place = cursor.place;
            return 0;
        }
    }
    return inside ? -ENOENT : 0;
}

/* Moves to the parent of a file, or to the target of a link. Neither path has a link in it. */
static int jump(struct sysfs_file *file, bool to_parent)
{
    char target[SYSFS_PATH_SIZE];
    if (to_parent)
        snprintf(target, sizeof(target), "%.*s",
                 file->path[0] ? (int)(sysfs_name(file) - 1 - file->path) : 0, file->path);
    else
        file->entry->link(&file->place, target);
    file->path[0] = '\0';
    file->entry = NULL;
    int result = 0;
    for (const char *rest = target; *rest && !result; rest += strcspn(rest, "/")) {
        rest++;
        result = descend(file, rest, strcspn(rest, "/"));
    }
    return result;
}

static int step(struct sysfs_file *file, const char *name, size_t length)
{
    if (length > 2 || strspn(name, ".") < length)
        return descend(file, name, length);
    if (file->entry && !file->entry->children)
        return -ENOTDIR;
    return length == 2 ? jump(file, true) : 0;
}

int sysfs_lookup(const char *path, bool follow, struct sysfs_file *file)
{
    bool has_entered = false;
    file->path[0] = '\0';
    file->entry = NULL;
    while (*path) {
        size_t length = strcspn(++path, "/");
        int result = step(file, path, length);
        path += length;
        has_entered |= file->entry != NULL;
        if (!result && file->entry && file->entry->link && (*path || follow))
            result = jump(file, false);
        if (result)
            return result;
    }
    if (file->entry || !has_entered)
        return file->entry ? SYSFS_FOUND : SYSFS_OUTSIDE;
    if (!file->path[0])
        path_append(file->path, "", 0);
    return SYSFS_LEFT;
}

/* Like the kernel, it climbs to a directory that has the target below it, and names the target. */
void sysfs_read_link(const struct sysfs_file *file, char target[SYSFS_PATH_SIZE])
{
    char absolute[SYSFS_PATH_SIZE];
    file->entry->link(&file->place, absolute);
    size_t shared = 0;
    for (size_t i = 0; absolute[i] && absolute[i] == file->path[i]; i++)
        if (absolute[i] == '/')
            shared = i + 1;
    target[0] = '\0';
    for (const char *rest = file->path + shared; (rest = strchr(rest, '/')); rest++)
        path_append(target, "..", 2);
    path_append(target, absolute + shared, strlen(absolute + shared));
    memmove(target, target + 1, strlen(target));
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
    if (entry->link) {
        status->st_mode = S_IFLNK | 0777;
    } else if (entry->children) {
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
