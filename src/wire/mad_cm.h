/* The messages of the InfiniBand communication manager (IBA 12.6, 12.11), and the header by which
 * a request names IP addresses (annex A11). */
#pragma once

#include <infiniband/umad_cm.h>
#include <netinet/in.h>

#include "wire/mad.h"

#define CM_CLASS_VERSION    2
#define CM_PRIVATE_DATA_MAX 224
#define CM_IP_HEADER_SIZE   36

enum cm_kind {
    CM_REQ = UMAD_CM_ATTR_REQ,
    CM_MRA = UMAD_CM_ATTR_MRA,
    CM_REJ = UMAD_CM_ATTR_REJ,
    CM_REP = UMAD_CM_ATTR_REP,
    CM_RTU = UMAD_CM_ATTR_RTU,
    CM_DREQ = UMAD_CM_ATTR_DREQ,
    CM_DREP = UMAD_CM_ATTR_DREP,
    CM_SIDR_REQ = UMAD_CM_ATTR_SIDR_REQ,
    CM_SIDR_REP = UMAD_CM_ATTR_SIDR_REP,
};

/* What an MRA or a REJ answers. */
enum cm_subject {
    CM_SUBJECT_REQ,
    CM_SUBJECT_REP,
    CM_SUBJECT_OTHER,
};

enum cm_reject_reason {
    CM_REJECT_NO_RESOURCES = 3,
    CM_REJECT_TIMEOUT = 4,
    CM_REJECT_INVALID_COMMUNICATION_ID = 6,
    CM_REJECT_INVALID_SERVICE_ID = 8,
    CM_REJECT_INVALID_TRANSPORT_TYPE = 9,
    CM_REJECT_STALE_CONNECTION = 10,
    CM_REJECT_INVALID_GID = 12,
    CM_REJECT_INVALID_MTU = 26,
    CM_REJECT_CONSUMER = 28,
    CM_REJECT_VENDOR_OPTION = 35,
};

enum cm_sidr_status {
    CM_SIDR_SUCCESS,
    CM_SIDR_UNSUPPORTED,
    CM_SIDR_REJECT,
};

enum cm_transport {
    CM_TRANSPORT_RC,
    CM_TRANSPORT_UC,
    CM_TRANSPORT_RD,
    CM_TRANSPORT_EXTENDED,
};

#define CM_EXTENDED_TRANSPORT_XRC 1

/* Enhanced connection establishment: a vendor's own options, which a REQ and a REP only carry. */
struct cm_ece {
    uint32_t vendor_id; /* 24 bits. */
    uint32_t options;
};

/* Any message. "Local" is its sender. Each kind carries some of the members; the rest are 0. A
 * timeout is 4.096 us times 2 to the power given. */
struct cm_message {
    uint64_t transaction_id, service_id, ca_guid;
    uint64_t reject_info; /* The first 8 bytes of a REJ's additional information. */
    enum cm_kind kind;
    uint32_t local_id;   /* In a SIDR_REQ, the request ID. */
    uint32_t remote_id;  /* In a SIDR_REP, the request ID. */
    uint32_t qp_number;  /* The sender's, except in a DREQ. */
    uint32_t ee_context; /* Where the REP of an XRC target has its QP number. */
    uint32_t qkey, starting_psn;
    uint16_t pkey;
    uint16_t reason; /* Of a REJ; the status of a SIDR_REP. */
    struct cm_ece ece;

    /* The primary path of a REQ. */
    struct in6_addr local_gid, remote_gid;
    uint16_t local_lid, remote_lid;
    uint32_t flow_label;
    uint8_t mtu, rate, traffic_class, hop_limit, service_level, subnet_local, ack_timeout;

    uint8_t responder_resources, initiator_depth, retry_count, rnr_retry_count;
    uint8_t flow_control, srq, transport, extended_transport;
    uint8_t remote_response_timeout, local_response_timeout, max_retries;
    uint8_t target_ack_delay;
    uint8_t subject, service_timeout;
    uint8_t info_length; /* In bytes. */

    uint8_t private_data[CM_PRIVATE_DATA_MAX];
};

static inline bool cm_is_request(const struct cm_message *message)
{
    return message->kind == CM_REQ || message->kind == CM_SIDR_REQ;
}

/* Fails, with a cause, for anything but a CM message of a kind above. */
int cm_message_decode(struct cm_message *message, const uint8_t mad[MAD_SIZE]);

void cm_message_encode(const struct cm_message *message, uint8_t mad[MAD_SIZE]);

/* How many bytes of private data the kind carries. */
uint8_t cm_private_data_size(enum cm_kind kind);

const char *cm_kind_name(enum cm_kind kind);

/* A clause that says what a reject reason means. */
const char *cm_reject_reason_text(uint16_t reason);

/* Opens the private data of a REQ or SIDR_REQ. IPv4 addresses are mapped: ::ffff:a.b.c.d. */
struct cm_ip_header {
    uint8_t ip_version;
    uint16_t source_port;
    struct in6_addr source, destination;
};

int cm_ip_header_decode(struct cm_ip_header *header, const uint8_t bytes[CM_IP_HEADER_SIZE]);

void cm_ip_header_encode(const struct cm_ip_header *header, uint8_t bytes[CM_IP_HEADER_SIZE]);

static inline uint64_t cm_service_id(uint32_t port_space, uint16_t port)
{
    return (uint64_t)port_space << 16 | port;
}
