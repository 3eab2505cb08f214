/* Completion queues and their callbacks. */
#include <unistd.h>

#include "support/support.h"

static IB_WORK_COMPLETION completion;

static int callbacks(struct side *side)
{
    settle(side);
    return side->record.completions;
}

TEST(has_a_size_and_a_context)
{
    IB_HANDLE cq;
    uint32 size, queried;
    void *context;
    ok(iba_create_cq(a.ca, 10, &a, &cq, &size));
    assert_true(size >= 10);
    ok(iba_query_cq(cq, &queried, &context));
    assert_true(queried == size && context == &a);
    ok(iba_set_cq_context(cq, &b));
    ok(iba_query_cq(cq, NULL, &context));
    assert_ptr_equal(context, &b);
    invalid(iba_create_cq(a.ca, 0, NULL, &cq, NULL));
    invalid(iba_create_cq(a.ca, a.adapter.WorkCompletions + 1, NULL, &cq, NULL));
    invalid(iba_create_cq(a.ca, 1, NULL, NULL, NULL));
    invalid(iba_create_cq(a.cq, 1, NULL, &cq, NULL));
}

TEST(a_destroyed_cq_is_refused_everywhere)
{
    ok(iba_destroy_cq(a.cq));
    invalid(iba_destroy_cq(a.cq));
    invalid(iba_resize_cq(a.cq, 1, NULL));
    invalid(iba_query_cq(a.cq, NULL, NULL));
    invalid(iba_set_cq_context(a.cq, NULL));
    invalid(iba_set_cq_compl_handler(a.cq, NULL));
    invalid(iba_poll_cq(a.cq, &completion));
    invalid(iba_peek_cq(a.cq, 1));
    invalid(iba_poll_and_rearm_cq(a.cq, CQEventSelNextWC, &completion));
    invalid(iba_rearm_cq(a.cq, CQEventSelNextWC));
    invalid(iba_rearm_n_cq(a.cq, 1));
}

TEST(refuses_bad_arguments_and_keeps_its_completions)
{
    flush(&a, 1);
    invalid(iba_poll_cq(a.cq, NULL));
    invalid(iba_poll_and_rearm_cq(a.cq, CQEventSelNextWC, NULL));
    invalid(iba_poll_and_rearm_cq(a.cq, 2, &completion));
    invalid(iba_rearm_cq(a.cq, 2));
    invalid(iba_rearm_n_cq(a.cq, 0));
    invalid(iba_resize_cq(a.cq, 0, NULL));
    invalid(iba_resize_cq(a.cq, a.adapter.WorkCompletions + 1, NULL));
    ok(iba_poll_cq(a.cq, &completion));
    expect(FNOT_DONE, iba_poll_cq(a.cq, &completion));
}

TEST(a_resize_that_is_too_small_drops_the_oldest)
{
    uint32 size;
    flush(&a, 5);
    ok(iba_resize_cq(a.cq, 100, &size));
    assert_true(size >= 100);
    ok(iba_peek_cq(a.cq, 5));
    expect(FOVERRUN, iba_resize_cq(a.cq, 3, &size));
    same(size, 3);
    for (uint64_t id = 2; id < 5; id++)
        same(take(&a).WorkReqId, id);
    expect(FNOT_DONE, iba_poll_cq(a.cq, &completion));
}

TEST(peeks_without_taking)
{
    flush(&a, 2);
    ok(iba_peek_cq(a.cq, 2));
    ok(iba_peek_cq(a.cq, 2));
    expect(FNOT_DONE, iba_peek_cq(a.cq, 3));
    expect(FNOT_DONE, iba_peek_cq(a.cq, 31));
    expect(FINSUFFICIENT_RESOURCES, iba_peek_cq(a.cq, 32));
}

TEST(an_overflow_is_an_event_and_a_status)
{
    flush(&a, 32);
    expect_event(&a, AsyncEventCQ, IB_AE_CQ_OVERRUN, &a.cq);
    for (int i = 0; i < 31; i++)
        take(&a);
    expect(FOVERRUN, iba_poll_cq(a.cq, &completion));
    expect(FOVERRUN, iba_poll_and_rearm_cq(a.cq, CQEventSelNextWC, &completion));
}

TEST(arming_gives_one_callback_for_the_next_completion)
{
    ok(iba_rearm_cq(a.cq, CQEventSelNextWC));
    same(callbacks(&a), 0);
    flush(&a, 2);
    same(callbacks(&a), 1);
    assert_ptr_equal(a.record.last_cq_context, &a.cq);
    /* The second completion has had no callback yet. */
    ok(iba_rearm_cq(a.cq, CQEventSelNextWC));
    same(callbacks(&a), 2);
    ok(iba_rearm_cq(a.cq, CQEventSelNextWC));
    same(callbacks(&a), 2);
}

TEST(arms_for_a_number_of_completions)
{
    flush(&a, 1);
    ok(iba_rearm_n_cq(a.cq, 3));
    flush(&a, 1);
    same(callbacks(&a), 0);
    flush(&a, 1);
    same(callbacks(&a), 1);
}

TEST(arms_for_a_solicited_message)
{
    connect_sides(QPTypeReliableConnected);
    ok(iba_rearm_cq(b.cq, CQEventSelNextSolicited));
    IB_LOCAL_DATASEGMENT local = segment(&a, 0, 8);
    IB_WORK_REQ2 work = request(WROpSend, &local);
    for (int solicited = 0; solicited < 2; solicited++) {
        post_receive(&b, 1, 8);
        work.Req.SendRC.Options.s.SolicitedEvent = solicited == 1;
        same(execute(work).Status, WRStatusSuccess);
        same(callbacks(&b), solicited);
    }
}

