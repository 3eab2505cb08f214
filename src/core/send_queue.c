#include "core/send_queue.h"

#include <errno.h>
#include <stdlib.h>

#include "base/invariant.h"
#include "core/dc.h"
#include "core/fault.h"
#include "core/qp.h"
#include "core/strict/strict.h"

#define SEND_FLAGS                                                                                 \
    (IBV_SEND_FENCE | IBV_SEND_SIGNALED | IBV_SEND_SOLICITED | IBV_SEND_INLINE | IBV_SEND_IP_CSUM)

const struct opcode_facts opcode_facts[OPCODE_COUNT] = {
    [IBV_WR_RDMA_WRITE] = {"WRITE", OPERATION_WRITE, 0, IBV_WC_RDMA_WRITE},
    [IBV_WR_RDMA_WRITE_WITH_IMM] = {"WRITE with immediate", OPERATION_WRITE, FRAGMENT_IMMEDIATE,
                                    IBV_WC_RDMA_WRITE},
    [IBV_WR_SEND] = {"SEND", OPERATION_SEND, 0, IBV_WC_SEND},
    [IBV_WR_SEND_WITH_IMM] = {"SEND with immediate", OPERATION_SEND, FRAGMENT_IMMEDIATE,
                              IBV_WC_SEND},
    [IBV_WR_RDMA_READ] = {"READ", OPERATION_READ, 0, IBV_WC_RDMA_READ},
    [IBV_WR_ATOMIC_CMP_AND_SWP] = {"COMPARE_SWAP", OPERATION_COMPARE_SWAP, 0, IBV_WC_COMP_SWAP},
    [IBV_WR_ATOMIC_FETCH_AND_ADD] = {"FETCH_ADD", OPERATION_FETCH_ADD, 0, IBV_WC_FETCH_ADD},
    [IBV_WR_LOCAL_INV] = {"LOCAL_INV", OPERATION_COUNT, 0, IBV_WC_LOCAL_INV},
    [IBV_WR_BIND_MW] = {"BIND_MW", OPERATION_COUNT, 0, IBV_WC_BIND_MW},
    [IBV_WR_SEND_WITH_INV] = {"SEND with invalidate", OPERATION_SEND, FRAGMENT_INVALIDATE,
                              IBV_WC_SEND},
    [IBV_WR_TSO] = {"TSO", OPERATION_SEND, 0, IBV_WC_TSO},
    [OPCODE_EMPTY] = {"driver's own request", OPERATION_COUNT, 0, IBV_WC_DRIVER1},
    [OPCODE_CHANGE_KEY] = {"key configuration", OPERATION_COUNT, 0, IBV_WC_DRIVER1},
    [IBV_WR_ATOMIC_WRITE] = {"ATOMIC_WRITE", OPERATION_ATOMIC_WRITE, 0, IBV_WC_ATOMIC_WRITE},
};

const char *request_name(uint8_t opcode)
{
    return opcode < OPCODE_COUNT && opcode_facts[opcode].name ? opcode_facts[opcode].name
                                                              : "request";
}

int send_queue_resize(struct qp *qp, const struct ibv_qp_cap *cap)
{
    struct send_queue *queue = &qp->sq;
    if (cap->max_send_wr < queue->posted - queue->freed)
        return refuse(EINVAL, "%u entries would not hold the %u requests in the send queue",
                      cap->max_send_wr, queue->posted - queue->freed);
    uint64_t list = max_u64(cap->max_send_sge * sizeof(struct ibv_sge), cap->max_inline_data);
    /* What is kept at the end of each slot. */
    uint32_t header =
        qp->init.type == QPT_DC_INITIATOR ? sizeof(struct dc_address) : qp->init.max_tso_header;
    uint64_t size = sizeof(struct request) + max_u64(list, 8) + header;
    struct send_queue resized = *queue;
    resized.stride = max_u32((uint32_t)align_up(size, 8), queue->stride);
    resized.mask = power_of_two(cap->max_send_wr) - 1;
    if (qp->object.strict && strict_resize_sends(qp, resized.mask + 1))
        return -ENOMEM;
    resized.slots = malloc(((size_t)resized.mask + 1) * resized.stride);
    if (!resized.slots)
        return refuse(ENOMEM, "there is no memory for %u send requests", cap->max_send_wr);
    for (uint32_t i = queue->freed; i != queue->posted; i++) {
        struct request *from = send_queue_at(queue, i), *to = send_queue_at(&resized, i);
        memcpy(to, from, queue->stride - header);
        memcpy(request_tso_header(&resized, to, header), request_tso_header(queue, from, header),
               header);
    }
    free(queue->slots);
    *queue = resized;
    return 0;
}

