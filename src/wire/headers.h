/* InfiniBand's transport headers as bytes: the BTH, and those that its opcode calls for (IBA 9.2
 * and 9.3). A packet here carries no more than one MTU. */
#pragma once

#include "wire/icrc.h"
#include "wire/packet.h"

#define BTH_SIZE    12
#define HEADERS_MAX 60 /* A DC atomic. */
#define PAYLOAD_MAX 4096
#define PACKET_MAX  (HEADERS_MAX + PAYLOAD_MAX + ICRC_SIZE)
/* RoCE v2's congestion notification packet (CNP, IBA annex A17.9.3) has 16 reserved bytes. */
#define NOTIFICATION_SIZE (BTH_SIZE + 16 + ICRC_SIZE)

/* The bytes from the BTH to the ICRC, both included. 0 if no opcode stands for the packet. */
uint32_t headers_packet_size(const struct packet *packet);

/* Writes the headers of a packet that has a size, and the padding after its payload. Returns where
 * the payload goes. */
uint8_t *headers_encode(uint8_t *out, const struct packet *packet);

/* Decodes the bytes from the BTH to the ICRC, without checking that. The payload stays where it is,
 * and `path` is NULL. Returns false, with a cause, if they are malformed. */
bool headers_decode(struct packet *packet, const uint8_t *bytes, size_t length);

/* Decodes what can be known of an RC or XRC packet whose opcode headers_decode does not take. */
bool headers_decode_unsupported(struct packet *packet, const uint8_t *bytes, size_t length);

/* Writes a congestion notification, all but its ICRC, to the packet's QP and with its P_Key. */
void headers_encode_notification(uint8_t out[NOTIFICATION_SIZE], const struct packet *packet);

/* Whether the bytes are a congestion notification, which headers_decode does not take. */
bool headers_decode_notification(uint32_t *qp_number, const uint8_t *bytes, size_t length);
