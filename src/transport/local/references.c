/* Payloads that the receiver copies from the sender's memory, in one system call. A copy counts
 * only if the sender has not withdrawn it by the time it ends, so the sender never waits. */
#include <errno.h>
#include <stdlib.h>
#include <sys/uio.h>
#include <unistd.h>

#include "base/digest.h"
#include "transport/local/state.h"

#define BOUNCE_SIZE (64U * 1024)
/* From this size on, a second core pays for the talk. */
#define SHORTEST_SHARED (128U * 1024)

/* The payload that this thread is handling. */
static THREAD_LOCAL struct {
    struct inbound_ring *inbound;
    uint32_t room;
} current;

uint32_t references_size(const struct buffer *payload)
{
    return (uint32_t)(sizeof(struct reference) + payload->count * sizeof(struct piece));
}

/* The peer can overwrite a reference, and then ask us to copy from where it points (assist.c). So
 * we keep, out of its reach, a digest of each that is large enough for that. */
static uint64_t seal_of(const struct outbound *outbound, uint64_t position,
                        const struct buffer *payload)
{
    uint64_t words[2 + 2 * MAX_SGE] = {outbound->local->secret, position};
    for (size_t i = 0; i < payload->count; i++) {
        words[2 + 2 * i] = (uintptr_t)payload->segments[i].bytes;
        words[3 + 2 * i] = payload->segments[i].length;
    }
    return digest_of(words, (2 + 2 * payload->count) * sizeof(*words));
}

/* Without memory for the seal, the receiver copies all of it. */
static void seal(struct outbound *outbound, const struct reference *reference,
                 const struct buffer *payload)
{
    const struct ring *ring = &outbound->ring;
    uint64_t position =
        ring->position + ((const uint8_t *)reference - (uint8_t *)ring_at(ring, ring->position));
    if (!outbound->seals)
        outbound->seals = calloc(RING_SIZE / CACHE_LINE, sizeof(*outbound->seals));
    if (outbound->seals)
        outbound->seals[position % RING_SIZE / CACHE_LINE] = seal_of(outbound, position, payload);
}

void references_write(struct outbound *outbound, struct reference *reference,
                      const struct buffer *payload)
{
    if (payload->length >= SHORTEST_SHARED)
        seal(outbound, reference, payload);
    atomic_store_explicit(&reference->withdrawn, 0, memory_order_relaxed);
    reference->count = payload->count;
    for (uint32_t i = 0; i < payload->count; i++) {
        const struct segment *segment = &payload->segments[i];
        reference->pieces[i] =
            (struct piece){(uintptr_t)segment->bytes, segment->length, segment->key};
    }
}

/* Each copy starts with the sender's token, which shows that the pid is still the same program. */
static int copy_from(const struct inbound_ring *inbound, const struct buffer *destination,
                     const struct buffer *source)
{
    uint64_t token = 0;
    struct iovec here[MAX_SGE + 2] = {{&token, sizeof(token)}};
    struct iovec there[MAX_SGE + 2] = {{(void *)inbound->token_address, sizeof(token)}};
    uint32_t here_count = 1 + buffer_to_iovecs(destination, here + 1, true);
    uint32_t there_count = 1 + buffer_to_iovecs(source, there + 1, false);
    ssize_t copied = process_vm_readv(inbound->pid, here, here_count, there, there_count, 0);
    if (copied < 0 && errno != EFAULT)
        return -errno;
    return copied == (ssize_t)(sizeof(token) + source->length) && token == inbound->token ? 0
                                                                                          : -EFAULT;
}

bool references_probe(const struct inbound_ring *inbound)
{
    struct buffer nothing;
    buffer_from_memory(&nothing, NULL, 0);
    return inbound->pid > 0 && copy_from(inbound, &nothing, &nothing) == 0;
}

