/* Giving a process its rules, and the faults that act at a time of their own. */
#include <errno.h>
#include <stdlib.h>

#include "core/fault.h"
#include "core/subnet.h"
#include "core/transport.h"
#include "diagnostics/explain.h"
#include "diagnostics/site.h"

static void set_ports(const struct fault *fault, enum ibv_port_state state)
{
    struct port *port;
    for (uint32_t i = 0; (port = hca_port(fault->hca, i)); i++)
        if (fault_matches(&fault->rule, &(struct fault_subject){.port = port}))
            port_set_state(port, state);
}

/* The event that is all that a kind does, or 0. */
static enum ibv_event_type port_event_of(enum fault_kind kind)
{
    return kind == FAULT_LID_CHANGE          ? IBV_EVENT_LID_CHANGE
           : kind == FAULT_SM_CHANGE         ? IBV_EVENT_SM_CHANGE
           : kind == FAULT_CLIENT_REREGISTER ? IBV_EVENT_CLIENT_REREGISTER
                                             : 0;
}

static void raise_on_ports(struct fault *fault)
{
    struct port *port;
    for (uint32_t i = 0; (port = hca_port(fault->hca, i)); i++) {
        if (fault_matches(&fault->rule, &(struct fault_subject){.port = port})) {
            fault_note_strike(fault);
            device_raise(port->device, port_event_of(fault->rule.kind), port->number);
        }
    }
}

/* Not one that a child has inherited, nor one that only stands for an XRC target. */
static bool can_fail(const struct qp *qp)
{
    return qp_find(qp->hca, qp->number) == qp && !qp_is_handle(qp) && !qp_is_stopped(qp);
}

static void fail_qps(struct fault *fault, struct context *context)
{
    list_for_each (struct qp, qp, &context->objects[OBJECT_QP], object.link) {
        const struct fault_subject subject = fault_subject_of(qp);
        if (!can_fail(qp) || !fault_matches(&fault->rule, &subject))
            continue;
        if (fault->rule.kind == FAULT_QP_FATAL) {
            fault_note_strike(fault);
            qp_fail(qp, IBV_EVENT_QP_FATAL);
        } else {
            qp_keep_first_error(qp, "its device failed");
            qp_enter(qp, IBV_QPS_ERR, 0);
        }
    }
}

static void fail_srqs(struct fault *fault, struct context *context)
{
    list_for_each (struct srq, srq, &context->objects[OBJECT_SRQ], object.link) {
        fault_note_strike(fault);
        srq_fail(srq);
    }
}

static void fail_device(struct fault *fault, struct device *device)
{
    if (fault->rule.device != FAULT_ANY && fault->rule.device != device->index)
        return;
    bool removed = fault->rule.kind == FAULT_DEVICE_REMOVAL;
    if (fault->rule.kind == FAULT_DEVICE_FATAL || removed) {
        fault_note_strike(fault);
        explain("%s %s", device->name, removed ? "was removed" : "failed");
        if (removed && fault->hca->ops->announce_removal)
            fault->hca->ops->announce_removal(device);
        device_raise(device, IBV_EVENT_DEVICE_FATAL, 0);
    }
    list_for_each (struct context, context, &device->contexts, link)
        (fault->rule.kind == FAULT_SRQ_FATAL ? fail_srqs : fail_qps)(fault, context);
}

static void schedule(struct fault *fault, uint64_t time)
{
    fault->timed = time != NEVER;
    if (fault->timed)
        timer_start(&hca_control(fault->hca)->timers, &fault->timer, time);
}

static bool holds_ports_down(const struct fault *fault)
{
    return fault->rule.kind == FAULT_PORT_DOWN && fault->tally.strikes > 0 &&
           (fault->timed || fault->ends == NEVER);
}

static void act(struct timer *timer, uint64_t now)
{
    (void)now;
    struct fault *fault = container_of(timer, struct fault, timer);
    enum fault_kind kind = fault->rule.kind;
    bool going_down = kind == FAULT_PORT_DOWN && fault->tally.strikes == 0;
    schedule(fault, going_down ? fault->ends : NEVER);
    if (kind == FAULT_PORT_DOWN || kind == FAULT_PORT_UP) {
        fault->tally.strikes = 0;
        fault_note_strike(fault);
        set_ports(fault, going_down ? IBV_PORT_DOWN : IBV_PORT_ACTIVE);
        return;
    }
    if (port_event_of(kind)) {
        raise_on_ports(fault);
        return;
    }
    for (uint32_t i = 0; i < fault->hca->settings.devices; i++)
        fail_device(fault, &fault->hca->devices[i]);
}

static bool acts_by_itself(enum fault_kind kind)
{
    return kind == FAULT_PORT_DOWN || kind == FAULT_PORT_UP || kind == FAULT_QP_FATAL ||
           kind == FAULT_SRQ_FATAL || kind == FAULT_DEVICE_FATAL || kind == FAULT_DEVICE_REMOVAL ||
           port_event_of(kind);
}

