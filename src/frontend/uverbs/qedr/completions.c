/* An entry of a completion ring is new if its toggle bit is that of the lap, and 1 on the first. */
#include <errno.h>

#include "frontend/uverbs/qedr/qedr.h"

#define ENTRY_SIZE sizeof(struct qedr_completion)
#define LAST_WORD  (ENTRY_SIZE - sizeof(uint32_t))

static struct qedr_cq *own(struct uverbs_cq *cq)
{
    return container_of(cq, struct qedr_cq, base);
}

static void release(struct uverbs_object *object)
{
    qedr_return_doorbells(object->file,
                          container_of(object, struct qedr_cq, base.object)->doorbells);
}

int qedr_map_cq(struct uverbs_cq *base, uint32_t *capacity, const struct driver_data *data)
{
    struct qedr_cq *cq = own(base);
    const struct uverbs_file *file = base->object.file;
    uint32_t limit = file_hca(file)->settings.limits.max_cqe;
    struct qedr_create_cq_ureq request;
    if (driver_request(data, &request, sizeof(request)))
        return -EINVAL;
    if (*capacity > limit)
        return refuse(EINVAL, "a CQ holds from 1 to %u entries, not %u", limit, *capacity);
    /* One entry always stays free. */
    int error = qedr_map(&base->object, &base->ring, (struct extent){request.addr, request.len},
                         *capacity + 1, ENTRY_SIZE, ENTRY_SIZE, (struct extent){0});
    if (error)
        return error;
    if (!(cq->doorbells = qedr_take_doorbells(&base->object)))
        return -ENOMEM;
    base->object.release = release;
    cq->toggle = QEDR_TOGGLE;
    *capacity = base->ring.count - 1;
    *(struct qedr_create_cq_uresp *)data->response =
        (struct qedr_create_cq_uresp){.db_offset = qedr_offset_of(file, cq->doorbells)};
    return 0;
}

/* The doorbell counts only while it lies between its last value and what has been written. */
uint32_t qedr_unread(struct uverbs_cq *base)
{
    struct qedr_cq *cq = own(base);
    uint32_t rung =
        le32toh(atomic_load_explicit(&cq->doorbells->cq.consumed, memory_order_acquire));
    if (rung - cq->consumed <= base->ring.position - cq->consumed)
        cq->consumed = rung;
    return base->ring.position - cq->consumed;
}

/* The last word has the toggle bit, and pairs with the barrier after the provider's check of it. */
static void store(const struct work_ring *ring, uint32_t place, struct qedr_completion entry,
                  uint8_t toggle)
{
    uint32_t word;
    entry.flags = (uint8_t)((entry.flags & ~QEDR_TOGGLE) | toggle);
    memcpy(&word, (const uint8_t *)&entry + LAST_WORD, sizeof(word));
    area_write(&ring->entries, place * ENTRY_SIZE, &entry, LAST_WORD);
    area_store(&ring->entries, place * ENTRY_SIZE + LAST_WORD, word);
}

static void append(struct qedr_cq *cq, const struct qedr_completion *entry)
{
    struct work_ring *ring = &cq->base.ring;
    store(ring, ring->link, *entry, cq->toggle);
    ring->position++;
    if (++ring->link == ring->count) {
        ring->link = 0;
        cq->toggle ^= QEDR_TOGGLE;
    }
}

static void append_for(struct qedr_cq *cq, const struct cqe *cqe, enum qedr_completion_type type,
                       uint64_t qp)
{
    struct qedr_completion entry;
    qedr_format_completion(&entry, cqe, type, qp);
    append(cq, &entry);
}

/* The provider reports every send that a flush stands for, so those that had succeeded unsignalled
 * get an entry before it, which the program never sees. */
static void complete_send(struct qedr_cq *cq, struct qedr_qp *qp, const struct cqe *cqe,
                          uint32_t room)
{
    uint16_t index = (uint16_t)cqe->wc.wr_id;
    if (cqe->wc.status == IBV_WC_WR_FLUSH_ERR && index != qp->sends_reported && room > 1)
        append_for(cq, &(struct cqe){.wc.wr_id = index - 1U}, QEDR_OF_SEND, qp->pointer);
    qp->sends_reported = index + 1;
    append_for(cq, cqe, QEDR_OF_SEND, qp->pointer);
}

bool qedr_complete(struct uverbs_cq *base, const struct cqe *cqe)
{
    struct qedr_cq *cq = own(base);
    uint32_t room = base->ring.count - 1 - qedr_unread(base);
    if (room == 0)
        return false;
    const struct qp *core = qp_find(file_hca(base->object.file), cqe->wc.qp_num);
    struct qedr_qp *qp = core ? core->object.owner : NULL;
    if (!qp)
        append_for(cq, cqe, QEDR_OF_XRC_SRQ, cqe->wc.qp_num);
    else if (cqe->is_send)
        complete_send(cq, qp, cqe, room);
    else
        append_for(cq, cqe, core->init.srq ? QEDR_OF_SRQ : QEDR_OF_RECEIVE, qp->pointer);
    return true;
}

/* Makes the last `count` entries unwritten as far as we are concerned. */
static void step_back(struct qedr_cq *cq, uint32_t count)
{
    struct work_ring *ring = &cq->base.ring;
    ring->position -= count;
    if (count > ring->link) {
        ring->link += ring->count;
        cq->toggle ^= QEDR_TOGGLE;
    }
    ring->link -= count;
}

static bool belongs(const struct qedr_completion *entry, uint32_t types, uint64_t owner)
{
    enum qedr_completion_type type = qedr_type_of(entry);
    return types >> type & 1 &&
           owner == (type == QEDR_OF_XRC_SRQ ? le16toh(entry->srq_number) : le64toh(entry->qp));
}

/* Polls take the adapter's lock, so nobody is reading the entries that move. */
void qedr_purge(struct qedr_cq *cq, uint32_t types, uint64_t owner)
{
    if (!cq)
        return;
    const struct work_ring *ring = &cq->base.ring;
    uint32_t unread = qedr_unread(&cq->base), removed = 0;
    step_back(cq, unread);
    for (uint32_t i = 0, place = ring->link; i < unread; i++, place = (place + 1) % ring->count) {
        uint8_t scratch[ENTRY_SIZE];
        struct qedr_completion entry;
        memcpy(&entry, area_view(&ring->entries, place * ENTRY_SIZE, ENTRY_SIZE, scratch),
               ENTRY_SIZE);
        if (belongs(&entry, types, owner))
            removed++;
        else
            append(cq, &entry);
    }
    /* The places that are left over must look as they did on the last lap. */
    for (uint32_t place = ring->link; place < ring->link + removed; place++)
        store(ring, place % ring->count, (struct qedr_completion){0},
              place < ring->count ? cq->toggle ^ QEDR_TOGGLE : cq->toggle);
}
