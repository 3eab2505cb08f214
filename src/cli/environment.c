#include "cli/environment.h"

#include <dlfcn.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/cause.h"

#define LIBRARY_NAME       "libsofthca.so"
#define PRELOAD_SEPARATORS ": "

int environment_join(const char *variable, const char *first, const char *separator,
                     const char *second)
{
    first = first ? first : "";
    second = second ? second : "";
    char *joined;
    if (asprintf(&joined, "%s%s%s", first, first[0] && second[0] ? separator : "", second) < 0)
        return refuse(ENOMEM, "no memory to set %s", variable);
    int result = setenv(variable, joined, true) ? refuse_errno("setenv") : 0;
    free(joined);
    return result;
}

int library_find(char path[PATH_MAX])
{
    if (!realpath("/proc/self/exe", path))
        return refuse_errno("finding this command through /proc/self/exe");
    for (int level = 0; level < 2 && path[0]; level++)
        *strrchr(path, '/') = '\0';
    size_t length = strlen(path);
    snprintf(path + length, PATH_MAX - length, "/lib/" LIBRARY_NAME);
    if (access(path, R_OK))
        return refuse(ENOENT, "cannot read its library, %s: %s", path, strerror(errno));
    if (strpbrk(path, ":;$"))
        return refuse(EINVAL,
                      "the dynamic loader cannot preload from a path with any of \":;$\", "
                      "so softhca must be moved from %s",
                      path);
    return 0;
}

/* LD_PRELOAD splits at spaces, and has no way to quote them. */
bool library_needs_search(const char *path)
{
    return strchr(path, ' ');
}

bool library_is_preloaded(void)
{
    const char *list = getenv("LD_PRELOAD");
    return list && strstr(list, LIBRARY_NAME);
}

/* Removes every copy of the library, of whichever installation: a process has one adapter. */
static void drop_library(char *list)
{
    char *kept = list;
    for (const char *item = list; *item; item += strspn(item, PRELOAD_SEPARATORS)) {
        size_t length = strcspn(item, PRELOAD_SEPARATORS);
        const char *slash = memrchr(item, '/', length);
        const char *base = slash ? slash + 1 : item;
        bool ours = (size_t)(item + length - base) == strlen(LIBRARY_NAME) &&
                    strncmp(base, LIBRARY_NAME, strlen(LIBRARY_NAME)) == 0;
        if (length && !ours) {
            if (kept > list)
                *kept++ = ':';
            memmove(kept, item, length);
            kept += length;
        }
        item += length;
    }
    *kept = '\0';
}

/* A library built with AddressSanitizer needs its runtime first, also in programs without it. */
static int preload_sanitizer(void)
{
#ifdef __SANITIZE_ADDRESS__
    Dl_info runtime;
    const char *list = getenv("LD_PRELOAD");
    if (dladdr(dlsym(RTLD_DEFAULT, "__asan_init"), &runtime) &&
        !(list && strstr(list, runtime.dli_fname)))
        return environment_join("LD_PRELOAD", runtime.dli_fname, ":", list);
#endif
    return 0;
}

static int search_folder_of(const char *path)
{
    char folder[PATH_MAX];
    snprintf(folder, sizeof(folder), "%.*s", (int)(strrchr(path, '/') - path), path);
    return environment_join("LD_LIBRARY_PATH", folder, ":", getenv("LD_LIBRARY_PATH"));
}

/* It goes last, nearest to libc, since it stands in for the kernel. */
int library_preload(const char *path)
{
    bool searched = library_needs_search(path);
    const char *inherited = getenv("LD_PRELOAD");
    char *others = strdup(inherited ? inherited : "");
    if (!others)
        return refuse(ENOMEM, "no memory to set LD_PRELOAD");
    drop_library(others);
    int result = environment_join("LD_PRELOAD", others, ":", searched ? LIBRARY_NAME : path);
    free(others);
    if (result == 0 && searched)
        result = search_folder_of(path);
    return result ? result : preload_sanitizer();
}
