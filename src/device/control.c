#include "device/control.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "core/fault.h"
#include "device/control_client.h"
#include "device/resources.h"
#include "device/snapshot.h"
#include "diagnostics/explain.h"
#include "os/claim.h"
#include "os/fd.h"
#include "os/rendezvous.h"
#include "transport/acceptor.h"

struct caller {
    struct watch watch;
    struct list link;
};

static struct {
    struct hca *hca; /* NULL while there is no socket. */
    struct acceptor acceptor;
    struct list callers;
} control;

static void hang_up(struct caller *caller, bool forked)
{
    if (!forked) {
        loop_unwatch(&hca_control(control.hca)->loop, &caller->watch);
        fd_close(caller->watch.fd);
    }
    list_remove(&caller->link);
    free(caller);
}

static int give_counters(const struct question *question, struct counters *counters)
{
    if (question->device >= control.hca->settings.devices)
        return refuse(ENODEV, "there is no device %u", question->device);
    const struct port *port = device_port(&control.hca->devices[question->device], question->port);
    if (!port)
        return -ENODEV;
    *counters = port_counters(port);
    return 0;
}

static int answer(struct question *question, struct reply *reply, int *fd)
{
    switch (question->kind) {
    case QUESTION_COUNTERS:
        return give_counters(question, &reply->counters);
    case QUESTION_SNAPSHOT:
    case QUESTION_WAITS:
        *fd = snapshot_take(control.hca, question->kind == QUESTION_WAITS, &reply->snapshot_size);
        return *fd < 0 ? *fd : 0;
    case QUESTION_RESOURCES:
        *fd = resources_publish(control.hca, question->device, question->resource,
                                &reply->snapshot_size);
        return *fd < 0 ? *fd : 0;
    case QUESTION_FAULT:
        question->rules[sizeof(question->rules) - 1] = 0;
        return faults_add(control.hca, question->rules);
    case QUESTION_CUTS:
        return faults_review(control.hca);
    default:
        return refuse(EINVAL, "there is no question of kind %u", question->kind);
    }
}

static void serve(struct watch *watch, uint32_t events)
{
    (void)events;
    struct question question;
    struct reply reply = {0};
    int fd = -1;
    ssize_t length = rendezvous_receive(watch->fd, &question, sizeof(question), NULL, 0);
    if (length == -EAGAIN || is_shortage((int)length))
        return;
    reply.error = length == sizeof(question) ? answer(&question, &reply, &fd)
                                             : refuse(EPROTO, "the question did not arrive whole");
    if (reply.error)
        snprintf(reply.cause, sizeof(reply.cause), "%s", cause_text());
    if (is_shortage(rendezvous_send(watch->fd, &reply, sizeof(reply), &fd, fd >= 0)))
        explain("a question about this process goes unanswered");
    fd_close(fd);
    hang_up(container_of(watch, struct caller, watch), false);
}

static int admit(struct acceptor *acceptor)
{
    int fd = rendezvous_accept(acceptor->watch.fd, NULL);
    if (fd < 0)
        return fd;
    struct caller *caller = calloc(1, sizeof(*caller));
    if (!caller) {
        fd_close(fd);
        return refuse(ENOMEM, "there is no memory for another question");
    }
    caller->watch = (struct watch){.fd = fd, .ready = serve};
    list_append(&control.callers, &caller->link);
    int error = loop_watch(&hca_control(control.hca)->loop, &caller->watch, EPOLLIN);
    if (error)
        hang_up(caller, false);
    return error;
}

int control_start(struct hca *hca)
{
    char name[CLAIM_NAME_MAX + 1];
    snprintf(name, sizeof(name), CONTROL_PREFIX "%u", hca->node);
    rendezvous_settle(hca->settings.fabric, name);
    int fd = rendezvous_claim(hca->settings.fabric, name);
    /* The node's last holder is still closing its descriptors, and the device works without. */
    if (fd < 0)
        return fd == -EADDRINUSE ? 0 : fd;
    control.hca = hca;
    control.acceptor = (struct acceptor){.admit = admit, .caller = "a question about this process"};
    list_init(&control.callers);
    return acceptor_open(&control.acceptor, hca, fd);
}

void control_stop(bool forked)
{
    if (!control.hca)
        return;
    list_for_each (struct caller, caller, &control.callers, link)
        hang_up(caller, forked);
    if (!forked) {
        acceptor_close(&control.acceptor);
        fd_close(control.acceptor.watch.fd);
    }
    control.hca = NULL;
}

/* Two processes may ask each other at once, each holding its own lock. */
static void serve_counters_only(void)
{
    if (!control.hca)
        return;
    acceptor_serve(&control.acceptor);
    list_for_each (struct caller, caller, &control.callers, link) {
        struct question question;
        ssize_t length = rendezvous_peek(caller->watch.fd, &question, sizeof(question));
        if (length == -EPROTO || (length == sizeof(question) && question.kind == QUESTION_COUNTERS))
            serve(&caller->watch, EPOLLIN);
    }
}

struct sum {
    struct control_client client;
    struct counters *totals;
};

static void add_up(struct control_client *client, pid_t pid, const struct reply *reply, int fd)
{
    (void)fd;
    if (!reply->error)
        counters_add(container_of(client, struct sum, client)->totals, reply->counters);
    if (reply->error == -EAGAIN || reply->error == -ETIMEDOUT || reply->error == -EPROTO) {
        cause_set("%s", reply->cause);
        explain("a port's counters leave out pid %d", pid);
    }
}

void control_totals(const struct port *port, bool may_unlock, struct counters *totals)
{
    struct hca *hca = port->device->hca;
    struct sum sum = {.client = {.fabric = hca->settings.fabric,
                                 .question = {.kind = QUESTION_COUNTERS,
                                              .device = port->device->index,
                                              .port = port->number},
                                 .skipped_node = hca->node,
                                 .take = add_up,
                                 .meanwhile = may_unlock ? NULL : serve_counters_only},
                      .totals = totals};
    *totals = port_counters(port);
    if (may_unlock)
        hca_unlock(hca);
    control_ask(&sum.client);
    if (may_unlock)
        hca_lock(hca);
}
