#include "core/fault.h"

#include <errno.h>

#include "base/random.h"
#include "core/observe.h"
#include "core/subnet.h"
#include "diagnostics/report.h"

_Static_assert((int)FAULT_OBJECT_MR == OBJECT_MR && (int)FAULT_OBJECT_CHANNEL == OBJECT_KINDS,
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
    return port_find_peer(subject->port, subject->peer, subject->peer_lid).host == rule->peer_host;
}

/* A rule that names no object counts only the core's. */
static bool admits_object(const struct fault_rule *rule, const struct fault_subject *subject)
{
    return rule->object == subject->object ||
           (rule->object == FAULT_ANY &&
            (rule->kind != FAULT_FAIL_CREATE || subject->object < FAULT_OBJECT_CHANNEL));
}

bool fault_matches(const struct fault_rule *rule, const struct fault_subject *subject)
{
    const struct device *device = subject->port ? subject->port->device : subject->device;
    return admits(rule->device, device ? device->index : FAULT_ANY) &&
           admits(rule->port, subject->port ? subject->port->number : FAULT_ANY) &&
           admits(rule->qp, subject->qp_number) && admits(rule->operation, subject->operation) &&
           admits_object(rule, subject) && admits(rule->wr_id, subject->wr_id) &&
           admits(rule->call, subject->call) && admits(rule->site, subject->site) &&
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
    observe_note(fault->hca, TRACK_DEVICE, 0, "fault", "%s", fault->rule.text);
}

static void report_point(enum fault_kind kind, const struct fault_subject *subject)
{
    struct fault_rule rule = {.kind = kind,
                              .operation = subject->operation,
                              .object = subject->object,
                              .call = subject->call};
    if (!fault_rule_write_for_site(&rule))
        return;
    const struct site site = site_here();
    rule.site = site_digest(&site);
    fault_rule_write_for_site(&rule);
    cause_set("%s", rule.text);
    report(FAULT_POINT, "called", &site);
}

static bool strikes(struct fault *fault, struct fault_subject subject)
{
    if (fault->rule.site == FAULT_ANY)
        return fault_matches(&fault->rule, &subject) && is_in_force(fault) && is_chosen(fault);
    if (fault->tally.strikes >= fault->rule.count)
        return false;
    const struct site site = site_here();
    subject.site = site_digest(&site);
    if (!fault_matches(&fault->rule, &subject) || !is_in_force(fault) || !is_chosen(fault))
        return false;
    cause_set("%s", fault->rule.text);
    report(FAULT_STRIKE, "called", &site);
    return true;
}

struct fault *fault_strike(struct hca *hca, enum fault_kind kind,
                           const struct fault_subject *subject)
{
    struct fault *first = NULL;
    for (uint32_t i = 0; i < hca->faults->count; i++) {
        struct fault *fault = &hca->faults->list[i];
        if (fault->rule.kind == FAULT_SURVEY && kind > FAULT_PARTITION)
            report_point(kind, subject);
        else if (fault->rule.kind == kind && strikes(fault, *subject) && !first)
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

static struct fault_subject subject_of_post(const struct object *queue,
                                            enum fault_operation operation, uint64_t wr_id)
{
    struct fault_subject subject = queue->kind == OBJECT_QP
                                       ? fault_subject_of((const struct qp *)queue)
                                       : (struct fault_subject){.device = queue->context->device};
    subject.operation = operation;
    subject.wr_id = wr_id;
    return subject;
}

void fault_try_request(struct qp *qp, struct request *request)
{
    if (request->status != IBV_WC_SUCCESS || qp->state == IBV_QPS_ERR || qp->state == IBV_QPS_SQE)
        return;
    const struct fault_subject subject =
        subject_of_post(&qp->object, fault_operation_of(request->operation), request->wr_id);
    const struct fault *fault = fault_strike(qp->hca, FAULT_FAIL, &subject);
    if (fault)
        request_doom(qp, request, (enum ibv_wc_status)fault->rule.status);
}

enum ibv_wc_status fault_try_receive(const struct object *queue, uint64_t wr_id)
{
    const struct fault_subject subject = subject_of_post(queue, FAULT_OP_RECEIVE, wr_id);
    const struct fault *fault = fault_strike(object_hca(queue), FAULT_FAIL_RECEIVE, &subject);
    return fault ? (enum ibv_wc_status)fault->rule.status : IBV_WC_SUCCESS;
}

int fault_try_call(struct hca *hca, enum fault_kind kind, const struct fault_subject *subject)
{
    const struct fault *fault = fault_strike(hca, kind, subject);
    return fault ? -(int)fault->rule.error : 0;
}

int fault_try_post(const struct object *queue, enum fault_operation operation, uint64_t wr_id)
{
    const struct fault_subject subject = subject_of_post(queue, operation, wr_id);
    return fault_try_call(object_hca(queue), FAULT_FAIL_POST, &subject);
}

int fault_try_send(const struct qp *qp, const struct ibv_send_wr *wr)
{
    uint8_t operation =
        wr->opcode < OPCODE_COUNT ? opcode_facts[wr->opcode].operation : OPERATION_COUNT;
    return fault_try_post(&qp->object, fault_operation_of(operation), wr->wr_id);
}

bool fault_refuses_creation(const struct device *device, enum fault_object object)
{
    const struct fault_subject subject = {.device = device, .object = object};
    struct faults *faults = device->hca->faults;
    for (struct fault *fault = faults->list; fault < faults->list + faults->count; fault++) {
        if (fault->rule.kind == FAULT_DEVICE_REMOVAL && object != FAULT_OBJECT_CHANNEL &&
            fault_matches(&fault->rule, &subject) && is_in_force(fault)) {
            cause_set("the fault \"%s\" has removed %s", fault->rule.text, device->name);
            return true;
        }
    }
    return fault_strike(device->hca, FAULT_FAIL_CREATE, &subject);
}

int fault_check_creation(const struct device *device, enum fault_object object)
{
    return device->hca->faults && fault_refuses_creation(device, object) ? -ENOMEM : 0;
}

bool fault_partitions(const struct port *port, uint32_t qp_number, const union ibv_gid *peer,
                      uint16_t peer_lid)
{
    struct hca *hca = port->device->hca;
    const struct fault_subject subject = {
        .port = port, .qp_number = qp_number, .peer = peer, .peer_lid = peer_lid};
    return fault_strike(hca, FAULT_PARTITION, &subject) ||
           !subnet_connects(hca, port->lid, peer_lid);
}
