#include "device/snapshot.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/text.h"
#include "core/fault.h"
#include "device/device.h"
#include "os/fd.h"
#include "os/memory.h"

static size_t size_for(uint32_t qp_count)
{
    return sizeof(struct snapshot) + qp_count * sizeof(struct snapshot_qp);
}

static void describe_qp(const struct qp *qp, struct snapshot_qp *record)
{
    const struct receive_queue *receives = qp->init.srq ? &qp->init.srq->queue : &qp->rq;
    *record = (struct snapshot_qp){
        .number = qp->number,
        .type = qp->init.type,
        .state = qp->state,
        .device = qp->object.context->device->index,
        .port = qp->port ? qp->port->number : 0,
        .peer_qp = qp->attr.dest_qp_num,
        .peer_gid = hca_is_iwarp(qp->hca) ? iwarp_peer(qp) : qp->path.destination,
        .peer_lid = qp->path.destination_lid,
        .sends = qp->sq.posted - qp->sq.done,
        .send_capacity = qp->attr.cap.max_send_wr,
        .receives = receives->count,
        .receive_capacity = receives->capacity,
        .sent = qp->sq.done,
        .received = qp->inbound.messages,
        .retries = qp->retries,
    };
    snprintf(record->last_error, sizeof(record->last_error), "%s",
             qp->last_error ? qp->last_error : "");
}

static void describe_device(const struct device *device, struct snapshot *snapshot)
{
    for (uint8_t i = 0; i < device->port_count; i++) {
        counters_add(&snapshot->counters, port_counters(&device->ports[i]));
        snapshot->ports_down += device->ports[i].state != IBV_PORT_ACTIVE;
    }
    list_for_each (struct context, context, &device->contexts, link)
        list_for_each (struct qp, qp, &context->objects[OBJECT_QP], object.link)
            describe_qp(qp, &snapshot->qps[snapshot->qp_count++]);
}

static void describe(const struct hca *hca, struct snapshot *snapshot)
{
    snapshot->time = hca_now(hca);
    snprintf(snapshot->program, sizeof(snapshot->program), "%s", program_invocation_short_name);
    snapshot->link = hca->settings.link;
    memcpy(snapshot->objects, hca->counts, sizeof(snapshot->objects));
    snapshot->registered_bytes = hca->locked_bytes;
    for (uint32_t i = 0; i < hca->settings.devices; i++)
        describe_device(&hca->devices[i], snapshot);
    snapshot->fault_count = hca->faults ? hca->faults->count : 0;
    for (uint32_t i = 0; i < snapshot->fault_count; i++) {
        const struct fault *fault = &hca->faults->list[i];
        snapshot->faults[i].matches = fault->tally.matches;
        snapshot->faults[i].strikes = fault->tally.strikes;
        memcpy(snapshot->faults[i].rule, fault->rule.text, FAULT_TEXT_SIZE);
    }
}

int snapshot_take(struct hca *hca, uint32_t *size)
{
    *size = (uint32_t)size_for(hca->counts[OBJECT_QP]);
    int fd = memory_create_shared("softhca-snapshot", *size);
    if (fd < 0)
        return fd;
    struct snapshot *snapshot = memory_map_shared(fd, *size);
    if (!snapshot) {
        fd_close(fd);
        return -ENOMEM;
    }
    describe(hca, snapshot);
    munmap(snapshot, *size);
    return fd;
}

struct snapshot *snapshot_read(int fd, uint32_t size)
{
    struct snapshot *snapshot = size >= size_for(0) ? malloc(size) : NULL;
    if (!snapshot || pread(fd, snapshot, size, 0) != (ssize_t)size ||
        size_for(snapshot->qp_count) > size || snapshot->fault_count > FAULT_MAX_RULES ||
        snapshot->link > LINK_IWARP) {
        free(snapshot);
        cause_set("its answer could not be read");
        return NULL;
    }
    text_make_printable(snapshot->program, sizeof(snapshot->program));
    for (uint32_t i = 0; i < snapshot->fault_count; i++)
        text_make_printable(snapshot->faults[i].rule, FAULT_TEXT_SIZE);
    for (uint32_t i = 0; i < snapshot->qp_count; i++)
        text_make_printable(snapshot->qps[i].last_error, CAUSE_SIZE);
    return snapshot;
}
