/* Probes of libibverbs: ports, addresses, and the making and changing of objects. */
#include "../../support/qp_setup.h"
#include "probe.h"

#include <arpa/inet.h>
#include <fcntl.h>

#define TO_INIT required_mask(IBV_QPT_RC, IBV_QPS_INIT)
#define TO_RTR  required_mask(IBV_QPT_RC, IBV_QPS_RTR)

static struct ibv_context *context;
static struct ibv_pd *pd;
static struct ibv_cq *cq;
static struct ibv_device_attr limits;
static struct ibv_port_attr port;

static void open_device(void)
{
    NEED(context = ibv_open_device(ibv_get_device_list(NULL)[0]));
    NEED((pd = ibv_alloc_pd(context)) && (cq = ibv_create_cq(context, 16, NULL, NULL, 0)));
    NEED(!ibv_query_device(context, &limits) && !ibv_query_port(context, 1, &port));
}

static struct ibv_qp *create_qp(enum ibv_qp_type type, struct ibv_qp_cap cap)
{
    return ibv_create_qp(
        pd, &(struct ibv_qp_init_attr){.send_cq = cq, .recv_cq = cq, .qp_type = type, .cap = cap});
}

static struct ibv_qp *new_qp(void)
{
    struct ibv_qp *qp = create_qp(IBV_QPT_RC, (struct ibv_qp_cap){4, 4, 1, 1, 0});
    NEED(qp);
    return qp;
}

static struct ibv_qp *qp_in_init(void)
{
    struct ibv_qp *qp = new_qp();
    NEED(!ibv_modify_qp(qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_INIT, .port_num = 1},
                        TO_INIT));
    return qp;
}

static union ibv_gid gid_of(const char *ip)
{
    union ibv_gid gid = {.raw = {[10] = 0xff, 0xff}};
    NEED(inet_pton(AF_INET, ip, &gid.raw[12]) == 1 || inet_pton(AF_INET6, ip, &gid) == 1);
    return gid;
}

static struct ibv_ah_attr path(const char *source, const char *destination)
{
    struct ibv_ah_attr attr = {
        .grh = {.dgid = gid_of(destination), .hop_limit = 1}, .is_global = 1, .port_num = 1};
    const union ibv_gid wanted = gid_of(source);
    for (union ibv_gid gid;; attr.grh.sgid_index++) {
        NEED(attr.grh.sgid_index < 16 && !ibv_query_gid(context, 1, attr.grh.sgid_index, &gid));
        if (memcmp(&gid, &wanted, sizeof(gid)) == 0)
            return attr;
    }
}

static struct ibv_qp_attr to_rtr(struct ibv_ah_attr ah)
{
    return (struct ibv_qp_attr){
        .qp_state = IBV_QPS_RTR, .path_mtu = IBV_MTU_1024, .dest_qp_num = 77, .ah_attr = ah};
}

static void note_address(const char *label, struct ibv_ah_attr ah)
{
    struct ibv_qp *qp = qp_in_init();
    struct ibv_qp_attr attr = to_rtr(ah);
    int rtr = ibv_modify_qp(qp, &attr, TO_RTR);
    const char *handle = ibv_create_ah(pd, &ah) ? "ok" : strerrorname_np(errno);
    NEED(rtr || !ibv_query_qp(qp, &attr, IBV_QP_AV, &(struct ibv_qp_init_attr){0}));
    if (rtr)
        note(label, "RTR %s, handle %s", strerrorname_np(rtr), handle);
    else
        note(label, "RTR with hop limit %u, handle %s", attr.ah_attr.grh.hop_limit, handle);
}

PROBE(path_to, ROCE)
{
    open_device();
    note_address("own", path(own, own));
    note_address("another host", path(own, other));
    note_address("another host IPv6", path(own6, other6));
    note_address("silent", path(own, SILENT));
    note_address("silent IPv6", path(own6, SILENT6));
    note_address("no route", path(own6, UNROUTED6));
    note_address("the other family", path(own, other6));
    note_address("zero", path(own6, "::"));
    note_address("multicast", path(own, "239.1.1.1"));
    struct ibv_ah_attr attr = path(own, other);
    attr.is_global = 0;
    note_address("no GRH", attr);
    attr = path(own, other);
    attr.grh.sgid_index = 20;
    note_address("from an unused GID", attr);
    attr = path(own, other);
    attr.port_num = 2;
    note_address("from no port", attr);
}

