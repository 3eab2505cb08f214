/* Modify-device and modify-port, as they apply to this process's view of the adapter and, in a
 * cluster's subnet, to everyone's. */
#pragma once

#include "core/port.h"

#define NODE_DESCRIPTION_SIZE 64

/* Either may be NULL, for no change. A description need not end in a zero. */
void device_modify(struct device *device, const char description[NODE_DESCRIPTION_SIZE],
                   const uint64_t *system_image_guid);

/* A zeroed change does nothing. */
struct port_change {
    uint32_t set_capabilities, clear_capabilities; /* enum ibv_port_cap_flags */
    enum ibv_port_state state; /* DOWN disables the port, and any other enables it. */
    bool reset_qkey_violations, reset_pkey_violations;
    const uint16_t *pkeys; /* A whole new table. */
};

/* Raises the events that follow from it. */
void port_modify(struct port *port, const struct port_change *change);

/* For a port that is not active, when a packet comes that is not for QP0. That activates an armed
 * port (IBA 7.2), which has made the adapter serial. Returns whether the port takes the packet. */
COLD bool port_activate_by_packet(struct port *port);

/* The same as port_modify, for this process alone. */
void port_apply(struct port *port, const struct port_change *change);
