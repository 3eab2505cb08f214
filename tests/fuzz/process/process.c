#include "process.h"

#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "arena.h"
#include "core/fault.h"
#include "device/control.h"
#include "device/members.h"
#include "device/route.h"
#include "device/thread.h"
#include "diagnostics/explain.h"
#include "os/fd.h"
#include "os/settings_limits.h"
#include "os/system.h"
#include "repeat.h"
#include "surroundings.h"

#define ENTROPY UINT64_C(0x0123456789abcdef)
#define ROUNDS  16
/* Far more than the connections that one input can leave behind need in order to end. */
#define LAST_TURNS 10000
/* The program's descriptors are the lowest that are free. */
#define WATCHED_FDS 64

__typeof__(thread_start) __wrap_thread_start;
__typeof__(system_random) __wrap_system_random;
__typeof__(emulated_attach) __wrap_emulated_attach, __real_emulated_attach;

struct process process;

static uint64_t now, open_at_start;

int __wrap_thread_start(struct adapter *adapter)
{
    (void)adapter;
    return 0;
}

uint64_t __wrap_system_random(void)
{
    return ENTROPY;
}

int __wrap_emulated_attach(int fd, const struct emulated_operations *operations, void *state,
                           const struct stat *status)
{
    fuzz_require(process.file_count < ARRAY_SIZE(process.files));
    fuzz_require(fcntl(fd, F_SETFL, O_NONBLOCK) == 0);
    process.files[process.file_count++] = (struct process_file){fd, operations, state};
    return __real_emulated_attach(fd, operations, state, status);
}

static uint64_t read_clock(void)
{
    return now;
}

static uint64_t open_descriptors(void)
{
    struct pollfd fds[WATCHED_FDS];
    uint64_t open = 0;
    for (int fd = 0; fd < WATCHED_FDS; fd++)
        fds[fd] = (struct pollfd){.fd = fd};
    fuzz_require(poll(fds, WATCHED_FDS, 0) >= 0);
    for (int fd = 0; fd < WATCHED_FDS; fd++)
        open |= (uint64_t) !(fds[fd].revents & POLLNVAL) << fd;
    return open;
}

static void choose_settings(struct settings *settings, uint32_t options)
{
    uint32_t adapter = options & ADAPTER_MASK;
    settings_init(settings);
    snprintf(settings->fabric, sizeof(settings->fabric), "fuzz-%08x", getpid());
    settings->abi = adapter == PVRDMA ? ABI_PVRDMA : ABI_MLX4;
    settings->abi_version = adapter == PVRDMA ? 0 : 4 - adapter;
    settings->link = options & INFINIBAND && adapter != PVRDMA ? LINK_IB : LINK_ROCE;
    settings->local = options & ONLY_LOCAL;
    settings->devices = settings->ports = options & FOUR_PORTS ? 2 : 1;
    if (options & LOW_LIMITS)
        fuzz_require(limits_parse(&settings->limits,
                                  "max_qp=3,max_qp_wr=4,max_sge=3,max_inline=64,max_cq=2,max_cqe=8,"
                                  "max_mr=3,max_mw=2,max_pd=2,max_srq=1,max_srq_wr=4,"
                                  "max_msg_size=4096,locked_memory=32768") == 0);
    if (options & MLX5) {
        settings->abi = ABI_MLX5;
        settings->abi_version = 0;
    }
    if (options & QEDR) {
        settings->abi = ABI_QEDR;
        settings->abi_version = 0;
        settings->link = LINK_ROCE;
    }
    features_settle(settings);
}

/* The product makes its adapter once, so each input has that one started over. */
static void renew_adapter(uint32_t options)
{
    if (!process.hca) {
        fuzz_require(device_get(&process.hca) == 0);
        hca_destroy(process.hca);
        explain_set_quiet(true);
    }
    struct hca *hca = process.hca;
    struct adapter *adapter = adapter_of(hca);
    struct settings settings;
    struct host host;
    choose_settings(&settings, options);
    surroundings_describe(&host);
    fuzz_require(hca_init(hca, hca->ops, &settings, &host, read_clock, ENTROPY) == 0);
    ib_transport_init(&adapter->ibs[0], hca);
    adapter->ibs[0].find_route = route_find;
    adapter->mad_agents = 0;
}

