/* Injected faults: the rules that a process has been given, and what they strike.
 * hca->faults is NULL while there are none, and no cuts in a cluster's subnet, and that is all that
 * a hot path looks at. */
#pragma once

#include "core/qp.h"
#include "diagnostics/fault_rule.h"

/* All that a match changes. */
struct fault_tally {
    uint64_t matches, strikes;
    uint64_t random;
};

struct fault {
    struct fault_rule rule;
    struct hca *hca;
    uint64_t begins, ends;
    struct fault_tally tally;
    struct timer timer; /* For the kinds that act by themselves: their beginning, then their end. */
    bool timed;         /* The timer has yet to fire, even if a fork has stopped it. */
};

struct faults {
    uint32_t count;
    struct fault list[FAULT_MAX_RULES];
};

/* Something that a rule may match. Whatever it does not have is NULL or 0. */
struct fault_subject {
    const struct device *device;
    const struct port *port;
    const union ibv_gid *peer;
    uint16_t peer_lid;
    uint32_t qp_number;
    enum fault_operation operation;
    enum fault_object object;
    enum fault_call call;
    uint32_t site; /* Left to fault_strike. */
    uint64_t wr_id;
    uint16_t service;
};

/* fault.c: matching. These need hca->faults. */

bool fault_matches(const struct fault_rule *rule, const struct fault_subject *subject);

/* Shows the subject to every rule of that kind. Returns the first that strikes, and then sets a
 * cause that names it. */
struct fault *fault_strike(struct hca *hca, enum fault_kind kind,
                           const struct fault_subject *subject);

/* Counts a strike, and sets the cause. */
void fault_note_strike(struct fault *fault);

/* Changes one bit, which the rule's seed chooses. */
void fault_flip_bit(struct fault *fault, uint8_t *bytes, uint32_t length);

/* For an enum operation. */
enum fault_operation fault_operation_of(uint8_t operation);

struct fault_subject fault_subject_of(const struct qp *qp);

/* Dooms a request that is being posted, if a rule says so. */
COLD void fault_try_request(struct qp *qp, struct request *request);

/* The status with which a receive that is being posted is to fail, or IBV_WC_SUCCESS. */
COLD enum ibv_wc_status fault_try_receive(const struct object *queue, uint64_t wr_id);

/* These give 0, or the negative errno of a rule, with a cause. `queue` is a QP or an SRQ. */
COLD int fault_try_call(struct hca *hca, enum fault_kind kind, const struct fault_subject *subject);
COLD int fault_try_post(const struct object *queue, enum fault_operation operation, uint64_t wr_id);
COLD int fault_try_send(const struct qp *qp, const struct ibv_send_wr *wr);

/* For a front end that is making a channel or a context. Needs no hca->faults. */
int fault_check_creation(const struct device *device, enum fault_object object);

/* Each gives a cause when it returns true. */
COLD bool fault_refuses_creation(const struct device *device, enum fault_object object);
COLD bool fault_partitions(const struct port *port, uint32_t qp_number, const union ibv_gid *peer,
                           uint16_t peer_lid);

/* fault_schedule.c: giving rules, and the faults that act by themselves. */

/* Adds the rules in `text`, or none of them. What they do at once is done on return. */
int faults_add(struct hca *hca, const char *text);

/* Looks again at whether the cluster has cuts. */
int faults_review(struct hca *hca);

/* Whether some rule will act later, which takes the background thread. */
bool faults_are_timed(const struct hca *hca);

/* In a forked child, whose timers have been stopped. */
void faults_after_fork(struct hca *hca);
