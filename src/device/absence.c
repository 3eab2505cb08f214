#include "device/absence.h"

#include <stdio.h>

#include "core/interfaces.h"
#include "os/claim_search.h"

struct search {
    const char *fabric;
    bool ours, other_fabric, other_user;
    uint32_t user;
};

static void consider(void *argument, const struct claim_holder *holder, const char *rest)
{
    struct search *search = argument;
    if (rest[0])
        return;
    bool same_fabric = strcmp(holder->fabric, search->fabric) == 0;
    search->ours |= same_fabric && !holder->other_user;
    search->other_fabric |= !same_fabric;
    if (same_fabric && holder->other_user) {
        search->other_user = true;
        search->user = holder->user;
    }
}

static void explain_own_gid(const struct qp *qp)
{
    struct address_text gid = gid_text(&qp->path.destination);
    if (gid_is_loopback(&qp->path.destination))
        cause_set(
            "the destination GID %s is a loopback address, so QP %#x was looked for on this "
            "host, and it is not here: if the peer is on another, both ends need the GID of a "
            "network interface, such as index 0",
            gid.text, qp->attr.dest_qp_num);
    else
        cause_set("%s; or it is on another host, and the destination GID %s, which is this host's "
                  "own, is not the one to reach it by",
                  cause_text(), gid.text);
}

/* A peer that has ever answered was here, and has gone. */
void absence_explain(const struct qp *qp)
{
    const struct hca *hca = qp->hca;
    bool roce = hca->settings.link == LINK_ROCE;
    if (qp->sq.done || qp->inbound.messages || hca_is_iwarp(hca) ||
        (roce && !interfaces_find_gid(hca, &qp->path.destination, 0, &(uint8_t){0})))
        return;
    char name[32];
    struct search search = {.fabric = hca->settings.fabric};
    snprintf(name, sizeof(name), "node/%u", node_of(qp->attr.dest_qp_num));
    claim_list_everywhere(name, consider, &search);
    if (search.ours)
        return;
    if (search.other_user)
        cause_set("QP %#x is in a process of user %u, and softhca keeps users apart: run both ends "
                  "as one user",
                  qp->attr.dest_qp_num, search.user);
    else if (search.other_fabric)
        cause_set("QP %#x is in a process of another fabric: run both ends with one --fabric",
                  qp->attr.dest_qp_num);
    else if (roce)
        explain_own_gid(qp);
}
