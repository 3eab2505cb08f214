/* The device file: opening it, and checking and dispatching what is written to it. */
#include "frontend/rdma_cm/rdma_cm.h"

#include <stdlib.h>
#include <string.h>

#include "core/fault.h"
#include "device/cm_service.h"
#include "diagnostics/explain.h"
#include "frontend/rdma_cm/id.h"
#include "transport/iwarp/manager.h"

#define NO_ID       0xffff
#define NO_RESPONSE 0xffff, 0, 0

struct command {
    const char *function; /* Of librdmacm, for explanations. */
    int (*run)(struct call *call);
    uint16_t least_input;
    uint16_t id_offset;
    uint16_t response_offset, least_output, most_output;
};

#define IN(type)                 sizeof(struct rdma_ucm_##type)
#define AT(type, member)         offsetof(struct rdma_ucm_##type, member)
#define ON_ID(type)              IN(type), AT(type, id)
#define GIVES(type, least, most) AT(type, response), least, most
#define GIVES_NUMBER(type)       GIVES(type, sizeof(uint32_t), sizeof(uint32_t))
#define COMMAND(name)            [RDMA_USER_CM_CMD_##name]

/* Older versions of librdmacm send and expect structures without their latest members. */
static const struct command commands[] = {
    COMMAND(CREATE_ID) = {"rdma_create_id", command_create_id, IN(create_id), NO_ID,
                          GIVES_NUMBER(create_id)},
    COMMAND(DESTROY_ID) = {"rdma_destroy_id", command_destroy_id, ON_ID(destroy_id),
                           GIVES_NUMBER(destroy_id)},
    COMMAND(BIND_IP) = {"rdma_bind_addr", command_bind_ip, ON_ID(bind_ip), NO_RESPONSE},
    COMMAND(BIND) = {"rdma_bind_addr", command_bind, ON_ID(bind), NO_RESPONSE},
    COMMAND(RESOLVE_IP) = {"rdma_resolve_addr", command_resolve_ip, ON_ID(resolve_ip), NO_RESPONSE},
    COMMAND(RESOLVE_ADDR) = {"rdma_resolve_addr", command_resolve_addr, ON_ID(resolve_addr),
                             NO_RESPONSE},
    COMMAND(RESOLVE_ROUTE) = {"rdma_resolve_route", command_resolve_route, ON_ID(resolve_route),
                              NO_RESPONSE},
    COMMAND(QUERY_ROUTE) = {"querying a route", command_query_route, ON_ID(query),
                            GIVES(query, AT(query_route_resp, ibdev_index), IN(query_route_resp))},
    COMMAND(QUERY) = {"querying an identifier", command_query, ON_ID(query),
                      GIVES(query, IN(query_path_resp), IN(query_addr_resp))},
    COMMAND(CONNECT) = {"rdma_connect", command_connect, AT(connect, reserved), AT(connect, id),
                        NO_RESPONSE},
    COMMAND(LISTEN) = {"rdma_listen", command_listen, ON_ID(listen), NO_RESPONSE},
    COMMAND(ACCEPT) = {"rdma_accept", command_accept, AT(accept, reserved), AT(accept, id),
                       NO_RESPONSE},
    COMMAND(REJECT) = {"rdma_reject", command_reject, ON_ID(reject), NO_RESPONSE},
    COMMAND(DISCONNECT) = {"rdma_disconnect", command_disconnect, ON_ID(disconnect), NO_RESPONSE},
    COMMAND(INIT_QP_ATTR) = {"rdma_init_qp_attr", command_init_qp_attr, ON_ID(init_qp_attr),
                             GIVES(init_qp_attr, sizeof(struct ib_uverbs_qp_attr),
                                   sizeof(struct ib_uverbs_qp_attr))},
    COMMAND(GET_EVENT) = {"rdma_get_cm_event", command_get_event, IN(get_event), NO_ID,
                          GIVES(get_event, AT(event_resp, reserved), IN(event_resp))},
    COMMAND(SET_OPTION) = {"rdma_set_option", command_set_option, ON_ID(set_option), NO_RESPONSE},
    COMMAND(NOTIFY) = {"rdma_notify", command_notify, ON_ID(notify), NO_RESPONSE},
    COMMAND(JOIN_IP_MCAST) = {"rdma_join_multicast", command_join_ip_mcast, ON_ID(join_ip_mcast),
                              GIVES_NUMBER(join_ip_mcast)},
    COMMAND(JOIN_MCAST) = {"rdma_join_multicast", command_join_mcast, ON_ID(join_mcast),
                           GIVES_NUMBER(join_mcast)},
    COMMAND(LEAVE_MCAST) = {"rdma_leave_multicast", command_leave_mcast, IN(destroy_id), NO_ID,
                            GIVES_NUMBER(destroy_id)},
    COMMAND(MIGRATE_ID) = {"rdma_migrate_id", command_migrate_id, IN(migrate_id), NO_ID,
                           GIVES_NUMBER(migrate_id)},
    [COMMAND_RESOLVE_IB_SERVICE] = {"rdma_resolve_addrinfo", command_resolve_ib_service,
                                    sizeof(struct resolve_ib_service_command), 0, NO_RESPONSE},
    [COMMAND_WRITE_CM_EVENT] = {"rdma_write_cm_event", command_write_cm_event,
                                sizeof(struct write_cm_event_command), 0, NO_RESPONSE},
};

