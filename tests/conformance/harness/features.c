/* The only grounds for a skip. A row states a fact about a card or its provider, or a limit of
 * --abi that docs/adapters.md has, and never a fault. ../features.c checks that the adapter does
 * refuse what it is said to lack. An adapter may be named with a link, as in mlx5-ib. */
#include "harness.h"

#include <stdio.h>

#define EVERY "mlx4 mlx5 pvrdma qedr"

static const struct lack {
    enum feature feature;
    const char *adapters, *reason;
} lacks[] = {
    {UC_QPS, "pvrdma qedr", "the card has no UC QPs"},
    {UD_QPS, "qedr", "the provider has no UD QPs"},
    {XRC_QPS, "pvrdma", "the card has no XRC"},
    {RAW_QPS, "pvrdma qedr", "the card has no raw packet QPs"},
    {IPV6_FLOWS, "mlx4", "the card does not steer by IPv6 addresses"},
    {FLOW_TAGS, "mlx4 pvrdma qedr", "the card tags no frames"},
    {WORK_QUEUES, "pvrdma qedr", "the provider has no work queues"},
    {SEGMENTATION, "mlx4 pvrdma qedr", "the provider cannot post IBV_WR_TSO"},
    {MULTICAST, "pvrdma qedr", "the provider has no multicast"},
    {CREATION_FLAGS, "pvrdma qedr", "the provider takes no flags for a new QP"},
    {WINDOWS, "pvrdma qedr", "the provider has no memory windows"},
    {REREGISTRATION, "pvrdma qedr", "the provider cannot change a region"},
    {PAGING, "mlx4 pvrdma qedr", "the card has no on-demand paging"},
    {NULL_REGIONS, "mlx4 pvrdma qedr", "the provider has no null regions"},
    {NULL_REGIONS, "mlx5", "--abi offers the provider no key for null regions"},
    {PARENT_DOMAINS, "mlx4 pvrdma qedr", "the provider has no parent or thread domains"},
    {WR_API, "mlx4 pvrdma qedr", "the provider has no ibv_wr_* calls"},
    {ATOMIC_WRITES, EVERY, "the card has no atomic WRITE"},
    {EXTENDED_CQS, "pvrdma qedr", "the provider has no extended CQs"},
    {TIMESTAMPS, "pvrdma qedr", "the card has no clock"},
    {WALL_CLOCK, "mlx4 pvrdma qedr", "the provider gives no completion a time of day"},
    {RESIZING_CQS, "pvrdma qedr", "the provider cannot resize a CQ"},
    {RESIZING_QPS, EVERY, "the card cannot resize a QP"},
    {RESIZING_SRQS, EVERY, "the card cannot resize an SRQ"},
    {RATE_LIMITS, EVERY, "the card limits the rate of no connected or UD QP"},
    {DEVICE_MEMORY, "mlx4 pvrdma qedr", "the card has no device memory"},
    {IMPORTS, "mlx4 pvrdma qedr", "the provider imports no context"},
    {IMPORTS, "mlx5",
     "an imported context makes its queues by ioctl(), and --abi takes only write()"},
    {CLOSING_TARGETS, "mlx5", "the provider crashes when it destroys a QP of ibv_open_qp"},
    {OPENING_TARGETS, "qedr", "the provider has no ibv_open_qp"},

    {OWN_LIMITS, EVERY, "the card has limits of its own"},
    {OWN_REFUSALS, EVERY, "the provider refuses the call itself, with no explanation"},
    {ERRNO_ON_REFUSAL, "mlx5 pvrdma qedr", "the provider sets no errno when it refuses a call"},
    {STATE_CHECKS, "mlx4", "the provider posts in any state"},
    {STATE_CHECKS, "mlx5", "the provider takes an early post for one with too long a list"},
    {OPCODE_CHECKS, EVERY, "the provider posts any opcode to any QP"},
    {INLINE_CHECKS, "pvrdma", "the provider does not know how much inline data a QP takes"},
    {POLLED_SLOTS, "pvrdma", "the card frees a send's slot as it completes"},
    {CHECKED_ADDRESSES, "mlx4 mlx5-ib pvrdma qedr",
     "the provider makes address handles without the driver"},
    {IPV6_ADDRESSES, "pvrdma", "the provider makes no address handle for a global IPv6 address"},
    {PACED_ADDRESSES, "pvrdma", "the provider drops an address handle's static rate"},
    {STILL_COMPLETIONS, EVERY, "the provider moves completions when it destroys a QP"},
    {INHERITED_CONTEXTS, EVERY, "under --abi a context works only in the process that opened it"},
    {IDLE_SILENCE, "mlx4 mlx5", "programs may ring the card's doorbells, so these are scanned"},
    {POSITIVE_ERRORS, "qedr", "the provider negates the errno of a refused post"},
    {LIST_CHECKS, "qedr", "the provider posts a send with up to 18 entries"},
    {RECEIVE_CHECKS, "qedr", "the provider posts receives for as long as their ring has room"},
    {DIRECT_RESETS, "qedr", "on RoCE the provider resets only a QP that it knows to be in Error"},
    {BUSY_DOMAINS, "qedr", "the provider frees an XRC domain that it has failed to close"},
    {WHOLE_SRQS, "mlx5", "the provider keeps half of an SRQ in reserve"},
    {SILENT_PROVIDER, "qedr", "the provider prints its own line about each error"},
    {SILENT_EMPTY_SRQS, "qedr", "the card reports an SRQ that has run empty"},
};

const char *lack_of(enum feature feature)
{
    const char *abi = getenv("SOFTHCA_ABI");
    char adapter[32], with_link[48], list[64];

    if (!abi || !*abi)
        return NULL;
    int length = (int)strcspn(abi, ":");

    snprintf(adapter, sizeof(adapter), " %.*s ", length, abi);
    snprintf(with_link, sizeof(with_link), " %.*s-%s ", length, abi,
             getenv("SOFTHCA_LINK") ?: "roce");
    for (const struct lack *lack = lacks; lack < lacks + COUNT(lacks); lack++) {
        if (lack->feature != feature)
            continue;
        snprintf(list, sizeof(list), " %s ", lack->adapters);
        if (strstr(list, adapter) || strstr(list, with_link))
            return lack->reason;
    }
    return NULL;
}

void need(enum feature feature)
{
    if (!has(feature))
        end_as_skipped(lack_of(feature));
}

static const char *lack_of_qp_type(enum ibv_qp_type type)
{
    switch (type) {
    case IBV_QPT_UC:
        return lack_of(UC_QPS);
    case IBV_QPT_UD:
        return lack_of(UD_QPS);
    case IBV_QPT_RAW_PACKET:
        return lack_of(RAW_QPS);
    default:
        return NULL;
    }
}

bool has_qp_type(enum ibv_qp_type type)
{
    return !lack_of_qp_type(type);
}

void need_qp_type(enum ibv_qp_type type)
{
    if (!has_qp_type(type))
        end_as_skipped(lack_of_qp_type(type));
}
