#include <errno.h>
#include <fcntl.h>
#include <link.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "os/libc.h"

#ifdef SOFTHCA_OLD_GLIBC

#define N(error) [error] = #error
/* clang-format off */
static const char *const error_names[] = {
    N(EPERM), N(ENOENT), N(ESRCH), N(EINTR), N(EIO), N(ENXIO), N(E2BIG), N(ENOEXEC), N(EBADF),
    N(ECHILD), N(EAGAIN), N(ENOMEM), N(EACCES), N(EFAULT), N(ENOTBLK), N(EBUSY), N(EEXIST),
    N(EXDEV), N(ENODEV), N(ENOTDIR), N(EISDIR), N(EINVAL), N(ENFILE), N(EMFILE), N(ENOTTY),
    N(ETXTBSY), N(EFBIG), N(ENOSPC), N(ESPIPE), N(EROFS), N(EMLINK), N(EPIPE), N(EDOM), N(ERANGE),
    N(EDEADLK), N(ENAMETOOLONG), N(ENOLCK), N(ENOSYS), N(ENOTEMPTY), N(ELOOP), N(ENOMSG), N(EIDRM),
    N(ECHRNG), N(EL2NSYNC), N(EL3HLT), N(EL3RST), N(ELNRNG), N(EUNATCH), N(ENOCSI), N(EL2HLT),
    N(EBADE), N(EBADR), N(EXFULL), N(ENOANO), N(EBADRQC), N(EBADSLT), N(EBFONT), N(ENOSTR),
    N(ENODATA), N(ETIME), N(ENOSR), N(ENONET), N(ENOPKG), N(EREMOTE), N(ENOLINK), N(EADV),
    N(ESRMNT), N(ECOMM), N(EPROTO), N(EMULTIHOP), N(EDOTDOT), N(EBADMSG), N(EOVERFLOW), N(ENOTUNIQ),
    N(EBADFD), N(EREMCHG), N(ELIBACC), N(ELIBBAD), N(ELIBSCN), N(ELIBMAX), N(ELIBEXEC), N(EILSEQ),
    N(ERESTART), N(ESTRPIPE), N(EUSERS), N(ENOTSOCK), N(EDESTADDRREQ), N(EMSGSIZE), N(EPROTOTYPE),
    N(ENOPROTOOPT), N(EPROTONOSUPPORT), N(ESOCKTNOSUPPORT), N(EOPNOTSUPP), N(EPFNOSUPPORT),
    N(EAFNOSUPPORT), N(EADDRINUSE), N(EADDRNOTAVAIL), N(ENETDOWN), N(ENETUNREACH), N(ENETRESET),
    N(ECONNABORTED), N(ECONNRESET), N(ENOBUFS), N(EISCONN), N(ENOTCONN), N(ESHUTDOWN),
    N(ETOOMANYREFS), N(ETIMEDOUT), N(ECONNREFUSED), N(EHOSTDOWN), N(EHOSTUNREACH), N(EALREADY),
    N(EINPROGRESS), N(ESTALE), N(EUCLEAN), N(ENOTNAM), N(ENAVAIL), N(EISNAM), N(EREMOTEIO),
    N(EDQUOT), N(ENOMEDIUM), N(EMEDIUMTYPE), N(ECANCELED), N(ENOKEY), N(EKEYEXPIRED),
    N(EKEYREVOKED), N(EKEYREJECTED), N(EOWNERDEAD), N(ENOTRECOVERABLE), N(ERFKILL), N(EHWPOISON),
};
/* clang-format on */

const char *old_glibc_error_name(int error)
{
    return (size_t)error < ARRAY_SIZE(error_names) ? error_names[error] : NULL;
}

