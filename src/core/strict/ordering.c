/* IBV_ACCESS_RELAXED_ORDERING: a WRITE to such a region may land after the next one. It has landed
 * by the time that it is acknowledged, and before any other kind of request runs. */
#include <stdlib.h>
#include <time.h>

#include "core/strict/state.h"

#define LONGEST_DEFERRED    4096
#define WRITES_PER_DEFERRAL 8
/* For a thread that watches the memory to see the later WRITE alone. */
#define GAP (20 * MICROSECOND)

struct late_write {
    struct extent extent;
    uint32_t rkey;
    uint8_t bytes[];
};

static bool is_relaxed_write(const struct qp *qp, const struct fragment *fragment)
{
    if (fragment->operation != OPERATION_WRITE || qp->target || fragment->payload.pull ||
        (fragment->flags & (FRAGMENT_FIRST | FRAGMENT_LAST | FRAGMENT_IMMEDIATE)) !=
            (FRAGMENT_FIRST | FRAGMENT_LAST))
        return false;
    const struct key *key = key_find(qp->hca, fragment->rkey);
    return key && key->access & IBV_ACCESS_RELAXED_ORDERING &&
           !(key->access & IBV_ACCESS_ON_DEMAND);
}

void strict_begin_request(struct qp *qp, const struct fragment *fragment)
{
    struct strict *strict = qp->hca->strict;
    const struct late_write *late = qp->object.strict->qp.late_write;
    bool relaxed = is_relaxed_write(qp, fragment);
    if (relaxed) {
        strict->arriving = (struct extent){fragment->address, fragment->payload.length};
        strict->arriving_rkey = fragment->rkey;
    }
    /* Under another key, another address may mean the same bytes. */
    strict->overtaking = late && relaxed && late->rkey == fragment->rkey &&
                         !extents_overlap(late->extent, strict->arriving);
    if (!strict->overtaking)
        strict_settle(qp);
    if (relaxed && !strict->overtaking && fragment->payload.length <= LONGEST_DEFERRED &&
        strict_choose(&qp->object, qp->inbound.messages, WRITES_PER_DEFERRAL) == 0)
        strict->may_defer = qp;
}

bool ordering_defer(struct strict *strict, const void *source, uint32_t length)
{
    struct qp *qp = strict->may_defer;
    struct late_write *late = qp ? malloc(sizeof(*late) + length) : NULL;
    if (!late)
        return false;
    *late = (struct late_write){strict->arriving, strict->arriving_rkey};
    memcpy(late->bytes, source, length);
    qp->object.strict->qp.late_write = late;
    hold_begin(&qp->object, qp->inbound.messages);
    return true;
}

void strict_end_request(struct qp *qp, bool accepted)
{
    struct strict *strict = qp->hca->strict;
    strict->may_defer = NULL;
    if (accepted)
        strict_arrival(qp);
    if (!strict->overtaking)
        return;
    nanosleep(&(struct timespec){.tv_nsec = GAP}, NULL);
    strict_settle(qp);
}

void strict_settle(struct qp *qp)
{
    struct late_write *late = qp->object.strict->qp.late_write;
    if (!late)
        return;
    qp->object.strict->qp.late_write = NULL;
    const struct key_use use = {.key = late->rkey,
                                .access = IBV_ACCESS_REMOTE_WRITE,
                                .address = late->extent.address,
                                .length = late->extent.length,
                                .pd = qp->init.pd,
                                .qp = qp};
    struct buffer buffer;
    if (buffer_from_key(&buffer, &use) == FLAW_NONE)
        buffer_write_in_order(&buffer, late->bytes);
    free(late);
}
