/* Work requests: starting them late, and what the program does to their buffers meanwhile. */
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

#include "base/random.h"
#include "core/interfaces.h"
#include "core/requester.h"
#include "core/strict/state.h"

#define DIGEST_CHUNK 16384
/* How many of the latest receives a new one is compared with. */
#define COMPARED_RECEIVES 64

static struct shadow *shadow_at(const struct qp *qp, uint32_t index)
{
    return &qp->object.strict->qp.shadows[index & qp->object.strict->qp.mask];
}

int strict_resize_sends(struct qp *qp, uint32_t slots)
{
    struct strict_object *state = qp->object.strict;
    if (state->qp.shadows && slots - 1 <= state->qp.mask)
        return 0;
    struct shadow *shadows = calloc(slots, sizeof(*shadows));
    if (!shadows)
        return refuse(ENOMEM, "there is no memory to check %u send requests", slots);
    for (uint32_t i = qp->sq.freed; state->qp.shadows && i != qp->sq.posted; i++)
        shadows[i & (slots - 1)] = *shadow_at(qp, i);
    free(state->qp.shadows);
    state->qp.shadows = shadows;
    state->qp.mask = slots - 1;
    return 0;
}

void strict_reset_sends(struct qp *qp)
{
    qp->object.strict->qp.released = qp->object.strict->qp.fetch_mark = 0;
}

/* A process on another host may have the same node number. */
static bool is_this_process(const struct hca *hca, uint32_t qp_number, uint16_t lid,
                            const union ibv_gid *gid)
{
    return node_of(qp_number) == hca->node && interfaces_have_address(hca, lid, gid);
}

void strict_arrival(const struct qp *qp)
{
    qp->hca->strict->arrivals += !is_this_process(qp->hca, qp->attr.dest_qp_num,
                                                  qp->path.destination_lid, &qp->path.destination);
}

void strict_datagram_arrival(const struct qp *qp, uint32_t source_qp, const struct path *path)
{
    qp->hca->strict->arrivals +=
        !path || !is_this_process(qp->hca, source_qp, path->source_lid, &path->source);
}

/* Changes whenever something comes that could be the answer to one of the QP's requests, and so
 * could have told the program that the device is done with it. */
static uint64_t news_for(const struct qp *qp)
{
    return qp->hca->strict->arrivals + qp->inbound.messages;
}

static bool reads_memory(const struct request *request)
{
    return request->sge_count > 0 && !(request->flags & IBV_SEND_INLINE) &&
           !request_fetches(request) && request->status == IBV_WC_SUCCESS;
}

/* False if the bytes cannot be read, which the request will find for itself. */
static bool digest_buffer(const struct buffer *buffer, uint64_t *digest)
{
    /* Under the adapter's lock. The calling thread's stack may be small. */
    static uint64_t words[DIGEST_CHUNK / sizeof(uint64_t)];
    *digest = 0;
    for (uint32_t offset = 0, length; offset < buffer->length; offset += length) {
        length = min_u32(buffer->length - offset, DIGEST_CHUNK);
        uint32_t count = (length + 7) / 8;
        struct buffer part;
        buffer_slice(&part, buffer, offset, length);
        words[count - 1] = 0;
        if (!buffer_read(&part, words))
            return false;
        for (uint32_t i = 0; i < count; i++)
            *digest = random_next(digest) ^ words[i];
    }
    return true;
}

/* Another process's memory, lists of pages, and requests with some inline data are left out. */
static bool find_buffer(const struct qp *qp, const struct request *request, struct buffer *buffer)
{
    if (request->flags & REQUEST_MIXED || request->length > qp->hca->settings.limits.max_msg_size ||
        requester_buffer(qp, request, 0, request->length, buffer))
        return false;
    for (uint32_t i = 0; i < buffer->count; i++)
        if (buffer->segments[i].mr->owner || buffer->segments[i].mr->extent_count != 1)
            return false;
    return true;
}

static bool device_has_written(const struct qp *qp, const struct buffer *buffer, uint64_t since)
{
    for (uint32_t i = 0; i < buffer->count; i++) {
        const struct segment *segment = &buffer->segments[i];
        struct extent extent = {segment->mr->extents[0].address + segment->offset, segment->length};
        if (memory_written_since(qp->hca->strict, since, extent))
            return true;
    }
    return false;
}

