#include "diagnostics/fault_rule.h"

#include <arpa/inet.h>
#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "base/cause.h"
#include "base/number.h"
#include "base/quantity.h"
#include "diagnostics/status.h"
#include "wire/packet.h"

#define SEPARATORS ", \t\n"

enum key {
    KEY_OP,
    KEY_OBJECT,
    KEY_CALL,
    KEY_SITE,
    KEY_QP,
    KEY_WR_ID,
    KEY_PEER,
    KEY_HOST,
    KEY_SERVICE,
    KEY_DEVICE,
    KEY_PORT,
    KEY_STATUS,
    KEY_ERRNO,
    KEY_BY,
    KEY_CRC,
    KEY_NTH,
    KEY_EVERY,
    KEY_COUNT,
    KEY_RATE,
    KEY_SEED,
    KEY_AFTER,
    KEY_FOR,
    KEYS,
};

#define TAKES(key) (1U << KEY_##key)
#define PLACED     (TAKES(DEVICE) | TAKES(PORT))
#define TIMED      (TAKES(AFTER) | TAKES(FOR))
#define COUNTED    (TAKES(NTH) | TAKES(EVERY) | TAKES(COUNT) | TAKES(RATE) | TAKES(SEED) | TIMED)
#define ON_PACKETS (TAKES(OP) | TAKES(QP) | TAKES(PEER) | PLACED | COUNTED)
#define AT_CALLS   (TAKES(SITE) | COUNTED)
#define ON_RESOLVE (TAKES(PEER) | TAKES(SERVICE) | AT_CALLS)
#define ON_CONNECT (ON_RESOLVE | TAKES(BY) | PLACED)
#define ON_POSTS   (TAKES(QP) | TAKES(WR_ID) | PLACED | AT_CALLS)

static const struct {
    const char *name;
    uint32_t keys;
    const char *summary;
} kinds[FAULT_KINDS] = {
    [FAULT_DROP] = {"drop", ON_PACKETS, "lose packets"},
    [FAULT_DELAY] = {"delay", ON_PACKETS | TAKES(BY), "hold packets back"},
    [FAULT_DUPLICATE] = {"duplicate", ON_PACKETS, "send packets twice"},
    [FAULT_CORRUPT] = {"corrupt", ON_PACKETS | TAKES(CRC), "damage packets"},
    [FAULT_PARTITION] = {"partition", TAKES(QP) | TAKES(PEER) | PLACED | TIMED,
                         "cut all traffic, both ways"},
    [FAULT_FAIL] = {"fail", ON_POSTS | TAKES(OP) | TAKES(STATUS),
                    "complete send requests with an error"},
    [FAULT_FAIL_CREATE] = {"fail-create", TAKES(OBJECT) | TAKES(DEVICE) | AT_CALLS,
                           "fail registrations and creations"},
    [FAULT_FAIL_RECEIVE] = {"fail-receive", ON_POSTS | TAKES(STATUS),
                            "complete receives with an error"},
    [FAULT_FAIL_POST] = {"fail-post", ON_POSTS | TAKES(OP) | TAKES(ERRNO),
                         "refuse posts with an errno"},
    [FAULT_FAIL_MODIFY] = {"fail-modify", TAKES(QP) | TAKES(ERRNO) | PLACED | AT_CALLS,
                           "refuse ibv_modify_qp with an errno"},
    [FAULT_FAIL_CM] = {"fail-cm", TAKES(CALL) | TAKES(ERRNO) | AT_CALLS,
                       "refuse calls of rdma_cm with an errno"},
    [FAULT_ADDR_ERROR] = {"addr-error", ON_RESOLVE, "have rdma_resolve_addr end in ADDR_ERROR"},
    [FAULT_ROUTE_ERROR] = {"route-error", ON_RESOLVE, "have rdma_resolve_route end in ROUTE_ERROR"},
    [FAULT_REJECT] = {"reject", ON_CONNECT, "have rdma_connect rejected"},
    [FAULT_TIMEOUT] = {"timeout", ON_CONNECT, "have rdma_connect time out"},
    [FAULT_PORT_DOWN] = {"port-down", PLACED | TIMED, "take ports down"},
    [FAULT_PORT_UP] = {"port-up", PLACED | TAKES(AFTER), "bring ports up"},
    [FAULT_QP_FATAL] = {"qp-fatal", TAKES(QP) | PLACED | TAKES(AFTER), "fail QPs"},
    [FAULT_SRQ_FATAL] = {"srq-fatal", TAKES(DEVICE) | TAKES(AFTER), "fail SRQs, with their QPs"},
    [FAULT_DEVICE_FATAL] = {"device-fatal", TAKES(DEVICE) | TAKES(AFTER),
                            "fail devices, with all their QPs"},
    [FAULT_DEVICE_REMOVAL] = {"device-removal", TAKES(DEVICE) | TIMED, "unplug devices"},
    [FAULT_LID_CHANGE] = {"lid-change", PLACED | TAKES(AFTER), "raise IBV_EVENT_LID_CHANGE"},
    [FAULT_SM_CHANGE] = {"sm-change", PLACED | TAKES(AFTER), "raise IBV_EVENT_SM_CHANGE"},
    [FAULT_CLIENT_REREGISTER] = {"client-reregister", PLACED | TAKES(AFTER),
                                 "raise IBV_EVENT_CLIENT_REREGISTER"},
    [FAULT_CUT] = {"cut", TAKES(PEER) | PLACED | TIMED,
                   "in a cluster, cut the link between two hosts"},
    [FAULT_ISOLATE] = {"isolate", PLACED | TIMED, "in a cluster, cut a host off from all others"},
    [FAULT_CRASH] = {"crash", TIMED, "in a cluster, end a host's processes without a word"},
    [FAULT_SURVEY] = {"survey", 0, "strike nothing, and list in --findings where others could"},
    [FAULT_CLEAR] = {"clear", 0, "remove all rules, and bring up the ports that they took down"},
};