int send_queue_widen(struct qp *qp, uint32_t sge_count, uint32_t inline_length)
{
    struct ibv_qp_cap cap = qp->attr.cap;
    if (likely(sge_count <= cap.max_send_sge && inline_length <= cap.max_inline_data))
        return 0;
    if (qp->sq.done != qp->sq.posted)
        return -EAGAIN;
    cap.max_send_sge = max_u32(cap.max_send_sge, sge_count);
    cap.max_inline_data = max_u32(cap.max_inline_data, (uint32_t)align_up(inline_length, 64));
    int error = send_queue_resize(qp, &cap);
    if (!error)
        qp->attr.cap = cap;
    return error;
}

static COLD int refuse_for_room(const struct qp *qp)
{
    const struct send_queue *queue = &qp->sq;
    /* After an error every request has a completion. */
    bool drains = qp->state > IBV_QPS_SQD || queue->freed == queue->posted;
    for (uint32_t i = queue->posted; i != queue->freed && !drains; i--)
        drains = send_queue_at(queue, i - 1)->flags & IBV_SEND_SIGNALED;
    if (drains)
        return refuse(ENOMEM,
                      "the send queue of QP %#x is full with %u requests, %u of them finished; a "
                      "slot is free only once its completion, or a later one, has been polled",
                      qp->number, qp->attr.cap.max_send_wr, queue->done - queue->freed);
    cause_set("the send queue of QP %#x is full with %u requests and can never drain, since none "
              "has IBV_SEND_SIGNALED; signal at least one in every %u, and poll its completion",
              qp->number, qp->attr.cap.max_send_wr, qp->attr.cap.max_send_wr);
    if (qp->object.strict)
        strict_report_stuck();
    return -ENOMEM;
}

static int check_room(const struct qp *qp)
{
    const struct send_queue *queue = &qp->sq;
    if (unlikely(qp->state < IBV_QPS_RTS))
        return refuse(EINVAL, "QP %#x is in %s, and must be moved to RTS before it can send",
                      qp->number, qp_state_name(qp->state));
    if (unlikely(queue->posted - queue->freed >= qp->attr.cap.max_send_wr))
        return refuse_for_room(qp);
    return 0;
}

/* Providers give EINVAL for any opcode that they lack. */
static COLD int refuse_opcode(const struct qp *qp, enum ibv_wr_opcode opcode)
{
    bool atomic = opcode == IBV_WR_ATOMIC_CMP_AND_SWP || opcode == IBV_WR_ATOMIC_FETCH_AND_ADD ||
                  opcode == IBV_WR_ATOMIC_WRITE;
    if (atomic && hca_require(qp->hca, FEATURE_ATOMICS))
        return -EINVAL;
    return refuse(EINVAL, "a %s QP cannot do a %s (opcode %u) on %s", qp_type_name(qp->init.type),
                  request_name((uint8_t)min_u32(opcode, OPCODE_COUNT)), opcode,
                  hca_rules(qp->hca)->name);
}

static int check_request(const struct qp *qp, const struct ibv_send_wr *wr)
{
    if (unlikely(wr->opcode >= OPCODE_COUNT || !(qp->opcodes >> wr->opcode & 1)))
        return refuse_opcode(qp, wr->opcode);
    if (unlikely(wr->opcode == IBV_WR_RDMA_READ && wr->num_sge > hca_rules(qp->hca)->read_sges))
        return refuse(EINVAL, "num_sge is %d, and on %s a READ has %d at most", wr->num_sge,
                      hca_rules(qp->hca)->name, hca_rules(qp->hca)->read_sges);
    if (unlikely(wr->send_flags & ~(unsigned)SEND_FLAGS))
        return refuse(EINVAL, "send flags %#x are unknown", wr->send_flags & ~(unsigned)SEND_FLAGS);
    if (unlikely(wr->send_flags & IBV_SEND_IP_CSUM && qp->init.type != IBV_QPT_RAW_PACKET))
        return refuse(EINVAL, "only a raw packet QP has checksum offload");
    return check_room(qp);
}

static int store_inline(const struct qp *qp, const struct ibv_send_wr *wr, struct request *request)
{
    uint32_t room = request->operation == OPERATION_ATOMIC_WRITE ? 8 : qp->attr.cap.max_inline_data;
    uint64_t length = 0;
    for (int i = 0; i < wr->num_sge; i++) {
        uint32_t part = wr->sg_list[i].length;
        if (part > 0 && length + part <= room)
            memcpy((uint8_t *)request->sges + length, (const void *)wr->sg_list[i].addr, part);
        length += part;
    }
    if (unlikely(length > room))
        return refuse(EINVAL, "%llu inline bytes are more than the max_inline_data of %u of QP %#x",
                      (unsigned long long)length, room, qp->number);
    request->length = (uint32_t)length;
    return 0;
}

