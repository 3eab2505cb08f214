/* scandir() and glob(), whose versions in libc read directories without passing through us. */
#include <dirent.h>
#include <glob.h>
#include <stdlib.h>
#include <string.h>

#include "diagnostics/explain.h"
#include "preload/interpose.h"
#include "preload/path.h"

typedef int entry_filter(const struct dirent *entry);
typedef int entry_order(const struct dirent **first, const struct dirent **second);

static int compare_entries(const void *first, const void *second, void *order)
{
    return (*(entry_order **)order)((const struct dirent **)first, (const struct dirent **)second);
}

static bool append_entry(struct dirent ***list, int count, const struct dirent *entry)
{
    struct dirent **grown = reallocarray(*list, count + 1, sizeof(**list));
    if (!grown)
        return false;
    *list = grown;
    grown[count] = malloc(entry->d_reclen);
    if (grown[count])
        memcpy(grown[count], entry, entry->d_reclen);
    return grown[count];
}

static int collect_entries(DIR *stream, struct dirent ***list, entry_filter *filter)
{
    int count = 0;
    *list = NULL;
    for (const struct dirent *entry; (entry = readdir(stream));) {
        if (filter && !filter(entry))
            continue;
        if (!append_entry(list, count, entry)) {
            while (count > 0)
                free((*list)[--count]);
            free(*list);
            return -ENOMEM;
        }
        count++;
    }
    return count;
}

/* Whether a directory that this names, or that a pattern leads to, may list a file of ours. */
static bool may_list_ours(const char *name)
{
    return sysfs_may_hold(name) || strncmp(name, "/sys/", strlen("/sys/")) == 0 ||
           strncmp(name, "/dev", strlen("/dev")) == 0 ||
           (name[0] != '/' && working_directory_may_be_ours);
}

EXPORT int scandir(const char *name, struct dirent ***list, entry_filter *filter,
                   entry_order *order)
{
    if (!may_list_ours(name))
        return REAL(scandir)(name, list, filter, order);
    DIR *stream = opendir(name);
    if (!stream)
        return -1;
    int count = collect_entries(stream, list, filter);
    closedir(stream);
    if (order && count > 1)
        qsort_r(*list, count, sizeof(**list), compare_entries, &order);
    if (count < 0) {
        cause_set("there is no memory for its entries");
        explain("cannot list %s", name);
    }
    return libc_result(count);
}
EXPORT_ALIAS(scandir, scandir64);

static void *glob_opendir(const char *name)
{
    return opendir(name);
}

static struct dirent *glob_readdir(void *stream)
{
    return readdir(stream);
}

static void glob_closedir(void *stream)
{
    closedir(stream);
}

EXPORT int glob(const char *pattern, int flags, int (*on_error)(const char *, int), glob_t *found)
{
    if (!pattern || !found || (flags & GLOB_ALTDIRFUNC) || !may_list_ours(pattern))
        return REAL(glob)(pattern, flags, on_error, found);
    found->gl_opendir = glob_opendir;
    found->gl_readdir = glob_readdir;
    found->gl_closedir = glob_closedir;
    found->gl_stat = stat;
    found->gl_lstat = lstat;
    int result = REAL(glob)(pattern, flags | GLOB_ALTDIRFUNC, on_error, found);
    found->gl_flags &= ~GLOB_ALTDIRFUNC;
    return result;
}
EXPORT_ALIAS(glob, glob64);
