/* The context, the doorbells, and the rings of work requests. */
#include "frontend/uverbs/qedr/qedr.h"

#include <errno.h>
#include <inttypes.h>

#include "core/qp_states.h"
#include "frontend/uverbs/rings.h"

/* A QP's doorbells count in 16 bits. */
#define MAX_QP_WR  (1U << 15)
#define MAX_SRQ_WR ((1U << 15) - 1)
#define MAX_CQE    (1U << 22)

/* Enough for 32,768 QPs and 65,536 CQs, in the smallest pages. */
#define DOORBELL_SETS  (3U << 15)
#define DOORBELL_BYTES (DOORBELL_SETS * sizeof(union qedr_doorbells))
#define SMALLEST_PAGE  4096

/* An SRQ has no doorbell. Its record counts the elements ever posted, and then the receives. */
#define SRQ_RECORD_SIZE     (2 * sizeof(uint32_t))
#define SRQ_RECORD_RECEIVES sizeof(uint32_t)

#define OF_OWN_QUEUES (1U << QEDR_OF_SEND | 1U << QEDR_OF_RECEIVE)

static struct qedr_qp *own(struct uverbs_qp *qp)
{
    return container_of(qp, struct qedr_qp, base);
}

/* With no dpm_flags, the provider copies no requests into the doorbells' pages. */
static void describe_context(struct uverbs_file *file, struct driver_data *data)
{
    (void)file;
    *(struct qedr_alloc_ucontext_resp *)data->response =
        (struct qedr_alloc_ucontext_resp){.db_size = DOORBELL_BYTES,
                                          .max_send_wr = MAX_QP_WR,
                                          .max_recv_wr = MAX_QP_WR,
                                          .max_srq_wr = MAX_SRQ_WR,
                                          .sges_per_send_wr = QEDR_SEND_ELEMENTS,
                                          .sges_per_recv_wr = QEDR_RECEIVE_ELEMENTS,
                                          .sges_per_srq_wr = QEDR_SHARED_ELEMENTS,
                                          .max_cqes = MAX_CQE};
}

union qedr_doorbells *qedr_take_doorbells(struct uverbs_object *owner)
{
    struct uverbs_file *file = owner->file;
    if (file->detached) {
        cause_set("the context was inherited through fork; open the device after the fork");
        return NULL;
    }
    int index = table_add(&file->doorbell_owners, owner, DOORBELL_SETS);
    if (index < 0)
        return NULL;
    return memset(file->doorbells + index * sizeof(union qedr_doorbells), 0,
                  sizeof(union qedr_doorbells));
}

void qedr_return_doorbells(struct uverbs_file *file, const union qedr_doorbells *doorbells)
{
    table_remove(&file->doorbell_owners, qedr_offset_of(file, doorbells) / sizeof(*doorbells), 0);
}

int qedr_map(struct uverbs_object *owner, struct work_ring *ring, struct extent buffer,
             uint32_t depth, uint32_t size, uint32_t stride, struct extent record)
{
    uint64_t needed = align_up((uint64_t)depth * size, owner->file->page_size);
    if (buffer.length != needed)
        return refuse(EINVAL, "a ring for %u entries has %" PRIu64 " bytes, not %" PRIu64, depth,
                      needed, buffer.length);
    int error = ring_map(owner, ring, buffer.address, (uint32_t)(needed / stride), stride,
                         record.address, record.length);
    ring->depth = depth;
    return error;
}

static void release_xrc_srq(struct uverbs_object *object)
{
    const struct qedr_srq *srq = container_of(object, struct qedr_srq, base.object);
    if (!object->file->detached)
        qedr_purge(srq->cq, 1U << QEDR_OF_XRC_SRQ, srq->number);
}

static int map_srq(struct uverbs_srq *srq, struct ibv_srq_attr *attr,
                   const struct driver_data *data)
{
    struct qedr_create_srq_ureq request;
    if (driver_request(data, &request, sizeof(request)))
        return -EINVAL;
    if (attr->max_wr == 0)
        return refuse(EINVAL, "an SRQ of the qedr adapter has room for one receive or more");
    attr->max_sge = max_u32(attr->max_sge, file_hca(srq->object.file)->settings.limits.max_sge);
    return qedr_map(&srq->object, &srq->ring, (struct extent){request.srq_addr, request.srq_len},
                    attr->max_wr, QEDR_SHARED_ELEMENTS * QEDR_ELEMENT, QEDR_ELEMENT,
                    (struct extent){request.prod_pair_addr, SRQ_RECORD_SIZE});
}

static void accept_srq(struct uverbs_srq *base, const struct srq *core, struct driver_data *data)
{
    struct qedr_srq *srq = container_of(base, struct qedr_srq, base);
    srq->cq = qedr_cq_of(core->cq);
    srq->number = core->number;
    base->object.release = release_xrc_srq;
    *(struct qedr_create_srq_uresp *)data->response =
        (struct qedr_create_srq_uresp){.srq_id = (uint16_t)core->number};
}

