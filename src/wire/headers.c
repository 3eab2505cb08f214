#include "wire/headers.h"

#include "base/cause.h"
#include "wire/bytes.h"

/* The extension headers, in the order in which they follow the BTH. */
enum {
    DC_RUN = 1 << 0, /* DC's two are softhca's own. */
    DC_REQUEST = 1 << 1,
    XRCETH = 1 << 2,
    DETH = 1 << 3,
    RETH = 1 << 4,
    ATOMICETH = 1 << 5,
    AETH = 1 << 6,
    ATOMICACKETH = 1 << 7,
    IMMDT = 1 << 8,
    IETH = 1 << 9,
    PAYLOAD = 1 << 10,
};
static const uint8_t extension_sizes[] = {8, 12, 4, 8, 16, 28, 4, 8, 4, 4};

/* A DC request gives the oldest PSN by how far that is behind its own, if it is less than this. */
#define FAR_BEHIND 15U

enum {
    BTH_SOLICITED = 0x80,
    BTH_MIGRATED = 0x40,
    BTH_PAD_SHIFT = 4,
    BTH_VERSION = 0x0f,
    BTH_ACK_REQUEST = 0x80,
    BTH_BACKWARD_CONGESTION = 0x40,
    OPCODE_SERVICE = 0xe0,
    OPCODE_NOTIFICATION = 0x81,
};

enum {
    MIDDLE = 0,
    FIRST = FRAGMENT_FIRST,
    LAST = FRAGMENT_LAST,
    ONLY = FIRST | LAST,
    IMMEDIATE = FRAGMENT_IMMEDIATE,
    INVALIDATE = FRAGMENT_INVALIDATE,
    OPCODE_FLAGS = ONLY | IMMEDIATE | INVALIDATE,

    RELIABLE = 1 << SERVICE_RC | 1 << SERVICE_XRC | 1 << SERVICE_DC,
    CONNECTED = RELIABLE | 1 << SERVICE_UC,
    ANY = CONNECTED | 1 << SERVICE_UD,
};

/* The low five bits of an opcode, what they stand for, the services that have it, and what follows
 * the BTH in all of them. */
#define OPCODES(X)                                                                                 \
    X(0x00, SEND, FIRST, CONNECTED, PAYLOAD)                                                       \
    X(0x01, SEND, MIDDLE, CONNECTED, PAYLOAD)                                                      \
    X(0x02, SEND, LAST, CONNECTED, PAYLOAD)                                                        \
    X(0x03, SEND, LAST | IMMEDIATE, CONNECTED, IMMDT | PAYLOAD)                                    \
    X(0x04, SEND, ONLY, ANY, PAYLOAD)                                                              \
    X(0x05, SEND, ONLY | IMMEDIATE, ANY, IMMDT | PAYLOAD)                                          \
    X(0x06, WRITE, FIRST, CONNECTED, RETH | PAYLOAD)                                               \
    X(0x07, WRITE, MIDDLE, CONNECTED, PAYLOAD)                                                     \
    X(0x08, WRITE, LAST, CONNECTED, PAYLOAD)                                                       \
    X(0x09, WRITE, LAST | IMMEDIATE, CONNECTED, IMMDT | PAYLOAD)                                   \
    X(0x0a, WRITE, ONLY, CONNECTED, RETH | PAYLOAD)                                                \
    X(0x0b, WRITE, ONLY | IMMEDIATE, CONNECTED, RETH | IMMDT | PAYLOAD)                            \
    X(0x0c, READ, ONLY, RELIABLE, RETH)                                                            \
    X(0x0d, READ_RESPONSE, FIRST, RELIABLE, AETH | PAYLOAD)                                        \
    X(0x0e, READ_RESPONSE, MIDDLE, RELIABLE, PAYLOAD)                                              \
    X(0x0f, READ_RESPONSE, LAST, RELIABLE, AETH | PAYLOAD)                                         \
    X(0x10, READ_RESPONSE, ONLY, RELIABLE, AETH | PAYLOAD)                                         \
    X(0x11, ACKNOWLEDGE, ONLY, RELIABLE, AETH)                                                     \
    X(0x12, ATOMIC_ACKNOWLEDGE, ONLY, RELIABLE, AETH | ATOMICACKETH)                               \
    X(0x13, COMPARE_SWAP, ONLY, RELIABLE, ATOMICETH)                                               \
    X(0x14, FETCH_ADD, ONLY, RELIABLE, ATOMICETH)                                                  \
    X(0x16, SEND, LAST | INVALIDATE, RELIABLE, IETH | PAYLOAD)                                     \
    X(0x17, SEND, ONLY | INVALIDATE, RELIABLE, IETH | PAYLOAD)                                     \
    X(0x1d, ATOMIC_WRITE, ONLY, RELIABLE, RETH | PAYLOAD)

