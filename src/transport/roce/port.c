#include <errno.h>
#include <poll.h>
#include <stdio.h>

#include "diagnostics/explain.h"
#include "os/crc.h"
#include "os/system.h"
#include "transport/roce/state.h"
#include "transport/roce/udp.h"

/* How long a call waits to be admitted, and for the last member of an old pool to finish dying. */
#define ADMISSION_WAIT (2 * SECOND)
#define VACANCY_WAIT   (50 * MILLISECOND)
#define RETRY_INTERVAL SECOND

static void unwatch_admission(struct roce *roce)
{
    if (roce->admission.fd >= 0)
        loop_unwatch(&roce->hca->loop, &roce->admission);
    roce->admission.fd = -1;
}

void roce_close_port(struct roce *roce)
{
    unwatch_admission(roce);
    acceptor_close(&roce->acceptor);
    timer_stop(&roce->hca->timers, &roce->reopening);
    reader_close(&roce->own);
    reader_close(&roce->management);
    pool_leave(&roce->pool);
}

static int admit(struct acceptor *acceptor)
{
    return pool_admit(&container_of(acceptor, struct roce, acceptor)->pool);
}

static int open_reader(struct roce *roce, struct reader *reader, uint32_t node)
{
    int fd = pool_socket(&roce->pool, node);
    if (fd >= 0)
        udp_prepare_to_read(fd);
    return reader_open(reader, roce, fd);
}

/* What is queued already was meant for an earlier process that had this node number. */
static void discard_stale(struct roce *roce)
{
    struct datagram datagrams[INBOX_BATCH];
    for (int round = 0; round < 2048; round++)
        if (inbox_read(&roce->inbox, roce->own.watch.fd, datagrams, INBOX_BATCH) < INBOX_BATCH)
            break;
}

static int start_reading(struct roce *roce)
{
    roce->acceptor =
        (struct acceptor){.admit = admit, .caller = "a process that would share the UDP port"};
    int result = open_reader(roce, &roce->own, roce->hca->node);
    if (result == 0)
        result = open_reader(roce, &roce->management, 0);
    if (result == 0)
        result = acceptor_open(&roce->acceptor, roce->hca, roce->pool.listener);
    if (result == 0)
        discard_stale(roce);
    else
        roce_close_port(roce);
    return result;
}

static int join_pool(struct roce *roce)
{
    uint64_t start = system_now();
    for (;;) {
        int result = pool_join(&roce->pool, &roce->hca->settings);
        bool hopeful = result == -EINPROGRESS || result == -EAGAIN;
        uint64_t patience = hopeful ? ADMISSION_WAIT : result == -EADDRINUSE ? VACANCY_WAIT : 0;
        if (system_now() - start >= patience)
            return result;
        poll(&(struct pollfd){.fd = roce->pool.request, .events = POLLIN}, 1, 5);
    }
}

static void admitted_late(struct watch *watch, uint32_t events)
{
    (void)events;
    struct roce *roce = container_of(watch, struct roce, admission);
    unwatch_admission(roce);
    roce->retry_at = 0;
    roce_open(roce);
}

static void describe_failure(const struct roce *roce, int error)
{
    if (error == -EADDRINUSE)
        cause_set("another fabric, another user or the kernel's own RoCE has it: choose another "
                  "with --udp-port on every host, or stay on this host with --local");
    else if (error == -EINPROGRESS || error == -EAGAIN)
        cause_set("every process that shares it is stopped, and it opens when one continues");
    cause_set("UDP port %u is not open: %s", roce->hca->settings.udp_port, cause_text());
}

/* Nothing else would try again in a process that only waits for packets. */
static void reopen(struct timer *timer, uint64_t now)
{
    (void)now;
    roce_open(container_of(timer, struct roce, reopening));
}

static int try_to_open(struct roce *roce)
{
    int result = crc_load();
    if (result == 0)
        result = join_pool(roce);
    if (result == 0)
        result = start_reading(roce);
    if (result != -EINPROGRESS)
        return result;
    roce->admission = (struct watch){.fd = roce->pool.request, .ready = admitted_late};
    int error = loop_watch(&roce->hca->loop, &roce->admission, EPOLLIN);
    if (error)
        roce_close_port(roce);
    return error ? error : result;
}

int roce_open(struct roce *roce)
{
    if (roce_is_open(roce))
        return 0;
    if (roce->admission.fd >= 0 || system_now() < roce->retry_at)
        return refuse(-roce->failure, "%s", roce->failure_cause);

    int result = try_to_open(roce);
    if (result == 0)
        return 0;
    describe_failure(roce, result);
    snprintf(roce->failure_cause, sizeof(roce->failure_cause), "%s", cause_text());
    if (result != roce->failure)
        explain("only this host can be reached");
    roce->failure = result;
    roce->retry_at = system_now() + RETRY_INTERVAL;
    roce->reopening.fire = reopen;
    if (is_shortage(result))
        timer_start(&roce->hca->timers, &roce->reopening, hca_now(roce->hca) + RETRY_INTERVAL);
    return result;
}
