#include "wire/mad_cm.h"

#include <errno.h>
#include <string.h>

#include "base/cause.h"

#define FIELD(...) MAD_FIELD(struct cm_message, __VA_ARGS__)
#define BOTH_IDS   FIELD(local_id, 0, 0, 32), FIELD(remote_id, 4, 0, 32)

static const struct mad_field req_fields[] = {
    FIELD(local_id, 0, 0, 32),
    FIELD(ece.vendor_id, 5, 0, 24),
    FIELD(service_id, 8, 0, 64),
    FIELD(ca_guid, 16, 0, 64),
    FIELD(qkey, 28, 0, 32),
    FIELD(qp_number, 32, 0, 24),
    FIELD(responder_resources, 35, 0, 8),
    FIELD(initiator_depth, 39, 0, 8),
    FIELD(remote_response_timeout, 43, 0, 5),
    FIELD(transport, 43, 5, 2),
    FIELD(flow_control, 43, 7, 1),
    FIELD(starting_psn, 44, 0, 24),
    FIELD(local_response_timeout, 47, 0, 5),
    FIELD(retry_count, 47, 5, 3),
    FIELD(pkey, 48, 0, 16),
    FIELD(mtu, 50, 0, 4),
    FIELD(rnr_retry_count, 50, 5, 3),
    FIELD(max_retries, 51, 0, 4),
    FIELD(srq, 51, 4, 1),
    FIELD(extended_transport, 51, 5, 3),
    FIELD(local_lid, 52, 0, 16),
    FIELD(remote_lid, 54, 0, 16),
    FIELD(local_gid, 56, 0, 128),
    FIELD(remote_gid, 72, 0, 128),
    FIELD(flow_label, 88, 0, 20),
    FIELD(rate, 91, 2, 6),
    FIELD(traffic_class, 92, 0, 8),
    FIELD(hop_limit, 93, 0, 8),
    FIELD(service_level, 94, 0, 4),
    FIELD(subnet_local, 94, 4, 1),
    FIELD(ack_timeout, 95, 0, 5),
};

static const struct mad_field mra_fields[] = {
    BOTH_IDS,
    FIELD(subject, 8, 0, 2),
    FIELD(service_timeout, 9, 0, 5),
};

static const struct mad_field rej_fields[] = {
    BOTH_IDS,
    FIELD(subject, 8, 0, 2),
    FIELD(info_length, 9, 0, 7),
    FIELD(reason, 10, 0, 16),
    FIELD(reject_info, 12, 0, 64),
};

static const struct mad_field rep_fields[] = {
    BOTH_IDS,
    FIELD(qkey, 8, 0, 32),
    FIELD(qp_number, 12, 0, 24),
    FIELD(ee_context, 16, 0, 24),
    FIELD(starting_psn, 20, 0, 24),
    FIELD(responder_resources, 24, 0, 8),
    FIELD(initiator_depth, 25, 0, 8),
    FIELD(target_ack_delay, 26, 0, 5),
    FIELD(flow_control, 26, 7, 1),
    FIELD(rnr_retry_count, 27, 0, 3),
    FIELD(srq, 27, 3, 1),
    FIELD(ca_guid, 28, 0, 64),
};

static const struct mad_field id_fields[] = {BOTH_IDS};

static const struct mad_field dreq_fields[] = {BOTH_IDS, FIELD(qp_number, 8, 0, 24)};

static const struct mad_field sidr_req_fields[] = {
    FIELD(local_id, 0, 0, 32),
    FIELD(pkey, 4, 0, 16),
    FIELD(service_id, 8, 0, 64),
};

static const struct mad_field sidr_rep_fields[] = {
    FIELD(remote_id, 0, 0, 32),   FIELD(reason, 4, 0, 8), FIELD(qp_number, 8, 0, 24),
    FIELD(service_id, 12, 0, 64), FIELD(qkey, 20, 0, 32),
};

/* Private data fills the end of the MAD. In the order of enum cm_kind. */
static const struct layout {
    const char *name;
    const struct mad_field *fields;
    uint8_t field_count, private_data_size;
} layouts[] = {
    {"REQ", req_fields, ARRAY_SIZE(req_fields), 92},
    {"MRA", mra_fields, ARRAY_SIZE(mra_fields), 222},
    {"REJ", rej_fields, ARRAY_SIZE(rej_fields), 148},
    {"REP", rep_fields, ARRAY_SIZE(rep_fields), 196},
    {"RTU", id_fields, ARRAY_SIZE(id_fields), 224},
    {"DREQ", dreq_fields, ARRAY_SIZE(dreq_fields), 220},
    {"DREP", id_fields, ARRAY_SIZE(id_fields), 224},
    {"SIDR_REQ", sidr_req_fields, ARRAY_SIZE(sidr_req_fields), 216},
    {"SIDR_REP", sidr_rep_fields, ARRAY_SIZE(sidr_rep_fields), 136},
};

static const struct layout *layout_of(enum cm_kind kind)
{
    return &layouts[kind - CM_REQ];
}

/* A REP spreads its vendor ID over three bytes that were once reserved. */
static const uint8_t rep_vendor_bytes[] = {15, 19, 23};

static bool has_ece(enum cm_kind kind)
{
    return kind == CM_REQ || kind == CM_REP;
}

