#include "frontend/uverbs/qedr/format.h"

#include <errno.h>

#define HEADER_ELEMENTS (sizeof(struct qedr_send) / QEDR_ELEMENT)
#define KEY_MASK        ((1U << QEDR_COUNT_SHIFT) - 1)

uint32_t qedr_send_elements(const uint8_t first[QEDR_ELEMENT])
{
    return max_u32(first[offsetof(struct qedr_send, elements)], 1);
}

uint32_t qedr_receive_elements(const uint8_t first[QEDR_ELEMENT], bool shared)
{
    if (shared)
        return 1U + first[offsetof(struct qedr_shared_receive, count)];
    struct qedr_scatter scatter;
    memcpy(&scatter, first, sizeof(scatter));
    return max_u32(le32toh(scatter.lkey) >> QEDR_COUNT_SHIFT, 1);
}

/* Each word of 8 bytes is reversed on a little-endian host. */
static int parse_inline(const uint8_t *bytes, uint32_t elements, uint32_t length,
                        struct send_work *work)
{
    if (align_up(length, QEDR_ELEMENT) != (uint64_t)elements * QEDR_ELEMENT)
        return refuse(EINVAL, "the request counts %u bytes inline, and has %u", length,
                      elements * QEDR_ELEMENT);
    for (uint32_t offset = 0; offset < length; offset += sizeof(uint64_t)) {
        uint64_t word;
        memcpy(&word, bytes + offset, sizeof(word));
        word = be64toh(word);
        memcpy(work->data + offset, &word, sizeof(word));
    }
    send_work_use_data(work, length);
    return 0;
}

static int check_list(uint32_t count)
{
    if (count <= QEDR_MAX_SGE)
        return 0;
    return refuse(EINVAL, "the request has %u entries, and the adapter takes %u", count,
                  QEDR_MAX_SGE);
}

static int parse_gather(const uint8_t *bytes, uint32_t count, struct send_work *work)
{
    if (check_list(count))
        return -EINVAL;
    for (size_t i = 0; i < count; i++) {
        struct qedr_gather entry;
        memcpy(&entry, bytes + i * sizeof(entry), sizeof(entry));
        work->sges[i] = (struct ibv_sge){.addr = (uint64_t)le32toh(entry.address_high) << 32 |
                                                 le32toh(entry.address_low),
                                         .length = le32toh(entry.length),
                                         .lkey = le32toh(entry.lkey)};
    }
    work->wr.num_sge = (int)count;
    return 0;
}

static int parse_atomic(const struct qedr_send *header, const uint8_t *bytes, uint32_t elements,
                        struct send_work *work)
{
    if (elements == 0)
        return refuse(EINVAL, "the atomic request has no operands");
    struct qedr_operands operands;
    memcpy(&operands, bytes, sizeof(operands));
    bool adds = header->opcode == QEDR_FETCH_ADD;
    work->wr.wr.atomic.remote_addr = le64toh(header->remote_address);
    work->wr.wr.atomic.rkey = le32toh(header->rkey);
    work->wr.wr.atomic.compare_add = le64toh(adds ? operands.swap_or_add : operands.compare);
    work->wr.wr.atomic.swap = adds ? 0 : le64toh(operands.swap_or_add);
    return parse_gather(bytes + sizeof(operands), elements - 1, work);
}

int qedr_parse_send(const uint8_t *bytes, uint32_t elements, uint32_t index, struct send_work *work)
{
    static const enum ibv_wr_opcode opcodes[QEDR_OPCODES] = {
        [QEDR_SEND] = IBV_WR_SEND,
        [QEDR_SEND_WITH_IMMEDIATE] = IBV_WR_SEND_WITH_IMM,
        [QEDR_SEND_WITH_INVALIDATE] = IBV_WR_SEND_WITH_INV,
        [QEDR_WRITE] = IBV_WR_RDMA_WRITE,
        [QEDR_WRITE_WITH_IMMEDIATE] = IBV_WR_RDMA_WRITE_WITH_IMM,
        [QEDR_READ] = IBV_WR_RDMA_READ,
        [QEDR_COMPARE_SWAP] = IBV_WR_ATOMIC_CMP_AND_SWP,
        [QEDR_FETCH_ADD] = IBV_WR_ATOMIC_FETCH_AND_ADD,
    };
    send_work_init(work, index);
    if (elements < HEADER_ELEMENTS || elements > QEDR_SEND_ELEMENTS)
        return refuse(EINVAL, "the request has %u elements, which is not from %zu to %u", elements,
                      HEADER_ELEMENTS, QEDR_SEND_ELEMENTS);
    struct qedr_send header;
    memcpy(&header, bytes, sizeof(header));
    if (header.opcode >= QEDR_OPCODES)
        return refuse(EINVAL, "the request has the opcode %#x, which the adapter lacks",
                      header.opcode);

    struct ibv_send_wr *wr = &work->wr;
    wr->opcode = opcodes[header.opcode];
    wr->send_flags = (header.flags & QEDR_SIGNALED ? IBV_SEND_SIGNALED : 0) |
                     (header.flags & QEDR_FENCE ? IBV_SEND_FENCE : 0) |
                     (header.flags & QEDR_SOLICITED ? IBV_SEND_SOLICITED : 0);
    wr->qp_type.xrc.remote_srqn = le32toh(header.srq_number);
    if (header.opcode == QEDR_SEND_WITH_INVALIDATE)
        wr->invalidate_rkey = le32toh(header.immediate);
    else
        wr->imm_data = htobe32(le32toh(header.immediate));

    bytes += sizeof(header);
    elements -= (uint32_t)HEADER_ELEMENTS;
    if (header.opcode >= QEDR_COMPARE_SWAP)
        return parse_atomic(&header, bytes, elements, work);
    wr->wr.rdma.remote_addr = le64toh(header.remote_address);
    wr->wr.rdma.rkey = le32toh(header.rkey);
    if (header.flags & QEDR_INLINE && header.opcode != QEDR_READ)
        return parse_inline(bytes, elements, le32toh(header.length), work);
    return parse_gather(bytes, elements, work);
}

