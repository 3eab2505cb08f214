#include "frontend/uverbs/scaling.h"

#include <stdlib.h>

#include "core/work_queue.h"
#include "frontend/uverbs/rings.h"

/* It has no object in the core. */
struct uverbs_table {
    struct uverbs_object object;
    uint32_t users, size;
    struct qp *queues[];
};

static int check_adapter(const struct call *call)
{
    const struct driver *driver = call->file->driver;
    return driver->map_wq ? 0
                          : refuse(EOPNOTSUPP, "the %s adapter has no work queues", driver->name);
}

static struct uverbs_qp *find_queue(const struct call *call, uint32_t handle)
{
    struct uverbs_qp *queue = handle_find(call->file, OBJECT_QP, handle);
    if (queue && queue->is_work_queue)
        return queue;
    cause_set("no WQ of this context has the handle %u", handle);
    return NULL;
}

static int describe_queue(const struct call *call, struct qp_init *init)
{
    const struct ib_uverbs_ex_create_wq *request = call->request;
    struct pd *pd = handle_find_core(call->file, OBJECT_PD, request->pd_handle);
    struct cq *cq = handle_find_core(call->file, OBJECT_CQ, request->cq_handle);
    if (!pd || !cq)
        return -EINVAL;
    uint32_t limit = call->file->driver->max_qp_wr;
    if (request->comp_mask || request->max_wr - 1 >= limit || request->max_sge > MAX_SGE)
        return refuse(EINVAL, "a WQ has 1 to %u receives of up to %u entries, and no comp_mask",
                      limit, MAX_SGE);
    return work_queue_describe(init, request->wq_type, request->create_flags, pd, cq,
                               request->max_wr, request->max_sge);
}

int command_create_wq(struct call *call)
{
    const struct ib_uverbs_ex_create_wq *request = call->request;
    struct uverbs_file *file = call->file;
    const struct limits *limits = &file_hca(file)->settings.limits;
    struct qp_init init;
    int error = check_adapter(call);
    if (error || (error = describe_queue(call, &init)))
        return error;
    struct uverbs_qp *queue =
        handle_create(file, file->driver->qp_size ?: sizeof(*queue), request->user_handle);
    if (!queue)
        return -ENOMEM;

    struct ibv_qp_cap *granted = &queue->granted;
    struct qp *core = NULL;
    queue->is_work_queue = true;
    *granted = init.cap;
    error = file->driver->map_wq(queue, granted, &call->driver);
    init.cap.max_recv_wr = core_size(request->max_wr, granted->max_recv_wr, limits->max_qp_wr);
    init.cap.max_recv_sge = core_size(request->max_sge, granted->max_recv_sge, limits->max_sge);
    if (!error)
        error = qp_create(&file->context, &init, &core);
    if (!error)
        error = queue_pair_adopt(call, queue, core);
    if (!error) {
        *(struct ib_uverbs_ex_create_wq_resp *)call->response =
            (struct ib_uverbs_ex_create_wq_resp){.response_length =
                                                     sizeof(struct ib_uverbs_ex_create_wq_resp),
                                                 .wq_handle = queue->object.handle,
                                                 .max_wr = granted->max_recv_wr,
                                                 .max_sge = granted->max_recv_sge,
                                                 .wqn = core->number};
    }
    return handle_finish(&queue->object, error, core);
}

int command_modify_wq(struct call *call)
{
    const struct ib_uverbs_ex_modify_wq *request = call->request;
    struct uverbs_qp *queue = find_queue(call, request->wq_handle);
    if (!queue)
        return -EINVAL;
    int error = work_queue_modify(core_qp(queue),
                                  &(struct ibv_wq_attr){.attr_mask = request->attr_mask,
                                                        .wq_state = request->wq_state,
                                                        .curr_wq_state = request->curr_wq_state});
    queue->rings_ready = core_qp(queue)->state != IBV_QPS_RESET;
    if (!queue->rings_ready)
        queue->receives.position = 0;
    return error;
}

