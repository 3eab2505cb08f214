/* Multicast member records (IBA 15.2.5.17). A group lasts while it has members. */
#include "protocol/management/query.h"

#include <string.h>

#include "base/random.h"
#include "core/multicast.h"

#define MASK(name) UMAD_SA_MCM_COMP_MASK_##name

#define TO_JOIN   (MASK(PORT_GID) | MASK(JOIN_STATE))
#define TO_CREATE (MASK(QKEY) | MASK(PKEY))
#define CREATORS  (UMAD_SA_MCM_JOIN_STATE_FULL_MEMBER | UMAD_SA_MCM_JOIN_STATE_SEND_ONLY_FULL_MEMBER)

typedef struct umad_sa_mcmember_record member_record;

static const uint8_t widths[] = {128, 128, 32, 16, 2, 6, 8, 16, 2, 6, 2, 6, 4, 20, 8, 4, 4, 0};
static const struct record_kind kind = {sizeof(member_record), widths,
                                        MASK(MTU_SEL) | MASK(MTU) | MASK(RATE_SEL) | MASK(RATE) |
                                            MASK(LIFE_TIME_SEL) | MASK(LIFE_TIME) |
                                            MASK(HOP_LIMIT) | MASK(SCOPE)};

static void offer_member(void *argument, const struct member *member)
{
    static const struct qualities qualities = {
        {offsetof(member_record, mtu), offsetof(member_record, rate),
         offsetof(member_record, pkt_life)},
        {4, 8, 10},
    };
    struct query *query = argument;
    const struct port *port = query_port(query, member->port_index);
    if (!port)
        return;
    member_record record = {
        .qkey = htobe32(member->qkey),
        .mlid = htobe16(multicast_lid(&member->group)),
        .pkey = htobe16(member->pkey),
        .scope_state = umad_sa_mcm_set_scope_state(member->group.raw[1] & 0xf, member->join_state),
    };
    memcpy(record.mgid, &member->group, sizeof(record.mgid));
    memcpy(record.portgid, &port->gids[0].gid, sizeof(record.portgid));
    if (!query_choose_qualities(query, &qualities, port->active_mtu, (uint8_t *)&record))
        return;
    /* Several processes may have joined for one port. */
    for (uint32_t i = 0; i < query->count; i++)
        if (!memcmp(query->response + SA_DATA_OFFSET + i * sizeof(record), &record,
                    offsetof(member_record, qkey)))
            return;
    query_offer(query, (const uint8_t *)&record);
}

struct search {
    struct member *member;
    bool found;
};

static void adopt_keys(void *argument, const struct member *other)
{
    struct search *search = argument;
    if (!gid_equal(&other->group, &search->member->group))
        return;
    search->found = true;
    search->member->qkey = other->qkey;
    search->member->pkey = other->pkey;
}

/* The administrator's own groups have the signature 0xa01b. */
static void assign_group(struct hca *hca, struct member *member)
{
    member->group.global.subnet_prefix =
        htobe64(UINT64_C(0xff12a01b) << 32 | (uint64_t)member->pkey << 16);
    member->group.global.interface_id = random_next(&hca->random);
}

static uint8_t read_member(const struct query *query, struct member *member)
{
    member_record wanted;
    memcpy(&wanted, query->wanted, sizeof(wanted));
    if ((query->components & TO_JOIN) != TO_JOIN)
        return UMAD_SA_STATUS_INSUF_COMPS;
    *member = (struct member){.qkey = be32toh(wanted.qkey),
                              .pkey = be16toh(wanted.pkey),
                              .join_state = wanted.scope_state & 0xf};
    if (query->components & MASK(MGID))
        memcpy(&member->group, wanted.mgid, sizeof(member->group));
    for (; member->port_index < subnet_index_limit(query->hca); member->port_index++) {
        const struct port *port = query_port(query, member->port_index);
        if (port && !memcmp(&port->gids[0].gid, wanted.portgid, sizeof(wanted.portgid)))
            return member->join_state ? 0 : UMAD_SA_STATUS_REQ_INVALID;
    }
    return UMAD_SA_STATUS_INVALID_GID;
}

static uint8_t change_membership(struct query *query)
{
    struct member member;
    uint8_t status = read_member(query, &member);
    if (status)
        return status;
    bool joins = query->method == UMAD_METHOD_SET;
    if (joins && gid_is_zero(&member.group)) {
        assign_group(query->hca, &member);
        query->components &= ~(uint64_t)MASK(MGID);
    }
    struct search search = {&member, false};
    query->registry->list(query->hca, adopt_keys, &search);
    if (!search.found && joins && (query->components & TO_CREATE) != TO_CREATE)
        return UMAD_SA_STATUS_INSUF_COMPS;
    if (member.group.raw[0] != 0xff || (!search.found && !(member.join_state & CREATORS)) ||
        port_find_pkey(query_port(query, member.port_index), member.pkey) < 0)
        return UMAD_SA_STATUS_REQ_INVALID;
    offer_member(query, &member);
    if (query->count == 0)
        return UMAD_SA_STATUS_REQ_INVALID;
    if (joins)
        return query->registry->join(query->hca, &member) ? 0 : UMAD_SA_STATUS_NO_RESOURCES;
    return query->registry->leave(query->hca, &member) ? 0 : UMAD_SA_STATUS_REQ_INVALID;
}

uint8_t query_members(struct query *query)
{
    query->kind = &kind;
    if (query->method == UMAD_METHOD_SET || query->method == UMAD_SA_METHOD_DELETE)
        return change_membership(query);
    query->registry->list(query->hca, offer_member, query);
    return 0;
}
