#include "frontend/verbs/batch.h"

#include <stdlib.h>

#include "frontend/verbs/post.h"

/* Grows to the largest batch so far and stays so, which keeps allocation off the usual path. */
struct arena {
    char *bytes;
    size_t used, size; /* Both are whole words, so that padding never passes the end. */
};

/* The arenas move as they grow, so a draft knows its list and its header by their offsets. */
struct draft {
    struct ibv_send_wr wr;
    size_t list, header;
    size_t inline_length;
};

/* All under `lock`, which is held from ibv_wr_start until the batch is completed or aborted. */
struct batch {
    struct lock lock;
    struct arena drafts, data;
    struct draft *current;
    struct draft spare; /* Takes what is written when no request is begun, or none could be. */
    bool exhausted;
};

static struct batch *batch_of(struct ibv_qp_ex *qp)
{
    return container_of(qp, struct user_qp, extended)->batch;
}

COLD static bool arena_grow(struct arena *arena, size_t length)
{
    size_t size = align_up(2 * (arena->used + length) + 1, sizeof(uint64_t));
    char *bytes = length <= UINT32_MAX ? realloc(arena->bytes, size) : NULL;
    if (!bytes)
        return false;
    arena->bytes = bytes;
    arena->size = size;
    return true;
}

/* Returns NULL, and spoils the batch, if there is no memory. */
static void *reserve(struct batch *batch, struct arena *arena, size_t length)
{
    if (unlikely(length >= arena->size - arena->used) && !arena_grow(arena, length)) {
        batch->exhausted = true;
        return NULL;
    }
    void *place = arena->bytes + arena->used;
    arena->used += align_up(length, sizeof(uint64_t));
    return place;
}

/* Returns the offset of the copy. */
static size_t keep(struct batch *batch, const void *source, size_t length)
{
    size_t offset = batch->data.used;
    void *place = reserve(batch, &batch->data, length);
    if (place && length > 0)
        memcpy(place, source, length);
    return offset;
}

static struct ibv_send_wr *begin(struct ibv_qp_ex *qp, enum ibv_wr_opcode opcode)
{
    struct batch *batch = batch_of(qp);
    struct draft *draft = reserve(batch, &batch->drafts, sizeof(*draft));
    batch->current = draft ? draft : &batch->spare;
    *batch->current = (struct draft){
        .wr = {.wr_id = qp->wr_id, .opcode = opcode, .send_flags = qp->wr_flags & ~IBV_SEND_INLINE},
    };
    return &batch->current->wr;
}

static struct ibv_send_wr *begin_rdma(struct ibv_qp_ex *qp, enum ibv_wr_opcode opcode,
                                      uint32_t rkey, uint64_t address)
{
    struct ibv_send_wr *wr = begin(qp, opcode);
    wr->wr.rdma.rkey = rkey;
    wr->wr.rdma.remote_addr = address;
    return wr;
}

static void begin_atomic(struct ibv_qp_ex *qp, enum ibv_wr_opcode opcode, uint32_t rkey,
                         uint64_t address, uint64_t compare_add, uint64_t swap)
{
    struct ibv_send_wr *wr = begin(qp, opcode);
    wr->wr.atomic.rkey = rkey;
    wr->wr.atomic.remote_addr = address;
    wr->wr.atomic.compare_add = compare_add;
    wr->wr.atomic.swap = swap;
}

static void wr_set_sge_list(struct ibv_qp_ex *qp, size_t count, const struct ibv_sge *sges)
{
    struct batch *batch = batch_of(qp);
    batch->current->list = keep(batch, sges, count * sizeof(*sges));
    batch->current->wr.num_sge = (int)count;
}

static void wr_set_sge(struct ibv_qp_ex *qp, uint32_t lkey, uint64_t address, uint32_t length)
{
    wr_set_sge_list(qp, 1, &(struct ibv_sge){.addr = address, .length = length, .lkey = lkey});
}

