/* Faults of the network. */
#include <time.h>
#include <unistd.h>

#include "session.h"

/* Twice, so that on one host the client has been granted direct copies, which must not get past. */
static void begin_with_grant(void)
{
    begin(HASTY);
    assert_flows();
    assert_flows();
}

/* A READ, since on iWARP a WRITE completes before it arrives. */
static void assert_connection_dies(void)
{
    post_receive(3);
    post(IBV_WR_RDMA_READ, 1, ours.bulk, 4096);
    post(IBV_WR_RDMA_READ, 2, ours.bulk, 4096);
    expect_completion(1, link_is_iwarp() ? IBV_WC_WR_FLUSH_ERR : IBV_WC_RETRY_EXC_ERR);
    expect_completion(2, IBV_WC_WR_FLUSH_ERR);
    expect_flushed_receive(3);
    assert_int_equal(query_qp(session.id).qp_state, IBV_QPS_ERR);
    if (link_is_iwarp()) {
        expect_async(IBV_EVENT_QP_FATAL);
        expect(clients, DISCONNECTED);
    }
}

TEST(some_lost_packets_are_sent_again)
{
    begin_with_grant();
    inject("drop,op=write,nth=2; drop,op=send,nth=3");
    inject_in_server("drop,op=response,nth=2; drop,op=ack,nth=1");
    assert_flows();
    assert_int_equal(strikes(), 1);
    if (!link_is_iwarp())
        assert_true(counter("counters/port_xmit_discards") >= 4);
}

TEST(losing_every_packet_ends_the_connection)
{
    begin_with_grant();
    inject("drop");
    assert_connection_dies();
    inject("clear");
    assert_recovers();
}

TEST(a_grant_does_not_get_past_the_servers_fault)
{
    begin_with_grant();
    inject_in_server("drop,op=response");
    assert_connection_dies();
    inject_in_server("clear");
    assert_recovers();
}

static uint64_t milliseconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000 + (uint64_t)now.tv_nsec / 1000000;
}

TEST(a_delayed_packet_arrives_no_sooner)
{
    begin(PATIENT);
    assert_flows();
    inject("delay,by=50ms");
    uint64_t start = milliseconds();
    perform(IBV_WR_RDMA_READ, ours.bulk, 8);
    assert_true(milliseconds() - start >= 50);
    assert_flows();
    assert_recovers();
}

/* The packet falls due after the device would have closed the socket that it is to leave by. */
TEST(a_delayed_packet_outlives_its_rule_and_its_qp)
{
    begin(PATIENT);
    inject("delay,by=600ms");
    post(IBV_WR_RDMA_WRITE, 1, ours.bulk, 8);
    inject("clear");
    destroy_id(session.id);
    session.id = NULL;
    usleep(700 * 1000);
    assert_recovers();
}

TEST(an_overtaken_packet_does_no_harm)
{
    begin_with_grant();
    uint64_t before = counter("hw_counters/out_of_sequence");
    inject("delay,op=write,nth=2,by=200ms");
    assert_flows();
    assert_int_equal(strikes(), 1);
    assert_int_equal(counter("hw_counters/out_of_sequence") > before, !link_is_iwarp());
}

TEST(a_duplicated_packet_runs_once)
{
    begin(PATIENT);
    inject("duplicate,op=send");
    assert_flows();
    assert_true(strikes() >= 8);
    assert_int_equal(counter("hw_counters/duplicate_request") >= 8, !link_is_iwarp());
    assert_recovers();
}

TEST(a_corrupt_packet_is_caught)
{
    begin_with_grant();
    uint64_t before = counter("counters/port_rcv_errors");
    inject("corrupt,nth=1");
    if (link_is_iwarp()) {
        post(IBV_WR_RDMA_READ, 1, ours.bulk, 8);
        expect(clients, DISCONNECTED);
        expect_async(IBV_EVENT_QP_FATAL);
        expect_completion(1, IBV_WC_WR_FLUSH_ERR);
    } else {
        assert_flows();
    }
    assert_int_equal(counter("counters/port_rcv_errors"), before + 1);
    assert_recovers();
}

/* Returns the place of the one bit that changed. */
static int write_with_damage(const char *rule)
{
    inject(rule);
    memset(ours.bulk, 0, 1024);
    perform(IBV_WR_RDMA_WRITE, ours.bulk, 1024);
    assert_int_equal(ours.bulk[0], 0);
    assert_memory_equal(ours.bulk, ours.bulk + 1, 1023);
    perform(IBV_WR_RDMA_READ, ours.bulk, 1024);
    int place = 0, count = 0;
    for (int bit = 0; bit < 8 * 1024; bit++) {
        if (ours.bulk[bit / 8] >> bit % 8 & 1) {
            place = bit;
            count++;
        }
    }
    assert_int_equal(count, 1);
    return place;
}

TEST(damage_under_a_good_crc_arrives_and_follows_the_seed)
{
    begin(PATIENT);
    int place = write_with_damage("clear; corrupt,crc=good,op=write,nth=1,seed=5");
    assert_int_equal(write_with_damage("clear; corrupt,crc=good,op=write,nth=1,seed=5"), place);
    assert_int_not_equal(write_with_damage("clear; corrupt,crc=good,op=write,nth=1,seed=6"), place);
    assert_recovers();
}

TEST(a_partition_cuts_off_its_peer_and_no_other)
{
    begin_with_grant();
    inject("partition,peer=" SILENT);
    assert_flows();
    inject(link_is_ib() ? "partition" : "partition,peer=" HOST);
    assert_connection_dies();
    inject("clear");
    assert_recovers();
}

TEST(a_partition_of_the_server_cuts_what_comes_to_it)
{
    begin_with_grant();
    inject_in_server("partition");
    assert_connection_dies();
    inject_in_server("clear");
    assert_recovers();
}

TEST(a_connection_waits_out_a_short_partition)
{
    begin(PATIENT);
    uint64_t start = milliseconds();
    inject("partition,for=300ms");
    assert_recovers();
    assert_true(milliseconds() - start >= 300);
}

static enum ibv_port_state port_state(void)
{
    struct ibv_port_attr attributes;
    OK(ibv_query_port(session.id->verbs, 1, &attributes));
    return attributes.state;
}

TEST(a_port_goes_down_and_comes_up)
{
    begin_with_grant();
    inject("port-down");
    assert_int_equal(expect_async(IBV_EVENT_PORT_ERR).element.port_num, 1);
    assert_int_equal(port_state(), IBV_PORT_DOWN);
    assert_connection_dies();
    inject("port-up");
    expect_async(IBV_EVENT_PORT_ACTIVE);
    assert_int_equal(port_state(), IBV_PORT_ACTIVE);
    assert_recovers();
}

TEST(a_port_flaps_by_itself)
{
    begin(PATIENT);
    inject("port-down,after=10ms,for=10ms");
    expect_async(IBV_EVENT_PORT_ERR);
    expect_async(IBV_EVENT_PORT_ACTIVE);
    assert_flows();
}

TEST(the_servers_port_goes_down)
{
    begin_with_grant();
    inject_in_server("port-down");
    assert_connection_dies();
    inject_in_server("clear");
    assert_recovers();
}
