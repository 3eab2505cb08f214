/* VMware's paravirtual RDMA adapter, as libvmw_pvrdma drives it. A buffer's first page has the
 * producer's and the consumer's index of two rings. An index counts to twice the ring's size. */
#include <errno.h>
#include <inttypes.h>

#include "frontend/uverbs/driver.h"
#include "frontend/uverbs/pvrdma/format.h"
#include "os/memory.h"

enum {
    PRODUCED,
    CONSUMED,
    INDICES
};

#define RECORD_SIZE   (INDICES * sizeof(uint32_t))
#define QP_TABLE_SIZE 0xffffU

static uint32_t index_of(const struct work_ring *ring, uint32_t position)
{
    return position & (2 * ring->count - 1);
}

/* The program stores its index after it has written, or read, the entries before it. */
static uint32_t index_load(const struct work_ring *ring, int which)
{
    return index_of(ring, area_load(&ring->record, which * sizeof(uint32_t)));
}

static void index_store(const struct work_ring *ring, int which, uint32_t position)
{
    area_store(&ring->record, which * sizeof(uint32_t), index_of(ring, position));
}

static uint32_t entry_size(size_t header, uint32_t max_sge)
{
    return power_of_two((uint32_t)(header + max_sge * sizeof(struct pvrdma_sge)));
}

struct area {
    uint64_t address, size, offset;
};

static int map(struct uverbs_object *owner, struct work_ring *ring, struct area area,
               uint32_t count, uint32_t stride, uint64_t record)
{
    if (count != power_of_two(count))
        return refuse(EINVAL, "a ring of %u entries is not a power of two", count);
    if (area.offset + (uint64_t)count * stride > area.size)
        return refuse(EINVAL, "a buffer of %" PRIu64 " bytes cannot hold %u entries of %u bytes",
                      area.size, count, stride);
    return ring_map(owner, ring, area.address + area.offset, count, stride, record, RECORD_SIZE);
}

static void describe_context(struct uverbs_file *file, struct driver_data *data)
{
    (void)file;
    ((struct pvrdma_alloc_ucontext_resp *)data->response)->qp_tab_size = QP_TABLE_SIZE;
}

static int map_cq(struct uverbs_cq *cq, uint32_t *capacity, const struct driver_data *data)
{
    struct pvrdma_create_cq request;
    if (driver_request(data, &request, sizeof(request)))
        return -EINVAL;
    return map(&cq->object, &cq->ring,
               (struct area){request.buf_addr, request.buf_size, cq->object.file->page_size},
               *capacity, sizeof(struct pvrdma_cqe), request.buf_addr + RECORD_SIZE);
}

static int map_srq(struct uverbs_srq *srq, struct ibv_srq_attr *attr,
                   const struct driver_data *data)
{
    struct pvrdma_create_srq request;
    if (driver_request(data, &request, sizeof(request)))
        return -EINVAL;
    return map(&srq->object, &srq->ring,
               (struct area){request.buf_addr, request.buf_size, srq->object.file->page_size},
               attr->max_wr, entry_size(sizeof(struct pvrdma_rq_wqe_hdr), attr->max_sge),
               request.buf_addr + RECORD_SIZE);
}

static int map_qp(struct uverbs_qp *qp, const struct qp_init *init, struct ibv_qp_cap *cap,
                  const struct driver_data *data)
{
    struct pvrdma_create_qp request;
    if (driver_request(data, &request, sizeof(request)))
        return -EINVAL;
    int error =
        map(&qp->object, &qp->sends,
            (struct area){request.sbuf_addr, request.sbuf_size, qp->object.file->page_size},
            cap->max_send_wr, entry_size(sizeof(struct pvrdma_sq_wqe_hdr), cap->max_send_sge),
            request.sbuf_addr);
    if (error || init->srq)
        return error;
    return map(&qp->object, &qp->receives, (struct area){request.rbuf_addr, request.rbuf_size, 0},
               cap->max_recv_wr, entry_size(sizeof(struct pvrdma_rq_wqe_hdr), cap->max_recv_sge),
               request.sbuf_addr + RECORD_SIZE);
}

