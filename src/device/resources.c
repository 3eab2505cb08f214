#include "device/resources.h"

#include <errno.h>
#include <sys/mman.h>
#include <unistd.h>

#include "core/mr.h"
#include "core/qp.h"
#include "device/control_client.h"
#include "diagnostics/explain.h"
#include "os/fd.h"
#include "os/memory.h"

#define OWN_NUMBER_BITS 22

struct publication {
    uint32_t counts[RESOURCE_KINDS];
    uint32_t listed;
    struct resource resources[];
};

static void (*identifiers)(struct resource_walk *walk); /* Under hca_lock(). */

void resources_set_identifiers(void (*walk_identifiers)(struct resource_walk *walk))
{
    identifiers = walk_identifiers;
}

uint32_t resources_number(const struct hca *hca, uint32_t own)
{
    return hca->node << OWN_NUMBER_BITS | own % (1U << OWN_NUMBER_BITS);
}

void resources_add(struct resource_walk *walk, enum resource_kind kind,
                   const struct resource *resource)
{
    walk->counts[kind]++;
    if (kind == walk->kind)
        walk->visit(walk, resource);
}

static uint32_t pd_number(const struct pd *pd)
{
    return pd ? resources_number(object_hca(&pd->object), pd->object.handle) : 0;
}

static void describe_qp(const struct qp *qp, struct resource *resource)
{
    resource->number = qp->number;
    resource->port = qp->port ? qp->port->number : 0;
    resource->pd = pd_number(qp->init.pd);
    resource->type = qp_type_is_dc(qp->init.type) ? IBV_QPT_DRIVER : qp->init.type;
    resource->state = qp->state;
    resource->qp.peer = qp->attr.dest_qp_num;
    resource->qp.send_psn = qp->attr.sq_psn;
    resource->qp.receive_psn = qp->attr.rq_psn;
    resource->qp.migration = qp->attr.path_mig_state;
}

/* Returns RESOURCE_KINDS for what Linux does not list, and for a QP that a child has inherited. */
static enum resource_kind describe(const struct object *object, struct resource *resource)
{
    const struct qp *qp = (const void *)object;
    const struct mr *mr = (const void *)object;
    const struct srq *srq = (const void *)object;
    switch (object->kind) {
    case OBJECT_PD:
        return RESOURCE_PD;
    case OBJECT_CQ:
        resource->cq_entries = ((const struct cq *)(const void *)object)->attr.capacity;
        return RESOURCE_CQ;
    case OBJECT_QP:
        describe_qp(qp, resource);
        return qp->transport || qp->target ? RESOURCE_QP : RESOURCE_KINDS;
    case OBJECT_MR:
        resource->pd = pd_number(mr->key.pd);
        resource->mr.lkey = mr->key.lkey;
        resource->mr.rkey = mr->key.rkey;
        resource->mr.length = mr->key.length;
        return RESOURCE_MR;
    case OBJECT_SRQ:
        resource->pd = pd_number(srq->pd);
        resource->type = srq->xrcd ? IBV_SRQT_XRC : IBV_SRQT_BASIC;
        return RESOURCE_SRQ;
    default:
        return RESOURCE_KINDS;
    }
}

static void walk_context(struct resource_walk *walk, struct context *context, uint32_t number)
{
    resources_add(walk, RESOURCE_CONTEXT, &(struct resource){.number = number});
    for (int i = 0; i < OBJECT_KINDS; i++) {
        list_for_each (struct object, object, &context->objects[i], link) {
            struct resource resource = {.number = resources_number(walk->hca, object->handle),
                                        .context = number,
                                        .users = object->users};
            enum resource_kind kind = describe(object, &resource);
            if (kind != RESOURCE_KINDS)
                resources_add(walk, kind, &resource);
        }
    }
}

static void walk_process(struct resource_walk *walk)
{
    uint32_t count = 0;
    list_for_each (struct context, context, &walk->hca->devices[walk->device].contexts, link)
        walk_context(walk, context, resources_number(walk->hca, ++count));
    if (identifiers)
        identifiers(walk);
}

struct publishing {
    struct resource_walk walk;
    struct publication *publication;
};

static void publish_one(struct resource_walk *walk, const struct resource *resource)
{
    struct publication *publication = container_of(walk, struct publishing, walk)->publication;
    publication->resources[publication->listed++] = *resource;
}

static int publish(struct hca *hca, uint32_t device, uint32_t kind, uint32_t *size)
{
    struct resource_walk count = {hca, device, .kind = RESOURCE_KINDS};
    walk_process(&count);
    uint32_t listed = kind < RESOURCE_KINDS ? count.counts[kind] : 0;
    *size = (uint32_t)(sizeof(struct publication) + listed * sizeof(struct resource));
    int fd = memory_create_shared("softhca-resources", *size);
    if (fd < 0)
        return fd;
    struct publishing publishing = {{hca, device, kind, .visit = publish_one},
                                    memory_map_shared(fd, *size)};
    if (!publishing.publication) {
        fd_close(fd);
        return -ENOMEM;
    }
    memcpy(publishing.publication->counts, count.counts, sizeof(count.counts));
    if (listed)
        walk_process(&publishing.walk);
    munmap(publishing.publication, *size);
    return fd;
}

int resources_publish(struct hca *hca, uint32_t device, uint32_t kind, uint32_t *size)
{
    if (device >= hca->settings.devices)
        return refuse(ENODEV, "there is no device %u", device);
    hca_lock(hca);
    int fd = publish(hca, device, kind, size);
    hca_unlock(hca);
    return fd;
}

struct asking {
    struct control_client client;
    struct resource_walk *walk;
};

static void take_publication(struct control_client *client, pid_t pid, const struct reply *reply,
                             int fd)
{
    struct resource_walk *walk = container_of(client, struct asking, client)->walk;
    size_t size = reply->snapshot_size;
    cause_set("%s", reply->error ? reply->cause : "its answer could not be read");
    struct publication *publication =
        !reply->error && size >= sizeof(*publication) ? memory_map_shared(fd, size) : NULL;
    if (!publication) {
        if (reply->error != -ENODEV)
            explain("the list of resources leaves out pid %d", pid);
        return;
    }
    for (int kind = 0; kind < RESOURCE_KINDS; kind++)
        walk->counts[kind] += publication->counts[kind];
    walk->pid = pid;
    size_t listed = (size - sizeof(*publication)) / sizeof(struct resource);
    for (size_t i = 0; i < listed && walk->kind != RESOURCE_KINDS; i++)
        walk->visit(walk, &publication->resources[i]);
    munmap(publication, size);
}

void resources_walk_fabric(struct resource_walk *walk)
{
    struct hca *hca = walk->hca;
    walk->pid = getpid();
    hca_lock(hca);
    walk_process(walk);
    uint32_t node = hca->node;
    hca_unlock(hca);
    struct asking asking = {
        {.fabric = hca->settings.fabric,
         .question = {.kind = QUESTION_RESOURCES, .device = walk->device, .resource = walk->kind},
         .skipped_node = node,
         .take = take_publication},
        walk,
    };
    control_ask(&asking.client);
}
