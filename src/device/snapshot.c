#include "device/snapshot.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/text.h"
#include "core/fault.h"
#include "core/interfaces.h"
#include "device/device.h"
#include "os/fd.h"
#include "os/memory.h"

static size_t size_for(uint32_t qp_count, uint32_t fact_count)
{
    return sizeof(struct snapshot) + qp_count * sizeof(struct snapshot_qp) +
           fact_count * sizeof(struct fact);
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

static void describe_waits(struct qp *qp, struct snapshot_qp *record)
{
    const struct send_queue *sends = &qp->sq;
    struct receive_queue *receives = qp->init.srq ? &qp->init.srq->queue : &qp->rq;
    if (receives->refill)
        receives->refill(receives);
    record->receives = receives->count + qp->inbound.has_receive;
    record->send_cq = qp->init.send_cq ? qp->init.send_cq->object.handle : 0;
    record->receive_cq = qp->init.receive_cq ? qp->init.receive_cq->object.handle : 0;
    record->starved = qp->starved;
    record->uses_srq = qp->init.srq != NULL;
    record->peer_is_local =
        interfaces_have_address(qp->hca, qp->path.destination_lid, &record->peer_gid);
    record->port_is_down = qp->port->state != IBV_PORT_ACTIVE;
    while (
        record->unsignalled < sends->done - sends->freed &&
        !(send_queue_at(sends, sends->done - 1 - record->unsignalled)->flags & IBV_SEND_SIGNALED))
        record->unsignalled++;
    if (record->sends == 0)
        return;
    const struct request *oldest = send_queue_at(sends, sends->done);
    qp_note_stall(qp);
    record->peer_not_ready = qp->stall.not_ready;
    record->oldest.wr_id = oldest->wr_id;
    record->oldest.age = hca_now(qp->hca) - qp->stall.since;
    record->oldest.opcode = oldest->opcode;
    record->oldest.length = oldest->length;
    snprintf(record->last_error, sizeof(record->last_error), "%s",
             qp->peer_cause ? qp->peer_cause : "");
}

static void describe_device(const struct device *device, bool for_why, struct snapshot *snapshot)
{
    for (uint8_t i = 0; i < device->port_count; i++) {
        counters_add(&snapshot->counters, port_counters(&device->ports[i]));
        snapshot->ports_down += device->ports[i].state != IBV_PORT_ACTIVE;
    }
    list_for_each (struct context, context, &device->contexts, link) {
        list_for_each (struct qp, qp, &context->objects[OBJECT_QP], object.link) {
            struct snapshot_qp *record = &snapshot->qps[snapshot->qp_count++];
            describe_qp(qp, record);
            if (for_why)
                describe_waits(qp, record);
        }
    }
}

static void describe(struct hca *hca, bool for_why, struct snapshot *snapshot)
{
    snapshot->time = hca_now(hca);
    snprintf(snapshot->program, sizeof(snapshot->program), "%s", program_invocation_short_name);
    snapshot->link = hca->settings.link;
    memcpy(snapshot->objects, hca->counts, sizeof(snapshot->objects));
    snapshot->registered_bytes = hca->locked_bytes;
    for (uint32_t i = 0; i < hca->settings.devices; i++)
        describe_device(&hca->devices[i], for_why, snapshot);
    engines_for_each (engine, &hca->engines, hca->engines.started)
        snapshot->polls += loop_polls(&engine->loop);
    snapshot->fault_count = hca->faults ? hca->faults->count : 0;
    for (uint32_t i = 0; i < snapshot->fault_count; i++) {
        const struct fault *fault = &hca->faults->list[i];
        snapshot->faults[i].matches = fault->tally.matches;
        snapshot->faults[i].strikes = fault->tally.strikes;
        memcpy(snapshot->faults[i].rule, fault->rule.text, FAULT_TEXT_SIZE);
    }
}

/* `facts` is NULL for `top`. */
static int publish(struct hca *hca, const struct facts *facts, uint32_t *size)
{
    *size = (uint32_t)size_for(hca->counts[OBJECT_QP], facts ? facts->count : 0);
    int fd = memory_create_shared("softhca-snapshot", *size);
    if (fd < 0)
        return fd;
    struct snapshot *snapshot = memory_map_shared(fd, *size);
    if (!snapshot) {
        fd_close(fd);
        return -ENOMEM;
    }
    describe(hca, facts, snapshot);
    for (; facts && snapshot->fact_count < facts->count; snapshot->fact_count++)
        snapshot_facts(snapshot)[snapshot->fact_count] = facts->list[snapshot->fact_count];
    munmap(snapshot, *size);
    return fd;
}

int snapshot_take(struct hca *hca, bool for_why, uint32_t *size)
{
    if (!for_why)
        return publish(hca, NULL, size);
    struct facts facts = {0};
    facts_gather(hca, &facts);
    int fd = facts.out_of_memory ? refuse(ENOMEM, "it has no memory to say what it waits for")
                                 : publish(hca, &facts, size);
    free(facts.list);
    return fd;
}

struct snapshot *snapshot_read(int fd, uint32_t size)
{
    struct snapshot *snapshot = size >= size_for(0, 0) ? malloc(size) : NULL;
    if (!snapshot || pread(fd, snapshot, size, 0) != (ssize_t)size ||
        size_for(snapshot->qp_count, snapshot->fact_count) > size ||
        snapshot->fault_count > FAULT_MAX_RULES || snapshot->link > LINK_IWARP) {
        free(snapshot);
        cause_set("its answer could not be read");
        return NULL;
    }
    text_make_printable(snapshot->program, sizeof(snapshot->program));
    for (uint32_t i = 0; i < snapshot->fault_count; i++)
        text_make_printable(snapshot->faults[i].rule, FAULT_TEXT_SIZE);
    for (uint32_t i = 0; i < snapshot->qp_count; i++)
        text_make_printable(snapshot->qps[i].last_error, CAUSE_SIZE);
    struct fact *facts = snapshot_facts(snapshot);
    for (uint32_t i = 0; i < snapshot->fact_count; i++)
        text_make_printable(facts[i].text, sizeof(facts[i].text));
    return snapshot;
}
