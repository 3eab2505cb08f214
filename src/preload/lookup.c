/* A program that loads libibverbs by name gets this library instead. So does one that finds a verb
 * by the handle of a library that depends on libibverbs, as ctypes and JNA do. */
#include "preload/lookup.h"

#include <dlfcn.h>
#include <link.h>
#include <string.h>

#include "preload/interpose.h"
#include "preload/jump.h"

#ifdef __x86_64__
#define FIRST_GLIBC "GLIBC_2.2.5"
#else
#define FIRST_GLIBC "GLIBC_2.17"
#endif

/* Something has to find the real dlsym. We replace dlvsym only under its current version (see
 * lookup.map), so its first version is still libc's. */
void *first_dlvsym(void *handle, const char *name, const char *version);
__asm__(".symver first_dlvsym, dlvsym@" FIRST_GLIBC);

static EARLY void *real_dlsym(void)
{
    static void *found;
    if (!__atomic_load_n(&found, __ATOMIC_RELAXED))
        __atomic_store_n(&found, first_dlvsym(RTLD_NEXT, "dlsym", FIRST_GLIBC), __ATOMIC_RELAXED);
    return __atomic_load_n(&found, __ATOMIC_RELAXED);
}

void *lookup_real(void *handle, const char *name)
{
    return ((__typeof__(dlsym) *)real_dlsym())(handle, name);
}

static bool names_libibverbs(const char *name)
{
    static const char stem[] = "libibverbs.so";
    const char *slash = strrchr(name, '/');
    const char *base = slash ? slash + 1 : name;
    return strncmp(base, stem, strlen(stem)) == 0 &&
           (base[strlen(stem)] == '\0' || base[strlen(stem)] == '.');
}

static EARLY struct link_map *module_of(const void *address)
{
    Dl_info unused;
    struct link_map *module;
    return dladdr1(address, &unused, (void **)&module, RTLD_DL_LINKMAP) ? module : NULL;
}

/* The definition in a module or its dependencies, unless that is ours. */
static void *find_from(const struct link_map *module, const char *name)
{
    void *handle = module ? REAL(dlopen)(module->l_name, RTLD_LAZY | RTLD_NOLOAD) : NULL;
    void *found = handle ? lookup_real(handle, name) : NULL;
    if (handle)
        dlclose(handle);
    return found && module_of(found) != module_of(libc_table) ? found : NULL;
}

void *lookup_hidden(void *_Atomic *cache, const char *name, const void *caller)
{
    void *found = *cache;
    if (found)
        return found;
    found = lookup_real(RTLD_NEXT, name);
    if (found) {
        /* It must stay loaded now. */
        REAL(dlopen)(module_of(found)->l_name, RTLD_LAZY | RTLD_NOLOAD);
        *cache = found;
        return found;
    }
    /* A plug-in has loaded it for itself. After a tail call, `caller` is not in that plug-in. */
    found = find_from(module_of(caller), name);
    for (const struct link_map *module = module_of(libc_table); module && !found;
         module = module->l_next)
        found = find_from(module, name);
    return found;
}

JUMPING_WRAPPER(dlopen)
{
    if (call->arguments[0] && names_libibverbs(call->arguments[0]))
        call->arguments[0] = module_of(libc_table)->l_name;
    return libc_get(LIBC_dlopen);
}

static EARLY bool names_verb(const char *name)
{
    name += name && name[0] == '_';
    return name && name[0] == 'i' && name[1] == 'b' && name[2] == 'v' && name[3] == '_';
}

/* A module before ours in the search order gets to ours, or to another wrapper, by itself. */
static EARLY bool is_after(const struct link_map *ours, const struct link_map *module)
{
    while (module && module != ours)
        module = module->l_prev;
    return module != NULL;
}

/* Our own handle if `call` would find the stock version of a verb that we have, or else its own. */
static void *handle_for(const struct jump *call)
{
    void *handle = call->arguments[0];
    const char *name = call->arguments[1];
    if (handle == RTLD_DEFAULT)
        return handle;
    const struct link_map *ours = module_of(libc_table);
    if (handle == RTLD_NEXT && !is_after(ours, module_of(call->caller)))
        return handle;
    if (handle != RTLD_NEXT) {
        const struct link_map *holder = module_of(lookup_real(handle, name));
        if (!holder || !names_libibverbs(holder->l_name))
            return handle;
    }
    void *own = REAL(dlopen)(ours->l_name, RTLD_LAZY | RTLD_NOLOAD);
    return own && lookup_real(own, name) ? own : handle;
}

static EARLY bool is_same(const char *a, const char *b)
{
    for (; *a && *a == *b; a++)
        b++;
    return *a == *b;
}

extern void __sanitizer_print_stack_trace(void) __attribute__((weak));

/* A sanitizer that comes before us passes these calls on to whatever dlsym gives it. That has to be
 * our wrapper, which dlsym otherwise passes by (see address_space.c). */
static EARLY bool is_sanitizer_chaining(const struct jump *call)
{
    const char *name = call->arguments[1];
    if (!__sanitizer_print_stack_trace || call->arguments[0] != RTLD_NEXT ||
        !(is_same(name, "mmap") || is_same(name, "mmap64") || is_same(name, "munmap")))
        return false;
    const struct link_map *caller = module_of(call->caller);
    return caller == module_of((void *)__sanitizer_print_stack_trace) &&
           !is_after(module_of(libc_table), caller);
}

JUMPING_WRAPPER(dlsym)
{
    if (is_sanitizer_chaining(call)) {
        call->arguments[2] = "SOFTHCA_WRAPPERS";
        return first_dlvsym;
    }
    if (names_verb(call->arguments[1]))
        call->arguments[0] = handle_for(call);
    return real_dlsym();
}

JUMPING_WRAPPER(dlvsym)
{
    if (names_verb(call->arguments[1]))
        call->arguments[0] = handle_for(call);
    return first_dlvsym;
}