static enum fault_call step_of(const struct command *command)
{
    static const struct {
        int (*run)(struct call *call);
        enum fault_call step;
    } steps[] = {
        {command_create_id, FAULT_CALL_CREATE_ID},
        {command_bind_ip, FAULT_CALL_BIND},
        {command_bind, FAULT_CALL_BIND},
        {command_listen, FAULT_CALL_LISTEN},
        {command_resolve_ip, FAULT_CALL_RESOLVE_ADDR},
        {command_resolve_addr, FAULT_CALL_RESOLVE_ADDR},
        {command_resolve_route, FAULT_CALL_RESOLVE_ROUTE},
        {command_connect, FAULT_CALL_CONNECT},
        {command_accept, FAULT_CALL_ACCEPT},
        {command_join_ip_mcast, FAULT_CALL_JOIN},
        {command_join_mcast, FAULT_CALL_JOIN},
    };
    for (size_t i = 0; i < ARRAY_SIZE(steps); i++)
        if (steps[i].run == command->run)
            return steps[i].step;
    return FAULT_CALL_OTHER;
}

static int run_locked(const struct command *command, struct call *call)
{
    struct hca *hca = call->channel->hca;
    int error = 0;
    hca_lock(hca);
    if (command->id_offset != NO_ID) {
        uint32_t handle;
        memcpy(&handle, (char *)&call->in + command->id_offset, sizeof(handle));
        error = id_find(call->channel, handle, &call->id);
    }
    bool ends = command->run == command_reject || command->run == command_disconnect ||
                command->run == command_destroy_id;
    if (!error && call->id)
        progress_note_call(call, step_of(command), ends, command->function);
    if (!error)
        error = doom_call(hca, call->id, step_of(command));
    if (!error)
        error = command->run(call);
    hca_unlock(hca);
    return error;
}

/* The other file is held outside the lock, which letting go of it may take. */
static int run_with_other_channel(const struct command *command, struct call *call)
{
    struct emulated_file *other = emulated_get((int)call->in.migrate_id.fd);
    if (!other)
        return refuse(EINVAL, "descriptor %u is no event channel", call->in.migrate_id.fd);
    call->other_channel = other->state;
    int error = other->operations == &rdma_cm_operations
                    ? run_locked(command, call)
                    : refuse(EINVAL, "descriptor %u is another device", call->in.migrate_id.fd);
    emulated_put(other);
    return error;
}

