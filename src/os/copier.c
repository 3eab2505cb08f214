#include "os/copier.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

/* The kernel divides a thread's time by sampling, so a few ticks prove nothing. */
#define TELLING_TICKS 20
/* In /proc/PID/stat, the user time comes this many fields after the state. */
#define FIELDS_TO_USER_TIME 11

struct text {
    char bytes[512];
};

static bool read_about(pid_t pid, pid_t thread, const char *file, struct text *text)
{
    snprintf(text->bytes, sizeof(text->bytes), "/proc/%d/task/%d/%s", pid, thread, file);
    int fd = open(text->bytes, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return false;
    ssize_t length = read(fd, text->bytes, sizeof(text->bytes) - 1);
    close(fd);
    text->bytes[length > 0 ? length : 0] = '\0';
    return length > 0;
}

bool copiers_are_visible(void)
{
    static _Atomic int known; /* 1 or -1, once it is. */
    if (known)
        return known > 0;
    struct text self = {{0}};
    errno = 0;
    bool visible = readlink("/proc/self", self.bytes, sizeof(self.bytes) - 1) > 0 &&
                   strtol(self.bytes, NULL, 10) == getpid() &&
                   read_about(getpid(), gettid(), "syscall", &self);
    if (visible || (errno != EMFILE && errno != ENFILE && errno != ENOMEM))
        known = visible ? 1 : -1;
    return visible;
}

/* A frozen cgroup's threads look asleep in the call that they were about to return from. */
static bool sleeps_elsewhere(pid_t pid, pid_t thread)
{
    struct text text;
    if (read_about(pid, thread, "syscall", &text) && text.bytes[0] != 'r') {
        long number = strtol(text.bytes, NULL, 10);
        if (number != SYS_process_vm_readv && number != SYS_process_vm_writev)
            return true;
    }
    return read_about(pid, thread, "wchan", &text) &&
           (strstr(text.bytes, "freezer") || strstr(text.bytes, "refrigerator") ||
            strstr(text.bytes, "get_signal"));
}

static uint64_t user_ticks(const char *state)
{
    for (int i = 0; state && i < FIELDS_TO_USER_TIME; i++)
        state = strchr(state + 1, ' ');
    return state ? strtoull(state, NULL, 10) : 0;
}

bool copier_may_be_inside(struct copier *copier, pid_t pid, pid_t thread)
{
    struct text text;
    const char *name_end = read_about(pid, thread, "stat", &text) ? strrchr(text.bytes, ')') : NULL;
    if (!name_end || strlen(name_end) < strlen(") R"))
        return tgkill(pid, thread, 0) == 0 || errno == EPERM;
    const char *state = name_end + strlen(") ");
    if (copier->thread != thread)
        *copier = (struct copier){thread, user_ticks(state)};
    return !strchr("TtZX", *state) && user_ticks(state) < copier->user_ticks + TELLING_TICKS &&
           !sleeps_elsewhere(pid, thread);
}
