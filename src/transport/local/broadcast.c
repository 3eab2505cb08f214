/* Multicast datagrams and Ethernet frames, which go to every process that wants them.
 *
 * There is no registry. A process that first sends or joins calls every node once, so of any sender
 * and member the later has called the earlier. Each process shows its interests in the rings that
 * lead to it: a bit for frames, and a bit for the hash of each group. */
#include "core/multicast.h"
#include "transport/local/state.h"

#define INTEREST_IN_FRAMES UINT64_C(1)

static uint64_t interest_in(const union ibv_gid *group)
{
    return UINT64_C(2) << (group->global.subnet_prefix ^ group->global.interface_id) % 61;
}

static void discover(struct local *local)
{
    enum send_result ignored;
    for (uint32_t node = NODE_FIRST; node <= NODE_LAST && !local->discovered; node++)
        sending_reach(local, node, &ignored);
    local->discovered = true;
}

void local_update_membership(struct local *local)
{
    local->interests = list_is_empty(&local->hca->flows) ? 0 : INTEREST_IN_FRAMES;
    list_for_each (struct group, group, &local->hca->groups, link)
        local->interests |= interest_in(&group->gid);
    list_for_each (struct inbound_ring, inbound, &local->inbounds, link)
        if (!inbound->by_shared_node)
            atomic_store(&inbound->ring.memory->interests, local->interests);
    if (local->interests)
        discover(local);
}

OUT_OF_LINE enum send_result broadcast_send(struct local *local, const struct packet *packet,
                                            const struct buffer *payload)
{
    bool frame = packet->service == SERVICE_ETHERNET;
    uint64_t interest = frame ? INTEREST_IN_FRAMES : interest_in(&packet->path->destination);
    enum send_result ignored;
    discover(local);
    /* A member's call is waiting by the time that its join returns. */
    acceptor_serve(&local->own.acceptor);
    list_for_each (struct inbound_ring, inbound, &local->inbounds, link)
        sending_reach(local, inbound->node, &ignored);
    /* A member whose ring is full loses the packet, and holds up nobody. */
    list_for_each (struct outbound, outbound, &local->outbounds, link)
        if (atomic_load(&outbound->ring.memory->interests) & interest &&
            sending_write(outbound, packet, payload, record_flags_for(packet, !frame)) ==
                SEND_FAULT)
            return SEND_FAULT;
    return SEND_DONE;
}