static int parse_scatter(const uint8_t *bytes, uint32_t count, struct receive_work *work)
{
    if (check_list(count))
        return -EINVAL;
    for (size_t i = 0; i < count; i++) {
        struct qedr_scatter entry;
        memcpy(&entry, bytes + i * sizeof(entry), sizeof(entry));
        work->sges[i] =
            (struct ibv_sge){le64toh(entry.address), le32toh(entry.length), le32toh(entry.lkey)};
    }
    work->wr.num_sge = (int)count;
    return 0;
}

int qedr_parse_receive(const uint8_t *bytes, uint32_t elements, uint32_t index,
                       struct receive_work *work)
{
    work->wr.wr_id = index;
    if (parse_scatter(bytes, elements, work))
        return -EINVAL;
    struct ibv_sge *first = &work->sges[0];
    first->lkey &= KEY_MASK;
    /* A receive has at least one element, so a blank one stands for an empty list. */
    if (elements == 1 && first->length == 0 && first->lkey == 0)
        work->wr.num_sge = 0;
    return 0;
}

int qedr_parse_shared_receive(const uint8_t *bytes, uint32_t elements, struct receive_work *work)
{
    struct qedr_shared_receive header;
    memcpy(&header, bytes, sizeof(header));
    work->wr.wr_id = le64toh(header.wr_id);
    return parse_scatter(bytes + sizeof(header), elements - 1, work);
}

/* By the adapter's numbers for them. */
static const enum ibv_wc_status send_statuses[] = {
    IBV_WC_SUCCESS,      IBV_WC_BAD_RESP_ERR,      IBV_WC_LOC_LEN_ERR,     IBV_WC_LOC_QP_OP_ERR,
    IBV_WC_LOC_PROT_ERR, IBV_WC_MW_BIND_ERR,       IBV_WC_REM_INV_REQ_ERR, IBV_WC_REM_ACCESS_ERR,
    IBV_WC_REM_OP_ERR,   IBV_WC_RNR_RETRY_EXC_ERR, IBV_WC_RETRY_EXC_ERR,   IBV_WC_WR_FLUSH_ERR};
static const enum ibv_wc_status receive_statuses[] = {
    IBV_WC_SUCCESS,      IBV_WC_LOC_ACCESS_ERR, IBV_WC_LOC_LEN_ERR,     IBV_WC_LOC_QP_OP_ERR,
    IBV_WC_LOC_PROT_ERR, IBV_WC_MW_BIND_ERR,    IBV_WC_REM_INV_REQ_ERR, IBV_WC_WR_FLUSH_ERR};

/* `count` if there is no number for it. */
static uint8_t number_of(enum ibv_wc_status status, const enum ibv_wc_status *statuses,
                         size_t count)
{
    uint8_t number = 0;
    while (number < count && statuses[number] != status)
        number++;
    return number;
}

/* The provider takes a send's unknown status for a general error, but a receive's for success. */
static uint8_t receive_status(enum ibv_wc_status status)
{
    size_t count = ARRAY_SIZE(receive_statuses);
    uint8_t number = number_of(status, receive_statuses, count);
    return number < count ? number : number_of(IBV_WC_LOC_QP_OP_ERR, receive_statuses, count);
}

void qedr_format_completion(struct qedr_completion *entry, const struct cqe *cqe,
                            enum qedr_completion_type type, uint64_t qp)
{
    const struct ibv_wc *wc = &cqe->wc;
    uint16_t done = htole16((uint16_t)(wc->wr_id + 1));
    *entry = (struct qedr_completion){
        .wr_id = 0, .qp = htole64(qp), .flags = (uint8_t)(type << QEDR_TYPE_SHIFT)};
    if (type == QEDR_OF_SEND) {
        entry->sends_done = done;
        entry->status = number_of(wc->status, send_statuses, ARRAY_SIZE(send_statuses));
        return;
    }
    if (type == QEDR_OF_RECEIVE) {
        entry->receives_done = done;
    } else {
        entry->wr_id = htole64(wc->wr_id);
        entry->srq_number = htole16((uint16_t)cqe->srq_number);
    }
    entry->status = receive_status(wc->status);
    entry->length = htole32(wc->byte_len);
    if (wc->wc_flags & IBV_WC_WITH_IMM) {
        entry->immediate = htole32(be32toh(wc->imm_data));
        entry->flags |= QEDR_HAS_IMMEDIATE;
    } else if (wc->wc_flags & IBV_WC_WITH_INV) {
        entry->immediate = htole32(wc->invalidated_rkey);
        entry->flags |= QEDR_INVALIDATED;
    }
    if (wc->opcode == IBV_WC_RECV_RDMA_WITH_IMM)
        entry->flags |= QEDR_BY_WRITE;
}
