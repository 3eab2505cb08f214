#include "protocol/ethernet/ethernet.h"

#include <errno.h>
#include <stdlib.h>

#include "core/pacer.h"
#include "core/requester.h"
#include "wire/frame.h"

/* Each request is over once it has begun, so this is all the state that a QP has here. */
struct frame_sender {
    struct pacer pacer;
    struct qp *qp;
};

static struct pacer *pacer_of(const struct qp *qp)
{
    return &((struct frame_sender *)qp->transport_state)->pacer;
}

static void send_frame(struct ethernet *ethernet, struct qp *qp, uint32_t length)
{
    struct route route = {.link = ethernet->ib->same_host, .port = qp->port};
    struct packet packet = {
        .fragment = {.flags = FRAGMENT_FIRST | FRAGMENT_LAST, .payload.length = length},
        .service = SERVICE_ETHERNET,
        .destination_qp = QPN_MULTICAST,
        .source_qp = qp->number,
        .path = &qp->path};
    struct buffer payload;
    buffer_from_memory(&payload, ethernet->frame, length);
    if (qp->port->state != IBV_PORT_ACTIVE ||
        route.link->ops->send(route.link, &route, &packet, &payload) != SEND_DONE) {
        port_tally(qp->port, COUNTER_SEND_DISCARDS, 1);
        return;
    }
    if (unlikely(qp->paced))
        pacer_charge(pacer_of(qp), qp, (struct cluster_place){0},
                     length - FRAME_HEADER_SIZE + ETHERNET_OVERHEAD,
                     pacer_own_rate(qp, &qp->path, true));
    port_tally(qp->port, COUNTER_SENT_PACKETS, 1);
    port_tally(qp->port, COUNTER_SENT_BYTES, length);
}

/* Reads part of the request into the frame, after `header` bytes. */
static enum ibv_wc_status gather(struct ethernet *ethernet, const struct qp *qp,
                                 const struct request *request, uint32_t header, uint32_t offset,
                                 uint32_t length)
{
    if (header + length < FRAME_HEADER_SIZE || header + length > LARGEST_FRAME) {
        cause_set("a frame has %u to %u bytes, not %u", FRAME_HEADER_SIZE, LARGEST_FRAME,
                  header + length);
        return IBV_WC_LOC_LEN_ERR;
    }
    struct buffer buffer;
    bool read = !requester_buffer(qp, request, offset, length, &buffer) &&
                buffer_read(&buffer, ethernet->frame + header);
    return read ? IBV_WC_SUCCESS : IBV_WC_LOC_PROT_ERR;
}

static enum ibv_wc_status send_whole(struct ethernet *ethernet, struct qp *qp,
                                     const struct request *request)
{
    enum ibv_wc_status status = gather(ethernet, qp, request, 0, 0, request->length);
    if (status != IBV_WC_SUCCESS)
        return status;
    if (request->flags & IBV_SEND_IP_CSUM) {
        struct frame_layout layout;
        frame_parse(ethernet->frame, request->length, &layout);
        frame_fill_checksums(ethernet->frame, request->length, &layout);
    }
    send_frame(ethernet, qp, request->length);
    return IBV_WC_SUCCESS;
}

static enum ibv_wc_status send_segments(struct ethernet *ethernet, struct qp *qp,
                                        struct request *request)
{
    const uint8_t *header = request_tso_header(&qp->sq, request, qp->init.max_tso_header);
    uint32_t header_length = request->tso.header_length;
    struct frame_layout layout = {0};
    if (header_length >= FRAME_HEADER_SIZE)
        frame_parse(header, header_length, &layout);
    if (!layout.transport) {
        cause_set("the %u bytes of the TSO header are not Ethernet, IP, and TCP or UDP",
                  header_length);
        return IBV_WC_LOC_QP_OP_ERR;
    }
    for (uint32_t index = 0, offset = 0; index == 0 || offset < request->length; index++) {
        uint32_t part = min_u32(request->length - offset, request->tso.mss),
                 length = header_length + part;
        enum ibv_wc_status status = gather(ethernet, qp, request, header_length, offset, part);
        if (status != IBV_WC_SUCCESS)
            return status;
        memcpy(ethernet->frame, header, header_length);
        frame_make_segment(ethernet->frame, length, &layout, index, offset,
                           offset + part == request->length);
        frame_fill_checksums(ethernet->frame, length, &layout);
        send_frame(ethernet, qp, length);
        offset += part;
    }
    return IBV_WC_SUCCESS;
}

static void progress(struct qp *qp)
{
    struct ethernet *ethernet = container_of(qp->transport, struct ethernet, transport);
    for (struct request *request; (request = requester_next(qp));) {
        if (unlikely(qp->paced) && !pacer_admits(pacer_of(qp), qp))
            break;
        enum ibv_wc_status status = request->opcode == IBV_WR_TSO
                                        ? send_segments(ethernet, qp, request)
                                        : send_whole(ethernet, qp, request);
        if (status == IBV_WC_SUCCESS)
            requester_complete(qp);
        else
            requester_fail(qp, status);
    }
    ethernet->ib->same_host->ops->flush(ethernet->ib->same_host);
}

static void resume(struct pacer *pacer)
{
    progress(container_of(pacer, struct frame_sender, pacer)->qp);
}

static int create(struct transport *transport, struct qp *qp)
{
    (void)transport;
    struct frame_sender *sender = malloc(sizeof(*sender));
    if (!sender)
        return refuse(ENOMEM, "there is no memory for another QP");
    *sender = (struct frame_sender){.pacer.resume = resume, .qp = qp};
    qp->transport_state = sender;
    return 0;
}

static void destroy(struct qp *qp)
{
    pacer_reset(pacer_of(qp));
    free(qp->transport_state);
}

static void modified(struct qp *qp, enum ibv_qp_state old_state, int mask)
{
    (void)old_state;
    if (mask & IBV_QP_RATE_LIMIT || qp_is_stopped(qp))
        pacer_reset(pacer_of(qp));
}

void ethernet_init(struct ethernet *ethernet, struct ib_transport *ib)
{
    ethernet->transport = (struct transport){.create = create,
                                             .destroy = destroy,
                                             .disown = destroy,
                                             .modified = modified,
                                             .progress = progress};
    ethernet->ib = ib;
}
