/* What a path takes from its route, and the addresses that cannot be given to a QP. */
#include "../support/qp_setup.h"
#include "host.h"

#include <pthread.h>
#include <stdio.h>
#include <time.h>

#define ROUTER  "198.51.100.126"
#define ROUTER6 "2001:db8::7e"
#define BEYOND  "198.51.100.250"
#define BEYOND6 "2001:db8:9::1"

/* The neighbours are entered by hand, so that nothing need answer. */
static void route_beyond(const char *options)
{
    configure("neighbour replace " ROUTER " lladdr 02:00:00:00:00:01 dev cm0\n"
              "neighbour replace " ROUTER6 " lladdr 02:00:00:00:00:01 dev cm0\n"
              "route replace " BEYOND " via " ROUTER " %s\n"
              "route replace " BEYOND6 " via " ROUTER6 " %s",
              options, options);
}

/* Moves a QP from `source` to RTR towards `destination`, and makes an address handle the same way.
 * Returns the hop limit that the QP gets, or the errno of both, negated. */
static int try_path(const char *source, const char *destination, bool with_handle)
{
    struct rdma_cm_id *id = resolved(HOST, RDMA_PS_TCP);
    add_qp(id);
    struct ibv_qp_attr attr = {
        .qp_state = IBV_QPS_RTR,
        .path_mtu = IBV_MTU_256,
        .dest_qp_num = 77,
        .ah_attr = {.grh = {gid_of(destination), 0, (uint8_t)gid_index(id->verbs, source), 1, 0},
                    .is_global = 1,
                    .port_num = 1},
    };
    int error = ibv_modify_qp(id->qp, &attr, required_mask(IBV_QPT_RC, IBV_QPS_RTR));
    if (with_handle) {
        struct ibv_ah *ah = ibv_create_ah(id->pd, &attr.ah_attr);
        assert_int_equal(ah ? ibv_destroy_ah(ah) : errno, error);
    }
    assert_int_equal(query_qp(id).qp_state, error ? IBV_QPS_INIT : IBV_QPS_RTR);
    return error ? -error : query_qp(id).ah_attr.grh.hop_limit;
}

TEST(path_takes_the_hop_limit_of_its_route)
{
    if (link_is_iwarp())
        skip();
    route_beyond("");
    assert_int_equal(try_path(HOST, BEYOND, true), 64);
    assert_int_equal(try_path(HOST6, BEYOND6, true), 64);
    route_beyond("hoplimit 9");
    assert_int_equal(try_path(HOST, BEYOND, true), 9);
    assert_int_equal(try_path(HOST6, BEYOND6, true), 9);
    assert_int_equal(resolved(BEYOND, RDMA_PS_TCP)->route.path_rec->hop_limit, 9);
}

TEST(connection_takes_the_source_and_mtu_of_its_route)
{
    add_second_interface();
    configure("link set second mtu 9000\n"
              "neighbour add 198.51.100.130 lladdr 02:00:00:00:00:01 dev second\n"
              "neighbour add 2001:db8:2::2 lladdr 02:00:00:00:00:01 dev second");
    route_beyond("mtu 1280");
    configure("route replace " BEYOND " via " ROUTER " mtu 700");
    static const struct {
        const char *destination, *source;
        enum ibv_mtu mtu;
    } rows[] = {
        {"198.51.100.130", SECOND_HOST, IBV_MTU_4096},
        {"2001:db8:2::2", SECOND_HOST6, IBV_MTU_4096},
        {BEYOND, HOST, IBV_MTU_512},
        {BEYOND6, HOST6, IBV_MTU_1024},
    };
    for (size_t i = 0; i < sizeof(rows) / sizeof(rows[0]); i++) {
        struct rdma_cm_id *id = resolved(rows[i].destination, RDMA_PS_TCP);
        assert_address(rdma_get_local_addr(id), rows[i].source, ntohs(rdma_get_src_port(id)));
        if (!link_is_iwarp())
            assert_int_equal(id->route.path_rec->mtu, rows[i].mtu);
    }
    configure("link delete second");
}

TEST(address_with_no_route_is_refused)
{
    if (link_is_iwarp())
        skip();
    assert_int_equal(try_path(HOST, UNROUTABLE, true), -ENETUNREACH);
    assert_int_equal(try_path(HOST6, "2001:db8:8::1", true), -ENETUNREACH);
    assert_int_equal(try_path("127.0.0.1", SILENT, true), -EINVAL);
    assert_int_equal(try_path("::1", "2001:db8::9", true), -ENETUNREACH);
}

TEST(address_that_does_not_answer_is_refused)
{
    if (link_is_iwarp())
        skip();
    assert_int_equal(try_path(HOST, SILENT, true), -ETIMEDOUT);
    assert_int_equal(try_path(HOST6, "2001:db8::9", false), -ETIMEDOUT);
}

static void *create_handle(void *id)
{
    struct ibv_ah_attr attr = {.grh.dgid = gid_of("198.51.100.10"), .is_global = 1, .port_num = 1};
    return ibv_create_ah(((struct rdma_cm_id *)id)->pd, &attr);
}

static bool kernel_is_asking_for(const char *ip)
{
    char line[256];
    bool found = false;
    FILE *table = fopen("/proc/net/arp", "re");
    assert_non_null(table);
    while (fgets(line, sizeof(line), table))
        found |= strncmp(line, ip, strlen(ip)) == 0;
    fclose(table);
    return found;
}

/* If the wait held the device, the handle would have failed by the time that data had flowed. */
TEST(wait_for_a_next_hop_holds_up_nothing)
{
    if (link_is_iwarp())
        skip();
    listen_on(HOST, RDMA_PS_TCP, 1);
    struct link link = connect_to(HOST);
    void *handle = NULL;
    for (int attempt = 0; attempt < 10 && !handle; attempt++) {
        pthread_t thread;
        configure("neighbour flush dev cm0 nud all");
        OK(pthread_create(&thread, NULL, create_handle, link.client));
        for (int i = 0; i < 1000 && !kernel_is_asking_for("198.51.100.10 "); i++)
            nanosleep(&(struct timespec){.tv_nsec = 1000000}, NULL);
        assert_carries_data(link.client, link.server);
        configure("neighbour replace 198.51.100.10 lladdr 02:00:00:00:00:01 dev cm0");
        OK(pthread_join(thread, &handle));
    }
    assert_non_null(handle);
    OK(ibv_destroy_ah(handle));
}

TEST(loopback_source_reaches_only_loopback)
{
    struct rdma_cm_id *id = new_id(clients, RDMA_PS_TCP);
    FAILS(rdma_resolve_addr(id, address("127.0.0.1", 0), address(SILENT, PORT), 100), EINVAL);
    id = new_id(clients, RDMA_PS_TCP);
    OK(rdma_resolve_addr(id, address("::1", 0), address(HOST6, PORT), 100));
    expect_status(clients, link_is_iwarp() ? RDMA_CM_EVENT_ADDR_RESOLVED : RDMA_CM_EVENT_ADDR_ERROR,
                  link_is_iwarp() ? 0 : -ENODEV);
}

TEST(route_needs_a_timeout)
{
    struct rdma_cm_id *id = new_id(clients, RDMA_PS_TCP);
    OK(rdma_resolve_addr(id, NULL, address(HOST, PORT), 0));
    expect(clients, ADDR_RESOLVED);
    FAILS(rdma_resolve_route(id, 0), EINVAL);
}
