#include "core/xrc_domain.h"

#include <errno.h>
#include <stdlib.h>

#include "core/transport.h"

int xrc_domain_init(struct xrc_domain *domain, struct device *device)
{
    *domain = (struct xrc_domain){.context.on_event = xrc_pass_event,
                                  .sharing = device->hca->ops->xrc,
                                  .targets = calloc(NODE_SIZE, sizeof(struct xrc_target *))};
    context_open(&domain->context, device);
    return domain->targets ? 0 : refuse(ENOMEM, "there is no memory for another XRC domain");
}

void xrc_domain_end(struct xrc_domain *domain)
{
    xrc_free_targets(domain);
    context_close(&domain->context);
    list_remove(&domain->link);
    free(domain->targets);
}

int xrcd_open(struct context *context, int fd, int flags, struct xrcd **result)
{
    struct hca *hca = context->hca;
    if (!hca_has_qp_type(hca, IBV_QPT_XRC_RECV))
        return refuse(EOPNOTSUPP, "%s has no XRC", hca_rules(hca)->name);
    if (hca_require(hca, FEATURE_XRC))
        return -EOPNOTSUPP;
    struct xrcd *xrcd = object_create(context, OBJECT_XRCD, sizeof(*xrcd));
    if (!xrcd)
        return -ENOMEM;
    int error = hca->ops->xrc->open(context->device, fd, flags, &xrcd->domain);
    if (error) {
        object_destroy(&xrcd->object);
        return error;
    }
    xrcd->domain->openings++;
    *result = xrcd;
    return 0;
}

int xrcd_close(struct xrcd *xrcd)
{
    int error = object_check_unused(&xrcd->object);
    if (error)
        return error;
    if (--xrcd->domain->openings == 0)
        xrcd->domain->sharing->close(xrcd->domain);
    object_destroy(&xrcd->object);
    return 0;
}

void xrc_after_fork(struct hca *hca)
{
    list_for_each (struct xrc_domain, domain, &hca->xrcds, link) {
        xrc_free_targets(domain);
        domain->shared = NULL;
        domain->inherited = true;
        list_remove(&domain->link);
    }
}
