/* The packet codec and the ICRC, judged by what Linux's Soft-RoCE put on the wire. */
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/random.h"
#include "captures/pcap.h"
#include "os/address.h"
#include "os/crc.h"
#include "wire/bytes.h"
#include "wire/headers.h"

#include <cmocka.h>

#define MAX_SAMPLES 128

struct sample {
    struct inet_path path;
    uint8_t bytes[PACKET_MAX];
    size_t length;
    struct packet packet;
};

static struct sample samples[MAX_SAMPLES];
static const char *const captures[] = {"rxe-cmp-swap",  "rxe-fetch-add", "rxe-read", "rxe-rping",
                                       "rxe-send-ipv6", "rxe-ud",        "rxe-write"};

static bool parse_frame(const uint8_t *frame, struct sample *sample)
{
    const uint8_t *ip = frame + ETHERNET_HEADER_SIZE, *udp;
    struct inet_path *path = &sample->path;
    *path = (struct inet_path){0};
    if (get_be16(frame + 12) == 0x0800 && ip[9] == IPPROTO_UDP) {
        path->identification = get_be16(ip + 4);
        path->source = address_map((struct in_addr){htonl(get_be32(ip + 12))});
        path->destination = address_map((struct in_addr){htonl(get_be32(ip + 16))});
        udp = ip + IPV4_HEADER_SIZE;
    } else if (get_be16(frame + 12) == 0x86dd && ip[6] == IPPROTO_UDP) {
        memcpy(&path->source, ip + 8, 16);
        memcpy(&path->destination, ip + 24, 16);
        udp = ip + IPV6_HEADER_SIZE;
    } else {
        return false;
    }
    path->source_port = get_be16(udp);
    path->destination_port = get_be16(udp + 2);
    sample->length = get_be16(udp + 4) - UDP_HEADER_SIZE;
    assert_in_range(sample->length, 0, PACKET_MAX);
    memcpy(sample->bytes, udp + UDP_HEADER_SIZE, sample->length);
    assert_true(headers_decode(&sample->packet, sample->bytes, sample->length));
    return true;
}

/* Decodes the RoCE packets of a capture into `samples`. */
static size_t load(const char *name)
{
    size_t count = 0;
    for (const uint8_t *const *frame = pcap_frames(name); *frame && count < MAX_SAMPLES; frame++)
        count += parse_frame(*frame, &samples[count]);
    assert_in_range(count, 6, MAX_SAMPLES - 1);
    return count;
}

static void crcs_give_their_check_values(void **state)
{
    (void)state;
    assert_int_equal(crc32_extend(crc32_extend(0, "1234", 4), "56789", 5), 0xcbf43926);
    assert_int_equal(crc32c_extend(crc32c_extend(0, "1234", 4), "56789", 5), 0xe3069283);
}

static void captured_packets_encode_to_the_same_bytes(void **state)
{
    (void)state;
    for (size_t c = 0; c < ARRAY_SIZE(captures); c++) {
        for (size_t i = 0, count = load(captures[c]); i < count; i++) {
            const struct sample *sample = &samples[i];
            const struct payload *payload = &sample->packet.fragment.payload;
            uint8_t bytes[PACKET_MAX];
            memset(bytes, 0xaa, sizeof(bytes));
            assert_int_equal(headers_packet_size(&sample->packet), sample->length);
            memcpy(headers_encode(bytes, &sample->packet), payload->data, payload->length);
            icrc_write(&sample->path, bytes, sample->length);
            assert_memory_equal(bytes, sample->bytes, sample->length);
        }
    }
}

static void the_check_finds_the_hidden_identification(void **state)
{
    (void)state;
    for (size_t c = 0; c < ARRAY_SIZE(captures); c++) {
        for (size_t i = 0, count = load(captures[c]); i < count; i++) {
            struct inet_path guess = samples[i].path;
            guess.identification = 0;
            assert_true(icrc_check(&guess, samples[i].bytes, samples[i].length));
            assert_int_equal(guess.identification, samples[i].path.identification);
        }
    }
}

