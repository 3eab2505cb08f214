#include "os/threads.h"

#include <dirent.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "os/memory.h"
#include "os/system.h"

#define MOST_WATCHED 4096

/* What a call's first two arguments are. */
enum arguments {
    ANY,
    DESCRIPTOR,
    POLL_LIST,
    SELECT_SET,
    EPOLL_SET,
};

static const struct call {
    long number;
    const char *text;
    enum thread_activity activity;
    enum arguments arguments;
} calls[] = {
    {SYS_read, "waits in read", THREAD_IN_CALL, DESCRIPTOR},
    {SYS_readv, "waits in readv", THREAD_IN_CALL, DESCRIPTOR},
    {SYS_recvfrom, "waits in recv", THREAD_IN_CALL, DESCRIPTOR},
    {SYS_recvmsg, "waits in recvmsg", THREAD_IN_CALL, DESCRIPTOR},
    {SYS_write, "waits in write", THREAD_IN_CALL, DESCRIPTOR},
    {SYS_sendto, "waits in send", THREAD_IN_CALL, DESCRIPTOR},
    {SYS_accept, "waits in accept", THREAD_IN_CALL, DESCRIPTOR},
    {SYS_accept4, "waits in accept", THREAD_IN_CALL, DESCRIPTOR},
    {SYS_connect, "waits in connect", THREAD_IN_CALL, DESCRIPTOR},
    {SYS_wait4, "waits for a child", THREAD_IN_CALL, ANY},
    {SYS_waitid, "waits for a child", THREAD_IN_CALL, ANY},
    {SYS_rt_sigsuspend, "waits for a signal", THREAD_IN_CALL, ANY},
    {SYS_rt_sigtimedwait, "waits for a signal", THREAD_IN_CALL, ANY},
    {SYS_futex, "waits for a lock, a condition or a thread", THREAD_IN_FUTEX, ANY},
    {SYS_nanosleep, "sleeps", THREAD_SLEEPS, ANY},
    {SYS_clock_nanosleep, "sleeps", THREAD_SLEEPS, ANY},
    {SYS_restart_syscall, "sleeps", THREAD_SLEEPS, ANY},
    {SYS_sched_yield, "runs", THREAD_RUNS, ANY},
    {SYS_ppoll, "waits in poll", THREAD_IN_POLL, POLL_LIST},
    {SYS_pselect6, "waits in select", THREAD_IN_POLL, SELECT_SET},
    {SYS_epoll_pwait, "waits in epoll_wait", THREAD_IN_POLL, EPOLL_SET},
#ifdef SYS_poll
    {SYS_poll, "waits in poll", THREAD_IN_POLL, POLL_LIST},
    {SYS_select, "waits in select", THREAD_IN_POLL, SELECT_SET},
    {SYS_epoll_wait, "waits in epoll_wait", THREAD_IN_POLL, EPOLL_SET},
    {SYS_pause, "waits for a signal", THREAD_IN_CALL, ANY},
#endif
};

/* Only an epoll descriptor has members. Libraries hand the program one of those to wait on. */
static void visit_members(struct thread_visitor *visitor, int fd,
                          void (*visit)(struct thread_visitor *visitor, int fd))
{
    static const char label[] = "tfd:";
    char line[160];
    snprintf(line, sizeof(line), "/proc/thread-self/fdinfo/%d", fd);
    FILE *file = fopen(line, "re");
    for (int i = 0; file && i < MOST_WATCHED && fgets(line, sizeof(line), file); i++)
        if (strncmp(line, label, strlen(label)) == 0)
            visit(visitor, (int)strtol(line + strlen(label), NULL, 10));
    if (file)
        fclose(file);
}

static void visit_watched(struct thread_visitor *visitor, int fd)
{
    visitor->watches(visitor, fd);
    visit_members(visitor, fd, visitor->watches);
}

static void follow(struct thread_visitor *visitor, enum arguments arguments, uint64_t first,
                   uint64_t second)
{
    struct pollfd entry;
    uint8_t bits;
    if (arguments == EPOLL_SET)
        visit_members(visitor, (int)first, visit_watched);
    for (uint64_t i = 0; arguments == POLL_LIST && i < min_u64(second, MOST_WATCHED); i++)
        if (memory_read(0, &entry, first + i * sizeof(entry), sizeof(entry)) == 0 && entry.fd >= 0)
            visit_watched(visitor, entry.fd);
    for (int fd = 0; arguments == SELECT_SET && fd < (int)min_u64(first, MOST_WATCHED); fd++)
        if (second && memory_read(0, &bits, second + (uint64_t)fd / 8, 1) == 0 &&
            bits >> fd % 8 & 1)
            visit_watched(visitor, fd);
}

static void name_descriptor(struct thread_view *thread, const char *text, int fd)
{
    char path[48], target[48] = "";
    snprintf(path, sizeof(path), "/proc/thread-self/fd/%d", fd);
    if (readlink(path, target, sizeof(target) - 1) < 0)
        target[0] = '\0';
    snprintf(thread->text, sizeof(thread->text), "%s on descriptor %d, %s", text, fd, target);
}

static void look_at(struct thread_visitor *visitor, struct thread_view *thread)
{
    char line[192], *rest;
    if (!system_read_thread_file(getpid(), thread->id, "syscall", line, sizeof(line)) || !line[0])
        return;
    long number = strtol(line, &rest, 10);
    bool runs = rest == line || number < 0;
    uint64_t first = strtoull(rest, &rest, 16), second = strtoull(rest, NULL, 16);
    thread->activity = runs ? THREAD_RUNS : THREAD_IN_CALL;
    snprintf(thread->text, sizeof(thread->text), runs ? "runs" : "waits in system call %ld",
             number);
    for (const struct call *call = calls; !runs && call < calls + ARRAY_SIZE(calls); call++) {
        if (call->number != number)
            continue;
        thread->activity = call->activity;
        thread->futex = call->activity == THREAD_IN_FUTEX ? first : 0;
        snprintf(thread->text, sizeof(thread->text), "%s", call->text);
        if (call->arguments == DESCRIPTOR)
            name_descriptor(thread, call->text, (int)first);
        follow(visitor, call->arguments, first, second);
    }
}

void threads_visit(struct thread_visitor *visitor)
{
    DIR *folder = opendir("/proc/self/task");
    for (const struct dirent *entry; folder && (entry = readdir(folder));) {
        struct thread_view thread = {.id = (int32_t)strtol(entry->d_name, NULL, 10)};
        char name[64];
        /* The library's own have names that begin so. */
        if (thread.id <= 0 || thread.id == system_thread_id() ||
            (system_read_thread_file(getpid(), thread.id, "comm", name, sizeof(name)) &&
             strncmp(name, "softhca", strlen("softhca")) == 0 && thread.id != getpid()))
            continue;
        look_at(visitor, &thread);
        visitor->visit(visitor, &thread);
    }
    if (folder)
        closedir(folder);
}
