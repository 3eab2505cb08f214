/* IbAccess: the type of each verb, for tables of functions. vpi_export.h includes it. */
#ifndef SOFTHCA_IBA_VPI_CALLS_H
#define SOFTHCA_IBA_VPI_CALLS_H

#include "vpi_export.h"

typedef __typeof__(iba_open_ca) VPI_OPENCA;
typedef __typeof__(iba_query_ca) VPI_QUERYCA;
typedef __typeof__(iba_query_ca2) VPI_QUERYCA2;
typedef __typeof__(iba_set_compl_handler) VPI_SETCOMPLETIONHANDLER;
typedef __typeof__(iba_set_async_event_handler) VPI_SETASYNCEVENTHANDLER;
typedef __typeof__(iba_set_ca_context) VPI_SETCACONTEXT;
typedef __typeof__(iba_modify_ca) VPI_MODIFYCA;
typedef __typeof__(iba_close_ca) VPI_CLOSECA;
typedef __typeof__(iba_alloc_pd) VPI_ALLOCATEPD2;
typedef __typeof__(iba_alloc_sqp_pd) VPI_ALLOCATESQPPD;
typedef __typeof__(iba_free_pd) VPI_FREEPD;
typedef __typeof__(iba_alloc_rdd) VPI_ALLOCATERDD;
typedef __typeof__(iba_free_rdd) VPI_FREERDD;
typedef __typeof__(iba_create_av) VPI_CREATEAV;
typedef __typeof__(iba_modify_av) VPI_MODIFYAV;
typedef __typeof__(iba_query_av) VPI_QUERYAV;
typedef __typeof__(iba_destroy_av) VPI_DESTROYAV;
typedef __typeof__(iba_create_qp) VPI_CREATEQP;
typedef __typeof__(iba_modify_qp) VPI_MODIFYQP;
typedef __typeof__(iba_reset_qp) VPI_RESETQP;
typedef __typeof__(iba_init_qp) VPI_INITQP;
typedef __typeof__(iba_ready_ud_qp) VPI_READYUDQP;
typedef __typeof__(iba_reinit_qp) VPI_REINITQP;
typedef __typeof__(iba_error_qp) VPI_ERRORQP;
typedef __typeof__(iba_sendq_drain_qp) VPI_SENDQDRAINQP;
typedef __typeof__(iba_set_qp_context) VPI_SETQPCONTEXT;
typedef __typeof__(iba_query_qp) VPI_QUERYQP;
typedef __typeof__(iba_destroy_qp) VPI_DESTROYQP;
typedef __typeof__(iba_create_special_qp) VPI_CREATESPECIALQP;
typedef __typeof__(iba_attach_qp_to_mcgroup) VPI_ATTACHQPTOMULTICASTGROUP2;
typedef __typeof__(iba_detach_qp_from_mcgroup) VPI_DETACHQPFROMMULTICASTGROUP2;
typedef __typeof__(iba_create_cq) VPI_CREATECQ;
typedef __typeof__(iba_resize_cq) VPI_RESIZECQ;
typedef __typeof__(iba_set_cq_context) VPI_SETCQCONTEXT;
typedef __typeof__(iba_set_cq_compl_handler) VPI_SETCQCOMPLETIONHANDLER;
typedef __typeof__(iba_query_cq) VPI_QUERYCQ;
typedef __typeof__(iba_destroy_cq) VPI_DESTROYCQ;
typedef __typeof__(iba_register_mr) VPI_REGISTERMEMREGION;
typedef __typeof__(iba_register_pmr) VPI_REGISTERPHYSMEMREGION2;
typedef __typeof__(iba_register_contig_pmr) VPI_REGISTERCONTIGPHYSMEMREGION2;
typedef __typeof__(iba_query_mr) VPI_QUERYMEMREGION2;
typedef __typeof__(iba_deregister_mr) VPI_DEREGISTERMEMREGION;
typedef __typeof__(iba_modify_mr) VPI_MODIFYMEMREGION;
typedef __typeof__(iba_modify_pmr) VPI_MODIFYPHYSMEMREGION2;
typedef __typeof__(iba_modify_contig_pmr) VPI_MODIFYCONTIGPHYSMEMREGION2;
typedef __typeof__(iba_register_smr) VPI_REGISTERSHAREDMEMREGION2;
typedef __typeof__(iba_create_mw) VPI_CREATEMEMWINDOW;
typedef __typeof__(iba_query_mw) VPI_QUERYMEMWINDOW;
typedef __typeof__(iba_post_bind_mw) VPI_POSTMEMWINDOWBIND2;
typedef __typeof__(iba_destroy_mw) VPI_DESTROYMEMWINDOW;
typedef __typeof__(iba_post_send) VPI_POSTSEND;
typedef __typeof__(iba_post_send2) VPI_POSTSEND2;
typedef __typeof__(iba_post_recv) VPI_POSTRECV;
typedef __typeof__(iba_post_recv2) VPI_POSTRECV2;
typedef __typeof__(iba_poll_cq) VPI_POLLCQ;
typedef __typeof__(iba_peek_cq) VPI_PEEKCQ;
typedef __typeof__(iba_poll_and_rearm_cq) VPI_POLLANDREARMCQ2;
typedef __typeof__(iba_rearm_cq) VPI_REARMCQ;
typedef __typeof__(iba_rearm_n_cq) VPI_REARMNCQ;
typedef __typeof__(iba_query_ca_private_info) VPI_QUERYCA_PRIVATE_INFO;
typedef __typeof__(iba_query_pd_private_info) VPI_QUERYPD_PRIVATE_INFO;
typedef __typeof__(iba_query_qp_private_info) VPI_QUERYQP_PRIVATE_INFO;
typedef __typeof__(iba_query_cq_private_info) VPI_QUERYCQ_PRIVATE_INFO;
typedef __typeof__(iba_query_av_private_info) VPI_QUERYAV_PRIVATE_INFO;