/* Every kind may be kept to one host of a cluster. */
static bool takes(enum fault_kind kind, unsigned key)
{
    return (kinds[kind].keys | TAKES(HOST)) >> key & 1;
}

struct key_format {
    const char *name;
    int (*parse)(const struct key_format *key, const char *text, void *field);
    size_t offset;
    uint64_t least, most;
    const char *const *words;
};

static int parse_number(const struct key_format *key, const char *text, void *field)
{
    return number_parse(text, strlen(text), key->least, key->most, field);
}

/* The value is the word's place in the list. */
static int parse_word(const struct key_format *key, const char *text, void *field)
{
    char list[CAUSE_SIZE / 2] = "";
    for (uint64_t i = key->least; key->words[i]; i++) {
        if (strcasecmp(key->words[i], text) == 0) {
            *(uint64_t *)field = i;
            return 0;
        }
        snprintf(list + strlen(list), sizeof(list) - strlen(list), " %s", key->words[i]);
    }
    return refuse(EINVAL, "\"%s\" is not one of%s", text, list);
}

static int parse_status(const struct key_format *key, const char *text, void *field)
{
    static const char prefix[] = "IBV_WC_";
    bool prefixed = strncasecmp(text, prefix, strlen(prefix)) == 0;
    if (parse_word(key, prefixed ? text + strlen(prefix) : text, field) == 0)
        return 0;
    return refuse(EINVAL, "\"%s\" is not an error of enum ibv_wc_status, such as REM_ACCESS_ERR",
                  text);
}

static int parse_errno(const struct key_format *key, const char *text, void *field)
{
    for (int error = 1; error <= EHWPOISON; error++) {
        if (strerrorname_np(error) && strcasecmp(strerrorname_np(error), text) == 0) {
            *(uint64_t *)field = (uint64_t)error;
            return 0;
        }
    }
    if (parse_number(key, text, field) == 0)
        return 0;
    return refuse(EINVAL, "\"%s\" is not an errno, such as ENOMEM or EINVAL", text);
}

