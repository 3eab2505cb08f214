/* dlopen(), so that a program that loads libibverbs by name gets this library instead.
 *
 * The real dlopen() finds its caller by its return address, to apply that object's RUNPATH and
 * $ORIGIN. So the wrapper must jump to it, which C cannot promise in every build. */
#include <dlfcn.h>
#include <string.h>

#include "preload/interpose.h"

static bool names_libibverbs(const char *name)
{
    static const char stem[] = "libibverbs.so";
    const char *slash = strrchr(name, '/');
    const char *base = slash ? slash + 1 : name;
    return strncmp(base, stem, strlen(stem)) == 0 &&
           (base[strlen(stem)] == '\0' || base[strlen(stem)] == '.');
}

/* Changes the name if need be, and returns the function to jump to. */
void *dlopen_prepare(const char **name);

__attribute__((used)) void *dlopen_prepare(const char **name)
{
    Dl_info self;
    if (*name && names_libibverbs(*name) && dladdr(libc_table, &self))
        *name = self.dli_fname;
    return libc_get(LIBC_dlopen);
}

#if defined(__x86_64__)
#define BODY                                                                                       \
    "endbr64\n"                                                                                    \
    "sub $24, %rsp\n"                                                                              \
    ".cfi_adjust_cfa_offset 24\n"                                                                  \
    "mov %rdi, (%rsp)\n"                                                                           \
    "mov %rsi, 8(%rsp)\n"                                                                          \
    "mov %rsp, %rdi\n"                                                                             \
    "call dlopen_prepare\n"                                                                        \
    "mov (%rsp), %rdi\n"                                                                           \
    "mov 8(%rsp), %rsi\n"                                                                          \
    "add $24, %rsp\n"                                                                              \
    ".cfi_adjust_cfa_offset -24\n"                                                                 \
    "jmp *%rax\n"
#elif defined(__aarch64__)
/* "hint 34" is the landing pad "bti c", which accepts a jump through x16. */
#define BODY                                                                                       \
    "hint 34\n"                                                                                    \
    "stp x29, x30, [sp, #-32]!\n"                                                                  \
    ".cfi_adjust_cfa_offset 32\n"                                                                  \
    ".cfi_rel_offset x29, 0\n"                                                                     \
    ".cfi_rel_offset x30, 8\n"                                                                     \
    "mov x29, sp\n"                                                                                \
    "stp x0, x1, [sp, #16]\n"                                                                      \
    "add x0, sp, #16\n"                                                                            \
    "bl dlopen_prepare\n"                                                                          \
    "mov x16, x0\n"                                                                                \
    "ldp x0, x1, [sp, #16]\n"                                                                      \
    "ldp x29, x30, [sp], #32\n"                                                                    \
    ".cfi_adjust_cfa_offset -32\n"                                                                 \
    ".cfi_restore x29\n"                                                                           \
    ".cfi_restore x30\n"                                                                           \
    "br x16\n"
#else
#error "the dlopen wrapper is written for x86-64 and aarch64"
#endif

__asm__(".pushsection .text\n"
        ".p2align 4\n"
        ".globl dlopen\n"
        ".type dlopen, %function\n"
        "dlopen:\n"
        ".cfi_startproc\n" BODY ".cfi_endproc\n"
        ".size dlopen, . - dlopen\n"
        ".popsection\n");
