/* Lending memory to a peer, so that its WRITEs and READs need nothing of this process.
 *
 * A request that the responder has accepted earns a grant for its QP and rkey. All of a peer's
 * grants end together, when the epoch in its ring moves on. The peer announces itself as the
 * borrower, looks at the epoch, and copies; we move the epoch, and look for a borrower. One that
 * has yet to start its copy is shut out by the guard: a page of ours that each of its copies
 * touches first. One that is inside a copy is waited for, however long that takes. */
#include <sched.h>
#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

#include "core/request_checks.h"
#include "os/copier.h"
#include "os/system.h"
#include "protocol/ib/connection.h"
#include "transport/local/state.h"

#define PATIENCE MILLISECOND

static uint32_t lent_bit(uint32_t number)
{
    return (number * 0x9e3779b1U >> 16) % (LENT_WORDS * 64);
}

static void note_lent(struct inbound_ring *inbound, uint32_t number)
{
    inbound->lent[lent_bit(number) / 64] |= UINT64_C(1) << lent_bit(number) % 64;
}

/* At a random address, where a program that this one execs will have nothing. */
static uint8_t *make_guard(void)
{
    size_t page = (size_t)getpagesize();
    uintptr_t near = (uintptr_t)make_guard, span = (uintptr_t)1 << (sizeof(void *) == 8 ? 36 : 28);
    uintptr_t hint = (near - span - (uintptr_t)system_random() % span) & ~(page - 1);
    uint8_t *guard =
        mmap((void *)hint, page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (guard == MAP_FAILED)
        return NULL;
    madvise(guard, page, MADV_DONTFORK);
    return guard;
}

static void free_guard(uint8_t **guard)
{
    if (*guard)
        munmap(*guard, 1);
    *guard = NULL;
}

/* Only to a peer whose threads we can watch, which takes the same right as reading its memory. */
bool grants_lease(struct inbound_ring *inbound, struct lease *lease)
{
    if (unlikely(inbound->closed_guard) && !atomic_load(&inbound->ring.memory->borrower))
        free_guard(&inbound->closed_guard);
    if (!inbound->guard && !inbound->closed_guard && inbound->pid > 0 &&
        atomic_load(&inbound->ring.memory->can_pull) && copiers_are_visible())
        inbound->guard = make_guard();
    *lease = (struct lease){inbound->epoch, (uintptr_t)inbound->guard};
    return inbound->guard;
}

static void offer(struct inbound_ring *inbound, struct qp *qp, const struct packet *request)
{
    struct local *local = inbound->local;
    const struct key *key;
    struct lease lease;
    if (!grants_lease(inbound, &lease))
        return;
    uint32_t access = request_rights(qp, request->fragment.rkey, &key);
    if (!access || key->mr->backing != MR_DIRECT)
        return;
    enum send_result ignored;
    struct outbound *outbound = sending_reach(local, inbound->lane, &ignored);
    struct record *record =
        outbound ? ring_reserve(&outbound->ring, sizeof(struct grant_record)) : NULL;
    if (!record)
        return;
    ((struct grant_record *)record)->grant =
        (struct grant){.borrower_qp = request->source_qp,
                       .lender_qp = qp->number,
                       .rkey = key->rkey,
                       .access = access,
                       .iova = key->iova,
                       .length = key->length,
                       .address = key->mr->only_extent.address + key->mr_offset,
                       .lease = lease};
    note_lent(inbound, key->rkey >> 8);
    note_lent(inbound, ~qp->number);
    sending_commit(outbound, record, sizeof(struct grant_record), RECORD_GRANT, 0);
}

/* Adapters run a request from anyone, and a short one whatever its path MTU. Only a peer that is
 * properly connected gets a grant. The QP's own route must be this link too, since that is the one
 * that hears of its end. */
static bool is_connected(const struct qp *qp, const struct inbound_ring *inbound,
                         const struct packet *request)
{
    const struct connection *connection = qp->transport_state;
    return qp->attr.dest_qp_num == request->source_qp &&
           lane_of(request->source_qp) == inbound->lane && request->mtu == qp->mtu &&
           connection->route.link == &inbound->local->link;
}

OUT_OF_LINE void grants_receive(struct inbound_ring *inbound, const struct packet *request)
{
    struct local *local = inbound->local;
    struct qp *qp = qp_find(local->hca, request->destination_qp);
    bool ours = qp && qp->engine == local->engine && qp->transport == &local->ib->transport;
    uint64_t before = ours ? responder_progress(qp) : 0;
    ib_receive(local->ib, request);
    if (ours && responder_progress(qp) > before && qp_can_receive(qp) && direct_copy_suits(qp) &&
        is_connected(qp, inbound, request))
        offer(inbound, qp, request);
}

void grants_end_epoch(struct inbound_ring *inbound)
{
    _Atomic int32_t *borrower = &inbound->ring.memory->borrower;
    memset(inbound->lent, 0, sizeof(inbound->lent));
    /* Sequentially consistent, as are the borrower's store and load in direct_copy.c. */
    atomic_store(&inbound->ring.memory->epoch, ++inbound->epoch);
    uint64_t start = system_now();
    while (atomic_load(borrower) && system_now() - start < PATIENCE)
        sched_yield();
    if (!atomic_load(borrower)) {
        free_guard(&inbound->closed_guard);
        return;
    }
    if (!inbound->guard)
        return;
    /* The page stays reserved, so that nothing else comes to lie at its address, until the borrower
     * has been seen outside. Any later copy sees the new epoch. */
    if (mprotect(inbound->guard, 1, PROT_NONE) == 0)
        inbound->closed_guard = inbound->guard;
    else
        munmap(inbound->guard, 1);
    inbound->guard = NULL;
    struct copier copier = {0};
    for (pid_t thread;
         (thread = atomic_load(borrower)) && copier_may_be_inside(&copier, inbound->pid, thread);)
        nanosleep(&(struct timespec){.tv_nsec = 100 * MICROSECOND}, NULL);
}

static void recall(struct local *local, uint32_t number)
{
    list_for_each (struct inbound_ring, inbound, &local->inbounds, link)
        if (inbound->lent[lent_bit(number) / 64] >> lent_bit(number) % 64 & 1)
            grants_end_epoch(inbound);
}

void grants_recall_key(struct local *local, uint32_t key)
{
    recall(local, key >> 8);
}

void grants_recall_qp(struct local *local, uint32_t qp_number)
{
    recall(local, ~qp_number);
}

void local_recall_grants(struct local *local)
{
    for_each_local (engine, local->node)
        list_for_each (struct inbound_ring, inbound, &engine->inbounds, link)
            if (inbound->guard)
                grants_end_epoch(inbound);
}

void grants_end(struct inbound_ring *inbound)
{
    if (!inbound->guard && !inbound->closed_guard)
        return;
    grants_end_epoch(inbound);
    free_guard(&inbound->guard);
    if (inbound->closed_guard && kill(inbound->pid, 0) != 0)
        free_guard(&inbound->closed_guard);
}
