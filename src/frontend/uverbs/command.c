#include "frontend/uverbs/command.h"

#include "diagnostics/explain.h"
#include "os/emulated.h"
#include "os/memory.h"

/* More than either part of any request or response. */
#define PART_SIZE 512

struct command {
    const char *name; /* The function of libibverbs that sends it. */
    command_handler *run;
    size_t request_size, response_size; /* The least, without the driver's part. */
};

#define SIZE(name) sizeof(struct ib_uverbs_##name)
#define COMMAND(name, response_size)                                                               \
    {                                                                                              \
        "ibv_" #name, command_##name, SIZE(name), response_size                                    \
    }
#define EXTENDED(name, response_size)                                                              \
    {                                                                                              \
        "ibv_" #name, command_##name, SIZE(ex_##name), response_size                               \
    }
#define ANSWERED(name) COMMAND(name, SIZE(name##_resp))

static const struct command plain_commands[] = {
    [IB_USER_VERBS_CMD_GET_CONTEXT] = {"ibv_open_device", command_get_context, SIZE(get_context),
                                       SIZE(get_context_resp)},
    [IB_USER_VERBS_CMD_QUERY_DEVICE] = ANSWERED(query_device),
    [IB_USER_VERBS_CMD_QUERY_PORT] = ANSWERED(query_port),
    [IB_USER_VERBS_CMD_ALLOC_PD] = ANSWERED(alloc_pd),
    [IB_USER_VERBS_CMD_DEALLOC_PD] = COMMAND(dealloc_pd, 0),
    [IB_USER_VERBS_CMD_CREATE_AH] = ANSWERED(create_ah),
    [IB_USER_VERBS_CMD_DESTROY_AH] = COMMAND(destroy_ah, 0),
    [IB_USER_VERBS_CMD_REG_MR] = ANSWERED(reg_mr),
    [IB_USER_VERBS_CMD_REREG_MR] = ANSWERED(rereg_mr),
    [IB_USER_VERBS_CMD_DEREG_MR] = COMMAND(dereg_mr, 0),
    [IB_USER_VERBS_CMD_ALLOC_MW] = ANSWERED(alloc_mw),
    [IB_USER_VERBS_CMD_DEALLOC_MW] = COMMAND(dealloc_mw, 0),
    [IB_USER_VERBS_CMD_CREATE_COMP_CHANNEL] = ANSWERED(create_comp_channel),
    [IB_USER_VERBS_CMD_CREATE_CQ] = ANSWERED(create_cq),
    [IB_USER_VERBS_CMD_RESIZE_CQ] = ANSWERED(resize_cq),
    [IB_USER_VERBS_CMD_DESTROY_CQ] = ANSWERED(destroy_cq),
    [IB_USER_VERBS_CMD_CREATE_QP] = ANSWERED(create_qp),
    [IB_USER_VERBS_CMD_QUERY_QP] = ANSWERED(query_qp),
    [IB_USER_VERBS_CMD_MODIFY_QP] = COMMAND(modify_qp, 0),
    [IB_USER_VERBS_CMD_DESTROY_QP] = ANSWERED(destroy_qp),
    [IB_USER_VERBS_CMD_ATTACH_MCAST] = COMMAND(attach_mcast, 0),
    [IB_USER_VERBS_CMD_DETACH_MCAST] = COMMAND(detach_mcast, 0),
    [IB_USER_VERBS_CMD_CREATE_SRQ] = ANSWERED(create_srq),
    [IB_USER_VERBS_CMD_MODIFY_SRQ] = COMMAND(modify_srq, 0),
    [IB_USER_VERBS_CMD_QUERY_SRQ] = ANSWERED(query_srq),
    [IB_USER_VERBS_CMD_DESTROY_SRQ] = ANSWERED(destroy_srq),
    [IB_USER_VERBS_CMD_OPEN_XRCD] = ANSWERED(open_xrcd),
    [IB_USER_VERBS_CMD_CLOSE_XRCD] = COMMAND(close_xrcd, 0),
    [IB_USER_VERBS_CMD_CREATE_XSRQ] = {"ibv_create_srq_ex", command_create_xsrq, SIZE(create_xsrq),
                                       SIZE(create_srq_resp)},
    [IB_USER_VERBS_CMD_OPEN_QP] = COMMAND(open_qp, SIZE(create_qp_resp)),
};

