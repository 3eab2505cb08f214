/* An entry of a completion ring is new if its owner bit is the parity of the laps made so far. */
#include <errno.h>

#include "frontend/uverbs/events.h"
#include "frontend/uverbs/mlx4/mlx4.h"

/* The program's two records, and the positions in them. */
enum {
    RECORD_CONSUMED,
    RECORD_ARM,
    RECORDS
};
#define POSITION_MASK 0xffffffU

static struct mlx4_cq *mlx4_cq_of(struct uverbs_cq *cq)
{
    return container_of(cq, struct mlx4_cq, base);
}

/* An entry ends with the word that has its owner bit. */
#define LAST_WORD (sizeof(struct mlx4_cqe) - sizeof(uint32_t))

static size_t fields_at(const struct work_ring *ring, uint32_t position)
{
    return ring_offset(ring, position) + ring->stride - sizeof(struct mlx4_cqe);
}

/* Pairs with the barrier that follows the provider's check of the owner bit. */
static void hand_over(const struct work_ring *ring, uint32_t position, struct mlx4_cqe entry,
                      uint8_t owner)
{
    uint32_t word;
    entry.owner_sr_opcode |= owner;
    memcpy(&word, (const uint8_t *)&entry + LAST_WORD, sizeof(word));
    area_store(&ring->entries, fields_at(ring, position) + LAST_WORD, word);
}

static uint8_t owner_bit(const struct work_ring *ring, uint32_t position)
{
    return position & ring->count ? MLX4_CQE_OWNER_MASK : 0;
}

static uint32_t entries_since(const struct work_ring *ring, uint32_t position)
{
    return (ring->position - position) & POSITION_MASK;
}

static uint32_t entries_unread(struct mlx4_cq *cq)
{
    uint32_t consumed = mlx4_read_record(&cq->base.ring, RECORD_CONSUMED);
    cq->resizing = cq->resizing && consumed == cq->resized_from;
    return entries_since(&cq->base.ring, consumed + cq->resizing);
}

static void append(struct work_ring *ring, const struct mlx4_cqe *entry)
{
    area_write(&ring->entries, fields_at(ring, ring->position), entry, LAST_WORD);
    hand_over(ring, ring->position, *entry, owner_bit(ring, ring->position));
    ring->position++;
}

/* Makes an empty ring, which the program will read from position `first` on. */
static int ring_make(struct work_ring *ring, struct uverbs_object *owner, uint32_t capacity,
                     uint64_t entries, uint64_t record, size_t record_size, uint32_t first)
{
    int error = ring_map(owner, ring, entries, power_of_two(capacity + 1),
                         mlx4_completion_size(owner->file), record, record_size);
    for (uint32_t i = 0; !error && i < ring->count; i++)
        hand_over(ring, first + i, (struct mlx4_cqe){0}, owner_bit(ring, ~(first + i)));
    return error;
}

int mlx4_map_cq(struct uverbs_cq *cq, uint32_t *capacity, const struct driver_data *data)
{
    struct mlx4_ib_create_cq request;
    int error = driver_request(data, &request, sizeof(request));
    if (!error)
        error = ring_make(&cq->ring, &cq->object, *capacity, request.buf_addr, request.db_addr,
                          RECORDS * sizeof(uint32_t), 0);
    *capacity = cq->ring.count - 1;
    return error;
}

/* The old ring keeps a slot for the entry that marks its end. The provider moves the entries before
 * that one to the new ring, each a position further on. */
int mlx4_resize_cq(struct uverbs_cq *base, uint32_t *capacity, const struct driver_data *data)
{
    struct mlx4_cq *cq = mlx4_cq_of(base);
    struct mlx4_ib_resize_cq request;
    int error = driver_request(data, &request, sizeof(request));
    if (error)
        return error;
    uint32_t unread = entries_unread(cq);
    if (unread >= power_of_two(*capacity + 1))
        return refuse(EINVAL, "the CQ has %u entries, which do not fit in %u", unread, *capacity);

    struct work_ring ring;
    uint32_t consumed = base->ring.position - unread;
    error = ring_make(&ring, &base->object, *capacity, request.buf_addr, 0, 0, consumed + 1);
    if (error)
        return error;
    append(&base->ring, &(struct mlx4_cqe){.owner_sr_opcode = MLX4_CQE_OPCODE_RESIZE});
    ring.position = base->ring.position;
    ring.record = base->ring.record;
    handle_drop_pin(&base->object, base->ring.entries.pin);
    base->ring = ring;
    cq->resizing = true;
    cq->resized_from = consumed & POSITION_MASK;
    *capacity = ring.count - 1;
    return 0;
}

bool mlx4_complete(struct uverbs_cq *base, const struct cqe *cqe)
{
    struct mlx4_cq *cq = mlx4_cq_of(base);
    if (entries_unread(cq) >= base->ring.count - 1)
        return false;
    struct mlx4_cqe entry;
    mlx4_format_completion(&entry, cqe, mlx4_is_ethernet(base->object.file),
                           core_cq(base)->attr.timestamps);
    append(&base->ring, &entry);
    return true;
}

uint32_t mlx4_unread(struct uverbs_cq *cq)
{
    return entries_unread(mlx4_cq_of(cq));
}

/* The record says how far the program had read when it asked. An entry beyond that may have come
 * before the scan that found the request, and is owed its event now. */
bool mlx4_take_arm(struct uverbs_cq *base)
{
    struct mlx4_cq *cq = mlx4_cq_of(base);
    const struct work_ring *ring = &base->ring;
    uint32_t arm = mlx4_read_record(ring, RECORD_ARM);
    if (arm == cq->arm || !(arm & (MLX4_CQ_DB_REQ_NOT | MLX4_CQ_DB_REQ_NOT_SOL)))
        return false;
    cq->arm = arm;
    cq_arm_sink(core_cq(base), arm & MLX4_CQ_DB_REQ_NOT ? CQ_ANY : CQ_SOLICITED,
                entries_since(ring, arm));
    return true;
}

void mlx4_skip_arm(struct uverbs_cq *cq)
{
    mlx4_cq_of(cq)->arm = mlx4_read_record(&cq->ring, RECORD_ARM);
}
