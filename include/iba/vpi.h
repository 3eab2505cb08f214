/* IbAccess: work requests, completions and descriptions of memory. Includes all the other types. */
#ifndef SOFTHCA_IBA_VPI_H
#define SOFTHCA_IBA_VPI_H

#include "public/statustext.h"
#include "vpi_adapter.h"
#include "vpi_qp.h"

/* Whole pages. A physical address is an address of the calling process. */
typedef struct _IB_MR_PHYS_BUFFER {
    uint64 PhysAddr;
    uint64 Length;
} IB_MR_PHYS_BUFFER;

typedef union _IB_MR_MODIFY_REQ {
    uint16 AsUINT16;
    struct _IB_MR_MODIFY_REQ_S {
        uint16 Translation : 1;
        uint16 ProtectionDomain : 1;
        uint16 AccessControl : 1;
        uint16 Reserved : 13;
    } s;
} IB_MR_MODIFY_REQ;

typedef enum {
    WROpSend,
    WROpRdmaWrite,
    WROpRecv,
    WROpRdmaRead,
    WROpMWBind,
    WROpFetchAdd,
    WROpCompareSwap,
    WROpRecvUnsignaled
} IB_WR_OP;

typedef struct _IB_LOCAL_DATASEGMENT {
    uint64 Address;
    IB_L_KEY Lkey;
    uint32 Length;
} PACK_SUFFIX IB_LOCAL_DATASEGMENT;

typedef struct _IB_REMOTE_DATASEGMENT {
    uint64 Address;
    IB_R_KEY Rkey;
    uint32 Reserved;
} PACK_SUFFIX IB_REMOTE_DATASEGMENT;

/* Reserved bits must be zero, here and in the options of a bind. */
typedef union _IB_SEND_OPTIONS {
    uint16 AsUINT16;
    struct _IB_SEND_OPTIONS_S {
        uint16 Reserved1 : 3;
        uint16 InlineData : 1;
        uint16 ImmediateData : 1;
        uint16 Fence : 1;
        uint16 SignaledCompletion : 1;
        uint16 SolicitedEvent : 1;
        uint16 Reserved2 : 8;
    } s;
} IB_SEND_OPTIONS;

typedef union _IB_MW_BIND_OPTIONS {
    uint16 AsUINT16;
    struct _IB_MW_BIND_OPTIONS_S {
        uint16 Reserved1 : 5;
        uint16 Fence : 1;
        uint16 SignaledCompletion : 1;
        uint16 Reserved2 : 9;
    } s;
} IB_MW_BIND_OPTIONS;

/* The older form of a request. The QP's type and the operation select the member of Req. */
typedef struct _IB_WORK_REQ {
    uint64 WorkReqId;
    uint32 DSListDepth;
    IB_LOCAL_DATASEGMENT *DSList;
    uint32 MessageLen;
    IB_WR_OP Operation;
    union _IB_WR_REQ_TYPE {
        struct _IB_SEND_CONNECTED {
            uint32 ImmediateData;
            IB_SEND_OPTIONS Options;
            IB_REMOTE_DATASEGMENT RemoteDS;
        } SendRC, SendUC;
        struct _IB_ATOMIC_RC {
            IB_SEND_OPTIONS Options;
            IB_REMOTE_DATASEGMENT RemoteDS;
            uint64 SwapAddOperand;
            uint64 CompareOperand;
        } AtomicRC;
        struct _IB_SEND_UD {
            uint32 ImmediateData;
            IB_SEND_OPTIONS Options;
            uint32 QPNumber;
            IB_Q_KEY Qkey;
            IB_HANDLE AVHandle;
            IB_P_KEY PkeyIndex;
        } SendUD;
        struct _IB_RECV_UD {
            uint32 Reserved;
        } RecvUD, RecvRC, RecvUC, RecvRD;
        struct _IB_SEND_RD {
            uint32 ImmediateData;
            IB_SEND_OPTIONS Options;
            uint32 QPNumber;
            IB_Q_KEY Qkey;
            uint32 DestEECNumber;
            IB_REMOTE_DATASEGMENT RemoteDS;
        } SendRD;
        struct _IB_SEND_RAWD {
            uint32 QPNumber;
            IB_LID DestLID;
            IB_PATHBITS PathBits;
            IB_SL ServiceLevel;
            uint8 SignaledCompletion : 1;
            uint8 SolicitedEvent : 1;
            uint8 StaticRate : 6;
            uint16 EtherType;
        } SendRawD;
        struct _IB_MW_BIND_REQ {
            IB_HANDLE MWHandle;
            IB_R_KEY CurrentRkey;
            IB_HANDLE MRHandle;
            IB_LOCAL_DATASEGMENT MWBindSegment;
            IB_ACCESS_CONTROL AccessControl;
            IB_MW_BIND_OPTIONS Options;
            IB_R_KEY NewRkey; /* Set by iba_post_send. */
        } MWBind;
    } Req;
} IB_WORK_REQ;

