#include "transport/local/record.h"

struct place {
    uint64_t address;
    uint32_t rkey, total;
};

struct operands {
    uint64_t operand, compare;
};

#define PATH_SIZE ((sizeof(struct path) + 7) / 8 * 8)

uint8_t record_flags_for(const struct packet *packet, bool with_path)
{
    uint8_t operation = packet->fragment.operation;
    bool placed = operation != OPERATION_SEND && operation_is_request(operation);
    bool operands = operation_is_atomic(operation) || operation == OPERATION_ATOMIC_ACKNOWLEDGE;
    return (uint8_t)((placed ? RECORD_PLACE : 0) | (operands ? RECORD_OPERANDS : 0) |
                     (with_path ? RECORD_PATH : 0) |
                     (packet->service == SERVICE_DC ? RECORD_DC : 0) |
                     (packet->ack_request ? RECORD_ACK_REQUEST : 0) |
                     (packet->migrated ? RECORD_MIGRATED : 0));
}

uint32_t record_payload_offset(uint8_t flags)
{
    return (uint32_t)(sizeof(struct packet_record) +
                      (flags & RECORD_PLACE ? sizeof(struct place) : 0) +
                      (flags & RECORD_OPERANDS ? sizeof(struct operands) : 0) +
                      (flags & RECORD_PATH ? PATH_SIZE : 0) +
                      (flags & RECORD_DC ? sizeof(struct dc_header) : 0));
}

void record_write_packet(struct packet_record *record, const struct packet *packet, uint8_t flags)
{
    const struct fragment *fragment = &packet->fragment;
    record->operation = fragment->operation;
    record->fragment_flags = fragment->flags;
    record->service = packet->service;
    record->syndrome = packet->syndrome;
    record->pkey = packet->pkey;
    record->mtu = packet->mtu;
    record->destination_qp = packet->destination_qp;
    record->source_qp = packet->source_qp;
    record->psn = packet->psn;
    record->length = fragment->payload.length;
    record->immediate_or_msn =
        operation_is_request(fragment->operation) ? fragment->immediate : packet->msn;
    record->srq_or_qkey = packet->service == SERVICE_UD ? packet->qkey : fragment->srq_number;
    uint8_t *next = (uint8_t *)(record + 1);
    if (flags & RECORD_PLACE) {
        *(struct place *)next = (struct place){fragment->address, fragment->rkey, fragment->total};
        next += sizeof(struct place);
    }
    if (flags & RECORD_OPERANDS) {
        *(struct operands *)next = (struct operands){fragment->operand, fragment->compare};
        next += sizeof(struct operands);
    }
    if (!(flags & (RECORD_PATH | RECORD_DC)))
        return;
    if (flags & RECORD_PATH) {
        memcpy(next, packet->path, sizeof(struct path));
        next += PATH_SIZE;
    }
    if (flags & RECORD_DC)
        memcpy(next, &packet->dc, sizeof(packet->dc));
}

static void read_path(const uint8_t *bytes, struct path *path)
{
    memcpy(path, bytes, offsetof(struct path, global));
    path->global = bytes[offsetof(struct path, global)] != 0;
    path->static_rate = 0;
}

static bool is_well_formed(const struct packet *packet)
{
    const struct fragment *fragment = &packet->fragment;
    uint8_t ends = FRAGMENT_FIRST | FRAGMENT_LAST;
    bool can_be_cut = fragment->operation <= OPERATION_WRITE
                          ? packet->service != SERVICE_UD
                          : fragment->operation == OPERATION_READ_RESPONSE;
    uint8_t extras = FRAGMENT_IMMEDIATE | FRAGMENT_INVALIDATE;
    return fragment->operation < OPERATION_COUNT && packet->service < SERVICE_COUNT &&
           (packet->mtu & (packet->mtu - 1)) == 0 && packet->psn <= PSN_MASK &&
           (can_be_cut || (fragment->flags & ends) == ends ||
            fragment->operation == OPERATION_NOTICE) &&
           (fragment->flags & FRAGMENT_LAST || !(fragment->flags & extras));
}

bool record_read_packet(const struct record *record, uint32_t size, uint8_t flags,
                        struct packet *packet, struct path *path)
{
    /* Each field is read once, since the producer could change it under us. */
    const volatile struct packet_record *fixed = (const volatile struct packet_record *)record;
    struct fragment *fragment = &packet->fragment;
    uint32_t offset = record_payload_offset(flags), length = fixed->length;
    uint32_t stored = flags & RECORD_REFERENCE ? sizeof(struct reference) : length;
    if (unlikely(offset > size || stored > size - offset))
        return false;
    *fragment = (struct fragment){.operation = fixed->operation,
                                  .flags = fixed->fragment_flags,
                                  .immediate = fixed->immediate_or_msn,
                                  .srq_number = fixed->srq_or_qkey,
                                  .payload = {(const uint8_t *)record + offset, length, NULL}};
    packet->service = fixed->service;
    packet->ack_request = flags & RECORD_ACK_REQUEST;
    packet->migrated = flags & RECORD_MIGRATED;
    packet->syndrome = fixed->syndrome;
    packet->pkey = fixed->pkey;
    packet->mtu = fixed->mtu;
    packet->destination_qp = fixed->destination_qp;
    packet->source_qp = fixed->source_qp;
    packet->psn = fixed->psn;
    packet->msn = fragment->immediate;
    packet->qkey = fragment->srq_number;
    packet->path = flags & RECORD_PATH ? path : NULL;

    const uint8_t *next = (const uint8_t *)record + sizeof(struct packet_record);
    if (flags & RECORD_PLACE) {
        const volatile struct place *place = (const volatile struct place *)next;
        fragment->address = place->address;
        fragment->rkey = place->rkey;
        fragment->total = place->total;
        next += sizeof(struct place);
    }
    if (flags & RECORD_OPERANDS) {
        const volatile struct operands *operands = (const volatile struct operands *)next;
        fragment->operand = operands->operand;
        fragment->compare = operands->compare;
        next += sizeof(struct operands);
    }
    if (flags & RECORD_PATH) {
        read_path(next, path);
        next += PATH_SIZE;
    }
    if (unlikely(packet->service == SERVICE_DC)) {
        if (!(flags & RECORD_DC))
            return false;
        memcpy(&packet->dc, next, sizeof(packet->dc));
    }
    return is_well_formed(packet);
}
