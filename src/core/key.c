#include "core/key.h"

#include <inttypes.h>
#include <unistd.h>

#include "base/random.h"
#include "core/strict/strict.h"
#include "core/transport.h"

/* Newton's iteration: each round doubles the correct low bits, from three. */
static uint32_t inverse_of_odd(uint32_t value)
{
    uint32_t inverse = value;
    for (int round = 0; round < 4; round++)
        inverse *= 2 - value * inverse;
    return inverse;
}

void key_cipher_init(struct key_cipher *cipher, uint64_t entropy, uint32_t key_bits)
{
    cipher->last = (1U << (key_bits - 8)) - 1;
    cipher->mask = (uint32_t)random_next(&entropy) & cipher->last;
    for (int i = 0; i < 2; i++) {
        cipher->factors[i] = (uint32_t)random_next(&entropy) | 1;
        cipher->inverses[i] = inverse_of_odd(cipher->factors[i]);
    }
}

static uint32_t encipher(const struct key_cipher *cipher, uint32_t index)
{
    uint32_t mixed = ((index ^ cipher->mask) * cipher->factors[0]) & cipher->last;
    return (((mixed ^ (mixed >> 12)) * cipher->factors[1]) & cipher->last) << 8;
}

int key_add(struct hca *hca, struct key *key)
{
    int index = table_add(&hca->keys, key, hca->cipher.last);
    if (index < 0)
        return index;
    /* Never 0, and never the tag that the place had last. */
    uint32_t tags = hca->strict ? KEY_TAG_MASK >> 1 : KEY_TAG_MASK;
    uint32_t last_tag = table_epitaph(&hca->keys, (uint32_t)index) & tags;
    uint32_t tag = 1 + (last_tag + random_below(&hca->random, tags - 1)) % tags;
    key->index = (uint32_t)index;
    key->lkey = key->rkey = encipher(&hca->cipher, key->index) | tag;
    /* --strict spends the top bit of the tag on telling the two apart. */
    key->rkey |= KEY_TAG_MASK & ~tags;
    return 0;
}

void key_revoke(struct hca *hca, const struct key *key)
{
    if (key->mr && hca->ops->revoke)
        hca->ops->revoke(hca, key->rkey);
}

void key_remove(struct hca *hca, struct key *key)
{
    key_revoke(hca, key);
    table_remove(&hca->keys, key->index, key->rkey);
}

static const char *access_name(uint32_t access)
{
    switch (access) {
    case IBV_ACCESS_LOCAL_WRITE:
        return "IBV_ACCESS_LOCAL_WRITE";
    case IBV_ACCESS_REMOTE_WRITE:
        return "IBV_ACCESS_REMOTE_WRITE";
    case IBV_ACCESS_REMOTE_READ:
        return "IBV_ACCESS_REMOTE_READ";
    case IBV_ACCESS_REMOTE_ATOMIC:
        return "IBV_ACCESS_REMOTE_ATOMIC";
    default:
        return "IBV_ACCESS_MW_BIND";
    }
}

static enum flaw diagnose_identity(const struct hca *hca, const struct key *key,
                                   const struct key_use *use, const char *role)
{
    uint32_t epitaph = table_epitaph(&hca->keys, key_index(hca, use->key));
    uint32_t current = !key ? 0 : use->qp ? key->rkey : key->lkey;
    if (hca->strict && !use->qp)
        strict_check_lkey(hca, use->key);
    if (key && !key->mw && current != use->key && (key->lkey == use->key || key->rkey == use->key))
        cause_set("%#x is the %s of a region of pid %d, and its %s, %#x, is needed here", use->key,
                  use->qp ? "lkey" : "rkey", getpid(), role, current);
    else if (current != use->key && epitaph && epitaph >> 8 == use->key >> 8)
        cause_set("%s %#x was deregistered by pid %d", role, use->key, getpid());
    else if (!key)
        cause_set("pid %d has registered no %s %#x", getpid(), role, use->key);
    else if (key->mw && !use->qp)
        cause_set("%#x is a memory window's rkey, which cannot serve as an lkey", use->key);
    else if (current != use->key)
        cause_set("%s %#x is not valid in pid %d, where that %s has %s %#x", role, use->key,
                  getpid(), key->mw ? "window" : "region", role, current);
    else if (!key->mr)
        cause_set("%s %#x of pid %d is not bound, or has been invalidated", role, use->key,
                  getpid());
    else
        return FLAW_NONE;
    return FLAW_KEY;
}

enum flaw key_diagnose(const struct hca *hca, const struct key_use *use)
{
    const struct key *key = key_find(hca, use->key);
    const char *role = use->qp ? "rkey" : "lkey";
    if (diagnose_identity(hca, key, use, role) != FLAW_NONE || !key)
        return FLAW_KEY;
    if (key->pd != use->pd) {
        cause_set("%s %#x of pid %d is in another protection domain than the queue that uses it",
                  role, use->key, getpid());
        return FLAW_DOMAIN;
    }
    if (use->qp && key->qp && key->qp != use->qp) {
        cause_set("the window with rkey %#x is bound to QP %#x, not to QP %#x", use->key,
                  key->qp->number, use->qp->number);
        return FLAW_DOMAIN;
    }
    if ((key->access & use->access) != use->access) {
        cause_set("pid %d registered %s %#x without %s", getpid(), role, use->key,
                  access_name(use->access));
        return FLAW_RIGHTS;
    }
    int64_t first = (int64_t)(use->address - key->iova);
    cause_set("bytes %" PRId64 "..%" PRId64 " lie outside %s %#x, which pid %d registered for "
              "%" PRIu64 " bytes at %#" PRIx64,
              first, (int64_t)((uint64_t)first + use->length - 1), role, use->key, getpid(),
              key->length, key->iova);
    return FLAW_BOUNDS;
}
