#include "frontend/uverbs/rings.h"

#include <errno.h>
#include <inttypes.h>

#include "core/responder.h"
#include "diagnostics/explain.h"
#include "frontend/uverbs/long_lists.h"
#include "os/ordering.h"

#define RING_ALIGNMENT 16

static int open_area(struct uverbs_object *owner, struct ring_area *area, uint64_t address,
                     uint64_t length)
{
    int error = length > 0 ? area_open(area, file_hca(owner->file), address, length) : 0;
    if (!error && length > 0)
        handle_add_pin(owner, area->pin);
    return error;
}

int ring_map(struct uverbs_object *owner, struct work_ring *ring, uint64_t entries, uint32_t count,
             uint32_t stride, uint64_t record, size_t record_size)
{
    if (entries % RING_ALIGNMENT || record % sizeof(uint32_t))
        return refuse(EINVAL, "the ring at %#" PRIx64 " or its record at %#" PRIx64 " is unaligned",
                      entries, record);
    if (stride > RING_MAX_STRIDE)
        return refuse(EINVAL, "entries of %u bytes are longer than %u", stride, RING_MAX_STRIDE);
    struct work_ring made = {.count = count, .depth = count, .stride = stride};
    int error = open_area(owner, &made.entries, entries, (uint64_t)count * stride);
    if (!error)
        error = open_area(owner, &made.record, record, record_size);
    if (!error)
        *ring = made;
    return error;
}

/* The adapters have no address handles: each request carries its whole address. */
static int post_addressed(struct qp *qp, const struct send_work *work)
{
    const struct uverbs_object *pd = qp->init.pd->object.owner;
    if (work->pd_handle != pd->handle)
        return refuse(EINVAL, "the address is of PD %u, and the QP of PD %u", work->pd_handle,
                      pd->handle);
    struct ah ah = {.object.context = qp->object.context, .pd = qp->init.pd, .attr = work->address};
    int error = port_resolve(qp->object.context->device, &ah.attr, &ah.path);
    struct request_objects objects = {.ah = &ah, .keyless = work->keyless};
    if (qp->init.type == QPT_DC_INITIATOR) {
        objects.dc_number = work->dc_number;
        objects.dc_key = work->dc_key;
    }
    return error ? error : qp_post_send(qp, &work->wr, &objects);
}

static int post_bind(struct qp *qp, const struct send_work *work)
{
    const struct key *window = key_find(qp->hca, work->wr.bind_mw.rkey);
    if (!window || !window->mw)
        return refuse(EINVAL, "no window has the key %#x", work->wr.bind_mw.rkey);
    const struct mr *region = NULL;
    if (work->wr.bind_mw.bind_info.length > 0 && !(region = mr_find(qp->hca, work->region_key)))
        return -EINVAL;
    return qp_post_send(qp, &work->wr,
                        &(struct request_objects){.mw = window->mw,
                                                  .mr = region,
                                                  .by_verb = work->window_type == IBV_MW_TYPE_1});
}

static uint8_t opcode_of(const struct send_work *work, bool corrupt)
{
    if (corrupt || work->is_empty)
        return IBV_WR_SEND;
    return work->changes_key ? OPCODE_CHANGE_KEY : (uint8_t)work->wr.opcode;
}

/* The program's call has long returned, so what the core refuses becomes an error completion. */
static void post_send(struct qp *qp, const struct send_work *work, bool corrupt)
{
    bool binds = !corrupt && work->wr.opcode == IBV_WR_BIND_MW;
    int error;
    if (corrupt)
        error = -EINVAL;
    else if (work->is_empty)
        error = qp_post_empty(qp, work->wr.wr_id, work->wr.send_flags);
    else if (work->changes_key)
        error = qp_post_key_change(qp, work->wr.wr_id, work->wr.send_flags, &work->change);
    else if (binds)
        error = post_bind(qp, work);
    else if (qp->init.type == IBV_QPT_UD ||
             (qp->init.type == QPT_DC_INITIATOR && work->wr.opcode != IBV_WR_LOCAL_INV))
        error = post_addressed(qp, work);
    else
        error = qp_post_send(qp, &work->wr, &(struct request_objects){.keyless = work->keyless});
    if (unlikely(error) && qp_post_failure(qp, work->wr.wr_id, opcode_of(work, corrupt),
                                           binds ? IBV_WC_MW_BIND_ERR : IBV_WC_LOC_QP_OP_ERR))
        explain("QP %#x lost a request", qp->number);
}