int cm_message_decode(struct cm_message *message, const uint8_t mad[MAD_SIZE])
{
    struct mad_header header;
    int error = mad_header_decode(&header, mad);
    if (error)
        return error;
    if (header.management_class != UMAD_CLASS_CM || header.class_version != CM_CLASS_VERSION ||
        header.method != UMAD_METHOD_SEND)
        return refuse(EPROTO, "a MAD of class %#x, version %u and method %#x is no CM message",
                      header.management_class, header.class_version, header.method);
    if (header.attribute < CM_REQ || header.attribute > CM_SIDR_REP)
        return refuse(EOPNOTSUPP, "CM attribute %#x is not supported", header.attribute);

    *message = (struct cm_message){
        .kind = header.attribute,
        .transaction_id = header.transaction_id,
    };
    const struct layout *layout = layout_of(message->kind);
    mad_fields_decode(layout->fields, layout->field_count, message, mad + MAD_HEADER_SIZE);
    memcpy(message->private_data, mad + MAD_SIZE - layout->private_data_size,
           layout->private_data_size);
    message->ece.options = has_ece(message->kind) ? header.attribute_modifier : 0;
    for (size_t i = 0; message->kind == CM_REP && i < ARRAY_SIZE(rep_vendor_bytes); i++)
        message->ece.vendor_id =
            message->ece.vendor_id << 8 | mad[MAD_HEADER_SIZE + rep_vendor_bytes[i]];
    return 0;
}

void cm_message_encode(const struct cm_message *message, uint8_t mad[MAD_SIZE])
{
    const struct mad_header header = {
        .management_class = UMAD_CLASS_CM,
        .class_version = CM_CLASS_VERSION,
        .method = UMAD_METHOD_SEND,
        .transaction_id = message->transaction_id,
        .attribute = (uint16_t)message->kind,
        .attribute_modifier = has_ece(message->kind) ? message->ece.options : 0,
    };
    const struct layout *layout = layout_of(message->kind);
    memset(mad, 0, MAD_SIZE);
    mad_header_encode(&header, mad);
    mad_fields_encode(layout->fields, layout->field_count, message, mad + MAD_HEADER_SIZE);
    memcpy(mad + MAD_SIZE - layout->private_data_size, message->private_data,
           layout->private_data_size);
    for (size_t i = 0; message->kind == CM_REP && i < ARRAY_SIZE(rep_vendor_bytes); i++)
        mad[MAD_HEADER_SIZE + rep_vendor_bytes[i]] =
            (uint8_t)(message->ece.vendor_id >> (16 - 8 * i));
}

uint8_t cm_private_data_size(enum cm_kind kind)
{
    return layout_of(kind)->private_data_size;
}

const char *cm_kind_name(enum cm_kind kind)
{
    return layout_of(kind)->name;
}

const char *cm_reject_reason_text(uint16_t reason)
{
    switch (reason) {
    case CM_REJECT_NO_RESOURCES:
        return "the peer is out of resources";
    case CM_REJECT_TIMEOUT:
        return "the peer stopped waiting for an answer";
    case CM_REJECT_INVALID_COMMUNICATION_ID:
        return "the peer does not know this connection";
    case CM_REJECT_INVALID_SERVICE_ID:
        return "nothing listens on that address and port";
    case CM_REJECT_INVALID_TRANSPORT_TYPE:
        return "the peer does not serve this type of QP";
    case CM_REJECT_STALE_CONNECTION:
        return "the peer still has a connection to this QP number";
    case CM_REJECT_INVALID_GID:
        return "the peer's device does not have that address";
    case CM_REJECT_INVALID_MTU:
        return "the peer does not accept the path's MTU";
    case CM_REJECT_CONSUMER:
        return "the peer's program rejected it, destroyed its identifier or ended";
    case CM_REJECT_VENDOR_OPTION:
        return "the peer does not support a vendor option";
    default:
        return "section 12.6.7.2 of the InfiniBand specification lists the reasons";
    }
}

/* On the wire an IPv4 address has twelve zero bytes before it. */
static void set_ipv4_prefix(uint8_t address[16], uint8_t marker)
{
    memset(address, 0, 10);
    address[10] = address[11] = marker;
}

int cm_ip_header_decode(struct cm_ip_header *header, const uint8_t bytes[CM_IP_HEADER_SIZE])
{
    header->ip_version = bytes[1] >> 4;
    if (bytes[0] != 0 || (header->ip_version != 4 && header->ip_version != 6))
        return refuse(EPROTO, "the request's IP header has version %#x and IP version %u", bytes[0],
                      header->ip_version);
    header->source_port = (uint16_t)(bytes[2] << 8 | bytes[3]);
    memcpy(&header->source, bytes + 4, 16);
    memcpy(&header->destination, bytes + 20, 16);
    if (header->ip_version == 4) {
        set_ipv4_prefix(header->source.s6_addr, 0xff);
        set_ipv4_prefix(header->destination.s6_addr, 0xff);
    }
    return 0;
}

void cm_ip_header_encode(const struct cm_ip_header *header, uint8_t bytes[CM_IP_HEADER_SIZE])
{
    bytes[0] = 0;
    bytes[1] = (uint8_t)(header->ip_version << 4);
    bytes[2] = (uint8_t)(header->source_port >> 8);
    bytes[3] = (uint8_t)header->source_port;
    memcpy(bytes + 4, &header->source, 16);
    memcpy(bytes + 20, &header->destination, 16);
    if (header->ip_version == 4) {
        set_ipv4_prefix(bytes + 4, 0);
        set_ipv4_prefix(bytes + 20, 0);
    }
}