static int run(const struct command *command, struct channel *channel,
               const struct rdma_ucm_cmd_hdr *header, const void *input)
{
    if (header->in < command->least_input)
        return refuse(EINVAL, "the command has %u bytes, not %u", header->in, command->least_input);
    if (header->out < command->least_output)
        return refuse(ENOSPC, "the response needs %u bytes, and has %u", command->least_output,
                      header->out);
    struct call call;
    memset(&call, 0, sizeof(call));
    call.channel = channel;
    memcpy(&call.in, input, min_u32(header->in, sizeof(call.in)));
    uint64_t response = 0;
    if (command->most_output) {
        memcpy(&response, (char *)&call.in + command->response_offset, sizeof(response));
        if (!response)
            return refuse(EFAULT, "the command has no place for its response");
    }
    int error = command->run == command_migrate_id ? run_with_other_channel(command, &call)
                                                   : run_locked(command, &call);
    if (!error && response)
        memcpy((void *)(uintptr_t)response, &call.out, min_u32(header->out, command->most_output));
    return error;
}

static ssize_t channel_write(void *state, int fd, const void *buffer, size_t length)
{
    (void)fd;
    struct rdma_ucm_cmd_hdr header;
    if (!buffer || length < sizeof(header))
        return buffer ? -EINVAL : -EFAULT;
    memcpy(&header, buffer, sizeof(header));
    if (header.cmd >= ARRAY_SIZE(commands) || header.in > length - sizeof(header))
        return -EINVAL;
    const struct command *command = &commands[header.cmd];
    if (!command->run)
        return -ENOSYS;
    int error = run(command, state, &header, (const char *)buffer + sizeof(header));
    bool found_none = command->run == command_get_event && (error == -EAGAIN || error == -EINTR);
    /* librdmacm finds out by trying whether it may use AF_IB. The others are no mistakes either. */
    if (error && !found_none && error != -EISCONN && error != -EAFNOSUPPORT)
        explain_call(command->function, error);
    return error ? error : (ssize_t)length;
}

/* Reading would take from the descriptor's count of events. */
static ssize_t channel_read(void *state, int fd, void *buffer, size_t length)
{
    (void)state;
    (void)fd;
    (void)buffer;
    (void)length;
    return -EINVAL;
}

static void channel_release(void *state)
{
    struct channel *channel = state;
    hca_lock(channel->hca);
    /* A listener takes its unread requests with it. */
    while (!list_is_empty(&channel->ids))
        id_destroy(container_of(channel->ids.next, struct id, link));
    mailbox_close(&channel->mailbox);
    hca_unlock(channel->hca);
    free(channel);
}

static int channel_create(struct channel **created)
{
    struct hca *hca;
    int error = device_get(&hca);
    if (error)
        return error;
    struct channel *channel = calloc(1, sizeof(*channel));
    if (!channel)
        return refuse(ENOMEM, "there is no memory for an event channel");
    channel->hca = hca;
    channel->manager = hca_is_iwarp(hca) ? &iwarp_manager : &cm_service_manager;
    list_init(&channel->ids);
    hca_lock(hca);
    error = fault_check_creation(hca->devices, FAULT_OBJECT_CHANNEL);
    if (!error)
        error = mailbox_open(&channel->mailbox, MAILBOX_CONNECTIONS);
    hca_unlock(hca);
    if (error)
        free(channel);
    else
        *created = channel;
    return error;
}

static int channel_open(uint32_t unit, void **state)
{
    (void)unit;
    struct channel *channel = NULL;
    int result = channel_create(&channel);
    if (result == 0) {
        result = mailbox_hand_over(&channel->mailbox);
        if (result >= 0) {
            *state = channel;
            return result;
        }
        channel_release(channel);
    }
    explain_call("rdma_create_event_channel", result);
    return result;
}

const struct emulated_operations rdma_cm_operations = {
    .open = channel_open,
    .write = channel_write,
    .read = channel_read,
    .release = channel_release,
};