static void any_changed_bit_fails_the_check_unless_it_is_variant(void **state)
{
    (void)state;
    const char *names[] = {"rxe-ud", "rxe-send-ipv6"};
    for (size_t c = 0; c < ARRAY_SIZE(names); c++) {
        load(names[c]);
        struct sample *sample = &samples[0];
        for (size_t bit = 0; bit < 8 * sample->length; bit++) {
            struct inet_path path = sample->path;
            sample->bytes[bit / 8] ^= (uint8_t)(1 << bit % 8);
            assert_int_equal(icrc_check(&path, sample->bytes, sample->length), bit / 8 == 4);
            sample->bytes[bit / 8] ^= (uint8_t)(1 << bit % 8);
        }
        struct inet_path routed = sample->path, translated = sample->path;
        routed.hop_limit = 3;
        routed.traffic_class = 0x6a;
        routed.flow_label = 0x12345;
        assert_true(icrc_check(&routed, sample->bytes, sample->length));
        translated.source.s6_addr[15] ^= 0x40;
        assert_false(icrc_check(&translated, sample->bytes, sample->length));
    }
}

static const struct packet *find(const char *name, uint8_t operation, uint8_t flags)
{
    for (size_t i = 0, count = load(name); i < count; i++)
        if (samples[i].packet.fragment.operation == operation &&
            samples[i].packet.fragment.flags == flags)
            return &samples[i].packet;
    fail_msg("%s has no operation %d with flags %d", name, operation, flags);
    abort();
}

static void captured_fields_are_what_the_programs_asked_for(void **state)
{
    (void)state;
    const uint8_t only = FRAGMENT_FIRST | FRAGMENT_LAST;
    const struct packet *packet = find("rxe-write", OPERATION_WRITE, FRAGMENT_FIRST);
    assert_int_equal(packet->service, SERVICE_RC);
    assert_int_equal(packet->pkey, 0xffff);
    assert_int_equal(packet->fragment.total, 2501);
    assert_int_equal(packet->fragment.payload.length, 1024);
    packet = find("rxe-write", OPERATION_WRITE, FRAGMENT_LAST);
    assert_int_equal(packet->fragment.payload.length, 453);
    assert_true(packet->ack_request);
    assert_int_equal(find("rxe-read", OPERATION_READ, only)->fragment.total, 2501);
    assert_int_equal(find("rxe-read", OPERATION_READ_RESPONSE, 0)->fragment.payload.length, 1024);
    assert_int_equal(find("rxe-fetch-add", OPERATION_FETCH_ADD, only)->fragment.operand, 1);
    packet = find("rxe-ud", OPERATION_SEND, only);
    assert_int_equal(packet->service, SERVICE_UD);
    assert_int_equal(packet->qkey, 0x11111111);
    assert_int_equal(packet->fragment.payload.length, 61);
    packet = find("rxe-rping", OPERATION_SEND, only);
    assert_int_equal(packet->destination_qp, 1);
    assert_int_equal(packet->source_qp, 1);
}

static void xrc_requests_name_their_srq_first(void **state)
{
    (void)state;
    static const uint8_t bytes[] = {
        0xab, 0xb0, 0xff, 0xff, 0, 1, 2, 3,  0x80, 4, 5, 6, /* WRITE Only with Immediate */
        0,    7,    8,    9,    0, 0, 0, 0,  0,    0, 0, 10, 0, 0, 0, 11,
        0,    0,    0,    1,    0, 0, 0, 12, 'x',  0, 0, 0,  0, 0, 0, 0,
    };
    struct packet packet;
    assert_true(headers_decode(&packet, bytes, sizeof(bytes)));
    assert_int_equal(packet.service, SERVICE_XRC);
    assert_int_equal(packet.destination_qp, 0x010203);
    assert_int_equal(packet.psn, 0x040506);
    assert_int_equal(packet.fragment.flags,
                     FRAGMENT_FIRST | FRAGMENT_LAST | FRAGMENT_IMMEDIATE | FRAGMENT_SOLICITED);
    assert_int_equal(packet.fragment.srq_number, 0x070809);
    assert_int_equal(packet.fragment.address, 10);
    assert_int_equal(packet.fragment.rkey, 11);
    assert_int_equal(be32toh(packet.fragment.immediate), 12);
    assert_int_equal(packet.fragment.payload.length, 1);
    assert_memory_equal(packet.fragment.payload.data, "x", 1);
}

