#include "frontend/uverbs/scan.h"

#include "frontend/uverbs/rings.h"

/* The pause between scans is this part of the time since one found work, within these bounds. */
#define PAUSE_DIVISOR  16
#define SHORTEST_PAUSE (20 * MICROSECOND)
#define LONGEST_PAUSE  (16 * MILLISECOND)

atomic_uint scan_bystanders;

/* A doorbell holds only the last number written to it, so any of them stands for all the rings. */
static bool scan(struct uverbs_file *file, bool forced)
{
    struct scanner *scanner = &file->scanner;
    if (!file->driver->take_doorbells(file) && !scanner->backlog && !forced)
        return false;
    scanner->backlog = scanner->flushing = false;

    bool found = false;
    list_for_each (struct qp, qp, &file->context.objects[OBJECT_QP], object.link) {
        if (!qp->object.owner)
            continue;
        found |= rings_take_sends(qp->object.owner);
        rings_flush_receives(qp->object.owner);
    }
    if (atomic_load_explicit(&scan_bystanders, memory_order_relaxed) > 0)
        found = false;
    list_for_each (struct cq, cq, &file->context.objects[OBJECT_CQ], object.link) {
        if (!file->driver->take_arm(cq->object.owner))
            continue;
        found = true;
        engine_expect_sleep(seat_engine(&cq->seat));
    }

    if (found || scanner->backlog)
        scanner->found_at = hca_now(file_hca(file));
    return found;
}

static bool scan_on_poll(struct poller *poller)
{
    return scan(container_of(poller, struct uverbs_file, scanner.poller), false);
}

static void scan_on_timer(struct timer *timer, uint64_t now)
{
    struct uverbs_file *file = container_of(timer, struct uverbs_file, scanner.timer);
    struct scanner *scanner = &file->scanner;
    struct hca *hca = file_hca(file);
    if (list_is_empty(&file->context.objects[OBJECT_QP]) &&
        list_is_empty(&file->context.objects[OBJECT_XRCD])) {
        scan_stop(file);
        return;
    }
    scan(file, scanner->flushing);
    uint64_t pause = LONGEST_PAUSE;
    if (scanner->found_at)
        pause = min_u64((now - min_u64(scanner->found_at, now)) / PAUSE_DIVISOR, pause);
    timer_start(&hca_control(hca)->timers, timer, now + max_u64(pause, SHORTEST_PAUSE));

    /* While work keeps turning up, whoever polls scans too. */
    bool polled = list_is_linked(&scanner->poller.link);
    if (pause < LONGEST_PAUSE && !polled)
        loop_add_poller(&hca_control(hca)->loop, &scanner->poller);
    else if (pause == LONGEST_PAUSE && polled)
        loop_remove_poller(&scanner->poller);
}

void scan_start(struct uverbs_file *file)
{
    struct scanner *scanner = &file->scanner;
    struct hca *hca = file_hca(file);
    if (!file->driver->take_doorbells || scanner->timer.running)
        return;
    scanner->timer.fire = scan_on_timer;
    scanner->poller.poll = scan_on_poll;
    timer_start(&hca_control(hca)->timers, &scanner->timer, hca_now(hca) + LONGEST_PAUSE);
}

void scan_stop(struct uverbs_file *file)
{
    timer_stop(&hca_control(file_hca(file))->timers, &file->scanner.timer);
    if (list_is_linked(&file->scanner.poller.link))
        loop_remove_poller(&file->scanner.poller);
}
