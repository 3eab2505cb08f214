/* The subnet administrator (IBA chapter 15): node, port, path and multicast records of the subnet
 * (core/subnet.h), and those of its switch. */
#pragma once

#include <infiniband/umad_sa_mcm.h>

#include "core/subnet.h"
#include "wire/mad.h"

/* A port's membership of a multicast group. */
struct member {
    union ibv_gid group;
    uint32_t qkey;
    uint16_t pkey;
    uint8_t port_index, join_state;
};

/* Where memberships are kept. */
struct sa_registry {
    /* Visits those of every process. */
    void (*list)(struct hca *hca, void (*visit)(void *argument, const struct member *member),
                 void *argument);
    bool (*join)(struct hca *hca, const struct member *member);
    /* Ends one that this process began, or returns false. */
    bool (*leave)(struct hca *hca, const struct member *member);
};

/* In the subnet. */
static inline uint8_t port_index(const struct port *port)
{
    return (uint8_t)subnet_index_of(port->lid);
}

/* Returns the response to a request, which the caller frees, or NULL if memory is short. It is one
 * MAD or, if rmpp_is_active() says so, a whole message of `length` bytes to be cut into several. */
uint8_t *sa_serve(struct hca *hca, const struct sa_registry *registry,
                  const struct mad_header *header, const uint8_t request[MAD_SIZE],
                  uint32_t *length);