/* Other hosts may run another version of softhca, so these bytes stay as they are. */
static void dc_requests_have_the_documented_headers(void **state)
{
    (void)state;
    static const uint8_t bytes[] = {
        0xe4, 0, 0xff, 0xff, 0, 1,    2, 3, 0x80, 0, 0, 1, /* SEND Only */
        1,    2, 3,    4,    5, 0x60, 0, 7,                /* The incarnation and the run */
        8,    0, 0,    0,    0, 0,    0, 9, 0x52, 4, 5, 6, /* Key, age, distance and initiator */
        0,    0, 0,    0,
    };
    struct packet packet;
    assert_true(headers_decode(&packet, bytes, sizeof(bytes)));
    assert_int_equal(packet.service, SERVICE_DC);
    assert_int_equal(packet.dc.incarnation, 0x01020304056);
    assert_int_equal(packet.dc.run, 7);
    assert_int_equal(packet.dc.key, 0x0800000000000009);
    assert_int_equal(packet.dc.age, 5);
    assert_int_equal(packet.dc.oldest_psn, PSN_MASK);
    assert_int_equal(packet.dc.initiator, 0x040506);
    assert_int_equal(packet.fragment.payload.length, 0);
}

/* Each packet is allocated at its exact size, so that a sanitizer sees any read beyond it. */
static bool survives_a_round_trip(uint8_t opcode, size_t length, uint64_t *seed)
{
    uint8_t *bytes = malloc(length + 1), first[PACKET_MAX] = {0}, second[PACKET_MAX] = {0};
    for (size_t i = 0; i <= length; i++)
        bytes[i] = i == 1 ? opcode : (uint8_t)(random_next(seed) & (i == 2 ? 0xf0 : 0xff));
    struct packet packet;
    bool decoded = headers_decode(&packet, bytes + 1, length);
    if (decoded) {
        assert_int_equal(headers_packet_size(&packet), length);
        assert_int_equal(headers_encode(first, &packet) - first,
                         (const uint8_t *)packet.fragment.payload.data - (bytes + 1));
        assert_int_equal(first[0], opcode);
        assert_true(headers_decode(&packet, first, length));
        headers_encode(second, &packet);
        assert_memory_equal(first, second, length);
    }
    free(bytes);
    return decoded;
}

static void exactly_the_opcodes_of_each_service_decode(void **state)
{
    (void)state;
    const uint32_t reliable = 0x20dfffff;
    const uint32_t expected[8] = {
        [0] = reliable, [1] = 0xfff, [3] = 0x30, [5] = reliable, [7] = reliable};
    uint32_t found[8] = {0};
    uint64_t seed = 1;
    for (uint32_t opcode = 0; opcode < 256; opcode++) {
        for (size_t trial = 0; trial < 72 * 64; trial++)
            if (survives_a_round_trip((uint8_t)opcode, trial % 72, &seed))
                found[opcode >> 5] |= 1U << (opcode & 31);
        assert_false(survives_a_round_trip((uint8_t)opcode, PACKET_MAX + 4, &seed));
    }
    assert_memory_equal(found, expected, sizeof(expected));
}

static void malformed_packets_are_refused(void **state)
{
    (void)state;
    struct packet packet;
    uint8_t acknowledge[24] = {0x11}, padded_nothing[16] = {0x04, 0x10}, version[16] = {0x04, 1};
    assert_true(headers_decode(&packet, acknowledge, 20));
    assert_false(headers_decode(&packet, acknowledge, 16));
    assert_false(headers_decode(&packet, acknowledge, 24));
    assert_false(headers_decode(&packet, padded_nothing, 16));
    assert_false(headers_decode(&packet, version, 16));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(crcs_give_their_check_values),
        cmocka_unit_test(captured_packets_encode_to_the_same_bytes),
        cmocka_unit_test(the_check_finds_the_hidden_identification),
        cmocka_unit_test(any_changed_bit_fails_the_check_unless_it_is_variant),
        cmocka_unit_test(captured_fields_are_what_the_programs_asked_for),
        cmocka_unit_test(xrc_requests_name_their_srq_first),
        cmocka_unit_test(dc_requests_have_the_documented_headers),
        cmocka_unit_test(exactly_the_opcodes_of_each_service_decode),
        cmocka_unit_test(malformed_packets_are_refused),
    };
    return crc_load() < 0 || cmocka_run_group_tests(tests, NULL, NULL);
}
