#include "frontend/uverbs/events.h"

#include <errno.h>
#include <rdma/ib_user_verbs.h>
#include <stdlib.h>
#include <unistd.h>

#include "diagnostics/explain.h"
#include "frontend/uverbs/driver.h"
#include "os/emulated.h"
#include "os/libc.h"

/* The value of an asynchronous event's letter is its type, with the port's number above it. */
#define PORT_SHIFT 32

/* Each event that is read is counted, since destroying its object waits for as many
 * acknowledgements. */
static void describe_asynchronous(struct letter letter, void *buffer)
{
    struct uverbs_object *object = letter.subject;
    struct ib_uverbs_async_event_desc event = {.element = object ? object->user_handle
                                                                 : letter.value >> PORT_SHIFT,
                                               .event_type = (uint32_t)letter.value};
    if (object)
        object->events_read++;
    memcpy(buffer, &event, sizeof(event));
}

static void describe_completion(struct letter letter, void *buffer)
{
    struct uverbs_cq *cq = letter.subject;
    struct ib_uverbs_comp_event_desc event = {.cq_handle = cq->object.user_handle};
    cq->notifications_read++;
    memcpy(buffer, &event, sizeof(event));
}

static ssize_t queue_read(void *state, int fd, void *buffer, size_t length)
{
    (void)fd;
    struct event_queue *queue = state;
    size_t size = queue->is_channel ? sizeof(struct ib_uverbs_comp_event_desc)
                                    : sizeof(struct ib_uverbs_async_event_desc);
    if (length < size)
        return -EINVAL;

    struct letter letter;
    hca_lock(queue->hca);
    int error = device_wait(queue->hca, &queue->mailbox, &letter);
    if (!error)
        (queue->is_channel ? describe_completion : describe_asynchronous)(letter, buffer);
    hca_unlock(queue->hca);
    return error ? error : (ssize_t)size;
}

static ssize_t queue_write(void *state, int fd, const void *buffer, size_t length)
{
    (void)state, (void)fd, (void)buffer, (void)length;
    return -EBADF;
}

static void queue_release(void *state)
{
    struct event_queue *queue = state;
    struct hca *hca = queue->hca;
    hca_lock(hca);
    event_queue_put(queue);
    hca_unlock(hca);
}

static const struct emulated_operations queue_operations = {
    .read = queue_read, .write = queue_write, .release = queue_release};

static int give_descriptor(struct event_queue *queue)
{
    int fd = mailbox_hand_over(&queue->mailbox);
    if (fd < 0)
        return fd;
    hca_unlock(queue->hca);
    int error = emulated_attach(fd, &queue_operations, queue, NULL);
    hca_lock(queue->hca);
    if (error)
        REAL(close)(fd);
    return error ? error : fd;
}

int event_queue_open(struct hca *hca, bool is_channel, struct event_queue **queue)
{
    struct event_queue *made = malloc(sizeof(*made));
    if (!made)
        return refuse(ENOMEM, "no memory for a queue of events");
    *made = (struct event_queue){.hca = hca, .references = 1, .is_channel = is_channel};
    int error =
        mailbox_open(&made->mailbox, is_channel ? MAILBOX_COMPLETIONS : MAILBOX_ASYNCHRONOUS);
    if (error) {
        free(made);
        return error;
    }
    int fd = give_descriptor(made);
    if (fd < 0)
        event_queue_put(made);
    else
        *queue = made;
    return fd;
}

int event_queue_find_channel(struct hca *hca, int fd, struct event_queue **queue)
{
    /* Letting go of an emulated file may release it, which takes the lock. */
    hca_unlock(hca);
    struct emulated_file *file = emulated_get(fd);
    struct event_queue *found = file && file->operations == &queue_operations ? file->state : NULL;
    bool usable = found && found->is_channel && file->opener == getpid();
    if (usable) {
        hca_lock(hca);
        found->references++;
        hca_unlock(hca);
        *queue = found;
    }
    if (file)
        emulated_put(file);
    hca_lock(hca);
    return usable ? 0 : refuse(EBADF, "descriptor %d is not a completion channel", fd);
}

void event_queue_put(struct event_queue *queue)
{
    if (!queue || --queue->references > 0)
        return;
    mailbox_close(&queue->mailbox);
    free(queue);
}

static void post(struct event_queue *queue, struct letter letter)
{
    if (mailbox_post(&queue->mailbox, letter))
        explain("an event was lost");
}

void events_post_asynchronous(struct context *context, const struct event *event)
{
    struct uverbs_file *file = container_of(context, struct uverbs_file, context);
    void *subject = event->object ? event->object->owner : NULL;
    bool of_work_queue = subject && event->object->kind == OBJECT_QP &&
                         ((const struct uverbs_qp *)subject)->is_work_queue;
    enum ibv_event_type type = of_work_queue ? IBV_EVENT_WQ_FATAL : event->type;
    if (file->events && !file->detached && (subject || !event->object))
        post(file->events, (struct letter){subject, type | (uint64_t)event->port << PORT_SHIFT});
}

void events_post_completion(struct cq *cq)
{
    struct uverbs_cq *owner = cq->object.owner;
    if (owner->channel && !owner->object.file->detached)
        post(owner->channel, (struct letter){.subject = owner});
}
