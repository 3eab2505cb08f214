/* The control socket, by which `softhca top`, `softhca fault` and other processes of the fabric
 * put their questions (control_client.h). The background thread answers them. */
#pragma once

#include "core/hca.h"

/* Once the adapter has its node. */
int control_start(struct hca *hca);
void control_stop(bool forked);

/* What the live processes of the fabric have counted on a port, apart from any that is stopped.
 * With `may_unlock` it gives up the lock meanwhile, so that one that is waiting for us can go on.
 */
void control_totals(const struct port *port, bool may_unlock, struct counters *totals);
