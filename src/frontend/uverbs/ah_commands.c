/* Commands about address handles. A request carries its whole address, so these only check one, and
 * hold its PD. */
#include "frontend/uverbs/command.h"

int command_create_ah(struct call *call)
{
    const struct ib_uverbs_create_ah *request = call->request;
    const struct ib_uverbs_ah_attr *asked = &request->attr;
    struct pd *pd = handle_find_core(call->file, OBJECT_PD, request->pd_handle);
    if (!pd)
        return -EINVAL;
    struct uverbs_object *object = handle_create(call->file, sizeof(*object), request->user_handle);
    if (!object)
        return -ENOMEM;
    ((struct ib_uverbs_create_ah_resp *)call->response)->ah_handle = object->handle;

    struct ibv_ah_attr attr = {.grh = {.flow_label = asked->grh.flow_label,
                                       .sgid_index = asked->grh.sgid_index,
                                       .hop_limit = asked->grh.hop_limit,
                                       .traffic_class = asked->grh.traffic_class},
                               .dlid = asked->dlid,
                               .sl = asked->sl,
                               .src_path_bits = asked->src_path_bits,
                               .static_rate = asked->static_rate,
                               .is_global = asked->is_global,
                               .port_num = asked->port_num};
    memcpy(attr.grh.dgid.raw, asked->grh.dgid, sizeof(attr.grh.dgid.raw));
    struct ah *ah = NULL;
    int error = ah_create(pd, &attr, &ah);
    return handle_finish(object, error, ah);
}

int command_destroy_ah(struct call *call)
{
    const struct ib_uverbs_destroy_ah *request = call->request;
    struct uverbs_object *object = handle_find(call->file, OBJECT_AH, request->ah_handle);
    if (!object)
        return handle_absence(call->file, request->ah_handle);
    ah_destroy(container_of(object->core, struct ah, object));
    handle_destroy(object);
    return 0;
}
