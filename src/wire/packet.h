/* An InfiniBand transport packet, decoded. The packet engine and every link speak in these. */
#pragma once

#include <infiniband/verbs.h>

#include "wire/fragment.h"
#include "wire/gid.h"

#define PSN_MASK      0xffffffU
#define QPN_MASK      0xffffffU
#define SMI_QP_NUMBER 0
#define GSI_QP_NUMBER 1
#define QPN_MULTICAST 0xffffffU
#define QPN_UNKNOWN   0xffffffffU
#define LID_MULTICAST 0xc000U
#define GRH_SIZE      40

enum service {
    SERVICE_RC,
    SERVICE_UC,
    SERVICE_UD,
    SERVICE_XRC,
    SERVICE_DC,
    SERVICE_ETHERNET, /* Same host only: the payload is a frame from a raw packet QP. */
    SERVICE_COUNT,
};

static inline bool service_is_reliable(uint8_t service)
{
    return service == SERVICE_RC || service == SERVICE_XRC || service == SERVICE_DC;
}

/* Whether each request names its receiver. */
static inline bool service_is_unconnected(uint8_t service)
{
    return service >= SERVICE_UD && service <= SERVICE_DC;
}

/* The syndrome of an acknowledgement (IBA 9.7.5.2). */
enum {
    SYNDROME_KIND = 0xe0,
    SYNDROME_VALUE = 0x1f,
    SYNDROME_ACK = 0x00, /* The value is a credit count; SYNDROME_VALUE means none is given. */
    SYNDROME_RNR = 0x20, /* The value is a timer code. */
    SYNDROME_NAK = 0x60,
    NAK_SEQUENCE = 0,
    NAK_INVALID_REQUEST = 1,
    NAK_REMOTE_ACCESS = 2,
    NAK_REMOTE_OPERATION = 3,
};

/* What the link and network headers say, from the sender's side. GIDs count only if `global`. */
struct path {
    union ibv_gid source, destination;
    uint32_t flow_label;
    uint16_t source_lid, destination_lid;
    uint8_t service_level, traffic_class, hop_limit;
    bool global;
    uint8_t static_rate; /* In no header: an enum ibv_rate below the sender's port's, or 0. */
};

#define DC_RUN_BITS    20
#define DC_LAST_RUN    ((1U << DC_RUN_BITS) - 1)
#define DC_PSN_UNKNOWN UINT32_MAX
#define DC_AGE_UNIT    (16 * MILLISECOND)
#define DC_AGE_UNKNOWN 15U

/* What a DC packet has beyond RC's (protocol/ib/dc.h). An answer needs only the first two. */
struct dc_header {
    uint64_t incarnation; /* 44 random bits, which are new after a reset and after the last run. */
    uint32_t run;         /* From 1. Rises each time that the initiator turns to a target. */
    uint32_t initiator;   /* Its QP number. */
    uint64_t key;
    uint32_t oldest_psn; /* Its first that is unacknowledged. May be DC_PSN_UNKNOWN on a wire. */
    uint32_t age;        /* That was first sent less than DC_AGE_UNIT << age ago. */
};

struct packet {
    struct fragment fragment;
    uint8_t service;
    bool ack_request;
    bool migrated; /* The MigReq bit. */
    uint8_t
        syndrome; /* Responses. A middle READ response has none on the wire: use SYNDROME_ACK. */
    uint16_t pkey;
    /* The sender's path MTU in bytes, or 0 on a packet from a real wire. A payload longer than this
     * stands for the run of packets that it would be cut into, and takes as many PSNs. */
    uint16_t mtu;
    uint32_t destination_qp;
    uint32_t source_qp; /* On a real wire, QPN_UNKNOWN except for UD. */
    uint32_t psn;
    uint32_t msn;  /* Responses. */
    uint32_t qkey; /* UD. */
    /* Always set on sending. On receiving it may be NULL for a connected same-host packet. */
    const struct path *path;
    struct dc_header dc;
};

static inline uint32_t psn_add(uint32_t psn, uint32_t count)
{
    return (psn + count) & PSN_MASK;
}

/* How far `a` is ahead of `b`: negative if it is behind. */
static inline int32_t psn_distance(uint32_t a, uint32_t b)
{
    return (int32_t)((a - b) << 8) >> 8;
}

/* A request with the top bit in its Q_Key sends the QP's own (IBA 10.2.5). */
static inline uint32_t qkey_to_send(uint32_t requested, uint32_t own)
{
    return requested >> 31 ? own : requested;
}

/* The time that a timeout's code stands for: 4.096 us times 2 to its power. */
static inline uint64_t timeout_duration(uint32_t code)
{
    return UINT64_C(4096) << code;
}

/* How many packets carry `length` bytes. `mtu` is a power of two. */
static inline uint32_t packets_for(uint32_t length, uint32_t mtu)
{
    return length <= mtu ? 1 : ((length - 1) >> __builtin_ctz(mtu)) + 1;
}

/* Makes `piece` the packet number `index` of the run that `whole` stands for. Returns the offset
 * of its bytes in the whole payload; `payload.data`, if set, is moved on by as much. */
uint32_t packet_cut(const struct packet *whole, uint32_t index, struct packet *piece);
