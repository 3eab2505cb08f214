/* Commands about the rules that steer frames to raw packet QPs. */
#include "core/flow.h"
#include "frontend/uverbs/command.h"
#include "frontend/uverbs/scaling.h"

/* In a command, a filter is a header, a value and a mask of the same size. The core takes those of
 * libibverbs, which differ in their padding. */
#define FILTER(sent, type, name, is_basic)                                                         \
    {                                                                                              \
        sent, type, sizeof(struct name), offsetof(struct name, val), offsetof(struct name, mask),  \
            is_basic                                                                               \
    }

static const struct filter {
    uint32_t sent, type;
    uint16_t size, value, mask;
    bool is_basic;
} filters[] = {
    FILTER(IBV_FLOW_SPEC_ETH, IBV_FLOW_SPEC_ETH, ibv_flow_spec_eth, true),
    FILTER(IBV_FLOW_SPEC_IPV4, IBV_FLOW_SPEC_IPV4_EXT, ibv_flow_spec_ipv4_ext, true),
    FILTER(IBV_FLOW_SPEC_IPV6, IBV_FLOW_SPEC_IPV6, ibv_flow_spec_ipv6, false),
    FILTER(IBV_FLOW_SPEC_TCP, IBV_FLOW_SPEC_TCP, ibv_flow_spec_tcp_udp, true),
    FILTER(IBV_FLOW_SPEC_UDP, IBV_FLOW_SPEC_UDP, ibv_flow_spec_tcp_udp, true),
};

/* A specification as it is sent. None that is known is longer. */
struct sent_spec {
    uint32_t type;
    uint16_t size, reserved;
    uint8_t body[2 * sizeof(struct ib_uverbs_flow_ipv6_filter)];
};

#define SPEC_HEADER offsetof(struct sent_spec, body)

static int translate_filter(const struct filter *filter, const struct sent_spec *sent,
                            struct ibv_flow_spec *spec)
{
    size_t half = (sent->size - SPEC_HEADER) / 2;
    if (sent->size % sizeof(uint32_t) || half > (size_t)(filter->mask - filter->value))
        return refuse(EINVAL, "specification %#x cannot have %u bytes", sent->type, sent->size);
    spec->hdr.type = filter->type;
    spec->hdr.size = filter->size;
    memcpy((uint8_t *)spec + filter->value, sent->body, half);
    memcpy((uint8_t *)spec + filter->mask, sent->body + half, half);
    return 0;
}

static int translate(const struct driver *driver, const struct sent_spec *sent,
                     struct ibv_flow_spec *spec)
{
    for (const struct filter *filter = filters; filter < filters + ARRAY_SIZE(filters); filter++)
        if (filter->sent == sent->type && (filter->is_basic || driver->rich_flows))
            return translate_filter(filter, sent, spec);
    bool tags = sent->type == IBV_FLOW_SPEC_ACTION_TAG;
    if (!driver->rich_flows || (!tags && sent->type != IBV_FLOW_SPEC_ACTION_DROP))
        return refuse(EOPNOTSUPP, "the %s adapter does not steer by specifications of type %#x",
                      driver->name, sent->type);
    spec->hdr.type = sent->type;
    spec->hdr.size = tags ? sizeof(spec->flow_tag) : sizeof(spec->drop);
    memcpy(&spec->flow_tag.tag_id, sent->body, sizeof(spec->flow_tag.tag_id));
    return 0;
}

/* Packs the specifications that follow the request end to end, from `next` on. */
static int read_specifications(const struct call *call, const struct ib_uverbs_flow_attr *attr,
                               uint8_t *next)
{
    size_t offset = sizeof(struct ib_uverbs_create_flow), end = offset + attr->size;
    for (uint32_t i = 0; i < attr->num_of_specs; i++) {
        struct sent_spec sent = {0};
        struct ibv_flow_spec spec;
        memset(&spec, 0, sizeof(spec));
        int error = call_read(call, offset, &sent, SPEC_HEADER);
        if (!error && (sent.size < SPEC_HEADER || sent.size > end - offset))
            error = refuse(EINVAL, "specification %u gives its size as %u bytes", i, sent.size);
        if (!error)
            error = call_read(call, offset + SPEC_HEADER, sent.body,
                              min_u64(sent.size - SPEC_HEADER, sizeof(sent.body)));
        if (!error)
            error = translate(call->file->driver, &sent, &spec);
        if (error)
            return error;
        next = mempcpy(next, &spec, spec.hdr.size);
        offset += sent.size;
    }
    if (offset != end)
        return refuse(EINVAL, "the flow's %u specifications do not fill its %u bytes",
                      attr->num_of_specs, attr->size);
    return 0;
}

int command_create_flow(struct call *call)
{
    const struct ib_uverbs_create_flow *request = call->request;
    const struct ib_uverbs_flow_attr *asked = &request->flow_attr;
    struct {
        struct ibv_flow_attr attr;
        uint8_t specifications[FLOW_MAX_SPECIFICATIONS * sizeof(struct ibv_flow_spec)];
    } rule = {.attr = {.comp_mask = request->comp_mask,
                       .type = asked->type,
                       .priority = asked->priority,
                       .num_of_specs = asked->num_of_specs,
                       .port = asked->port,
                       .flags = asked->flags}};
    struct uverbs_qp *qp = handle_find(call->file, OBJECT_QP, request->qp_handle);
    int error = qp ? flow_check(core_qp(qp), &rule.attr) : -EINVAL;
    if (!error)
        error = read_specifications(call, asked, rule.specifications);
    if (error)
        return error;
    struct uverbs_object *object = handle_create(call->file, sizeof(*object), 0);
    if (!object)
        return -ENOMEM;
    ((struct ib_uverbs_create_flow_resp *)call->response)->flow_handle = object->handle;
    struct flow *flow = NULL;
    error = flow_create(core_qp(qp), &rule.attr, &flow);
    if (!error && qp->hashing)
        flow_spread(flow, &qp->hashing->rss);
    return handle_finish(object, error, flow);
}

int command_destroy_flow(struct call *call)
{
    const struct ib_uverbs_destroy_flow *request = call->request;
    struct uverbs_object *object = handle_find(call->file, OBJECT_FLOW, request->flow_handle);
    if (!object)
        return handle_absence(call->file, request->flow_handle);
    flow_destroy((struct flow *)object->core);
    handle_destroy(object);
    return 0;
}