struct opcode {
    uint8_t number, operation, flags, services;
    uint16_t parts;
};

#define BY_NUMBER(number, name, flags, services, parts)                                            \
    [number] = {number, OPERATION_##name, flags, services, parts},
static const struct opcode by_number[32] = {OPCODES(BY_NUMBER)};

#define BY_MEANING(number, name, flags, services, parts)                                           \
    [OPERATION_##name][flags] = {number, OPERATION_##name, flags, services, parts},
static const struct opcode by_meaning[OPERATION_COUNT][OPCODE_FLAGS + 1] = {OPCODES(BY_MEANING)};

static const uint8_t service_bits[] = {
    [SERVICE_RC] = 0x00,  [SERVICE_UC] = 0x20, [SERVICE_UD] = 0x60,
    [SERVICE_XRC] = 0xa0, [SERVICE_DC] = 0xe0, /* Left to manufacturers. */
};

static const struct opcode *opcode_for(const struct packet *packet)
{
    return &by_meaning[packet->fragment.operation][packet->fragment.flags & OPCODE_FLAGS];
}

static uint32_t parts_of(const struct opcode *opcode, uint32_t service)
{
    /* By service: for an answer, and for a request. */
    static const uint16_t added[SERVICE_COUNT][2] = {[SERVICE_UD] = {0, DETH},
                                                     [SERVICE_XRC] = {0, XRCETH},
                                                     [SERVICE_DC] = {DC_RUN, DC_RUN | DC_REQUEST}};
    return opcode->parts | added[service][operation_is_request(opcode->operation)];
}

static uint32_t size_of(uint32_t parts)
{
    uint32_t size = BTH_SIZE;
    for (parts &= ~PAYLOAD; parts; parts &= parts - 1)
        size += extension_sizes[__builtin_ctz(parts)];
    return size;
}

uint32_t headers_packet_size(const struct packet *packet)
{
    const struct opcode *opcode = opcode_for(packet);
    uint32_t length = packet->fragment.payload.length;
    if (!(opcode->services & 1U << packet->service) || length > PAYLOAD_MAX)
        return 0;
    return size_of(parts_of(opcode, packet->service)) + (uint32_t)align_up(length, 4) + ICRC_SIZE;
}

static uint32_t distance_of_oldest(const struct packet *packet)
{
    uint32_t oldest = packet->dc.oldest_psn;
    return oldest > PSN_MASK ? FAR_BEHIND : min_u32((packet->psn - oldest) & PSN_MASK, FAR_BEHIND);
}

static void encode_extension(uint8_t *out, uint32_t part, const struct packet *packet)
{
    const struct fragment *fragment = &packet->fragment;
    switch (part) {
    case DC_RUN:
        put_be64(out, packet->dc.incarnation << DC_RUN_BITS | (packet->dc.run & DC_LAST_RUN));
        break;
    case DC_REQUEST:
        put_be64(out, packet->dc.key);
        put_be32(out + 8, packet->dc.initiator);
        out[8] = (uint8_t)(packet->dc.age << 4 | distance_of_oldest(packet));
        break;
    case XRCETH:
        put_be32(out, fragment->srq_number & QPN_MASK);
        break;
    case DETH:
        put_be32(out, packet->qkey);
        put_be32(out + 4, packet->source_qp & QPN_MASK);
        break;
    case RETH:
        put_be64(out, fragment->address);
        put_be32(out + 8, fragment->rkey);
        put_be32(out + 12, fragment->total);
        break;
    case ATOMICETH:
        put_be64(out, fragment->address);
        put_be32(out + 8, fragment->rkey);
        put_be64(out + 12, fragment->operand);
        put_be64(out + 20, fragment->operation == OPERATION_COMPARE_SWAP ? fragment->compare : 0);
        break;
    case AETH:
        put_be32(out, packet->msn);
        out[0] = packet->syndrome;
        break;
    case ATOMICACKETH:
        put_be64(out, fragment->operand);
        break;
    case IMMDT:
        memcpy(out, &fragment->immediate, sizeof(fragment->immediate));
        break;
    default:
        put_be32(out, fragment->immediate);
    }
}

uint8_t *headers_encode(uint8_t *out, const struct packet *packet)
{
    const struct opcode *opcode = opcode_for(packet);
    uint32_t length = packet->fragment.payload.length, padding = -length & 3;
    out[0] = service_bits[packet->service] | opcode->number;
    out[1] = (uint8_t)((packet->fragment.flags & FRAGMENT_SOLICITED ? BTH_SOLICITED : 0) |
                       (packet->migrated ? BTH_MIGRATED : 0) | padding << BTH_PAD_SHIFT);
    put_be16(out + 2, packet->pkey);
    put_be32(out + 4, packet->destination_qp & QPN_MASK);
    put_be32(out + 8, packet->psn);
    out[8] = packet->ack_request ? BTH_ACK_REQUEST : 0;
    out += BTH_SIZE;

    for (uint32_t parts = parts_of(opcode, packet->service) & ~PAYLOAD; parts; parts &= parts - 1) {
        encode_extension(out, parts & -parts, packet);
        out += extension_sizes[__builtin_ctz(parts)];
    }
    if (padding)
        memset(out + length, 0, padding);
    return out;
}

static void decode_extension(struct packet *packet, uint32_t part, const uint8_t *bytes)
{
    struct fragment *fragment = &packet->fragment;
    switch (part) {
    case DC_RUN:
        packet->dc.incarnation = get_be64(bytes) >> DC_RUN_BITS;
        packet->dc.run = get_be32(bytes + 4) & DC_LAST_RUN;
        break;
    case DC_REQUEST:
        packet->dc.key = get_be64(bytes);
        packet->dc.initiator = get_be32(bytes + 8) & QPN_MASK;
        packet->dc.age = bytes[8] >> 4;
        packet->dc.oldest_psn = (bytes[8] & 0xf) == FAR_BEHIND
                                    ? DC_PSN_UNKNOWN
                                    : (packet->psn - (bytes[8] & 0xf)) & PSN_MASK;
        break;
    case XRCETH:
        fragment->srq_number = get_be32(bytes) & QPN_MASK;
        break;
    case DETH:
        packet->qkey = get_be32(bytes);
        packet->source_qp = get_be32(bytes + 4) & QPN_MASK;
        break;
    case RETH:
        fragment->address = get_be64(bytes);
        fragment->rkey = get_be32(bytes + 8);
        fragment->total = get_be32(bytes + 12);
        break;
    case ATOMICETH:
        fragment->address = get_be64(bytes);
        fragment->rkey = get_be32(bytes + 8);
        fragment->operand = get_be64(bytes + 12);
        fragment->compare = get_be64(bytes + 20);
        break;
    case AETH:
        packet->syndrome = bytes[0];
        packet->msn = get_be32(bytes) & PSN_MASK;
        break;
    case ATOMICACKETH:
        fragment->operand = get_be64(bytes);
        break;
    case IMMDT:
        memcpy(&fragment->immediate, bytes, sizeof(fragment->immediate));
        break;
    default:
        fragment->immediate = get_be32(bytes);
    }
}

static uint8_t service_of(uint8_t opcode)
{
    uint8_t service = 0;
    while (service < ARRAY_SIZE(service_bits) && service_bits[service] != (opcode & OPCODE_SERVICE))
        service++;
    return service;
}

static inline struct packet decode_base(const uint8_t *bytes, uint8_t service,
                                        struct fragment fragment)
{
    return (struct packet){
        .fragment = fragment,
        .service = service,
        .ack_request = bytes[8] & BTH_ACK_REQUEST,
        .migrated = bytes[1] & BTH_MIGRATED,
        .syndrome = SYNDROME_ACK,
        .pkey = get_be16(bytes + 2),
        .destination_qp = get_be32(bytes + 4) & QPN_MASK,
        .source_qp = QPN_UNKNOWN,
        .psn = get_be32(bytes + 8) & PSN_MASK,
    };
}

#define malformed(...) (cause_set(__VA_ARGS__), false)

bool headers_decode(struct packet *packet, const uint8_t *bytes, size_t length)
{
    if (length < BTH_SIZE + ICRC_SIZE || length % 4)
        return malformed("no packet has %zu bytes", length);
    if (bytes[1] & BTH_VERSION)
        return malformed("its transport version is %d, not 0", bytes[1] & BTH_VERSION);
    uint8_t service = service_of(bytes[0]);
    const struct opcode *opcode = &by_number[bytes[0] & ~OPCODE_SERVICE];
    if (!(opcode->services & 1U << service))
        return malformed("opcode %#x is not known", bytes[0]);

    uint32_t parts = parts_of(opcode, service);
    size_t overhead = size_of(parts) + (bytes[1] >> BTH_PAD_SHIFT & 3) + ICRC_SIZE;
    if (length < overhead || length - overhead > (parts & PAYLOAD ? PAYLOAD_MAX : 0))
        return malformed("opcode %#x does not come in %zu bytes", bytes[0], length);

    bool solicited = bytes[1] & BTH_SOLICITED && opcode->flags & LAST;
    *packet =
        decode_base(bytes, service,
                    (struct fragment){.operation = opcode->operation,
                                      .flags = opcode->flags | (solicited ? FRAGMENT_SOLICITED : 0),
                                      .payload.length = (uint32_t)(length - overhead)});
    bytes += BTH_SIZE;
    for (parts &= ~PAYLOAD; parts; parts &= parts - 1) {
        decode_extension(packet, parts & -parts, bytes);
        bytes += extension_sizes[__builtin_ctz(parts)];
    }
    packet->fragment.payload.data = bytes;
    return true;
}

bool headers_decode_unsupported(struct packet *packet, const uint8_t *bytes, size_t length)
{
    if (length < BTH_SIZE + ICRC_SIZE || length % 4 || bytes[1] & BTH_VERSION)
        return false;
    uint8_t service = service_of(bytes[0]);
    if ((service != SERVICE_RC && service != SERVICE_XRC) ||
        by_number[bytes[0] & ~OPCODE_SERVICE].services ||
        (service == SERVICE_XRC && length < size_of(XRCETH) + ICRC_SIZE))
        return false;
    *packet =
        decode_base(bytes, service,
                    (struct fragment){
                        .operation = OPERATION_UNSUPPORTED, .flags = ONLY, .payload.data = bytes});
    if (service == SERVICE_XRC)
        decode_extension(packet, XRCETH, bytes + BTH_SIZE);
    return true;
}

void headers_encode_notification(uint8_t out[NOTIFICATION_SIZE], const struct packet *packet)
{
    memset(out, 0, NOTIFICATION_SIZE);
    out[0] = OPCODE_NOTIFICATION;
    put_be16(out + 2, packet->pkey);
    put_be32(out + 4, packet->destination_qp & QPN_MASK);
    out[4] = BTH_BACKWARD_CONGESTION;
}

bool headers_decode_notification(uint32_t *qp_number, const uint8_t *bytes, size_t length)
{
    if (length != NOTIFICATION_SIZE || bytes[0] != OPCODE_NOTIFICATION)
        return false;
    *qp_number = get_be32(bytes + 4) & QPN_MASK;
    return true;
}
