#include "os/background.h"

#include <dlfcn.h>
#include <errno.h>
#include <link.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <string.h>

#include "os/system.h"

/* The default follows `ulimit -s`, and may be more than mlockall or `ulimit -v` leaves room for. */
#define STACK_SIZE (512 * 1024)

/* glibc ends the process when its count of threads falls to zero, so one that is left out of the
 * count is a daemon thread. The count is exported for debuggers, and no call does this. Looking out
 * for the other threads' end instead would need /proc and a timer, and would run the program's exit
 * handlers on our thread. */
static atomic_uint *thread_count;

/* Later, the search would clear an error that the program has yet to fetch with dlerror. */
__attribute__((constructor)) static void find_thread_count(void)
{
    static const char name[] = "__nptl_nthreads";
    thread_count = dlsym(RTLD_DEFAULT, name);
    if (thread_count)
        return;
    dlerror();
#ifdef SOFTHCA_OLD_GLIBC
    thread_count = old_glibc_pthread_variable(name);
#endif
}

/* A thread inherits its creator's cores, where a real-time thread that spins would starve it. The
 * cores of process 1 are those that the host has not isolated. A cpuset binds it in any case. */
static void free_from_cores(pthread_t thread)
{
    cpu_set_t own, common, either;
    if (sched_getaffinity(0, sizeof(own), &own) != 0 ||
        sched_getaffinity(1, sizeof(common), &common) != 0)
        return;
    CPU_OR(&either, &own, &common);
    if (CPU_EQUAL(&either, &own))
        memset(&common, 0xff, sizeof(common));
    pthread_setaffinity_np(thread, sizeof(common), &common);
}

/* With every core taken, only a higher priority gets past a real-time thread. If the limits refuse
 * that, the thread keeps what it has inherited. */
static void outrank_creator(pthread_t thread)
{
    struct sched_param parameters;
    int policy = sched_getscheduler(0) & ~SCHED_RESET_ON_FORK;
    if ((policy != SCHED_FIFO && policy != SCHED_RR) || sched_getparam(0, &parameters) != 0)
        return;
    parameters.sched_priority++;
    pthread_setschedparam(thread, policy, &parameters);
}

/* glibc takes the thread-local variables of every module out of a thread's stack. */
static int add_thread_locals(struct dl_phdr_info *module, size_t unused, void *size)
{
    (void)unused;
    for (int i = 0; i < module->dlpi_phnum; i++)
        if (module->dlpi_phdr[i].p_type == PT_TLS)
            *(size_t *)size += module->dlpi_phdr[i].p_memsz + module->dlpi_phdr[i].p_align;
    return 0;
}

int background_start(void *(*run)(void *argument), void *argument)
{
    size_t size = STACK_SIZE;
    dl_iterate_phdr(add_thread_locals, &size);
    pthread_t thread;
    int error = system_start_sized_thread(&thread, size, run, argument);
    if (error)
        return error;
    if (thread_count)
        atomic_fetch_sub(thread_count, 1);
    /* The new thread could not do these itself, since it may not get to run without them. */
    free_from_cores(thread);
    outrank_creator(thread);
    pthread_detach(thread);
    return 0;
}