void process_start(uint32_t options)
{
    now = SECOND;
    process.file_count = 0;
    arena_clear();
    renew_adapter(options);
    open_at_start = open_descriptors();
    if (options & FAULTY)
        fuzz_require(faults_add(process.hca, "reject nth=2; timeout nth=2") == 0);
}

static void leave_group(void *argument, const struct member *member)
{
    members_registry.leave(argument, member);
}

static void stop_adapter(struct hca *hca)
{
    struct adapter *adapter = adapter_of(hca);
    control_stop(false);
    if (adapter->local)
        local_close(adapter->local, false);
    adapter->local = NULL;
    loop_close(&hca_control(hca)->loop);
    /* A group that was joined by a MAD outlives the file that sent it. */
    for (int tries = 0; tries < ROUNDS && fd_next_kept(0, INT_MAX) >= 0; tries++)
        members_registry.list(hca, leave_group, hca);
    /* They forget the numbers that were given out. */
    list_for_each (struct service_hook, hook, &adapter->hooks, link)
        hook->after_fork(hook);
    hca_destroy(hca);
}

void process_stop(void)
{
    struct hca *hca = process.hca;
    for (uint32_t i = 0; i < process.file_count; i++)
        process_close(&process.files[i]);
    process_serve();
    process_wait(LAST_TURNS);
    fuzz_require(timers_deadline(&hca_control(hca)->timers) == NEVER);
    for (int kind = 0; kind < OBJECT_KINDS; kind++)
        fuzz_require(hca->counts[kind] == 0);
    fuzz_require(hca->locked_bytes == 0 && hca->group_count == 0);
    stop_adapter(hca);
    fuzz_require(fd_next_kept(0, INT_MAX) < 0 && open_descriptors() == open_at_start);
    arena_check();
    repeat_note(arena_at(ARENA), ARENA_SIZE);
}

int process_open(const struct emulated_operations *operations, uint32_t unit)
{
    void *state;
    int fd = operations->open(unit, &state);
    repeat_note_number(fd);
    if (fd < 0)
        return fd;
    fuzz_require(emulated_attach(fd, operations, state, NULL) == 0);
    return (int)process.file_count - 1;
}

void process_close(struct process_file *file)
{
    if (!file->operations)
        return;
    emulated_detach(file->fd, file->fd);
    fuzz_require(close(file->fd) == 0);
    file->operations = NULL;
}

ssize_t process_read(const struct process_file *file, size_t size, void *copy)
{
    uint8_t *buffer = calloc(1, size);
    fuzz_require(buffer);
    ssize_t result = file->operations->read(file->state, file->fd, buffer, size);
    fuzz_require(result != 0 && result <= (ssize_t)size);
    repeat_note_number(result);
    repeat_note(buffer, size);
    if (copy)
        memcpy(copy, buffer, size);
    free(buffer);
    return result;
}

void process_serve(void)
{
    struct hca *hca = process.hca;
    hca_lock(hca);
    /* Only the node of an XRC domain waits to accept a call from this process. */
    if (!list_is_empty(&hca->xrcds))
        loop_dispatch(&hca_control(hca)->loop);
    for (int round = 0; round < ROUNDS && loop_poll(&hca_control(hca)->loop); round++)
        continue;
    hca_unlock(hca);
}

void process_wait(uint32_t turns)
{
    struct hca *hca = process.hca;
    for (; turns > 0 && timers_deadline(&hca_control(hca)->timers) != NEVER; turns--) {
        hca_lock(hca);
        now = max_u64(now, timers_deadline(&hca_control(hca)->timers));
        timers_run(&hca_control(hca)->timers, now);
        hca_unlock(hca);
        process_serve();
    }
}
