/* The IbAccess verbs, on softhca. Build with `pkg-config --cflags --libs softhca-iba`.
 *
 * Any thread may make any call. A call that fails says why on stderr. A handle that is not open, or
 * is of another kind, gives FINVALID_PARAMETER. An output may be NULL, unless it is a new handle or
 * key of a bind, a completion, or the structure that a query is for. */
#ifndef SOFTHCA_IBA_VPI_EXPORT_H
#define SOFTHCA_IBA_VPI_EXPORT_H

#include "vpi.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Adapters. */

/* *CaCount gives the room in the list, and returns the number of adapters. FINSUFFICIENT_MEMORY if
 * they do not fit. */
FSTATUS iba_get_caguids(uint32 *CaCount, EUI64 *CaGuidList);

/* Either callback may be NULL. */
FSTATUS iba_open_ca(EUI64 CaGUID, IB_COMPLETION_CALLBACK CompletionCallback,
                    IB_ASYNC_EVENT_CALLBACK AsyncEventCallback, void *Context, IB_HANDLE *CaHandle);

/* Set PortAttributesList and its size first. If the ports do not fit, the rest is filled in, with
 * the size needed, and the status is FINSUFFICIENT_MEMORY. */
FSTATUS iba_query_ca(IB_HANDLE CaHandle, IB_CA_ATTRIBUTES *CaAttributes, void **Context);
FSTATUS iba_query_ca2(IB_HANDLE CaHandle, IB_CA_ATTRIBUTES2 *CaAttributes, void **Context);

/* Takes what iba_query_ca gave, with changes to SystemImageGuid, and to a port's Capabilities,
 * PortState (down or active) and QkeyViolationCounter (zero). */
FSTATUS iba_modify_ca(IB_HANDLE CaHandle, IB_CA_ATTRIBUTES *CaAttributes);

FSTATUS iba_set_compl_handler(IB_HANDLE CaHandle, IB_COMPLETION_CALLBACK CompletionCallback);
FSTATUS iba_set_async_event_handler(IB_HANDLE CaHandle, IB_ASYNC_EVENT_CALLBACK AsyncEventCallback);
FSTATUS iba_set_ca_context(IB_HANDLE CaHandle, void *Context);

/* Destroys whatever is left in it, and waits for its callback to return. */
FSTATUS iba_close_ca(IB_HANDLE CaHandle);

/* Domains. One from iba_alloc_sqp_pd takes no QPs but special ones. */

FSTATUS iba_alloc_pd(IB_HANDLE CaHandle, uint32 MaxAVs, IB_HANDLE *PdHandle);
FSTATUS iba_alloc_sqp_pd(IB_HANDLE CaHandle, uint32 MaxAVs, IB_HANDLE *PdHandle);
FSTATUS iba_free_pd(IB_HANDLE PdHandle);

/* The adapter has no reliable datagrams, so these two always fail. */
FSTATUS iba_alloc_rdd(IB_HANDLE CaHandle, IB_HANDLE *RddHandle);
FSTATUS iba_free_rdd(IB_HANDLE RddHandle);

/* Address vectors. */

FSTATUS iba_create_av(IB_HANDLE CaHandle, IB_HANDLE PdHandle, IB_ADDRESS_VECTOR *AddressVector,
                      IB_HANDLE *AvHandle);
FSTATUS iba_modify_av(IB_HANDLE AvHandle, IB_ADDRESS_VECTOR *AddressVector);
FSTATUS iba_query_av(IB_HANDLE AvHandle, IB_ADDRESS_VECTOR *AddressVector, IB_HANDLE *PdHandle);
FSTATUS iba_destroy_av(IB_HANDLE AvHandle);

/* Queue pairs. */

FSTATUS iba_create_qp(IB_HANDLE CaHandle, IB_QP_ATTRIBUTES_CREATE *QpCreateAttributes,
                      void *Context, IB_HANDLE *QpHandle, IB_QP_ATTRIBUTES_QUERY *QpAttributes);

