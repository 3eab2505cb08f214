#include "core/fault.h"

#include "base/random.h"

_Static_assert((int)FAULT_OBJECT_MR == OBJECT_MR && FAULT_OBJECT_PD + 1 == OBJECT_KINDS,
               "enum fault_object follows enum object_kind");

static bool admits(uint64_t wanted, uint64_t value)
{
    return wanted == FAULT_ANY || wanted == value;
}

static bool admits_peer(const struct fault_rule *rule, const struct fault_subject *subject)
{
    if (!rule->has_peer && !rule->peer_host)
        return true;
    if (!subject->peer)
        return false;
    if (rule->has_peer)
        return gid_equal(&rule->peer, subject->peer);
    const struct in6_addr ip = gid_to_ip(subject->peer);
    return cluster_find_address(subject->port->device->hca->settings.cluster->plan, &ip).host ==
           rule->peer_host;
}

bool fault_matches(const struct fault_rule *rule, const struct fault_subject *subject)
{
    const struct device *device = subject->port ? subject->port->device : subject->device;
    return admits(rule->device, device ? device->index : FAULT_ANY) &&
           admits(rule->port, subject->port ? subject->port->number : FAULT_ANY) &&
           admits(rule->qp, subject->qp_number) && admits(rule->operation, subject->operation) &&
           admits(rule->object, subject->object) && admits(rule->wr_id, subject->wr_id) &&
           admits(rule->service, subject->service) && admits_peer(rule, subject);
}

static bool is_in_force(const struct fault *fault)
{
    if (fault->rule.after == 0 && fault->ends == NEVER)
        return true;
    uint64_t now = hca_now(fault->hca);
    return now >= fault->begins && now < fault->ends;
}

/* Counts a match, and says whether it is one to strike. */
static bool is_chosen(struct fault *fault)
{
    const struct fault_rule *rule = &fault->rule;
    return ++fault->tally.matches >= rule->nth &&
           (fault->tally.matches - rule->nth) % rule->every == 0 &&
           fault->tally.strikes < rule->count &&
           random_below(&fault->tally.random, FAULT_CERTAIN) < rule->rate;
}

void fault_note_strike(struct fault *fault)
{
    fault->tally.strikes++;
    cause_set("the fault \"%s\" was injected", fault->rule.text);
}

struct fault *fault_strike(struct hca *hca, enum fault_kind kind,
                           const struct fault_subject *subject)
{
    struct fault *first = NULL;
    for (uint32_t i = 0; i < hca->faults->count; i++) {
        struct fault *fault = &hca->faults->list[i];
        if (fault->rule.kind == kind && fault_matches(&fault->rule, subject) &&
            is_in_force(fault) && is_chosen(fault) && !first)
            first = fault;
    }
    if (first)
        fault_note_strike(first);
    return first;
}

void fault_flip_bit(struct fault *fault, uint8_t *bytes, uint32_t length)
{
    uint32_t bit = random_below(&fault->tally.random, 8 * length);
    bytes[bit / 8] ^= (uint8_t)(1U << bit % 8);
}

enum fault_operation fault_operation_of(uint8_t operation)
{
    static const enum fault_operation operations[] = {
        [OPERATION_SEND] = FAULT_OP_SEND,
        [OPERATION_WRITE] = FAULT_OP_WRITE,
        [OPERATION_READ] = FAULT_OP_READ,
        [OPERATION_COMPARE_SWAP] = FAULT_OP_ATOMIC,
        [OPERATION_FETCH_ADD] = FAULT_OP_ATOMIC,
        [OPERATION_ATOMIC_WRITE] = FAULT_OP_ATOMIC,
        [OPERATION_READ_RESPONSE] = FAULT_OP_RESPONSE,
        [OPERATION_ACKNOWLEDGE] = FAULT_OP_ACK,
        [OPERATION_ATOMIC_ACKNOWLEDGE] = FAULT_OP_RESPONSE,
    };
    return operation < ARRAY_SIZE(operations) ? operations[operation] : FAULT_OP_OTHER;
}

struct fault_subject fault_subject_of(const struct qp *qp)
{
    return (struct fault_subject){
        .device = qp->object.context->device, .port = qp->port, .qp_number = qp->number};
}

void fault_try_request(struct qp *qp, struct request *request)
{
    if (request->status != IBV_WC_SUCCESS || qp->state == IBV_QPS_ERR || qp->state == IBV_QPS_SQE)
        return;
    struct fault_subject subject = fault_subject_of(qp);
    subject.operation = fault_operation_of(request->operation);
    subject.wr_id = request->wr_id;
    const struct fault *fault = fault_strike(qp->hca, FAULT_FAIL, &subject);
    if (fault)
        request_doom(qp, request, (enum ibv_wc_status)fault->rule.status);
}

bool fault_refuses_creation(const struct context *context, enum object_kind kind)
{
    return fault_strike(context->hca, FAULT_FAIL_CREATE,
                        &(struct fault_subject){.device = context->device, .object = kind});
}

bool fault_partitions(const struct port *port, uint32_t qp_number, const union ibv_gid *peer)
{
    return fault_strike(
        port->device->hca, FAULT_PARTITION,
        &(struct fault_subject){.port = port, .qp_number = qp_number, .peer = peer});
}
