/* The list of devices, and opening, importing and closing one. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/fault.h"
#include "frontend/verbs/events.h"
#include "frontend/verbs/scaling.h"

struct user_device {
    struct ibv_device public;
    /* libmlx5 and libefa look here for their own operations, to tell whether a device is theirs. */
    void *provider[8];
    struct device *core;
};

/* Both under the adapter's lock. A device, once listed, stays valid for good. */
static struct user_device devices[MAX_DEVICES];
static struct list openings = {&openings, &openings};

static void describe_device(struct user_device *device, struct device *core)
{
    struct ibv_device *public = &device->public;
    device->core = core;
    public->node_type = hca_rules(core->hca)->node_type;
    public->transport_type = hca_rules(core->hca)->transport_type;
    snprintf(public->name, sizeof(public->name), "%s", core->name);
    snprintf(public->dev_name, sizeof(public->dev_name), "uverbs%u", core->index);
    snprintf(public->dev_path, sizeof(public->dev_path), "/sys/class/infiniband_verbs/uverbs%u",
             core->index);
    snprintf(public->ibdev_path, sizeof(public->ibdev_path), "/sys/class/infiniband/%s",
             core->name);
}

struct ibv_device **verbs_get_device_list(struct hca *hca, int error, int *count)
{
    if (count)
        *count = 0;
    if (end_with_errno("ibv_get_device_list", error))
        return NULL;
    uint32_t total = hca->settings.devices;
    struct ibv_device **list = wrapper_allocate("ibv_get_device_list", (total + 1) * sizeof(*list));
    if (!list)
        return NULL;

    hca_lock(hca);
    for (uint32_t i = 0; i < total; i++) {
        if (!devices[i].core)
            describe_device(&devices[i], &hca->devices[i]);
        list[i] = &devices[i].public;
    }
    hca_unlock(hca);
    if (count)
        *count = (int)total;
    return list;
}

void verbs_free_device_list(struct ibv_device **list)
{
    free(list);
}

const char *verbs_get_device_name(struct ibv_device *device)
{
    return device->name;
}

__be64 verbs_get_device_guid(struct ibv_device *device)
{
    return htobe64(USER(device, device)->core->guid);
}

int verbs_get_device_index(struct ibv_device *device)
{
    return (int)USER(device, device)->core->index;
}

static void free_abandoned(struct context *context, struct object *object)
{
    if (object->kind == OBJECT_CQ)
        channel_leave(object->owner);
    wrapper_retire(context->hca, object->kind, object->owner);
    object->owner = NULL;
}

/* The command descriptor carries no command. It only names the opening, by its inode. */
static int command_inode(int fd, ino_t *inode)
{
    struct stat status;
    if (fstat(fd, &status))
        return refuse_errno("fstat of the command descriptor");
    *inode = status.st_ino;
    return 0;
}

static int opening_create(struct device *device, int command_fd, struct opening **created)
{
    struct opening *opening = calloc(1, sizeof(*opening));
    if (!opening)
        return refuse(ENOMEM, "the process is out of memory");
    int error = fault_check_creation(device, FAULT_OBJECT_CONTEXT);
    if (!error)
        error = command_inode(command_fd, &opening->command_inode);
    if (!error)
        error = mailbox_open(&opening->events, MAILBOX_ASYNCHRONOUS);
    if (error) {
        free(opening);
        return error;
    }
    opening->core.on_event = event_post;
    opening->core.on_abandoned = free_abandoned;
    context_open(&opening->core, device);
    list_append(&openings, &opening->link);
    *created = opening;
    return 0;
}

static int opening_find(int command_fd, struct opening **found)
{
    ino_t inode = 0;
    int error = command_inode(command_fd, &inode);
    if (error)
        return error;
    list_for_each (struct opening, opening, &openings, link) {
        if (opening->command_inode == inode) {
            *found = opening;
            return 0;
        }
    }
    return refuse(EOPNOTSUPP,
                  "descriptor %d is not the cmd_fd of a context of this process, and objects "
                  "cannot be imported from another",
                  command_fd);
}

static void opening_release(struct opening *opening)
{
    if (--opening->holders > 0)
        return;
    list_remove(&opening->link);
    context_close(&opening->core);
    mailbox_close(&opening->events);
    mailbox_free(&opening->events, opening);
}

static void context_attach(struct user_context *context, struct opening *opening, int command_fd)
{
    struct verbs_context *verbs = &context->verbs;
    context->opening = opening;
    opening->holders++;
    verbs->sz = sizeof(*verbs);
    verbs->context = (struct ibv_context){
        .device = &devices[opening->core.device->index].public,
        .cmd_fd = command_fd,
        .async_fd = opening->events.fd,
        .num_comp_vectors = COMPLETION_VECTORS,
        .mutex = PTHREAD_MUTEX_INITIALIZER,
        .abi_compat = __VERBS_ABI_IS_EXTENDED,
    };
    query_install(verbs);
    domain_install(verbs);
    region_install(verbs);
    window_install(verbs);
    device_memory_install(verbs);
    cq_install(verbs);
    srq_install(verbs);
    qp_install(verbs);
    post_install(verbs);
    steering_install(verbs);
    scaling_install(verbs);
    unsupported_install(verbs);
}

/* A context on a new opening of `device` or, without one, on the opening that has `command_fd`. */
static struct ibv_context *context_create(const char *function, struct device *device,
                                          int command_fd)
{
    struct hca *hca;
    struct opening *opening = NULL;
    if (end_with_errno(function, device_get(&hca)))
        return NULL;
    struct user_context *context = wrapper_allocate(function, sizeof(*context));
    if (!context)
        return NULL;

    hca_lock(hca);
    int error =
        device ? opening_create(device, command_fd, &opening) : opening_find(command_fd, &opening);
    if (opening)
        context_attach(context, opening, command_fd);
    hca_unlock(hca);
    context = end_with_object(function, error, context);
    return context ? &context->verbs.context : NULL;
}

struct ibv_context *verbs_open_device(struct ibv_device *device)
{
    int fd = memfd_create("softhca-context", MFD_CLOEXEC);
    if (fd < 0) {
        verbs_fail("ibv_open_device", refuse_errno("memfd_create"));
        return NULL;
    }
    struct ibv_context *context = context_create("ibv_open_device", USER(device, device)->core, fd);
    if (!context)
        close(fd);
    return context;
}

struct ibv_context *verbs_import_device(int cmd_fd)
{
    return context_create("ibv_import_device", NULL, cmd_fd);
}

int verbs_close_device(struct ibv_context *context)
{
    struct hca *hca = context_lock(context);
    opening_release(opening_of(context));
    hca_unlock(hca);
    close(context->cmd_fd);
    context_retire(hca, context, container_of(context, struct user_context, verbs.context));
    return 0;
}

/* No page is pinned, so after fork() the device sees the parent's memory just as the parent does,
 * and no range needs to be kept from the child. */
int verbs_fork_init(void)
{
    return 0;
}

enum ibv_fork_status verbs_is_fork_initialized(void)
{
    return IBV_FORK_UNNEEDED;
}

int verbs_dontfork_range(void *base, size_t size)
{
    (void)base, (void)size;
    return 0;
}

int verbs_dofork_range(void *base, size_t size)
{
    return verbs_dontfork_range(base, size);
}
