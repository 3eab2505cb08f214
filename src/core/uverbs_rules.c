#include "core/uverbs_rules.h"

#include <errno.h>
#include <linux/capability.h>
#include <sys/syscall.h>
#include <unistd.h>

#define QKEY_CONTROLLED 0x80000000U

/* A sandbox that hides the answer gets the benefit of the doubt. */
static bool has_net_raw(void)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = {0};
    return syscall(SYS_capget, &header, sets) != 0 ||
           sets[CAP_TO_INDEX(CAP_NET_RAW)].effective & CAP_TO_MASK(CAP_NET_RAW);
}

int uverbs_check_create_qp(const struct qp_init *init)
{
    if (init->flags && init->type != IBV_QPT_UD && init->type != IBV_QPT_RAW_PACKET)
        return refuse(EINVAL, "only UD and raw packet QPs take create_flags");
    return 0;
}

int uverbs_check_modify_qp(const struct qp *qp, const struct ibv_qp_attr *attr, int mask)
{
    if (mask & IBV_QP_ALT_PATH && qp->hca->settings.link != LINK_IB)
        return refuse(EINVAL, "Linux allows an alternate path only on InfiniBand; use --link ib");
    if (mask & IBV_QP_QKEY && attr->qkey & QKEY_CONTROLLED && !has_net_raw())
        return refuse(EPERM, "the Q_Key %#x has its top bit set, which needs CAP_NET_RAW",
                      attr->qkey);
    return 0;
}
