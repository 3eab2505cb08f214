#include "protocol/management/pma.h"

#include "core/subnet.h"
#include "wire/bytes.h"

#define DATA_OFFSET 64

enum {
    PORT_COUNTERS = 0x12,
    PORT_COUNTERS_EXTENDED = 0x1d
};
enum {
    PORT_SELECT = 1,
    COUNTER_SELECT = 2,
    FIRST_COUNTER = 4
};

#define CAPABILITY_EXTENDED_WIDTH 0x200

/* A counter's place in an attribute, and the bit of CounterSelect that resets it. */
struct slot {
    uint8_t offset, size, select_bit;
    uint8_t counter;
    uint8_t less; /* A counter to subtract from it, or COUNTER_COUNT. */
};

#define WHOLE(counter) counter, COUNTER_COUNT

/* Each ends with a size of 0. Errors of a physical link do not occur, and read as 0. */
static const struct slot basic[] = {
    {8, 2, 3, WHOLE(COUNTER_RECEIVE_ERRORS)},     {14, 2, 6, WHOLE(COUNTER_SEND_DISCARDS)},
    {17, 1, 8, WHOLE(COUNTER_BAD_PKEY)},          {24, 4, 12, WHOLE(COUNTER_SENT_BYTES)},
    {28, 4, 13, WHOLE(COUNTER_RECEIVED_BYTES)},   {32, 4, 14, WHOLE(COUNTER_SENT_PACKETS)},
    {36, 4, 15, WHOLE(COUNTER_RECEIVED_PACKETS)}, {0},
};

static const struct slot extended[] = {
    {8, 8, 0, WHOLE(COUNTER_SENT_BYTES)},
    {16, 8, 1, WHOLE(COUNTER_RECEIVED_BYTES)},
    {24, 8, 2, WHOLE(COUNTER_SENT_PACKETS)},
    {32, 8, 3, WHOLE(COUNTER_RECEIVED_PACKETS)},
    {40, 8, 4, COUNTER_SENT_PACKETS, COUNTER_MULTICAST_SENT},
    {48, 8, 5, COUNTER_RECEIVED_PACKETS, COUNTER_MULTICAST_RECEIVED},
    {56, 8, 6, WHOLE(COUNTER_MULTICAST_SENT)},
    {64, 8, 7, WHOLE(COUNTER_MULTICAST_RECEIVED)},
    {0},
};

/* The counter at the other end of the link, or COUNTER_COUNT for an error, which is not shared. */
static uint8_t opposite(uint8_t counter)
{
    static const uint8_t pairs[][2] = {{COUNTER_SENT_BYTES, COUNTER_RECEIVED_BYTES},
                                       {COUNTER_SENT_PACKETS, COUNTER_RECEIVED_PACKETS},
                                       {COUNTER_MULTICAST_SENT, COUNTER_MULTICAST_RECEIVED}};
    for (size_t i = 0; i < ARRAY_SIZE(pairs); i++)
        if (counter == pairs[i][0] || counter == pairs[i][1])
            return pairs[i][counter == pairs[i][0]];
    return COUNTER_COUNT;
}

/* A counter stops at its largest value. */
static void write_slot(const struct slot *slot, const struct counters *counters, uint8_t *data)
{
    uint64_t value = counters->values[slot->counter];
    if (slot->less != COUNTER_COUNT)
        value -= min_u64(value, counters->values[slot->less]);
    value = counter_in_units(slot->counter, value);
    uint8_t bytes[8];
    put_be64(bytes, min_u64(value, UINT64_MAX >> (64 - 8 * slot->size)));
    memcpy(data + slot->offset, bytes + sizeof(bytes) - slot->size, slot->size);
}

static void serve_counters(struct port *port, bool from_switch, const struct slot *slots, bool set,
                           uint8_t *data, struct counters counters)
{
    uint16_t chosen = set ? get_be16(data + COUNTER_SELECT) : 0;
    memset(data + FIRST_COUNTER, 0, MAD_SIZE - DATA_OFFSET - FIRST_COUNTER);
    for (; slots->size; slots++) {
        struct slot slot = *slots;
        if (from_switch) {
            slot.counter = opposite(slot.counter);
            slot.less = opposite(slot.less);
        }
        if (slot.counter == COUNTER_COUNT)
            continue;
        if (chosen >> slot.select_bit & 1) {
            port_clear_counter(port, slot.counter);
            counters.values[slot.counter] = 0;
        }
        write_slot(&slot, &counters, data);
    }
}

static const struct slot *slots_of(const struct mad_header *header)
{
    return header->attribute == PORT_COUNTERS            ? basic
           : header->attribute == PORT_COUNTERS_EXTENDED ? extended
                                                         : NULL;
}

struct port *pma_subject(struct port *arrival, const struct mad_header *header,
                         const uint8_t mad[MAD_SIZE])
{
    uint8_t number = mad[DATA_OFFSET + PORT_SELECT];
    if (!slots_of(header))
        return NULL;
    const struct device *device = arrival->device;
    if (number == 0)
        return arrival;
    if (!device->switch_size)
        return device_port(device, number);
    return number <= device->switch_size ? subnet_port(device->hca, number - 1U) : NULL;
}

uint16_t pma_serve(struct port *arrival, const struct mad_header *header, uint8_t mad[MAD_SIZE],
                   const struct counters *totals)
{
    bool set = header->method == UMAD_METHOD_SET;
    struct port *port = pma_subject(arrival, header, mad);
    if (header->class_version != 1)
        return UMAD_STATUS_BAD_VERSION;
    if (port)
        serve_counters(port, arrival->device->switch_size, slots_of(header), set, mad + DATA_OFFSET,
                       *totals);
    else if (header->attribute == UMAD_ATTR_CLASS_PORT_INFO && !set)
        mad_class_port_info(mad + DATA_OFFSET, 1, CAPABILITY_EXTENDED_WIDTH);
    else
        return slots_of(header) ? UMAD_STATUS_INVALID_ATTR_VALUE : UMAD_STATUS_ATTR_NOT_SUPPORTED;
    return 0;
}
