#include "core/multicast.h"

#include <errno.h>
#include <stdlib.h>

#include "core/transport.h"

struct group *multicast_find(struct hca *hca, const union ibv_gid *gid)
{
    list_for_each (struct group, group, &hca->groups, link)
        if (gid_equal(&group->gid, gid))
            return group;
    return NULL;
}

static int create_group(struct hca *hca, const union ibv_gid *gid, struct group **result)
{
    if (hca->group_count == MAX_MULTICAST_GROUPS)
        return refuse(ENOMEM, "the device's max_mcast_grp of %u is reached", MAX_MULTICAST_GROUPS);
    struct group *group = calloc(1, sizeof(*group));
    if (!group)
        return refuse(ENOMEM, "there is no memory for another multicast group");
    hca_serialize(hca);
    group->gid = *gid;
    list_append(&hca->groups, &group->link);
    int error = hca->ops->join ? hca->ops->join(hca, gid) : 0;
    if (error) {
        list_remove(&group->link);
        free(group);
        return error;
    }
    hca->group_count++;
    *result = group;
    return 0;
}

/* The member's index, or the count. */
static uint32_t find_member(const struct group *group, const struct qp *qp)
{
    uint32_t index = 0;
    while (index < group->count && group->members[index].qp != qp)
        index++;
    return index;
}

static int check_group(const struct qp *qp, const union ibv_gid *gid, uint16_t lid)
{
    if (qp->init.type != IBV_QPT_UD)
        return refuse(EINVAL, "only a UD QP can be in a multicast group, and QP %#x is %s",
                      qp->number, qp_type_name(qp->init.type));
    if (!gid_is_multicast(gid))
        return refuse(EINVAL, "%s is not a multicast GID", gid_text(gid).text);
    if (qp->hca->settings.link == LINK_IB && (lid < LID_MULTICAST || lid == LID_PERMISSIVE))
        return refuse(EINVAL, "LID %#x is not a multicast one, from 0xc000 to 0xfffe", lid);
    return 0;
}

int multicast_attach(struct qp *qp, const union ibv_gid *gid, uint16_t lid)
{
    struct group *group = multicast_find(qp->hca, gid);
    int error = check_group(qp, gid, lid);
    if (!error && !group)
        error = create_group(qp->hca, gid, &group);
    if (error || !group)
        return error;
    if (find_member(group, qp) < group->count)
        return 0;
    if (group->count == MAX_MULTICAST_MEMBERS)
        return refuse(ENOMEM, "the device's max_mcast_qp_attach of %u is reached",
                      MAX_MULTICAST_MEMBERS);
    group->members[group->count].qp = qp;
    group->members[group->count++].lid = lid;
    qp->attachments++;
    return 0;
}

static void remove_member(struct group *group, uint32_t index)
{
    struct hca *hca = group->members[index].qp->hca;
    group->members[index].qp->attachments--;
    group->members[index] = group->members[--group->count];
    if (group->count > 0)
        return;
    list_remove(&group->link);
    hca->group_count--;
    if (hca->ops->leave)
        hca->ops->leave(hca, &group->gid);
    free(group);
}

int multicast_detach(struct qp *qp, const union ibv_gid *gid, uint16_t lid)
{
    /* What has already arrived was sent while it was a member. */
    engine_catch_up(qp->engine);
    struct group *group = multicast_find(qp->hca, gid);
    uint32_t index = group ? find_member(group, qp) : 0;
    /* Linux compares the LID even on RoCE, which has no other use for it. */
    if (!group || index == group->count || group->members[index].lid != lid)
        return refuse(EINVAL, "QP %#x is not attached to %s with LID %#x", qp->number,
                      gid_text(gid).text, lid);
    remove_member(group, index);
    return 0;
}

void multicast_detach_all(struct qp *qp)
{
    if (qp->attachments == 0)
        return;
    list_for_each (struct group, group, &qp->hca->groups, link) {
        uint32_t index = find_member(group, qp);
        if (index < group->count)
            remove_member(group, index);
    }
}
