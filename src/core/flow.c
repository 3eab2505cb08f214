#include "core/flow.h"

#include <errno.h>
#include <net/ethernet.h>
#include <netinet/ip.h>
#include <netinet/ip6.h>

#include "core/responder.h"
#include "core/transport.h"
#include "wire/bytes.h"
#include "wire/frame.h"

/* The headers of a frame as the specifications name them. `has` says which are there. */
struct fields {
    struct ibv_flow_eth_filter ethernet;
    struct ibv_flow_ipv4_ext_filter ipv4;
    struct ibv_flow_ipv6_filter ipv6;
    struct ibv_flow_tcp_udp_filter ports;
    struct {
        uint8_t ipv4, ipv6, tcp, udp;
    } has;
};

struct flow {
    struct object object;
    struct list link; /* In hca->flows, in the order that rules are tried. */
    struct qp *qp;
    const struct rss *rss;
    enum ibv_flow_attr_type type;
    uint32_t rank;
    bool traps, drops;
    uint32_t tag;
    bool has_tag;
    struct fields value, mask;
};

#define FILTER(type, spec, field, flag)                                                            \
    {                                                                                              \
        type, sizeof(struct spec), offsetof(struct spec, val), offsetof(struct spec, mask),        \
            offsetof(struct fields, field), flag                                                   \
    }
#define HAS(header) offsetof(struct fields, has.header)

static const struct filter {
    enum ibv_flow_spec_type type;
    size_t size, value, mask, field, flag;
} filters[] = {
    FILTER(IBV_FLOW_SPEC_ETH, ibv_flow_spec_eth, ethernet, 0),
    FILTER(IBV_FLOW_SPEC_IPV4, ibv_flow_spec_ipv4, ipv4, HAS(ipv4)),
    FILTER(IBV_FLOW_SPEC_IPV4_EXT, ibv_flow_spec_ipv4_ext, ipv4, HAS(ipv4)),
    FILTER(IBV_FLOW_SPEC_IPV6, ibv_flow_spec_ipv6, ipv6, HAS(ipv6)),
    FILTER(IBV_FLOW_SPEC_TCP, ibv_flow_spec_tcp_udp, ports, HAS(tcp)),
    FILTER(IBV_FLOW_SPEC_UDP, ibv_flow_spec_tcp_udp, ports, HAS(udp)),
};

/* Specifications are packed end to end, so they are read as bytes. Returns this one's size. */
static int add_specification(struct flow *flow, const uint8_t *bytes)
{
    struct ibv_flow_spec_action_drop head;
    memcpy(&head, bytes, offsetof(struct ibv_flow_spec_action_drop, size) + sizeof(head.size));
    if (head.type == IBV_FLOW_SPEC_ACTION_DROP && head.size == sizeof(head)) {
        flow->drops = true;
        return head.size;
    }
    if (head.type == IBV_FLOW_SPEC_ACTION_TAG &&
        head.size == sizeof(struct ibv_flow_spec_action_tag)) {
        memcpy(&flow->tag, bytes + offsetof(struct ibv_flow_spec_action_tag, tag_id),
               sizeof(flow->tag));
        flow->has_tag = true;
        return head.size;
    }
    for (const struct filter *filter = filters; filter < filters + ARRAY_SIZE(filters); filter++) {
        if (filter->type != head.type)
            continue;
        if (filter->size != head.size)
            return refuse(EINVAL, "specification %#x has size %u, not %zu", head.type, head.size,
                          filter->size);
        uint8_t *value = (uint8_t *)&flow->value, *mask = (uint8_t *)&flow->mask;
        memcpy(value + filter->field, bytes + filter->value, filter->mask - filter->value);
        memcpy(mask + filter->field, bytes + filter->mask, filter->mask - filter->value);
        if (filter->flag)
            value[filter->flag] = mask[filter->flag] = 1;
        return head.size;
    }
    return refuse(EOPNOTSUPP, "the device does not steer by specifications of type %#x", head.type);
}