TEST(poll_and_rearm_arms_only_when_empty)
{
    flush(&a, 2);
    ok(iba_poll_and_rearm_cq(a.cq, CQEventSelNextWC, &completion));
    flush(&a, 1);
    same(callbacks(&a), 0);
    ok(iba_poll_and_rearm_cq(a.cq, CQEventSelNextWC, &completion));
    same(completion.WorkReqId, 1);
    expect(FCOMPLETED, iba_poll_and_rearm_cq(a.cq, CQEventSelNextWC, &completion));
    same(completion.WorkReqId, 0);
    flush(&a, 1);
    same(callbacks(&a), 1);
    take(&a);
    expect(FNOT_DONE, iba_poll_and_rearm_cq(a.cq, CQEventSelNextWC, &completion));
    flush(&a, 1);
    same(callbacks(&a), 2);
}

TEST(poll_and_rearm_reports_what_it_would_miss)
{
    connect_sides(QPTypeUnreliableDatagram);
    IB_LOCAL_DATASEGMENT local = segment(&a, 0, 8);
    IB_WORK_REQ2 work = datagram(&local, av_make(&a, b.address), b.qp_number, QKEY);
    work.Req.SendUD.Options.s.SignaledCompletion = 0;
    post_receive(&b, 1, 100);
    post_receive(&b, 2, 100);
    ok(iba_post_send2(a.qp, &work, NULL));
    await(iba_peek_cq(b.cq, 1) == FSUCCESS);
    ok(iba_post_send2(a.qp, &work, NULL));
    /* The second has been delivered already, or is as the CQ is armed. Neither may pass unseen. */
    FSTATUS status = iba_poll_and_rearm_cq(b.cq, CQEventSelNextSolicited, &completion);
    assert_true(status == FSUCCESS || status == FPOLL_NEEDED);
    same(completion.WorkReqId, 1);
    same(take(&b).WorkReqId, 2);
}

static void complete_armed(void)
{
    ok(iba_rearm_cq(a.cq, CQEventSelNextWC));
    flush(&a, 1);
}

static void count_tens(void *ca_context, void *cq_context)
{
    (void)cq_context;
    ((struct record *)ca_context)->completions += 10;
}

TEST(the_handler_of_a_cq_stands_in_for_the_adapters)
{
    ok(iba_set_cq_compl_handler(a.cq, count_tens));
    complete_armed();
    same(callbacks(&a), 10);
    ok(iba_set_cq_compl_handler(a.cq, NULL));
    complete_armed();
    same(callbacks(&a), 11);
    ok(iba_set_compl_handler(a.ca, count_tens));
    complete_armed();
    same(callbacks(&a), 21);
    ok(iba_set_compl_handler(a.ca, NULL));
    complete_armed();
    same(callbacks(&a), 21);
    invalid(iba_set_compl_handler(a.cq, NULL));
}

static FSTATUS inner[4];
static _Atomic int stage;

static void use_the_library(void *ca_context, void *cq_context)
{
    inner[0] = iba_poll_cq(a.cq, &completion);
    inner[1] = iba_destroy_qp(a.qp);
    inner[2] = iba_destroy_cq(a.cq);
    inner[3] = iba_close_ca(a.ca);
    on_completion(ca_context, cq_context);
}

TEST(a_callback_may_use_the_library)
{
    ok(iba_set_cq_compl_handler(a.cq, use_the_library));
    complete_armed();
    await(a.record.completions);
    for (int i = 0; i < 3; i++)
        ok(inner[i]);
    expect(FINVALID_OPERATION, inner[3]);
}

/* Stays in the callback until its CQ is being destroyed, and a little longer. */
static void linger(void *ca_context, void *cq_context)
{
    stage = 1;
    for (int tries = 0; tries < 150000 && iba_query_cq(a.cq, NULL, NULL) == FSUCCESS; tries++)
        usleep(200);
    usleep(2000);
    on_completion(ca_context, cq_context);
}

TEST(destroying_waits_for_a_callback_and_drops_the_next)
{
    ok(iba_set_cq_compl_handler(a.cq, linger));
    complete_armed();
    await(stage == 1);
    complete_armed();
    ok(iba_destroy_qp(a.qp));
    ok(iba_destroy_cq(a.cq));
    same(a.record.completions, 1);
    same(callbacks(&a), 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        CASE(has_a_size_and_a_context),
        CASE(a_destroyed_cq_is_refused_everywhere),
        CASE(refuses_bad_arguments_and_keeps_its_completions),
        CASE(a_resize_that_is_too_small_drops_the_oldest),
        CASE(peeks_without_taking),
        CASE(an_overflow_is_an_event_and_a_status),
        CASE(arming_gives_one_callback_for_the_next_completion),
        CASE(arms_for_a_number_of_completions),
        CASE(arms_for_a_solicited_message),
        CASE(poll_and_rearm_arms_only_when_empty),
        CASE(poll_and_rearm_reports_what_it_would_miss),
        CASE(the_handler_of_a_cq_stands_in_for_the_adapters),
        CASE(a_callback_may_use_the_library),
        CASE(destroying_waits_for_a_callback_and_drops_the_next),
    };
    isolate();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
