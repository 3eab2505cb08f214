/* The methods that a program calls with ioctl(). libibverbs has a command for write() in place of
 * most, so an adapter needs only those that have none. */
#pragma once

#include <errno.h>
#include <rdma/ib_user_ioctl_cmds.h>
#include <rdma/rdma_user_ioctl_cmds.h>

#include "frontend/uverbs/driver.h"

#define METHOD_MAX_ATTRIBUTES 8

/* One call. */
struct method {
    struct uverbs_file *file;
    uint64_t address;
    uint16_t object, number, count;
    struct ib_uverbs_attr attributes[METHOD_MAX_ATTRIBUTES];
};

/* Runs under the adapter's lock. Returns 0, or a negative errno with a cause. */
typedef int method_handler(const struct method *method);

/* A list of these ends with one that has no `run`. */
struct method_entry {
    uint16_t object, number;
    const char *name; /* The function that calls it. NULL keeps its failures unexplained. */
    method_handler *run;
};

/* Serves the struct ib_uverbs_ioctl_hdr at `address`, without the lock. */
int method_call(struct uverbs_file *file, uint64_t address);

/* A handle or a number of up to 8 bytes. One that the call lacks is UINT64_MAX. */
uint64_t method_number(const struct method *method, uint16_t id);

/* The length of an input, or 0. */
size_t method_length(const struct method *method, uint16_t id);

/* Copies part of an input that is longer than 8 bytes. */
int method_read(const struct method *method, uint16_t id, size_t offset, void *destination,
                size_t size);

int method_answer(const struct method *method, uint16_t id, const void *source, size_t size);

/* Makes a handle, and gives it to the program. handle_finish follows. */
int method_create_handle(const struct method *method, uint16_t id, struct uverbs_object **object);

/* As handle_find, for the handle in an attribute. */
struct uverbs_object *method_find(const struct method *method, uint16_t id, enum object_kind kind);

/* memory_methods.c */
method_handler method_advise_mr, method_reg_dm_mr;