static OUT_OF_LINE void store_mixed(const struct ibv_send_wr *wr, uint64_t keyless,
                                    struct request *request)
{
    uint32_t count = (uint32_t)wr->num_sge;
    uint8_t *end = (uint8_t *)&request->sges[count - (uint32_t)__builtin_popcountll(keyless)];
    uint64_t length = 0;
    for (uint32_t i = 0; i < count; i++) {
        const struct ibv_sge *sge = &wr->sg_list[i];
        length += sge->length;
        if (!(keyless >> i & 1)) {
            request->sges[request->sge_count++] = *sge;
            continue;
        }
        struct insertion *insertion = (struct insertion *)end;
        *insertion = (struct insertion){(uint16_t)i, (uint16_t)sge->length};
        memcpy(insertion->bytes, (const void *)sge->addr, sge->length);
        end += insertion_size(sge->length);
    }
    *(struct insertion *)end = (struct insertion){0};
    request->flags |= REQUEST_MIXED;
    request->length = (uint32_t)min_u64(length, UINT32_MAX);
}

static int store_list(const struct qp *qp, const struct ibv_send_wr *wr, uint64_t keyless,
                      struct request *request)
{
    /* Adapters ignore the flag on a request that brings data back. */
    if (request_fetches(request))
        request->flags &= (uint8_t)~IBV_SEND_INLINE;
    if (request->flags & IBV_SEND_INLINE)
        return store_inline(qp, wr, request);
    if (unlikely((uint32_t)wr->num_sge > qp->attr.cap.max_send_sge))
        return refuse(EINVAL, "num_sge is %d, and QP %#x was made with a max_send_sge of %u",
                      wr->num_sge, qp->number, qp->attr.cap.max_send_sge);
    if (unlikely(keyless)) {
        store_mixed(wr, keyless, request);
        return 0;
    }
    uint64_t length = 0;
    for (int i = 0; i < wr->num_sge; i++) {
        request->sges[i] = wr->sg_list[i];
        length += wr->sg_list[i].length;
    }
    request->sge_count = (uint32_t)wr->num_sge;
    request->length = (uint32_t)min_u64(length, UINT32_MAX);
    return 0;
}

static int store_datagram(struct qp *qp, const struct ibv_send_wr *wr, const struct ah *ah,
                          struct request *request)
{
    if (unlikely(!ah))
        return refuse(EINVAL, "a UD send needs an address handle");
    request->datagram.path = ah->path;
    request->datagram.qp_number = wr->wr.ud.remote_qpn & QPN_MASK;
    request->datagram.qkey = wr->wr.ud.remote_qkey;
    if (unlikely(ah->pd != qp->init.pd)) {
        cause_set("the address handle is in another protection domain than the QP");
        request_doom(qp, request, IBV_WC_LOC_QP_OP_ERR);
    }
    return 0;
}

static int store_binding(const struct ibv_send_wr *wr, const struct request_objects *objects,
                         struct request *request)
{
    const struct ibv_mw_bind_info *info = &wr->bind_mw.bind_info;
    if (!objects->mw || (!objects->mr && info->length > 0))
        return refuse(EINVAL, "a bind needs a window and a region");
    if (objects->by_verb != (objects->mw->type == IBV_MW_TYPE_1))
        return refuse(EINVAL, "a type 1 window is bound with ibv_bind_mw, and a type 2 window with "
                              "a work request");
    request->binding = (struct mw_binding){.address = info->addr,
                                           .length = info->length,
                                           .window_key = objects->mw->key.rkey,
                                           .new_key = wr->bind_mw.rkey,
                                           .region_key = objects->mr ? objects->mr->key.lkey : 0,
                                           .access = info->mw_access_flags};
    return 0;
}

static int store_tso(const struct qp *qp, const struct ibv_send_wr *wr, struct request *request)
{
    if (wr->tso.hdr_sz > qp->init.max_tso_header || wr->tso.hdr_sz == 0 || wr->tso.mss == 0)
        return refuse(EINVAL, "TSO needs an mss, and a header of 1 to %u bytes (max_tso_header)",
                      qp->init.max_tso_header);
    request->tso.header_length = wr->tso.hdr_sz;
    request->tso.mss = wr->tso.mss;
    memcpy(request_tso_header(&qp->sq, request, qp->init.max_tso_header), wr->tso.hdr,
           wr->tso.hdr_sz);
    return 0;
}

