/* Routes: the path to a resolved address, and its forms as a path record and an address vector. */
#include "frontend/rdma_cm/id.h"

#include <infiniband/sa.h>
#include <infiniband/umad_sa.h>
#include <string.h>

#include "base/random.h"
#include "core/interfaces.h"
#include "core/subnet.h"
#include "protocol/cm/cm.h"

/* Linux's choice for RoCE. The ACK timeout is twice this: 0.54 s. */
#define PACKET_LIFETIME 16
#define FLOW_LABELS     (1U << 20)

#define RECORD_FLAGS (IB_PATH_GMP | IB_PATH_PRIMARY | IB_PATH_BIDIRECTIONAL)

void path_set_destination(struct cm_endpoint *endpoint)
{
    struct cm_path *path = &endpoint->path;
    struct cm_endpoint peer = {.hca = endpoint->hca, .local = endpoint->remote};
    path->destination_gid = endpoint->remote.ip;
    path->destination_lid = path->source_lid;
    const struct cluster_place place = address_find_in_subnet(endpoint->hca, &endpoint->remote);
    if (place.host) {
        const union ibv_gid gid = subnet_gid_at(endpoint->hca, place);
        path->destination_gid = gid_to_ip(&gid);
        path->destination_lid = subnet_lid_at(endpoint->hca, place);
    } else if (!id_of(endpoint)->route.mtu && address_locate(&peer) == 0) {
        path->destination_gid = peer.path.source_gid;
        path->destination_lid = peer.path.source_lid;
    }
}

static int require_resolved_address(const struct id *id)
{
    return id->state == ID_ADDRESS_RESOLVED ? 0 : id_refuse_state(id);
}

static void finish_route(struct id *id)
{
    id->state = ID_ROUTE_RESOLVED;
    event_report_status(id, RDMA_CM_EVENT_ROUTE_RESOLVED, 0);
}

int command_resolve_route(struct call *call)
{
    struct id *id = call->id;
    int error = require_resolved_address(id);
    if (error)
        return error;
    if (!call->in.resolve_route.timeout_ms)
        return refuse(EINVAL, "the timeout is 0");
    if (doom_resolution(id, FAULT_ROUTE_ERROR)) {
        event_report_status(id, RDMA_CM_EVENT_ROUTE_ERROR, -ETIMEDOUT);
        return 0;
    }
    struct cm_path *path = &id->endpoint.path;
    bool routed = id->route.mtu;
    path->mtu = (uint8_t)(routed ? interfaces_path_mtu(id->endpoint.hca, id->route.mtu)
                                 : endpoint_port(&id->endpoint)->active_mtu);
    path->rate = port_speed(endpoint_port(&id->endpoint))->rate;
    path->packet_lifetime = PACKET_LIFETIME;
    if (id->ack_timeout_set && id->ack_timeout)
        path->packet_lifetime = id->ack_timeout - 1;
    if (path->global) {
        path->hop_limit = routed ? id->route.hop_limit : DEFAULT_HOP_LIMIT;
        path->traffic_class = id->endpoint.type_of_service;
        path->flow_label = random_below(&id->endpoint.hca->random, FLOW_LABELS);
    }
    finish_route(id);
    return 0;
}

void path_to_record(const struct cm_path *path, struct ib_path_rec_data *data)
{
    struct ibv_path_record record = {
        .dlid = htons(path->global ? 0 : path->destination_lid),
        .slid = htons(path->global ? 0 : path->source_lid),
        .flowlabel_hoplimit = htonl(path->flow_label << 8 | path->hop_limit),
        .tclass = path->traffic_class,
        .reversible_numpath = IBV_PATH_RECORD_REVERSIBLE | 1,
        .pkey = htons(path->pkey),
        .qosclass_sl = htons(path->service_level),
        .mtu = umad_sa_set_rate_mtu_or_life(UMAD_SA_SELECTOR_EXACTLY, path->mtu),
        .rate = umad_sa_set_rate_mtu_or_life(UMAD_SA_SELECTOR_EXACTLY, path->rate),
        .packetlifetime =
            umad_sa_set_rate_mtu_or_life(UMAD_SA_SELECTOR_EXACTLY, path->packet_lifetime),
    };
    memcpy(&record.dgid, &path->destination_gid, sizeof(record.dgid));
    memcpy(&record.sgid, &path->source_gid, sizeof(record.sgid));
    data->flags = RECORD_FLAGS;
    memcpy(data->path_rec, &record, sizeof(record));
}

/* The record sets the qualities of the path. Its ends stay those of the resolved addresses. */
static int take_record(struct id *id, const struct ibv_path_record *record)
{
    struct cm_path *path = &id->endpoint.path;
    uint8_t mtu = umad_sa_get_rate_mtu_or_life(record->mtu);
    if (mtu < IBV_MTU_256 || mtu > IBV_MTU_4096)
        return refuse(EINVAL, "the path record has the MTU code %u, which does not exist", mtu);
    if (memcmp(&record->dgid, &path->destination_gid, sizeof(record->dgid)) != 0)
        return refuse(EINVAL, "the path record leads to %s, but the address was resolved to %s",
                      gid_text(&record->dgid).text, address_format(&path->destination_gid).text);
    path->mtu = mtu;
    path->flow_label = (ntohl(record->flowlabel_hoplimit) >> 8) % FLOW_LABELS;
    path->hop_limit = (uint8_t)ntohl(record->flowlabel_hoplimit);
    path->traffic_class = record->tclass;
    path->service_level = ntohs(record->qosclass_sl) & 0xf;
    path->rate = umad_sa_get_rate_mtu_or_life(record->rate);
    path->packet_lifetime = umad_sa_get_rate_mtu_or_life(record->packetlifetime);
    finish_route(id);
    return 0;
}

int path_set_from_records(struct id *id, const void *records, size_t size)
{
    int error = require_resolved_address(id);
    if (error)
        return error;
    struct ibv_path_data data;
    for (size_t at = 0; size % sizeof(data) == 0 && at < size; at += sizeof(data)) {
        memcpy(&data, (const char *)records + at, sizeof(data));
        if (data.flags == RECORD_FLAGS)
            return take_record(id, &data.path);
    }
    return refuse(EINVAL, "the %zu bytes hold no primary, bidirectional path record for GMPs",
                  size);
}

void ah_to_user(const struct ibv_ah_attr *ah, struct ib_uverbs_ah_attr *user)
{
    *user = (struct ib_uverbs_ah_attr){
        .grh = {.flow_label = ah->grh.flow_label,
                .sgid_index = ah->grh.sgid_index,
                .hop_limit = ah->grh.hop_limit,
                .traffic_class = ah->grh.traffic_class},
        .dlid = ah->dlid,
        .sl = ah->sl,
        .static_rate = ah->static_rate,
        .is_global = ah->is_global,
        .port_num = ah->port_num,
    };
    memcpy(user->grh.dgid, &ah->grh.dgid, sizeof(user->grh.dgid));
}

void path_to_user_ah(const struct cm_endpoint *endpoint, const struct cm_path *path,
                     struct ib_uverbs_ah_attr *user)
{
    struct ibv_ah_attr ah;
    cm_path_to_ah(path, endpoint->port_number, endpoint->gid_index, &ah);
    ah_to_user(&ah, user);
}