static void purge(const struct qedr_qp *qp, uint32_t types)
{
    qedr_purge(qp->send_cq, types, qp->pointer);
    if (qp->receive_cq != qp->send_cq)
        qedr_purge(qp->receive_cq, types, qp->pointer);
}

/* The provider is about to free what the QP's completions point to, and leaves them in place. */
static void release_qp(struct uverbs_object *object)
{
    const struct qedr_qp *qp = container_of(object, struct qedr_qp, base.object);
    if (!object->file->detached)
        purge(qp, OF_OWN_QUEUES | 1U << QEDR_OF_SRQ);
    qedr_return_doorbells(object->file, qp->doorbells);
}

/* Every request has room for the longest list and the most inline data. */
static void size_qp(const struct limits *limits, bool receives, struct ibv_qp_cap *cap)
{
    cap->max_send_wr = max_u32(cap->max_send_wr, 1);
    cap->max_send_sge = max_u32(cap->max_send_sge, limits->max_sge);
    cap->max_inline_data = max_u32(cap->max_inline_data, limits->max_inline);
    cap->max_recv_wr = receives ? max_u32(cap->max_recv_wr, 1) : 0;
    cap->max_recv_sge = receives ? max_u32(cap->max_recv_sge, limits->max_sge) : 0;
}

static int map_qp(struct uverbs_qp *base, const struct qp_init *init, struct ibv_qp_cap *cap,
                  const struct driver_data *data)
{
    struct qedr_qp *qp = own(base);
    struct uverbs_object *object = &base->object;
    const struct hca *hca = file_hca(object->file);
    struct qedr_create_qp_ureq request;
    if (driver_request(data, &request, sizeof(request)))
        return -EINVAL;
    size_qp(&hca->settings.limits, init->type == IBV_QPT_RC && !init->srq, cap);
    int error = qedr_map(object, &base->sends, (struct extent){request.sq_addr, request.sq_len},
                         cap->max_send_wr, QEDR_SEND_ELEMENTS * QEDR_ELEMENT, QEDR_ELEMENT,
                         (struct extent){0});
    if (!error && cap->max_recv_wr > 0)
        error = qedr_map(object, &base->receives, (struct extent){request.rq_addr, request.rq_len},
                         cap->max_recv_wr, QEDR_RECEIVE_ELEMENTS * QEDR_ELEMENT, QEDR_ELEMENT,
                         (struct extent){0});
    if (error)
        return error;
    if (!(qp->doorbells = qedr_take_doorbells(object)))
        return -ENOMEM;
    object->release = release_qp;
    qp->pointer = (uint64_t)request.qp_handle_hi << 32 | request.qp_handle_lo;
    qp->send_cq = qedr_cq_of(init->send_cq);
    qp->receive_cq = qedr_cq_of(init->receive_cq);
    base->rings_ready = hca_is_iwarp(hca);
    *(struct qedr_create_qp_uresp *)data->response = (struct qedr_create_qp_uresp){
        .atomic_supported = !hca_is_iwarp(hca) && !settings_lack(&hca->settings, FEATURE_ATOMICS),
        .sq_db_offset = qedr_offset_of(object->file, &qp->doorbells->qp.sends),
        .rq_db_offset = qedr_offset_of(object->file, &qp->doorbells->qp.receives),
        .rq_db2_offset = qedr_offset_of(object->file, &qp->doorbells->qp.iwarp_receives)};
    return 0;
}

static int accept_qp(const struct qp *qp, struct driver_data *data)
{
    ((struct qedr_create_qp_uresp *)data->response)->qp_id = qp->number;
    return 0;
}

/* The provider rings after it has written the requests, and this acquires them. */
static bool is_rung_for(_Atomic uint32_t *doorbell, const struct work_ring *ring)
{
    uint32_t word = le32toh(atomic_load_explicit(doorbell, memory_order_acquire));
    return word >> 16 != (uint16_t)ring->position;
}

/* A request may wrap round the end of its ring. */
static void copy_elements(const struct work_ring *ring, uint32_t count, uint8_t *bytes)
{
    for (uint32_t place = ring->link, part; count > 0; count -= part, place = 0) {
        part = min_u32(count, ring->count - place);
        size_t size = (size_t)part * QEDR_ELEMENT;
        memmove(bytes, area_view(&ring->entries, (size_t)place * QEDR_ELEMENT, size, bytes), size);
        bytes += size;
    }
}

/* Copies the next request, or as much of it as `most` elements. Returns its index. */
static uint32_t take_elements(struct work_ring *ring, uint32_t count, uint32_t most, uint8_t *bytes)
{
    copy_elements(ring, min_u32(count, most), bytes);
    /* A count that is too high is most likely a key that has spilt into a receive's first entry. */
    ring->link = (ring->link + (count > most ? 1 : count)) % ring->count;
    return ring->position++;
}