PROBE(query, BOTH)
{
    open_device();
    union ibv_gid gid;
    struct ibv_gid_entry entry;
    note("port", "state %u, physical %u, link layer %u, MTU %u, LID %u", port.state,
         port.phys_state, port.link_layer, port.active_mtu, port.lid);
    note_error("port 0", ibv_query_port(context, 0, &(struct ibv_port_attr){0}));
    note_error("port 2", ibv_query_port(context, 2, &(struct ibv_port_attr){0}));
    note("GID beyond the table", "%d", ibv_query_gid(context, 1, port.gid_tbl_len, &gid) != 0);
    note_error("entry beyond the table", ibv_query_gid_ex(context, 1, port.gid_tbl_len, &entry, 0));
    note_error("entry with flags", ibv_query_gid_ex(context, 1, 0, &entry, 1));
}

PROBE(unused_gid, ROCE)
{
    open_device();
    union ibv_gid gid;
    note("plain", "%d", ibv_query_gid(context, 1, 20, &gid));
    note_error("entry", ibv_query_gid_ex(context, 1, 20, &(struct ibv_gid_entry){0}, 0));
}

PROBE(descriptor, BOTH)
{
    open_device();
    struct ibv_comp_channel *channel = ibv_create_comp_channel(context);
    NEED(channel && !fcntl(channel->fd, F_SETFL, O_NONBLOCK));
    NEED(!fcntl(context->async_fd, F_SETFL, O_NONBLOCK));
    note_readiness("asynchronous events", context->async_fd);
    note_readiness("completion channel", channel->fd);
    NOTE_CALL("no asynchronous event", ibv_get_async_event(context, &(struct ibv_async_event){0}));
    NOTE_CALL("no completion event", ibv_get_cq_event(channel, &cq, &(void *){NULL}));
    NEED(ibv_create_cq(context, 1, NULL, channel, 0));
    note_error("destroy a channel in use", ibv_destroy_comp_channel(channel));
}

PROBE(create, BOTH)
{
    open_device();
    static char memory[64];
    uint32_t requests = (uint32_t)limits.max_qp_wr + 1, entries = (uint32_t)limits.max_sge + 1;
    NOTE_OBJECT("CQ of 0", ibv_create_cq(context, 0, NULL, NULL, 0));
    NOTE_OBJECT("CQ too large", ibv_create_cq(context, limits.max_cqe + 1, NULL, NULL, 0));
    NOTE_OBJECT("CQ on no vector",
                ibv_create_cq(context, 1, NULL, NULL, context->num_comp_vectors));
    NOTE_OBJECT("QP too deep", create_qp(IBV_QPT_RC, (struct ibv_qp_cap){requests, 1, 1, 1, 0}));
    NOTE_OBJECT("QP too wide", create_qp(IBV_QPT_RC, (struct ibv_qp_cap){1, 1, entries, 1, 0}));
    NOTE_OBJECT("UD QP", create_qp(IBV_QPT_UD, (struct ibv_qp_cap){1, 1, 1, 1, 0}));
    NOTE_OBJECT("region", ibv_reg_mr(pd, memory, sizeof(memory), IBV_ACCESS_LOCAL_WRITE));
    NOTE_OBJECT("remote write alone", ibv_reg_mr(pd, memory, 1, IBV_ACCESS_REMOTE_WRITE));
    NOTE_OBJECT("unmapped region", ibv_reg_mr(pd, (void *)4096, 4096, IBV_ACCESS_LOCAL_WRITE));
    new_qp();
    note_error("destroy a CQ in use", ibv_destroy_cq(cq));
    note_error("free a PD in use", ibv_dealloc_pd(pd));
}

PROBE(modify, ROCE)
{
    open_device();
    struct ibv_qp_attr attr = {.qp_state = IBV_QPS_INIT, .port_num = 1};
    note_error("INIT without a port", ibv_modify_qp(new_qp(), &attr, TO_INIT & ~IBV_QP_PORT));
    attr.port_num = 2;
    note_error("INIT on no port", ibv_modify_qp(new_qp(), &attr, TO_INIT));
    attr = to_rtr(path(own, own));
    note_error("RTR from RESET", ibv_modify_qp(new_qp(), &attr, TO_RTR));
    note_error("RTR without an MTU", ibv_modify_qp(qp_in_init(), &attr, TO_RTR & ~IBV_QP_PATH_MTU));
    attr.path_mtu = IBV_MTU_4096 + 1;
    note_error("RTR with MTU code 6", ibv_modify_qp(qp_in_init(), &attr, TO_RTR));
    attr = (struct ibv_qp_attr){.qp_state = IBV_QPS_RTS};
    note_error("RTS from INIT", ibv_modify_qp(qp_in_init(), &attr, IBV_QP_STATE));
    attr.qp_state = IBV_QPS_ERR;
    note_error("ERR from INIT", ibv_modify_qp(qp_in_init(), &attr, IBV_QP_STATE));
}
