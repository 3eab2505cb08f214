/* What the records of a ring hold, and how a packet becomes one. It does no I/O. */
#pragma once

#include "core/buffer.h"
#include "transport/local/ring.h"

/* Which of the rings from one process to another. Sent alone over their socket, it is a bell. */
struct ring_name {
    uint8_t from_engine, to_engine;
};

/* Comes with a ring, over the socket. */
struct greeting {
    struct ring_name ring;
    uint16_t link;
    uint32_t node;
    uint64_t token_address, token;
};

/* The sender has dropped a ring, which was empty. Messages are told apart by their lengths. */
struct farewell {
    struct ring_name ring;
    uint8_t unused;
};

/* The answer to a greeting, if there is one. The cause ends with the message. */
struct refusal {
    struct ring_name ring;
    uint8_t final; /* Not just this ring is refused, but its sender. */
    char cause[CAUSE_SIZE];
};

/* Pieces this small let the receiver copy one out while the next is copied in. */
#define COPIED_PIECE (16U * 1024)

enum record_kind {
    RECORD_PACKET = RECORD_PADDING + 1,
    RECORD_GRANT,
    RECORD_MESSAGE,
    RECORD_OFFER,
    RECORD_GARBLED, /* Stands for a packet with a bad CRC. */
};

/* Of a packet record. Its optional parts follow the fixed one in this order, then the payload. */
enum record_flags {
    RECORD_PLACE = 1 << 0,
    RECORD_OPERANDS = 1 << 1,
    RECORD_PATH = 1 << 2,
    RECORD_REFERENCE = 1 << 3, /* A struct reference stands for the payload. */
    RECORD_ACK_REQUEST = 1 << 4,
    RECORD_MIGRATED = 1 << 5,
    RECORD_WANTS_GRANT = 1 << 6,
    RECORD_DC = 1 << 7, /* A struct dc_header follows the path. */
};

/* With a place and 8 bytes of payload, it fills one cache line. */
struct packet_record {
    struct record record;
    uint8_t operation, fragment_flags, service, syndrome;
    uint16_t pkey, mtu;
    uint32_t destination_qp, source_qp, psn, length;
    uint32_t immediate_or_msn, srq_or_qkey;
};

/* A payload that stays in the sender's memory, for the receiver to copy from there. */
struct reference {
    _Atomic uint32_t withdrawn; /* The sender sets it when the bytes may no longer be good. */
    uint32_t count;
    struct piece {
        uint64_t address;
        uint32_t length, key;
    } pieces[];
};

/* What lets a peer copy to or from our memory, while the epoch lasts (see grants.c). */
struct lease {
    uint64_t epoch, guard;
};

/* Leave for one QP to copy straight to or from the memory under an rkey. */
struct grant {
    uint32_t borrower_qp, lender_qp, rkey, access;
    uint64_t iova, length, address;
    struct lease lease;
};

struct grant_record {
    struct record record;
    struct grant grant;
};

/* The start of a reference, for its sender to copy to the receiver if it is free (see assist.c). */
struct offer_record {
    struct record record;
    _Atomic uint32_t state;    /* Both ends write it. */
    uint32_t reference_offset; /* In the sender's own ring. */
    uint32_t length;
    uint64_t address;
    struct lease lease;
};

struct message_record {
    struct record record;
    uint32_t kind, length;
    uint8_t bytes[];
};

/* The flags that follow from the packet itself. */
uint8_t record_flags_for(const struct packet *packet, bool with_path);

/* Where the payload, or the reference, starts. */
uint32_t record_payload_offset(uint8_t flags);

void record_write_packet(struct packet_record *record, const struct packet *packet, uint8_t flags);

/* Checks and decodes a record of `size` bytes, whose flags have already been read. The payload's
 * `data` is its bytes or its reference, and `path` is storage for packet->path. */
bool record_read_packet(const struct record *record, uint32_t size, uint8_t flags,
                        struct packet *packet, struct path *path);