static int store_operands(struct qp *qp, const struct ibv_send_wr *wr,
                          const struct request_objects *objects, struct request *request)
{
    switch (request->operation) {
    case OPERATION_SEND:
        if (qp->init.type == IBV_QPT_UD)
            return store_datagram(qp, wr, objects->ah, request);
        return wr->opcode == IBV_WR_TSO ? store_tso(qp, wr, request) : 0;
    case OPERATION_COMPARE_SWAP:
    case OPERATION_FETCH_ADD:
        request->remote.address = wr->wr.atomic.remote_addr;
        request->remote.rkey = wr->wr.atomic.rkey;
        request->remote.compare = wr->wr.atomic.compare_add;
        request->remote.operand = request->operation == OPERATION_FETCH_ADD
                                      ? wr->wr.atomic.compare_add
                                      : wr->wr.atomic.swap;
        return 0;
    case OPERATION_COUNT:
        return wr->opcode == IBV_WR_BIND_MW ? store_binding(wr, objects, request) : 0;
    default:
        request->remote.address = wr->wr.rdma.remote_addr;
        request->remote.rkey = wr->wr.rdma.rkey;
        return 0;
    }
}

static struct request *begin_request(struct qp *qp, uint64_t wr_id, uint8_t opcode, unsigned flags)
{
    struct request *request = send_queue_at(&qp->sq, qp->sq.posted);
    request->wr_id = wr_id;
    request->opcode = opcode;
    request->operation = opcode_facts[opcode].operation;
    request->flags = (uint8_t)(flags | (qp->init.signal_all ? IBV_SEND_SIGNALED : 0));
    request->status = IBV_WC_SUCCESS;
    request->length = request->sge_count = 0;
    request->first_psn = UNNUMBERED;
    return request;
}

static inline void enqueue(struct qp *qp, const struct ah *ah)
{
    if (unlikely(qp->object.strict))
        strict_post(qp, ah);
    qp->sq.posted++;
}

int qp_post_send(struct qp *qp, const struct ibv_send_wr *wr, const struct request_objects *objects)
{
    int error = check_request(qp, wr);
    if (unlikely(error))
        return error;
    struct request *request = begin_request(qp, wr->wr_id, (uint8_t)wr->opcode, wr->send_flags);
    request->immediate = wr->invalidate_rkey;
    request->srq_number = wr->qp_type.xrc.remote_srqn;
    if (request->operation != OPERATION_COUNT)
        error = store_list(qp, wr, objects->keyless, request);
    if (!error)
        error = store_operands(qp, wr, objects, request);
    if (unlikely(qp->init.type == QPT_DC_INITIATOR) && !error)
        error = dc_store_address(qp, objects, request);
    if (unlikely(error))
        return error;
    if (unlikely(qp->hca->faults)) {
        if (hca_takes_posts(qp->hca) && (error = fault_try_send(qp, wr)))
            return error;
        fault_try_request(qp, request);
    }
    enqueue(qp, objects->ah);
    return 0;
}

int qp_post_failure(struct qp *qp, uint64_t wr_id, uint8_t opcode, enum ibv_wc_status status)
{
    int error = check_room(qp);
    if (error)
        return error;
    struct request *request = begin_request(qp, wr_id, IBV_WR_SEND, 0);
    request_doom(qp, request, status);
    enqueue(qp, NULL);
    request->opcode = opcode;
    return 0;
}

int qp_post_empty(struct qp *qp, uint64_t wr_id, unsigned flags)
{
    int error = check_room(qp);
    if (error)
        return error;
    begin_request(qp, wr_id, OPCODE_EMPTY, flags);
    enqueue(qp, NULL);
    return 0;
}

int qp_post_key_change(struct qp *qp, uint64_t wr_id, unsigned flags,
                       const struct key_change *change)
{
    invariant(key_change_size(change) <= qp->attr.cap.max_inline_data);
    int error = check_room(qp);
    if (error)
        return error;
    memcpy(begin_request(qp, wr_id, OPCODE_CHANGE_KEY, flags)->sges, change,
           key_change_size(change));
    enqueue(qp, NULL);
    return 0;
}

void request_doom(struct qp *qp, struct request *request, enum ibv_wc_status status)
{
    /* Only the first such request is ever reported: the rest are flushed. */
    uint32_t index = qp->sq.done;
    while (send_queue_at(&qp->sq, index) != request && !send_queue_at(&qp->sq, index)->status)
        index++;
    if (send_queue_at(&qp->sq, index) == request)
        qp_keep_cause(&qp->failure);
    request->status = (uint8_t)status;
}

void qp_unpost_sends(struct qp *qp, uint32_t count)
{
    qp->sq.posted -= count;
}