static void wr_set_inline_data_list(struct ibv_qp_ex *qp, size_t count,
                                    const struct ibv_data_buf *buffers)
{
    struct batch *batch = batch_of(qp);
    struct draft *draft = batch->current;
    draft->wr.send_flags |= IBV_SEND_INLINE;
    draft->list = batch->data.used;
    draft->inline_length = 0;
    for (size_t i = 0; i < count; i++)
        draft->inline_length += buffers[i].length;

    char *place = reserve(batch, &batch->data, draft->inline_length);
    for (size_t i = 0; place && i < count; i++) {
        if (buffers[i].length > 0)
            place = mempcpy(place, buffers[i].addr, buffers[i].length);
    }
}

static void wr_set_inline_data(struct ibv_qp_ex *qp, void *address, size_t length)
{
    wr_set_inline_data_list(qp, 1, &(struct ibv_data_buf){address, length});
}

static void wr_set_ud_addr(struct ibv_qp_ex *qp, struct ibv_ah *ah, uint32_t number, uint32_t qkey)
{
    struct ibv_send_wr *wr = &batch_of(qp)->current->wr;
    wr->wr.ud.ah = ah;
    wr->wr.ud.remote_qpn = number;
    wr->wr.ud.remote_qkey = qkey;
}

static void wr_set_xrc_srqn(struct ibv_qp_ex *qp, uint32_t number)
{
    batch_of(qp)->current->wr.qp_type.xrc.remote_srqn = number;
}

static void wr_send(struct ibv_qp_ex *qp)
{
    begin(qp, IBV_WR_SEND);
}

static void wr_send_imm(struct ibv_qp_ex *qp, __be32 immediate)
{
    begin(qp, IBV_WR_SEND_WITH_IMM)->imm_data = immediate;
}

static void wr_send_inv(struct ibv_qp_ex *qp, uint32_t rkey)
{
    begin(qp, IBV_WR_SEND_WITH_INV)->invalidate_rkey = rkey;
}

static void wr_send_tso(struct ibv_qp_ex *qp, void *header, uint16_t length, uint16_t mss)
{
    struct ibv_send_wr *wr = begin(qp, IBV_WR_TSO);
    wr->tso.hdr_sz = length;
    wr->tso.mss = mss;
    batch_of(qp)->current->header = keep(batch_of(qp), header, length);
}

static void wr_rdma_read(struct ibv_qp_ex *qp, uint32_t rkey, uint64_t address)
{
    begin_rdma(qp, IBV_WR_RDMA_READ, rkey, address);
}

static void wr_rdma_write(struct ibv_qp_ex *qp, uint32_t rkey, uint64_t address)
{
    begin_rdma(qp, IBV_WR_RDMA_WRITE, rkey, address);
}

static void wr_rdma_write_imm(struct ibv_qp_ex *qp, uint32_t rkey, uint64_t address,
                              __be32 immediate)
{
    begin_rdma(qp, IBV_WR_RDMA_WRITE_WITH_IMM, rkey, address)->imm_data = immediate;
}

static void wr_atomic_write(struct ibv_qp_ex *qp, uint32_t rkey, uint64_t address,
                            const void *value)
{
    begin_rdma(qp, IBV_WR_ATOMIC_WRITE, rkey, address);
    wr_set_inline_data(qp, (void *)value, sizeof(uint64_t));
}

static void wr_atomic_cmp_swp(struct ibv_qp_ex *qp, uint32_t rkey, uint64_t address,
                              uint64_t compare, uint64_t swap)
{
    begin_atomic(qp, IBV_WR_ATOMIC_CMP_AND_SWP, rkey, address, compare, swap);
}

static void wr_atomic_fetch_add(struct ibv_qp_ex *qp, uint32_t rkey, uint64_t address, uint64_t add)
{
    begin_atomic(qp, IBV_WR_ATOMIC_FETCH_AND_ADD, rkey, address, add, 0);
}

static void wr_bind_mw(struct ibv_qp_ex *qp, struct ibv_mw *mw, uint32_t rkey,
                       const struct ibv_mw_bind_info *info)
{
    struct ibv_send_wr *wr = begin(qp, IBV_WR_BIND_MW);
    wr->bind_mw.mw = mw;
    wr->bind_mw.rkey = rkey;
    wr->bind_mw.bind_info = *info;
}

static void wr_local_inv(struct ibv_qp_ex *qp, uint32_t rkey)
{
    begin(qp, IBV_WR_LOCAL_INV)->invalidate_rkey = rkey;
}

