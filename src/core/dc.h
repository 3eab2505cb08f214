/* DC, ConnectX's dynamically connected transport: what the core knows of it.
 *
 * An initiator is an RC requester whose peer is whichever target its current request names. A
 * target has an SRQ, and gives each initiator a responder: a QP that no program sees, which has the
 * target's number and attributes, and fails alone. protocol/ib/dc.h has the rest. */
#pragma once

#include "core/qp.h"

/* Where one request goes. */
struct dc_address {
    struct path path;
    uint64_t key;
    uint32_t number;
};

/* Of a request of an initiator's. It is kept at the end of the request's slot. */
static inline struct dc_address *dc_address_of(const struct qp *qp, const struct request *request)
{
    return (struct dc_address *)((const uint8_t *)request + qp->sq.stride) - 1;
}

/* Keeps the address of a request that is being posted to an initiator. */
int dc_store_address(const struct qp *qp, const struct request_objects *objects,
                     struct request *request);

/* Checks the address that either kind of QP is given on its way to RTR, which names no peer. */
int dc_check_address(const struct qp *qp, const struct ibv_ah_attr *address);

/* Whether the initiator's peer is that target, by that very path. */
bool dc_is_connected_to(const struct qp *initiator, const struct dc_address *address);
void dc_connect(struct qp *initiator, const struct dc_address *address);

/* Makes `responder` ready for the request `psn` of an initiator whose packets come by `path`. */
void dc_responder_start(struct qp *responder, struct qp *target, const struct path *path,
                        uint32_t initiator, uint32_t psn);

/* Puts it in ERR. A receive that it has begun to fill goes back to the SRQ. */
void dc_responder_stop(struct qp *responder);

/* It has refused a request for good, for the current cause. */
COLD void dc_responder_fail(struct qp *responder, bool explained);

/* Call these around whatever may have it execute requests, so that they count as the target's. */
void dc_responder_enter(struct qp *responder);
void dc_responder_leave(struct qp *responder);
