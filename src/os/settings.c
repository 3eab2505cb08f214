#include "os/settings.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/cause.h"
#include "base/number.h"
#include "base/quantity.h"
#include "os/address.h"
#include "os/settings_limits.h"

/* The place of `text` among `words`, which end with NULL, or -1. */
static int find_word(const char *const *words, const char *text)
{
    for (int i = 0; words[i]; i++)
        if (strcasecmp(words[i], text) == 0)
            return i;
    return -1;
}

static int parse_switch(bool *value, const char *text)
{
    static const char *const words[] = {"0", "1", "no", "yes", "off", "on", "false", "true", NULL};
    int place = find_word(words, text);
    if (place < 0)
        return refuse(EINVAL, "\"%s\" is not 1 or 0", text);
    *value = place % 2;
    return 0;
}

static int parse_count(uint32_t *count, const char *text, uint32_t least, uint32_t most)
{
    uint64_t value;
    int result = number_parse(text, strlen(text), least, most, &value);
    if (result == 0)
        *count = (uint32_t)value;
    return result;
}

static int parse_name(char *name, size_t size, const char *text)
{
    if (strlen(text) >= size)
        return refuse(EINVAL, "\"%s\" is longer than %zu characters", text, size - 1);
    memcpy(name, text, strlen(text) + 1);
    return 0;
}

static const char *const link_words[] = {
    [LINK_ROCE] = "roce", [LINK_IB] = "ib", [LINK_IWARP] = "iwarp", NULL};

static int parse_link(struct settings *settings, const char *text)
{
    int place = find_word(link_words, text);
    if (place < 0)
        return refuse(EINVAL, "\"%s\" is not roce, ib or iwarp", text);
    settings->link = (enum link_kind)place;
    return 0;
}

/* NAME or NAME:VERSION. */
static int parse_abi(struct settings *settings, const char *text)
{
    size_t length = strcspn(text, ":");
    for (enum adapter_abi abi = 0; abi < ABI_COUNT; abi++) {
        const struct adapter_model *adapter = &adapter_table[abi];
        if (strlen(adapter->name) != length || strncasecmp(adapter->name, text, length) != 0)
            continue;
        settings->abi = abi;
        settings->abi_version = 0;
        if (text[length] && parse_count(&settings->abi_version, text + length + 1,
                                        adapter->oldest_version, adapter->newest_version))
            return refuse(EINVAL, "the version of %s: %s", adapter->name, cause_text());
        return 0;
    }
    return refuse(EINVAL, "\"%s\" is not one of native" ADAPTER_NAMES, text);
}

static int parse_mpi(struct settings *settings, const char *text)
{
    static const char *const words[] = {"none", "ucx", "ofi", NULL};
    int place = find_word(words, text);
    if (place < 0)
        return refuse(EINVAL, "\"%s\" is not ucx, ofi or none", text);
    settings->mpi = (enum mpi_kind)(MPI_NONE + place);
    return 0;
}

/* The name becomes one part of a socket's name, whose parts are separated by slashes. */
static int parse_fabric(struct settings *settings, const char *text)
{
    for (const char *character = text; *character; character++)
        if (*character == '/' || *character <= ' ' || *character > '~')
            return refuse(EINVAL, "\"%s\" may hold only ASCII, with no space or slash", text);
    return parse_name(settings->fabric, sizeof(settings->fabric), text);
}

static int parse_netdev(struct settings *settings, const char *text)
{
    return parse_name(settings->netdev, sizeof(settings->netdev), text);
}

static int parse_udp_port(struct settings *settings, const char *text)
{
    uint32_t port = settings->udp_port;
    int result = parse_count(&port, text, 1, UINT16_MAX);
    settings->udp_port = (uint16_t)port;
    return result;
}

static int parse_devices(struct settings *settings, const char *text)
{
    return parse_count(&settings->devices, text, 1, MAX_DEVICES);
}

static int parse_ports(struct settings *settings, const char *text)
{
    return parse_count(&settings->ports, text, 1, MAX_PORTS);
}

