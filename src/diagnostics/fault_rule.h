/* The rules of `--fault` and `softhca fault`, and reading them from text. It does no I/O. */
#pragma once

#include <infiniband/verbs.h>

#include "os/cluster.h"

#define FAULT_MAX_RULES 32
#define FAULT_TEXT_SIZE 160
#define FAULT_CERTAIN   1000000U /* A rate is in millionths. */
#define FAULT_ANY       UINT64_MAX

enum fault_kind {
    FAULT_DROP,
    FAULT_DELAY,
    FAULT_DUPLICATE,
    FAULT_CORRUPT,
    FAULT_PARTITION,
    FAULT_FAIL,
    FAULT_FAIL_CREATE,
    FAULT_FAIL_RECEIVE,
    FAULT_FAIL_POST,
    FAULT_FAIL_MODIFY,
    FAULT_FAIL_CM,
    FAULT_ADDR_ERROR,
    FAULT_ROUTE_ERROR,
    FAULT_REJECT,
    FAULT_TIMEOUT,
    FAULT_PORT_DOWN,
    FAULT_PORT_UP,
    FAULT_QP_FATAL,
    FAULT_SRQ_FATAL,
    FAULT_DEVICE_FATAL,
    FAULT_DEVICE_REMOVAL,
    FAULT_LID_CHANGE,
    FAULT_SM_CHANGE,
    FAULT_CLIENT_REREGISTER,
    FAULT_CUT,
    FAULT_ISOLATE,
    FAULT_CRASH,
    FAULT_SURVEY,
    FAULT_CLEAR,
    FAULT_KINDS,
};

enum fault_operation {
    FAULT_OP_SEND,
    FAULT_OP_WRITE,
    FAULT_OP_READ,
    FAULT_OP_ATOMIC,
    FAULT_OP_RESPONSE, /* To a READ or an atomic. */
    FAULT_OP_ACK,
    FAULT_OP_RECEIVE,
    FAULT_OP_OTHER,
};

/* The steps of rdma_cm. */
enum fault_call {
    FAULT_CALL_CREATE_ID,
    FAULT_CALL_BIND,
    FAULT_CALL_LISTEN,
    FAULT_CALL_RESOLVE_ADDR,
    FAULT_CALL_RESOLVE_ROUTE,
    FAULT_CALL_CONNECT,
    FAULT_CALL_ACCEPT,
    FAULT_CALL_JOIN,
    FAULT_CALL_OTHER,
};

/* In the order of enum object_kind, and then what the core does not count as objects. */
enum fault_object {
    FAULT_OBJECT_FLOW,
    FAULT_OBJECT_QP,
    FAULT_OBJECT_AH,
    FAULT_OBJECT_MW,
    FAULT_OBJECT_MR,
    FAULT_OBJECT_SRQ,
    FAULT_OBJECT_CQ,
    FAULT_OBJECT_DM,
    FAULT_OBJECT_XRCD,
    FAULT_OBJECT_PD,
    FAULT_OBJECT_CHANNEL,
    FAULT_OBJECT_CONTEXT,
};

struct fault_rule {
    enum fault_kind kind;
    /* What it matches. Each number may be FAULT_ANY. */
    uint64_t operation, object, qp, wr_id, device, port, service, call, site;
    bool has_peer;
    union ibv_gid peer;
    uint32_t host, peer_host; /* Hosts of a cluster, or 0. The second stands in for `peer`. */
    /* Which of the matches it strikes: from the `nth`, one in `every`, each by chance. */
    uint64_t nth, every, rate, count, seed;
    /* When it is in force, in nanoseconds from when it is given. `duration` may be NEVER. */
    uint64_t after, duration;
    /* What it does. */
    uint64_t delay, status, error, good_crc;
    char text[FAULT_TEXT_SIZE];
};

struct fault_rules {
    uint32_t count;
    struct fault_rule rules[FAULT_MAX_RULES];
};

/* Reads rules separated by semicolons. Fails with -EINVAL and a cause that gives the place. */
int fault_rules_parse(struct fault_rules *rules, const char *text);

/* Whether a cluster applies it to itself, instead of each process. */
static inline bool fault_kind_is_of_cluster(enum fault_kind kind)
{
    return kind == FAULT_CUT || kind == FAULT_ISOLATE || kind == FAULT_CRASH;
}

/* Whether a process of that cluster, which may be NULL, can take the rule. -EINVAL, with a cause.
 */
int fault_rule_check_for_process(const struct fault_rule *rule, const struct cluster_plan *plan);

/* Writes the rule that strikes once at the `site` of `rule`, with its kind and whichever of its
 * operation, object and call that kind takes. Returns false if the kind takes no site. */
bool fault_rule_write_for_site(struct fault_rule *rule);

/* For help. */
const char *fault_kind_name(enum fault_kind kind);
const char *fault_kind_summary(enum fault_kind kind);

/* The name of the nth key that a kind takes, or NULL. */
const char *fault_key_name(enum fault_kind kind, unsigned n);
