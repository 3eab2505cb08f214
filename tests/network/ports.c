/* Linux's rules for who may have a port, within a process and between two. */
#include "support.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static struct rdma_cm_id *reusable_id(bool reuse)
{
    struct rdma_cm_id *id = new_id(servers, RDMA_PS_TCP);
    set_flag(id, RDMA_OPTION_ID_REUSEADDR, reuse);
    return id;
}

static int bind_error(struct rdma_cm_id *id, const char *ip, uint16_t port)
{
    return rdma_bind_addr(id, address(ip, port)) ? errno : 0;
}

TEST(second_binding_meets_linuxs_rule)
{
    static const struct {
        const char *first, *second;
        bool first_reuses, second_reuses;
        int error;
    } rows[] = {
        {HOST, HOST, .error = EADDRINUSE},
        {HOST6, HOST6, .error = EADDRINUSE},
        {HOST, HOST6, .error = 0},
        {HOST, "0.0.0.0", .error = EADDRNOTAVAIL},
        {"::", HOST, .error = EADDRNOTAVAIL},
        {"0.0.0.0", HOST6, .error = EADDRNOTAVAIL},
        {"127.0.0.1", "127.0.0.1", .error = EADDRNOTAVAIL},
        {"127.0.0.1", HOST, .error = EADDRNOTAVAIL},
        {"::1", HOST6, .error = EADDRNOTAVAIL},
        {HOST, HOST, true, false, EADDRINUSE},
        {HOST6, HOST6, false, true, EADDRINUSE},
        {HOST6, "::", true, false, EADDRNOTAVAIL},
        {HOST, HOST, true, true, 0},
        {"0.0.0.0", HOST, true, true, 0},
    };
    for (size_t i = 0; i < sizeof(rows) / sizeof(rows[0]); i++) {
        assert_int_equal(bind_error(reusable_id(rows[i].first_reuses), rows[i].first, PORT), 0);
        int error = bind_error(reusable_id(rows[i].second_reuses), rows[i].second, PORT);
        if (error != rows[i].error)
            fail_msg("row %zu gives errno %d", i, error);
        destroy_all_ids();
    }
}

PEER(sharer)
{
    OK(rdma_bind_addr(reusable_id(true), address(HOST, PORT)));
    peer_ready();
    pause();
}

TEST(shared_port_has_a_listener_only_when_it_is_alone)
{
    start_peer("sharer");
    assert_int_equal(bind_error(reusable_id(false), HOST, PORT), EADDRINUSE);
    struct rdma_cm_id *id = reusable_id(true), *elsewhere = reusable_id(true);
    assert_int_equal(bind_error(id, HOST, PORT), 0);
    assert_int_equal(bind_error(elsewhere, HOST6, PORT), 0);
    OK(rdma_listen(elsewhere, 1));
    FAILS(rdma_listen(id, 1), EADDRINUSE);
    kill_peer();
    OK(rdma_listen(id, 1));
    assert_int_equal(bind_error(reusable_id(true), HOST, PORT), EADDRINUSE);
    start_connecting(HOST);
    assert_ptr_equal(expect(servers, CONNECT_REQUEST).listen_id, id);
}

static uint16_t port_in(const char *variable)
{
    const char *text = getenv(variable);

    assert_non_null(text);
    return text ? (uint16_t)strtoul(text, NULL, 10) : 0;
}

static void give_port(const char *variable, struct rdma_cm_id *id)
{
    char text[8];
    snprintf(text, sizeof(text), "%u", ntohs(rdma_get_src_port(id)));
    OK(setenv(variable, text, 1));
}

PEER(rival_for_chosen_ports)
{
    assert_int_equal(bind_error(reusable_id(false), HOST, port_in("BOUND")), EADDRINUSE);
    assert_int_equal(bind_error(reusable_id(true), HOST6, port_in("RESOLVED")), EADDRINUSE);
    assert_int_equal(bind_error(reusable_id(false), HOST, port_in("RELEASED")), 0);
    peer_ready();
}

TEST(chosen_port_is_kept_from_other_processes)
{
    struct rdma_cm_id *bound = reusable_id(false), *released = reusable_id(false);
    assert_int_equal(bind_error(bound, HOST, 0), 0);
    assert_int_equal(bind_error(released, HOST, 0), 0);
    give_port("BOUND", bound);
    give_port("RESOLVED", resolved(HOST6, RDMA_PS_TCP));
    give_port("RELEASED", released);
    destroy_id(released);
    start_peer("rival_for_chosen_ports");
    await_peer_success();
}

TEST(ipv4_mapped_address_is_refused)
{
    assert_int_equal(bind_error(reusable_id(false), "::ffff:" HOST, PORT), EADDRNOTAVAIL);
    FAILS(rdma_resolve_addr(new_id(clients, RDMA_PS_TCP), NULL, address("::ffff:" HOST, PORT), 100),
          ENETUNREACH);
}
