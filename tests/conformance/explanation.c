/* The line on standard error that names the cause of a failure. */
#include "harness/harness.h"

#include <stdio.h>

static int count_explanations(void)
{
    int count = 0;

    for (const char *line = captured_stderr(); *line; line = strchrnul(line, '\n') + 1) {
        assert_non_null(strchr(line, '\n'));
        if (!has(SILENT_PROVIDER) && strncmp(line, "softhca", 7) != 0)
            continue;
        assert_memory_equal(line, "softhca", 7);
        count++;
    }
    return count;
}

static void expect_hexadecimal(uint32_t value)
{
    char text[16];

    snprintf(text, sizeof(text), "%x", value);
    expect_explanation(text);
}

TEST(success_prints_nothing, BOTH)
{
    connect_pair(a, b, IBV_QPT_RC);
    expect_delivery(a, b);
    succeed(a, IBV_WR_RDMA_READ, .length = 8);
    assert_string_equal(captured_stderr(), "");
}

TEST(failed_call_prints_one_line_that_names_the_attribute, IB)
{
    create_qp(a, IBV_QPT_RC);
    a->attr.qp_state = IBV_QPS_INIT;
    assert_int_equal(modify(a, required_mask(IBV_QPT_RC, IBV_QPS_INIT) & ~IBV_QP_PKEY_INDEX),
                     EINVAL);
    assert_int_equal(count_explanations(), 1);
    expect_explanation("ibv_modify_qp");
    expect_explanation("PKEY_INDEX");
}

TEST(failed_completion_prints_one_line_and_its_flushes_another_that_points_to_it, IB)
{
    connect_pair(a, b, IBV_QPT_RC);
    post_recv(a, .length = 8);
    perform(a, IBV_WC_LOC_PROT_ERR, IBV_WR_SEND, .length = 8, .lkey = 0xbad123);
    perform(a, IBV_WC_WR_FLUSH_ERR, IBV_WR_SEND, .length = 8);
    expect_recv(a, IBV_WC_WR_FLUSH_ERR);
    assert_int_equal(count_explanations(), 2);
    expect_explanation("IBV_WC_WR_FLUSH_ERR: it has been in ERR since SEND wr_id");
    expect_hexadecimal(0xbad123);
}

static void silence(struct side *side, void *unused)
{
    (void)side, (void)unused;
    assert_non_null(freopen("/dev/null", "w", stderr));
}

TEST(requester_is_told_the_responders_reason, APART | SAME_HOST)
{
    struct region region = register_region(b, 0, KIB, IBV_ACCESS_REMOTE_READ);

    side_call(b, silence, NULL, 0);
    connect_pair(a, b, IBV_QPT_RC);
    perform(a, IBV_WC_REM_ACCESS_ERR, IBV_WR_RDMA_WRITE, .length = 8, .rkey = region.rkey);
    assert_int_equal(count_explanations(), 1);
    expect_hexadecimal(region.rkey);
    expect_explanation("REMOTE_WRITE");
}

TEST(short_receive_is_explained_with_its_size, BOTH | IB)
{
    connect_pair(a, b, IBV_QPT_RC);
    post_recv(b, .length = 123);
    perform(a, IBV_WC_REM_INV_REQ_ERR, IBV_WR_SEND, .length = 234);
    expect_recv(b, IBV_WC_LOC_LEN_ERR);
    expect_explanation("123");
    expect_explanation("234");
}

TEST(missing_grh_is_explained_with_the_ways_out, ROCE)
{
    need(OWN_REFUSALS);
    assert_null(ibv_create_ah(a->pd, &(struct ibv_ah_attr){.dlid = 1, .port_num = 1}));
    expect_explanation("GID");
    expect_explanation("--link ib");
}

static void fail_quietly(struct side *side, void *unused)
{
    (void)unused;
    assert_null(ibv_create_cq(side->context, -1, NULL, NULL, 0));
}

TEST(quiet_turns_explanations_off, BARE)
{
    setenv("SOFTHCA_QUIET", "1", 1);
    b = side_open(true, 256 * KIB);
    a = side_open(false, 256 * KIB);
    connect_pair(a, b, IBV_QPT_RC);
    side_call(b, fail_quietly, NULL, 0);
    perform(a, IBV_WC_LOC_PROT_ERR, IBV_WR_SEND, .length = 8, .lkey = 0xbad);
    side_close(a);
    side_close(b);
    assert_int_equal(count_explanations(), 0);
}
