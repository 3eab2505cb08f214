/* The device files: opening, reading, writing and closing them. */
#include "frontend/umad/umad.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "core/modify.h"
#include "diagnostics/explain.h"
#include "frontend/umad/file.h"
#include "os/libc.h"

static int find_port(uint32_t unit, struct port **port)
{
    struct hca *hca;
    int error = device_get(&hca);
    if (error)
        return error;
    *port = hca_is_iwarp(hca) ? NULL : hca_port(hca, unit);
    return *port ? 0 : refuse(ENXIO, "there is no InfiniBand or RoCE port for unit %u", unit);
}

/* Returns the program's descriptor. */
static int file_start(struct umad_file *file)
{
    int error = hca_start(file->hca);
    if (error || (error = mailbox_open(&file->mailbox, MAILBOX_MADS)))
        return error;
    int fd = mailbox_hand_over(&file->mailbox);
    if (fd < 0)
        mailbox_close(&file->mailbox);
    else
        gsi_register(&file->receiver);
    return fd;
}

static int umad_open(uint32_t unit, void **state)
{
    struct port *port = NULL;
    int result = find_port(unit, &port);
    if (result)
        return result;
    struct umad_file *file = calloc(1, sizeof(*file));
    if (!file)
        return -ENOMEM;
    file->receiver = (struct gsi_agent){.management_class = GSI_ANY_CLASS, .receive = umad_receive};
    file->hca = port->device->hca;
    file->port = port;
    file->header_size = sizeof(struct ib_user_mad_hdr_old);
    list_init(&file->requests);
    list_init(&file->assemblies);
    list_init(&file->unread);
    hca_lock(file->hca);
    result = file_start(file);
    hca_unlock(file->hca);
    if (result >= 0) {
        *state = file;
        return result;
    }
    explain_call("umad_open_port", result);
    free(file);
    return result;
}

static void umad_release(void *state)
{
    struct umad_file *file = state;
    hca_lock(file->hca);
    gsi_unregister(&file->receiver);
    umad_unregister_all(file);
    umad_discard_received(file);
    mailbox_close(&file->mailbox);
    hca_unlock(file->hca);
    free(file);
}

static int umad_ioctl(void *state, int fd, unsigned long request, void *argument)
{
    (void)fd;
    struct umad_file *file = state;
    hca_lock(file->hca);
    int error = umad_control(file, request, argument);
    hca_unlock(file->hca);
    if (error && error != -ENOTTY)
        explain_call("registering a MAD agent", error);
    return error;
}

static int write_locked(struct umad_file *file, const uint8_t *buffer, size_t length)
{
    if (length < file->header_size + RMPP_HEADER_END)
        return refuse(EINVAL, "%zu bytes are too few for the headers of a MAD", length);
    struct ib_user_mad_hdr header = {0};
    memcpy(&header, buffer, file->header_size);
    return umad_send_message(file, &header, buffer + file->header_size, length - file->header_size);
}

static ssize_t umad_write(void *state, int fd, const void *buffer, size_t length)
{
    (void)fd;
    struct umad_file *file = state;
    if (!buffer)
        return -EFAULT;
    hca_lock(file->hca);
    int error = write_locked(file, buffer, length);
    hca_unlock(file->hca);
    if (error)
        explain_call("umad_send", error);
    return error ? error : (ssize_t)length;
}

/* A message that does not fit stays first in line. If one MAD fits, the reader gets that much, with
 * the length that it needs in the header. */
static ssize_t read_locked(struct umad_file *file, uint8_t *buffer, size_t length)
{
    struct letter letter;
    int error =
        length < file->header_size ? -EINVAL : device_wait(file->hca, &file->mailbox, &letter);
    if (error)
        return error;
    struct umad_message *message = container_of(file->unread.next, struct umad_message, link);
    size_t room = length - file->header_size, whole = file->header_size + message->length;
    size_t copied = room >= message->length ? message->length : MAD_SIZE;
    message->header.length = (uint32_t)whole;
    if (copied <= room) {
        memcpy(buffer, &message->header, file->header_size);
        memcpy(buffer + file->header_size, message->bytes, copied);
    }
    if (room < message->length) {
        mailbox_post(&file->mailbox, letter);
        return copied <= room ? -ENOSPC : -EINVAL;
    }
    list_remove(&message->link);
    file->unread_count--;
    free(message);
    return (ssize_t)whole;
}

static ssize_t umad_read(void *state, int fd, void *buffer, size_t length)
{
    (void)fd;
    struct umad_file *file = state;
    if (!buffer)
        return -EFAULT;
    hca_lock(file->hca);
    ssize_t result = read_locked(file, buffer, length);
    hca_unlock(file->hca);
    return result;
}

const struct emulated_operations umad_operations = {
    .open = umad_open,
    .write = umad_write,
    .read = umad_read,
    .ioctl = umad_ioctl,
    .release = umad_release,
};

/* While issm is open, the port says that it has a subnet manager. Returns whether it did before. */
static bool mark_manager(struct port *port, bool present)
{
    hca_lock(port->device->hca);
    bool before = port->capabilities & IBV_PORT_SM;
    port_modify(port, &(struct port_change){.set_capabilities = present ? IBV_PORT_SM : 0,
                                            .clear_capabilities = present ? 0 : IBV_PORT_SM});
    hca_unlock(port->device->hca);
    return before;
}

static int issm_open(uint32_t unit, void **state)
{
    struct port *port = NULL;
    int error = find_port(unit, &port);
    if (error)
        return error;
    if (!port->lid)
        return refuse(ENXIO, "a RoCE port has no subnet manager");
    int fd = REAL(open)("/dev/null", O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return refuse_errno("opening /dev/null");
    if (mark_manager(port, true)) {
        REAL(close)(fd);
        return -EAGAIN;
    }
    *state = port;
    return fd;
}

static void issm_release(void *state)
{
    mark_manager(state, false);
}

const struct emulated_operations issm_operations = {.open = issm_open, .release = issm_release};