int flow_check(const struct qp *qp, const struct ibv_flow_attr *attr)
{
    if (qp->init.type != IBV_QPT_RAW_PACKET)
        return refuse(EOPNOTSUPP, "only a raw packet QP takes flows, and QP %#x is %s", qp->number,
                      qp_type_name(qp->init.type));
    if (attr->flags & ~(uint32_t)IBV_FLOW_ATTR_FLAGS_DONT_TRAP || attr->comp_mask)
        return refuse(EOPNOTSUPP,
                      "of a flow's flags, only IBV_FLOW_ATTR_FLAGS_DONT_TRAP is supported");
    if (attr->num_of_specs > FLOW_MAX_SPECIFICATIONS)
        return refuse(EINVAL, "a flow has at most %d specifications, not %u",
                      FLOW_MAX_SPECIFICATIONS, attr->num_of_specs);
    if (attr->type > IBV_FLOW_ATTR_SNIFFER)
        return refuse(EINVAL, "there is no flow type %u", attr->type);
    if (attr->type != IBV_FLOW_ATTR_NORMAL && attr->type != IBV_FLOW_ATTR_SNIFFER && attr->flags)
        return refuse(EINVAL, "a default flow cannot have IBV_FLOW_ATTR_FLAGS_DONT_TRAP");
    return device_port(qp->object.context->device, attr->port) ? 0 : -EINVAL;
}

/* Sniffers come first, then normal rules by priority, then the defaults. */
static uint32_t rank_of(const struct ibv_flow_attr *attr)
{
    static const uint32_t classes[] = {[IBV_FLOW_ATTR_SNIFFER] = 0,
                                       [IBV_FLOW_ATTR_NORMAL] = 1,
                                       [IBV_FLOW_ATTR_MC_DEFAULT] = 2,
                                       [IBV_FLOW_ATTR_ALL_DEFAULT] = 3};
    return classes[attr->type] << 16 | attr->priority;
}

static int install(struct hca *hca, struct flow *flow)
{
    bool first = list_is_empty(&hca->flows);
    struct list *place = hca->flows.next;
    while (place != &hca->flows && container_of(place, struct flow, link)->rank <= flow->rank)
        place = place->next;
    list_append(place, &flow->link);
    return first && hca->ops->want_frames ? hca->ops->want_frames(hca, true) : 0;
}

int flow_create(struct qp *qp, const struct ibv_flow_attr *attr, struct flow **result)
{
    int error = flow_check(qp, attr);
    if (error)
        return error;
    struct flow *flow = object_create(qp->object.context, OBJECT_FLOW, sizeof(*flow));
    if (!flow)
        return -ENOMEM;
    flow->qp = qp;
    flow->type = attr->type;
    flow->rank = rank_of(attr);
    flow->traps = attr->type != IBV_FLOW_ATTR_SNIFFER && !attr->flags;
    object_hold(&qp->object);
    const uint8_t *next = (const uint8_t *)(attr + 1);
    for (uint32_t i = 0; i < attr->num_of_specs && error >= 0; i++)
        if ((error = add_specification(flow, next)) > 0)
            next += error;
    if (attr->type == IBV_FLOW_ATTR_MC_DEFAULT)
        flow->value.ethernet.dst_mac[0] = flow->mask.ethernet.dst_mac[0] = 1;
    /* What has already arrived meets the rules as they were. */
    engine_catch_up(qp->engine);
    if (error >= 0)
        error = install(qp->hca, flow);
    if (error)
        flow_destroy(flow);
    else
        *result = flow;
    return error;
}

void flow_spread(struct flow *flow, const struct rss *rss)
{
    flow->rss = rss;
}

const struct qp *flow_qp(const struct flow *flow)
{
    return flow->qp;
}

void flow_destroy(struct flow *flow)
{
    struct hca *hca = flow->qp->hca;
    engine_catch_up(hca_control(hca));
    list_remove(&flow->link);
    object_drop(&flow->qp->object);
    object_destroy(&flow->object);
    if (list_is_empty(&hca->flows) && hca->ops->want_frames)
        hca->ops->want_frames(hca, false);
}