static int parse_rate(struct settings *settings, const char *text)
{
    settings->rate = 0;
    return strcmp(text, "0") == 0 ? 0 : quantity_parse_rate(text, &settings->rate);
}

static int parse_delay(struct settings *settings, const char *text)
{
    return quantity_parse_time(text, &settings->delay);
}

static int parse_jitter(struct settings *settings, const char *text)
{
    return quantity_parse_time(text, &settings->jitter);
}

static int parse_limits(struct settings *settings, const char *text)
{
    return limits_parse(&settings->limits, text);
}

static int parse_fragment(struct settings *settings, const char *text)
{
    uint32_t size;
    if (parse_count(&size, text, 0, 1 << 30))
        return -EINVAL;
    if (size != 0 && (size < 256 || power_of_two(size) != size))
        return refuse(EINVAL, "%u is not a power of two from 256 up", size);
    settings->fragment = size;
    return 0;
}

/* 0 is off, and any other number is the seed, so that SOFTHCA_STRICT=1 reads as a switch too. */
static int parse_strict(struct settings *settings, const char *text)
{
    if (parse_switch(&settings->strict, text) == 0) {
        settings->seed = 1;
        return 0;
    }
    settings->strict = true;
    return number_parse(text, strlen(text), 1, UINT64_MAX, &settings->seed);
}

static int parse_fault(struct settings *settings, const char *text)
{
    settings->fault = text;
    return 0;
}

static int parse_capture(struct settings *settings, const char *text)
{
    settings->capture = text;
    return 0;
}

static int parse_findings(struct settings *settings, const char *text)
{
    settings->findings = text;
    return 0;
}

static int parse_trace(struct settings *settings, const char *text)
{
    settings->trace = text;
    return 0;
}

static int parse_traffic(struct settings *settings, const char *text)
{
    bool any;
    if (parse_switch(&any, text) != 0)
        return quantity_parse_size(text, &settings->require_traffic);
    settings->require_traffic = any;
    return 0;
}

/* As with timeout(1), a bare number is of seconds. */
static int parse_timeout(struct settings *settings, const char *text)
{
    char seconds[32];
    bool bare = strspn(text, "0123456789.") == strlen(text) && strlen(text) < sizeof(seconds) - 1;
    snprintf(seconds, sizeof(seconds), "%ss", text);
    return quantity_parse_time(bare ? seconds : text, &settings->timeout);
}

#define SWITCH(field) .implied = "1", .switch_offset = offsetof(struct settings, field)

