#include "core/modify.h"

#include <string.h>

#include "core/subnet.h"

void device_modify(struct device *device, const char description[NODE_DESCRIPTION_SIZE],
                   const uint64_t *system_image_guid)
{
    if (description) {
        memset(device->description, 0, sizeof(device->description));
        memcpy(device->description, description, strnlen(description, NODE_DESCRIPTION_SIZE));
        if (subnet_spans_cluster(device->hca))
            subnet_publish_description(device, device->description);
    }
    if (system_image_guid)
        device->system_image_guid = *system_image_guid;
}

void port_apply(struct port *port, const struct port_change *change)
{
    port->capabilities =
        (port->capabilities | change->set_capabilities) & ~change->clear_capabilities;
    if (change->reset_qkey_violations)
        port_clear_counter(port, COUNTER_BAD_QKEY);
    if (change->reset_pkey_violations)
        port_clear_counter(port, COUNTER_BAD_PKEY);
    if (change->pkeys && memcmp(port->pkeys, change->pkeys, sizeof(port->pkeys)) != 0) {
        memcpy(port->pkeys, change->pkeys, sizeof(port->pkeys));
        device_raise(port->device, IBV_EVENT_PKEY_CHANGE, port->number);
    }
    if (change->state != IBV_PORT_NOP) {
        port->disabled = change->state == IBV_PORT_DOWN;
        port_set_state(port, change->state);
    }
}

/* Capabilities stand for what a process serves, and so end with it. */
void port_modify(struct port *port, const struct port_change *change)
{
    if (!subnet_spans_cluster(port->device->hca)) {
        port_apply(port, change);
        return;
    }
    port_apply(port, &(struct port_change){.set_capabilities = change->set_capabilities,
                                           .clear_capabilities = change->clear_capabilities});
    subnet_publish_port(port, change);
}

bool port_activate_by_packet(struct port *port)
{
    if (port->state != IBV_PORT_ARMED)
        return false;
    hca_lock(port->device->hca);
    /* In a cluster, another process may have changed it a moment ago. */
    device_refresh(port->device);
    if (port->state == IBV_PORT_ARMED)
        port_modify(port, &(struct port_change){.state = IBV_PORT_ACTIVE});
    hca_unlock(port->device->hca);
    return port->state == IBV_PORT_ACTIVE;
}