/* Out of line, so that its large frame is gone before the requests run. */
static OUT_OF_LINE bool enqueue_sends(struct uverbs_qp *owner)
{
    struct uverbs_file *file = owner->object.file;
    struct qp *qp = core_qp(owner);
    if (!owner->rings_ready || owner->sends.count == 0 || qp->state < IBV_QPS_RTS)
        return false;

    /* It is the ring that fills up for the program, so the core's slots are free once done. */
    qp->sq.freed = qp->sq.done;
    if (unlikely(owner->oldest_tail))
        long_lists_release(owner, false);
    uint32_t room = qp->attr.cap.max_send_wr - (qp->sq.posted - qp->sq.done);
    uint32_t count = 0;
    for (; count < room; count++) {
        struct send_work work;
        int taken = file->driver->take_send(owner, &work);
        if (taken == 0)
            break;
        ordering_receive(qp->hca);
        if (taken > 0 && unlikely(has_long_list(qp, &work)))
            taken = long_list_fold(owner, &work);
        post_send(qp, &work, taken < 0);
    }
    if (count == room && qp->attr.cap.max_send_wr < owner->sends.depth)
        file->scanner.backlog = true;
    return count > 0;
}

bool rings_take_sends(struct uverbs_qp *owner)
{
    bool any = enqueue_sends(owner);
    if (any)
        qp_progress(core_qp(owner));
    return any;
}

/* A provider cannot tell when a stream is connected, and so takes sends before then. */
void rings_on_connected(struct qp *qp)
{
    enqueue_sends(qp->object.owner);
}

/* A corrupt receive keeps its turn, and then fails as one with a bad key does. */
static void post_corrupt_receive(struct receive_queue *queue, uint64_t id)
{
    explain("the receive %#" PRIx64 " is corrupt", id);
    struct ibv_sge nowhere = {.addr = UINT64_MAX, .length = INT32_MAX};
    receive_queue_post(queue,
                       &(struct ibv_recv_wr){.wr_id = id, .sg_list = &nowhere, .num_sge = 1});
}

static void refill(const struct uverbs_file *file, struct work_ring *ring, const struct srq *srq,
                   struct receive_queue *queue)
{
    while (!file->detached && queue->count < queue->capacity) {
        struct receive_work work;
        work.wr = (struct ibv_recv_wr){.sg_list = work.sges};
        int taken = file->driver->take_receive(ring, srq, &work);
        if (taken == 0)
            break;
        if (taken < 0 || receive_queue_post(queue, &work.wr))
            post_corrupt_receive(queue, work.wr.wr_id);
    }
}

void rings_refill_qp(struct receive_queue *queue)
{
    struct uverbs_qp *qp = container_of(queue, struct qp, rq)->object.owner;
    if (unlikely(core_qp(qp)->state == IBV_QPS_ERR))
        qp->object.file->scanner.flushing = true;
    if (qp->rings_ready && qp->receives.count > 0)
        refill(qp->object.file, &qp->receives, NULL, queue);
}

void rings_refill_srq(struct receive_queue *queue)
{
    struct srq *core = container_of(queue, struct srq, queue);
    struct uverbs_srq *srq = core->object.owner;
    refill(srq->object.file, &srq->ring, core, queue);
}

int rings_attach(struct receive_queue *queue, void (*refill_queue)(struct receive_queue *queue),
                 uint32_t max_sge)
{
    queue->refill = refill_queue;
    max_sge = min_u32(max_sge, MAX_SGE);
    return queue->capacity > 0 && max_sge > queue->max_sge
               ? receive_queue_resize(queue, queue->capacity, max_sge)
               : 0;
}

void rings_flush_receives(struct uverbs_qp *owner)
{
    struct qp *qp = core_qp(owner);
    if (qp->state == IBV_QPS_ERR && owner->receives.count > 0)
        responder_flush(qp);
}

int rings_modify_qp(struct uverbs_qp *qp, const struct ibv_qp_attr *attr, int mask)
{
    int error = qp_modify(core_qp(qp), attr, mask);
    if (error)
        return error;
    enum ibv_qp_state state = core_qp(qp)->state;
    if (state == IBV_QPS_RESET) {
        qp->rings_ready = false;
        long_lists_release(qp, true);
        qp->sends.position = qp->receives.position = 0;
    } else if (state == IBV_QPS_INIT) {
        qp->rings_ready = true;
    }
    rings_take_sends(qp);
    return 0;
}

bool rings_complete(struct cq *cq, const struct cqe *cqe)
{
    struct uverbs_cq *owner = cq->object.owner;
    struct uverbs_file *file = owner->object.file;
    file->completions++;
    ordering_send(file_hca(file));
    return file->detached || file->driver->complete(owner, cqe);
}