static void extract_ip(const uint8_t *ip, uint16_t ether_type, struct fields *fields)
{
    if (ether_type == ETHERTYPE_IP) {
        struct iphdr header;
        memcpy(&header, ip, sizeof(header));
        fields->has.ipv4 = 1;
        fields->ipv4 = (struct ibv_flow_ipv4_ext_filter){
            header.saddr, header.daddr, header.protocol,
            header.tos,   header.ttl,   (uint8_t)(ntohs(header.frag_off) >> 13)};
        return;
    }
    struct ip6_hdr header;
    memcpy(&header, ip, sizeof(header));
    fields->has.ipv6 = 1;
    memcpy(fields->ipv6.src_ip, &header.ip6_src, sizeof(header.ip6_src));
    memcpy(fields->ipv6.dst_ip, &header.ip6_dst, sizeof(header.ip6_dst));
    fields->ipv6.flow_label = header.ip6_flow & htonl(0xfffff);
    fields->ipv6.traffic_class = (uint8_t)(ntohl(header.ip6_flow) >> 20);
    fields->ipv6.next_hdr = header.ip6_nxt;
    fields->ipv6.hop_limit = header.ip6_hlim;
}

static void extract(const uint8_t *frame, const struct frame_layout *layout, struct fields *fields)
{
    memset(fields, 0, sizeof(*fields));
    memcpy(fields->ethernet.dst_mac, frame, ETH_ALEN);
    memcpy(fields->ethernet.src_mac, frame + ETH_ALEN, ETH_ALEN);
    fields->ethernet.ether_type = htons(layout->ether_type);
    if (layout->tagged)
        fields->ethernet.vlan_tag = htons(get_be16(frame + FRAME_HEADER_SIZE));
    if (layout->ip)
        extract_ip(frame + layout->ip, layout->ether_type, fields);
    if (layout->transport) {
        fields->has.tcp = layout->protocol == IPPROTO_TCP;
        fields->has.udp = layout->protocol == IPPROTO_UDP;
        fields->ports.src_port = htons(get_be16(frame + layout->transport));
        fields->ports.dst_port = htons(get_be16(frame + layout->transport + 2));
    }
}

static bool matches(const struct flow *flow, const struct fields *fields)
{
    const uint8_t *value = (const uint8_t *)&flow->value, *mask = (const uint8_t *)&flow->mask;
    uint8_t difference = 0;
    for (size_t i = 0; i < sizeof(*fields); i++)
        difference |= (((const uint8_t *)fields)[i] ^ value[i]) & mask[i];
    return difference == 0;
}

/* Whether an earlier rule has already given the frame to this rule's QP. */
static bool is_repeat(const struct hca *hca, const struct flow *flow, const struct fields *fields)
{
    list_for_each (const struct flow, earlier, &hca->flows, link) {
        if (earlier == flow)
            break;
        if (earlier->qp == flow->qp && matches(earlier, fields))
            return true;
    }
    return false;
}

OUT_OF_LINE void flow_deliver(struct hca *hca, const uint8_t *frame, uint32_t length,
                              uint32_t source_qp)
{
    if (length < FRAME_HEADER_SIZE)
        return;
    struct frame_layout layout;
    struct fields fields;
    frame_parse(frame, length, &layout);
    extract(frame, &layout, &fields);
    struct fragment fragment = {.flags = FRAGMENT_FIRST | FRAGMENT_LAST,
                                .payload = {frame, length, NULL}};
    uint32_t last_rank = UINT32_MAX;
    list_for_each (const struct flow, flow, &hca->flows, link) {
        struct qp *qp = flow->qp;
        if (flow->rank > last_rank)
            break;
        if (qp->number == source_qp || !matches(flow, &fields))
            continue;
        if (flow->traps)
            last_rank = flow->rank;
        if (flow->rss)
            qp = rss_choose(flow->rss, frame, &layout);
        if (flow->drops || !qp_can_receive(qp) || qp->port->state != IBV_PORT_ACTIVE ||
            is_repeat(hca, flow, &fields))
            continue;
        struct datagram datagram = {
            .wc_flags = frame_checksums_hold(frame, length, &layout) ? IBV_WC_IP_CSUM_OK : 0,
            .flow_tag = flow->tag,
            .has_flow_tag = flow->has_tag};
        port_tally(qp->port, COUNTER_RECEIVED_PACKETS, 1);
        port_tally(qp->port, COUNTER_RECEIVED_BYTES, length);
        responder_take_datagram(qp, &fragment, &datagram);
    }
}
