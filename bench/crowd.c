/* What crowds cost within a host. Run under softhca; prints one figure.
 *   crowd busy QPS              CPU microseconds for a 4 KiB SEND, with one under way on each QP
 *   crowd rnr CLIENTS           the same, of a server whose clients run ahead of it and meet RNR
 *   crowd idle PEERS            nanoseconds for an empty poll, beside that many idle processes
 *   crowd destroy ENTRIES       microseconds to destroy a QP whose CQ holds that many completions
 *   crowd all-to-all PROCESSES  MiB of shared memory, after they have exchanged small messages */
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "endpoint.h"

#define LENGTH     4096
#define DEPTH      4
#define MOST_PEERS 500

static double cpu_microseconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &now);
    return (double)now.tv_sec * 1e6 + (double)now.tv_nsec / 1e3;
}

/* Each QP is connected to itself. */
static struct ibv_qp **make_loops(const struct endpoint *end, long count, uint32_t depth)
{
    struct ibv_qp **qps = calloc(count, sizeof(struct ibv_qp *));
    require(qps != NULL, "calloc");
    for (long i = 0; i < count; i++) {
        qps[i] = endpoint_create_qp(end, depth);
        connect_rc_qp(qps[i], qps[i]->qp_num, IBV_MTU_4096);
        endpoint_receive(end, qps[i]);
    }
    return qps;
}

static double busy(long count)
{
    const long rounds = 600000 / count;
    struct endpoint end = endpoint_open(open_domain(), (uint32_t)(2 * count), false, NULL);
    struct ibv_qp **qps = make_loops(&end, count, 1);
    double start = cpu_microseconds();
    for (long round = 0; round < rounds; round++) {
        for (long i = 0; i < count; i++)
            endpoint_send(&end, qps[i], LENGTH, IBV_SEND_SIGNALED);
        for (long sends = 0, receives = 0; sends < count || receives < count;)
            receives += endpoint_serve(&end, &sends);
    }
    free(qps);
    return (cpu_microseconds() - start) / (double)(rounds * count);
}

static double destroy(long entries)
{
    const long count = 1000;
    struct endpoint end = endpoint_open(open_domain(), (uint32_t)(entries + count), false, NULL);
    struct ibv_qp **qps = make_loops(&end, count, 1);
    for (long i = 0; i < count; i++) {
        require(
            !ibv_modify_qp(qps[i], &(struct ibv_qp_attr){.qp_state = IBV_QPS_ERR}, IBV_QP_STATE),
            "ibv_modify_qp");
        /* Each is flushed at once. */
        for (long j = 1; j < entries / count; j++)
            endpoint_receive(&end, qps[i]);
    }
    double start = microseconds();
    for (long i = 0; i < count; i++)
        require(ibv_destroy_qp(qps[i]) == 0, "ibv_destroy_qp");
    free(qps);
    return (microseconds() - start) / (double)count;
}

/* Sleeps on completion events, with `depth` SENDs always under way. */
static _Noreturn void be_client(int socket, int depth)
{
    struct ibv_pd *pd = open_domain();
    struct ibv_comp_channel *channel = ibv_create_comp_channel(pd->context);
    struct endpoint end = endpoint_open(pd, 2 * DEPTH, false, channel);
    require(channel && end.mr, "making an endpoint");
    struct ibv_qp *qp = endpoint_meet(&end, socket, DEPTH);
    require(read(socket, &(char){0}, 1) == 1, "waiting for the start");
    for (long sent = 0, completed = 0;; endpoint_serve(&end, &completed)) {
        for (; sent - completed < depth; sent++)
            endpoint_send(&end, qp, LENGTH, IBV_SEND_SIGNALED);
        struct ibv_cq *cq = end.cq;
        require(!ibv_req_notify_cq(end.cq, 0) && !ibv_get_cq_event(channel, &cq, &(void *){NULL}),
                "waiting for a completion");
        ibv_ack_cq_events(cq, 1);
    }
}

/* The clients end with this process. */
static struct endpoint serve_clients(long count, int depth)
{
    int sockets[MOST_PEERS][2];
    for (long i = 0; i < count; i++) {
        require(socketpair(AF_UNIX, SOCK_STREAM, 0, sockets[i]) == 0, "socketpair");
        if (fork() == 0) {
            prctl(PR_SET_PDEATHSIG, SIGKILL);
            be_client(sockets[i][1], depth);
        }
        close(sockets[i][1]);
    }
    struct endpoint end = endpoint_open(open_domain(), (uint32_t)count * DEPTH, false, NULL);
    for (long i = 0; i < count; i++) {
        struct ibv_qp *qp = endpoint_meet(&end, sockets[i][0], DEPTH);
        for (int j = 0; j < DEPTH; j++)
            endpoint_receive(&end, qp);
    }
    for (long i = 0; i < count; i++)
        require(write(sockets[i][0], "", 1) == 1, "starting a client");
    return end;
}