/* The addresses in a reference with `room` bytes, as a buffer that only the kernel may be given. */
static bool read_pieces(const volatile struct reference *reference, uint32_t room,
                        struct buffer *source)
{
    uint64_t length = 0;
    source->count = reference->count;
    if (source->count > MAX_SGE || references_size(source) > room)
        return false;
    for (uint32_t i = 0; i < source->count; i++) {
        source->segments[i] = (struct segment){.bytes = (uint8_t *)reference->pieces[i].address,
                                               .length = reference->pieces[i].length};
        length += source->segments[i].length;
    }
    source->length = (uint32_t)length;
    return length <= UINT32_MAX;
}

bool references_recover(struct outbound *outbound, uint32_t offset, struct buffer *source)
{
    struct ring *ring = &outbound->ring;
    if (!outbound->seals || offset % sizeof(uint64_t) != 0 ||
        offset > RING_SIZE - sizeof(struct reference))
        return false;
    uint64_t position = ring->position - (ring->position - offset) % RING_SIZE;
    return position >= max_u64(ring_tail(ring), outbound->withdrawn_at) &&
           read_pieces((struct reference *)&ring->memory->bytes[offset], RING_SIZE - offset,
                       source) &&
           outbound->seals[offset / CACHE_LINE] == seal_of(outbound, position, source);
}

static bool copy_part(const struct inbound_ring *inbound, const struct buffer *destination,
                      const struct buffer *source, uint32_t offset, uint32_t end)
{
    struct buffer here, there;
    buffer_slice(&here, destination, offset, end - offset);
    buffer_slice(&there, source, offset, end - offset);
    return copy_from(inbound, &here, &there) == 0;
}

/* A half is offered and a half kept. The last line waits for both, so that it still lands last. */
static bool copy_with_help(struct inbound_ring *inbound, const struct reference *reference,
                           const struct buffer *destination, const struct buffer *source)
{
    uint32_t length = source->length, half = (uint32_t)align_up(length / 2, CACHE_LINE);
    struct offer_record *offer =
        length >= SHORTEST_SHARED ? assist_offer(inbound, reference, destination, half) : NULL;
    if (!offer)
        return copy_from(inbound, destination, source) == 0;
    bool copied = copy_part(inbound, destination, source, half, length - CACHE_LINE);
    bool helped = assist_settle(inbound, offer);
    return copied && (helped || copy_part(inbound, destination, source, 0, half)) &&
           copy_part(inbound, destination, source, length - CACHE_LINE, length);
}

static enum placement give_up(struct inbound_ring *inbound, int error)
{
    if (error == -EFAULT) {
        cause_set("pid %d has unmapped the memory that it was sending", inbound->pid);
    } else {
        /* A process whose first thread has ended gives ESRCH, as one that has exited does. */
        cause_set("the memory of pid %d cannot be read any more", inbound->pid);
        atomic_store(&inbound->ring.memory->can_pull, 0);
    }
    return PLACEMENT_WITHDRAWN;
}

static enum placement pull_piece(struct inbound_ring *inbound, const struct buffer *destination,
                                 const struct buffer *source, uint32_t offset, uint8_t *bounce)
{
    uint32_t length = min_u32(source->length - offset, BOUNCE_SIZE);
    struct buffer here, part;
    buffer_from_memory(&here, bounce, length);
    buffer_slice(&part, source, offset, length);
    int error = copy_from(inbound, &here, &part);
    if (error)
        return give_up(inbound, error);
    buffer_slice(&part, destination, offset, length);
    if ((buffer_is_direct(&part) && !buffer_is_mapped(&part)) || !buffer_write(&part, bounce))
        return PLACEMENT_FAULT;
    return PLACEMENT_DONE;
}