static int take_send(struct uverbs_qp *qp, struct send_work *work)
{
    if (qp->object.file->detached || !is_rung_for(&own(qp)->doorbells->qp.sends, &qp->sends))
        return 0;
    uint8_t bytes[QEDR_SEND_ELEMENTS * QEDR_ELEMENT];
    copy_elements(&qp->sends, 1, bytes);
    uint32_t count = qedr_send_elements(bytes);
    uint32_t index = take_elements(&qp->sends, count, QEDR_SEND_ELEMENTS, bytes);
    return qedr_parse_send(bytes, count, index, work) ? -EINVAL : 1;
}

static bool has_receive(struct work_ring *ring, const struct srq *srq)
{
    if (srq)
        return le32toh(area_load(&ring->record, SRQ_RECORD_RECEIVES)) != ring->position;
    struct qedr_qp *qp = container_of(ring, struct qedr_qp, base.receives);
    return is_rung_for(&qp->doorbells->qp.receives, ring);
}

static int take_receive(struct work_ring *ring, const struct srq *srq, struct receive_work *work)
{
    if (!has_receive(ring, srq))
        return 0;
    uint8_t bytes[QEDR_SHARED_ELEMENTS * QEDR_ELEMENT];
    copy_elements(ring, 1, bytes);
    uint32_t count = qedr_receive_elements(bytes, srq);
    uint32_t index =
        take_elements(ring, count, srq ? QEDR_SHARED_ELEMENTS : QEDR_RECEIVE_ELEMENTS, bytes);
    int error = srq ? qedr_parse_shared_receive(bytes, count, work)
                    : qedr_parse_receive(bytes, count, index, work);
    return error ? error : 1;
}

/* On RoCE the provider starts its rings over on the way from RESET to INIT, without ringing, and
 * would misread the completions from before. Those of an SRQ stay, since only by polling them does
 * it get their places in the SRQ back. */
static void restart_rings(struct qedr_qp *qp)
{
    purge(qp, OF_OWN_QUEUES);
    atomic_store(&qp->doorbells->qp.sends, 0);
    atomic_store(&qp->doorbells->qp.receives, 0);
    qp->base.sends.link = qp->base.receives.link = 0;
    qp->sends_reported = 0;
}

/* On iWARP it never does, and pairs completions with requests by their order. So what a reset would
 * drop is flushed first. */
static int modify_stream(struct uverbs_qp *qp, const struct ibv_qp_attr *attr, int mask)
{
    struct qp *core = core_qp(qp);
    if (qp_next_state(core, attr, mask) == IBV_QPS_RESET && !qp_is_stopped(core) &&
        qp_check_transition(core, IBV_QPS_RESET, mask) == 0) {
        qp_enter(core, IBV_QPS_ERR, IBV_QP_STATE);
        rings_take_sends(qp);
    }
    int error = qp_modify(core, attr, mask);
    if (!error)
        rings_take_sends(qp);
    return error;
}

static int modify_qp(struct uverbs_qp *qp, const struct ibv_qp_attr *attr, int mask)
{
    const struct uverbs_file *file = qp->object.file;
    if (hca_is_iwarp(file_hca(file)))
        return modify_stream(qp, attr, mask);
    int error = rings_modify_qp(qp, attr, mask);
    if (!error && core_qp(qp)->state == IBV_QPS_RESET && own(qp)->doorbells && !file->detached)
        restart_rings(own(qp));
    return error;
}

const struct driver qedr_driver = {
    .name = "qedr",
    .qp_types = 1U << IBV_QPT_RC | 1U << IBV_QPT_XRC_SEND | 1U << IBV_QPT_XRC_RECV,
    .capabilities = DRIVER_CAPABILITIES | IBV_DEVICE_XRC,
    .max_qp_wr = MAX_QP_WR,
    .max_srq_wr = MAX_SRQ_WR,
    .max_srq_sge = QEDR_MAX_SGE,
    .max_cqe = MAX_CQE,
    .polls_without_lock = true,
    .doorbell_pages = DOORBELL_BYTES / SMALLEST_PAGE,
    .cq_size = sizeof(struct qedr_cq),
    .qp_size = sizeof(struct qedr_qp),
    .srq_size = sizeof(struct qedr_srq),
    .describe_context = describe_context,
    .map_cq = qedr_map_cq,
    .map_srq = map_srq,
    .map_qp = map_qp,
    .accept_qp = accept_qp,
    .accept_srq = accept_srq,
    .modify_qp = modify_qp,
    .take_send = take_send,
    .take_receive = take_receive,
    .complete = qedr_complete,
    .unread = qedr_unread,
};
