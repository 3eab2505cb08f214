#include "base/intervals.h"

#include "base/random.h"

/* A glance that goes deeper has been led round in a circle by a change. */
#define DEEPEST 256

/* A glance that sees any store of a change also sees the odd version before it. */
#define GET(field)        atomic_load_explicit(&(field), memory_order_acquire)
#define SET(field, value) atomic_store_explicit(&(field), value, memory_order_release)

static uint64_t priority(const struct interval *node)
{
    return random_next(&(uint64_t){(uintptr_t)node});
}

static struct interval_cursor place_of(const struct interval *node)
{
    return (struct interval_cursor){GET(node->start), (uintptr_t)node};
}

static bool precedes(struct interval_cursor place, const struct interval *node)
{
    uint64_t start = GET(node->start);
    return place.start != start ? place.start < start : place.node < (uintptr_t)node;
}

static uint64_t highest_end(const struct interval *node)
{
    return node ? GET(node->highest_end) : 0;
}

static struct interval *adopt(struct interval *node, struct interval *left, struct interval *right)
{
    SET(node->left, left);
    SET(node->right, right);
    SET(node->highest_end, max_u64(GET(node->end), max_u64(highest_end(left), highest_end(right))));
    return node;
}

/* NOLINTBEGIN(misc-no-recursion): the depth is logarithmic. */
static struct interval *insert(struct interval *root, struct interval *node)
{
    if (!root)
        return adopt(node, NULL, NULL);
    struct interval *left = GET(root->left), *right = GET(root->right);
    if (precedes(place_of(node), root)) {
        left = insert(left, node);
        if (left == node && priority(node) > priority(root))
            return adopt(node, GET(node->left), adopt(root, GET(node->right), right));
    } else {
        right = insert(right, node);
        if (right == node && priority(node) > priority(root))
            return adopt(node, adopt(root, left, GET(node->left)), GET(node->right));
    }
    return adopt(root, left, right);
}

/* All of `low` precedes all of `high`. */
static struct interval *join(struct interval *low, struct interval *high)
{
    if (!low || !high)
        return low ? low : high;
    if (priority(low) > priority(high))
        return adopt(low, GET(low->left), join(GET(low->right), high));
    return adopt(high, join(low, GET(high->left)), GET(high->right));
}

static struct interval *erase(struct interval *root, const struct interval *node)
{
    struct interval *left = GET(root->left), *right = GET(root->right);
    if (root == node)
        return join(left, right);
    return precedes(place_of(node), root) ? adopt(root, erase(left, node), right)
                                          : adopt(root, left, erase(right, node));
}

static struct interval *find(struct interval *root, uint64_t start, uint64_t end,
                             struct interval_cursor after)
{
    for (; highest_end(root) > start; root = GET(root->right)) {
        if (!precedes(after, root))
            continue;
        struct interval *found = find(GET(root->left), start, end, after);
        if (found || GET(root->start) >= end)
            return found;
        if (GET(root->end) > start)
            return root;
    }
    return NULL;
}
/* NOLINTEND(misc-no-recursion) */

static void step_version(struct intervals *set)
{
    SET(set->version, GET(set->version) + 1);
}

void intervals_add(struct intervals *set, struct interval *node, uint64_t start, uint64_t end)
{
    step_version(set);
    SET(node->start, start);
    SET(node->end, end);
    SET(set->root, insert(GET(set->root), node));
    step_version(set);
}

void intervals_remove(struct intervals *set, struct interval *node)
{
    step_version(set);
    SET(set->root, erase(GET(set->root), node));
    step_version(set);
}

struct interval *intervals_next(const struct intervals *set, uint64_t start, uint64_t end,
                                struct interval_cursor *cursor)
{
    struct interval *found = find(GET(set->root), start, end, *cursor);
    if (found)
        *cursor = place_of(found);
    return found;
}

enum glance intervals_glance(const struct intervals *set, uint64_t start, uint64_t end)
{
    uint64_t version = intervals_version(set);
    const struct interval *node = GET(set->root);
    for (int depth = 0; node && depth < DEEPEST; depth++) {
        if (GET(node->start) < end && GET(node->end) > start)
            break;
        /* If something on the left ends late enough and yet misses, all else starts too late. */
        const struct interval *left = GET(node->left);
        node = highest_end(left) > start ? left : GET(node->right);
    }
    if (version % 2 != 0 || intervals_version(set) != version)
        return GLANCE_CHANGING;
    return node ? GLANCE_SOME : GLANCE_NONE;
}
