/* The answers to `rdma resource`: how many objects the fabric has, and each of one kind. */
#include "frontend/netlink/request.h"

#include <errno.h>

#include "device/resources.h"

#define PUT(name, c_type, value) NETLINK_PUT(message, RDMA_NLDEV_ATTR_##name, c_type, value)
#define KIND(name, NAME, number)                                                                   \
    {                                                                                              \
        name, RDMA_NLDEV_CMD_RES_##NAME##_GET, RDMA_NLDEV_ATTR_RES_##NAME,                         \
            RDMA_NLDEV_ATTR_RES_##NAME##_ENTRY, RDMA_NLDEV_ATTR_RES_##number                       \
    }

static const struct kind {
    const char *name;
    uint16_t command, table, entry, number;
} kinds[RESOURCE_KINDS] = {
    [RESOURCE_PD] = KIND("pd", PD, PDN),     [RESOURCE_CQ] = KIND("cq", CQ, CQN),
    [RESOURCE_QP] = KIND("qp", QP, LQPN),    [RESOURCE_CM_ID] = KIND("cm_id", CM_ID, CM_IDN),
    [RESOURCE_MR] = KIND("mr", MR, MRN),     [RESOURCE_CONTEXT] = KIND("ctx", CTX, CTXN),
    [RESOURCE_SRQ] = KIND("srq", SRQ, SRQN),
};

int answer_summary(struct netlink_request *request, struct device *device)
{
    struct resource_walk walk = {request->hca, device->index, .kind = RESOURCE_KINDS};
    resources_walk_fabric(&walk);
    struct netlink_message whole, *message = &whole;
    answer_start_device(request, message, device);
    struct nlattr *table = netlink_open_nest(message, RDMA_NLDEV_ATTR_RES_SUMMARY);
    for (int kind = 0; kind < RESOURCE_KINDS; kind++) {
        struct nlattr *entry = netlink_open_nest(message, RDMA_NLDEV_ATTR_RES_SUMMARY_ENTRY);
        netlink_put_text(message, RDMA_NLDEV_ATTR_RES_SUMMARY_ENTRY_NAME, kinds[kind].name);
        PUT(RES_SUMMARY_ENTRY_CURR, uint64_t, walk.counts[kind]);
        netlink_close_nest(message, entry);
    }
    netlink_close_nest(message, table);
    answer_send(request, message);
    return 0;
}

static void put_qp(struct netlink_message *message, const struct resource *qp)
{
    if (qp->type == IBV_QPT_RC || qp->type == IBV_QPT_UC) {
        PUT(RES_RQPN, uint32_t, qp->qp.peer);
        PUT(RES_RQ_PSN, uint32_t, qp->qp.receive_psn);
        PUT(RES_PATH_MIG_STATE, uint8_t, qp->qp.migration);
    }
    PUT(RES_SQ_PSN, uint32_t, qp->qp.send_psn);
    PUT(RES_TYPE, uint8_t, qp->type);
    PUT(RES_STATE, uint8_t, qp->state);
}

/* iproute2 shows no line for an address that is not IP. */
static void put_address(struct netlink_message *message, uint16_t type,
                        const struct cm_address *address)
{
    union {
        union socket_address ip;
        struct sockaddr_storage storage;
    } whole = {.storage = {0}};
    if (address->family != AF_INET && address->family != AF_INET6)
        return;
    address_make(&whole.ip, &address->ip, address->port, address->scope);
    netlink_put(message, type, &whole, sizeof(whole));
}

static void put_identifier(struct netlink_message *message, const struct resource *id)
{
    if (id->cm_id.qp_number) {
        PUT(RES_LQPN, uint32_t, id->cm_id.qp_number);
        PUT(RES_TYPE, uint8_t, id->type);
    }
    PUT(RES_PS, uint32_t, id->cm_id.port_space);
    PUT(RES_STATE, uint8_t, id->state);
    put_address(message, RDMA_NLDEV_ATTR_RES_SRC_ADDR, &id->cm_id.local);
    put_address(message, RDMA_NLDEV_ATTR_RES_DST_ADDR, &id->cm_id.remote);
}

static void put_details(struct netlink_message *message, enum resource_kind kind,
                        const struct resource *resource)
{
    if (resource->port)
        PUT(PORT_INDEX, uint32_t, resource->port);
    if (resource->pd)
        PUT(RES_PDN, uint32_t, resource->pd);
    if (kind == RESOURCE_PD || kind == RESOURCE_CQ) {
        PUT(RES_USECNT, uint64_t, resource->users);
        PUT(RES_CTXN, uint32_t, resource->context);
    }
    if (kind == RESOURCE_CQ)
        PUT(RES_CQE, uint32_t, resource->cq_entries);
    if (kind == RESOURCE_SRQ)
        PUT(RES_TYPE, uint8_t, resource->type);
    if (kind == RESOURCE_QP)
        put_qp(message, resource);
    if (kind == RESOURCE_CM_ID)
        put_identifier(message, resource);
    if (kind == RESOURCE_MR) {
        PUT(RES_RKEY, uint32_t, resource->mr.rkey);
        PUT(RES_LKEY, uint32_t, resource->mr.lkey);
        PUT(RES_MRLEN, uint64_t, resource->mr.length);
    }
}

struct listing {
    struct resource_walk walk;
    struct netlink_request *request;
    uint32_t port, number; /* What the request asks for. Only a dump has no number. */
    bool found;
};

/* A dump has a table of entries, here one to a message. A single answer has neither. */
static void answer_resource(struct resource_walk *walk, const struct resource *resource)
{
    struct listing *listing = container_of(walk, struct listing, walk);
    struct netlink_request *request = listing->request;
    const struct kind *kind = &kinds[walk->kind];
    if ((listing->port && resource->port != listing->port) ||
        (!request->dump && (listing->found || resource->number != listing->number)))
        return;
    listing->found = true;
    struct netlink_message whole, *message = &whole;
    answer_start_device(request, message, &walk->hca->devices[walk->device]);
    struct nlattr *table = request->dump ? netlink_open_nest(message, kind->table) : NULL;
    struct nlattr *entry = request->dump ? netlink_open_nest(message, kind->entry) : NULL;
    NETLINK_PUT(message, kind->number, uint32_t, resource->number);
    PUT(RES_PID, uint32_t, walk->pid);
    put_details(message, walk->kind, resource);
    netlink_close_nest(message, entry);
    netlink_close_nest(message, table);
    answer_send(request, message);
}

int answer_resources(struct netlink_request *request, struct device *device)
{
    enum resource_kind kind = 0;
    while (kinds[kind].command != RDMA_NL_GET_OP(request->header.nlmsg_type))
        if (++kind == RESOURCE_KINDS)
            return -EOPNOTSUPP;
    struct listing listing = {{request->hca, device->index, kind, .visit = answer_resource},
                              .request = request};
    struct netlink_span attributes = request->attributes;
    netlink_get(attributes, RDMA_NLDEV_ATTR_PORT_INDEX, &listing.port, sizeof(listing.port));
    if (listing.port > device->port_count ||
        (!request->dump &&
         !netlink_get(attributes, kinds[kind].number, &listing.number, sizeof(listing.number))))
        return -EINVAL;
    resources_walk_fabric(&listing.walk);
    return request->dump || listing.found ? 0 : -ENOENT;
}