/* Earlier forms, which IbAccess keeps to itself: there are no such calls. Most take a pointer where
 * the later form takes an IB_VIRT_ADDR. */

typedef FSTATUS VPI_SETCAINTERNAL(IB_HANDLE);
typedef FSTATUS VPI_ALLOCATEPD(IB_HANDLE, IB_HANDLE *);
typedef FSTATUS VPI_REGISTERPHYSMEMREGION(IB_HANDLE, void *, void *, uint64, uint32, IB_HANDLE,
                                          IB_ACCESS_CONTROL, IB_HANDLE *, void **, IB_L_KEY *,
                                          IB_R_KEY *);
typedef FSTATUS VPI_QUERYMEMREGION(IB_HANDLE, void **, uintn *, IB_HANDLE *, IB_ACCESS_CONTROL *,
                                   IB_L_KEY *, IB_R_KEY *);
typedef FSTATUS VPI_MODIFYPHYSMEMREGION(IB_HANDLE, IB_MR_MODIFY_REQ, void *, void *, uint64, uint32,
                                        IB_HANDLE, IB_ACCESS_CONTROL, IB_HANDLE *, void **,
                                        IB_L_KEY *, IB_R_KEY *);
typedef FSTATUS VPI_REGISTERSHAREDMEMREGION(IB_HANDLE, void *, IB_HANDLE, IB_ACCESS_CONTROL,
                                            IB_HANDLE *, void **, IB_L_KEY *, IB_R_KEY *);
typedef FSTATUS VPI_POSTMEMWINDOWBIND(IB_HANDLE, uint64, IB_HANDLE, IB_R_KEY, IB_HANDLE, IB_L_KEY,
                                      void *, uintn, IB_ACCESS_CONTROL, IB_MW_BIND_OPTIONS,
                                      IB_R_KEY *);

#endif
