#include "device/facts.h"

#include <stdio.h>
#include <stdlib.h>

#include "device/device.h"
#include "os/threads.h"

void facts_add(struct facts *facts, const struct fact *fact)
{
    if (facts->count == facts->capacity) {
        uint32_t capacity = max_u32(2 * facts->capacity, 16);
        struct fact *list = reallocarray(facts->list, capacity, sizeof(*list));
        facts->out_of_memory |= !list;
        if (!list)
            return;
        facts->list = list;
        facts->capacity = capacity;
    }
    facts->list[facts->count++] = *fact;
}

void facts_add_receipts(struct facts *facts, uint32_t count, const char *what, const char *remedy,
                        const char *function)
{
    struct fact fact = {
        .kind = FACT_RECEIPTS, .unread = count, .receipts.blocks = function != NULL};
    snprintf(fact.text, sizeof(fact.text),
             "%s%s%u event%s of %s %s read and not acknowledged with %s", function ? function : "",
             function ? " cannot return: " : "", count, count == 1 ? "" : "s", what,
             count == 1 ? "was" : "were", remedy);
    if (count > 0)
        facts_add(facts, &fact);
}

static void add_channel(struct facts *facts, struct mailbox *mailbox)
{
    struct fact fact = {
        .kind = FACT_CHANNEL, .channel = mailbox->given_fd, .events.kind = mailbox->kind};
    lock_acquire(&mailbox->lock);
    fact.unread = mailbox->count;
    fact.events.wait = mailbox->sleepers > 0 ? CHANNEL_AWAITED : CHANNEL_UNWATCHED;
    if (fact.unread > 0)
        fact.events.first_event =
            (uint32_t)mailbox->letters[mailbox->first & (mailbox->capacity - 1)].value;
    lock_release(&mailbox->lock);
    facts_add(facts, &fact);
}

/* The channels are the first facts. */
struct census {
    struct thread_visitor visitor;
    struct facts *facts;
    uint32_t channel_count;
    bool watches_device; /* The thread that is to be visited. */
};

static void note_watched(struct thread_visitor *visitor, int fd)
{
    struct census *census = container_of(visitor, struct census, visitor);
    for (uint32_t i = 0; i < census->channel_count; i++) {
        struct fact *channel = &census->facts->list[i];
        if (channel->channel != fd)
            continue;
        channel->events.wait = max_u32(channel->events.wait, CHANNEL_POLLED);
        census->watches_device = true;
    }
}

static void note_thread(struct thread_visitor *visitor, const struct thread_view *thread)
{
    struct census *census = container_of(visitor, struct census, visitor);
    list_for_each (struct mailbox, mailbox, &mailboxes, link)
        census->watches_device |=
            thread->futex - (uintptr_t)&mailbox->arrivals < sizeof(mailbox->arrivals);
    struct fact fact = {
        .kind = FACT_THREAD, .handle = (uint32_t)thread->id, .thread.activity = thread->activity};
    snprintf(fact.text, sizeof(fact.text), "%s", thread->text);
    if (!census->watches_device && thread->activity != THREAD_UNKNOWN)
        facts_add(census->facts, &fact);
    census->watches_device = false;
}

static void add_cqs(struct facts *facts, const struct context *context)
{
    list_for_each (struct cq, cq, &context->objects[OBJECT_CQ], object.link)
        facts_add(facts, &(struct fact){.kind = FACT_CQ,
                                        .channel = cq->channel ? cq->channel->given_fd : -1,
                                        .unread = cq_ready(cq),
                                        .handle = cq->object.handle,
                                        .cq = {cq->trigger, cq->overrun, cq->total}});
}

void facts_gather(struct hca *hca, struct facts *facts)
{
    list_for_each (struct mailbox, mailbox, &mailboxes, link)
        if (mailbox->kind != MAILBOX_CALLBACKS && mailbox->fd >= 0)
            add_channel(facts, mailbox);
    struct census census = {{note_watched, note_thread}, facts, facts->count, false};
    threads_visit(&census.visitor);
    for (uint32_t i = 0; i < hca->settings.devices; i++)
        list_for_each (struct context, context, &hca->devices[i].contexts, link)
            add_cqs(facts, context);
    list_for_each (struct service_hook, hook, &adapter_of(hca)->hooks, link)
        if (hook->describe)
            hook->describe(hca, facts);
}
