/* DC's protocol. ConnectX's packets for it are not public, so these are softhca's own: RC's, with
 * a struct dc_header.
 *
 * An initiator sends to one target at a time, and turns to the next when all that it has sent is
 * complete. What it sends from one turn to the next is a run. There is no handshake: the target
 * starts a responder for whichever packet of a run comes first, and drops those of earlier runs.
 *
 * A target keeps its responders, and so knows a repeated request, until it has DC_MOST_INITIATORS.
 * Then it forgets the one that has been idle the longest. Each request says for how long its
 * initiator has been waiting, and one that a forgotten responder may have executed is dropped. */
#pragma once

#include "protocol/ib/connection.h"

#define DC_MOST_INITIATORS 16384
/* No packet is in the network for longer, so a responder that has been idle this long can go. */
#define DC_PACKET_LIFETIME SECOND
/* When the SRQ is empty, a message that has been unfinished for this long loses its receive. */
#define DC_ABANDONED_AFTER (5 * SECOND)

/* dc_initiator.c */

/* Turns the initiator to the target of its next request. Returns false if that has to wait. */
bool dc_turn_to(struct connection *connection, const struct request *request);
void dc_take_answer(struct connection *connection, const struct packet *packet);

/* dc_target.c. `connection` is the target's own. */

/* Returns false, with a cause, if the request is dropped. */
bool dc_take_request(struct connection *connection, const struct packet *packet);

/* Ends all its responders. With `settle`, they first send what they owe. */
void dc_forget_initiators(struct connection *connection, bool settle);