/* QP0 or QP1 of a port. FBUSY if this process has it already. */
FSTATUS iba_create_special_qp(IB_HANDLE CaHandle, EUI64 PortGUID,
                              IB_QP_ATTRIBUTES_CREATE *QpCreateAttributes, void *Context,
                              IB_HANDLE *QpHandle, IB_QP_ATTRIBUTES_QUERY *QpAttributes);

FSTATUS iba_modify_qp(IB_HANDLE QpHandle, IB_QP_ATTRIBUTES_MODIFY *QpModifyAttributes,
                      IB_QP_ATTRIBUTES_QUERY *QpAttributes);

/* Short forms of iba_modify_qp. iba_ready_ud_qp goes through Init to ReadyToSend, and iba_reinit_qp
 * through Reset to Init, with the port, keys and rights that the QP had. */
FSTATUS iba_reset_qp(IB_HANDLE QpHandle, IB_QP_ATTRIBUTES_QUERY *QpAttributes);
FSTATUS iba_init_qp(IB_HANDLE QpHandle, EUI64 PortGuid, uint16 PkeyIndex,
                    IB_ACCESS_CONTROL AccessControl, IB_Q_KEY Qkey,
                    IB_QP_ATTRIBUTES_QUERY *QpAttributes);
FSTATUS iba_ready_ud_qp(IB_HANDLE QpHandle, EUI64 PortGuid, uint16 PkeyIndex, IB_Q_KEY Qkey,
                        IB_QP_ATTRIBUTES_QUERY *QpAttributes);
FSTATUS iba_reinit_qp(IB_HANDLE QpHandle, IB_QP_ATTRIBUTES_QUERY *QpAttributes);
FSTATUS iba_error_qp(IB_HANDLE QpHandle, IB_QP_ATTRIBUTES_QUERY *QpAttributes);
FSTATUS iba_sendq_drain_qp(IB_HANDLE QpHandle, boolean EnableSQDAsyncEvent,
                           IB_QP_ATTRIBUTES_QUERY *QpAttributes);

FSTATUS iba_set_qp_context(IB_HANDLE QpHandle, void *Context);
FSTATUS iba_query_qp(IB_HANDLE QpHandle, IB_QP_ATTRIBUTES_QUERY *QpAttributes, void **Context);

/* Waits for a callback about the QP to return, unless it is called from there. */
FSTATUS iba_destroy_qp(IB_HANDLE QpHandle);

FSTATUS iba_attach_qp_to_mcgroup(IB_HANDLE QpHandle, IB_LID McgDestLid, IB_GID McgGID);
FSTATUS iba_detach_qp_from_mcgroup(IB_HANDLE QpHandle, IB_LID McgDestLid, IB_GID McgGID);

/* Completion queues. */

FSTATUS iba_create_cq(IB_HANDLE CaHandle, uint32 CqReqSize, void *Context, IB_HANDLE *CqHandle,
                      uint32 *CqSize);

/* FOVERRUN: the CQ has its new size, and the oldest completions were dropped to fit. */
FSTATUS iba_resize_cq(IB_HANDLE CqHandle, uint32 CqReqSize, uint32 *CqSize);

FSTATUS iba_set_cq_context(IB_HANDLE CqHandle, void *Context);

/* Stands in for the adapter's handler on this CQ, until it is set to NULL. */
FSTATUS iba_set_cq_compl_handler(IB_HANDLE CqHandle, IB_COMPLETION_CALLBACK CompletionCallback);

FSTATUS iba_query_cq(IB_HANDLE CqHandle, uint32 *CqSize, void **Context);

/* Waits for a callback about the CQ to return, unless it is called from there. */
FSTATUS iba_destroy_cq(IB_HANDLE CqHandle);

/* FNOT_DONE if the CQ is empty; FOVERRUN if it is empty and has overflowed. */
FSTATUS iba_poll_cq(IB_HANDLE CqHandle, IB_WORK_COMPLETION *WorkCompletion);

