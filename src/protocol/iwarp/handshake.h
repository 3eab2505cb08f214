/* What the two ends of an iWARP connection ask for in their MPA frames, and what they then agree on
 * (RFC 5044 section 7.1, RFC 6581 section 9). We always ask for CRCs, and never for markers. */
#pragma once

#include "wire/mpa.h"
#include "wire/terminate.h"

/* One end's side of the agreement. */
struct iwarp_terms {
    bool markers;      /* The peer wants them. */
    bool may_probe;    /* The peer has said that it serves READs, and this end may issue them. */
    uint8_t ready;     /* The enum mpa_ready that the initiator sends first, or 0 for none. */
    uint16_t ird, ord; /* READs that this end serves, and issues, at once. */
};

/* What a program passes to connect or accept. */
struct iwarp_wishes {
    uint16_t ird, ord;
    const uint8_t *private_data;
    uint16_t private_length;
};

struct mpa_frame handshake_request(const struct iwarp_wishes *wishes, uint8_t revision);

/* The depths that would suit the sender of `request`, each at most `max_depth`. */
struct iwarp_wishes handshake_suggest(const struct mpa_frame *request, uint16_t max_depth);

/* Both return the reply to `request`. */
struct mpa_frame handshake_accept(const struct mpa_frame *request,
                                  const struct iwarp_wishes *wishes, struct iwarp_terms *terms);
struct mpa_frame handshake_reject(const struct mpa_frame *request,
                                  const struct iwarp_wishes *wishes);

/* For the initiator, on a reply that accepts. If the reply cannot be honoured, fails with a cause
 * and the reason to give the peer; `terms` then still says how to frame that. */
bool handshake_conclude(const struct mpa_frame *request, const struct mpa_frame *reply,
                        uint16_t max_depth, struct iwarp_terms *terms,
                        enum terminate_reason *reason);
