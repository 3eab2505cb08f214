#include "wire/packet.h"

const char *operation_name(uint8_t operation)
{
    static const char *const names[OPERATION_COUNT] = {
        [OPERATION_SEND] = "SEND",
        [OPERATION_WRITE] = "WRITE",
        [OPERATION_READ] = "READ",
        [OPERATION_COMPARE_SWAP] = "COMPARE_SWAP",
        [OPERATION_FETCH_ADD] = "FETCH_ADD",
        [OPERATION_ATOMIC_WRITE] = "ATOMIC_WRITE",
        [OPERATION_UNSUPPORTED] = "request of an unknown kind",
        [OPERATION_READ_RESPONSE] = "READ response",
        [OPERATION_ACKNOWLEDGE] = "acknowledgement",
        [OPERATION_ATOMIC_ACKNOWLEDGE] = "atomic acknowledgement",
        [OPERATION_NOTICE] = "notice",
    };
    return operation < OPERATION_COUNT ? names[operation] : "unknown operation";
}

uint32_t packet_cut(const struct packet *whole, uint32_t index, struct packet *piece)
{
    uint32_t offset = index * whole->mtu, rest = whole->fragment.payload.length - offset;
    *piece = *whole;
    piece->psn = psn_add(whole->psn, index);
    piece->fragment.payload.length = min_u32(rest, whole->mtu);
    if (piece->fragment.payload.data)
        piece->fragment.payload.data = (const uint8_t *)piece->fragment.payload.data + offset;
    if (index > 0)
        piece->fragment.flags &= (uint8_t)~FRAGMENT_FIRST;
    if (rest > whole->mtu) {
        piece->fragment.flags &= FRAGMENT_FIRST;
        piece->ack_request = false;
    }
    return offset;
}
