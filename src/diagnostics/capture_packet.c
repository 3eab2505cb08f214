#include "diagnostics/capture_packet.h"

#include <time.h>

#include "wire/bytes.h"
#include "wire/grh.h"
#include "wire/headers.h"

#define LRH_NEXT_BTH    2
#define LRH_NEXT_GRH    3
#define MANAGEMENT_LANE 15
#define VCRC_SIZE       2
#define VCRC_POLYNOMIAL 0xd008 /* 0x100b, reflected. */
#define DYNAMIC_PORTS   0xc000
#define ERF_HEADER_SIZE 16
#define ERF_INFINIBAND  21
#define ERF_ANY_LENGTH  0x04

void capture_roce(enum capture_direction direction, const struct inet_path *path,
                  const uint8_t *bytes, size_t length)
{
    uint8_t headers[ETHERNET_HEADER_SIZE + IPV6_HEADER_SIZE + UDP_HEADER_SIZE];
    size_t size = inet_write_ethernet(headers, path);
    size += inet_write_ip(headers + size, path, IPPROTO_UDP, UDP_HEADER_SIZE + length);
    size += inet_write_udp(headers + size, path, length);
    capture_frame(direction, (struct iovec[]){{headers, size}, {(void *)bytes, length}}, 2);
}

static void encode(uint8_t *out, const struct packet *packet)
{
    const struct payload *payload = &packet->fragment.payload;
    out = headers_encode(out, packet);
    if (payload->length > 0)
        memcpy(out, payload->data, payload->length);
}

static void record_as_roce(enum capture_direction direction, const struct packet *packet,
                           uint32_t size)
{
    static uint8_t bytes[PACKET_MAX]; /* Off a small stack. A capturing adapter is serial. */
    struct inet_path path = path_to_inet(packet->path, ROCE_UDP_PORT);
    path.source_port = (uint16_t)(DYNAMIC_PORTS | (packet->source_qp ^ packet->source_qp >> 10));
    encode(bytes, packet);
    icrc_write(&path, bytes, size);
    capture_roce(direction, &path, bytes, size);
}

/* The variant CRC (IBA 7.8.2). */
static void append_vcrc(uint8_t *bytes, size_t length)
{
    static uint16_t table[256];
    for (uint32_t byte = table[255] ? 256 : 0; byte < 256; byte++) {
        uint32_t value = byte;
        for (int bit = 0; bit < 8; bit++)
            value = value >> 1 ^ (value & 1 ? VCRC_POLYNOMIAL : 0);
        table[byte] = (uint16_t)value;
    }
    uint16_t crc = UINT16_MAX;
    for (size_t i = 0; i < length; i++)
        crc = crc >> 8 ^ table[(crc ^ bytes[i]) & 0xff];
    crc = htole16((uint16_t)~crc);
    memcpy(bytes + length, &crc, VCRC_SIZE);
}

static void record_in_erf(enum capture_direction direction, uint8_t *bytes, size_t length)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    uint64_t time = htole64((uint64_t)now.tv_sec << 32 | ((uint64_t)now.tv_nsec << 32) / SECOND);
    uint8_t header[ERF_HEADER_SIZE] = {[8] = ERF_INFINIBAND, [9] = ERF_ANY_LENGTH};
    memcpy(header, &time, sizeof(time));
    put_be16(header + 10, (uint16_t)(sizeof(header) + length));
    put_be16(header + 14, (uint16_t)length);
    capture_frame(direction, (struct iovec[]){{header, sizeof(header)}, {bytes, length}}, 2);
}

static void record_as_infiniband(enum capture_direction direction, const struct packet *packet,
                                 uint32_t size)
{
    const struct path *path = packet->path;
    static uint8_t bytes[LRH_SIZE + GRH_SIZE + PACKET_MAX + VCRC_SIZE];
    size_t length = LRH_SIZE;
    if (path->global) {
        struct inet_path global = path_to_inet(path, 0);
        length += inet_write_ipv6(bytes + length, &global, NEXT_HEADER_IBA, size);
    }
    encode(bytes + length, packet);
    length += size;

    bytes[0] = packet->destination_qp == 0 ? MANAGEMENT_LANE << 4 : 0;
    bytes[1] = (uint8_t)(path->service_level << 4 | (path->global ? LRH_NEXT_GRH : LRH_NEXT_BTH));
    put_be16(bytes + 2, path->destination_lid);
    put_be16(bytes + 4, (uint16_t)(length / 4));
    put_be16(bytes + 6, path->source_lid);
    icrc_write_infiniband(bytes, length, path->global);
    append_vcrc(bytes, length);
    record_in_erf(direction, bytes, length + VCRC_SIZE);
}

void capture_packet(enum capture_direction direction, const struct packet *packet)
{
    const struct payload *payload = &packet->fragment.payload;
    if (packet->service == SERVICE_ETHERNET) {
        capture_frame(direction, &(struct iovec){(void *)payload->data, payload->length}, 1);
        return;
    }
    uint32_t count = packet->mtu ? packets_for(payload->length, packet->mtu) : 1;
    for (uint32_t i = 0; i < count && capture_on; i++) {
        struct packet piece = *packet;
        if (count > 1)
            packet_cut(packet, i, &piece);
        uint32_t size = headers_packet_size(&piece);
        if (size == 0)
            return;
        if (capture_medium == CAPTURE_INFINIBAND)
            record_as_infiniband(direction, &piece, size);
        else
            record_as_roce(direction, &piece, size);
    }
}