struct _IB_SEND_CONNECTED2 {
    IB_SEND_OPTIONS Options;
    uint16 Reserved1;
    uint32 ImmediateData;
    IB_REMOTE_DATASEGMENT RemoteDS;
} PACK_SUFFIX;

struct _IB_ATOMIC_RC2 {
    IB_SEND_OPTIONS Options;
    uint16 Reserved1;
    uint32 Reserved2;
    IB_REMOTE_DATASEGMENT RemoteDS;
    uint64 SwapAddOperand;
    uint64 CompareOperand;
} PACK_SUFFIX;

struct _IB_SEND_UD2 {
    IB_SEND_OPTIONS Options;
    IB_P_KEY PkeyIndex; /* Read on a GSI QP. */
    uint32 ImmediateData;
    uint32 QPNumber;
    IB_Q_KEY Qkey;
    IB_HANDLE AVHandle;
} PACK_SUFFIX;

struct _IB_SEND_RD2 {
    IB_SEND_OPTIONS Options;
    uint16 Reserved1;
    uint32 ImmediateData;
    uint32 QPNumber;
    IB_Q_KEY Qkey;
    uint32 DestEECNumber;
    uint32 Reserved2;
    IB_REMOTE_DATASEGMENT RemoteDS;
} PACK_SUFFIX;

struct _IB_ATOMIC_RD2 {
    IB_SEND_OPTIONS Options;
    uint16 Reserved1;
    uint32 QPNumber;
    IB_Q_KEY Qkey;
    uint32 DestEECNumber;
    IB_REMOTE_DATASEGMENT RemoteDS;
    uint64 SwapAddOperand;
    uint64 CompareOperand;
} PACK_SUFFIX;

struct _IB_SEND_RAWD2 {
    uint32 QPNumber;
    IB_LID DestLID;
    IB_PATHBITS PathBits;
    IB_SL ServiceLevel;
    uint8 SignaledCompletion : 1;
    uint8 SolicitedEvent : 1;
    uint8 StaticRate : 6;
    uint8 Reserved;
    uint16 EtherType;
} PACK_SUFFIX;

/* What every request of the newer form begins with. */
#define IBA_WORK_REQ2_FIELDS                                                                       \
    struct _IB_WORK_REQ2 *Next;                                                                    \
    IB_LOCAL_DATASEGMENT *DSList;                                                                  \
    uint64 WorkReqId;                                                                              \
    uint32 MessageLen;                                                                             \
    uint32 DSListDepth;                                                                            \
    IB_WR_OP Operation

typedef struct _IB_WORK_REQ2 {
    IBA_WORK_REQ2_FIELDS;
    uint32 Reserved;
    union _IB_WR_REQ_TYPE2 {
        struct _IB_SEND_CONNECTED2 SendRC, SendUC;
        struct _IB_ATOMIC_RC2 AtomicRC;
        struct _IB_SEND_UD2 SendUD;
        struct _IB_SEND_RD2 SendRD;
        struct _IB_ATOMIC_RD2 AtomicRD;
        struct _IB_SEND_RAWD2 SendRawD;
    } PACK_SUFFIX Req;
} PACK_SUFFIX IB_WORK_REQ2;

/* Shorter requests, to be cast to IB_WORK_REQ2. Nothing past the member in use is read. */
typedef struct _IB_WORK_REQ2_RECV {
    IBA_WORK_REQ2_FIELDS;
} PACK_SUFFIX IB_WORK_REQ2_RECV;

#define IBA_WORK_REQ2_OF(name, ...)                                                                \
    typedef struct _IB_WORK_REQ2_##name {                                                          \
        IBA_WORK_REQ2_FIELDS;                                                                      \
        uint32 Reserved;                                                                           \
        union {                                                                                    \
            __VA_ARGS__;                                                                           \
        } PACK_SUFFIX Req;                                                                         \
    } PACK_SUFFIX IB_WORK_REQ2_##name