#define S(name) [SIG##name] = #name
/* clang-format off */
static const char *const signal_names[] = {
    S(HUP), S(INT), S(QUIT), S(ILL), S(TRAP), S(ABRT), S(BUS), S(FPE), S(KILL), S(USR1), S(SEGV),
    S(USR2), S(PIPE), S(ALRM), S(TERM), S(STKFLT), S(CHLD), S(CONT), S(STOP), S(TSTP), S(TTIN),
    S(TTOU), S(URG), S(XCPU), S(XFSZ), S(VTALRM), S(PROF), S(WINCH), S(POLL), S(PWR), S(SYS),
};
/* clang-format on */

const char *old_glibc_signal_name(int number)
{
    return (size_t)number < ARRAY_SIZE(signal_names) ? signal_names[number] : NULL;
}

/* Before 2.33, stat and its kin were inline calls of these. */
static int old_stat(const char *name, struct stat *status)
{
    return REAL(__xstat)(_STAT_VER, name, status);
}

static int old_lstat(const char *name, struct stat *status)
{
    return REAL(__lxstat)(_STAT_VER, name, status);
}

static int old_fstat(int fd, struct stat *status)
{
    return REAL(__fxstat)(_STAT_VER, fd, status);
}

static int old_fstatat(int directory, const char *name, struct stat *status, int flags)
{
    return REAL(__fxstatat)(_STAT_VER, directory, name, status, flags);
}

static int old_close_range(unsigned first, unsigned last, int flags)
{
    return (int)syscall(__NR_close_range, first, last, flags);
}

static void old_closefrom(int first)
{
    if (old_close_range(first, ~0U, 0) != 0)
        for (int end = getdtablesize(); first < end; first++)
            syscall(SYS_close, first);
}

void *old_glibc_substitute(const char *name)
{
    static const struct {
        const char *name;
        void *function;
    } substitutes[] = {
        {"stat", old_stat},       {"lstat", old_lstat},         {"fstat", old_fstat},
        {"fstatat", old_fstatat}, {"closefrom", old_closefrom}, {"close_range", old_close_range},
    };
    for (size_t i = 0; i < ARRAY_SIZE(substitutes); i++)
        if (strcmp(substitutes[i].name, name) == 0)
            return substitutes[i].function;
    return NULL;
}

/* Returns the symbol's place in the module, or 0. The loader has accepted this file. */
static ElfW(Addr) find_local_symbol(const char *file, const char *name)
{
    const ElfW(Ehdr) *header = (const void *)file;
    const ElfW(Shdr) *sections = (const void *)(file + header->e_shoff);
    for (const ElfW(Shdr) *table = sections; table < sections + header->e_shnum; table++) {
        if (table->sh_type != SHT_SYMTAB)
            continue;
        const ElfW(Sym) *symbols = (const void *)(file + table->sh_offset);
        const char *names = file + sections[table->sh_link].sh_offset;
        for (size_t i = 0; i < table->sh_size / sizeof(*symbols); i++)
            if (strcmp(names + symbols[i].st_name, name) == 0)
                return symbols[i].st_value;
    }
    return 0;
}

/* These system calls are direct, since the library interposes libc's and has not started yet. */
static void *find_in_module(const struct link_map *module, const char *name)
{
    int fd = (int)syscall(SYS_openat, AT_FDCWD, module->l_name, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return NULL;
    size_t size = (size_t)lseek(fd, 0, SEEK_END);
    void *file = (void *)syscall(SYS_mmap, NULL, size, PROT_READ, MAP_PRIVATE, fd, 0L);
    syscall(SYS_close, fd);
    if (file == MAP_FAILED)
        return NULL;
    ElfW(Addr) place = find_local_symbol(file, name);
    syscall(SYS_munmap, file, size);
    return place ? (void *)(module->l_addr + place) : NULL;
}

void *old_glibc_pthread_variable(const char *name)
{
    for (const struct link_map *module = _r_debug.r_map; module; module = module->l_next)
        if (strcmp(basename(module->l_name), "libpthread.so.0") == 0)
            return find_in_module(module, name);
    return NULL;
}

#endif
