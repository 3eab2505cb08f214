/* A window that the QPs of a link share, since their packets share the buffers at both ends. QPs
 * that find it used up take turns. */
#include "protocol/ib/connection.h"

/* A peer that has acknowledged nothing for this long must not hold up the traffic to others. */
#define STUCK (10 * MILLISECOND)

static struct budget *budget_of(const struct connection *connection)
{
    return connection->route.link ? connection->route.link->budget : NULL;
}

static void charge(struct connection *connection, struct budget *budget, uint32_t amount)
{
    if (connection->charged_in != budget->epoch)
        connection->charged = 0;
    budget->progressed |= amount < connection->charged;
    budget->used += amount - connection->charged;
    connection->charged = amount;
    connection->charged_in = budget->epoch;
}

void budget_update(struct connection *connection)
{
    struct budget *budget = budget_of(connection);
    if (budget && connection->service != SERVICE_UC)
        charge(connection, budget,
               (uint32_t)psn_distance(connection->next, connection->unacknowledged));
}

static void start_timer(struct budget *budget)
{
    budget->progressed = false;
    timer_start(&budget->hca->timers, &budget->timer, hca_now(budget->hca) + STUCK);
}

void budget_release(struct connection *connection)
{
    struct budget *budget = budget_of(connection);
    list_remove(&connection->in_line);
    if (budget)
        charge(connection, budget, 0);
}

uint32_t budget_room(struct connection *connection, uint32_t needed)
{
    struct budget *budget = budget_of(connection);
    if (!budget)
        return UINT32_MAX;
    uint32_t window = connection->route.window, room = window - min_u32(budget->used, window);
    if (room >= needed && (list_is_empty(&budget->line) || budget->served == connection))
        return room;
    if (!list_is_linked(&connection->in_line))
        list_append(&budget->line, &connection->in_line);
    if (!budget->timer.running)
        start_timer(budget);
    return 0;
}

void budget_serve(struct budget *budget)
{
    for (struct list *node; (node = list_pop(&budget->line));) {
        uint32_t before = budget->used;
        budget->served = container_of(node, struct connection, in_line);
        ib_send_requests(budget->served);
        budget->served = NULL;
        if (list_is_linked(node) && budget->used == before) {
            /* It has had no turn yet, so it keeps its place. */
            list_remove(node);
            list_append(budget->line.next, node);
            return;
        }
    }
}

static void write_off(struct timer *timer, uint64_t now)
{
    (void)now;
    struct budget *budget = container_of(timer, struct budget, timer);
    if (list_is_empty(&budget->line))
        return;
    if (!budget->progressed) {
        budget->epoch++;
        budget->used = 0;
    }
    start_timer(budget);
    ib_serve(budget->link);
}

void budget_init(struct budget *budget, struct link *link, struct hca *hca)
{
    *budget = (struct budget){.link = link, .hca = hca, .timer.fire = write_off};
    list_init(&budget->line);
    link->budget = budget;
}
