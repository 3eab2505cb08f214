/* Options, as the library reads them from the environment. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <ctype.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/cause.h"
#include "base/number.h"
#include "os/settings_limits.h"

static int clear_variables(void **state)
{
    (void)state;
    for (size_t i = 0; i < setting_count; i++)
        unsetenv(setting_table[i].variable);
    return 0;
}

static struct settings load_with(const char *variable, const char *value)
{
    struct settings settings;
    setenv(variable, value, true);
    assert_int_equal(settings_load(&settings), 0);
    return settings;
}

static void assert_refused(const char *expected)
{
    struct settings settings;
    assert_int_equal(settings_load(&settings), -EINVAL);
    if (!strstr(cause_text(), expected))
        fail_msg("\"%s\" does not say \"%s\"", cause_text(), expected);
}

static void an_empty_variable_leaves_the_default(void **state)
{
    (void)state;
    struct settings settings = load_with("SOFTHCA_LINK", "");
    assert_int_equal(settings.link, LINK_ROCE);
    assert_int_equal(settings.abi, ABI_NATIVE);
    assert_string_equal(settings.fabric, "default");
    assert_int_equal(settings.udp_port, 4791);
    assert_int_equal(settings.devices, 1);
    assert_int_equal(settings.ports, 1);
    assert_int_equal(settings.limits.max_msg_size, 1 << 30);
    assert_true(settings.limits.locked_memory == UINT64_MAX);
    assert_false(settings.wire || settings.local || settings.quiet || settings.strict);
}

static void each_variable_reaches_its_field(void **state)
{
    (void)state;
    assert_int_equal(load_with("SOFTHCA_LINK", "ib").link, LINK_IB);
    assert_int_equal(load_with("SOFTHCA_ABI", "mlx4").abi, ABI_MLX4);
    assert_int_equal(load_with("SOFTHCA_ABI", "mlx4:3").abi_version, 3);
    assert_int_equal(load_with("SOFTHCA_UDP_PORT", "65535").udp_port, 65535);
    assert_int_equal(load_with("SOFTHCA_DEVICES", "8").devices, 8);
    assert_int_equal(load_with("SOFTHCA_PORTS", "2").ports, 2);
    assert_int_equal(load_with("SOFTHCA_FRAGMENT", "256").fragment, 256);
    assert_string_equal(load_with("SOFTHCA_FAULT", "a;b").fault, "a;b");
    assert_string_equal(load_with("SOFTHCA_CAPTURE", "/x").capture, "/x");
    assert_true(load_with("SOFTHCA_WIRE", "1").wire);
    assert_false(load_with("SOFTHCA_WIRE", "off").wire);
    assert_true(load_with("SOFTHCA_LOCAL", "yes").local);
    assert_true(load_with("SOFTHCA_QUIET", "true").quiet);
    assert_true(load_with("SOFTHCA_PATIENT", "1").patient);
    assert_true(load_with("SOFTHCA_REQUIRE_TRAFFIC", "1").require_traffic);
    assert_false(load_with("SOFTHCA_STRICT", "0").strict);
    struct settings settings = load_with("SOFTHCA_STRICT", "77");
    assert_true(settings.strict && settings.seed == 77);
    settings = load_with("SOFTHCA_FABRIC", "job-7");
    assert_string_equal(settings.fabric, "job-7");
    settings = load_with("SOFTHCA_NETDEV", "eth1");
    assert_string_equal(settings.netdev, "eth1");
}

static void a_variable_is_named_after_its_option(void **state)
{
    (void)state;
    for (size_t i = 0; i < setting_count; i++) {
        char expected[64];
        snprintf(expected, sizeof(expected), "SOFTHCA_%s", setting_table[i].name);
        for (char *letter = expected; *letter; letter++)
            *letter = *letter == '-' ? '_' : (char)toupper(*letter);
        assert_string_equal(setting_table[i].variable, expected);
    }
}

static void a_bad_value_is_refused_with_its_variable_and_cause(void **state)
{
    static const char *const cases[][3] = {
        {"SOFTHCA_LINK", "token-ring", "is not roce, ib or iwarp"},
        {"SOFTHCA_ABI", "mlx4:5", "5 is not from 2 to 4"},
        {"SOFTHCA_ABI", "pvrdma:1", "the version of pvrdma"},
        {"SOFTHCA_FABRIC", "a/b", "no space or slash"},
        {"SOFTHCA_FABRIC", "0123456789012345678901234567890123456789012345678", "longer than 48"},
        {"SOFTHCA_NETDEV", "0123456789abcdef", "longer than 15"},
        {"SOFTHCA_UDP_PORT", "65536", "is not from 1 to 65535"},
        {"SOFTHCA_UDP_PORT", "-1", "is not a number"},
        {"SOFTHCA_DEVICES", "0", "is not from 1 to 8"},
        {"SOFTHCA_WIRE", "maybe", "is not 1 or 0"},
        {"SOFTHCA_FRAGMENT", "300", "power of two"},
        {"SOFTHCA_STRICT", "very", "is not a number"},
        {"SOFTHCA_LIMIT", "max_qp", "is not NAME=VALUE"},
        {"SOFTHCA_LIMIT", "max_qp=1,", "is not NAME=VALUE"},
        {"SOFTHCA_LIMIT", "max_q=1", "no limit called \"max_q\""},
        {"SOFTHCA_LIMIT", "max_sge=33", "max_sge: 33 is not from 1 to 32"},
        {"SOFTHCA_LIMIT", "max_mtu=1500", "is not 256, 512"},
    };
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        clear_variables(state);
        setenv(cases[i][0], cases[i][1], true);
        assert_refused(cases[i][0]);
        assert_refused(cases[i][2]);
    }
}

static void options_that_contradict_are_refused(void **state)
{
    load_with("SOFTHCA_WIRE", "1");
    setenv("SOFTHCA_LOCAL", "1", true);
    assert_refused("--local");
    clear_variables(state);
    load_with("SOFTHCA_ABI", "mlx4");
    setenv("SOFTHCA_LINK", "iwarp", true);
    assert_refused("no --link iwarp");
}

static void every_limit_can_be_lowered(void **state)
{
    (void)state;
    struct limits limits =
        load_with("SOFTHCA_LIMIT", "max_qp=1,max_qp_wr=2,max_sge=3,max_inline=4,max_cq=5,"
                                   "max_cqe=6,max_mr=7,max_mw=8,max_pd=9,max_ah=10,max_srq=11,"
                                   "max_srq_wr=12,max_qp_rd_atom=13,max_msg_size=1M,max_mtu=1k,"
                                   "locked_memory=8G")
            .limits;
    const uint32_t counts[] = {
        limits.max_qp,  limits.max_qp_wr,  limits.max_sge,       limits.max_inline, limits.max_cq,
        limits.max_cqe, limits.max_mr,     limits.max_mw,        limits.max_pd,     limits.max_ah,
        limits.max_srq, limits.max_srq_wr, limits.max_qp_rd_atom};
    for (size_t i = 0; i < ARRAY_SIZE(counts); i++)
        assert_int_equal(counts[i], i + 1);
    assert_int_equal(limits.max_msg_size, 1 << 20);
    assert_int_equal(limits.max_mtu, 1024);
    assert_true(limits.locked_memory == UINT64_C(8) << 30);
}

static void numbers_do_not_wrap(void **state)
{
    (void)state;
    static const char *const bad[] = {
        "18446744073709551616", "17179869184G", "0x10000000000000000", "", "k", "0x", "1 ", "1kk"};
    uint64_t value = 0;
    for (size_t i = 0; i < ARRAY_SIZE(bad); i++)
        assert_int_equal(number_parse(bad[i], strlen(bad[i]), 0, UINT64_MAX, &value), -EINVAL);
    assert_int_equal(number_parse("0xFfffffffffffffff", 18, 0, UINT64_MAX, &value), 0);
    assert_true(value == UINT64_MAX);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(an_empty_variable_leaves_the_default, clear_variables),
        cmocka_unit_test_setup(each_variable_reaches_its_field, clear_variables),
        cmocka_unit_test(a_variable_is_named_after_its_option),
        cmocka_unit_test(a_bad_value_is_refused_with_its_variable_and_cause),
        cmocka_unit_test_setup(options_that_contradict_are_refused, clear_variables),
        cmocka_unit_test_setup(every_limit_can_be_lowered, clear_variables),
        cmocka_unit_test(numbers_do_not_wrap),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
