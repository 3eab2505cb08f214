/* The standard widths and speeds of a link, and the rates that enum ibv_rate stands for. */
#pragma once

#include <infiniband/verbs.h>

#include "os/settings.h"

/* PortInfo's codes, as ibv_query_port gives them. */
enum {
    WIDTH_1X = 1,
    WIDTH_4X = 2,
    WIDTH_8X = 4,
};
enum {
    SPEED_SDR = 1,
    SPEED_DDR = 2,
    SPEED_QDR = 4,
    SPEED_FDR = 16,
    SPEED_EDR = 32,
    SPEED_HDR = 64,
    SPEED_NDR = 128,
};

/* The headers of older rdma-core end at 600 Gb/s. */
#define RATE_800_GBPS 23

struct link_speed {
    const char *name;
    uint8_t width, speed;
    uint8_t rate; /* enum ibv_rate */
};

/* What every port reports: the slowest that carries --rate, or else 4X EDR. */
const struct link_speed *link_speed_of(const struct settings *settings);

/* In bits per second. It is 0 for IBV_RATE_MAX, and for a code that means nothing. */
uint64_t rate_bits(uint8_t rate);

/* As ibv_query_port_speed gives it, in units of 100 Mb/s. */
uint64_t link_speed_in_units(const struct link_speed *speed);

/* Whether it is faster than the 100 Gb/s that PortInfo could name before CapabilityMask2. */
static inline bool link_speed_is_past_edr(const struct link_speed *speed)
{
    return speed->speed > SPEED_EDR;
}
