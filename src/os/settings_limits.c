#include "os/settings_limits.h"

#include <errno.h>
#include <string.h>

#include "base/cause.h"
#include "base/number.h"

#define FIELD(name) #name, offsetof(struct limits, name), sizeof((struct limits){0}.name)

/* The most is also the default. */
static const struct limit {
    const char *name;
    size_t offset, size;
    uint64_t least, most;
} table[] = {
    {FIELD(max_qp), 1, 1 << 15},    {FIELD(max_qp_wr), 1, 1 << 15},
    {FIELD(max_sge), 1, 32},        {FIELD(max_inline), 0, 1024},
    {FIELD(max_cq), 1, 1 << 16},    {FIELD(max_cqe), 1, 1 << 22},
    {FIELD(max_mr), 1, 1 << 20},    {FIELD(max_mw), 0, 1 << 19},
    {FIELD(max_pd), 1, 1 << 20},    {FIELD(max_ah), 0, 1 << 20},
    {FIELD(max_srq), 0, 1 << 15},   {FIELD(max_srq_wr), 1, 1 << 20},
    {FIELD(max_qp_rd_atom), 0, 16}, {FIELD(max_msg_size), 1, MAX_MESSAGE},
    {FIELD(max_mtu), 256, 4096},    {FIELD(locked_memory), 0, UINT64_MAX},
};

static void limit_store(const struct limit *limit, struct limits *limits, uint64_t value)
{
    uint32_t narrow = (uint32_t)value;
    const void *source = limit->size == sizeof(narrow) ? (const void *)&narrow : &value;
    memcpy((char *)limits + limit->offset, source, limit->size);
}

void limits_init(struct limits *limits)
{
    for (size_t i = 0; i < ARRAY_SIZE(table); i++)
        limit_store(&table[i], limits, table[i].most);
}

const char *limit_name(size_t index)
{
    return index < ARRAY_SIZE(table) ? table[index].name : NULL;
}

static int parse_one(struct limits *limits, const char *text, size_t length)
{
    size_t name_length = strcspn(text, "=,");
    if (name_length == length)
        return refuse(EINVAL, "\"%.*s\" is not NAME=VALUE", (int)length, text);
    for (const struct limit *limit = table; limit < table + ARRAY_SIZE(table); limit++) {
        if (strlen(limit->name) != name_length || strncmp(limit->name, text, name_length) != 0)
            continue;
        uint64_t value;
        if (number_parse(text + name_length + 1, length - name_length - 1, limit->least,
                         limit->most, &value))
            return refuse(EINVAL, "%s: %s", limit->name, cause_text());
        limit_store(limit, limits, value);
        return 0;
    }
    return refuse(EINVAL, "there is no limit called \"%.*s\"; `softhca run --help` lists them",
                  (int)name_length, text);
}

int limits_parse(struct limits *limits, const char *text)
{
    do {
        size_t length = strcspn(text, ",");
        int result = parse_one(limits, text, length);
        if (result)
            return result;
        text += length;
    } while (*text++);
    if (power_of_two(limits->max_mtu) != limits->max_mtu)
        return refuse(EINVAL, "max_mtu: %u is not 256, 512, 1024, 2048 or 4096", limits->max_mtu);
    return 0;
}

static const struct {
    const char *name, *what;
} features[FEATURE_COUNT] = {
    [FEATURE_ATOMICS] = {"atomics", "atomic operations"},
    [FEATURE_SRQ] = {"srq", "SRQs"},
    [FEATURE_UC] = {"uc", "UC QPs"},
    [FEATURE_UD] = {"ud", "UD QPs or address handles"},
    [FEATURE_XRC] = {"xrc", "XRC"},
    [FEATURE_ODP] = {"odp", "on-demand paging"},
    [FEATURE_WINDOWS] = {"windows", "memory windows"},
    [FEATURE_INLINE] = {"inline", "inline data"},
    [FEATURE_EXTENDED] = {"extended", "extended CQs or ibv_wr_* interface"},
};

static int refuse_feature(const char *text, size_t length)
{
    cause_set("\"%.*s\" is not one of", (int)min_u64(length, 64), text);
    for (enum feature feature = 0; feature < FEATURE_COUNT; feature++)
        cause_set("%s %s", cause_text(), features[feature].name);
    return -EINVAL;
}

int features_parse(struct settings *settings, const char *text)
{
    static const char separators[] = ", ";
    for (size_t length; *(text += strspn(text, separators)); text += length) {
        length = strcspn(text, separators);
        enum feature feature = 0;
        while (feature < FEATURE_COUNT && (strlen(features[feature].name) != length ||
                                           strncasecmp(features[feature].name, text, length) != 0))
            feature++;
        if (feature == FEATURE_COUNT)
            return refuse_feature(text, length);
        settings->without |= 1U << feature;
    }
    return 0;
}

static void lower(uint32_t *limit, uint32_t adapters)
{
    if (adapters)
        *limit = min_u32(*limit, adapters);
}

void features_settle(struct settings *settings)
{
    const struct adapter_model *adapter = settings_adapter(settings);
    struct limits *limits = &settings->limits;
    lower(&limits->max_sge, adapter->max_sge);
    lower(&limits->max_inline, adapter->max_inline);
    lower(&limits->max_mr, adapter->max_mr);
    lower(&limits->max_srq, adapter->max_srq);
    if (settings_lack(settings, FEATURE_SRQ)) {
        settings->without |= 1U << FEATURE_XRC;
        limits->max_srq = limits->max_srq_wr = 0;
    }
    if (settings_lack(settings, FEATURE_UD))
        limits->max_ah = 0;
    if (settings_lack(settings, FEATURE_WINDOWS))
        limits->max_mw = 0;
    if (settings_lack(settings, FEATURE_INLINE))
        limits->max_inline = 0;
}

int feature_require(const struct settings *settings, enum feature feature)
{
    if (!settings_lack(settings, feature))
        return 0;
    return refuse(EOPNOTSUPP, "the device has no %s (--without %s)", features[feature].what,
                  features[feature].name);
}
