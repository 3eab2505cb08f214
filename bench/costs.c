/* What a device and its objects cost. Run under softhca; prints one figure.
 *   costs open-time         from listing the devices to having a first QP, in milliseconds
 *   costs open-memory       the resident memory that this takes, in MiB
 *   costs qp-memory         the resident memory of a connected QP with the smallest queues, in KiB
 *   costs latency QPS MRS   one way of an 8-byte SEND beside that many idle objects, in
 * microseconds */
#include <string.h>
#include <sys/socket.h>

#include "rc_qp.h"

#define ROUNDS 200000
#define QPS    10000

static struct ibv_context *context;
static struct ibv_pd *pd;
static struct ibv_cq *cq;
static char bytes[4096];

static double resident_kib(void)
{
    char text[128] = "";
    FILE *file = fopen("/proc/self/statm", "re");
    require(file && fgets(text, sizeof(text), file) && strchr(text, ' '), "/proc/self/statm");
    fclose(file);
    return strtod(text + strcspn(text, " "), NULL) * getpagesize() / 1024;
}

static void open_device(void)
{
    struct ibv_device **devices = ibv_get_device_list(NULL);
    require(devices && devices[0] && (context = ibv_open_device(devices[0])), "ibv_open_device");
    ibv_free_device_list(devices);
    pd = ibv_alloc_pd(context);
    cq = ibv_create_cq(context, 256, NULL, NULL, 0);
    require(pd && cq, "making a PD and a CQ");
}

/* A QP connected to the one that the other end of the socket makes at the same point. */
static struct ibv_qp *meet(int socket, uint32_t depth)
{
    struct ibv_qp *qp = create_rc_qp(pd, cq, depth);
    uint32_t peer = 0;
    require(write(socket, &qp->qp_num, 4) == 4 && read(socket, &peer, 4) == 4, "meeting the peer");
    connect_rc_qp(qp, peer, IBV_MTU_1024);
    return qp;
}

static void post(struct ibv_qp *qp, const struct ibv_mr *mr, int send)
{
    struct ibv_sge sge = {(uintptr_t)bytes + (send ? 64 : 0), 8, mr->lkey};
    struct ibv_send_wr request = {.sg_list = &sge,
                                  .num_sge = 1,
                                  .opcode = IBV_WR_SEND,
                                  .send_flags = IBV_SEND_SIGNALED},
                       *bad_request;
    struct ibv_recv_wr receive = {.sg_list = &sge, .num_sge = 1}, *bad_receive;
    require((send ? ibv_post_send(qp, &request, &bad_request)
                  : ibv_post_recv(qp, &receive, &bad_receive)) == 0,
            "posting");
}

static void await_message(void)
{
    for (struct ibv_wc wc = {0}; wc.opcode != IBV_WC_RECV;)
        require(ibv_poll_cq(cq, 1, &wc) >= 0 && wc.status == IBV_WC_SUCCESS, "ibv_poll_cq");
}

static double latency(long idle_qps, long idle_mrs)
{
    static double times[ROUNDS];
    int sockets[2];
    require(socketpair(AF_UNIX, SOCK_STREAM, 0, sockets) == 0, "socketpair");
    int leads = fork_pinned() != 0;
    open_device();
    struct ibv_mr *mr = NULL;
    for (long i = 0; i < idle_mrs || !mr; i++)
        require((mr = ibv_reg_mr(pd, bytes, sizeof(bytes), IBV_ACCESS_LOCAL_WRITE)) != NULL,
                "ibv_reg_mr");
    for (long i = 0; i < idle_qps; i++)
        meet(sockets[leads], 1);
    struct ibv_qp *qp = meet(sockets[leads], 64);
    for (int i = 0; i < 64; i++)
        post(qp, mr, 0);
    for (int round = 0; round < ROUNDS; round++) {
        double start = leads ? microseconds() : 0;
        if (leads)
            post(qp, mr, 1);
        await_message();
        if (leads)
            times[round] = (microseconds() - start) / 2;
        else
            post(qp, mr, 1);
        post(qp, mr, 0);
    }
    if (!leads)
        pause();
    return median(times, ROUNDS);
}

static double cost(const char *name)
{
    double memory = resident_kib(), start = microseconds();
    open_device();
    create_rc_qp(pd, cq, 1);
    if (strcmp(name, "open-time") == 0)
        return (microseconds() - start) / 1e3;
    if (strcmp(name, "open-memory") == 0)
        return (resident_kib() - memory) / 1024;
    memory = resident_kib();
    for (int i = 0; i < QPS; i++) {
        struct ibv_qp *qp = create_rc_qp(pd, cq, 1);
        connect_rc_qp(qp, qp->qp_num, IBV_MTU_1024);
    }
    return (resident_kib() - memory) / QPS;
}

int main(int argc, char **argv)
{
    require(argc == 2 || argc == 4, "arguments");
    printf("%f\n", argc == 2 ? cost(argv[1])
                             : latency(strtol(argv[2], NULL, 10), strtol(argv[3], NULL, 10)));
    return 0;
}