static void check_unchanged(const struct qp *qp, uint32_t index)
{
    const struct request *request = send_queue_at(&qp->sq, index);
    struct shadow *shadow = shadow_at(qp, index);
    struct buffer buffer;
    uint64_t digest;
    if (!shadow->has_digest || !find_buffer(qp, request, &buffer) ||
        !digest_buffer(&buffer, &digest) || digest == shadow->digest)
        return;
    shadow->has_digest = false;
    if (device_has_written(qp, &buffer, shadow->writes))
        return;
    cause_set("the %u bytes at %#" PRIx64 " of %s wr_id %" PRIu64
              " on QP %#x were changed or freed "
              "before it completed; poll its completion first, or post it with IBV_SEND_INLINE",
              request->length, request->sges[0].addr, request_name(request->opcode), request->wr_id,
              qp->number);
    report(FINDING_BUFFER_CHANGED, "posted", &shadow->site);
}

/* Whether two lists name a byte in common. Under different keys an address may mean other bytes. */
static bool lists_overlap(const struct ibv_sge *first, uint32_t first_count,
                          const struct ibv_sge *second, uint32_t second_count)
{
    for (uint32_t i = 0; i < first_count; i++)
        for (uint32_t j = 0; j < second_count; j++)
            if (first[i].lkey == second[j].lkey &&
                extents_overlap((struct extent){first[i].addr, first[i].length},
                                (struct extent){second[j].addr, second[j].length}))
                return true;
    return false;
}

/* What `request` does to the bytes of an earlier fetch if it does not wait for it, or NULL. */
static const char *find_hazard(const struct request *request, const struct request *fetch)
{
    if (reads_memory(request) &&
        lists_overlap(request->sges, request->sge_count, fetch->sges, fetch->sge_count))
        return "sends";
    if (request->operation == OPERATION_WRITE && fetch->operation == OPERATION_READ &&
        request->remote.rkey == fetch->remote.rkey &&
        extents_overlap((struct extent){request->remote.address, request->length},
                        (struct extent){fetch->remote.address, fetch->length}))
        return "overwrites remote";
    return NULL;
}

/* The program knows that a READ is over only once it has polled that completion, or a later one. */
static void check_fenced(const struct qp *qp, const struct request *request)
{
    const struct send_queue *queue = &qp->sq;
    if (qp->object.strict->qp.fetch_mark - queue->freed - 1 >= queue->posted - queue->freed)
        return;
    const struct request *earlier = request;
    for (uint32_t i = queue->posted; i != queue->freed && !(earlier->flags & IBV_SEND_FENCE);) {
        earlier = send_queue_at(queue, --i);
        const char *hazard = request_fetches(earlier) ? find_hazard(request, earlier) : NULL;
        if (!hazard)
            continue;
        cause_set("%s wr_id %" PRIu64 " on QP %#x %s bytes that %s wr_id %" PRIu64 " may not have "
                  "fetched yet; add IBV_SEND_FENCE, or poll that completion first",
                  request_name(request->opcode), request->wr_id, qp->number, hazard,
                  request_name(earlier->opcode), earlier->wr_id);
        report(FINDING_MISSING_FENCE, "posted", &shadow_at(qp, queue->posted)->site);
        return;
    }
}

static void check_elements(const struct ibv_sge *sges, uint32_t count, const char *what,
                           uint64_t wr_id)
{
    for (uint32_t i = 0; i < count; i++) {
        if (sges[i].length > 0)
            continue;
        cause_set("element %u of %s wr_id %" PRIu64 " has a length of 0, which some adapters take "
                  "for 2 GiB; leave it out, even if num_sge is then 0",
                  i, what, wr_id);
        struct site site = site_here();
        report(NOTE_EMPTY_ELEMENT, "posted", &site);
        return;
    }
}

void strict_post(struct qp *qp, const struct ah *ah)
{
    const struct request *request = send_queue_at(&qp->sq, qp->sq.posted);
    struct shadow *shadow = shadow_at(qp, qp->sq.posted);
    *shadow = (struct shadow){.site = site_here(),
                              .ah_handle = ah ? ah->object.handle : 0,
                              .writes = qp->hca->strict->writes,
                              .news = news_for(qp)};
    check_elements(request->sges, request->sge_count, request_name(request->opcode),
                   request->wr_id);
    if (qp->state != IBV_QPS_RTS && qp->state != IBV_QPS_SQD)
        return;
    struct buffer buffer;
    shadow->has_digest = reads_memory(request) && find_buffer(qp, request, &buffer) &&
                         digest_buffer(&buffer, &shadow->digest);
    if (request_fetches(request))
        qp->object.strict->qp.fetch_mark = qp->sq.posted + 1;
    else
        check_fenced(qp, request);
    hold_begin(&qp->object, qp->sq.posted);
}

