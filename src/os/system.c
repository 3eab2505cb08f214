#include "os/system.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/capability.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "base/cause.h"
#include "base/random.h"

uint64_t system_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * SECOND + (uint64_t)now.tv_nsec;
}

uint64_t system_random(void)
{
    uint64_t value;
    if (getrandom(&value, sizeof(value), GRND_NONBLOCK) == sizeof(value))
        return value;
    /* A sandbox has denied the call: the clock and the address space layout are what is left. */
    value = system_now() ^ (uintptr_t)&value ^ (uint64_t)getpid() << 48;
    return random_next(&value);
}

int system_start_sized_thread(pthread_t *thread, size_t stack_size, void *(*run)(void *argument),
                              void *argument)
{
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    if (stack_size)
        pthread_attr_setstacksize(&attributes, stack_size);
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int error = pthread_create(thread, &attributes, run, argument);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    pthread_attr_destroy(&attributes);
    if (!error)
        return 0;
    errno = error;
    return refuse_errno("starting the device's thread");
}

int system_start_thread(pthread_t *thread, void *(*run)(void *argument), void *argument)
{
    return system_start_sized_thread(thread, 0, run, argument);
}

static THREAD_LOCAL int32_t thread_id;

int32_t system_thread_id(void)
{
    if (unlikely(thread_id == 0))
        thread_id = gettid();
    return thread_id;
}

void system_after_fork(void)
{
    thread_id = 0;
}

bool system_read_thread_file(int32_t pid, int32_t thread, const char *name, char *text, size_t size)
{
    snprintf(text, size, "/proc/%d/task/%d/%s", pid, thread, name);
    int fd = open(text, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return false;
    ssize_t length = read(fd, text, size - 1);
    close(fd);
    text[length > 0 ? length : 0] = '\0';
    return true;
}

char system_thread_state(int32_t pid, int32_t thread)
{
    char status[512];
    if (!system_read_thread_file(pid, thread, "stat", status, sizeof(status)))
        return 0;
    const char *name_end = strrchr(status, ')');
    if (!name_end || !name_end[1])
        return 'X';
    return name_end[2];
}

uint64_t system_lock_limit(void)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = {0};
    struct rlimit limit;
    if (syscall(SYS_capget, &header, sets) || sets[0].effective & CAP_TO_MASK(CAP_IPC_LOCK) ||
        getrlimit(RLIMIT_MEMLOCK, &limit))
        return UINT64_MAX;
    return limit.rlim_cur;
}

uid_t system_user_of(pid_t pid)
{
    static const char label[] = "\nUid:";
    char status[512], *users;
    if (!system_read_thread_file(pid, pid, "status", status, sizeof(status)) ||
        !(users = strstr(status, label)))
        return (uid_t)-1;
    /* The real user comes first. */
    users += strlen(label);
    (void)strtoul(users, &users, 10);
    return (uid_t)strtoul(users, NULL, 10);
}
