/* What librdmacm reads back: addresses, paths, and the attributes for its QP. */
#include "frontend/rdma_cm/id.h"

#include <infiniband/umad_sa.h>
#include <string.h>

#include "device/wire.h"

static bool has_path(const struct id *id)
{
    return id->state >= ID_ROUTE_RESOLVED && !hca_is_iwarp(id->endpoint.hca);
}

static void path_to_user(const struct cm_path *path, struct ib_user_path_rec *user)
{
    *user = (struct ib_user_path_rec){
        .dlid = htons(path->global ? 0 : path->destination_lid),
        .slid = htons(path->global ? 0 : path->source_lid),
        .flow_label = htonl(path->flow_label),
        .reversible = 1,
        .mtu = path->mtu,
        .pkey = htons(path->pkey),
        .hop_limit = path->hop_limit,
        .traffic_class = path->traffic_class,
        .numb_path = 1,
        .sl = path->service_level,
        .mtu_selector = UMAD_SA_SELECTOR_EXACTLY,
        .rate_selector = UMAD_SA_SELECTOR_EXACTLY,
        .rate = path->rate,
        .packet_life_time_selector = UMAD_SA_SELECTOR_EXACTLY,
        .packet_life_time = path->packet_lifetime,
    };
    memcpy(user->dgid, &path->destination_gid, sizeof(user->dgid));
    memcpy(user->sgid, &path->source_gid, sizeof(user->sgid));
}

int command_query_route(struct call *call)
{
    const struct cm_endpoint *endpoint = &call->id->endpoint;
    struct rdma_ucm_query_route_resp *out = &call->out.route;
    address_to_user(&endpoint->local, endpoint->port_space, &out->src_addr, sizeof(out->src_addr));
    address_to_user(&endpoint->remote, endpoint->port_space, &out->dst_addr, sizeof(out->dst_addr));
    if (!endpoint->port_number)
        return 0;
    out->node_guid = htobe64(endpoint_port(endpoint)->device->guid);
    out->ibdev_index = endpoint->device_index;
    out->port_num = endpoint->port_number;
    out->num_paths = has_path(call->id);
    path_to_user(&endpoint->path, &out->ib_route[0]);
    return 0;
}

static void describe_addresses(const struct cm_endpoint *endpoint, const struct cm_address *local,
                               const struct cm_address *remote,
                               struct rdma_ucm_query_addr_resp *out)
{
    out->src_size =
        address_to_user(local, endpoint->port_space, &out->src_addr, sizeof(out->src_addr));
    out->dst_size =
        address_to_user(remote, endpoint->port_space, &out->dst_addr, sizeof(out->dst_addr));
    if (!endpoint->port_number)
        return;
    out->node_guid = htobe64(endpoint_port(endpoint)->device->guid);
    out->ibdev_index = endpoint->device_index;
    out->port_num = endpoint->port_number;
    out->pkey = htons(endpoint->path.pkey);
}

int command_query(struct call *call)
{
    const struct cm_endpoint *endpoint = &call->id->endpoint;
    const struct cm_path *path = &endpoint->path;
    switch (call->in.query.option) {
    case RDMA_USER_CM_QUERY_ADDR:
        describe_addresses(endpoint, &endpoint->local, &endpoint->remote, &call->out.address);
        return 0;
    case RDMA_USER_CM_QUERY_GID:
        describe_addresses(
            endpoint, &(struct cm_address){AF_IB, path->source_gid, endpoint->local.port, 0},
            &(struct cm_address){AF_IB, path->destination_gid, endpoint->remote.port, 0},
            &call->out.address);
        return 0;
    case RDMA_USER_CM_QUERY_PATH:
        call->out.path.count = has_path(call->id);
        path_to_record(path, &call->out.path.data);
        return 0;
    default:
        return refuse(ENOSYS, "there is no query %u", call->in.query.option);
    }
}

int command_init_qp_attr(struct call *call)
{
    struct id *id = call->id;
    if (call->in.init_qp_attr.qp_state > IBV_QPS_ERR)
        return refuse(EINVAL, "there is no QP state %u", call->in.init_qp_attr.qp_state);
    struct ibv_qp_attr attributes = {.qp_state = call->in.init_qp_attr.qp_state};
    int error = id_require_device(id);
    int mask = error ? error : id->channel->manager->qp_attributes(&id->endpoint, &attributes);
    if (mask < 0)
        return mask;
    wire_keep_private(address_is_loopback(&id->endpoint.local.ip) ? attributes.qkey : 0);
    call->out.qp_attributes = (struct ib_uverbs_qp_attr){
        .qp_attr_mask = (uint32_t)mask,
        .qp_state = attributes.qp_state,
        .path_mtu = attributes.path_mtu,
        .qkey = attributes.qkey,
        .rq_psn = attributes.rq_psn,
        .sq_psn = attributes.sq_psn,
        .dest_qp_num = attributes.dest_qp_num,
        .qp_access_flags = attributes.qp_access_flags,
        .pkey_index = attributes.pkey_index,
        .max_rd_atomic = attributes.max_rd_atomic,
        .max_dest_rd_atomic = attributes.max_dest_rd_atomic,
        .min_rnr_timer = attributes.min_rnr_timer,
        .port_num = id->endpoint.port_number,
        .timeout = id->ack_timeout_set ? id->ack_timeout : attributes.timeout,
        .retry_cnt = attributes.retry_cnt,
        .rnr_retry = attributes.rnr_retry,
    };
    ah_to_user(&attributes.ah_attr, &call->out.qp_attributes.ah_attr);
    return 0;
}
