/* What the other threads of this process are doing, as far as /proc shows. */
#pragma once

#include "base/util.h"

enum thread_activity {
    THREAD_UNKNOWN,
    THREAD_RUNS,
    THREAD_SLEEPS,
    THREAD_IN_FUTEX,
    THREAD_IN_POLL,
    THREAD_IN_CALL, /* Any other. */
};

struct thread_view {
    int32_t id;
    enum thread_activity activity;
    uintptr_t futex;
    char text[96]; /* A predicate, such as "sleeps". */
};

struct thread_visitor {
    /* Gets each descriptor that the next thread is waiting for in poll, select or epoll. */
    void (*watches)(struct thread_visitor *visitor, int fd);
    void (*visit)(struct thread_visitor *visitor, const struct thread_view *thread);
};

void threads_visit(struct thread_visitor *visitor);
