#include "os/libc.h"

#include <dlfcn.h>
#include <errno.h>
#include <gnu/libc-version.h>

void *_Atomic libc_table[LIBC_FUNCTION_COUNT];

static const char *const names[] = {
#define X(name) #name,
    LIBC_FUNCTIONS(X)
#undef X
};

void *libc_resolve(enum libc_function function)
{
    int saved_errno = errno;
    void *address = dlsym(RTLD_NEXT, names[function]);
#ifdef SOFTHCA_OLD_GLIBC
    if (!address)
        address = old_glibc_substitute(names[function]);
#endif
    /* A library that was loaded after libc has no next; nothing is interposed then. */
    if (!address)
        address = dlsym(RTLD_DEFAULT, names[function]);
    atomic_store_explicit(&libc_table[function], address, memory_order_relaxed);
    errno = saved_errno;
    return address;
}

void libc_resolve_all(void)
{
    for (int function = 0; function < LIBC_FUNCTION_COUNT; function++)
        libc_get((enum libc_function)function);
}

bool libc_owns(const void *function)
{
    Dl_info found, libc;
    return dladdr(function, &found) && dladdr((void *)gnu_get_libc_version, &libc) &&
           found.dli_fbase == libc.dli_fbase;
}