/* FSUCCESS if it holds NumWC completions, else FNOT_DONE; FINSUFFICIENT_RESOURCES if it never can.
 */
FSTATUS iba_peek_cq(IB_HANDLE CqHandle, uint32 NumWC);

/* Takes a completion, and arms the CQ if that leaves it empty.
 *   FSUCCESS      one taken, not armed: call again
 *   FCOMPLETED    the last one taken, armed
 *   FPOLL_NEEDED  one taken, armed, and more came meanwhile: poll until FNOT_DONE
 *   FNOT_DONE     none, armed */
FSTATUS iba_poll_and_rearm_cq(IB_HANDLE CqHandle, IB_CQ_EVENT_SELECT EventSelect,
                              IB_WORK_COMPLETION *WorkCompletion);

/* Each asks for one callback. Completions that the CQ already holds do not count. */
FSTATUS iba_rearm_cq(IB_HANDLE CqHandle, IB_CQ_EVENT_SELECT EventSelect);
FSTATUS iba_rearm_n_cq(IB_HANDLE CqHandle, uint16 NumWC);

/* Memory regions. */

FSTATUS iba_register_mr(IB_HANDLE CaHandle, void *VirtualAddress, uintn Length, IB_HANDLE PdHandle,
                        IB_ACCESS_CONTROL AccessControl, IB_HANDLE *MrHandle, IB_L_KEY *Lkey,
                        IB_R_KEY *Rkey);

/* PhysBufferList is an array of uint64, each the address of a page of this process. The region
 * begins IoVaOffset bytes into the first. */
FSTATUS iba_register_pmr(IB_HANDLE CaHandle, IB_VIRT_ADDR ReqIoVirtualAddress, void *PhysBufferList,
                         uint64 NumPhysBuffers, uint32 IoVaOffset, IB_HANDLE PdHandle,
                         IB_ACCESS_CONTROL AccessControl, IB_HANDLE *MrHandle,
                         IB_VIRT_ADDR *IoVirtualAddress, IB_L_KEY *Lkey, IB_R_KEY *Rkey);

/* The same with runs of pages. A single run at 0 covers whatever is mapped within its length. */
FSTATUS iba_register_contig_pmr(IB_HANDLE CaHandle, IB_VIRT_ADDR ReqIoVirtualAddress,
                                IB_MR_PHYS_BUFFER *PhysBufferList, uint64 NumPhysBuffers,
                                uint32 IoVaOffset, IB_HANDLE PdHandle,
                                IB_ACCESS_CONTROL AccessControl, IB_HANDLE *MrHandle,
                                IB_VIRT_ADDR *IoVirtualAddress, IB_L_KEY *Lkey, IB_R_KEY *Rkey);

/* A new region over the bytes of MrHandle, which may come from another process of the fabric. */
FSTATUS iba_register_smr(IB_HANDLE MrHandle, IB_VIRT_ADDR VirtualAddress, IB_HANDLE PdHandle,
                         IB_ACCESS_CONTROL AccessControl, IB_HANDLE *SharedMrHandle,
                         IB_VIRT_ADDR *SharedVirtualAddress, IB_L_KEY *Lkey, IB_R_KEY *Rkey);

/* These three replace MrHandle with *NewMrHandle, even when they fail and so change nothing else. A
 * region given a NULL PdHandle is out of reach until it is given a domain again. */
FSTATUS iba_modify_mr(IB_HANDLE MrHandle, IB_MR_MODIFY_REQ ModifyReqType, void *VirtualAddress,
                      uintn Length, IB_HANDLE PdHandle, IB_ACCESS_CONTROL AccessControl,
                      IB_HANDLE *NewMrHandle, IB_L_KEY *Lkey, IB_R_KEY *Rkey);
