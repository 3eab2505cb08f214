/* The checks that a packet passes before any QP acts on it (IBA 9.6). */
#include <unistd.h>

#include "core/fault.h"
#include "core/flow.h"
#include "core/modify.h"
#include "core/xrc.h"
#include "diagnostics/explain.h"
#include "protocol/ib/dc.h"
#include "wire/path.h"

static bool discard(struct port *port, enum counter counter)
{
    port_tally(port, counter, 1);
    return false;
}

static bool service_allows(const struct packet *packet)
{
    const struct fragment *fragment = &packet->fragment;
    if (packet->service == SERVICE_UD)
        return fragment->operation == OPERATION_SEND && !(fragment->flags & FRAGMENT_INVALIDATE);
    if (packet->service == SERVICE_UC)
        return fragment->operation <= OPERATION_WRITE && !(fragment->flags & FRAGMENT_INVALIDATE);
    return fragment->operation < OPERATION_NOTICE;
}

static bool type_allows(const struct qp *qp, const struct packet *packet)
{
    bool request = operation_is_request(packet->fragment.operation);
    switch (qp->init.type) {
    case IBV_QPT_RC:
        return packet->service == SERVICE_RC;
    case IBV_QPT_UC:
        return packet->service == SERVICE_UC;
    case IBV_QPT_UD:
        return packet->service == SERVICE_UD && !qp->init.transport;
    case IBV_QPT_XRC_SEND:
        return packet->service == SERVICE_XRC && !request;
    case IBV_QPT_XRC_RECV:
        return packet->service == SERVICE_XRC && request;
    default:
        return packet->service == SERVICE_DC &&
               qp->init.type == (request ? QPT_DC_TARGET : QPT_DC_INITIATOR);
    }
}

bool admission_check(struct qp *qp, const struct packet *packet)
{
    if (unlikely(!type_allows(qp, packet) || !service_allows(packet))) {
        cause_set("QP %#x in pid %d is of another type, %s", qp->number, getpid(),
                  qp_type_name(qp->init.type));
        return discard(qp->port, COUNTER_RECEIVE_DISCARDS);
    }
    if (unlikely(!qp_can_receive(qp))) {
        cause_set("QP %#x in pid %d is in %s%s", qp->number, getpid(), qp_state_name(qp->state),
                  qp->state == IBV_QPS_ERR ? ""
                                           : ", and must reach RTR before anything is sent to it");
        return discard(qp->port, COUNTER_RECEIVE_DISCARDS);
    }
    if (unlikely(qp->port->state != IBV_PORT_ACTIVE) && !port_activate_by_packet(qp->port)) {
        cause_set("the port of QP %#x in pid %d is %s", qp->number, getpid(),
                  qp->port->state == IBV_PORT_INIT ? "in INIT" : "down");
        return discard(qp->port, COUNTER_RECEIVE_DISCARDS);
    }
    if (unlikely(qp->hca->faults) &&
        fault_partitions(qp->port, qp->number,
                         packet->path ? &packet->path->source : &qp->path.destination,
                         packet->path ? packet->path->source_lid : qp->path.destination_lid)) {
        cause_set("in pid %d, %s", getpid(), cause_text());
        return discard(qp->port, COUNTER_RECEIVE_DISCARDS);
    }
    /* A peer that has migrated uses the alternate P_Key, which follow_migration checks. */
    bool migrating = packet->migrated && qp->attr.path_mig_state == IBV_MIG_ARMED;
    if (unlikely(!pkeys_match(packet->pkey, qp->pkey) && !migrating)) {
        cause_set("P_Key %#06x does not match the %#06x of QP %#x in pid %d", packet->pkey,
                  qp->pkey, qp->number, getpid());
        return discard(qp->port, COUNTER_BAD_PKEY);
    }
    return true;
}

struct qp *admission_find(struct ib_transport *ib, const struct packet *packet)
{
    struct hca *hca = ib->hca;
    uint32_t number = packet->destination_qp;
    struct qp *qp = qp_find(hca, number);
    if (unlikely(!qp) && !(qp = xrc_find(hca, number))) {
        bool destroyed = qp_was_destroyed(hca, number);
        cause_set(destroyed ? "pid %d has destroyed QP %#x" : "pid %d has no QP %#x", getpid(),
                  number);
        hca_tally(hca, COUNTER_RECEIVE_DISCARDS);
        return NULL;
    }
    return admission_check(qp, packet) ? qp : NULL;
}

/* IBA 17.2.8. */
static bool follow_migration(struct qp *qp, const struct packet *packet)
{
    if (qp->attr.path_mig_state == IBV_MIG_REARM && !packet->migrated) {
        qp_arm_migration(qp);
    } else if (qp->attr.path_mig_state == IBV_MIG_ARMED && packet->migrated) {
        const struct port *port = device_port(qp->object.context->device, qp->attr.alt_port_num);
        if (!port || !pkeys_match(packet->pkey, port->pkeys[qp->attr.alt_pkey_index]) ||
            !packet->path || !path_answers(&qp->alternate_path, packet->path)) {
            cause_set("the peer migrated to another path than the alternate one of QP %#x",
                      qp->number);
            explain("path migration failed");
            qp_raise(qp, IBV_EVENT_PATH_MIG_ERR);
            return false;
        }
        qp_migrate(qp);
    }
    return true;
}

