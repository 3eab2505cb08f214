#include "frontend/uverbs/mellanox/queues.h"

#include <errno.h>
#include <infiniband/mlx5dv.h>

#include "frontend/uverbs/mellanox/segments.h"
#include "wire/bytes.h"

/* A CQ's two records, and the positions in them. */
enum {
    RECORD_CONSUMED,
    RECORD_ARM,
    RECORDS
};
#define POSITION_MASK 0xffffffU

/* No program writes this to the arm record, and none reads that. So we leave it there, since a new
 * request can be the same as the last, or all zeros. */
#define NOT_ARMED UINT32_MAX

#define LARGEST_FIELDS 64

static struct mellanox_cq *cq_of(struct uverbs_cq *cq)
{
    return container_of(cq, struct mellanox_cq, base);
}

static uint8_t owner_bit(const struct entry_format *format, const struct work_ring *ring,
                         uint32_t position)
{
    return position & ring->count ? format->owner_bit : 0;
}

/* Writes an entry's last word. Pairs with the barrier after the provider's check of its owner. */
static void hand_over(const struct work_ring *ring, uint32_t position, const uint8_t bytes[4])
{
    uint32_t word;
    memcpy(&word, bytes, sizeof(word));
    area_store(&ring->entries, ring_offset(ring, position) + ring->stride - sizeof(word), word);
}

static void append(struct mellanox_cq *cq, const uint8_t *fields)
{
    struct work_ring *ring = &cq->base.ring;
    uint32_t size = cq->format->size;
    uint8_t last[sizeof(uint32_t)];
    memcpy(last, fields + size - sizeof(last), sizeof(last));
    last[sizeof(last) - 1] |= owner_bit(cq->format, ring, ring->position);
    area_write(&ring->entries, ring_offset(ring, ring->position) + ring->stride - size, fields,
               size - sizeof(last));
    hand_over(ring, ring->position++, last);
}

/* Gives all of a new ring to the adapter. The program will read it from position `first` on. */
static void clear(const struct entry_format *format, const struct work_ring *ring, uint32_t first)
{
    for (uint32_t i = 0; i < ring->count; i++)
        hand_over(ring, first + i,
                  (uint8_t[]){0, 0, 0, format->unused | owner_bit(format, ring, ~(first + i))});
}

static uint32_t entries_since(const struct work_ring *ring, uint32_t position)
{
    return (ring->position - position) & POSITION_MASK;
}

uint32_t mellanox_cq_unread(struct uverbs_cq *base)
{
    struct mellanox_cq *cq = cq_of(base);
    uint32_t consumed = mellanox_read_record(&base->ring, RECORD_CONSUMED);
    if (consumed != cq->consumed_at_mark)
        cq->marks = 0;
    return entries_since(&base->ring, consumed + cq->marks);
}

int mellanox_cq_map(struct uverbs_cq *cq, const struct entry_format *format, uint32_t *capacity,
                    uint64_t entries, uint32_t stride, uint64_t record)
{
    int error = ring_map(&cq->object, &cq->ring, entries, power_of_two(*capacity + 1), stride,
                         record, RECORDS * sizeof(uint32_t));
    if (error)
        return error;
    cq_of(cq)->format = format;
    clear(format, &cq->ring, 0);
    mellanox_cq_skip_arm(cq);
    *capacity = cq->ring.count - 1;
    return 0;
}

/* The old ring keeps a slot for the entry that marks its end. The provider moves the entries before
 * that one to the new ring, each a position further on. */
int mellanox_cq_resize(struct uverbs_cq *base, uint32_t *capacity, uint64_t entries)
{
    struct mellanox_cq *cq = cq_of(base);
    uint32_t unread = mellanox_cq_unread(base), count = power_of_two(*capacity + 1);
    if (unread >= count)
        return refuse(EINVAL, "the CQ has %u entries, which do not fit in %u", unread, *capacity);
    struct work_ring ring;
    int error = ring_map(&base->object, &ring, entries, count, base->ring.stride, 0, 0);
    if (error)
        return error;
    clear(cq->format, &ring, base->ring.position - unread + 1);

    uint8_t mark[LARGEST_FIELDS] = {0};
    mark[cq->format->size - 1] = cq->format->resize;
    append(cq, mark);
    cq->marks++;
    cq->consumed_at_mark = mellanox_read_record(&base->ring, RECORD_CONSUMED);

    ring.position = base->ring.position;
    ring.record = base->ring.record;
    handle_drop_pin(&base->object, base->ring.entries.pin);
    base->ring = ring;
    *capacity = ring.count - 1;
    return 0;
}

bool mellanox_cq_append(struct uverbs_cq *cq, const void *fields)
{
    if (!core_cq(cq)->attr.ignore_overrun && mellanox_cq_unread(cq) >= cq->ring.count - 1)
        return false;
    append(cq_of(cq), fields);
    return true;
}

bool mellanox_cq_take_record(struct uverbs_cq *cq, uint32_t *record)
{
    if (likely(mellanox_read_record(&cq->ring, RECORD_ARM) == NOT_ARMED))
        return false;
    *record = be32toh(area_exchange(&cq->ring.record, RECORD_ARM * sizeof(uint32_t), NOT_ARMED));
    return true;
}

/* The record says how far the program had read when it asked. An entry beyond that may have come
 * before the scan that found the request, and is owed its event now. */
void mellanox_cq_arm(struct uverbs_cq *cq, uint32_t record, enum cq_trigger trigger)
{
    cq_arm_sink(core_cq(cq), trigger, entries_since(&cq->ring, record));
}

void mellanox_cq_skip_arm(struct uverbs_cq *cq)
{
    area_store(&cq->ring.record, RECORD_ARM * sizeof(uint32_t), NOT_ARMED);
}

int mellanox_srq_map(struct uverbs_srq *srq, struct ibv_srq_attr *attr, uint64_t entries,
                     uint64_t record)
{
    /* One entry always stays on the list of free ones. */
    uint32_t count = power_of_two(attr->max_wr + 1);
    attr->max_wr = count - 1;
    return ring_map(&srq->object, &srq->ring, entries, count,
                    power_of_two((max_u32(attr->max_sge, 1) + 1) * SEGMENT_UNIT), record,
                    sizeof(uint32_t));
}

/* The record counts the receives ever posted, in 16 bits. An SRQ's are chained. */
int mellanox_take_receive(struct work_ring *ring, const struct srq *srq, uint32_t detail,
                          uint32_t skipped, struct receive_work *work)
{
    if ((uint16_t)mellanox_read_record(ring, 0) == (uint16_t)ring->position)
        return 0;
    uint32_t index = srq ? ring->link : ring->position;
    uint8_t scratch[RING_MAX_STRIDE];
    const uint8_t *entry = ring_entry(ring, index, scratch);
    ring->position++;
    work->wr.wr_id = work_id(index, detail);
    if (!srq) {
        segments_parse_receive(entry + skipped, (ring->stride - skipped) / SEGMENT_UNIT, work);
        return 1;
    }
    ring->link = get_be16(entry + offsetof(struct mlx5_wqe_srq_next_seg, next_wqe_index)) &
                 (ring->count - 1);
    segments_parse_receive(entry + sizeof(struct mlx5_wqe_srq_next_seg),
                           min_u32(srq->queue.max_sge, ring->stride / SEGMENT_UNIT - 1), work);
    return 1;
}
