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
        sending_reach(local, lane_make(node, 0), &ignored);
    local->discovered = true;
}

void local_update_membership(struct local *local)
{
    uint64_t interests = list_is_empty(&local->hca->flows) ? 0 : INTEREST_IN_FRAMES;
    list_for_each (struct group, group, &local->hca->groups, link)
        interests |= interest_in(&group->gid);
    local->node->interests = interests;
    list_for_each (struct inbound_ring, inbound, &local->inbounds, link)
        if (!inbound->by_shared_node)
            atomic_store(&inbound->ring.memory->interests, interests);
    if (interests)
        discover(local);
}

OUT_OF_LINE enum send_result broadcast_send(struct local *local, const struct packet *packet,
                                            const struct buffer *payload)
{
    /* An address handle for a group makes the adapter serial, so this packet is for no group. */
    if (!engine_is_joined(local->engine, 0))
        return SEND_DONE;
    local = local->node->engines[0];
    bool frame = packet->service == SERVICE_ETHERNET;
    uint64_t interest = frame ? INTEREST_IN_FRAMES : interest_in(&packet->path->destination);
    enum send_result result = SEND_DONE, ignored;
    discover(local);
    /* A member's call is waiting by the time that its join returns. */
    accepting_catch_up(local->node);
    list_for_each (struct caller, caller, &local->node->callers, link)
        if (caller->node)
            sending_reach(local, lane_make(caller->node, 0), &ignored);
    /* A member whose ring is full holds up nobody. */
    list_for_each (struct outbound, outbound, &local->outbounds, link)
        if (lane_engine(outbound->lane) == 0 &&
            atomic_load(&outbound->ring.memory->interests) & interest &&
            full_ring_send_now(outbound, packet, payload, record_flags_for(packet, !frame)) ==
                SEND_FAULT)
            result = SEND_FAULT;
    local->link.ops->flush(&local->link);
    return result;
}
