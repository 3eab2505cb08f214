/* Indirect regions: keys that a work request points at pieces of other regions, in a list or in a
 * repeated pattern. The pieces are named by lkey, and checked each time that they are used. */
#pragma once

#include "core/mr.h"

/* No request can carry more. */
#define MAX_KEY_PIECES 64

struct key_piece {
    uint64_t address;
    uint32_t lkey, length;
    uint32_t stride; /* How much further on it lies with each repeat. */
};

struct key_layout {
    uint32_t repeats, count;
    struct key_piece pieces[MAX_KEY_PIECES];
};

/* What a request changes. It is made of keys, since the objects may be gone when it runs. */
struct key_change {
    uint32_t key;
    uint32_t access, access_mask; /* enum ibv_access_flags */
    uint8_t tag;
    bool sets_tag, sets_iova, sets_length;
    bool needs_free; /* It fails unless the key is new, or has been invalidated. */
    uint64_t iova, length;
    struct key_layout layout; /* With a count of 0 the old one stays. */
};

struct indirection {
    uint32_t capacity; /* In pieces. */
    bool peers_invalidate;
    uint64_t period; /* The bytes of one repeat. */
    struct key_layout layout;
};

/* Where some bytes of an indirect region are. */
struct place {
    struct mr *mr;
    uint64_t offset;
    uint32_t length;
};

static inline uint32_t key_change_size(const struct key_change *change)
{
    return (uint32_t)(offsetof(struct key_change, layout.pieces) +
                      change->layout.count * sizeof(struct key_piece));
}

enum {
    INDIRECT_PEERS_INVALIDATE = 1 << 0,
    INDIRECT_INTERNAL = 1 << 1, /* See object_create_internal. */
};

/* Its keys have the tag 0, and permit nothing yet. mr_deregister ends it. */
int indirect_create(struct pd *pd, uint32_t capacity, uint32_t flags, struct mr **mr);

/* These run work requests, and give a cause on failure. */
bool indirect_change(const struct pd *pd, const struct key_change *change);
enum flaw indirect_invalidate(struct mr *mr, bool by_peer);

/* Follows `place` down to a region with memory, and shortens it to what lies together there. */
bool indirect_resolve(struct place *place, bool writes);

/* The region that has this entry, whether or not it permits anything now. */
static inline struct mr *key_region(struct key *key)
{
    return key->mw ? NULL : container_of(key, struct mr, key);
}
