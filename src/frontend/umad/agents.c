/* The ioctls, which register agents. */
#include "frontend/umad/file.h"

#include <string.h>

static int check_request(const struct port *port, const struct ib_user_mad_reg_req2 *request)
{
    uint8_t class = request->mgmt_class;
    if (request->qpn > GSI_QP_NUMBER || (class && request->qpn != mad_qp_of_class(class)))
        return refuse(EINVAL, "class %#x does not use QP %u", class, request->qpn);
    if (request->qpn == SMI_QP_NUMBER && !port->lid)
        return refuse(EPROTONOSUPPORT, "a RoCE port has no QP0: subnet management needs --link ib");
    if (request->rmpp_version > UMAD_RMPP_VERSION ||
        (request->rmpp_version && class && !rmpp_data_offset(class)))
        return refuse(EINVAL, "class %#x has no RMPP of version %u", class, request->rmpp_version);
    if (mad_class_has_oui(class) && (request->oui == 0 || request->oui >> 24))
        return refuse(EINVAL, "class %#x needs an OUI of 24 bits, not %#x", class, request->oui);
    return 0;
}

static int register_agent(struct umad_file *file, struct ib_user_mad_reg_req2 *request)
{
    uint32_t id = 0;
    while (id < MAX_AGENTS && file->agents[id].registered)
        id++;
    int error = id < MAX_AGENTS ? check_request(file->port, request)
                                : refuse(ENOMEM, "a file has at most %d agents", MAX_AGENTS);
    if (error)
        return error;
    struct umad_agent agent = {
        .registered = true,
        .uses_rmpp = request->rmpp_version != 0,
        .qp_number = (uint8_t)request->qpn,
        .transaction_prefix = mad_transaction_prefix(file->hca),
        .service = {request->mgmt_class, request->mgmt_class_version,
                    mad_class_has_oui(request->mgmt_class) ? request->oui : 0},
        .claim = {-1, -1},
    };
    if (request->mgmt_class)
        memcpy(agent.methods, request->method_mask, sizeof(agent.methods));
    if ((agent.methods[0] || agent.methods[1]) &&
        (error = mad_service_claim(file->port, &agent.service, &agent.claim)))
        return error == -EADDRINUSE ? -EINVAL : error;
    file->agents[id] = agent;
    file->has_registered = true;
    request->id = id;
    return 0;
}

static int register_first_kind(struct umad_file *file, struct ib_user_mad_reg_req *old)
{
    struct ib_user_mad_reg_req2 request = {
        .qpn = old->qpn,
        .mgmt_class = old->mgmt_class,
        .mgmt_class_version = old->mgmt_class_version,
        .oui = (uint32_t)mad_bits_load(old->oui, 0, 24),
        .rmpp_version = old->rmpp_version,
    };
    memcpy(request.method_mask, old->method_mask, sizeof(request.method_mask));
    int error = register_agent(file, &request);
    old->id = request.id;
    return error;
}

/* As the kernel does, this answers unknown flags with those that it has. */
static int register_second_kind(struct umad_file *file, struct ib_user_mad_reg_req2 *request)
{
    if (request->flags) {
        request->flags = 0;
        return refuse(EINVAL, "a program cannot do RMPP itself: segments are not acknowledged");
    }
    if (!file->has_registered)
        file->header_size = sizeof(struct ib_user_mad_hdr);
    return register_agent(file, request);
}

static int unregister_agent(struct umad_file *file, uint32_t id)
{
    if (id >= MAX_AGENTS || !file->agents[id].registered)
        return refuse(EINVAL, "there is no agent %u", id);
    umad_cancel_requests(file, id);
    mad_service_release(&file->agents[id].claim);
    file->agents[id].registered = false;
    return 0;
}

void umad_unregister_all(struct umad_file *file)
{
    for (uint32_t id = 0; id < MAX_AGENTS; id++)
        if (file->agents[id].registered)
            unregister_agent(file, id);
}

int umad_control(struct umad_file *file, unsigned long request, void *argument)
{
    if (request == IB_USER_MAD_ENABLE_PKEY) {
        if (file->has_registered)
            return refuse(EINVAL, "P_Keys must be enabled before the first agent is registered");
        file->header_size = sizeof(struct ib_user_mad_hdr);
        return 0;
    }
    if (request != IB_USER_MAD_REGISTER_AGENT && request != IB_USER_MAD_REGISTER_AGENT2 &&
        request != IB_USER_MAD_UNREGISTER_AGENT)
        return -ENOTTY;
    if (!argument)
        return refuse(EFAULT, "the argument is NULL");
    if (request == IB_USER_MAD_UNREGISTER_AGENT)
        return unregister_agent(file, *(const uint32_t *)argument);
    return request == IB_USER_MAD_REGISTER_AGENT ? register_first_kind(file, argument)
                                                 : register_second_kind(file, argument);
}