static double rnr(long clients)
{
    const long messages = 40000;
    struct endpoint end = serve_clients(clients, DEPTH);
    double start = cpu_microseconds();
    for (long received = 0, sends = 0; received < messages;)
        received += endpoint_serve(&end, &sends);
    return (cpu_microseconds() - start) / (double)messages;
}

static double idle(long peers)
{
    const long polls = 4000000;
    struct endpoint end = serve_clients(peers, 0);
    usleep(100000);
    double start = cpu_microseconds();
    for (long i = 0, sends = 0; i < polls; i++)
        endpoint_serve(&end, &sends);
    return (cpu_microseconds() - start) * 1e3 / (double)polls;
}

/* In memory that the processes share. */
struct mesh {
    atomic_long arrivals, kib;
    _Atomic uint32_t qp_numbers[MOST_PEERS][MOST_PEERS];
};

static void wait_for_all(struct mesh *mesh, long arrivals)
{
    for (mesh->arrivals++; mesh->arrivals < arrivals;)
        usleep(5000);
}

/* Each page is counted in equal parts by the processes that map it. */
static long shared_kib(void)
{
    char line[128];
    long kib = 0;
    FILE *file = fopen("/proc/self/smaps_rollup", "re");
    require(file != NULL, "/proc/self/smaps_rollup");
    while (fgets(line, sizeof(line), file))
        if (strncmp(line, "Pss_Shmem:", 10) == 0)
            kib = strtol(line + 10, NULL, 10);
    fclose(file);
    return kib;
}

/* Each process sends every other more than a whole ring of 64-byte messages. */
static void join_mesh(struct mesh *mesh, long count, long rank)
{
    const long burst = 16, rounds = 160;
    struct endpoint end = endpoint_open(open_domain(), (uint32_t)(4 * burst * count), false, NULL);
    struct ibv_qp *qps[MOST_PEERS];
    for (long i = 0; i < count; i++)
        mesh->qp_numbers[rank][i] = (qps[i] = endpoint_create_qp(&end, 2 * burst))->qp_num;
    wait_for_all(mesh, count);
    for (long i = 0; i < count; i++) {
        connect_rc_qp(qps[i], mesh->qp_numbers[i][rank], IBV_MTU_4096);
        for (long j = 0; j < 2 * burst; j++)
            endpoint_receive(&end, qps[i]);
    }
    wait_for_all(mesh, 2 * count);
    for (long round = 1, sends = 0, receives = 0; round <= rounds; round++) {
        for (long i = 0; i < count * burst; i++)
            endpoint_send(&end, qps[i / burst], 64, (i + 1) % burst ? 0 : IBV_SEND_SIGNALED);
        while (sends < round * count || receives < round * count * burst)
            receives += endpoint_serve(&end, &sends);
    }
    wait_for_all(mesh, 3 * count);
    mesh->kib += shared_kib();
    wait_for_all(mesh, 4 * count);
}

static double all_to_all(long count)
{
    struct mesh *mesh =
        mmap(NULL, sizeof(*mesh), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    require(mesh != MAP_FAILED, "mmap");
    for (long rank = 0; rank < count; rank++) {
        if (fork() == 0) {
            prctl(PR_SET_PDEATHSIG, SIGKILL);
            join_mesh(mesh, count, rank);
            exit(0);
        }
    }
    for (int status; wait(&status) > 0;)
        require(status == 0, "a process of the mesh");
    return (double)mesh->kib / 1024;
}

int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        double (*measure)(long count);
        long most;
    } figures[] = {{"busy", busy, 32768},
                   {"rnr", rnr, MOST_PEERS},
                   {"idle", idle, MOST_PEERS},
                   {"destroy", destroy, 1000000},
                   {"all-to-all", all_to_all, MOST_PEERS}};
    long count = argc == 3 ? strtol(argv[2], NULL, 10) : 0;
    for (size_t i = 0; i < sizeof(figures) / sizeof(figures[0]); i++) {
        if (count > 0 && count <= figures[i].most && strcmp(argv[1], figures[i].name) == 0) {
            printf("%f\n", figures[i].measure(count));
            return 0;
        }
    }
    require(false, "arguments");
    return 1;
}
