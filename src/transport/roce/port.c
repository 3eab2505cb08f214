#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <unistd.h>

#include "diagnostics/explain.h"
#include "os/crc.h"
#include "os/fd.h"
#include "os/system.h"
#include "transport/roce/state.h"
#include "transport/roce/udp.h"

/* How long a call waits to be admitted, and for the last member that had the port to finish dying.
 */
#define ADMISSION_WAIT (2 * SECOND)
#define VACANCY_WAIT   (50 * MILLISECOND)

static void unwatch_admission(struct roce *roce)
{
    if (roce->admission.fd >= 0)
        loop_unwatch(&hca_control(roce->hca)->loop, &roce->admission);
    roce->admission.fd = -1;
}

static void unwatch_vacancy(struct roce *roce)
{
    if (roce->vacancy.fd >= 0)
        loop_unwatch(&hca_control(roce->hca)->loop, &roce->vacancy);
    fd_close(roce->vacancy.fd);
    roce->vacancy.fd = -1;
}

void roce_close_port(struct roce *roce)
{
    unwatch_vacancy(roce);
    unwatch_admission(roce);
    acceptor_close(&roce->acceptor);
    timer_stop(&hca_control(roce->hca)->timers, &roce->reopening);
    reader_close(&roce->management);
    sharing_leave(&roce->sharing);
}

static int admit(struct acceptor *acceptor)
{
    return sharing_admit(&container_of(acceptor, struct roce, acceptor)->sharing);
}

static int start_reading(struct roce *roce)
{
    roce->acceptor =
        (struct acceptor){.admit = admit, .caller = "a process that would share the UDP port"};
    int result =
        reader_borrow(&roce->management, roce->endpoints[0], roce->sharing.fds[SHARED_MANAGEMENT]);
    if (result == 0)
        result = acceptor_open(&roce->acceptor, roce->hca, roce->sharing.fds[SHARED_LISTENER]);
    if (result < 0)
        roce_close_port(roce);
    return result;
}

static int take_or_share_port(struct roce *roce)
{
    uint64_t start = system_now();
    for (;;) {
        int result = sharing_join(&roce->sharing, &roce->hca->settings);
        bool hopeful = result == -EINPROGRESS || result == -EAGAIN;
        bool newly_taken = result == -EADDRINUSE && roce->failure != result;
        uint64_t patience = hopeful ? ADMISSION_WAIT : newly_taken ? VACANCY_WAIT : 0;
        if (system_now() - start >= patience)
            return result;
        poll(&(struct pollfd){.fd = roce->sharing.request, .events = POLLIN}, 1, 5);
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
        result = take_or_share_port(roce);
    if (result == 0)
        result = start_reading(roce);
    if (result != -EINPROGRESS)
        return result;
    roce->admission = (struct watch){.fd = roce->sharing.request, .ready = admitted_late};
    int error = loop_watch(&hca_control(roce->hca)->loop, &roce->admission, EPOLLIN);
    if (error)
        roce_close_port(roce);
    return error ? error : result;
}

/* Only the user who has the port can add sockets to it. So root takes one at once, in case it has
 * become another user by the time that it needs one. */
static void open_endpoints(struct roce *roce)
{
    bool any = false;
    for (uint32_t i = ENGINE_COUNT; i-- > 0;) {
        struct endpoint *endpoint = roce->endpoints[i];
        if (!endpoint)
            continue;
        endpoint->receives |= i == 0 && !any && geteuid() == 0;
        any |= endpoint->receives;
        endpoint_open(endpoint);
    }
}

static bool answer_petition(struct poller *poller)
{
    struct roce *roce = container_of(poller, struct roce, petition);
    if (atomic_load_explicit(&roce->wanted, memory_order_relaxed) &&
        atomic_exchange(&roce->wanted, false))
        roce_open(roce);
    return false;
}

static void socket_closed(struct watch *watch, uint32_t events)
{
    (void)events;
    struct roce *roce = container_of(watch, struct roce, vacancy);
    udp_count_closings(watch->fd);
    hca_lock(roce->hca);
    roce->retry_at = 0;
    roce_open(roce);
    hca_unlock(roce->hca);
}

/* Returns whether it was watching already, and so cannot have missed the port coming free. */
static bool watch_vacancy(struct roce *roce)
{
    if (roce->vacancy.fd >= 0)
        return true;
    int fd = udp_watch_closings(roce->hca->settings.udp_port);
    roce->vacancy = (struct watch){.fd = fd < 0 ? -1 : fd, .ready = socket_closed};
    if (fd >= 0 && loop_watch(&hca_control(roce->hca)->loop, &roce->vacancy, EPOLLIN))
        unwatch_vacancy(roce);
    return false;
}

void roce_explain_taken_port(struct roce *roce)
{
    if (roce_is_open(roce) || roce->failure != -EADDRINUSE ||
        atomic_exchange(&roce->taken_explained, true))
        return;
    cause_set("%s", roce->failure_cause);
    explain("only this host can be reached");
}

static void note_failure(struct roce *roce, int result)
{
    describe_failure(roce, result);
    snprintf(roce->failure_cause, sizeof(roce->failure_cause), "%s", cause_text());
    if (result != roce->failure && result != -EADDRINUSE)
        explain("only this host can be reached");
    roce->failure = result;
    roce->retry_at = system_now() + REOPENING_INTERVAL;
    roce->reopening.fire = reopen;
    if (is_shortage(result) || (result == -EADDRINUSE && !watch_vacancy(roce)))
        timer_start(&hca_control(roce->hca)->timers, &roce->reopening,
                    hca_now(roce->hca) + REOPENING_INTERVAL);
    cause_set("%s", roce->failure_cause);
    if (!list_is_linked(&roce->petition.link)) {
        roce->petition.poll = answer_petition;
        loop_add_poller(&hca_control(roce->hca)->loop, &roce->petition);
    }
}

int roce_open(struct roce *roce)
{
    struct hca *hca = roce->hca;
    if (likely(roce_is_open(roce)))
        return 0;
    bool due = roce->admission.fd < 0 && system_now() >= roce->retry_at;
    /* Only the holder of the control engine may take the other locks. The first try is always made
     * by a call that creates or modifies something, and so holds them all. */
    if (due && !lock_is_held(engine_lock_of(hca_control(hca)))) {
        roce->wanted = true;
        loop_wake(&hca_control(hca)->loop);
        due = false;
    }
    if (!due)
        return refuse(-roce->failure, "%s", roce->failure_cause);
    hca_lock(hca);
    int result = try_to_open(roce);
    if (result < 0) {
        note_failure(roce, result);
    } else {
        loop_remove_poller(&roce->petition);
        unwatch_vacancy(roce);
        open_endpoints(roce);
    }
    hca_unlock(hca);
    return result;
}
