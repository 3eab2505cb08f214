#include "calls.h"

#include <stdlib.h>

#include "frontend/rdma_cm/abi.h"
#include "frontend/rdma_cm/rdma_cm.h"
#include "frontend/umad/file.h"
#include "frontend/umad/umad.h"
#include "frontend/uverbs/uverbs.h"
#include "process/provider.h"
#include "process/repeat.h"

#define LONGEST_OPTION 1024
#define UNTOUCHED      0xee

struct outcome outcome;

/* On the heap, where the sanitizer guards both ends. */
static void *copy_of(struct bytes bytes, size_t size)
{
    /* NOLINTNEXTLINE(clang-analyzer-optin.portability.UnixAPI): an empty one is guarded too. */
    void *copy = malloc(size);
    fuzz_require(copy);
    bytes_fill(bytes, copy, size);
    return copy;
}

static ssize_t write_bytes(const struct process_file *file, const void *bytes, size_t size)
{
    ssize_t result = file->operations->write(file->state, file->fd, bytes, size);
    fuzz_require(result < 0 || result == (ssize_t)size);
    return result;
}

static void keep_answer(const void *answer, size_t size)
{
    repeat_note(answer, size);
    memcpy(outcome.answer, answer, size);
}

/* Where a command of rdma_cm has its pointer, or -1. */
static int pointer_offset(uint32_t command)
{
    switch (command) {
    case RDMA_USER_CM_CMD_CREATE_ID:
        return offsetof(struct rdma_ucm_create_id, response);
    case RDMA_USER_CM_CMD_DESTROY_ID:
    case RDMA_USER_CM_CMD_QUERY_ROUTE:
    case RDMA_USER_CM_CMD_QUERY:
    case RDMA_USER_CM_CMD_INIT_QP_ATTR:
    case RDMA_USER_CM_CMD_GET_EVENT:
    case RDMA_USER_CM_CMD_SET_OPTION:
    case RDMA_USER_CM_CMD_JOIN_IP_MCAST:
    case RDMA_USER_CM_CMD_JOIN_MCAST:
    case RDMA_USER_CM_CMD_LEAVE_MCAST:
    case RDMA_USER_CM_CMD_MIGRATE_ID:
        return 0;
    default:
        return -1;
    }
}

static void point_at(uint8_t *body, size_t size, int offset, const void *buffer)
{
    uint64_t pointer = 0;
    if (offset >= 0 && offset + sizeof(pointer) <= size)
        memcpy(&pointer, body + offset, sizeof(pointer));
    if (pointer)
        memcpy(body + offset, &(uint64_t){(uintptr_t)buffer}, sizeof(pointer));
}

static void *take_option_value(uint8_t *body, size_t size)
{
    struct rdma_ucm_set_option option;
    memcpy(&option, body, sizeof(option));
    option.optlen = min_u32(option.optlen, LONGEST_OPTION);
    memcpy(body, &option, sizeof(option));
    return copy_of((struct bytes){body + sizeof(option), size - sizeof(option)}, option.optlen);
}

static ssize_t write_to_channel(const struct process_file *file, uint8_t *command, size_t size)
{
    struct rdma_ucm_cmd_hdr header;
    if (size < sizeof(header))
        return write_bytes(file, command, size);
    memcpy(&header, command, sizeof(header));
    uint8_t *body = command + sizeof(header), *answer = copy_of(NO_BYTES, header.out);
    size_t body_size = size - sizeof(header);
    bool has_value = header.cmd == RDMA_USER_CM_CMD_SET_OPTION &&
                     body_size >= sizeof(struct rdma_ucm_set_option);
    void *value = has_value ? take_option_value(body, body_size) : NULL;
    memset(answer, UNTOUCHED, header.out);
    point_at(body, body_size, pointer_offset(header.cmd), value ? value : answer);
    ssize_t result = write_bytes(file, command, size);
    if (result < 0 && header.out > 0)
        fuzz_require(answer[0] == UNTOUCHED && memcmp(answer, answer + 1, header.out - 1) == 0);
    keep_answer(answer, header.out);
    free(value);
    free(answer);
    return result;
}

static ssize_t write_to(const struct process_file *file, struct bytes bytes)
{
    if (file->operations == &uverbs_operations)
        return provider_write(file, bytes);
    uint8_t *copy = copy_of(bytes, bytes.size);
    ssize_t result = file->operations == &rdma_cm_operations
                         ? write_to_channel(file, copy, bytes.size)
                         : write_bytes(file, copy, bytes.size);
    free(copy);
    return result;
}

static int control(const struct process_file *file, enum control_kind request, struct bytes bytes)
{
    static const struct {
        unsigned long number;
        size_t size;
    } requests[REQUESTS] = {
        [REGISTER_AGENT] = {IB_USER_MAD_REGISTER_AGENT, sizeof(struct ib_user_mad_reg_req)},
        [REGISTER_AGENT2] = {IB_USER_MAD_REGISTER_AGENT2, sizeof(struct ib_user_mad_reg_req2)},
        [UNREGISTER_AGENT] = {IB_USER_MAD_UNREGISTER_AGENT, sizeof(uint32_t)},
        [ENABLE_PKEY] = {IB_USER_MAD_ENABLE_PKEY, 0},
        [UNKNOWN_REQUEST] = {FIONREAD, sizeof(int)}};
    if (request == UVERBS_METHOD)
        return file->operations == &uverbs_operations ? provider_ioctl(file, bytes) : -ENOTTY;
    void *argument = bytes.size > 0 ? copy_of(bytes, requests[request].size) : NULL;
    int result = file->operations->ioctl(file->state, file->fd, requests[request].number, argument);
    if (argument)
        keep_answer(argument, requests[request].size);
    free(argument);
    return result;
}

static ssize_t call_on(struct process_file *file, const struct move *move)
{
    const struct emulated_operations *operations = file->operations;
    struct bytes body = move->body;
    if (!operations)
        return -EBADF;
    if (move->kind == WRITE && operations->write)
        return write_to(file, body);
    if (move->kind == READ && operations->read)
        return process_read(file, bytes_take(&body, 2), outcome.answer);
    if (move->kind == IOCTL && operations->ioctl)
        return control(file, move->option % REQUESTS, body);
    if (move->kind == CLOSE)
        process_close(file);
    return 0;
}

void calls_take(const struct move *move)
{
    static const struct emulated_operations *const nodes[NODES] = {
        &uverbs_operations, &rdma_cm_operations, &umad_operations, &issm_operations};
    outcome.result = 0;
    if (move->kind == OPEN)
        outcome.result = process_open(nodes[move->target % NODES], move->option);
    else if (move->kind == WAIT)
        process_wait(1 + move->option % 64);
    else if (process.file_count > 0)
        outcome.result = call_on(&process.files[move->target % process.file_count], move);
    repeat_note_number(outcome.result);
    process_serve();
}

void calls_begin(uint32_t options)
{
    moves_begin(options);
    process_start(options);
}

ssize_t calls_play(uint8_t kind, int target, uint8_t option, struct bytes body)
{
    const struct move move = {kind, (uint8_t)target, option, body};
    moves_record(&move);
    calls_take(&move);
    return outcome.result;
}

void calls_end(void)
{
    process_stop();
    moves_keep();
}
