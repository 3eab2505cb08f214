/* Workers that share no queue. Run under softhca; prints their 8-byte SENDs, in millions a second.
 *   parallel threads|processes COUNT classic|extended
 * Each has a CQ and two QPs that are connected to each other. Threads get theirs from the main
 * thread, and share its PD. */
#include <pthread.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "endpoint.h"

#define MOST_WORKERS 64
#define DEPTH        64
#define SIGNAL_EVERY 16
#define DURATION     300000 /* Microseconds. */

struct worker {
    struct endpoint end;
    struct ibv_qp *from, *to;
    long messages;
};

/* In memory that the processes share. */
static struct race {
    atomic_int ready;
    atomic_bool begun, over;
    struct worker workers[MOST_WORKERS];
} * race;

static void equip(struct worker *worker, struct ibv_pd *pd, bool extended)
{
    worker->end = endpoint_open(pd, 4 * DEPTH, extended, NULL);
    worker->from = endpoint_create_qp(&worker->end, DEPTH);
    worker->to = endpoint_create_qp(&worker->end, 2 * DEPTH);
    connect_rc_qp(worker->from, worker->to->qp_num, IBV_MTU_1024);
    connect_rc_qp(worker->to, worker->from->qp_num, IBV_MTU_1024);
    for (int i = 0; i < 2 * DEPTH; i++)
        endpoint_receive(&worker->end, worker->to);
}

static void *work(void *argument)
{
    struct worker *worker = argument;
    long sent = 0, signalled = 0, received = 0;
    race->ready++;
    while (!race->begun)
        usleep(1000);
    while (!atomic_load_explicit(&race->over, memory_order_relaxed)) {
        while (sent - signalled * SIGNAL_EVERY < DEPTH && sent - received < DEPTH)
            endpoint_send(&worker->end, worker->from, 8,
                          ++sent % SIGNAL_EVERY ? 0 : IBV_SEND_SIGNALED);
        received += endpoint_serve(&worker->end, &signalled);
    }
    worker->messages = received;
    return NULL;
}

int main(int argc, char **argv)
{
    require(argc == 4, "arguments");
    bool threads = strcmp(argv[1], "threads") == 0, extended = strcmp(argv[3], "extended") == 0;
    long count = strtol(argv[2], NULL, 10), total = 0;
    race = mmap(NULL, sizeof(*race), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    require(race != MAP_FAILED && count > 0 && count <= MOST_WORKERS, "setting up");
    struct ibv_pd *pd = threads ? open_domain() : NULL;
    pthread_t ids[MOST_WORKERS];
    for (long i = 0; i < count; i++) {
        if (threads) {
            equip(&race->workers[i], pd, extended);
            require(pthread_create(&ids[i], NULL, work, &race->workers[i]) == 0, "pthread_create");
        } else if (fork() == 0) {
            equip(&race->workers[i], open_domain(), extended);
            work(&race->workers[i]);
            return 0;
        }
    }
    while (race->ready < count)
        usleep(1000);
    double start = microseconds();
    race->begun = true;
    usleep(DURATION);
    race->over = true;
    double time = microseconds() - start;
    for (long i = 0; i < count; i++)
        require(threads ? pthread_join(ids[i], NULL) == 0 : wait(NULL) > 0, "waiting");
    for (long i = 0; i < count; i++)
        total += race->workers[i].messages;
    printf("%f\n", (double)total / time);
    return 0;
}
