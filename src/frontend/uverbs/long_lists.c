/* A region's iova is its request's place in the send queue, and its owner the next region. */
#include "frontend/uverbs/long_lists.h"

#include <errno.h>

_Static_assert(WORK_MAX_SGE <= MAX_KEY_PIECES, "one region takes any tail");

int long_list_fold(struct uverbs_qp *owner, struct send_work *work)
{
    struct qp *qp = core_qp(owner);
    uint32_t count = (uint32_t)work->wr.num_sge;
    uint32_t room = min_u32(qp->attr.cap.max_send_sge, MAX_SGE);
    if (room == 0 || count > max_u32(owner->granted.max_send_sge, qp->attr.cap.max_send_sge))
        return 0;
    uint32_t kept = room - 1;
    if (work->keyless >> kept)
        return refuse(EINVAL, "inline data follows the first %u of a request's %u entries", kept,
                      count);
    struct mr *mr;
    int error = indirect_create(qp->init.pd, count - kept, INDIRECT_INTERNAL, &mr);
    if (error)
        return error;

    struct key_change *change = &work->change;
    *change = (struct key_change){.key = mr->key.lkey,
                                  .access = IBV_ACCESS_LOCAL_WRITE,
                                  .access_mask = IBV_ACCESS_LOCAL_WRITE,
                                  .sets_iova = true,
                                  .sets_length = true,
                                  .iova = qp->sq.posted,
                                  .layout.repeats = 1};
    for (const struct ibv_sge *sge = &work->sges[kept]; sge < &work->sges[count]; sge++) {
        change->layout.pieces[change->layout.count++] =
            (struct key_piece){.address = sge->addr, .lkey = sge->lkey, .length = sge->length};
        change->length += sge->length;
    }
    indirect_change(qp->init.pd, change);
    work->sges[kept] =
        (struct ibv_sge){change->iova, (uint32_t)min_u64(change->length, UINT32_MAX), mr->key.lkey};
    work->wr.num_sge = (int)room;

    if (owner->oldest_tail)
        owner->newest_tail->object.owner = mr;
    else
        owner->oldest_tail = mr;
    owner->newest_tail = mr;
    return 0;
}

void long_lists_release(struct uverbs_qp *qp, bool all)
{
    for (struct mr *mr; (mr = qp->oldest_tail);) {
        if (!all && (int32_t)((uint32_t)mr->key.iova - core_qp(qp)->sq.done) >= 0)
            return;
        qp->oldest_tail = mr->object.owner;
        mr_deregister(mr);
    }
}
