#include "core/speed.h"

#include "base/quantity.h"

static const struct link_speed speeds[] = {
    {"1X SDR", WIDTH_1X, SPEED_SDR, IBV_RATE_2_5_GBPS},
    {"1X DDR", WIDTH_1X, SPEED_DDR, IBV_RATE_5_GBPS},
    {"4X SDR", WIDTH_4X, SPEED_SDR, IBV_RATE_10_GBPS},
    {"4X DDR", WIDTH_4X, SPEED_DDR, IBV_RATE_20_GBPS},
    {"1X EDR", WIDTH_1X, SPEED_EDR, IBV_RATE_25_GBPS},
    {"4X QDR", WIDTH_4X, SPEED_QDR, IBV_RATE_40_GBPS},
    {"1X HDR", WIDTH_1X, SPEED_HDR, IBV_RATE_50_GBPS},
    {"4X FDR", WIDTH_4X, SPEED_FDR, IBV_RATE_56_GBPS},
    {"4X EDR", WIDTH_4X, SPEED_EDR, IBV_RATE_100_GBPS},
    {"4X HDR", WIDTH_4X, SPEED_HDR, IBV_RATE_200_GBPS},
    {"4X NDR", WIDTH_4X, SPEED_NDR, IBV_RATE_400_GBPS},
    {"8X NDR", WIDTH_8X, SPEED_NDR, RATE_800_GBPS},
};

uint64_t rate_bits(uint8_t rate)
{
    static const uint16_t gigabits[] = {0,   0,   0,  10,  30,  5,   20, 40, 60,  80,  120, 14,  56,
                                        112, 168, 25, 100, 200, 300, 28, 50, 400, 600, 800, 1200};
    if (rate == IBV_RATE_2_5_GBPS)
        return 5 * GIGABIT / 2;
    return rate < ARRAY_SIZE(gigabits) ? gigabits[rate] * GIGABIT : 0;
}

uint64_t link_speed_in_units(const struct link_speed *speed)
{
    return rate_bits(speed->rate) / (GIGABIT / 10);
}

const struct link_speed *link_speed_of(const struct settings *settings)
{
    uint64_t wanted = settings->rate ? settings->rate : 100 * GIGABIT;
    size_t i = 0;
    while (i + 1 < ARRAY_SIZE(speeds) && rate_bits(speeds[i].rate) < wanted)
        i++;
    return &speeds[i];
}
