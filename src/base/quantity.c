#include "base/quantity.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "base/cause.h"
#include "base/number.h"

#define BLANKS       " \t\r\n"
#define LONGEST_TIME (86400 * SECOND)
#define LEAST_RATE   UINT64_C(1000)
#define MOST_RATE    (10000 * GIGABIT)

const char *quantity_read_decimal(const char *text, uint64_t *millionths)
{
    static const char digits[] = "0123456789";
    size_t whole = strspn(text, digits);
    size_t fraction = text[whole] == '.' ? strspn(text + whole + 1, digits) : 0;
    if (whole + fraction == 0 || whole > 13 || fraction > 6)
        return NULL;
    *millionths = 0;
    for (size_t i = 0; i < whole; i++)
        *millionths = *millionths * 10 + (uint64_t)(text[i] - '0');
    for (size_t i = 0; i < 6; i++)
        *millionths = *millionths * 10 + (i < fraction ? (uint64_t)(text[whole + 1 + i] - '0') : 0);
    return text + whole + (fraction ? fraction + 1 : 0);
}

/* Returns the unit, with whatever follows it, or NULL. */
static const char *read_number(const char *text, uint64_t *millionths)
{
    const char *unit = quantity_read_decimal(text + strspn(text, BLANKS), millionths);
    return unit ? unit + strspn(unit, BLANKS) : NULL;
}

static bool starts_with(const char *text, const char *word)
{
    while (*word && (*text == *word || (*text >= 'A' && *text <= 'Z' && (*text | 0x20) == *word)))
        text++, word++;
    return !*word;
}

/* Whether `text` is one of `words`, which end with NULL. */
static bool is_among(const char *text, const char *const *words)
{
    for (; *words; words++) {
        size_t length = strlen(*words);
        if (starts_with(text, *words) && !text[length + strspn(text + length, BLANKS)])
            return true;
    }
    return false;
}

/* NEVER if it is too large. */
static uint64_t scale(uint64_t millionths, uint64_t unit)
{
    uint64_t value;
    if (unit < MILLION)
        return millionths / (MILLION / unit);
    return __builtin_mul_overflow(millionths, unit / MILLION, &value) ? NEVER : value;
}

int quantity_parse_time(const char *text, uint64_t *time)
{
    static const char *const seconds[] = {"s", "sec", "secs", NULL};
    static const char *const minutes[] = {"m", "min", "mins", NULL};
    static const char *const hours[] = {"h", NULL};
    /* Keyboards have two characters for the Greek letter. */
    static const struct {
        const char *prefix;
        uint64_t unit;
    } prefixes[] = {
        {"n", 1},           {"u", MICROSECOND}, {"\u00b5", MICROSECOND}, {"\u03bc", MICROSECOND},
        {"m", MILLISECOND}, {"", SECOND}};
    uint64_t millionths;
    const char *unit = read_number(text, &millionths);
    uint64_t length = !unit                     ? 0
                      : is_among(unit, minutes) ? 60 * SECOND
                      : is_among(unit, hours)   ? 3600 * SECOND
                                                : 0;
    for (size_t i = 0; unit && !length && i < ARRAY_SIZE(prefixes); i++)
        if ((millionths == 0 && !*unit) || (starts_with(unit, prefixes[i].prefix) &&
                                            is_among(unit + strlen(prefixes[i].prefix), seconds)))
            length = prefixes[i].unit;
    if (!length)
        return refuse(EINVAL, "\"%s\" is not a time such as 50us, 10ms or 1.5s", text);
    *time = scale(millionths, length);
    return *time <= LONGEST_TIME ? 0 : refuse(EINVAL, "%s is more than a day", text);
}

int quantity_parse_rate(const char *text, uint64_t *rate)
{
    static const char *const prefixes[] = {"k", "m", "g", "t"};
    static const char *const bits[] = {"bit", "bits", "bit/s", "bits/s", "bit/sec", "be", NULL};
    static const char *const either[] = {"b", "b/s", "b/sec", "bps", NULL};
    uint64_t millionths, factor = 1;
    const char *unit = read_number(text, &millionths);
    for (uint64_t i = 0, power = 1000; unit && i < ARRAY_SIZE(prefixes); i++, power *= 1000)
        if (starts_with(unit, prefixes[i]))
            factor = power;
    if (factor > 1)
        unit++;
    if (!unit || !(is_among(unit, bits) || is_among(unit, either) ||
                   (factor > 1 && !unit[strspn(unit, BLANKS)])))
        return refuse(EINVAL, "\"%s\" is not a rate such as 100mbit or 25gbit", text);
    /* A capital B is a byte, except in the capitals of IBV_RATE_25_GBPS. */
    if (unit[0] == 'B' && unit[1] != 'P' && is_among(unit, either))
        return refuse(EINVAL, "\"%s\" counts bytes: give bits, as in 8gbit for 1 GB/s", text);
    *rate = scale(millionths, factor);
    if (*rate < LEAST_RATE || *rate > MOST_RATE)
        return refuse(EINVAL, "%s is not from 1kbit to 10000gbit", text);
    return 0;
}

static const char *const size_units[] = {"B", "KiB", "MiB", "GiB", "TiB"};

/* "K", "KB" and "KiB" are all the same. */
static bool names_size_unit(const char *text, size_t unit)
{
    if (unit == 0)
        return !text[0] || strcasecmp(text, "B") == 0 || strcasecmp(text, "bytes") == 0;
    return strncasecmp(text, size_units[unit], 1) == 0 &&
           (!text[1] || strcasecmp(text + 1, "B") == 0 || strcasecmp(text + 1, "iB") == 0);
}

int quantity_parse_size(const char *text, uint64_t *size)
{
    uint64_t millionths;
    if (number_parse(text, strlen(text), 0, UINT64_MAX, size) == 0)
        return 0;
    const char *suffix = quantity_read_decimal(text, &millionths);
    for (size_t unit = 0; suffix && unit < ARRAY_SIZE(size_units); unit++) {
        uint64_t scale = UINT64_C(1) << 10 * unit;
        if (names_size_unit(suffix + strspn(suffix, " "), unit) &&
            !__builtin_mul_overflow(millionths / MILLION, scale, size) &&
            !__builtin_add_overflow(*size, millionths % MILLION * scale / MILLION, size))
            return 0;
    }
    return refuse(EINVAL, "\"%s\" is not a size such as 4096, 64K or 1.5MiB", text);
}

/* In integers, since the locale is the program's. */
static struct quantity_text format(uint64_t value, uint64_t scale, const char *unit)
{
    struct quantity_text result;
    unsigned long long whole = value / scale, tenths = value % scale * 10 / scale;
    if (whole >= 100 || tenths == 0)
        snprintf(result.text, sizeof(result.text), "%llu %s", whole, unit);
    else
        snprintf(result.text, sizeof(result.text), "%llu.%llu %s", whole, tenths, unit);
    return result;
}

struct quantity_text quantity_format_size(uint64_t size)
{
    size_t unit = 0;
    while (unit + 1 < ARRAY_SIZE(size_units) && size >> 10 * (unit + 1))
        unit++;
    return format(size, UINT64_C(1) << 10 * unit, size_units[unit]);
}

struct quantity_text quantity_format_time(uint64_t time)
{
    return time >= SECOND ? format(time, SECOND, "s") : format(time, MILLISECOND, "ms");
}
