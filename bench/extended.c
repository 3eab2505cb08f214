/* 8-byte SENDs between two processes by ibv_wr_* with inline data, and ibv_start_poll. perftest
 * uses those only on adapters that it knows. Run under softhca; prints one figure.
 *   extended latency   one way, in microseconds
 *   extended rate      in millions a second */
#include <sys/socket.h>

#include "endpoint.h"

#define ROUNDS       200000
#define MESSAGES     2000000
#define DEPTH        128
#define SIGNAL_EVERY 32

static struct endpoint end;
static struct ibv_qp *qp;
static long sent, signalled;

static void send_one(void)
{
    endpoint_send(&end, qp, 8, ++sent % SIGNAL_EVERY ? 0 : IBV_SEND_SIGNALED);
}

static double latency(bool leads)
{
    static double times[ROUNDS];
    struct completion taken[POLL_BATCH];
    for (int round = 0; round < ROUNDS; round++) {
        double start = leads ? microseconds() : 0;
        if (leads)
            send_one();
        for (bool arrived = false; !arrived;)
            for (int i = endpoint_poll(&end, taken); i > 0; i--)
                arrived |= taken[i - 1].is_receive;
        if (leads)
            times[round] = (microseconds() - start) / 2;
        else
            send_one();
        endpoint_receive(&end, qp);
    }
    return median(times, ROUNDS);
}

static double rate(bool leads)
{
    double start = microseconds();
    for (long received = 0; (leads ? signalled * SIGNAL_EVERY : received) < MESSAGES;) {
        while (leads && sent < MESSAGES && sent - signalled * SIGNAL_EVERY < DEPTH)
            send_one();
        received += endpoint_serve(&end, &signalled);
    }
    return MESSAGES / (microseconds() - start);
}

int main(int argc, char **argv)
{
    int sockets[2];
    require(argc == 2 && socketpair(AF_UNIX, SOCK_STREAM, 0, sockets) == 0, "setting up");
    bool leads = fork_pinned() != 0;
    end = endpoint_open(open_domain(), 8 * DEPTH, true, NULL);
    qp = endpoint_meet(&end, sockets[leads], 4 * DEPTH);
    for (int i = 0; i < 4 * DEPTH; i++)
        endpoint_receive(&end, qp);
    char ready = 0;
    require(write(sockets[leads], &ready, 1) == 1 && read(sockets[leads], &ready, 1) == 1,
            "meeting");
    double figure = strcmp(argv[1], "latency") == 0 ? latency(leads) : rate(leads);
    if (!leads)
        pause();
    printf("%f\n", figure);
    return 0;
}
