/* One iWARP connection, from its MPA handshake to its end, without the socket: the caller moves
 * bytes in and out, and keeps the time. While a QP is attached, qp->transport_state points here.
 *
 * Any function may end the stream. That moves its QP to ERR and reports the last event; what is
 * left of the output, such as a Terminate, should still be sent. */
#pragma once

#include <sys/uio.h>

#include "core/qp.h"
#include "protocol/cm/manager.h"
#include "protocol/iwarp/handshake.h"
#include "wire/fpdu.h"
#include "wire/rdmap.h"

enum stream_state {
    STREAM_AWAITING_REQUEST,
    STREAM_AWAITING_ANSWER, /* The program's, to the request. */
    STREAM_AWAITING_REPLY,
    STREAM_AWAITING_READY, /* Accepted, and the initiator has promised a ready-to-receive message.
                            */
    STREAM_AWAITING_FIRST, /* Established, but the initiator should be the first to send. */
    STREAM_OPEN,
    STREAM_CLOSING,
    STREAM_ENDED,
};

/* Bytes [start, end) are waiting. */
struct stream_bytes {
    uint8_t *bytes;
    uint32_t start, end;
};

/* A payload that is sent from the program's memory. Its place in the output is left empty. */
struct stream_loan {
    const uint8_t *bytes;
    uint32_t place, length;
};

#define STREAM_MAX_LOANS 16

struct stream_batch {
    size_t length, count;
    struct iovec parts[2 * STREAM_MAX_LOANS + 1];
};

struct stream_sender {
    struct fpdu_writer writer;
    uint32_t mss;
    uint32_t msn[DDP_QUEUE_COUNT]; /* Of the last message finished. */
    uint32_t offset;               /* In the message that is part sent, or 0. */
    bool responding;               /* That message, or else the last one, is a READ response. */
    uint32_t taken;                /* TCP has taken the requests before this index. */

    struct stream_loan loans[STREAM_MAX_LOANS];
    uint32_t loan_count;

    /* The peer's READs that are still to be answered: a ring of terms.ird. */
    struct rdmap_segment *reads;
    uint32_t first_read, read_count;
};

struct stream_receiver {
    uint32_t msn[DDP_QUEUE_COUNT]; /* Of the last message finished. */
    uint32_t send_offset, response_offset;
    bool in_write;
};

/* An empty READ of the stream's own: to say that it is ready, or to learn that WRITEs are placed.
 */
struct stream_probe {
    bool wanted;  /* A signalled WRITE has been sent since the last READ. */
    bool due;     /* One has been sent, and not answered. */
    bool overdue; /* Nothing waits for that answer any longer. */
    bool odd;     /* Changes with each one. */
    uint32_t end; /* It followed the requests before this index. */
};

/* What injected faults have done to the output that is waiting (protocol/iwarp/faults.h). */
struct stream_faults {
    union ibv_gid peer; /* The caller fills it in. */
    uint64_t delay;
    bool lost;
    enum rdmap_opcode lost_opcode;
};

struct stream {
    /* Gives an event of the connection manager's. Must not call back. */
    void (*report)(struct stream *stream, const struct cm_event *event);
    struct hca *hca;
    struct qp *qp;
    enum stream_state state;
    struct iwarp_terms terms;
    uint8_t nudges; /* Left to give a responder that has not been heard from since its reply. */
    struct stream_bytes input, output;
    struct stream_sender sender;
    struct stream_receiver receiver;
    struct stream_probe probe;
    struct stream_faults faults;
    struct mpa_frame request; /* Ours or the peer's. */
    uint8_t request_data[UINT8_MAX];
};

/* Makes a stream that awaits a request. crc_load() must have succeeded. */
int stream_init(struct stream *stream, struct hca *hca,
                void (*report)(struct stream *stream, const struct cm_event *event));

void stream_destroy(struct stream *stream);

/* In a forked child: ends it without an event, and without a change to the QP. */
void stream_disown(struct stream *stream);

/* What the program asks. The first two fail if the QP or the depths will not do. */
int stream_connect(struct stream *stream, const struct rdma_conn_param *parameters);
int stream_accept(struct stream *stream, const struct rdma_conn_param *parameters);
int stream_reject(struct stream *stream, const void *private_data, uint8_t length);

/* An orderly close: finishes the messages that have been started, and waits for the peer's end. */
void stream_close(struct stream *stream);

/* An abrupt one. */
void stream_abort(struct stream *stream);

/* From the transport's `modified` and `destroy`. */
void stream_qp_modified(struct stream *stream, int mask);
void stream_forget_qp(struct stream *stream);

/* Where to put what arrives, and then how much did. */
struct iovec stream_input(struct stream *stream);
void stream_received(struct stream *stream, size_t length);

/* What to send next, if there is anything. The batch may point into the program's memory, so say
 * how much TCP took, even if nothing, before releasing the lock. */
bool stream_output(struct stream *stream, struct stream_batch *batch);
void stream_sent(struct stream *stream, size_t length);

/* When stream_output has nothing: whether there will never be more. */
bool stream_has_said_all(const struct stream *stream);

/* Nothing more will arrive: `error` is an errno, or 0 if the peer closed its side. */
void stream_lost(struct stream *stream, int error);

/* A peer that knows only MPA revision 1 hangs up on revision 2 (RFC 6581 section 10). If that may
 * be why the connection was lost, starts again for a new one and returns true. */
bool stream_fall_back(struct stream *stream);

/* How long the stream may stay as it is, or NEVER; and what to call after that. The time starts
 * again whenever the state or this value changes. */
uint64_t stream_patience(const struct stream *stream);
void stream_time_out(struct stream *stream);
