/* The commands that a program writes to a uverbs file. */
#pragma once

#include <errno.h>
#include <rdma/ib_user_verbs.h>

#include "frontend/uverbs/driver.h"

struct call {
    struct uverbs_file *file;
    const void *request;      /* Aligned, and filled up with zeros. */
    uint64_t request_address; /* Where the program has it, with any list that follows it, */
    size_t request_length;    /* and how long both are. */
    void *response;           /* Zeroed, and as long as any command's. */
    size_t response_length;   /* How much of it the program has room for. */
    struct driver_data driver;
};

/* Runs under the adapter's lock. Returns 0, or a negative errno with a cause. */
typedef int command_handler(struct call *call);

/* Runs one command, without the lock. Returns `length`, or a negative errno once explained. */
ssize_t command_write(struct uverbs_file *file, const void *buffer, size_t length);

/* Reads from a list that follows the request. `offset` counts from the request's start. */
int call_read(const struct call *call, size_t offset, void *destination, size_t size);

/* Both drivers follow a new object's handle with the number by which the adapter knows it. */
static inline void call_return_number(struct call *call, uint32_t number)
{
    memcpy(call->driver.response, &number, sizeof(number));
}

/* What to ask of the core for a ring that was rounded up: all of it as far as a lowered limit
 * allows, yet no less than the program asked for, which the core is to judge. */
static inline uint32_t core_size(uint32_t asked, uint32_t ring, uint32_t limit)
{
    return max_u32(asked, min_u32(ring, limit));
}

/* device_commands.c */
command_handler command_get_context, command_query_device, command_query_device_ex,
    command_query_port;

/* memory_commands.c */
command_handler command_alloc_pd, command_dealloc_pd, command_reg_mr, command_rereg_mr,
    command_dereg_mr, command_alloc_mw, command_dealloc_mw, command_open_xrcd, command_close_xrcd;

/* ah_commands.c */
command_handler command_create_ah, command_destroy_ah;

/* cq_commands.c */
command_handler command_create_comp_channel, command_create_cq, command_create_cq_ex,
    command_resize_cq, command_destroy_cq;

/* Lets go of the CQ's channel, with the events that it has not delivered. */
void cq_leave_channel(struct uverbs_cq *cq);

/* srq_commands.c */
command_handler command_create_srq, command_create_xsrq, command_modify_srq, command_query_srq,
    command_destroy_srq;

/* qp_commands.c */
command_handler command_create_qp, command_create_qp_ex, command_open_qp, command_destroy_qp,
    command_attach_mcast, command_detach_mcast;

/* Has the rings of a new QP or work queue served. On failure it destroys `core`. */
int queue_pair_adopt(struct call *call, struct uverbs_qp *qp, struct qp *core);

/* Destroys a QP or a work queue, and says how many of its events the program has read. */
int queue_pair_destroy(struct uverbs_qp *qp, uint32_t *events_read);

/* flow_commands.c */
command_handler command_create_flow, command_destroy_flow;

/* scaling.c */
command_handler command_create_wq, command_modify_wq, command_destroy_wq,
    command_create_rwq_ind_table, command_destroy_rwq_ind_table;

/* qp_attributes.c */
command_handler command_modify_qp, command_modify_qp_ex, command_query_qp;
