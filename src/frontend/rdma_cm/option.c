/* rdma_set_option */
#include "frontend/rdma_cm/id.h"

#include <string.h>

#define MAX_ACK_TIMEOUT 31

static int set_byte(struct id *id, uint32_t name, uint8_t value)
{
    struct cm_endpoint *endpoint = &id->endpoint;
    if (name == RDMA_OPTION_ID_TOS) {
        endpoint->type_of_service = value;
        return 0;
    }
    if (endpoint->qp_type != IBV_QPT_RC && endpoint->qp_type != IBV_QPT_XRC_SEND)
        return refuse(EINVAL, "only RC and XRC senders have an ACK timeout");
    /* Linux takes any value. The largest that a QP can have already means hours. */
    id->ack_timeout = (uint8_t)min_u32(value, MAX_ACK_TIMEOUT);
    id->ack_timeout_set = true;
    return 0;
}

static int set_flag(struct id *id, uint32_t name, bool on)
{
    if (name == RDMA_OPTION_ID_REUSEADDR) {
        if (id->state != ID_IDLE && (!on || id->state == ID_LISTENING))
            return id_refuse_state(id);
        id->endpoint.reuse_address = on;
        return 0;
    }
    if (id->state != ID_IDLE && id->state != ID_BOUND)
        return id_refuse_state(id);
    id->endpoint.family_only = on;
    id->family_only_set = true;
    return 0;
}

int command_set_option(struct call *call)
{
    const struct rdma_ucm_set_option *in = &call->in.set_option;
    const uint8_t *value = (const uint8_t *)(uintptr_t)in->optval;
    if (!value)
        return refuse(EFAULT, "the option's value is NULL");
    if (in->level == RDMA_OPTION_IB && in->optname == RDMA_OPTION_IB_PATH)
        return path_set_from_records(call->id, value, in->optlen);
    if (in->level != RDMA_OPTION_ID || in->optname > RDMA_OPTION_ID_ACK_TIMEOUT)
        return refuse(ENOSYS, "there is no option %u at level %u", in->optname, in->level);

    int flag;
    bool is_flag = in->optname == RDMA_OPTION_ID_REUSEADDR || in->optname == RDMA_OPTION_ID_AFONLY;
    size_t size = is_flag ? sizeof(flag) : sizeof(*value);
    if (in->optlen != size)
        return refuse(EINVAL, "option %u takes %zu bytes, not %u", in->optname, size, in->optlen);
    if (!is_flag)
        return set_byte(call->id, in->optname, *value);
    memcpy(&flag, value, sizeof(flag));
    return set_flag(call->id, in->optname, flag != 0);
}
