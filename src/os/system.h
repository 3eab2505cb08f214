/* The clock, randomness that cannot be guessed, and threads. */
#pragma once

#include <pthread.h>
#include <sys/types.h>

#include "base/util.h"

uint64_t system_now(void);
uint64_t system_random(void);

/* Starts a thread that takes none of the program's signals. A stack size of 0 is the default. */
int system_start_sized_thread(pthread_t *thread, size_t stack_size, void *(*run)(void *argument),
                              void *argument);
int system_start_thread(pthread_t *thread, void *(*run)(void *argument), void *argument);

/* gettid without the system call. In a forked child, call system_after_fork first. */
int32_t system_thread_id(void);
void system_after_fork(void);

/* Reads the start of a file in a thread's folder of /proc. */
bool system_read_thread_file(int32_t pid, int32_t thread, const char *name, char *text,
                             size_t size);

/* The letter that /proc gives for a thread's state, or 0 if it does not show the thread. */
char system_thread_state(int32_t pid, int32_t thread);

/* How many bytes Linux would pin for this process: RLIMIT_MEMLOCK, unless it has CAP_IPC_LOCK. */
uint64_t system_lock_limit(void);

/* The effective user of a process, or -1 if /proc does not show it. */
uid_t system_user_of(pid_t pid);
