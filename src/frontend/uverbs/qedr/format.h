/* The entries of a qedr adapter's rings, as pure functions of their bytes. Work requests are made
 * of elements of 16 bytes, and every number is little-endian. */
#pragma once

#include "core/cq.h"
#include "frontend/uverbs/work.h"

#define QEDR_ELEMENT    16U
#define QEDR_MAX_SGE    4U
#define QEDR_MAX_INLINE 256U

/* The most elements of a send, of a QP's receive and of an SRQ's. */
#define QEDR_SEND_ELEMENTS    (2 + QEDR_MAX_INLINE / QEDR_ELEMENT)
#define QEDR_RECEIVE_ELEMENTS QEDR_MAX_SGE
#define QEDR_SHARED_ELEMENTS  (1 + QEDR_MAX_SGE)

enum qedr_opcode {
    QEDR_SEND,
    QEDR_SEND_WITH_IMMEDIATE,
    QEDR_SEND_WITH_INVALIDATE,
    QEDR_WRITE,
    QEDR_WRITE_WITH_IMMEDIATE,
    QEDR_READ,
    QEDR_COMPARE_SWAP,
    QEDR_FETCH_ADD,
    QEDR_OPCODES /* Those that follow are for the kernel's own QPs. */
};

enum qedr_send_flags {
    QEDR_SIGNALED = 1 << 0,
    QEDR_FENCE = 1 << 1,
    QEDR_SOLICITED = 1 << 3,
    QEDR_INLINE = 1 << 4,
};

/* The first two elements of a send. An atomic's operands come next, and then the data. */
struct qedr_send {
    uint32_t immediate; /* Or the key to invalidate. */
    uint32_t length;
    uint32_t srq_number;
    uint8_t opcode, flags;
    uint8_t elements, previous_elements;
    uint64_t remote_address;
    uint32_t rkey, reserved;
};

struct qedr_operands {
    uint64_t compare, swap_or_add;
};

struct qedr_gather {
    uint32_t length;
    uint32_t address_low, address_high;
    uint32_t lkey;
};

/* In a QP's own ring, the first of a receive has their count above the bits of its key. */
struct qedr_scatter {
    uint64_t address;
    uint32_t length, lkey;
};
#define QEDR_COUNT_SHIFT 26

/* What precedes the list of a receive in an SRQ. */
struct qedr_shared_receive {
    uint64_t wr_id;
    uint8_t count, reserved[7];
};

enum qedr_completion_type {
    QEDR_OF_SEND,
    QEDR_OF_RECEIVE,
    QEDR_OF_SRQ,
    QEDR_OF_XRC_SRQ,
};

enum qedr_completion_flags {
    QEDR_TOGGLE = 1 << 0,
    QEDR_TYPE_SHIFT = 1,
    QEDR_TYPE_MASK = 3 << QEDR_TYPE_SHIFT,
    QEDR_INVALIDATED = 1 << 3,
    QEDR_HAS_IMMEDIATE = 1 << 4,
    QEDR_BY_WRITE = 1 << 5,
};

struct qedr_completion {
    union {
        uint16_t sends_done; /* It stands for every send up to this count. */
        uint64_t wr_id;      /* Of a receive from an SRQ. */
    };
    uint64_t qp; /* The provider's own pointer to it, or an XRC target's number. */
    uint32_t immediate, length, reserved;
    union {
        uint16_t receives_done;
        uint16_t srq_number;
    };
    uint8_t flags, status;
};

_Static_assert(sizeof(struct qedr_completion) == 32, "the adapter's size");

static inline enum qedr_completion_type qedr_type_of(const struct qedr_completion *entry)
{
    return (entry->flags & QEDR_TYPE_MASK) >> QEDR_TYPE_SHIFT;
}

/* How many elements a request says that it has, from its first. Never 0. */
uint32_t qedr_send_elements(const uint8_t first[QEDR_ELEMENT]);
uint32_t qedr_receive_elements(const uint8_t first[QEDR_ELEMENT], bool shared);

/* These decode a request of that many elements, and read nothing but the first if they are too
 * many. They fail with -EINVAL and a cause. Only a receive in an SRQ has a wr_id, so the others get
 * `index`, their place among all that their ring has had. */
int qedr_parse_send(const uint8_t *bytes, uint32_t elements, uint32_t index,
                    struct send_work *work);
int qedr_parse_receive(const uint8_t *bytes, uint32_t elements, uint32_t index,
                       struct receive_work *work);
int qedr_parse_shared_receive(const uint8_t *bytes, uint32_t elements, struct receive_work *work);

/* Leaves the toggle bit clear. */
void qedr_format_completion(struct qedr_completion *entry, const struct cqe *cqe,
                            enum qedr_completion_type type, uint64_t qp);
