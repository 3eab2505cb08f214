#include <stdio.h>
#include <unistd.h>

#include "support.h"

struct side a, b;

void isolate(void)
{
    char fabric[32];
    snprintf(fabric, sizeof(fabric), "ibaccess-%d", getpid());
    setenv("SOFTHCA_FABRIC", fabric, 1);
    setenv("SOFTHCA_LOCAL", "1", 1);
    setenv("SOFTHCA_LINK", "ib", 0);
}

void pause_briefly(int tries, const char *what)
{
    if (tries > 150000)
        fail_msg("waited in vain for %s", what);
    usleep(200);
}

static void find_address(struct side *side)
{
    expect(FINSUFFICIENT_MEMORY, iba_query_ca(side->ca, &side->adapter, NULL));
    IB_PORT_ATTRIBUTES *port = malloc(side->adapter.PortAttributesListSize);
    side->adapter.PortAttributesList = port;
    ok(iba_query_ca(side->ca, &side->adapter, NULL));
    side->address = (IB_ADDRESS_VECTOR){
        .PortGUID = port->GUID,
        .DestLID = port->Address.BaseLID,
        .GlobalRoute = port->Address.BaseLID == 0,
        .GlobalRouteInfo = {.DestGID = port->GIDTable[0], .HopLimit = 1},
    };
}

void side_open(struct side *side)
{
    EUI64 guids[8];
    uint32 count = 8;
    *side = (struct side){.bytes = aligned_alloc(PAGE, BUFFER_SIZE)};
    memset(side->bytes, 0, BUFFER_SIZE);
    ok(iba_get_caguids(&count, guids));
    ok(iba_open_ca(guids[0], on_completion, on_event, &side->record, &side->ca));
    find_address(side);
    ok(iba_alloc_pd(side->ca, 2, &side->pd));
    ok(iba_create_cq(side->ca, 31, &side->cq, &side->cq, NULL));
    struct region *region = &side->region;
    region->address = (uintptr_t)side->bytes;
    ok(iba_register_mr(side->ca, side->bytes, BUFFER_SIZE, side->pd, RIGHTS(ALL | BINDABLE),
                       &region->handle, &region->lkey, &region->rkey));
}

void side_close(struct side *side)
{
    ok(iba_close_ca(side->ca));
    free(side->adapter.PortAttributesList);
    free(side->bytes);
}

int sides_open(void **state)
{
    (void)state;
    side_open(&a);
    side_open(&b);
    return 0;
}

int sides_close(void **state)
{
    (void)state;
    side_close(&a);
    side_close(&b);
    return 0;
}

IB_QP_ATTRIBUTES_CREATE qp_wanted(const struct side *side, IB_QP_TYPE type)
{
    return (IB_QP_ATTRIBUTES_CREATE){
        .Type = type,
        .SendCQHandle = side->cq,
        .RecvCQHandle = side->cq,
        .PDHandle = side->pd,
        .CompletionFlags = IB_COMPL_CNTL_SEND,
        .SendQDepth = DEPTH,
        .RecvQDepth = DEPTH,
        .SendDSListDepth = 2,
        .RecvDSListDepth = 2,
    };
}

IB_QP_ATTRIBUTES_QUERY qp_query(IB_HANDLE qp)
{
    IB_QP_ATTRIBUTES_QUERY attributes;
    ok(iba_query_qp(qp, &attributes, NULL));
    return attributes;
}

void qp_make(struct side *side, IB_QP_TYPE type)
{
    if (side->qp)
        ok(iba_destroy_qp(side->qp));
    IB_QP_ATTRIBUTES_CREATE wanted = qp_wanted(side, type);
    if (type == QPTypeSMI || type == QPTypeGSI)
        ok(iba_create_special_qp(side->ca, side->address.PortGUID, &wanted, &side->qp, &side->qp,
                                 NULL));
    else
        ok(iba_create_qp(side->ca, &wanted, &side->qp, &side->qp, NULL));
    side->qp_number = qp_query(side->qp).QPNumber;
}

IB_QP_ATTRIBUTES_MODIFY qp_step(const struct side *side, const struct side *peer, IB_QP_STATE state)
{
    static const uint32_t needed[] = {[QPStateInit] = IB_QP_RESET_TO_INIT_MAND,
                                      [QPStateReadyToRecv] = IB_QP_INIT_TO_RTR_MAND,
                                      [QPStateReadyToSend] = IB_QP_RTR_TO_RTS_MAND};
    static const uint32_t of_type[] = {QP_ATTR_RC, QP_ATTR_UC, QP_ATTR_RD, QP_ATTR_UD};
    return (IB_QP_ATTRIBUTES_MODIFY){
        .RequestState = state,
        .Attrs = needed[state] & of_type[qp_query(side->qp).Type],
        .PortGUID = side->address.PortGUID,
        .Qkey = QKEY,
        .AccessControl = RIGHTS(ALL),
        .RecvPSN = 77,
        .SendPSN = 77,
        .DestQPNumber = peer->qp_number,
        .PathMTU = IB_MTU_1024,
        .DestAV = peer->address,
        .ResponderResources = 3,
        .InitiatorDepth = 2,
        .MinRnrTimer = 1,
        .LocalAckTimeout = 19,
        .RetryCount = 6,
        .RnrRetryCount = 1,
        .FlowControl = TRUE,
    };
}

