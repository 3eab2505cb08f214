/* softhca cluster: makes hosts on a private network, and runs a command on the first. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/cause.h"
#include "base/number.h"
#include "cli/cluster/keeper.h"
#include "cli/environment.h"
#include "cli/fault_text.h"
#include "cli/options.h"
#include "cli/output_files.h"
#include "cli/program.h"

#define LEAST_IPV6_MTU 1280

enum {
    OWN_HOSTS,
    OWN_MTU,
    OWN_HOST,
};

static int take_hosts(struct cluster_plan *plan, const char *text)
{
    uint32_t rails = cluster_rail_count(plan), most = cluster_subnet_size(rails) - 2;
    uint64_t count;
    if (number_parse(text, strlen(text), 1, most, &count))
        return refuse(EINVAL, "--hosts: %s%s", cause_text(),
                      rails > 1 ? ", which is the most with so many devices and ports" : "");
    plan->host_count = (uint32_t)count;
    return 0;
}

/* InfiniBand has MTUs of its own, which the device takes as a limit. */
static int take_mtu(struct keeper *keeper, const char *text)
{
    bool infiniband = keeper->plan.link == LINK_IB;
    uint64_t mtu;
    if (number_parse(text, strlen(text), infiniband ? 256 : LEAST_IPV6_MTU, UINT16_MAX, &mtu))
        return refuse(EINVAL, "--mtu: %s%s", cause_text(),
                      infiniband ? "" : "; --limit max_mtu=BYTES lowers the device's own");
    keeper->mtu = max_u32((uint32_t)mtu, LEAST_IPV6_MTU);
    if (!infiniband || mtu >= 4096)
        return 0;
    char limit[32];
    snprintf(limit, sizeof(limit), "max_mtu=%u", power_of_two((uint32_t)mtu + 1) / 2);
    return environment_join("SOFTHCA_LIMIT", limit, ",", getenv("SOFTHCA_LIMIT"));
}

static int take_host(struct cluster_plan *plan, const struct settings *settings, const char *text)
{
    if (!text)
        return 0;
    if (!settings->capture && !settings->fault)
        return refuse(EINVAL, "--host chooses the host of --capture and --fault; the number of "
                              "hosts is --hosts");
    if (cluster_parse_host(text, &plan->captured_host) ||
        cluster_check_host(plan, plan->captured_host))
        return refuse(EINVAL, "--host: %s", cause_text());
    snprintf(plan->capture, sizeof(plan->capture), "%s",
             settings->capture ? settings->capture : "");
    return 0;
}

/* The keeper takes the cluster's own kinds, and the programs inherit the others. */
static int take_faults(const struct cluster_plan *plan, const char *text, struct fault_rules *rules)
{
    if (!text)
        return 0;
    if (fault_rules_parse(rules, text) || fault_rules_place(rules, plan->captured_host) ||
        outages_check(plan, rules))
        return refuse(EINVAL, "--fault: %s", cause_text());
    return environment_join("SOFTHCA_FAULT", fault_rules_text(rules, false).text, "", NULL);
}

static int check_netdev(const struct cluster_plan *plan, const char *netdev)
{
    bool found = !netdev[0] || strcmp(netdev, "lo") == 0;
    for (uint32_t rail = 0; rail < cluster_rail_count(plan) && !found; rail++)
        found = strcmp(cluster_rail_name(rail).text, netdev) == 0;
    return found ? 0
                 : refuse(EINVAL, "--netdev: the hosts have no interface \"%s\"; the first is eth0",
                          netdev);
}

/* Launchers find `ssh` in PATH, and are also told, in case a shell's profile sets PATH anew. The
 * hosts share the cores, so ranks must not each take the first, nor spin on it. */
static int prepare_launchers(const struct settings *settings)
{
    static const char *const variables[][2] = {
        {"OMPI_MCA_plm_rsh_agent", CLUSTER_BIN "/ssh"},
        {"PRTE_MCA_plm_ssh_agent", CLUSTER_BIN "/ssh"},
        {"HYDRA_LAUNCHER_EXEC", CLUSTER_BIN "/ssh"},
        {"HYDRA_LAUNCHER", "ssh"},
        {"OMPI_MCA_hwloc_base_binding_policy", "none"},
        {"PRTE_MCA_hwloc_default_binding_policy", "none"},
        {"OMPI_MCA_mpi_yield_when_idle", "1"},
    };
    for (size_t i = 0; i < ARRAY_SIZE(variables); i++)
        setenv(variables[i][0], variables[i][1], false);
    if (settings->mpi == MPI_UNSET)
        setenv("SOFTHCA_MPI", settings->link == LINK_IWARP ? "ofi" : "ucx", true);
    const char *path = getenv("PATH");
    return environment_join("PATH", CLUSTER_BIN, ":", path ? path : DEFAULT_PATH);
}

static int plan_cluster(struct keeper *keeper, struct options *options, struct fault_rules *rules)
{
    struct cluster_plan *plan = &keeper->plan;
    struct settings *settings = &options->settings;
    plan->devices = settings->devices;
    plan->ports = settings->ports;
    plan->link = settings->link;
    memcpy(plan->fabric, settings->fabric, sizeof(plan->fabric));
    if (take_hosts(plan, options->own[OWN_HOSTS].value) ||
        take_mtu(keeper, options->own[OWN_MTU].value) ||
        take_host(plan, settings, options->own[OWN_HOST].value) ||
        take_faults(plan, settings->fault, rules) || check_netdev(plan, settings->netdev) ||
        prepare_launchers(settings) || settings_load(settings))
        return -EINVAL;
    return output_files_check(settings);
}

static int cluster_main(const struct command *command, int argc, char **argv)
{
    (void)argc;
    static struct keeper keeper;
    static struct fault_rules rules;
    struct own_option own[] = {
        [OWN_HOSTS] = {"hosts", "N", "how many hosts to make (default 2)", "2"},
        [OWN_MTU] = {"mtu", "BYTES", "the MTU of their network (default 9000)", "9000"},
        [OWN_HOST] = {"host", "HOST", "keep --capture and --fault to this host", NULL},
        {0},
    };
    struct options options = {.own = own, .takes_operands = true, .makes_hosts = true};
    if (!options_parse(&options, command, argv))
        return options.status;
    if (plan_cluster(&keeper, &options, &rules))
        return fail(EXIT_USAGE);
    char *shell[] = {program_shell(), NULL};
    bool interactive = !options.operands[0];
    keeper_run(&keeper, &(struct launch){&options.settings, &rules,
                                         interactive ? shell : options.operands, interactive});
}

const struct command cluster_command = {
    .name = "cluster",
    .arguments = "[--hosts N] [OPTION...] [--] [COMMAND [ARGUMENT...]]",
    .summary = "Make hosts on a private network, and run a command on the first",
    .main = cluster_main,
};
