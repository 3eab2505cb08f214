#include "protocol/iwarp/handshake.h"

#include "base/cause.h"

#define EVERY_READY_MESSAGE (MPA_READY_BY_SEND | MPA_READY_BY_WRITE | MPA_READY_BY_READ)

/* A READ is best, if the responder serves any: its response shows that it was heard. */
static uint8_t choose_ready(uint8_t offered, uint16_t responder_ird)
{
    if (offered & MPA_READY_BY_READ && (responder_ird > 0 || offered == MPA_READY_BY_READ))
        return MPA_READY_BY_READ;
    return offered & MPA_READY_BY_WRITE ? MPA_READY_BY_WRITE : offered & MPA_READY_BY_SEND;
}

static bool states_depth(const struct mpa_frame *frame, uint16_t depth)
{
    return frame->enhanced && depth != MPA_DEPTH_UNSTATED;
}

/* `own`, lowered to the peer's `depth` if its frame states one. */
static uint16_t limit_depth(uint16_t own, const struct mpa_frame *frame, uint16_t depth)
{
    return states_depth(frame, depth) && depth < own ? depth : own;
}

struct mpa_frame handshake_request(const struct iwarp_wishes *wishes, uint8_t revision)
{
    bool enhanced = revision == 2;
    return (struct mpa_frame){
        .kind = MPA_REQUEST,
        .revision = revision,
        .crc = true,
        .enhanced = enhanced,
        .peer_to_peer = enhanced,
        .ready = enhanced ? EVERY_READY_MESSAGE : 0,
        .ird = wishes->ird,
        .ord = wishes->ord,
        .private_data = wishes->private_data,
        .private_length = wishes->private_length,
    };
}

struct iwarp_wishes handshake_suggest(const struct mpa_frame *request, uint16_t max_depth)
{
    return (struct iwarp_wishes){
        .ird = limit_depth(max_depth, request, request->ord),
        .ord = limit_depth(max_depth, request, request->ird),
        .private_data = request->private_data,
        .private_length = request->private_length,
    };
}

static struct mpa_frame reply_to(const struct mpa_frame *request, const struct iwarp_wishes *wishes)
{
    return (struct mpa_frame){
        .kind = MPA_REPLY,
        .revision = request->revision,
        .crc = true,
        .enhanced = request->enhanced,
        .private_data = wishes->private_data,
        .private_length = wishes->private_length,
    };
}

struct mpa_frame handshake_accept(const struct mpa_frame *request,
                                  const struct iwarp_wishes *wishes, struct iwarp_terms *terms)
{
    *terms = (struct iwarp_terms){
        .markers = request->markers,
        .ird = wishes->ird,
        .ord = limit_depth(wishes->ord, request, request->ird),
    };
    terms->may_probe = terms->ord > 0 && states_depth(request, request->ird);
    if (request->peer_to_peer)
        terms->ready =
            choose_ready(request->ready ? request->ready : MPA_READY_BY_WRITE, terms->ird);
    if (terms->ready == MPA_READY_BY_READ && terms->ird == 0)
        terms->ird = 1;

    struct mpa_frame reply = reply_to(request, wishes);
    reply.peer_to_peer = request->peer_to_peer;
    reply.ready = terms->ready;
    reply.ird = states_depth(request, request->ord) ? terms->ird : MPA_DEPTH_UNSTATED;
    reply.ord = states_depth(request, request->ird) ? terms->ord : MPA_DEPTH_UNSTATED;
    return reply;
}

struct mpa_frame handshake_reject(const struct mpa_frame *request,
                                  const struct iwarp_wishes *wishes)
{
    struct mpa_frame reply = reply_to(request, wishes);
    reply.reject = true;
    return reply;
}

bool handshake_conclude(const struct mpa_frame *request, const struct mpa_frame *reply,
                        uint16_t max_depth, struct iwarp_terms *terms,
                        enum terminate_reason *reason)
{
    *terms = (struct iwarp_terms){
        .markers = reply->markers,
        .ready = reply->peer_to_peer ? choose_ready(request->ready & reply->ready, reply->ird) : 0,
        .ird = request->ird,
        .ord = limit_depth(request->ord, reply, reply->ird),
    };
    terms->may_probe = terms->ord > 0 && states_depth(reply, reply->ird);
    if (states_depth(reply, reply->ord) && reply->ord > terms->ird)
        terms->ird = reply->ord;

    if (terms->ird > max_depth) {
        *reason = TERMINATE_MPA_INSUFFICIENT_IRD;
        cause_set("the peer would issue %u READs at once, but this device serves at most %u",
                  terms->ird, max_depth);
        return false;
    }
    if (reply->peer_to_peer && !terms->ready) {
        *reason = TERMINATE_MPA_NO_READY_MESSAGE;
        cause_set("the peer waits for a ready-to-receive message, but names none that we offered");
        return false;
    }
    return true;
}