static const struct command extended_commands[] = {
    [IB_USER_VERBS_EX_CMD_QUERY_DEVICE] = {"ibv_query_device_ex", command_query_device_ex,
                                           SIZE(ex_query_device),
                                           offsetof(struct ib_uverbs_ex_query_device_resp,
                                                    odp_caps)},
    [IB_USER_VERBS_EX_CMD_CREATE_CQ] = {"ibv_create_cq_ex", command_create_cq_ex,
                                        offsetof(struct ib_uverbs_ex_create_cq, flags),
                                        SIZE(ex_create_cq_resp)},
    [IB_USER_VERBS_EX_CMD_CREATE_QP] = {"ibv_create_qp_ex", command_create_qp_ex,
                                        offsetof(struct ib_uverbs_ex_create_qp, rwq_ind_tbl_handle),
                                        SIZE(ex_create_qp_resp)},
    [IB_USER_VERBS_EX_CMD_MODIFY_QP] = {"ibv_modify_qp", command_modify_qp_ex, SIZE(modify_qp),
                                        SIZE(ex_modify_qp_resp)},
    [IB_USER_VERBS_EX_CMD_CREATE_FLOW] = ANSWERED(create_flow),
    [IB_USER_VERBS_EX_CMD_DESTROY_FLOW] = COMMAND(destroy_flow, 0),
    [IB_USER_VERBS_EX_CMD_CREATE_WQ] = {"ibv_create_wq", command_create_wq,
                                        offsetof(struct ib_uverbs_ex_create_wq, create_flags),
                                        SIZE(ex_create_wq_resp)},
    [IB_USER_VERBS_EX_CMD_MODIFY_WQ] = {"ibv_modify_wq", command_modify_wq,
                                        offsetof(struct ib_uverbs_ex_modify_wq, flags), 0},
    [IB_USER_VERBS_EX_CMD_DESTROY_WQ] = EXTENDED(destroy_wq, SIZE(ex_destroy_wq_resp)),
    [IB_USER_VERBS_EX_CMD_CREATE_RWQ_IND_TBL] =
        EXTENDED(create_rwq_ind_table, SIZE(ex_create_rwq_ind_table_resp)),
    [IB_USER_VERBS_EX_CMD_DESTROY_RWQ_IND_TBL] = EXTENDED(destroy_rwq_ind_table, 0),
};

/* Where the parts of a command lie in the program's memory: the shared one, then the driver's. */
struct parts {
    uint64_t address;
    size_t lengths[2];
};

struct layout {
    struct parts request, response;
};

struct buffers {
    _Alignas(uint64_t) uint8_t parts[2][PART_SIZE];
};

static const struct command *command_find(uint32_t number)
{
    bool extended = number & IB_USER_VERBS_CMD_FLAG_EXTENDED;
    const struct command *table = extended ? extended_commands : plain_commands;
    size_t count = extended ? ARRAY_SIZE(extended_commands) : ARRAY_SIZE(plain_commands);
    uint32_t index = number & ~IB_USER_VERBS_CMD_FLAG_EXTENDED;
    return index < count && table[index].run ? &table[index] : NULL;
}

/* A plain command counts words of 4 bytes, and its request opens with its response's address. */
static int lay_out_plain(const struct command *command, const struct ib_uverbs_cmd_hdr *header,
                         uint64_t body, size_t length, struct layout *layout)
{
    size_t out = header->out_words * sizeof(uint32_t);
    if (header->in_words * sizeof(uint32_t) != sizeof(*header) + length)
        return refuse(EINVAL, "the header counts %u words, but %zu bytes were written",
                      header->in_words, sizeof(*header) + length);
    size_t shared_in = min_u64(length, command->request_size);
    size_t shared_out = min_u64(out, command->response_size);
    layout->request = (struct parts){body, {shared_in, length - shared_in}};
    if (command->response_size == 0 || length < sizeof(uint64_t))
        return 0;
    layout->response = (struct parts){0, {shared_out, out - shared_out}};
    return memory_read(0, &layout->response.address, body, sizeof(uint64_t));
}

/* An extended one counts words of 8 bytes, and has a second header for the driver's parts. */
static int lay_out_extended(const struct ib_uverbs_cmd_hdr *header, uint64_t body, size_t length,
                            struct layout *layout)
{
    const size_t word = sizeof(uint64_t);
    struct ib_uverbs_ex_cmd_hdr second;
    if (length < sizeof(second))
        return refuse(EINVAL, "the extended header is cut short");
    int error = memory_read(0, &second, body, sizeof(second));
    if (error)
        return error;
    if ((header->in_words + second.provider_in_words) * word != length - sizeof(second) ||
        second.cmd_hdr_reserved)
        return refuse(EINVAL, "the headers do not describe the %zu bytes that follow them",
                      length - sizeof(second));
    layout->request = (struct parts){body + sizeof(second),
                                     {header->in_words * word, second.provider_in_words * word}};
    layout->response = (struct parts){second.response,
                                      {header->out_words * word, second.provider_out_words * word}};
    return 0;
}