void qp_advance(const struct side *side, const struct side *peer, IB_QP_STATE last)
{
    for (IB_QP_STATE state = qp_query(side->qp).State + 1; state <= last; state++) {
        IB_QP_ATTRIBUTES_MODIFY step = qp_step(side, peer, state);
        ok(iba_modify_qp(side->qp, &step, NULL));
    }
}

void connect_sides(IB_QP_TYPE type)
{
    qp_make(&a, type);
    qp_make(&b, type);
    qp_advance(&a, &b, QPStateReadyToSend);
    qp_advance(&b, &a, QPStateReadyToSend);
}

IB_LOCAL_DATASEGMENT segment(const struct side *side, uint32_t offset, uint32_t length)
{
    return (IB_LOCAL_DATASEGMENT){side->region.address + offset, side->region.lkey, length};
}

IB_WORK_REQ2 request(IB_WR_OP operation, IB_LOCAL_DATASEGMENT *local)
{
    return (IB_WORK_REQ2){
        .DSList = local,
        .DSListDepth = 1,
        .WorkReqId = 99,
        .MessageLen = local->Length,
        .Operation = operation,
        .Req.SendRC = {.Options.s.SignaledCompletion = 1,
                       .RemoteDS = {b.region.address, b.region.rkey, 0}},
    };
}

IB_WORK_REQ2 datagram(IB_LOCAL_DATASEGMENT *local, IB_HANDLE av, uint32_t qp_number, IB_Q_KEY qkey)
{
    IB_WORK_REQ2 work = request(WROpSend, local);
    work.Req.SendUD = (struct _IB_SEND_UD2){
        .Options.s.SignaledCompletion = 1, .QPNumber = qp_number, .Qkey = qkey, .AVHandle = av};
    return work;
}

IB_HANDLE av_make(const struct side *side, IB_ADDRESS_VECTOR address)
{
    IB_HANDLE av;
    ok(iba_create_av(side->ca, side->pd, &address, &av));
    return av;
}

void post_receive(const struct side *side, uint64_t id, uint32_t length)
{
    IB_LOCAL_DATASEGMENT local = segment(side, 0, length);
    IB_WORK_REQ2_RECV work = {
        .DSList = &local, .DSListDepth = 1, .WorkReqId = id, .Operation = WROpRecv};
    ok(iba_post_recv2(side->qp, (IB_WORK_REQ2 *)&work, NULL));
}

IB_WORK_COMPLETION take(const struct side *side)
{
    IB_WORK_COMPLETION completion;
    FSTATUS status;
    await((status = iba_poll_cq(side->cq, &completion)) != FNOT_DONE);
    ok(status);
    return completion;
}

IB_WORK_COMPLETION execute(IB_WORK_REQ2 work)
{
    ok(iba_post_send2(a.qp, &work, NULL));
    IB_WORK_COMPLETION completion = take(&a);
    same(completion.WorkReqId, work.WorkReqId);
    return completion;
}

IB_WC_STATUS rdma(IB_WR_OP operation, uint64_t address, IB_R_KEY rkey, uint32_t length)
{
    connect_sides(QPTypeReliableConnected);
    IB_LOCAL_DATASEGMENT local = segment(&a, 0, length);
    IB_WORK_REQ2 work = request(operation, &local);
    work.Req.SendRC.RemoteDS = (IB_REMOTE_DATASEGMENT){address, rkey, 0};
    return execute(work).Status;
}

void flush(struct side *side, uint32_t count)
{
    if (!side->qp) {
        qp_make(side, QPTypeUnreliableDatagram);
        qp_advance(side, side, QPStateInit);
        ok(iba_error_qp(side->qp, NULL));
    }
    for (uint32_t id = 0; id < count; id++)
        post_receive(side, id, 1);
}

void set_port_state(EUI64 wanted, IB_PORT_STATE state)
{
    EUI64 guid;
    IB_HANDLE ca;
    IB_CA_ATTRIBUTES adapter;
    ok(iba_get_ca_for_port(wanted, &guid));
    ok(iba_query_ca_by_guid_alloc(guid, &adapter));
    for (IB_PORT_ATTRIBUTES *port = adapter.PortAttributesList; port; port = port->Next)
        port->PortState = port->GUID == wanted ? state : PortStateNop;
    ok(iba_open_ca(guid, NULL, NULL, NULL, &ca));
    ok(iba_modify_ca(ca, &adapter));
    ok(iba_close_ca(ca));
    MemoryDeallocate(adapter.PortAttributesList);
}

EUI64 port_guid(uint32 ca, uint32 port)
{
    EUI64 guid;
    ok(iba_get_portguid(ca, port, NULL, &guid, NULL, NULL, NULL, NULL));
    return guid;
}

EUI64 ca_guid(uint32 ca)
{
    EUI64 guid;
    ok(iba_get_ca_for_port(port_guid(ca, 1), &guid));
    return guid;
}
