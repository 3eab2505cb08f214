/* Private to this folder: one request of the "nldev" protocol, and its answers. */
#pragma once

#include "core/hca.h"
#include "os/netlink.h"

#include <rdma/rdma_netlink.h>

struct netlink_request {
    struct nlmsghdr header;
    struct netlink_span attributes;
    struct hca *hca;
    bool dump;
    struct list *answers; /* Of datagrams. */
    int error;            /* Set when an answer finds no memory. */
};

/* socket.c */

void answer_start(const struct netlink_request *request, struct netlink_message *message);
void answer_send(struct netlink_request *request, const struct netlink_message *message);

/* devices.c */

/* Answers a request, apart from the message that ends a dump or reports the result. */
int request_run(struct netlink_request *request);

/* Starts an answer with the attributes that name a device. */
void answer_start_device(const struct netlink_request *request, struct netlink_message *message,
                         const struct device *device);

/* resources.c. Call these without the lock. */
int answer_summary(struct netlink_request *request, struct device *device);
int answer_resources(struct netlink_request *request, struct device *device);