int command_destroy_wq(struct call *call)
{
    const struct ib_uverbs_ex_destroy_wq *request = call->request;
    struct ib_uverbs_ex_destroy_wq_resp *response = call->response;
    struct uverbs_qp *queue = find_queue(call, request->wq_handle);
    if (!queue)
        return handle_absence(call->file, request->wq_handle);
    response->response_length = sizeof(*response);
    return queue_pair_destroy(queue, &response->events_reported);
}

/* When the file closes, the queues may have gone first. */
static void release_table(struct uverbs_object *object)
{
    const struct uverbs_table *table = container_of(object, struct uverbs_table, object);
    for (uint32_t i = 0; i < table->size && !object->file->detached; i++)
        ((struct uverbs_qp *)table->queues[i]->object.owner)->listings--;
}

static struct uverbs_table *find_table(const struct call *call, uint32_t handle)
{
    struct uverbs_object *object = table_get(&call->file->handles, handle);
    if (object && object->release == release_table)
        return container_of(object, struct uverbs_table, object);
    cause_set("no indirection table of this context has the handle %u", handle);
    return NULL;
}

static int list_queues(const struct call *call, struct uverbs_table *table, uint32_t size)
{
    for (; table->size < size; table->size++) {
        uint32_t handle;
        int error = call_read(
            call, sizeof(struct ib_uverbs_ex_create_rwq_ind_table) + table->size * sizeof(handle),
            &handle, sizeof(handle));
        struct uverbs_qp *queue = error ? NULL : find_queue(call, handle);
        if (!queue)
            return error ? error : -EINVAL;
        queue->listings++;
        table->queues[table->size] = core_qp(queue);
    }
    return 0;
}

int command_create_rwq_ind_table(struct call *call)
{
    const struct ib_uverbs_ex_create_rwq_ind_table *request = call->request;
    int error = check_adapter(call);
    if (error || (error = work_queue_check_table(request->log_ind_tbl_size)))
        return error;
    if (request->comp_mask)
        return refuse(EOPNOTSUPP, "a table takes no comp_mask");
    uint32_t size = 1U << request->log_ind_tbl_size;
    struct uverbs_table *table =
        handle_create(call->file, sizeof(*table) + size * sizeof(struct qp *), 0);
    if (!table)
        return -ENOMEM;
    table->object.release = release_table;
    *(struct ib_uverbs_ex_create_rwq_ind_table_resp *)call->response =
        (struct ib_uverbs_ex_create_rwq_ind_table_resp){
            .response_length = sizeof(struct ib_uverbs_ex_create_rwq_ind_table_resp),
            .ind_tbl_handle = table->object.handle,
            .ind_tbl_num = table->object.handle};
    error = list_queues(call, table, size);
    if (error)
        handle_destroy(&table->object);
    return error;
}

int command_destroy_rwq_ind_table(struct call *call)
{
    const struct ib_uverbs_ex_destroy_rwq_ind_table *request = call->request;
    struct uverbs_table *table = find_table(call, request->ind_tbl_handle);
    if (!table)
        return handle_absence(call->file, request->ind_tbl_handle);
    if (table->users > 0)
        return refuse(EBUSY, "%u QPs still use the table", table->users);
    handle_destroy(&table->object);
    return 0;
}

static void leave(struct uverbs_object *object)
{
    struct uverbs_hashing *hashing = container_of(object, struct uverbs_qp, object)->hashing;
    if (!object->file->detached)
        hashing->table->users--;
    free(hashing);
}

int hashing_join(struct call *call, struct uverbs_qp *qp, uint32_t table_handle,
                 struct qp_init *init)
{
    struct uverbs_hashing hashing = {.table = find_table(call, table_handle)};
    struct ibv_rx_hash_conf conf;
    int error =
        hashing.table ? work_queue_describe_hashing(init, hashing.table->queues[0]) : -EINVAL;
    if (!error)
        error = call->file->driver->read_hashing(&call->driver, &conf);
    if (!error)
        error = rss_init(&hashing.rss, &conf, hashing.table->queues, hashing.table->size);
    if (error)
        return error;
    qp->hashing = malloc(sizeof(hashing));
    if (!qp->hashing)
        return refuse(ENOMEM, "no memory for a QP's hash");
    *qp->hashing = hashing;
    qp->object.release = leave;
    hashing.table->users++;
    return 0;
}
