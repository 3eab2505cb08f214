/* Commands about completion queues and their channels. */
#include "frontend/uverbs/command.h"
#include "frontend/uverbs/events.h"
#include "frontend/uverbs/rings.h"

int command_create_comp_channel(struct call *call)
{
    struct ib_uverbs_create_comp_channel_resp *response = call->response;
    struct event_queue *channel;
    int fd = event_queue_open(file_hca(call->file), true, &channel);
    if (fd < 0)
        return fd;
    response->fd = fd;
    return 0;
}

/* The provider has rounded the size up to that of a ring, so it may pass a lowered limit. */
static int check_capacity(const struct uverbs_file *file, uint32_t capacity)
{
    uint32_t limit = min_u32(file_hca(file)->settings.limits.max_cqe, file->driver->max_cqe);
    if (capacity == 0 || capacity > file->driver->max_cqe || capacity / 2 > limit)
        return refuse(EINVAL, "a CQ holds from 1 to %u entries, not %u", limit, capacity);
    return 0;
}

static int check_request(const struct uverbs_file *file,
                         const struct ib_uverbs_ex_create_cq *request)
{
    uint32_t known = (file->driver->timestamp_mask ? IB_UVERBS_CQ_FLAGS_TIMESTAMP_COMPLETION : 0) |
                     (file->driver->ignores_overrun ? IB_UVERBS_CQ_FLAGS_IGNORE_OVERRUN : 0);
    if (request->comp_mask || request->flags & ~known)
        return refuse(EOPNOTSUPP, "the %s adapter has no CQ with flags %#x and comp_mask %#x",
                      file->driver->name, request->flags, request->comp_mask);
    if (request->comp_vector >= COMPLETION_VECTORS)
        return refuse(EINVAL, "comp_vector %u is not below %u", request->comp_vector,
                      COMPLETION_VECTORS);
    return check_capacity(file, request->cqe);
}

static int create(struct call *call, const struct ib_uverbs_ex_create_cq *request)
{
    struct uverbs_file *file = call->file;
    struct ib_uverbs_create_cq_resp *response = call->response;
    int error = check_request(file, request);
    if (error)
        return error;
    struct uverbs_cq *cq = handle_create(file, file->driver->cq_size, request->user_handle);
    if (!cq)
        return -ENOMEM;
    *response =
        (struct ib_uverbs_create_cq_resp){.cq_handle = cq->object.handle, .cqe = request->cqe};
    call_return_number(call, cq->object.handle);

    /* The entries go to the ring, so the core needs no room for them. */
    struct cq_attr attr = {.capacity = 1,
                           .timestamps = file->driver->stamps_always ||
                                         request->flags & IB_UVERBS_CQ_FLAGS_TIMESTAMP_COMPLETION,
                           .ignore_overrun = request->flags & IB_UVERBS_CQ_FLAGS_IGNORE_OVERRUN,
                           .notify = events_post_completion,
                           .sink = rings_complete};
    struct cq *core = NULL;
    if (request->comp_channel >= 0)
        error = event_queue_find_channel(file_hca(file), request->comp_channel, &cq->channel);
    if (!error)
        error = file->driver->map_cq(cq, &response->cqe, &call->driver);
    if (!error)
        error = cq_create(&file->context, &attr, &core);
    if (error) {
        cq_leave_channel(cq);
    } else {
        core->attr.capacity = response->cqe;
        core->channel = cq->channel ? &cq->channel->mailbox : NULL;
    }
    return handle_finish(&cq->object, error, core);
}

int command_create_cq(struct call *call)
{
    const struct ib_uverbs_create_cq *request = call->request;
    return create(call, &(struct ib_uverbs_ex_create_cq){.user_handle = request->user_handle,
                                                         .cqe = request->cqe,
                                                         .comp_vector = request->comp_vector,
                                                         .comp_channel = request->comp_channel});
}

int command_create_cq_ex(struct call *call)
{
    struct ib_uverbs_ex_create_cq_resp *response = call->response;
    response->response_length = sizeof(*response);
    return create(call, call->request);
}

int command_resize_cq(struct call *call)
{
    const struct ib_uverbs_resize_cq *request = call->request;
    struct ib_uverbs_resize_cq_resp *response = call->response;
    const struct driver *driver = call->file->driver;
    if (!driver->resize_cq)
        return refuse(EOPNOTSUPP, "the %s adapter cannot resize a CQ", driver->name);
    struct uverbs_cq *cq = handle_find(call->file, OBJECT_CQ, request->cq_handle);
    int error = cq ? check_capacity(call->file, request->cqe) : -EINVAL;
    response->cqe = request->cqe;
    if (!error)
        error = driver->resize_cq(cq, &response->cqe, &call->driver);
    if (!error)
        core_cq(cq)->attr.capacity = response->cqe;
    return error;
}

void cq_leave_channel(struct uverbs_cq *cq)
{
    if (cq->channel)
        mailbox_withdraw(&cq->channel->mailbox, cq);
    event_queue_put(cq->channel);
    cq->channel = NULL;
}

int command_destroy_cq(struct call *call)
{
    const struct ib_uverbs_destroy_cq *request = call->request;
    struct ib_uverbs_destroy_cq_resp *response = call->response;
    struct uverbs_cq *cq = handle_find(call->file, OBJECT_CQ, request->cq_handle);
    int error = cq ? cq_destroy(core_cq(cq)) : handle_absence(call->file, request->cq_handle);
    if (error)
        return error;
    response->comp_events_reported = cq->notifications_read;
    response->async_events_reported = cq->object.events_read;
    cq_leave_channel(cq);
    handle_destroy(&cq->object);
    return 0;
}