/* For a destination that is not plain memory, and to find out which side of a copy faulted. */
static OUT_OF_LINE enum placement pull_by_way_of_bounce(struct inbound_ring *inbound,
                                                        const struct buffer *destination,
                                                        const struct buffer *source)
{
    uint8_t *bounce = malloc(BOUNCE_SIZE);
    if (!bounce) {
        cause_set("pid %d has no memory to copy a large message", getpid());
        return PLACEMENT_WITHDRAWN;
    }
    enum placement placement = PLACEMENT_DONE;
    for (uint32_t offset = 0; offset < source->length && placement == PLACEMENT_DONE;
         offset += BOUNCE_SIZE)
        placement = pull_piece(inbound, destination, source, offset, bounce);
    free(bounce);
    return placement;
}

static bool is_withdrawn(const struct payload *payload)
{
    struct reference *reference = (struct reference *)payload->data;
    if (!atomic_load(&reference->withdrawn))
        return false;
    cause_set("pid %d took its memory back in the middle of the transfer", current.inbound->pid);
    return true;
}

static enum placement pull(const struct payload *payload, const struct buffer *destination)
{
    struct inbound_ring *inbound = current.inbound;
    struct buffer source;
    if (is_withdrawn(payload))
        return PLACEMENT_WITHDRAWN;
    if (!read_pieces(payload->data, current.room, &source) || source.length != payload->length ||
        inbound->pid <= 0)
        return give_up(inbound, -EFAULT);
    atomic_store_explicit(&inbound->ring.memory->copying, 1, memory_order_relaxed);
    enum placement placement = buffer_is_direct(destination) &&
                                       copy_with_help(inbound, payload->data, destination, &source)
                                   ? PLACEMENT_DONE
                                   : pull_by_way_of_bounce(inbound, destination, &source);
    atomic_store_explicit(&inbound->ring.memory->copying, 0, memory_order_relaxed);
    /* Pairs with the store in withdraw: the copy ended before the flag is read. */
    full_fence();
    return placement == PLACEMENT_DONE && is_withdrawn(payload) ? PLACEMENT_WITHDRAWN : placement;
}

void references_attach(struct inbound_ring *inbound, struct payload *payload, uint32_t room)
{
    current.inbound = inbound;
    current.room = room;
    payload->pull = pull;
}

static bool uses_key(const struct reference *reference, uint32_t room, uint32_t key)
{
    uint32_t count =
        min_u32(reference->count, (uint32_t)((room - sizeof(*reference)) / sizeof(struct piece)));
    for (uint32_t i = 0; i < count; i++)
        if ((reference->pieces[i].key ^ key) <= KEY_TAG_MASK)
            return true;
    return false;
}

static void withdraw(struct outbound *outbound, bool by_key, uint32_t number)
{
    struct ring *ring = &outbound->ring;
    if (ring->known_tail >= outbound->references_end)
        return;
    outbound->withdrawn_at = ring->position;
    for (uint64_t position = ring_tail(ring); position < outbound->references_end;) {
        struct packet_record *packet = (struct packet_record *)ring_at(ring, position);
        uint32_t size = ring_record_size(&packet->record, position);
        uint8_t flags = packet->record.flags;
        uint32_t offset = record_payload_offset(flags);
        if (size == 0)
            return;
        position += size;
        if (packet->record.kind != RECORD_PACKET || !(flags & RECORD_REFERENCE) ||
            offset + sizeof(struct reference) > size)
            continue;
        struct reference *reference = (struct reference *)((uint8_t *)packet + offset);
        bool request = operation_is_request(packet->operation);
        if (by_key ? !uses_key(reference, size - offset, number)
                   : packet->source_qp != number || !request)
            continue;
        atomic_store(&reference->withdrawn, 1);
        if (by_key && request)
            ib_excuse_loss(outbound->local->ib, packet->source_qp);
    }
}

void references_withdraw_key(struct outbound *outbound, uint32_t key)
{
    withdraw(outbound, true, key);
}

void references_withdraw_qp(struct outbound *outbound, uint32_t qp_number)
{
    withdraw(outbound, false, qp_number);
}
