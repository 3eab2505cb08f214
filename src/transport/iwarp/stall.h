/* What injected faults do to a TCP connection. TCP hides a lost packet, so what the program sees is
 * a connection that stalls, and that times out if the loss goes on. */
#pragma once

#include "transport/iwarp/connection.h"

/* Before the stream makes output that a rule may match by its peer. */
COLD void stall_learn_peer(struct iwarp_connection *connection);

/* These two need hca->faults, and return whether the connection must now stand still. */
COLD bool stall_before_sending(struct iwarp_connection *connection);
COLD bool stall_before_receiving(struct iwarp_connection *connection);