IBA_WORK_REQ2_OF(RCUC_SEND, struct _IB_SEND_CONNECTED2 SendRC, SendUC);
IBA_WORK_REQ2_OF(RC, struct _IB_SEND_CONNECTED2 SendRC; struct _IB_ATOMIC_RC2 AtomicRC);
IBA_WORK_REQ2_OF(UC, struct _IB_SEND_CONNECTED2 SendUC);
IBA_WORK_REQ2_OF(UD, struct _IB_SEND_UD2 SendUD);
IBA_WORK_REQ2_OF(RD_SEND, struct _IB_SEND_RD2 SendRD);
IBA_WORK_REQ2_OF(RD, struct _IB_SEND_RD2 SendRD; struct _IB_ATOMIC_RD2 AtomicRD);
IBA_WORK_REQ2_OF(RAW, struct _IB_SEND_RAWD2 SendRawD);

typedef enum {
    CQEventSelNextWC,
    CQEventSelNextSolicited
} IB_CQ_EVENT_SELECT;

typedef enum {
    WRStatusSuccess,
    WRStatusLocalLength,
    WRStatusLocalOp,
    WRStatusLocalProtection,
    WRStatusTransport,
    WRStatusWRFlushed,
    WRStatusRemoteConsistency,
    WRStatusMWBind,
    WRStatusRemoteAccess,
    WRStatusRemoteOp,
    WRStatusRemoteInvalidReq,
    WRStatusSeqErrRetry,
    WRStatusRnRRetry,
    WRStatusTimeoutRetry,
    WRStatusBadResponse,
    WRStatusInvalidLocalEEC,
    WRStatusInvalidLocalEECState,
    WRStatusInvalidLocalEECOp,
    WRStatusLocalRDDViolation,
    WRStatusRemoteInvalidRDReq,
    WRStatusLocalAccess,
    WRStatusRemoteAborted
} IB_WC_STATUS;

typedef enum {
    WCTypeSend,
    WCTypeRdmaWrite,
    WCTypeRecv,
    WCTypeRdmaRead,
    WCTypeMWBind,
    WCTypeFetchAdd,
    WCTypeCompareSwap
} IB_WC_TYPE;

typedef enum {
    WCRemoteOpSend,
    WCRemoteOpRdmaWrite
} IB_WC_REMOTE_OP;

typedef union _IB_RECV_FLAGS {
    uint8 AsUINT8;
    struct _IB_RECV_FLAGS_S {
        uint8 GlobalRoute : 1;
        uint8 Reserved : 7;
    } s;
} IB_RECV_FLAGS;

/* After a failure, rely only on WorkReqId and Status. Req is for receives, by the QP's type. */
typedef struct _IB_WORK_COMPLETION {
    uint64 WorkReqId;
    IB_WC_TYPE WcType;
    IB_WC_STATUS Status;
    uint32 Length;
    union _IB_WC_REQ {
        struct _IB_WC_RECV_CONNECTED {
            IB_SEND_OPTIONS Options;
            uint32 ImmediateData;
            IB_WC_REMOTE_OP RemoteOp;
        } RecvRC, RecvUC;
        struct _IB_WC_RECV_UD {
            IB_SEND_OPTIONS Options;
            IB_RECV_FLAGS Flags;
            uint32 ImmediateData;
            uint32 SrcQPNumber;
            IB_LID SrcLID;
            IB_P_KEY PkeyIndex;
            IB_SL ServiceLevel;
            IB_PATHBITS DestPathBits;
        } RecvUD;
        struct _IB_WC_RECV_RD {
            IB_SEND_OPTIONS Options;
            uint32 ImmediateData;
            uint32 SrcQPNumber;
            uint32 DestEECNumber;
            IB_LID SrcLID;
            IB_SL ServiceLevel;
            uint8 FreedResourceCount;
        } RecvRD;
    } Req;
} IB_WORK_COMPLETION;

#ifdef __cplusplus
extern "C" {
#endif

/* The names of values, for messages. Each is a constant string, also for a value that has none. */
const char *iba_qp_type_msg(IB_QP_TYPE Type);
const char *iba_qp_state_msg(IB_QP_STATE State);
const char *iba_qp_apm_state_msg(IB_QP_APM_STATE State);
const char *iba_event_record_msg(IB_EVENT_RECORD *EventRecord);
const char *iba_wr_op_msg(IB_WR_OP Operation);
const char *iba_wc_status_msg(IB_WC_STATUS Status);
const char *iba_wc_type_msg(IB_WC_TYPE Type);
const char *iba_wc_remote_op_msg(IB_WC_REMOTE_OP Operation);

#ifdef __cplusplus
}
#endif

#endif
