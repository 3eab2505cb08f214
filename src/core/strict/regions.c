/* Registered memory: whether it is still the program's, and the order in which data lands in it. */
#include <inttypes.h>
#include <sched.h>
#include <stdio.h>

#include "core/strict/state.h"
#include "os/memory.h"
#include "os/system.h"

/* A shorter write is one cache line or two, which adapters place whole. */
#define SHORTEST_REORDERED 128
#define WRITES_PER_YIELD   16

void strict_check_memlock(struct hca *hca)
{
    uint64_t limit = system_lock_limit();
    if (hca->locked_bytes <= limit || hca->strict->passed_memlock)
        return;
    hca->strict->passed_memlock = true;
    cause_set("%" PRIu64 " KiB are registered, and RLIMIT_MEMLOCK (ulimit -l) is %" PRIu64
              " KiB; with an adapter, Linux refuses this registration",
              hca->locked_bytes / 1024, limit / 1024);
    struct site site = site_here();
    report(NOTE_MEMLOCK_LIMIT, "registered", &site);
}

void strict_deregister(struct mr *mr)
{
    struct strict *strict = object_hca(&mr->object)->strict;
    list_for_each (struct qp, qp, &mr->object.context->objects[OBJECT_QP], object.link) {
        strict_settle(qp);
        sends_check_region(qp, mr);
    }
    uint32_t slot = strict->deregistrations++ % REMEMBERED_REGIONS;
    strict->deregistered[slot].lkey = mr->key.lkey;
    strict->deregistered[slot].site = site_here();
}

void strict_check_lkey(const struct hca *hca, uint32_t lkey)
{
    const struct strict *strict = hca->strict;
    for (uint32_t i = 0; i < min_u32(strict->deregistrations, REMEMBERED_REGIONS); i++) {
        if (strict->deregistered[i].lkey != lkey)
            continue;
        cause_set("a work request used the region with lkey %#x after it was deregistered; keep "
                  "it until the request has completed, or its QP is destroyed",
                  lkey);
        report(FINDING_REGION_IN_USE, "deregistered", &strict->deregistered[i].site);
        return;
    }
}

void strict_note_write(const struct mr *mr, struct extent extent)
{
    struct strict *strict = object_hca(&mr->object)->strict;
    if (!mr->owner)
        strict->written[strict->writes++ % REMEMBERED_WRITES] = extent;
}

void strict_report_reach(const struct mr *mr, enum reach reach, uint64_t address)
{
    char cause[CAUSE_SIZE];
    snprintf(cause, sizeof(cause), "%s", cause_text());
    bool replaced = reach == REACH_MOVED && memory_is_mapped(address, 1);
    cause_set("the %" PRIu64 " bytes at %#" PRIx64 " (lkey %#x) were %s while registered, and then "
              "used; an adapter reaches the old pages. Deregister memory before freeing it",
              mr->key.length, mr->extents[0].address, mr->key.lkey,
              replaced ? "unmapped and replaced by others" : "unmapped or protected");
    report(replaced ? FINDING_MEMORY_REPLACED : FINDING_MEMORY_UNMAPPED, "registered",
           &mr->object.strict->origin);
    cause_set("%s", cause);
}

bool memory_written_since(const struct strict *strict, uint64_t since, struct extent extent)
{
    if (strict->writes - since > REMEMBERED_WRITES)
        return true;
    for (uint64_t i = since; i < strict->writes; i++)
        if (extents_overlap(strict->written[i % REMEMBERED_WRITES], extent))
            return true;
    return false;
}

/* The end lands first. Nothing is promised of a message's bytes before its completion, and
 * ibv_query_qp_data_in_order says so. */
bool strict_write(const struct buffer *buffer, const void *source)
{
    const struct object *region = &buffer->segments[0].mr->object;
    if (ordering_defer(object_hca(region)->strict, source, buffer->length))
        return true;
    if (buffer->length < SHORTEST_REORDERED)
        return buffer_write_in_order(buffer, source);
    uint64_t occasion = region->strict->serial++;
    uint32_t cut =
        CACHE_LINE * (1 + strict_choose(region, occasion, buffer->length / CACHE_LINE - 1));
    struct buffer part;
    buffer_slice(&part, buffer, cut, buffer->length - cut);
    if (!buffer_write_in_order(&part, (const uint8_t *)source + cut))
        return false;
    /* On a busy machine, a thread that watches the memory gets to look. */
    if (strict_choose(region, ~occasion, WRITES_PER_YIELD) == 0)
        sched_yield();
    buffer_slice(&part, buffer, 0, cut);
    return buffer_write_in_order(&part, source);
}
