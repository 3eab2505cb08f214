/* Wrappers that end by jumping to the real function. The loader finds its caller by the return
 * address, and C cannot promise a jump in every build. */
#pragma once

/* The first three arguments, which may be changed, and where the call came from. */
struct jump {
    void *arguments[3];
    const void *caller;
};

#if defined(__x86_64__)
#define JUMP_BODY(prepare)                                                                         \
    "endbr64\n"                                                                                    \
    "sub $24, %rsp\n"                                                                              \
    ".cfi_adjust_cfa_offset 24\n"                                                                  \
    "mov %rdi, (%rsp)\n"                                                                           \
    "mov %rsi, 8(%rsp)\n"                                                                          \
    "mov %rdx, 16(%rsp)\n"                                                                         \
    "mov %rsp, %rdi\n"                                                                             \
    "call " prepare "\n"                                                                           \
    "mov (%rsp), %rdi\n"                                                                           \
    "mov 8(%rsp), %rsi\n"                                                                          \
    "mov 16(%rsp), %rdx\n"                                                                         \
    "add $24, %rsp\n"                                                                              \
    ".cfi_adjust_cfa_offset -24\n"                                                                 \
    "jmp *%rax\n"
#elif defined(__aarch64__)
/* "hint 34" is the landing pad "bti c", which accepts a jump through x16. */
#define JUMP_BODY(prepare)                                                                         \
    "hint 34\n"                                                                                    \
    "stp x29, x30, [sp, #-48]!\n"                                                                  \
    ".cfi_adjust_cfa_offset 48\n"                                                                  \
    ".cfi_rel_offset x29, 0\n"                                                                     \
    ".cfi_rel_offset x30, 8\n"                                                                     \
    "mov x29, sp\n"                                                                                \
    "stp x0, x1, [sp, #16]\n"                                                                      \
    "stp x2, x30, [sp, #32]\n"                                                                     \
    "add x0, sp, #16\n"                                                                            \
    "bl " prepare "\n"                                                                             \
    "mov x16, x0\n"                                                                                \
    "ldp x0, x1, [sp, #16]\n"                                                                      \
    "ldr x2, [sp, #32]\n"                                                                          \
    "ldp x29, x30, [sp], #48\n"                                                                    \
    ".cfi_adjust_cfa_offset -48\n"                                                                 \
    ".cfi_restore x29\n"                                                                           \
    ".cfi_restore x30\n"                                                                           \
    "br x16\n"
#else
#error "the wrappers of the loader's functions are written for x86-64 and aarch64"
#endif

/* Exports `name`, and begins the function that sees each call first and returns where to jump. */
#define JUMPING_WRAPPER(name)                                                                      \
    __asm__(".pushsection .text\n"                                                                 \
            ".p2align 4\n"                                                                         \
            ".globl " #name "\n"                                                                   \
            ".type " #name ", %function\n" #name ":\n"                                             \
            ".cfi_startproc\n" JUMP_BODY(#name "_prepare") ".cfi_endproc\n"                        \
                                                           ".size " #name ", . - " #name "\n"      \
                                                           ".popsection\n");                       \
    void *name##_prepare(struct jump *call);                                                       \
    __attribute__((used, no_sanitize("address", "thread"))) void *name##_prepare(struct jump *call)
