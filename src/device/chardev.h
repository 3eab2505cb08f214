/* The numbers of the nodes in /dev/infiniband. They are the kernel's, which gives rdma_cm whichever
 * minor is free. */
#pragma once

#define INFINIBAND_MAJOR 231
#define UVERBS_MINOR     192
#define UMAD_MINOR       0
#define ISSM_MINOR       64
#define MISC_MAJOR       10
#define RDMA_CM_MINOR    58