FSTATUS iba_modify_pmr(IB_HANDLE MrHandle, IB_MR_MODIFY_REQ ModifyReqType,
                       IB_VIRT_ADDR ReqIoVirtualAddress, void *PhysBufferList,
                       uint64 NumPhysBuffers, uint32 IoVaOffset, IB_HANDLE PdHandle,
                       IB_ACCESS_CONTROL AccessControl, IB_HANDLE *NewMrHandle,
                       IB_VIRT_ADDR *IoVirtualAddress, IB_L_KEY *Lkey, IB_R_KEY *Rkey);
FSTATUS iba_modify_contig_pmr(IB_HANDLE MrHandle, IB_MR_MODIFY_REQ ModifyReqType,
                              IB_VIRT_ADDR ReqIoVirtualAddress, IB_MR_PHYS_BUFFER *PhysBufferList,
                              uint64 NumPhysBuffers, uint32 IoVaOffset, IB_HANDLE PdHandle,
                              IB_ACCESS_CONTROL AccessControl, IB_HANDLE *NewMrHandle,
                              IB_VIRT_ADDR *IoVirtualAddress, IB_L_KEY *Lkey, IB_R_KEY *Rkey);

FSTATUS iba_query_mr(IB_HANDLE MrHandle, IB_VIRT_ADDR *VirtualAddress, uint64 *Length,
                     IB_HANDLE *PdHandle, IB_ACCESS_CONTROL *AccessControl, IB_L_KEY *Lkey,
                     IB_R_KEY *Rkey);
FSTATUS iba_deregister_mr(IB_HANDLE MrHandle);

/* Memory windows. */

FSTATUS iba_create_mw(IB_HANDLE CaHandle, IB_HANDLE PdHandle, IB_HANDLE *MwHandle, IB_R_KEY *Rkey);
FSTATUS iba_query_mw(IB_HANDLE MwHandle, IB_HANDLE *PdHandle, IB_R_KEY *Rkey);

/* MrLkey names the region, and MrHandle is ignored. A Length of 0 unbinds. */
FSTATUS iba_post_bind_mw(IB_HANDLE QpHandle, uint64 WorkReqId, IB_HANDLE MwHandle,
                         IB_R_KEY CurrentRkey, IB_HANDLE MrHandle, IB_L_KEY MrLkey,
                         IB_VIRT_ADDR VirtualAddress, uint64 Length,
                         IB_ACCESS_CONTROL AccessControl, IB_MW_BIND_OPTIONS Options,
                         IB_R_KEY *NewRkey);

FSTATUS iba_destroy_mw(IB_HANDLE MwHandle);

/* Work requests. Those of a list before *FailedWorkRequest have been posted. On the send queue, the
 * message is the first MessageLen bytes of the segments, or all of them if MessageLen is 0. */

FSTATUS iba_post_send(IB_HANDLE QpHandle, IB_WORK_REQ *WorkRequest);
FSTATUS iba_post_send2(IB_HANDLE QpHandle, IB_WORK_REQ2 *WorkRequestList,
                       IB_WORK_REQ2 **FailedWorkRequest);
FSTATUS iba_post_recv(IB_HANDLE QpHandle, IB_WORK_REQ *WorkRequest);
FSTATUS iba_post_recv2(IB_HANDLE QpHandle, IB_WORK_REQ2 *WorkRequestList,
                       IB_WORK_REQ2 **FailedWorkRequest);

/* What a kernel driver would tell its user-space half. There is none: *BufferSize becomes 0. */

FSTATUS iba_query_ca_private_info(IB_HANDLE CaHandle, uint32 *BufferSize, void *Buffer);
FSTATUS iba_query_pd_private_info(IB_HANDLE PdHandle, uint32 *BufferSize, void *Buffer);
FSTATUS iba_query_qp_private_info(IB_HANDLE QpHandle, uint32 *BufferSize, void *Buffer);
FSTATUS iba_query_cq_private_info(IB_HANDLE CqHandle, uint32 *BufferSize, void *Buffer);
FSTATUS iba_query_av_private_info(IB_HANDLE AvHandle, uint32 *BufferSize, void *Buffer);

#ifdef __cplusplus
}
#endif

#include "vpi_calls.h"

#endif
