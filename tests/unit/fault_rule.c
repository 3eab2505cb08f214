/* Reading the rules of faults. */
#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include "base/cause.h"
#include "diagnostics/fault_rule.h"

#include <cmocka.h>

static struct fault_rules rules;

static const struct fault_rule *parse(const char *text)
{
    assert_int_equal(fault_rules_parse(&rules, text), 0);
    return rules.rules;
}

static void values_are_read(void **state)
{
    (void)state;
    const struct fault_rule *rule = parse(
        " delay by=1.5ms,rate=0.25% op=ack,peer=198.51.100.7, ;; fail,status=ibv_wc_rem_op_err;");
    assert_int_equal(rules.count, 2);
    assert_string_equal(rule->text, "delay by=1.5ms,rate=0.25% op=ack,peer=198.51.100.7");
    assert_int_equal(rule->delay, 1500 * MICROSECOND);
    assert_int_equal(rule->rate, 2500);
    assert_int_equal(rule->operation, FAULT_OP_ACK);
    assert_true(rule->has_peer);
    assert_memory_equal(rule->peer.raw + 10, "\xff\xff\xc6\x33\x64\x07", 6);
    assert_int_equal(rule[1].status, IBV_WC_REM_OP_ERR);
    assert_int_equal(parse("port-down,for=2s")->duration, 2 * SECOND);
    assert_int_equal(parse("port-up,after=7us")->after, 7 * MICROSECOND);
    assert_int_equal(parse("timeout")->delay, SECOND);
}

static void mistakes_are_refused_with_the_place_and_the_cause(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {" ; ", "there is no rule"},
        {"lose", "rule 1, \"lose\", column 1: there is no fault \"lose\"; `softhca fault"},
        {"drop;drop,by=1s",
         "rule 2, \"drop,by=1s\", column 6: drop has no key \"by\"; it takes op"},
        {"clear,nth=1", "it takes host"},
        {"drop,=1", "has no key \"\""},
        {"drop,nth", "column 6: nth needs a value"},
        {"drop,nth=1,nth=2", "column 12: nth is given twice"},
        {"drop,nth=0", "column 10: 0 is not from 1"},
        {"drop,rate=0.5", "not a percentage"},
        {"drop,rate=100.1%", "is not from 0.0001% to 100%"},
        {"drop,op=recv", "\"recv\" is not one of send write"},
        {"drop,peer=host", "not an IP address"},
        {"drop,for=1.s", "not a time"},
        {"drop,for=999999999s", "more than a day"},
        {"delay", "column 6: delay needs a time"},
        {"fail,op=ack", "fail takes requests"},
        {"fail-post,op=response", "fail-post takes requests"},
        {"fail,op=receive", "only fail-post takes op=receive"},
        {"fail-post,errno=ENOPE", "not an errno"},
        {"fail-modify,errno=0", "not an errno"},
        {"fail,status=SUCCESS", "not an error of enum ibv_wc_status"},
    };
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        assert_int_equal(fault_rules_parse(&rules, cases[i][0]), -EINVAL);
        if (!strstr(cause_text(), cases[i][1]))
            fail_msg("%s gave: %s", cases[i][0], cause_text());
    }
}

static void length_and_count_are_bounded(void **state)
{
    (void)state;
    char text[5 * (FAULT_MAX_RULES + 1) + 1] = "";
    for (size_t i = 0; i < sizeof(text) - 1; i++)
        text[i] = "drop;"[i % 5];
    parse(text + 5);
    assert_int_equal(rules.count, FAULT_MAX_RULES);
    assert_int_equal(fault_rules_parse(&rules, text), -EINVAL);
    memset(text, 'x', FAULT_TEXT_SIZE);
    assert_int_equal(fault_rules_parse(&rules, text), -EINVAL);
    assert_non_null(strstr(cause_text(), "longer than 159"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(values_are_read),
        cmocka_unit_test(mistakes_are_refused_with_the_place_and_the_cause),
        cmocka_unit_test(length_and_count_are_bounded),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
