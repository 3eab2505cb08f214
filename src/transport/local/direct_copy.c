/* Doing a WRITE or READ on the spot, in memory that the peer has lent (see grants.c). It completes
 * while the peer spins on its memory, as on hardware, and takes no PSN. */
#include <errno.h>
#include <stdlib.h>
#include <sys/uio.h>
#include <unistd.h>

#include "core/requester.h"
#include "diagnostics/journal.h"
#include "os/system.h"
#include "transport/local/state.h"

/* Bounds how long a peer that is revoking a key waits. */
#define LONGEST_COPY (2U * 1024 * 1024)

#define SMALLEST_PAGE 4096

#define STREAM_GAP   400 /* Nanoseconds: less than any round trip. */
#define STREAM_START 16

static struct grant *slot_for(const struct outbound *outbound, uint32_t qp_number, uint32_t rkey)
{
    return &outbound->grants[(qp_number + (rkey * 0x9e3779b1U >> 16)) % GRANT_SLOTS];
}

void direct_copy_accept(struct local *local, uint32_t lane, const struct grant *shared)
{
    struct outbound *outbound = local_outbound(local, lane);
    if (!outbound ||
        !(outbound->grants || (outbound->grants = calloc(GRANT_SLOTS, sizeof(struct grant)))))
        return;
    struct grant grant;
    memcpy(&grant, shared, sizeof(grant));
    *slot_for(outbound, grant.borrower_qp, grant.rkey) = grant;
}

void direct_copy_forget_qp(struct outbound *outbound, uint32_t qp_number)
{
    for (uint32_t i = 0; outbound->grants && i < GRANT_SLOTS; i++)
        if (outbound->grants[i].borrower_qp == qp_number)
            outbound->grants[i].borrower_qp = 0;
}

static const struct grant *find_grant(const struct outbound *outbound, const struct qp *qp,
                                      uint32_t rkey)
{
    const struct grant *grant = outbound->grants ? slot_for(outbound, qp->number, rkey) : NULL;
    bool valid = grant && grant->borrower_qp == qp->number && grant->rkey == rkey &&
                 grant->lender_qp == qp->attr.dest_qp_num &&
                 grant->lease.epoch ==
                     atomic_load_explicit(&outbound->ring.memory->epoch, memory_order_relaxed);
    return valid ? grant : NULL;
}

/* Within a cache line, nobody can see the last bytes arrive before the others. */
static bool spans_lines(uint64_t address, uint32_t length)
{
    return address % CACHE_LINE + length > CACHE_LINE;
}

/* A page fault inside the copy would hold up a peer that is revoking, for as long as a disk or a
 * userfaultfd likes. So faults are taken first. */
static __attribute__((no_sanitize("address", "thread"))) void touch_pages(const struct buffer *ours)
{
    for (uint32_t i = 0; i < ours->count; i++) {
        uintptr_t at = (uintptr_t)ours->segments[i].bytes, end = at + ours->segments[i].length;
        for (; at < end; at = align_up(at + 1, SMALLEST_PAGE))
            (void)*(const volatile uint8_t *)at;
    }
}

bool direct_copy(struct outbound *outbound, const struct lease *lease, const struct buffer *ours,
                 uint64_t address, bool writes)
{
    struct ring_memory *memory = outbound->ring.memory;
    uint8_t touch = 0;
    struct iovec here[MAX_SGE + 2],
        there[] = {{(void *)lease->guard, 1}, {(void *)address, ours->length}};
    here[0] = (struct iovec){&touch, 1};
    /* The kernel copies one of our elements after another, so a last one orders either direction.
     */
    uint32_t count = 1 + buffer_to_iovecs(ours, here + 1, spans_lines(address, ours->length));

    ssize_t copied = 0;
    touch_pages(ours);
    atomic_store(&memory->borrower, system_thread_id());
    if (atomic_load(&memory->epoch) == lease->epoch)
        copied = writes ? process_vm_writev(outbound->pid, here, count, there, 2, 0)
                        : process_vm_readv(outbound->pid, here, count, there, 2, 0);
    atomic_store_explicit(&memory->borrower, 0, memory_order_release);
    if (copied < 0 && errno != EFAULT && errno != ENOMEM)
        outbound->copies_denied = true;
    return copied == (ssize_t)ours->length + 1;
}

/* A program that posts back to back is not waiting for each request. For that the ring is faster: a
 * small request needs no system call there, and a large one gets both cores. */
static bool is_streaming(struct outbound *outbound, const struct qp *qp)
{
    bool close = qp->sq.done != qp->sq.next;
    if (qp->sq.posted - qp->sq.freed == 1) {
        outbound->last_direct_copy = 0;
    } else if (!close) {
        uint64_t now = hca_now(qp->hca);
        close = now - outbound->last_direct_copy < STREAM_GAP;
        outbound->last_direct_copy = now;
    }
    outbound->close_calls =
        close ? min_u32(outbound->close_calls + 1, 4 * STREAM_START) : outbound->close_calls / 2;
    return outbound->close_calls >= STREAM_START;
}

/* Whatever is wrong with a request, the ring's way finds it again and says so. */
static OUT_OF_LINE bool copy_request(struct outbound *outbound, const struct grant *grant,
                                     const struct qp *qp, const struct request *request)
{
    bool writes = request->operation == OPERATION_WRITE;
    struct buffer whole, part;
    if (!(grant->access & (writes ? IBV_ACCESS_REMOTE_WRITE : IBV_ACCESS_REMOTE_READ)) ||
        !range_contains(grant->iova, grant->length, request->remote.address, request->length) ||
        requester_buffer(qp, request, 0, request->length, &whole) || !buffer_is_direct(&whole))
        return false;
    uint64_t address = grant->address + (request->remote.address - grant->iova);
    for (uint32_t offset = 0; offset < request->length; offset += part.length) {
        buffer_slice(&part, &whole, offset, min_u32(request->length - offset, LONGEST_COPY));
        if (!direct_copy(outbound, &grant->lease, &part, address + offset, writes))
            return false;
    }
    if (outbound->last_direct_copy)
        outbound->last_direct_copy = hca_now(qp->hca);
    return true;
}

/* A direct copy makes no packet, so it is out wherever something wants to see or change those. */
bool direct_copy_suits(const struct qp *qp)
{
    return (qp->init.type == IBV_QPT_RC || qp->init.type == IBV_QPT_UC) && !qp->has_alternate &&
           qp->port->state == IBV_PORT_ACTIVE && !qp->hca->faults && !qp->hca->settings.fragment &&
           !capture_on && !journal_is_exact(&qp->hca->settings) && !qp->paced &&
           !qp->hca->delay_line;
}

bool direct_copy_run(struct link *link, struct route *route, struct qp *qp,
                     const struct request *request)
{
    struct local *local = local_of(link);
    struct outbound *outbound = local_outbound(local, lane_of(qp->attr.dest_qp_num));
    if (!outbound || outbound->pid <= 0 || outbound->copies_denied || request->length == 0 ||
        !direct_copy_suits(qp) || is_streaming(outbound, qp) || qp->sq.done != qp->sq.next)
        return false;
    const struct grant *grant = find_grant(outbound, qp, request->remote.rkey);
    /* On UC an earlier request may be unread, and may have asked for the grant already. */
    if (!qp_is_reliable(qp) && !mark_is_consumed(outbound, route->mark))
        return false;
    if (!grant)
        outbound->wanted_rkey = request->remote.rkey;
    return grant && copy_request(outbound, grant, qp, request);
}