static void wr_start(struct ibv_qp_ex *qp)
{
    struct batch *batch = batch_of(qp);
    batch_lock(&batch->lock, "ibv_wr_start", "ibv_wr_complete or ibv_wr_abort");
    batch->drafts.used = batch->data.used = 0;
    batch->current = &batch->spare;
    batch->exhausted = false;
}

static void wr_abort(struct ibv_qp_ex *qp)
{
    lock_release(&batch_of(qp)->lock);
}

static int post_draft(struct qp *qp, struct draft *draft, char *data)
{
    struct ibv_send_wr *wr = &draft->wr;
    struct ibv_sge whole;
    if (wr->send_flags & IBV_SEND_INLINE) {
        whole =
            (struct ibv_sge){(uintptr_t)(data + draft->list), (uint32_t)draft->inline_length, 0};
        wr->sg_list = &whole;
        wr->num_sge = 1;
    } else if (wr->num_sge) {
        wr->sg_list = (struct ibv_sge *)(data + draft->list);
    }
    if (unlikely(wr->opcode == IBV_WR_TSO))
        wr->tso.hdr = data + draft->header;
    int error = post_one(qp, wr);
    wr->sg_list = NULL;
    return error;
}

static int post_drafts(struct qp *qp, struct batch *batch)
{
    struct draft *drafts = (struct draft *)batch->drafts.bytes;
    if (unlikely(batch->exhausted))
        return refuse(ENOMEM, "the process has no memory for the requests");
    for (uint32_t i = 0; i < batch->drafts.used / sizeof(*drafts); i++) {
        int error = post_draft(qp, &drafts[i], batch->data.bytes);
        if (unlikely(error)) {
            qp_unpost_sends(qp, i);
            return error;
        }
    }
    qp_progress(qp);
    return 0;
}

static HOT int wr_complete(struct ibv_qp_ex *extended)
{
    struct user_qp *qp = container_of(extended, struct user_qp, extended);
    if (unlikely(!wrapper_core(qp, qp->core))) {
        lock_release(&qp->batch->lock);
        return EINVAL;
    }
    int saved_errno = errno;
    engine_lock(qp->core->engine);
    int error = post_drafts(qp->core, qp->batch);
    engine_note_call(qp->core->engine);
    engine_unlock(qp->core->engine);
    lock_release(&qp->batch->lock);
    errno = saved_errno;
    return end_with_errno("ibv_wr_complete", error);
}

int batch_create(struct user_qp *qp)
{
    struct ibv_qp_ex *extended = &qp->extended;
    qp->batch = calloc(1, sizeof(*qp->batch));
    if (!qp->batch)
        return refuse(ENOMEM, "the process is out of memory");
    lock_init_for_batch(&qp->batch->lock);
    qp->batch->current = &qp->batch->spare;
    extended->wr_start = wr_start;
    extended->wr_complete = wr_complete;
    extended->wr_abort = wr_abort;
    extended->wr_send = wr_send;
    extended->wr_send_imm = wr_send_imm;
    extended->wr_send_inv = wr_send_inv;
    extended->wr_send_tso = wr_send_tso;
    extended->wr_rdma_read = wr_rdma_read;
    extended->wr_rdma_write = wr_rdma_write;
    extended->wr_rdma_write_imm = wr_rdma_write_imm;
    extended->wr_atomic_write = wr_atomic_write;
    extended->wr_atomic_cmp_swp = wr_atomic_cmp_swp;
    extended->wr_atomic_fetch_add = wr_atomic_fetch_add;
    extended->wr_bind_mw = wr_bind_mw;
    extended->wr_local_inv = wr_local_inv;
    extended->wr_set_sge = wr_set_sge;
    extended->wr_set_sge_list = wr_set_sge_list;
    extended->wr_set_inline_data = wr_set_inline_data;
    extended->wr_set_inline_data_list = wr_set_inline_data_list;
    extended->wr_set_ud_addr = wr_set_ud_addr;
    extended->wr_set_xrc_srqn = wr_set_xrc_srqn;
    return 0;
}

void batch_free(struct user_qp *qp)
{
    if (!qp->batch)
        return;
    free(qp->batch->drafts.bytes);
    free(qp->batch->data.bytes);
    free(qp->batch);
}
