/* Node numbers, which give a process, or an XRC domain, its own block of QP numbers. */
#pragma once

#include "core/hca.h"

/* Returns the listening socket that holds the claim. Domains take numbers from the upper half first
 * and processes from the lower, since mlx4 marks an XRC target with a QP number's top bit. */
int node_claim(const struct hca *hca, bool for_domain, uint32_t *node);

/* rendezvous_connect, to whoever holds a node. */
int node_connect(const struct hca *hca, uint32_t node, pid_t *pid);
