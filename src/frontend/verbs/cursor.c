#include "frontend/verbs/cursor.h"

#include <time.h>

static struct user_cq *user_cq(struct ibv_cq_ex *extended)
{
    return container_of(extended, struct user_cq, extended);
}

static HOT OUT_OF_LINE int advance(struct user_cq *cq, const char *function)
{
    int saved_errno = errno;
    struct engine *engine = seat_lock(&cq->core->seat);
    int result =
        cursor_end_poll(engine, function, cq_poll_entry(cq->core, &cq->current), saved_errno);
    if (result <= 0)
        return result == 0 ? ENOENT : -result;
    cq->extended.wr_id = cq->current.wc.wr_id;
    cq->extended.status = cq->current.wc.status;
    return 0;
}

static int start_poll(struct ibv_cq_ex *extended, struct ibv_poll_cq_attr *attr)
{
    struct user_cq *cq = user_cq(extended);
    if (unlikely(attr && attr->comp_mask))
        return verbs_fail("ibv_start_poll",
                          refuse(EINVAL, "comp_mask is %#x and must be 0", attr->comp_mask));
    batch_lock(&cq->polling, "ibv_start_poll", "ibv_end_poll");
    int status = advance(cq, "ibv_start_poll");
    if (status)
        lock_release(&cq->polling);
    return status;
}

static int next_poll(struct ibv_cq_ex *extended)
{
    return advance(user_cq(extended), "ibv_next_poll");
}

static void end_poll(struct ibv_cq_ex *extended)
{
    lock_release(&user_cq(extended)->polling);
}

#define READER(type, name, field)                                                                  \
    static type name(struct ibv_cq_ex *extended)                                                   \
    {                                                                                              \
        return user_cq(extended)->current.field;                                                   \
    }

READER(enum ibv_wc_opcode, read_opcode, wc.opcode)
READER(uint32_t, read_vendor_err, wc.vendor_err)
READER(uint32_t, read_byte_len, wc.byte_len)
READER(__be32, read_imm_data, wc.imm_data)
READER(uint32_t, read_qp_num, wc.qp_num)
READER(uint32_t, read_src_qp, wc.src_qp)
READER(unsigned, read_wc_flags, wc.wc_flags)
READER(uint32_t, read_slid, wc.slid)
READER(uint8_t, read_sl, wc.sl)
READER(uint8_t, read_dlid_path_bits, wc.dlid_path_bits)
READER(uint64_t, read_completion_ts, timestamp)
READER(uint32_t, read_flow_tag, flow_tag)

static uint64_t read_completion_wallclock_ns(struct ibv_cq_ex *extended)
{
    struct user_cq *cq = user_cq(extended);
    struct timespec now;
    uint64_t age = hca_now(cq->hca) - cq->current.timestamp;
    clock_gettime(CLOCK_REALTIME, &now);
    return now.tv_sec * SECOND + now.tv_nsec - age;
}

void cursor_install(struct ibv_cq_ex *cq)
{
    lock_init_for_batch(&user_cq(cq)->polling);
    cq->start_poll = start_poll;
    cq->next_poll = next_poll;
    cq->end_poll = end_poll;
    cq->read_opcode = read_opcode;
    cq->read_vendor_err = read_vendor_err;
    cq->read_byte_len = read_byte_len;
    cq->read_imm_data = read_imm_data;
    cq->read_qp_num = read_qp_num;
    cq->read_src_qp = read_src_qp;
    cq->read_wc_flags = read_wc_flags;
    cq->read_slid = read_slid;
    cq->read_sl = read_sl;
    cq->read_dlid_path_bits = read_dlid_path_bits;
    cq->read_completion_ts = read_completion_ts;
    cq->read_flow_tag = read_flow_tag;
    cq->read_completion_wallclock_ns = read_completion_wallclock_ns;
}
