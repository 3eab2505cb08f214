/* Fault rules on their way from a command line to those who apply them. */
#pragma once

#include "diagnostics/fault_rule.h"

struct fault_text {
    char text[FAULT_MAX_RULES * (FAULT_TEXT_SIZE + 1)];
};

/* Keeps the rules that name no host to `host`, unless that is 0. Fails with a cause. */
int fault_rules_place(struct fault_rules *rules, uint32_t host);

/* The rules that a cluster applies to itself, or those that processes apply. Both have `clear`. */
struct fault_text fault_rules_text(const struct fault_rules *rules, bool of_cluster);
