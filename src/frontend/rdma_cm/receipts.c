/* Whether the program has acknowledged the events that it has read. The device is never told:
 * librdmacm counts them itself, and waits in silence for that count when an identifier is destroyed
 * or migrated. It gives the address of its record as the identifier's uid, so the count can be read
 * there. A record that does not look as expected is left alone. */
#include "frontend/rdma_cm/id.h"

#include <pthread.h>
#include <time.h>
#include <unistd.h>

#include "device/facts.h"
#include "diagnostics/report.h"
#include "os/memory.h"

#define PATIENCE   (2 * SECOND)
#define FIRST_LOOK (20 * MICROSECOND)
#define LAST_LOOK  (10 * MILLISECOND)

/* How librdmacm's record of an identifier begins. */
struct record {
    struct rdma_cm_id id;
    void *device, *connect_data;
    size_t connect_length;
    uint32_t acknowledged;
    int connect_error, synchronous;
    pthread_cond_t condition;
    pthread_mutex_t mutex;
    uint32_t handle;
};

/* The latest calls that had to wait. One still does if its acknowledgements are still owed. */
static struct {
    struct receipts receipts;
    const char *function;
    pid_t pid;
} waits[8];
static uint32_t wait_count;

struct receipts receipts_of(const struct id *id)
{
    return (struct receipts){id->uid, id->handle, id->endpoint.port_space, id->events_read};
}

uint32_t receipts_owed(const struct receipts *receipts)
{
    struct record record;
    if (receipts->read == 0 || memory_read(0, &record, receipts->uid, sizeof(record)) ||
        record.handle != receipts->handle || record.id.ps != receipts->port_space)
        return 0;
    /* librdmacm acknowledges the event that it keeps for a synchronous identifier. */
    uint64_t settled = (uint64_t)record.acknowledged + (record.id.event != NULL);
    return settled < receipts->read ? receipts->read - (uint32_t)settled : 0;
}

uint32_t receipts_await(struct hca *hca, struct receipts receipts, const char *function)
{
    uint32_t owed = receipts_owed(&receipts);
    if (owed == 0)
        return receipts.read;
    uint32_t slot = wait_count++ % ARRAY_SIZE(waits);
    waits[slot].receipts = receipts;
    waits[slot].function = function;
    waits[slot].pid = getpid();
    /* So that `softhca why` can ask. */
    hca_start(hca);
    hca_unlock(hca);
    /* Another thread may be about to acknowledge. */
    uint64_t deadline = hca_now(hca) + PATIENCE;
    for (uint64_t pause = FIRST_LOOK; owed > 0 && hca_now(hca) < deadline;
         pause = min_u64(2 * pause, LAST_LOOK)) {
        nanosleep(&(struct timespec){.tv_nsec = (long)pause}, NULL);
        owed = receipts_owed(&receipts);
    }
    cause_set("%u of the events that the program has read still need rdma_ack_cm_event", owed);
    bool goes_on = owed > 0 && report_hang(FINDING_UNACKNOWLEDGED_EVENTS, function);
    hca_lock(hca);
    if (goes_on || owed == 0)
        waits[slot].pid = 0;
    return goes_on ? receipts.read - owed : receipts.read;
}

void receipts_describe_waits(struct facts *facts)
{
    for (size_t i = 0; i < ARRAY_SIZE(waits); i++)
        if (waits[i].pid == getpid())
            facts_add_receipts(facts, receipts_owed(&waits[i].receipts), "the identifier",
                               "rdma_ack_cm_event", waits[i].function);
}
