/* Finding the other end of a QP or a connection among the processes of a sample. */
#include <string.h>

#include "cli/why/analysis.h"
#include "os/address.h"

/* The host of an address, or 0 if there is no cluster or the address is none of its. */
static uint32_t host_of(const struct analysis *analysis, const struct in6_addr *ip)
{
    const struct cluster_plan *plan = analysis->latest->audience.cluster.plan;
    return plan ? cluster_find_address(plan, ip).host : 0;
}

static bool is_same_address(const struct cm_address *a, const struct cm_address *b)
{
    return a->port == b->port && memcmp(&a->ip, &b->ip, sizeof(a->ip)) == 0;
}

static bool is_other_end(const struct fact *id, const struct fact *other, bool same_host,
                         bool its_host)
{
    const struct cm_address *local = &other->id.local, *remote = &id->id.remote;
    if (other->id.phase != PHASE_LISTENING)
        return is_same_address(local, remote) &&
               is_same_address(&other->id.remote, &id->id.local) &&
               (same_host || !address_is_loopback(&remote->ip));
    return is_same_address(local, remote) ||
           (address_is_wildcard(&local->ip) && local->port == remote->port && its_host);
}

struct patient *peer_of_identifier(const struct analysis *analysis, const struct patient *patient,
                                   const struct fact *id, const struct fact **other)
{
    const struct in6_addr *ip = &id->id.remote.ip;
    bool local = memcmp(ip, &id->id.local.ip, sizeof(*ip)) == 0 || address_is_loopback(ip);
    uint32_t host = host_of(analysis, ip);
    struct patient *listener = NULL;
    *other = NULL;
    for (struct patient *peer = analysis->patients; peer < analysis->patients + analysis->count;
         peer++) {
        bool same_host = peer->process->host == patient->process->host;
        if (!peer->process->now)
            continue;
        for_each_fact(end, peer->process->now, FACT_IDENTIFIER)
        {
            if (!is_other_end(id, end, same_host,
                              local ? same_host : host && host == peer->process->host))
                continue;
            *other = end;
            if (end->id.phase != PHASE_LISTENING)
                return peer;
            listener = peer;
        }
    }
    return listener;
}

/* On iWARP only the connection knows the peer. */
static void find_by_connection(const struct analysis *analysis, const struct patient *patient,
                               const struct snapshot_qp *qp, struct peer *peer)
{
    for_each_fact(id, patient->process->now, FACT_IDENTIFIER)
    {
        const struct fact *other;
        if (id->id.qp_number != qp->number)
            continue;
        struct patient *found = peer_of_identifier(analysis, patient, id, &other);
        if (found && other->id.phase != PHASE_LISTENING &&
            (peer->qp = snapshot_find_qp(found->process->now, other->id.qp_number)))
            peer->patient = found;
        return;
    }
}

static void find_by_number(const struct analysis *analysis, const struct patient *patient,
                           const struct snapshot_qp *qp, struct peer *peer)
{
    const struct in6_addr ip = gid_to_ip(&qp->peer_gid);
    uint32_t host = qp->peer_is_local ? patient->process->host : host_of(analysis, &ip);
    /* The nodes of an InfiniBand cluster are numbered across its hosts. */
    bool anywhere = patient->process->now->link == LINK_IB;
    /* An XRC target belongs to its domain, and not to a process. */
    peer->in_view = (qp->peer_is_local || host || anywhere) && qp->type != IBV_QPT_XRC_SEND;
    for (struct patient *other = analysis->patients;
         peer->in_view && other < analysis->patients + analysis->count; other++) {
        const struct process *process = other->process;
        if (process->node != node_of(qp->peer_qp) || (process->host != host && !anywhere))
            continue;
        peer->patient = other;
        peer->qp = process->now ? snapshot_find_qp(process->now, qp->peer_qp) : NULL;
    }
}

struct peer peer_of(const struct analysis *analysis, const struct patient *patient,
                    const struct snapshot_qp *qp)
{
    struct peer peer = {0};
    if (patient->process->now->link == LINK_IWARP)
        find_by_connection(analysis, patient, qp, &peer);
    else if (qp->peer_qp)
        find_by_number(analysis, patient, qp, &peer);
    uint32_t number = peer.qp ? peer.qp->number : qp->peer_qp;
    if (peer.patient)
        snprintf(peer.name, sizeof(peer.name), "QP %#x of %s", number,
                 peer.patient == patient ? "the same process" : peer.patient->name);
    else if (number)
        snprintf(peer.name, sizeof(peer.name), "QP %#x at %s", number, qp_peer_address(qp).text);
    else
        snprintf(peer.name, sizeof(peer.name), "%s",
                 qp_peer_address(qp).text[0] ? qp_peer_address(qp).text : "its receiver");
    return peer;
}