static int accept_qp(const struct qp *qp, struct driver_data *data)
{
    *(struct pvrdma_create_qp_resp *)data->response =
        (struct pvrdma_create_qp_resp){qp->number, pvrdma_qp_handle(qp->number)};
    return 0;
}

static const uint8_t *take_entry(struct work_ring *ring, uint8_t scratch[RING_MAX_STRIDE])
{
    if (index_load(ring, PRODUCED) == index_of(ring, ring->position))
        return NULL;
    return ring_entry(ring, ring->position++, scratch);
}

/* The ring holds no inline data, only its addresses, which no key vouches for. */
static int gather_inline(struct send_work *work)
{
    uint32_t total = 0;
    for (int i = 0; i < work->wr.num_sge; i++) {
        const struct ibv_sge *sge = &work->sges[i];
        if (sge->length > WORK_MAX_INLINE - total)
            return refuse(EINVAL, "the request has more than %u bytes inline", WORK_MAX_INLINE);
        if (sge->length > 0 && memory_read(0, work->data + total, sge->addr, sge->length))
            return -EINVAL;
        total += sge->length;
    }
    send_work_use_data(work, total);
    return 0;
}

static int take_send(struct uverbs_qp *qp, struct send_work *work)
{
    uint8_t scratch[RING_MAX_STRIDE];
    const uint8_t *entry = take_entry(&qp->sends, scratch);
    if (!entry)
        return 0;
    int error = pvrdma_parse_send(entry, qp->sends.stride, core_qp(qp)->init.type, work);
    if (!error && work->wr.send_flags & IBV_SEND_INLINE)
        error = gather_inline(work);
    return error ? error : 1;
}

static int take_receive(struct work_ring *ring, const struct srq *srq, struct receive_work *work)
{
    (void)srq;
    uint8_t scratch[RING_MAX_STRIDE];
    const uint8_t *entry = take_entry(ring, scratch);
    if (!entry)
        return 0;
    return pvrdma_parse_receive(entry, ring->stride, work) ? -EINVAL : 1;
}

/* A slot goes back to the program with a completion, so that its queue fills as on other adapters.
 */
static void release_slots(const struct qp *qp, const struct cqe *cqe)
{
    const struct uverbs_qp *owner = qp->object.owner;
    const struct srq *srq = qp->init.srq;
    if (cqe->is_send) {
        index_store(&owner->sends, CONSUMED,
                    owner->sends.position - (qp->sq.posted - cqe->send_mark));
    } else if (srq) {
        const struct work_ring *ring = &((const struct uverbs_srq *)srq->object.owner)->ring;
        index_store(ring, CONSUMED, ring->position - srq->queue.count);
    } else {
        index_store(&owner->receives, CONSUMED, owner->receives.position - qp->rq.count);
    }
}

static uint32_t unread(struct uverbs_cq *cq)
{
    return index_of(&cq->ring, cq->ring.position - index_load(&cq->ring, CONSUMED));
}

static bool complete(struct uverbs_cq *cq, const struct cqe *cqe)
{
    struct work_ring *ring = &cq->ring;
    if (unread(cq) >= ring->count)
        return false;
    const struct qp *qp = qp_find(file_hca(cq->object.file), cqe->wc.qp_num);
    if (qp)
        release_slots(qp, cqe);
    struct pvrdma_cqe entry;
    pvrdma_format_completion(&entry, cqe);
    area_write(&ring->entries, ring_offset(ring, ring->position), &entry, sizeof(entry));
    index_store(ring, PRODUCED, ++ring->position);
    return true;
}

const struct driver pvrdma_driver = {
    .name = "pvrdma",
    .qp_types = 1U << IBV_QPT_RC | 1U << IBV_QPT_UD,
    .capabilities = DRIVER_CAPABILITIES,
    .max_qp_wr = 1U << 15,
    .max_srq_wr = 1U << 20,
    .max_srq_sge = MAX_SGE,
    .max_cqe = 1U << 22,
    .doorbell_pages = 1,
    .cq_size = sizeof(struct uverbs_cq),
    .describe_context = describe_context,
    .map_cq = map_cq,
    .map_srq = map_srq,
    .map_qp = map_qp,
    .accept_qp = accept_qp,
    .take_send = take_send,
    .take_receive = take_receive,
    .complete = complete,
    .unread = unread,
};
