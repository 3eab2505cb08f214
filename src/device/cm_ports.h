/* The ports of rdma_cm, which the processes of a host and fabric share by Linux's rules, with no
 * daemon. A binding is a claimed name (os/claim.h), and a listener claims more that tell its node.
 */
#pragma once

#include "core/hca.h"
#include "protocol/cm/manager.h"
#include "wire/mad_cm.h"

/* Reserves endpoint->local, and keeps its state in endpoint->binding. A port of 0 is filled in,
 * except on iWARP, where TCP chooses and holds it. */
int cm_ports_bind(struct cm_endpoint *endpoint);
void cm_ports_release(struct cm_endpoint *endpoint);

/* A listener must be alone on its port, even if it has allowed reuse. */
int cm_ports_stop_sharing(struct cm_endpoint *endpoint);

/* Makes it the listener that IB CM's requests find. */
int cm_ports_listen(struct cm_endpoint *endpoint);

/* The endpoint of this process that listens for a REQ or SIDR_REQ, or NULL. */
struct cm_endpoint *cm_ports_find_listener(const struct cm_message *request);

/* The node of the process that listens for it, 0 if none does, or a negative errno. */
int cm_ports_find_node(const struct hca *hca, uint16_t lid, const struct cm_message *request);

/* Nothing listens for a request on this host. If some binding came close, such as another user's,
 * records that as the cause and returns true. */
bool cm_ports_explain_absence(const struct hca *hca, const struct cm_message *request);
