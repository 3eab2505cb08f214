/* incast CLIENTS poll|wait: that many processes WRITE to one server, each on four QPs, and poll for
 * their completions or wait for events. Run under softhca. Prints their GB/s together, or fails if
 * any WRITE does. */
#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "rc_qp.h"

#define MOST_CLIENTS 400
#define QPS          4
#define DEPTH        4
#define LENGTH       65536
#define WARM_UP      500000 /* Microseconds, as is the next. */
#define DURATION     1500000

struct offer {
    uint64_t address;
    uint32_t qp_number, rkey;
};

static struct {
    atomic_long writes;
    atomic_int over;
} * shared;

static int waits;
static struct ibv_cq *cq;
static struct ibv_mr *mr;

static void open_device(void)
{
    static char bytes[LENGTH];
    struct ibv_device **devices = ibv_get_device_list(NULL);
    struct ibv_context *context = devices && devices[0] ? ibv_open_device(devices[0]) : NULL;
    require(context != NULL, "ibv_open_device");
    struct ibv_pd *pd = ibv_alloc_pd(context);
    require(pd != NULL, "ibv_alloc_pd");
    cq = ibv_create_cq(context, QPS * DEPTH, NULL, waits ? ibv_create_comp_channel(context) : NULL,
                       0);
    mr = ibv_reg_mr(pd, bytes, LENGTH, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE);
    require(cq && mr, "making a CQ and a region");
}

/* A QP connected to the one that the other end of the socket makes at the same point. */
static struct ibv_qp *meet(int socket, struct offer *theirs)
{
    struct ibv_qp *qp = create_rc_qp(mr->pd, cq, DEPTH);
    struct offer ours = {(uintptr_t)mr->addr, qp->qp_num, mr->rkey};
    require(write(socket, &ours, sizeof(ours)) > 0 && read(socket, theirs, sizeof(ours)) > 0,
            "meeting the peer");
    connect_rc_qp(qp, theirs->qp_number, IBV_MTU_4096);
    return qp;
}

static void post(struct ibv_qp *const *qps, uint64_t index, const struct offer *server)
{
    struct ibv_sge sge = {(uintptr_t)mr->addr, LENGTH, mr->lkey};
    struct ibv_send_wr request = {.wr_id = index,
                                  .sg_list = &sge,
                                  .num_sge = 1,
                                  .opcode = IBV_WR_RDMA_WRITE,
                                  .send_flags = IBV_SEND_SIGNALED,
                                  .wr.rdma = {server->address, server->rkey}},
                       *bad;
    require(ibv_post_send(qps[index], &request, &bad) == 0, "ibv_post_send");
}

static void next_completion(struct ibv_wc *wc)
{
    static int armed;
    while (ibv_poll_cq(cq, 1, wc) == 0) {
        void *unused;
        if (!waits)
            continue;
        require((armed ? ibv_get_cq_event(cq->channel, &cq, &unused) : ibv_req_notify_cq(cq, 0)) ==
                    0,
                "waiting for a completion");
        armed = !armed;
    }
}

static void be_client(int socket)
{
    struct ibv_qp *qps[QPS];
    struct offer server;
    char go;
    open_device();
    for (int i = 0; i < QPS; i++)
        qps[i] = meet(socket, &server);
    require(read(socket, &go, 1) == 1, "waiting for the start");
    for (int i = 0; i < QPS * DEPTH; i++)
        post(qps, i % QPS, &server);
    for (int pending = QPS * DEPTH; pending > 0;) {
        struct ibv_wc wc;
        next_completion(&wc);
        require(wc.status == IBV_WC_SUCCESS, ibv_wc_status_str(wc.status));
        shared->writes++;
        if (shared->over)
            pending--;
        else
            post(qps, wc.wr_id, &server);
    }
    exit(0);
}

int main(int argc, char **argv)
{
    int sockets[MOST_CLIENTS], status;
    long clients = argc == 3 ? strtol(argv[1], NULL, 10) : 0;
    require(clients >= 1 && clients <= MOST_CLIENTS, "arguments");
    waits = strcmp(argv[2], "wait") == 0;
    shared = mmap(NULL, sizeof(*shared), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    require(shared != MAP_FAILED, "mmap");
    for (long i = 0; i < clients; i++) {
        int ends[2];
        require(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0, "socketpair");
        pid_t child = fork();
        require(child >= 0, "fork");
        if (child == 0) {
            prctl(PR_SET_PDEATHSIG, SIGKILL);
            be_client(ends[1]);
        }
        sockets[i] = ends[0];
        close(ends[1]);
    }
    open_device();
    for (long i = 0; i < clients * QPS; i++)
        meet(sockets[i / QPS], &(struct offer){0});
    for (long i = 0; i < clients; i++)
        require(write(sockets[i], "", 1) == 1, "starting a client");
    usleep(WARM_UP);
    double start = microseconds();
    long before = shared->writes;
    usleep(DURATION);
    double rate = (double)(shared->writes - before) * LENGTH / (microseconds() - start) / 1e3;
    shared->over = 1;
    while (wait(&status) > 0)
        require(status == 0, "a client");
    printf("%f\n", rate);
    return 0;
}
