#include "base/quantity.h"

#include <errno.h>
#include <string.h>

#include "base/cause.h"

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
    /* Keyboards have two characters for the Greek letter. */
    static const struct {
        const char *prefix;
        uint64_t unit;
    } prefixes[] = {
        {"n", 1},           {"u", MICROSECOND}, {"\u00b5", MICROSECOND}, {"\u03bc", MICROSECOND},
        {"m", MILLISECOND}, {"", SECOND}};
    uint64_t millionths;
    const char *unit = read_number(text, &millionths);
    for (size_t i = 0; unit && i < ARRAY_SIZE(prefixes); i++) {
        if ((millionths == 0 && !*unit) || (starts_with(unit, prefixes[i].prefix) &&
                                            is_among(unit + strlen(prefixes[i].prefix), seconds))) {
            *time = scale(millionths, prefixes[i].unit);
            return *time <= LONGEST_TIME ? 0 : refuse(EINVAL, "%s is more than a day", text);
        }
    }
    return refuse(EINVAL, "\"%s\" is not a time such as 50us, 10ms or 1.5s", text);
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
