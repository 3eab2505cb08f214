#include <rdma/fabric.h>
#include <rdma/fi_domain.h>
#include <string.h>

#include "cache.h"

static struct fid_domain *domain;

void cache_open(void)
{
    struct fi_info *hints = fi_allocinfo(), *info;
    struct fid_fabric *fabric;
    hints->fabric_attr->prov_name = strdup("verbs");
    hints->ep_attr->type = FI_EP_MSG;
    hints->domain_attr->mr_mode = FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
    CHECK(fi_getinfo(FI_VERSION(1, 9), NULL, NULL, 0, hints, &info) == 0);
    CHECK(fi_fabric(info->fabric_attr, &fabric, NULL) == 0);
    CHECK(fi_domain(fabric, info, &domain, NULL) == 0);
}

uint64_t cache_key(void *bytes, size_t length)
{
    struct fid_mr *mr;
    CHECK(fi_mr_reg(domain, bytes, length, FI_REMOTE_WRITE, 0, 0, 0, &mr, NULL) == 0);
    uint64_t key = fi_mr_key(mr);
    CHECK(fi_close(&mr->fid) == 0);
    return key;
}