static int parts_copy(const struct parts *parts, struct buffers *buffers, bool to_program)
{
    uint64_t address = parts->address;
    for (size_t i = 0; i < ARRAY_SIZE(parts->lengths); address += parts->lengths[i++]) {
        size_t length = min_u64(parts->lengths[i], PART_SIZE);
        if (length == 0)
            continue;
        int error = to_program ? memory_write(0, address, buffers->parts[i], length)
                               : memory_read(0, buffers->parts[i], address, length);
        if (error)
            return error;
    }
    return 0;
}

static int command_run(struct uverbs_file *file, const struct command *command,
                       const struct layout *layout)
{
    if (layout->request.lengths[0] < command->request_size ||
        layout->response.lengths[0] < command->response_size)
        return refuse(ENOSPC, "the command needs %zu bytes, and %zu for its response",
                      command->request_size, command->response_size);

    /* Clearing the response first shows that no object will be made that cannot be named. */
    struct buffers request = {0}, response = {0};
    int error = parts_copy(&layout->request, &request, false);
    if (!error)
        error = parts_copy(&layout->response, &response, true);
    if (error)
        return error;

    struct call call = {.file = file,
                        .request = request.parts[0],
                        .request_address = layout->request.address,
                        .request_length = layout->request.lengths[0],
                        .response = response.parts[0],
                        .response_length = layout->response.lengths[0],
                        .driver = {request.parts[1], response.parts[1], layout->request.lengths[1],
                                   layout->response.lengths[1]}};
    hca_lock(file_hca(file));
    if (file->events || command->run == command_get_context)
        error = command->run(&call);
    else
        error = refuse(EINVAL, "the file has no context yet");
    hca_unlock(file_hca(file));
    return error ? error : parts_copy(&layout->response, &response, true);
}

static int command_parse(const struct uverbs_file *file, uint64_t address, size_t length,
                         const struct command **command, struct layout *layout)
{
    struct ib_uverbs_cmd_hdr header;
    if (length < sizeof(header))
        return refuse(EINVAL, "%zu bytes are too few for a command", length);
    int error = memory_read(0, &header, address, sizeof(header));
    if (error)
        return error;
    *command = command_find(header.command);
    if (!*command)
        return refuse(EOPNOTSUPP, "the %s adapter has no command %#x", file->driver->name,
                      header.command);
    address += sizeof(header);
    length -= sizeof(header);
    return header.command & IB_USER_VERBS_CMD_FLAG_EXTENDED
               ? lay_out_extended(&header, address, length, layout)
               : lay_out_plain(*command, &header, address, length, layout);
}

/* On Linux a forked child can make any call, since libibverbs uses ioctl() there. */
static bool serves_children(const struct command *command)
{
    return command->run == command_query_device || command->run == command_query_device_ex ||
           command->run == command_query_port;
}

ssize_t command_write(struct uverbs_file *file, const void *buffer, size_t length)
{
    const struct command *command = NULL;
    struct layout layout = {0};
    int error = command_parse(file, (uintptr_t)buffer, length, &command, &layout);
    if (!error && command && !serves_children(command))
        error = emulated_check_opener(file->opener);
    if (!error && command)
        error = command_run(file, command, &layout);
    if (!error)
        return (ssize_t)length;
    /* A provider that is refused a kind of context asks for a plainer one. */
    if (!command || command->run != command_get_context || error != -EOPNOTSUPP)
        explain_call(command ? command->name : "write to uverbs", error);
    return error;
}

int call_read(const struct call *call, size_t offset, void *destination, size_t size)
{
    if (!range_contains(0, call->request_length, offset, size))
        return refuse(EINVAL, "the command's %zu bytes end before its list does",
                      call->request_length);
    return size > 0 ? memory_read(0, destination, call->request_address + offset, size) : 0;
}

int driver_request(const struct driver_data *data, void *request, size_t size)
{
    if (data->request_length < size)
        return refuse(EINVAL, "the driver's part of the command has %zu bytes, and needs %zu",
                      data->request_length, size);
    memcpy(request, data->request, size);
    return 0;
}