static void clear(struct hca *hca)
{
    for (uint32_t i = 0; i < hca->faults->count; i++) {
        struct fault *fault = &hca->faults->list[i];
        if (holds_ports_down(fault))
            set_ports(fault, IBV_PORT_ACTIVE);
        timer_stop(&hca_control(hca)->timers, &fault->timer);
    }
    hca->faults->count = 0;
}

static void add(struct hca *hca, const struct fault_rule *rule, uint64_t now)
{
    struct fault *fault = &hca->faults->list[hca->faults->count++];
    *fault = (struct fault){
        .rule = *rule,
        .hca = hca,
        .begins = now + rule->after,
        .ends = rule->duration == NEVER ? NEVER : now + rule->after + rule->duration,
        .tally.random = rule->seed,
        .timer.fire = act,
    };
    if (acts_by_itself(rule->kind) && rule->after == 0)
        act(&fault->timer, now);
    else if (acts_by_itself(rule->kind))
        schedule(fault, fault->begins);
}

static int check_place(const struct hca *hca, const struct fault_rule *rule)
{
    const struct cluster *cluster = hca->settings.cluster;
    if (fault_rule_check_for_process(rule, cluster ? cluster->plan : NULL))
        return -EINVAL;
    if ((rule->site != FAULT_ANY || rule->kind == FAULT_SURVEY) && !site_is_prepared())
        return refuse(EINVAL, "\"%s\": call sites are known only to rules that --fault gives",
                      rule->text);
    if (rule->device != FAULT_ANY && rule->device >= hca->settings.devices)
        return refuse(EINVAL, "\"%s\": the last device is number %u", rule->text,
                      hca->settings.devices - 1);
    if (rule->port != FAULT_ANY && rule->port > hca->settings.ports)
        return refuse(EINVAL, "\"%s\": the last port is number %u", rule->text,
                      hca->settings.ports);
    return 0;
}

static int check(const struct hca *hca, const struct fault_rules *rules)
{
    uint32_t count = hca->faults ? hca->faults->count : 0;
    for (uint32_t i = 0; i < rules->count; i++) {
        count = rules->rules[i].kind == FAULT_CLEAR ? 0 : count + 1;
        if (count > FAULT_MAX_RULES)
            return refuse(ENOSPC, "a process holds up to %u rules; `clear` removes them",
                          FAULT_MAX_RULES);
        if (check_place(hca, &rules->rules[i]))
            return -EINVAL;
    }
    return 0;
}

/* Drops the rules that are for other hosts of the cluster. */
static void keep_own(const struct hca *hca, struct fault_rules *rules)
{
    const struct cluster *cluster = hca->settings.cluster;
    uint32_t kept = 0;
    for (uint32_t i = 0; i < rules->count; i++)
        if (!cluster || !rules->rules[i].host || rules->rules[i].host == cluster->host)
            rules->rules[kept++] = rules->rules[i];
    rules->count = kept;
}

/* On Ethernet it is the cluster's network that makes the cuts. */
static bool must_obey_cuts(const struct hca *hca)
{
    return subnet_spans_cluster(hca) && hca->settings.cluster->state->has_cuts;
}

static int begin_faults(struct hca *hca)
{
    hca_serialize(hca);
    if (!hca->faults && !(hca->faults = calloc(1, sizeof(*hca->faults))))
        return refuse(ENOMEM, "there is no memory for the rules");
    hca->has_had_faults = true;
    hca_recall_grants(hca);
    return 0;
}

int faults_review(struct hca *hca)
{
    if (must_obey_cuts(hca))
        return begin_faults(hca);
    if (hca->faults && hca->faults->count == 0) {
        free(hca->faults);
        hca->faults = NULL;
    }
    return 0;
}

static int add_all(struct hca *hca, const struct fault_rules *rules)
{
    if (begin_faults(hca))
        return -ENOMEM;
    uint64_t now = hca_now(hca);
    for (uint32_t i = 0; i < rules->count; i++) {
        if (rules->rules[i].kind == FAULT_CLEAR)
            clear(hca);
        else
            add(hca, &rules->rules[i], now);
    }
    return faults_review(hca);
}

int faults_add(struct hca *hca, const char *text)
{
    struct fault_rules *rules = malloc(sizeof(*rules));
    int error =
        rules ? fault_rules_parse(rules, text) : refuse(ENOMEM, "there is no memory for the rules");
    if (!error) {
        keep_own(hca, rules);
        error = check(hca, rules);
    }
    if (!error && rules->count > 0)
        error = add_all(hca, rules);
    free(rules);
    return error;
}

bool faults_are_timed(const struct hca *hca)
{
    for (uint32_t i = 0; hca->faults && i < hca->faults->count; i++)
        if (hca->faults->list[i].timed)
            return true;
    return false;
}

void faults_after_fork(struct hca *hca)
{
    for (uint32_t i = 0; hca->faults && i < hca->faults->count; i++) {
        struct fault *fault = &hca->faults->list[i];
        if (fault->timed)
            schedule(fault, fault->timer.deadline);
    }
}
