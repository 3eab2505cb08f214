/* What the work requests and completions of mlx4 and mlx5 have in common. A request is a run of
 * segments, with fields in network order. */
#pragma once

#include "frontend/uverbs/work.h"

/* Segments are padded to units of this many bytes, and a request gives its size in them. */
#define SEGMENT_UNIT 16U

/* In the first word of a data segment: its bytes follow, in place of a key and an address. */
#define SEGMENT_INLINE (1U << 31)

/* Reads through one request. */
struct cursor {
    const uint8_t *bytes;
    uint32_t offset, length;
};

/* These fail with -EINVAL and a cause if the request ends too soon. */
int segment_take(struct cursor *cursor, void *segment, uint32_t size, const char *name);

/* Takes the remote address and the operands, if the opcode in `wr` has them. */
int segment_take_remote(struct cursor *cursor, struct ibv_send_wr *wr);

/* Appends the data segment at the cursor, which is no inline one, to the request's list. */
int segment_take_pointer(struct cursor *cursor, struct send_work *work);

/* Decodes a scatter list with room for `limit` entries, at most MAX_SGE. */
void segments_parse_receive(const uint8_t *bytes, uint32_t limit, struct receive_work *work);

/* How a completion entry gives a status other than success. */
uint8_t syndrome_of(enum ibv_wc_status status);

/* The rings hold no wr_id, so the core carries what the completion needs in its place: the entry's
 * index, and above it a send's opcode, or what names an XRC receive's SRQ. */
static inline uint64_t work_id(uint32_t index, uint32_t detail)
{
    return (uint64_t)detail << 32 | (uint16_t)index;
}