static int parse_time(const struct key_format *key, const char *text, void *field)
{
    (void)key;
    return quantity_parse_time(text, field);
}

static int parse_rate(const struct key_format *key, const char *text, void *field)
{
    (void)key;
    uint64_t millionths, *rate = field;
    const char *unit = quantity_read_decimal(text, &millionths);
    if (!unit || strcmp(unit, "%") != 0)
        return refuse(EINVAL, "\"%s\" is not a percentage such as 0.5%%", text);
    *rate = millionths / 100;
    if (*rate == 0 || *rate > FAULT_CERTAIN)
        return refuse(EINVAL, "%s is not from 0.0001%% to 100%%", text);
    return 0;
}

static int parse_host(const struct key_format *key, const char *text, void *field)
{
    (void)key;
    return cluster_parse_host(text, field);
}

static int parse_peer(const struct key_format *key, const char *text, void *field)
{
    (void)key;
    struct fault_rule *rule = container_of(field, struct fault_rule, peer);
    rule->peer = (union ibv_gid){.raw = {[10] = 0xff, [11] = 0xff}};
    rule->has_peer = inet_pton(AF_INET, text, &rule->peer.raw[12]) == 1 ||
                     inet_pton(AF_INET6, text, rule->peer.raw) == 1;
    if (rule->has_peer || cluster_parse_host(text, &rule->peer_host) == 0)
        return 0;
    return refuse(EINVAL, "\"%s\" is not an IP address, a GID or a host such as host2", text);
}

static const char *const operations[] = {"send",     "write", "read",    "atomic",
                                         "response", "ack",   "receive", NULL};
static const char *const objects[] = {"flow", "qp",   "ah", "mw",      "mr",      "srq", "cq",
                                      "dm",   "xrcd", "pd", "channel", "context", NULL};
static const char *const calls[] = {"create-id",    "bind",          "listen",
                                    "resolve-addr", "resolve-route", "connect",
                                    "accept",       "join",          NULL};
static const char *const crcs[] = {"bad", "good", NULL};

#define AT(field) .offset = offsetof(struct fault_rule, field)

static const struct key_format keys[KEYS] = {
    [KEY_OP] = {"op", parse_word, AT(operation), .words = operations},
    [KEY_OBJECT] = {"object", parse_word, AT(object), .words = objects},
    [KEY_CALL] = {"call", parse_word, AT(call), .words = calls},
    [KEY_SITE] = {"site", parse_number, AT(site), .most = UINT32_MAX},
    [KEY_ERRNO] = {"errno", parse_errno, AT(error), .least = 1, .most = EHWPOISON},
    [KEY_QP] = {"qp", parse_number, AT(qp), .least = 2, .most = QPN_MASK},
    [KEY_WR_ID] = {"wr_id", parse_number, AT(wr_id), .most = FAULT_ANY - 1},
    [KEY_PEER] = {"peer", parse_peer, AT(peer)},
    [KEY_HOST] = {"host", parse_host, AT(host)},
    [KEY_SERVICE] = {"service", parse_number, AT(service), .least = 1, .most = UINT16_MAX},
    [KEY_DEVICE] = {"device", parse_number, AT(device), .most = MAX_DEVICES - 1},
    [KEY_PORT] = {"port", parse_number, AT(port), .least = 1, .most = MAX_PORTS},
    [KEY_STATUS] = {"status", parse_status, AT(status), .least = 1, .words = status_names},
    [KEY_BY] = {"by", parse_time, AT(delay)},
    [KEY_CRC] = {"crc", parse_word, AT(good_crc), .words = crcs},
    [KEY_NTH] = {"nth", parse_number, AT(nth), .least = 1, .most = INT64_MAX},
    [KEY_EVERY] = {"every", parse_number, AT(every), .least = 1, .most = INT64_MAX},
    [KEY_COUNT] = {"count", parse_number, AT(count), .least = 1, .most = INT64_MAX},
    [KEY_RATE] = {"rate", parse_rate, AT(rate)},
    [KEY_SEED] = {"seed", parse_number, AT(seed), .most = UINT64_MAX},
    [KEY_AFTER] = {"after", parse_time, AT(after)},
    [KEY_FOR] = {"for", parse_time, AT(duration)},
};

