/* Commands about the context, the device and its ports. */
#include <stdlib.h>

#include "core/work_queue.h"
#include "frontend/uverbs/command.h"
#include "frontend/uverbs/events.h"

int command_get_context(struct call *call)
{
    struct uverbs_file *file = call->file;
    struct ib_uverbs_get_context_resp *response = call->response;
    if (file->events)
        return refuse(EINVAL, "the file has a context already");
    if (file->driver->check_context && file->driver->check_context(&call->driver))
        return -EOPNOTSUPP;
    int fd = event_queue_open(file_hca(file), false, &file->events);
    if (fd < 0)
        return fd;
    file->events->references++;
    response->async_fd = fd;
    response->num_comp_vectors = COMPLETION_VECTORS;
    file->driver->describe_context(file, &call->driver);
    return 0;
}

/* "A.B.C" as three fields of 16 bits. */
static uint64_t pack_version(const char *text)
{
    uint64_t packed = 0;
    for (int field = 0; field < 3; field++) {
        char *end;
        packed = packed << 16 | (uint16_t)strtoul(text, &end, 10);
        text = end + (*end == '.');
    }
    return packed;
}

static void describe_device(const struct driver *driver, const struct ibv_device_attr *attr,
                            struct ib_uverbs_query_device_resp *response)
{
    uint32_t flags = attr->device_cap_flags & driver->capabilities;
    *response = (struct ib_uverbs_query_device_resp){
        .fw_ver = pack_version(attr->fw_ver),
        .node_guid = attr->node_guid,
        .sys_image_guid = attr->sys_image_guid,
        .max_mr_size = attr->max_mr_size,
        .page_size_cap = attr->page_size_cap,
        .vendor_id = attr->vendor_id,
        .vendor_part_id = attr->vendor_part_id,
        .hw_ver = attr->hw_ver,
        .max_qp = attr->max_qp,
        .max_qp_wr = min_u32(attr->max_qp_wr, driver->max_qp_wr),
        .device_cap_flags = flags,
        .max_sge = attr->max_sge,
        .max_sge_rd = attr->max_sge_rd,
        .max_cq = attr->max_cq,
        .max_cqe = min_u32(attr->max_cqe, driver->max_cqe),
        .max_mr = attr->max_mr,
        .max_pd = attr->max_pd,
        .max_qp_rd_atom = attr->max_qp_rd_atom,
        .max_res_rd_atom = attr->max_res_rd_atom,
        .max_qp_init_rd_atom = attr->max_qp_init_rd_atom,
        .atomic_cap = attr->atomic_cap,
        .max_mw = flags & IBV_DEVICE_MEM_WINDOW ? attr->max_mw : 0,
        .max_ah = driver->qp_types & 1U << IBV_QPT_UD ? attr->max_ah : 0,
        .max_srq = attr->max_srq,
        .max_srq_wr = min_u32(attr->max_srq_wr, driver->max_srq_wr),
        .max_srq_sge = min_u32(attr->max_srq_sge, driver->max_srq_sge),
        .max_pkeys = attr->max_pkeys,
        .local_ca_ack_delay = attr->local_ca_ack_delay,
        .phys_port_cnt = attr->phys_port_cnt,
    };
    if (driver->multicast) {
        response->max_mcast_grp = attr->max_mcast_grp;
        response->max_mcast_qp_attach = attr->max_mcast_qp_attach;
        response->max_total_mcast_qp_attach = attr->max_total_mcast_qp_attach;
    }
}

int command_query_device(struct call *call)
{
    struct ibv_device_attr_ex attr;
    device_query(call->file->context.device, &attr);
    describe_device(call->file->driver, &attr.orig_attr, call->response);
    return 0;
}

static void describe_raw_packets(const struct driver *driver, struct ibv_device_attr_ex *attr,
                                 struct ib_uverbs_ex_query_device_resp *response)
{
    if (driver->qp_types & 1U << IBV_QPT_RAW_PACKET)
        response->raw_packet_caps = attr->raw_packet_caps;
    if (driver->map_wq)
        work_queue_report(attr);
    response->max_wq_type_rq = attr->max_wq_type_rq;
    response->rss_caps = (struct ib_uverbs_rss_caps){
        .supported_qpts = attr->rss_caps.supported_qpts,
        .max_rwq_indirection_tables = attr->rss_caps.max_rwq_indirection_tables,
        .max_rwq_indirection_table_size = attr->rss_caps.max_rwq_indirection_table_size};
}

static void describe_paging(const struct ibv_device_attr_ex *attr,
                            struct ib_uverbs_ex_query_device_resp *response)
{
    const struct ibv_odp_caps *caps = &attr->odp_caps;
    response->odp_caps =
        (struct ib_uverbs_odp_caps){.general_caps = caps->general_caps,
                                    .per_transport_caps = {caps->per_transport_caps.rc_odp_caps,
                                                           caps->per_transport_caps.uc_odp_caps,
                                                           caps->per_transport_caps.ud_odp_caps}};
    response->xrc_odp_caps = attr->xrc_odp_caps;
}

int command_query_device_ex(struct call *call)
{
    const struct ib_uverbs_ex_query_device *request = call->request;
    struct ib_uverbs_ex_query_device_resp *response = call->response;
    const struct driver *driver = call->file->driver;
    if (request->comp_mask || request->reserved)
        return refuse(EINVAL, "comp_mask %#x or a reserved field is set", request->comp_mask);

    struct ibv_device_attr_ex attr;
    device_query(call->file->context.device, &attr);
    describe_device(driver, &attr.orig_attr, &response->base);
    response->response_length = (uint32_t)min_u64(sizeof(*response), call->response_length);
    response->device_cap_flags_ex = response->base.device_cap_flags;
    response->timestamp_mask = attr.completion_timestamp_mask & driver->timestamp_mask;
    response->hca_core_clock = response->timestamp_mask ? attr.hca_core_clock : 0;
    describe_raw_packets(driver, &attr, response);
    response->max_dm_size = driver->device_memory ? attr.max_dm_size : 0;
    if (driver->paging)
        describe_paging(&attr, response);
    if (driver->describe_device)
        driver->describe_device(&attr, &call->driver);
    return 0;
}

int command_query_port(struct call *call)
{
    const struct ib_uverbs_query_port *request = call->request;
    const struct port *port = device_port(call->file->context.device, request->port_num);
    if (!port)
        return -EINVAL;
    struct ibv_port_attr attr;
    device_refresh(port->device);
    port_query(port, &attr);
    *(struct ib_uverbs_query_port_resp *)call->response = (struct ib_uverbs_query_port_resp){
        .port_cap_flags = attr.port_cap_flags,
        .max_msg_sz = attr.max_msg_sz,
        .bad_pkey_cntr = attr.bad_pkey_cntr,
        .qkey_viol_cntr = attr.qkey_viol_cntr,
        .gid_tbl_len = attr.gid_tbl_len,
        .pkey_tbl_len = attr.pkey_tbl_len,
        .lid = attr.lid,
        .sm_lid = attr.sm_lid,
        .state = (uint8_t)attr.state,
        .max_mtu = (uint8_t)attr.max_mtu,
        .active_mtu = (uint8_t)attr.active_mtu,
        .lmc = attr.lmc,
        .max_vl_num = attr.max_vl_num,
        .sm_sl = attr.sm_sl,
        .subnet_timeout = attr.subnet_timeout,
        .init_type_reply = attr.init_type_reply,
        .active_width = attr.active_width,
        .active_speed = attr.active_speed,
        .phys_state = attr.phys_state,
        .link_layer = attr.link_layer,
        .flags = attr.flags,
    };
    return 0;
}
