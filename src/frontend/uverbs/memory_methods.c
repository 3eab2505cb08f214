/* Methods about on-demand regions and device memory. */
#include <stdlib.h>

#include "core/dm.h"
#include "frontend/uverbs/method.h"

static struct pd *find_pd(const struct method *method, uint16_t id)
{
    const struct uverbs_object *object = method_find(method, id, OBJECT_PD);
    return object ? container_of(object->core, struct pd, object) : NULL;
}

int method_advise_mr(const struct method *method)
{
    struct pd *pd = find_pd(method, UVERBS_ATTR_ADVISE_MR_PD_HANDLE);
    if (!pd)
        return -EINVAL;
    size_t count = method_length(method, UVERBS_ATTR_ADVISE_MR_SGE_LIST) / sizeof(struct ibv_sge);
    struct ibv_sge *sges = calloc(count + 1, sizeof(*sges));
    if (!sges)
        return refuse(ENOMEM, "no memory for a list of %zu ranges", count);
    int error = method_read(method, UVERBS_ATTR_ADVISE_MR_SGE_LIST, 0, sges, count * sizeof(*sges));
    if (!error)
        error = mr_advise(pd, (uint32_t)method_number(method, UVERBS_ATTR_ADVISE_MR_ADVICE),
                          (uint32_t)method_number(method, UVERBS_ATTR_ADVISE_MR_FLAGS), sges,
                          (uint32_t)count);
    free(sges);
    return error;
}

static int answer_keys(const struct method *method, const struct key *key)
{
    int error =
        method_answer(method, UVERBS_ATTR_REG_DM_MR_RESP_LKEY, &key->lkey, sizeof(key->lkey));
    return error ? error
                 : method_answer(method, UVERBS_ATTR_REG_DM_MR_RESP_RKEY, &key->rkey,
                                 sizeof(key->rkey));
}

int method_reg_dm_mr(const struct method *method)
{
    struct pd *pd = find_pd(method, UVERBS_ATTR_REG_DM_MR_PD_HANDLE);
    const struct uverbs_object *dm =
        method_find(method, UVERBS_ATTR_REG_DM_MR_DM_HANDLE, OBJECT_DM);
    struct uverbs_object *object;
    int error =
        pd && dm ? method_create_handle(method, UVERBS_ATTR_REG_DM_MR_HANDLE, &object) : -EINVAL;
    if (error)
        return error;
    struct mr *mr = NULL;
    error = dm_register(container_of(dm->core, struct dm, object), pd,
                        method_number(method, UVERBS_ATTR_REG_DM_MR_OFFSET),
                        method_number(method, UVERBS_ATTR_REG_DM_MR_LENGTH),
                        (uint32_t)method_number(method, UVERBS_ATTR_REG_DM_MR_ACCESS_FLAGS), &mr);
    if (!error && (error = answer_keys(method, &mr->key)))
        mr_deregister(mr);
    return handle_finish(object, error, mr);
}
