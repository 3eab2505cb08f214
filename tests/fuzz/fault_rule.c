/* The rules of --fault, as a user might mistype them.
 *
 * Targets: src/diagnostics/fault_rule.c src/base/number.c
 * Short pass: 30000 runs */
#include "diagnostics/fault_rule.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/cause.h"
#include "os/settings.h"
#include "support/fuzz.h"
#include "wire/packet.h"

static bool any_or_within(uint64_t value, uint64_t least, uint64_t most)
{
    return value == FAULT_ANY || (value >= least && value <= most);
}

/* The adapter indexes and divides by these. */
static void check_ranges(const struct fault_rule *rule)
{
    fuzz_require(rule->kind < FAULT_KINDS);
    fuzz_require(any_or_within(rule->operation, 0, FAULT_OP_RECEIVE));
    fuzz_require(any_or_within(rule->object, 0, FAULT_OBJECT_CONTEXT));
    fuzz_require(any_or_within(rule->call, 0, FAULT_CALL_JOIN));
    fuzz_require(rule->error > 0 && rule->error <= EHWPOISON);
    fuzz_require(any_or_within(rule->qp, 2, QPN_MASK));
    fuzz_require(any_or_within(rule->device, 0, MAX_DEVICES - 1));
    fuzz_require(any_or_within(rule->port, 1, MAX_PORTS));
    fuzz_require(any_or_within(rule->service, 1, UINT16_MAX));
    fuzz_require(rule->nth > 0 && rule->every > 0 && rule->count > 0);
    fuzz_require(rule->rate > 0 && rule->rate <= FAULT_CERTAIN);
    fuzz_require(rule->status != IBV_WC_SUCCESS);
    fuzz_require(max_u64(rule->after, rule->delay) <= 86400 * SECOND);
    fuzz_require(rule->duration == NEVER || rule->duration <= 86400 * SECOND);
}

/* A rule is shown to the user by its text, which must mean the same rule. */
static void check_text(const struct fault_rule *rule)
{
    static struct fault_rules again;
    fuzz_require(fault_rules_parse(&again, rule->text) == 0 && again.count == 1);
    fuzz_require(strcmp(again.rules[0].text, rule->text) == 0);
    fuzz_require(again.rules[0].kind == rule->kind && again.rules[0].nth == rule->nth);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static struct fault_rules rules;
    char *text = strndup((const char *)data, size);
    cause_set("none");
    int error = fault_rules_parse(&rules, text);
    free(text);
    if (error) {
        fuzz_require(error == -EINVAL && strstr(cause_text(), "rule"));
        return 0;
    }
    fuzz_require(rules.count > 0 && rules.count <= FAULT_MAX_RULES);
    for (uint32_t i = 0; i < rules.count; i++) {
        check_ranges(&rules.rules[i]);
        check_text(&rules.rules[i]);
    }
    return 0;
}

/* Each kind that help lists, with each of its keys and every value here that the key takes. */
void fuzz_seed(void)
{
    static const char *const values[] = {"2",   "0x1k",         "1.5ms",        "7us",
                                         "2s",  "0.25%",        "write",        "ack",
                                         "mr",  "good",         "198.51.100.7", "IBV_WC_REM_OP_ERR",
                                         "::1", "RETRY_EXC_ERR"};
    static struct fault_rules rules;
    for (enum fault_kind kind = 0; kind < FAULT_KINDS; kind++) {
        const char *name = fault_kind_name(kind), *key;
        fuzz_keep(name, strlen(name));
        for (unsigned n = 0; (key = fault_key_name(kind, n)); n++)
            for (size_t i = 0; i < ARRAY_SIZE(values); i++) {
                char text[FAULT_TEXT_SIZE];
                snprintf(text, sizeof(text), "%s,%s=%s; drop nth=3", name, key, values[i]);
                if (fault_rules_parse(&rules, text) == 0)
                    fuzz_keep(text, strlen(text));
            }
    }
}