static bool admit_connected(struct qp *qp, const struct packet *packet)
{
    if (unlikely(qp->has_alternate) && !follow_migration(qp, packet))
        return false;
    const struct path *path = packet->path;
    if (packet->source_qp == QPN_UNKNOWN && path && !path_answers(&qp->path, path) &&
        !(qp->has_alternate && path_answers(&qp->alternate_path, path))) {
        cause_set("it came from %s, and QP %#x is connected to %s", gid_text(&path->source).text,
                  qp->number, gid_text(&qp->path.destination).text);
        return discard(qp->port, COUNTER_RECEIVE_DISCARDS);
    }
    return true;
}

/* Adapters run a request from anyone, and answer the QP that they are connected to. */
static COLD void warn_of_misdirection(struct connection *connection, const struct packet *packet)
{
    const struct qp *qp = connection->qp;
    if (packet->source_qp != qp->attr.dest_qp_num) {
        cause_set("QP %#x in pid %d has dest_qp_num %#x, so its answers do not come back to QP %#x",
                  qp->number, getpid(), qp->attr.dest_qp_num, packet->source_qp);
    } else {
        connection_find_route(connection);
        if (connection->route.link)
            return;
        cause_set("QP %#x in pid %d cannot answer: %s", qp->number, getpid(), cause_text());
    }
    ib_notify(connection->ib, packet);
}

static COLD void report_drop(struct ib_transport *ib, const struct packet *packet)
{
    if (packet->service == SERVICE_UC)
        explain("a UC message was dropped");
    else if (operation_is_request(packet->fragment.operation))
        ib_notify(ib, packet);
}

static void take_notice(struct ib_transport *ib, const struct packet *packet)
{
    struct qp *qp = qp_find(ib->hca, packet->destination_qp);
    if (qp && qp->transport == &ib->transport && qp->attr.dest_qp_num == packet->source_qp)
        completer_take(qp->transport_state, packet);
}

static void take_connected(struct ib_transport *ib, const struct packet *packet)
{
    struct qp *qp = admission_find(ib, packet);
    if (unlikely(!qp || !admit_connected(qp, packet))) {
        report_drop(ib, packet);
        return;
    }
    struct connection *connection = qp->transport_state;
    uint32_t length = packet->fragment.payload.length;
    port_tally_received(qp->port, qp->engine, packets_for(length, qp->mtu), length);
    if (packet->service == SERVICE_UC) {
        ib_take_unreliable(connection, packet);
    } else if (operation_is_request(packet->fragment.operation)) {
        if (unlikely(packet->source_qp != qp->attr.dest_qp_num || !connection->route.link) &&
            packet->source_qp != QPN_UNKNOWN)
            warn_of_misdirection(connection, packet);
        ib_take_reliable(connection, packet);
    } else {
        completer_take(connection, packet);
    }
}

static OUT_OF_LINE void take_dynamic(struct ib_transport *ib, const struct packet *packet)
{
    struct qp *qp = admission_find(ib, packet);
    if (!qp) {
        report_drop(ib, packet);
        return;
    }
    uint32_t length = packet->fragment.payload.length;
    if (!operation_is_request(packet->fragment.operation)) {
        dc_take_answer(qp->transport_state, packet);
    } else if (!dc_take_request(qp->transport_state, packet)) {
        discard(qp->port, COUNTER_RECEIVE_DISCARDS);
        qp_keep_cause(&qp->last_error);
        /* Only a sender on this host can be told. */
        if (packet->source_qp == QPN_UNKNOWN)
            explain("a DC request from QP %#x was dropped", packet->dc.initiator);
        report_drop(ib, packet);
        return;
    }
    port_tally_received(qp->port, qp->engine, packets_for(length, qp->mtu), length);
}

void ib_receive_now(struct ib_transport *ib, const struct packet *packet)
{
    const struct payload *payload = &packet->fragment.payload;
    if (unlikely(packet->fragment.operation == OPERATION_NOTICE))
        take_notice(ib, packet);
    else if (packet->service == SERVICE_UD)
        datagrams_take(ib, packet);
    else if (packet->service < SERVICE_DC)
        take_connected(ib, packet);
    else if (packet->service == SERVICE_DC)
        take_dynamic(ib, packet);
    else if (!payload->pull)
        flow_deliver(ib->hca, payload->data, payload->length, packet->source_qp);
}

void ib_receive(struct ib_transport *ib, const struct packet *packet)
{
    if (unlikely(ib->hca->delay_line))
        ib_receive_later(ib, packet);
    else
        ib_receive_now(ib, packet);
}