void sends_release(struct qp *qp)
{
    strict_settle(qp);
    qp->object.strict->qp.released = qp->sq.posted;
    qp_progress(qp);
}

bool strict_may_start(struct qp *qp)
{
    return (int32_t)(qp->object.strict->qp.released - qp->sq.next) > 0;
}

/* A request that is sent again may have been answered, and its buffer be in use for the next. */
void strict_sent(struct qp *qp)
{
    struct shadow *shadow = shadow_at(qp, qp->sq.next);
    if (!shadow->sent)
        check_unchanged(qp, qp->sq.next);
    shadow->sent = true;
}

void strict_reap(struct qp *qp, uint32_t send_mark)
{
    if (shadow_at(qp, send_mark - 1)->news == news_for(qp))
        check_unchanged(qp, send_mark - 1);
}

/* Whether the device has yet to use the request's memory, for all that the program can tell. */
static bool is_pending(const struct qp *qp, uint32_t index)
{
    const struct send_queue *queue = &qp->sq;
    const struct request *request = send_queue_at(queue, index);
    const struct shadow *shadow = shadow_at(qp, index);
    if (request->flags & IBV_SEND_SIGNALED && shadow->news == news_for(qp))
        return true;
    bool done = index - queue->freed < queue->done - queue->freed;
    return !done && (!shadow->sent || request_fetches(request));
}

void sends_check_region(struct qp *qp, const struct mr *mr)
{
    uint32_t lkey = mr->key.lkey;
    for (uint32_t i = qp->sq.freed; qp->state == IBV_QPS_RTS && i != qp->sq.posted; i++) {
        const struct request *request = send_queue_at(&qp->sq, i);
        bool uses = false;
        for (uint32_t j = 0; !(request->flags & IBV_SEND_INLINE) && j < request->sge_count; j++)
            uses |= request->sges[j].lkey == lkey && request->sges[j].length > 0;
        if (!uses || !is_pending(qp, i))
            continue;
        cause_set("the region with lkey %#x was deregistered while %s wr_id %" PRIu64 " on QP %#x "
                  "was using it; poll that completion first",
                  lkey, request_name(request->opcode), request->wr_id, qp->number);
        struct site site = site_here();
        report(FINDING_REGION_IN_USE, "deregistered", &site);
        return;
    }
}

static const struct request *find_pending_user(const struct qp *qp, const struct ah *ah)
{
    for (uint32_t i = qp->sq.freed; qp->state == IBV_QPS_RTS && i != qp->sq.posted; i++)
        if (shadow_at(qp, i)->ah_handle == ah->object.handle && is_pending(qp, i))
            return send_queue_at(&qp->sq, i);
    return NULL;
}

void strict_destroy_ah(const struct ah *ah)
{
    list_for_each (struct qp, qp, &ah->object.context->objects[OBJECT_QP], object.link) {
        const struct request *request = find_pending_user(qp, ah);
        if (!request)
            continue;
        cause_set("an address handle was destroyed while %s wr_id %" PRIu64 " on QP %#x was using "
                  "it; poll that completion first",
                  request_name(request->opcode), request->wr_id, qp->number);
        struct site site = site_here();
        report(FINDING_ADDRESS_IN_USE, "destroyed", &site);
        return;
    }
}

void strict_report_stuck(void)
{
    struct site site = site_here();
    report(FINDING_NEVER_SIGNALLED, "posted", &site);
}

void strict_post_receive(const struct receive_queue *queue, const struct ibv_recv_wr *posted)
{
    check_elements(posted->sg_list, (uint32_t)posted->num_sge, "receive", posted->wr_id);
    uint32_t oldest = queue->count - min_u32(queue->count, COMPARED_RECEIVES);
    for (uint32_t i = queue->count; i-- > oldest;) {
        const struct receive *receive = receive_queue_at(queue, i);
        if (!lists_overlap(receive->sges, receive->sge_count, posted->sg_list,
                           (uint32_t)posted->num_sge))
            continue;
        cause_set("receive wr_id %" PRIu64 " shares bytes with wr_id %" PRIu64 ", which is still "
                  "posted, so one message can overwrite another",
                  posted->wr_id, receive->wr_id);
        struct site site = site_here();
        report(NOTE_OVERLAPPING_RECEIVES, "posted", &site);
        return;
    }
}
