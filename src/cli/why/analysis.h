/* Working out, from two samples of a fabric, what each process waits for and why. */
#pragma once

#include "cli/top_sample.h"

/* The likeliest cause of a hang comes first. output.c has their names. */
enum reason_kind {
    REASON_STOPPED,
    REASON_UNACKNOWLEDGED,
    REASON_CQ_OVERRUN,
    REASON_NO_RECEIVE,
    REASON_CQ_NOT_ARMED,
    REASON_SOLICITED_ONLY,
    REASON_CQ_UNREAD,
    REASON_EVENT_UNREAD,
    REASON_NOT_ACCEPTED,
    REASON_NOT_ESTABLISHED,
    REASON_SEND_QUEUE_PAUSED,
    REASON_PORT_DOWN,
    REASON_PEER_STOPPED,
    REASON_PEER_GONE,
    REASON_PEER_NOT_READY,
    REASON_PEER_HAS_NO_RECEIVE,
    REASON_NO_ANSWER,
    REASON_CONNECTING,
    REASON_QP_FAILED,
    REASON_NO_EVENT_DUE,
    REASON_DROPPED,
    REASON_UNSIGNALLED,
    REASON_QP_NOT_CONNECTED,
    REASON_NOTHING_POSTED,
    /* From here on, they hold for many a healthy program too. */
    REASON_FAULT,
    REASON_BUSY,
    REASON_AWAITS_MESSAGE,
    REASON_AWAITS_CONNECTION,
    REASON_IDLE,
    REASON_ASIDE,
    REASON_KINDS,
};

#define REASONS_OF_A_KIND 4
#define LISTED_REQUESTS   8

/* How one process depends on another. */
enum dependence {
    DEPENDS_NOT,
    DEPENDS_ON_ANY, /* A message from it would do, as would one from another. */
    DEPENDS_ON_IT,
};

struct outstanding {
    const struct snapshot_qp *qp;
    char *obstacle;
};

struct patient {
    const struct process *process;
    char name[80];   /* As in "pid 7 (rping) on host2". */
    char doing[320]; /* A predicate. */
    bool shown;
    bool busy, polls;
    bool awaits_stranger; /* A message from outside the sample would do. */
    bool deadlocked;
    uint8_t *depends; /* For each patient, an enum dependence. */
    struct {
        uint32_t count; /* Only the first few have a text. */
        char *texts[REASONS_OF_A_KIND];
    } reasons[REASON_KINDS];
    uint32_t request_count;
    struct outstanding requests[LISTED_REQUESTS]; /* The oldest first. */
};

struct analysis {
    struct sample *earlier, *latest;
    uint32_t count;
    struct patient *patients; /* In the order of the sample. */
};

/* The other end of a QP. Either may be NULL. */
struct peer {
    struct patient *patient;
    const struct snapshot_qp *qp;
    bool in_view; /* It would be in the sample if it were alive. */
    char name[128];
};

/* Declares `item` for each fact of a kind in a snapshot. */
/* NOLINTBEGIN(bugprone-macro-parentheses): a declared name takes no parentheses. */
#define for_each_fact(item, snapshot, wanted)                                                      \
    for (const struct fact *item = fact_next(snapshot, NULL, wanted); item;                        \
         item = fact_next(snapshot, item, wanted))
/* NOLINTEND(bugprone-macro-parentheses) */

/* analysis.c */

/* Asks every process of the audience's fabric. Fails with a cause. */
int analysis_run(struct analysis *analysis, const struct audience *audience);
void analysis_free(struct analysis *analysis);

PRINTF_LIKE(3) void blame(struct patient *patient, enum reason_kind kind, const char *format, ...);
enum reason_kind first_reason(const struct patient *patient);
void depend(const struct analysis *analysis, struct patient *patient, const struct patient *other,
            enum dependence dependence);

const struct fact *fact_next(const struct snapshot *snapshot, const struct fact *after,
                             enum fact_kind kind);

/* The same thing in the earlier sample, or NULL. */
const struct fact *fact_before(const struct patient *patient, const struct fact *fact);

/* Whether a thread waits for the channel that has this descriptor. */
bool channel_is_watched(const struct patient *patient, int32_t channel);

static inline const char *plural(uint64_t count)
{
    return count == 1 ? "" : "s";
}

/* peers.c */
struct peer peer_of(const struct analysis *analysis, const struct patient *patient,
                    const struct snapshot_qp *qp);

/* The process that has the other end of a connection or listens for it, or NULL. */
struct patient *peer_of_identifier(const struct analysis *analysis, const struct patient *patient,
                                   const struct fact *id, const struct fact **other);

/* Each blames a patient that has answered for what it finds. */
void examine_requests(const struct analysis *analysis, struct patient *patient);
void examine_completions(const struct analysis *analysis, struct patient *patient);
void examine_events(const struct analysis *analysis, struct patient *patient);

/* cycles.c */

/* Sets `deadlocked` for those that can be released only by each other. */
void cycles_find(struct analysis *analysis);

/* Calls `visit` with the members of each of a set of cycles, in the order in which they wait. */
void cycles_visit(const struct analysis *analysis,
                  void (*visit)(void *argument, struct patient *const *members, uint32_t count),
                  void *argument);

/* output.c. These print the patients that are `shown`. */
void analysis_print(const struct analysis *analysis, FILE *stream);
void analysis_print_json(const struct analysis *analysis, FILE *stream);
