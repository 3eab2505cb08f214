/* Naming the objects that keep another from being destroyed. */
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>

#include "core/dm.h"
#include "core/flow.h"
#include "core/qp.h"

#define MOST_NAMED 4

static bool qp_uses(const struct qp *qp, const void *used)
{
    const struct qp_init *init = &qp->init;
    return init->pd == used || init->xrcd == used || init->send_cq == used ||
           init->receive_cq == used || init->srq == used;
}

static bool uses(const struct object *user, const void *used)
{
    const struct srq *srq = (const struct srq *)user;
    const struct mw *mw = (const struct mw *)user;
    const struct mr *mr = (const struct mr *)user;
    switch (user->kind) {
    case OBJECT_FLOW:
        return flow_qp((const struct flow *)user) == used;
    case OBJECT_QP:
        return qp_uses((const struct qp *)user, used);
    case OBJECT_AH:
        return ((const struct ah *)user)->pd == used;
    case OBJECT_MW:
        return mw->key.pd == used || mw->key.mr == used;
    case OBJECT_MR:
        return mr->key.pd == used || mr->dm == used;
    case OBJECT_SRQ:
        return srq->pd == used || srq->xrcd == used || srq->cq == used;
    default:
        return false;
    }
}

/* By what the program can see of it. */
static void name(const struct object *object, char *text, size_t size)
{
    const char *kind = object_kind_name(object->kind);
    const struct mr *mr = (const struct mr *)object;
    if (object->kind == OBJECT_QP)
        snprintf(text, size, "QP %#x", ((const struct qp *)object)->number);
    else if (object->kind == OBJECT_MR)
        snprintf(text, size, "the %s with lkey %#x (%" PRIu64 " bytes)", kind, mr->key.lkey,
                 mr->key.length);
    else if (object->kind == OBJECT_MW)
        snprintf(text, size, "the %s with rkey %#x", kind, ((const struct mw *)object)->key.rkey);
    else
        snprintf(text, size, "the %s with handle %u", kind, object->handle);
}

int object_check_unused(const struct object *object)
{
    if (object->users == 0)
        return 0;
    /* Counting them all would make a loop of refused calls cost the square of its length. */
    uint32_t found = 0;
    cause_set("the %s is still in use", object_kind_name(object->kind));
    for (enum object_kind kind = 0; kind < object->kind && found <= MOST_NAMED; kind++) {
        list_for_each (struct object, user, &object->context->objects[kind], link) {
            char text[96] = "others";
            if (!uses(user, object))
                continue;
            if (found < MOST_NAMED)
                name(user, text, sizeof(text));
            cause_set("%s%s %s", cause_text(), found ? "," : " by", text);
            if (++found > MOST_NAMED)
                break;
        }
    }
    return refuse(EBUSY, "%s%s", cause_text(),
                  found == 0   ? " by a call in another thread"
                  : found == 1 ? "; destroy that first"
                               : "; destroy those first");
}
