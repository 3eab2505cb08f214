/* Segmented MADs, and the subnet administrator's rules for groups and paths. */
#include <errno.h>
#include <infiniband/sa.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>

#include "protocol/management/sa.h"
#include "simulation/members.h"
#include "wire/bytes.h"
#include "wire/rmpp.h"

#include <cmocka.h>

#define MASK(name) UMAD_SA_MCM_COMP_MASK_##name
#define JOINING    (MASK(MGID) | MASK(PORT_GID) | MASK(JOIN_STATE))
#define CREATING   (JOINING | MASK(QKEY) | MASK(PKEY))
#define DATA       offsetof(struct umad_sa_packet, data)

static struct hca hca;
static struct port port;

static int make_subnet(void **state)
{
    (void)state;
    settings_init(&hca.settings);
    hca.settings.link = LINK_IB;
    hca.devices[0] = (struct device){.hca = &hca,
                                     .guid = 0x100,
                                     .speed = link_speed_of(&hca.settings),
                                     .port_count = 1,
                                     .ports = &port};
    port_init(&port, &hca.devices[0], 1);
    members_clear();
    return 0;
}

/* Returns the administrator's status, and its record in place of the request's. */
static int ask(uint8_t method, uint16_t attribute, uint64_t components, void *record, size_t size)
{
    const struct mad_header header = {.management_class = UMAD_CLASS_SUBN_ADM,
                                      .class_version = UMAD_SA_CLASS_VERSION,
                                      .method = method,
                                      .attribute = attribute};
    uint8_t request[MAD_SIZE] = {0};
    uint32_t length;
    mad_header_encode(&header, request);
    put_be64(request + offsetof(struct umad_sa_packet, comp_mask), components);
    memcpy(request + DATA, record, size);
    uint8_t *response = sa_serve(&hca, &member_registry, &header, request, &length);
    assert_int_equal(length, MAD_SIZE);
    int status = get_be16(response + offsetof(struct umad_hdr, status)) >> 8;
    if (status == 0)
        memcpy(record, response + DATA, size);
    free(response);
    return status;
}

static int change(uint8_t method, uint64_t components, struct umad_sa_mcmember_record *record)
{
    return ask(method, UMAD_SA_ATTR_MCMEMBER_REC, components, record, sizeof(*record));
}

static void groups_are_created_joined_and_left(void **state)
{
    (void)state;
    struct umad_sa_mcmember_record record = {.qkey = htobe32(7), .pkey = 0xffff, .scope_state = 1};
    assert_int_equal(change(UMAD_METHOD_SET, CREATING, &record), UMAD_SA_STATUS_INVALID_GID);
    memcpy(record.portgid, &port.gids[0].gid, sizeof(record.portgid));
    assert_int_equal(change(UMAD_METHOD_SET, JOINING, &record), UMAD_SA_STATUS_INSUF_COMPS);
    assert_int_equal(change(UMAD_METHOD_SET, CREATING, &record), 0);
    assert_int_equal(get_be32(record.mgid), 0xff12a01b);
    assert_in_range(be16toh(record.mlid), LID_MULTICAST, LID_PERMISSIVE - 1);

    record.qkey = htobe32(8);
    assert_int_equal(change(UMAD_METHOD_SET, CREATING, &record), UMAD_SA_STATUS_REQ_INVALID);
    assert_int_equal(change(UMAD_METHOD_SET, JOINING, &record), 0);
    assert_int_equal(be32toh(record.qkey), 7);
    assert_int_equal(change(UMAD_METHOD_GET, MASK(MGID), &record), 0);
    for (int i = 0; i < 2; i++)
        assert_int_equal(change(UMAD_SA_METHOD_DELETE, JOINING, &record), 0);
    assert_int_equal(change(UMAD_METHOD_GET, MASK(MGID), &record), UMAD_SA_STATUS_NO_RECORDS);
    assert_int_equal(change(UMAD_SA_METHOD_DELETE, JOINING, &record), UMAD_SA_STATUS_REQ_INVALID);
}

/* The MTU and rate of the path that a request with these gets, or 0. */
static int choose(uint8_t mtu, uint8_t rate)
{
    struct ibv_path_record path = {.mtu = mtu, .rate = rate};
    int status = ask(UMAD_METHOD_GET, UMAD_SA_ATTR_PATH_REC, 0xf << 16, &path, sizeof(path));
    return status ? 0 : (path.mtu & 0x3f) << 8 | (path.rate & 0x3f);
}

static void selectors_choose_the_best_that_fits(void **state)
{
    (void)state;
    enum {
        ABOVE = 0,
        BELOW = 0x40,
        EXACTLY = 0x80,
        BEST = 0xc0
    };
    assert_int_equal(choose(BEST, BEST), IBV_MTU_4096 << 8 | IBV_RATE_100_GBPS);
    assert_int_equal(choose(BELOW | IBV_MTU_4096, BELOW | IBV_RATE_56_GBPS),
                     IBV_MTU_2048 << 8 | IBV_RATE_50_GBPS);
    assert_int_equal(choose(EXACTLY | IBV_MTU_512, ABOVE | IBV_RATE_28_GBPS),
                     IBV_MTU_512 << 8 | IBV_RATE_100_GBPS);
    assert_int_equal(choose(ABOVE | IBV_MTU_4096, BEST), 0);
    assert_int_equal(choose(BEST, EXACTLY | IBV_RATE_200_GBPS), 0);
}

static void messages_of_every_length_are_cut_and_joined(void **state)
{
    (void)state;
    uint8_t message[1000] = {1, UMAD_CLASS_SUBN_ADM}, segment[MAD_SIZE];
    for (size_t i = RMPP_HEADER_END; i < sizeof(message); i++)
        message[i] = (uint8_t)(i * 7);
    for (uint32_t length = DATA; length <= sizeof(message); length++) {
        struct rmpp_assembly assembly = {0};
        uint32_t count = rmpp_segment_count(message, length);
        for (uint32_t index = 0; index < count; index++) {
            rmpp_cut(message, length, index, segment);
            if (index == 0) /* Each segment's SA header counts as payload. */
                assert_int_equal(get_be32(segment + 32), length - DATA + 20 * count);
            assert_int_equal(rmpp_assemble(&assembly, segment), index + 1 == count);
        }
        assert_int_equal(assembly.length, length);
        assert_memory_equal(assembly.message + RMPP_HEADER_END, message + RMPP_HEADER_END,
                            length - RMPP_HEADER_END);
        assert_int_equal(rmpp_assemble(&assembly, segment), -EPROTO);
        free(assembly.message);
    }
    rmpp_cut(message, DATA, 0, segment);
    put_be32(segment + 32, UINT32_MAX);
    assert_int_equal(rmpp_assemble(&(struct rmpp_assembly){0}, segment), -EPROTO);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(groups_are_created_joined_and_left, make_subnet),
        cmocka_unit_test_setup(selectors_choose_the_best_that_fits, make_subnet),
        cmocka_unit_test(messages_of_every_length_are_cut_and_joined),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
