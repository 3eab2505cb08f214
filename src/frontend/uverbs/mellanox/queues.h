/* The completion rings and the receive rings of mlx4 and mlx5, which differ only in their entries.
 * A completion is new if its owner bit is the parity of the laps made so far. */
#pragma once

#include "frontend/uverbs/driver.h"

/* An entry's fields are at its end, and their last byte has the opcode and the owner bit. */
struct entry_format {
    uint32_t size; /* Of the fields. */
    uint8_t owner_bit;
    uint8_t unused, resize; /* The last byte of an entry never written, and of the ring's last. */
};

struct mellanox_cq {
    struct uverbs_cq base;
    const struct entry_format *format;
    /* The provider steps over the entry that marks a resize, and may say so only when it polls. */
    uint32_t marks, consumed_at_mark;
};

/* These turn the capacity asked for into that of the ring. */
int mellanox_cq_map(struct uverbs_cq *cq, const struct entry_format *format, uint32_t *capacity,
                    uint64_t entries, uint32_t stride, uint64_t record);
int mellanox_cq_resize(struct uverbs_cq *cq, uint32_t *capacity, uint64_t entries);

/* `fields` lack the owner bit. False if the ring is full. */
bool mellanox_cq_append(struct uverbs_cq *cq, const void *fields);

/* Takes the arm record, if the program has written it since the last time. */
bool mellanox_cq_take_record(struct uverbs_cq *cq, uint32_t *record);

/* Acts on it. */
void mellanox_cq_arm(struct uverbs_cq *cq, uint32_t record, enum cq_trigger trigger);

/* Operations of struct driver. */
uint32_t mellanox_cq_unread(struct uverbs_cq *cq);
void mellanox_cq_skip_arm(struct uverbs_cq *cq);

/* Makes an SRQ's ring, and turns the sizes asked for into the ring's. */
int mellanox_srq_map(struct uverbs_srq *srq, struct ibv_srq_attr *attr, uint64_t entries,
                     uint64_t record);

/* The take_receive of struct driver. `detail` is for work_id(), and `skipped` bytes come before the
 * scatter list of a QP's own entry. */
int mellanox_take_receive(struct work_ring *ring, const struct srq *srq, uint32_t detail,
                          uint32_t skipped, struct receive_work *work);

static inline uint32_t mellanox_read_record(const struct work_ring *ring, size_t index)
{
    return be32toh(area_load(&ring->record, index * sizeof(uint32_t)));
}

/* Clears a word of a doorbell page, and says whether it had been written. Read the rings
 * afterwards, so that no ringing goes unanswered. */
static inline bool mellanox_take_doorbell(uint8_t *address)
{
    _Atomic uint32_t *word = (_Atomic uint32_t *)(void *)address;
    return atomic_load_explicit(word, memory_order_relaxed) && atomic_exchange(word, 0);
}