const char *fault_kind_name(enum fault_kind kind)
{
    return kinds[kind].name;
}

const char *fault_kind_summary(enum fault_kind kind)
{
    return kinds[kind].summary;
}

const char *fault_key_name(enum fault_kind kind, unsigned n)
{
    for (unsigned key = 0; key < KEYS; key++)
        if (takes(kind, key) && n-- == 0)
            return keys[key].name;
    return NULL;
}

bool fault_rule_write_for_site(struct fault_rule *rule)
{
    char subject[32] = "";
    if (takes(rule->kind, KEY_OP) && rule->operation < FAULT_OP_OTHER)
        snprintf(subject, sizeof(subject), ",op=%s", operations[rule->operation]);
    else if (takes(rule->kind, KEY_OBJECT))
        snprintf(subject, sizeof(subject), ",object=%s", objects[rule->object]);
    else if (takes(rule->kind, KEY_CALL))
        snprintf(subject, sizeof(subject), ",call=%s", calls[rule->call]);
    else if (rule->kind == FAULT_TIMEOUT)
        snprintf(subject, sizeof(subject), ",by=1ms");
    snprintf(rule->text, sizeof(rule->text), "%s%s,site=0x%08x,nth=1", kinds[rule->kind].name,
             subject, (uint32_t)rule->site);
    return takes(rule->kind, KEY_SITE);
}

/* One rule being read. */
struct parser {
    struct fault_rule *rule;
    size_t place;   /* In its text: what is being read. */
    uint32_t given; /* A bit for each key. */
};

static int take_kind(struct parser *parser, const char *word)
{
    for (enum fault_kind kind = 0; kind < FAULT_KINDS; kind++) {
        if (strcasecmp(kinds[kind].name, word) == 0) {
            parser->rule->kind = kind;
            return 0;
        }
    }
    return refuse(EINVAL, "there is no fault \"%s\"; `softhca fault --help` lists them", word);
}

static int check_operation(const struct fault_rule *rule, const char *word)
{
    if (rule->operation == FAULT_OP_RECEIVE && rule->kind != FAULT_FAIL_POST)
        return refuse(EINVAL,
                      "only fail-post takes op=receive; fail-receive fails their completions");
    if (rule->operation > FAULT_OP_ATOMIC && rule->operation != FAULT_OP_RECEIVE &&
        takes(rule->kind, KEY_WR_ID))
        return refuse(EINVAL, "%s is a kind of packet, and %s takes requests", word,
                      kinds[rule->kind].name);
    return 0;
}

static int refuse_key(enum fault_kind kind, const char *word)
{
    char list[CAUSE_SIZE / 2] = "";
    for (unsigned n = 0; fault_key_name(kind, n); n++)
        snprintf(list + strlen(list), sizeof(list) - strlen(list), " %s", fault_key_name(kind, n));
    return refuse(EINVAL, "%s has no key \"%s\"; it takes%s", kinds[kind].name, word, list);
}

static int take_pair(struct parser *parser, char *word)
{
    struct fault_rule *rule = parser->rule;
    char *value = strchr(word, '=');
    if (value)
        *value++ = 0;
    unsigned key = 0;
    while (key < KEYS && strcmp(keys[key].name, word) != 0)
        key++;
    if (!takes(rule->kind, key))
        return refuse_key(rule->kind, word);
    if (parser->given >> key & 1)
        return refuse(EINVAL, "%s is given twice", word);
    if (!value || !value[0])
        return refuse(EINVAL, "%s needs a value, as %s=VALUE", word, word);
    parser->given |= 1U << key;
    parser->place += (size_t)(value - word);
    int error = keys[key].parse(&keys[key], value, (char *)rule + keys[key].offset);
    return !error && key == KEY_OP ? check_operation(rule, value) : error;
}

