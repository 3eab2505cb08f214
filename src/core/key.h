/* Memory keys: the table of what each lkey and rkey permits, and the one check against it. */
#pragma once

#include "core/pd.h"

#define KEY_TAG_MASK 0xffU

/* What a region or a window permits. */
struct key {
    uint32_t lkey, rkey; /* They differ at most in the tag. A window has no lkey. */
    uint32_t index;
    uint32_t access; /* enum ibv_access_flags */
    struct pd *pd;
    uint64_t iova, length;
    struct mr *mr;      /* NULL for a window that is not bound. */
    uint64_t mr_offset; /* Where `iova` lies in `mr`. */
    struct mw *mw;      /* NULL for a region. */
    struct qp *qp;      /* The only QP that may use a type 2 window. */
};

/* Why an operation was refused, for transports that report more than the class of an error. */
enum flaw {
    FLAW_NONE,
    FLAW_KEY,
    FLAW_DOMAIN, /* Another PD's key, or another QP's window. */
    FLAW_RIGHTS,
    FLAW_BOUNDS,
    FLAW_UNMAPPED,
    FLAW_CANNOT_INVALIDATE,
    FLAW_OPERATION,
    FLAW_ALIGNMENT,
    FLAW_LENGTH,  /* Longer than its receive, or not as long as announced. */
    FLAW_RECEIVE, /* The receive itself is bad. */
};

/* One use of a key. `access` is a single right, or 0 to read local memory. */
struct key_use {
    uint32_t key;
    uint32_t access;
    uint64_t address, length;
    const struct pd *pd;
    const struct qp *qp; /* Set for an rkey, NULL for an lkey. */
};

/* Keys then have at most `key_bits` bits, from 20 to 32. */
void key_cipher_init(struct key_cipher *cipher, uint64_t entropy, uint32_t key_bits);

/* Gives the key its numbers. */
int key_add(struct hca *hca, struct key *key);
void key_remove(struct hca *hca, struct key *key);

/* Call before a key's rights shrink. */
void key_revoke(struct hca *hca, const struct key *key);

static inline uint32_t key_index(const struct hca *hca, uint32_t number)
{
    const struct key_cipher *cipher = &hca->cipher;
    uint32_t mixed = ((number >> 8) * cipher->inverses[1]) & cipher->last;
    return (((mixed ^ (mixed >> 12)) * cipher->inverses[0]) & cipher->last) ^ cipher->mask;
}

/* The entry at a key's place, whatever its tag, or NULL. */
static inline struct key *key_find(const struct hca *hca, uint32_t number)
{
    return table_get(&hca->keys, key_index(hca, number));
}

/* Says, with a cause, what is wrong with a use that key_check refused. */
COLD enum flaw key_diagnose(const struct hca *hca, const struct key_use *use);

/* Returns the entry if it permits the use, otherwise NULL. */
static inline const struct key *key_check(const struct hca *hca, const struct key_use *use)
{
    const struct key *key = key_find(hca, use->key);
    bool permitted = key && key->mr && key->pd == use->pd &&
                     (use->qp ? key->rkey == use->key && (!key->qp || key->qp == use->qp)
                              : key->lkey == use->key && !key->mw) &&
                     (key->access & use->access) == use->access &&
                     range_contains(key->iova, key->length, use->address, use->length);
    return likely(permitted) ? key : NULL;
}
