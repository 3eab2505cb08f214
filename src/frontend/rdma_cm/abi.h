/* The kernel's rdma_cm ABI beside librdmacm's own header. Both declare the enumerators below, with
 * the same values, so the kernel's are renamed out of the way. */
#pragma once

#include "protocol/cm/manager.h"

#define RDMA_PS_IPOIB                         KERNEL_PS_IPOIB
#define RDMA_PS_IB                            KERNEL_PS_IB
#define RDMA_PS_TCP                           KERNEL_PS_TCP
#define RDMA_PS_UDP                           KERNEL_PS_UDP
#define RDMA_OPTION_ID                        KERNEL_OPTION_ID
#define RDMA_OPTION_IB                        KERNEL_OPTION_IB
#define RDMA_OPTION_ID_TOS                    KERNEL_OPTION_ID_TOS
#define RDMA_OPTION_ID_REUSEADDR              KERNEL_OPTION_ID_REUSEADDR
#define RDMA_OPTION_ID_AFONLY                 KERNEL_OPTION_ID_AFONLY
#define RDMA_OPTION_ID_ACK_TIMEOUT            KERNEL_OPTION_ID_ACK_TIMEOUT
#define RDMA_OPTION_IB_PATH                   KERNEL_OPTION_IB_PATH
#define RDMA_MC_JOIN_FLAG_FULLMEMBER          KERNEL_MC_JOIN_FLAG_FULLMEMBER
#define RDMA_MC_JOIN_FLAG_SENDONLY_FULLMEMBER KERNEL_MC_JOIN_FLAG_SENDONLY_FULLMEMBER
#define RDMA_MC_JOIN_FLAG_RESERVED            KERNEL_MC_JOIN_FLAG_RESERVED
#include <rdma/rdma_user_cm.h>
#undef RDMA_PS_IPOIB
#undef RDMA_PS_IB
#undef RDMA_PS_TCP
#undef RDMA_PS_UDP
#undef RDMA_OPTION_ID
#undef RDMA_OPTION_IB
#undef RDMA_OPTION_ID_TOS
#undef RDMA_OPTION_ID_REUSEADDR
#undef RDMA_OPTION_ID_AFONLY
#undef RDMA_OPTION_ID_ACK_TIMEOUT
#undef RDMA_OPTION_IB_PATH
#undef RDMA_MC_JOIN_FLAG_FULLMEMBER
#undef RDMA_MC_JOIN_FLAG_SENDONLY_FULLMEMBER
#undef RDMA_MC_JOIN_FLAG_RESERVED

/* What Linux 6.18 added, under names that its header does not use. */
enum {
    COMMAND_RESOLVE_IB_SERVICE = 23,
    COMMAND_WRITE_CM_EVENT = 24,

    EVENT_ADDRINFO_ERROR = 17,
    EVENT_USER = 18,
    EVENT_INTERNAL = 19,
};

struct resolve_ib_service_command {
    uint32_t id, reserved;
    uint64_t service_id;
    char service_name[64];
    uint32_t flags, reserved_too;
};

struct write_cm_event_command {
    uint32_t id, reserved, event, status;
    uint64_t argument; /* The first member of a union, whose others Linux does not read. */
};
