#include "frontend/uverbs/file.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "frontend/uverbs/command.h"
#include "frontend/uverbs/events.h"
#include "frontend/uverbs/method.h"
#include "frontend/uverbs/scan.h"
#include "frontend/uverbs/uverbs.h"
#include "os/fd.h"
#include "os/libc.h"
#include "os/memory.h"

#define ENTRY(NAME, name, ...) [ABI_##NAME] = &name##_driver,
static const struct driver *const drivers[ABI_COUNT] = {FOR_EACH_ADAPTER(ENTRY)};

static size_t doorbells_size(const struct uverbs_file *file)
{
    return file->driver->doorbell_pages * file->page_size;
}

/* The program's descriptor is the memory of the doorbells, so that its mmap() needs no help. */
static int open_doorbells(struct uverbs_file *file)
{
    size_t size = doorbells_size(file);
    int kept = memory_create_shared("softhca-doorbells", size);
    if (kept < 0)
        return kept;
    int fd = REAL(fcntl)(kept, F_DUPFD_CLOEXEC, 0);
    if (fd < 0) {
        fd = refuse_errno("fcntl");
    } else if (!(file->doorbells = memory_map_shared(kept, size))) {
        REAL(close)(fd);
        fd = -ENOMEM;
    } else {
        /* A child may allocate the device memory that is there too. */
        madvise(file->doorbells, size, MADV_DOFORK);
    }
    fd_close(kept);
    return fd;
}

bool file_any_inherited;

static void file_after_fork(struct service_hook *hook)
{
    file_any_inherited = true;
    container_of(hook, struct uverbs_file, hook)->detached = true;
}

static void file_on_abandoned(struct context *context, struct object *object)
{
    (void)context;
    if (object->kind == OBJECT_CQ)
        cq_leave_channel(object->owner);
}

static int file_open(uint32_t unit, void **state)
{
    struct hca *hca;
    int error = device_get(&hca);
    if (error)
        return error;
    const struct settings *settings = &hca->settings;
    const struct driver *driver = drivers[settings->abi];
    if (!driver || unit >= settings->devices)
        return refuse(ENXIO, "uverbs%u takes commands only under --abi", unit);

    struct uverbs_file *file = malloc(sizeof(*file));
    if (!file)
        return refuse(ENOMEM, "no memory for a uverbs file");
    *file = (struct uverbs_file){
        .context = {.on_event = events_post_asynchronous, .on_abandoned = file_on_abandoned},
        .hook.after_fork = file_after_fork,
        .opener = getpid(),
        .driver = driver,
        .version = settings_abi_version(settings),
        .page_size = sysconf(_SC_PAGESIZE)};
    int fd = open_doorbells(file);
    if (fd < 0) {
        free(file);
        return fd;
    }
    hca_lock(hca);
    context_open(&file->context, &hca->devices[unit]);
    device_add_hook(hca, &file->hook);
    hca_unlock(hca);
    *state = file;
    return fd;
}

static ssize_t file_write(void *state, int fd, const void *buffer, size_t length)
{
    (void)fd;
    return command_write(state, buffer, length);
}

static ssize_t file_read(void *state, int fd, void *buffer, size_t length)
{
    (void)state, (void)fd, (void)buffer, (void)length;
    return -EINVAL;
}

static int file_ioctl(void *state, int fd, unsigned long request, void *argument)
{
    (void)fd;
    return request == RDMA_VERBS_IOCTL ? method_call(state, (uintptr_t)argument) : -ENOTTY;
}

static void file_release(void *state)
{
    struct uverbs_file *file = state;
    struct hca *hca = file_hca(file);
    hca_lock(hca);
    file->detached = true;
    scan_stop(file);
    list_remove(&file->wrapped_link);
    list_remove(&file->hook.link);
    context_close(&file->context);
    for (uint32_t handle = 0; handle < file->handles.used; handle++) {
        struct uverbs_object *object = table_get(&file->handles, handle);
        if (object)
            handle_destroy(object);
    }
    event_queue_put(file->events);
    hca_unlock(hca);
    table_free(&file->handles);
    table_free(&file->doorbell_owners);
    munmap(file->doorbells, doorbells_size(file));
    free(file);
}

const struct emulated_operations uverbs_operations = {.open = file_open,
                                                      .write = file_write,
                                                      .read = file_read,
                                                      .ioctl = file_ioctl,
                                                      .release = file_release,
                                                      .serves_children = true};
