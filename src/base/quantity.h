/* Reading times and rates as users write them, in any case and whatever the locale. Failures are
 * -EINVAL, with a cause. */
#pragma once

#include "base/util.h"

#define MILLION UINT64_C(1000000)
#define GIGABIT UINT64_C(1000000000)

/* Reads a decimal number in millionths. Returns what follows it, or NULL. */
const char *quantity_read_decimal(const char *text, uint64_t *millionths);

/* Reads a time of up to a day, such as "20us" or "1.5 s", in nanoseconds. */
int quantity_parse_time(const char *text, uint64_t *time);

/* Reads a rate, such as "25gbit" or "100 Mb/s", in bits per second. */
int quantity_parse_rate(const char *text, uint64_t *rate);

/* Reads a number of bytes, such as "4096", "64K" or "1.5 MiB". The prefixes are powers of 1024. */
int quantity_parse_size(const char *text, uint64_t *size);

struct quantity_text {
    char text[24];
};

/* For people, rounded down: "512 B", "1.5 MiB"; "20 ms", "1.5 s". */
struct quantity_text quantity_format_size(uint64_t size);
struct quantity_text quantity_format_time(uint64_t time);