/* The defaults that depend on what was given. */
static int complete(const struct parser *parser)
{
    struct fault_rule *rule = parser->rule;
    uint32_t given = parser->given;
    if (rule->kind == FAULT_DELAY && !(given & TAKES(BY)))
        return refuse(EINVAL, "delay needs a time, as by=10ms");
    if (rule->kind == FAULT_TIMEOUT && !(given & TAKES(BY)))
        rule->delay = SECOND;
    if (!(given & TAKES(NTH)))
        rule->nth = rule->every;
    else if (!(given & (TAKES(COUNT) | TAKES(EVERY) | TAKES(RATE))))
        rule->count = 1;
    return 0;
}

static int take_words(struct parser *parser)
{
    const char *text = parser->rule->text;
    for (size_t start = 0; text[start]; start += strspn(text + start, SEPARATORS)) {
        char word[FAULT_TEXT_SIZE];
        size_t length = strcspn(text + start, SEPARATORS);
        memcpy(word, text + start, length);
        word[length] = 0;
        parser->place = start;
        int error = start == 0 ? take_kind(parser, word) : take_pair(parser, word);
        if (error)
            return error;
        start += length;
    }
    parser->place = strlen(text);
    return complete(parser);
}

static int parse_rule(struct fault_rule *rule, const char *text, size_t length)
{
    *rule = (struct fault_rule){.operation = FAULT_ANY,
                                .object = FAULT_ANY,
                                .qp = FAULT_ANY,
                                .wr_id = FAULT_ANY,
                                .device = FAULT_ANY,
                                .port = FAULT_ANY,
                                .service = FAULT_ANY,
                                .call = FAULT_ANY,
                                .site = FAULT_ANY,
                                .error = ENOMEM,
                                .every = 1,
                                .rate = FAULT_CERTAIN,
                                .count = UINT64_MAX,
                                .seed = 1,
                                .duration = NEVER,
                                .status = IBV_WC_GENERAL_ERR};
    while (strchr(SEPARATORS, text[length - 1]))
        length--;
    if (length >= sizeof(rule->text))
        return refuse(EINVAL, "\"%.24s...\" is longer than %zu characters", text,
                      sizeof(rule->text) - 1);
    memcpy(rule->text, text, length);
    struct parser parser = {.rule = rule};
    if (take_words(&parser))
        return refuse(EINVAL, "\"%s\", column %zu: %s", rule->text, parser.place + 1, cause_text());
    return 0;
}

int fault_rules_parse(struct fault_rules *rules, const char *text)
{
    rules->count = 0;
    while (*(text += strspn(text, SEPARATORS ";"))) {
        size_t length = strcspn(text, ";");
        if (rules->count == FAULT_MAX_RULES)
            return refuse(EINVAL, "there are more than %u rules", FAULT_MAX_RULES);
        if (parse_rule(&rules->rules[rules->count], text, length))
            return refuse(EINVAL, "rule %u, %s", rules->count + 1, cause_text());
        rules->count++;
        text += length;
    }
    return rules->count ? 0 : refuse(EINVAL, "there is no rule, such as drop,rate=1%%");
}

int fault_rule_check_for_process(const struct fault_rule *rule, const struct cluster_plan *plan)
{
    if (fault_kind_is_of_cluster(rule->kind))
        return refuse(EINVAL, "only `softhca cluster` and `softhca fault` take \"%s\"", rule->text);
    uint32_t last_host = max_u32(rule->host, rule->peer_host);
    if (last_host && cluster_check_host(plan, last_host))
        return refuse(EINVAL, "\"%s\": %s", rule->text, cause_text());
    return 0;
}