const struct setting setting_table[] = {
    {"link", "SOFTHCA_LINK", "roce|ib|iwarp", .parse = parse_link,
     .help = "the kind of device (default roce)"},
    {"abi", "SOFTHCA_ABI", "NAME[:VERSION]", .parse = parse_abi,
     .help = "play an adapter for its provider:" ADAPTER_NAMES},
    {"fabric", "SOFTHCA_FABRIC", "NAME", .parse = parse_fabric,
     .help = "meet only processes of the same fabric"},
    {"netdev", "SOFTHCA_NETDEV", "NAME", .parse = parse_netdev,
     .help = "the network interface that the device sits on"},
    {"udp-port", "SOFTHCA_UDP_PORT", "N", .parse = parse_udp_port,
     .help = "the UDP port for RoCE v2 (default 4791)"},
    {"wire", "SOFTHCA_WIRE", SWITCH(wire), .help = "send even same-host traffic as packets"},
    {"local", "SOFTHCA_LOCAL", SWITCH(local), .help = "never open a network port"},
    {"allow-ptrace", "SOFTHCA_ALLOW_PTRACE", SWITCH(allow_ptrace),
     .help = "lift Yama's restriction, so large messages take one copy"},
    {"devices", "SOFTHCA_DEVICES", "N", .parse = parse_devices,
     .help = "how many devices to show (default 1)"},
    {"ports", "SOFTHCA_PORTS", "N", .parse = parse_ports,
     .help = "how many ports each device has (default 1)"},
    {"rate", "SOFTHCA_RATE", "RATE", .parse = parse_rate,
     .help = "the speed of each port's link, such as 25gbit"},
    {"delay", "SOFTHCA_DELAY", "TIME", .parse = parse_delay,
     .help = "the link's delay each way, such as 20us"},
    {"jitter", "SOFTHCA_JITTER", "TIME", .parse = parse_jitter,
     .help = "vary that delay by up to this much"},
    {"limit", "SOFTHCA_LIMIT", "NAME=VALUE", .separator = ",", .parse = parse_limits,
     .help = "lower one of the device's limits; may be repeated"},
    {"without", "SOFTHCA_WITHOUT", "FEATURE,...", .separator = ",", .parse = features_parse,
     .help = "lack atomics, srq, uc, ud, xrc, odp, windows, inline or extended"},
    {"fragment", "SOFTHCA_FRAGMENT", "BYTES", .parse = parse_fragment,
     .help = "cut same-host messages into pieces this small"},
    {"strict", "SOFTHCA_STRICT", "SEED", .implied = "1", .parse = parse_strict,
     .help = "be the least forgiving adapter, and report misuse"},
    {"findings", "SOFTHCA_FINDINGS", "FILE", .parse = parse_findings,
     .help = "append what --strict reports to a file, as JSON lines"},
    {"require-traffic", "SOFTHCA_REQUIRE_TRAFFIC", "BYTES", .implied = "1", .parse = parse_traffic,
     .help = "fail if no data, or less than this, crossed the device"},
    {"timeout", "SOFTHCA_TIMEOUT", "TIME", .parse = parse_timeout,
     .help = "then say what the program waits for, and end it"},
    {"summary", "SOFTHCA_SUMMARY", SWITCH(summary),
     .help = "print each process's traffic, errors and resources at exit"},
    {"trace", "SOFTHCA_TRACE", "FILE", .parse = parse_trace,
     .help = "write a timeline for Perfetto or chrome://tracing"},
    {"mpi", "SOFTHCA_MPI", "ucx|ofi|none", .parse = parse_mpi,
     .help = "set the variables that make an MPI use the device"},
    {"fault", "SOFTHCA_FAULT", "RULE", .separator = ";", .parse = parse_fault,
     .help = "inject a fault; may be repeated"},
    {"capture", "SOFTHCA_CAPTURE", "FILE", .parse = parse_capture,
     .help = "write the traffic to a pcapng file"},
    {"patient", "SOFTHCA_PATIENT", SWITCH(patient),
     .help = "never time out a peer, such as one at a breakpoint"},
    {"quiet", "SOFTHCA_QUIET", SWITCH(quiet), .help = "do not explain failures on stderr"},
};

const size_t setting_count = ARRAY_SIZE(setting_table);

int setting_apply(const struct setting *setting, struct settings *settings, const char *text)
{
    if (!text[0])
        return refuse(EINVAL, "the value is empty");
    if (setting->parse)
        return setting->parse(settings, text);
    return parse_switch((bool *)((char *)settings + setting->switch_offset), text);
}

uint32_t settings_abi_version(const struct settings *settings)
{
    return settings->abi_version ? settings->abi_version
                                 : settings_adapter(settings)->newest_version;
}

void settings_init(struct settings *settings)
{
    *settings = (struct settings){
        .fabric = "default", .udp_port = ROCE_UDP_PORT, .seed = 1, .devices = 1, .ports = 1};
    limits_init(&settings->limits);
}

static int check_combination(const struct settings *settings)
{
    if (settings->wire && settings->local)
        return refuse(EINVAL, "--wire needs a network port, which --local forbids");
    const struct adapter_model *adapter = settings_adapter(settings);
    if (!(adapter->links >> settings->link & 1))
        return refuse(EINVAL, "--abi %s is an adapter that has no --link %s", adapter->name,
                      link_words[settings->link]);
    return 0;
}

int settings_load(struct settings *settings)
{
    settings_init(settings);
    for (size_t i = 0; i < setting_count; i++) {
        const char *text = secure_getenv(setting_table[i].variable);
        if (text && text[0] && setting_apply(&setting_table[i], settings, text))
            return refuse(EINVAL, "%s: %s", setting_table[i].variable, cause_text());
    }
    features_settle(settings);
    return check_combination(settings);
}
