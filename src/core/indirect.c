#include "core/indirect.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* As on a ConnectX. It also ends a key that leads to itself. */
#define MAX_DEPTH 4

static void set_tag(struct key *key, uint8_t tag)
{
    key->lkey = key->rkey = (key->lkey & ~KEY_TAG_MASK) | tag;
}

int indirect_create(struct pd *pd, uint32_t capacity, uint32_t flags, struct mr **result)
{
    struct indirection *indirection = calloc(1, sizeof(*indirection));
    if (!indirection)
        return refuse(ENOMEM, "there is no memory for a key's layout");
    int error = mr_create_empty(pd, flags & INDIRECT_INTERNAL, result);
    if (error) {
        free(indirection);
        return error;
    }
    indirection->capacity = capacity;
    indirection->peers_invalidate = flags & INDIRECT_PEERS_INVALIDATE;
    (*result)->indirection = indirection;
    (*result)->backing = MR_INDIRECT;
    set_tag(&(*result)->key, 0);
    return 0;
}

static struct mr *find_changeable(const struct pd *pd, const struct key_change *change)
{
    struct key *key = key_find(object_hca(&pd->object), change->key);
    struct mr *mr = key ? key_region(key) : NULL;
    if (!mr || !mr->indirection)
        cause_set("%#x is not an indirect key, or has been destroyed", change->key);
    else if (key->pd != pd)
        cause_set("key %#x is in another protection domain than the QP", change->key);
    else if (change->needs_free && key->mr)
        cause_set("key %#x is still valid; invalidate it first", change->key);
    else if (change->layout.count > mr->indirection->capacity)
        cause_set("key %#x was made for %u entries, not %u", change->key, mr->indirection->capacity,
                  change->layout.count);
    else
        return mr;
    return NULL;
}

bool indirect_change(const struct pd *pd, const struct key_change *change)
{
    struct mr *mr = find_changeable(pd, change);
    if (!mr)
        return false;
    struct key *key = &mr->key;
    key->mr = mr;
    key->access = (key->access & ~change->access_mask) | (change->access & change->access_mask);
    if (change->sets_tag)
        set_tag(key, change->tag);
    if (change->sets_iova)
        key->iova = change->iova;
    if (change->sets_length)
        key->length = change->length;

    const struct key_layout *layout = &change->layout;
    struct indirection *indirection = mr->indirection;
    if (layout->count == 0)
        return true;
    memcpy(&indirection->layout, layout,
           key_change_size(change) - offsetof(struct key_change, layout));
    indirection->period = 0;
    for (uint32_t i = 0; i < layout->count; i++)
        indirection->period += layout->pieces[i].length;
    return true;
}

enum flaw indirect_invalidate(struct mr *mr, bool by_peer)
{
    if (by_peer && !mr->indirection->peers_invalidate) {
        cause_set("key %#x was made without the right for a peer to invalidate it", mr->key.rkey);
        return FLAW_CANNOT_INVALIDATE;
    }
    mr->key.mr = NULL;
    return FLAW_NONE;
}

static bool descend(struct place *place, bool writes)
{
    const struct key *outer = &place->mr->key;
    const struct indirection *indirection = place->mr->indirection;
    uint64_t period = indirection->period;
    if (period == 0 || place->offset / period >= indirection->layout.repeats) {
        cause_set("byte %" PRIu64 " of key %#x lies beyond its entries", place->offset,
                  outer->lkey);
        return false;
    }
    uint64_t offset = place->offset % period;
    const struct key_piece *piece = indirection->layout.pieces;
    for (; offset >= piece->length; piece++)
        offset -= piece->length;

    struct key_use use = {.key = piece->lkey,
                          .access = writes ? IBV_ACCESS_LOCAL_WRITE : 0,
                          .address =
                              piece->address + place->offset / period * piece->stride + offset,
                          .length = min_u64(place->length, piece->length - offset),
                          .pd = outer->pd};
    const struct hca *hca = object_hca(&outer->pd->object);
    const struct key *key = key_check(hca, &use);
    if (!key) {
        key_diagnose(hca, &use);
        cause_set("entry %td of the indirect key %#x is bad: %s",
                  piece - indirection->layout.pieces, outer->lkey, cause_text());
        return false;
    }
    *place = (struct place){key->mr, use.address - key->iova, (uint32_t)use.length};
    return true;
}

bool indirect_resolve(struct place *place, bool writes)
{
    for (uint32_t depth = 0; place->mr->backing == MR_INDIRECT; depth++) {
        if (depth == MAX_DEPTH) {
            cause_set("indirect keys are nested more than %u deep", MAX_DEPTH);
            return false;
        }
        if (!descend(place, writes))
            return false;
    }
    return true;
}
