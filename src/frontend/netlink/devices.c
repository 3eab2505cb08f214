/* The commands, and the answers about the system, devices, ports and device files. */
#include "frontend/netlink/request.h"

#include <errno.h>
#include <rdma/ib_user_ioctl_verbs.h>
#include <stdio.h>

#include "device/chardev.h"

/* Their headers clash with those of libibverbs and librdmacm. */
#define RDMA_CM_ABI 4
#define UMAD_ABI    5

#define PUT(name, c_type, value) NETLINK_PUT(&message, RDMA_NLDEV_ATTR_##name, c_type, value)

void answer_start_device(const struct netlink_request *request, struct netlink_message *message,
                         const struct device *device)
{
    answer_start(request, message);
    NETLINK_PUT(message, RDMA_NLDEV_ATTR_DEV_INDEX, uint32_t, device->index);
    netlink_put_text(message, RDMA_NLDEV_ATTR_DEV_NAME, device->name);
}

static int answer_system(struct netlink_request *request)
{
    struct netlink_message message;
    answer_start(request, &message);
    /* A device belongs to one network namespace, and a child's memory is its own. */
    NETLINK_PUT(&message, RDMA_NLDEV_SYS_ATTR_NETNS_MODE, uint8_t, false);
    NETLINK_PUT(&message, RDMA_NLDEV_SYS_ATTR_COPY_ON_FORK, uint8_t, true);
    answer_send(request, &message);
    return 0;
}

static int answer_device(struct netlink_request *request, struct device *device)
{
    static const char *const protocols[] = {
        [LINK_ROCE] = "roce", [LINK_IB] = "ib", [LINK_IWARP] = "iw"};
    struct ibv_device_attr_ex attr;
    device_query(device, &attr);
    struct netlink_message message;
    answer_start_device(request, &message, device);
    PUT(PORT_INDEX, uint32_t, device->port_count);
    PUT(CAP_FLAGS, uint64_t, attr.device_cap_flags_ex);
    netlink_put_text(&message, RDMA_NLDEV_ATTR_FW_VERSION, attr.orig_attr.fw_ver);
    PUT(NODE_GUID, uint64_t, device->guid);
    PUT(SYS_IMAGE_GUID, uint64_t, device->system_image_guid);
    PUT(DEV_NODE_TYPE, uint8_t, hca_is_iwarp(device->hca) ? IBV_NODE_RNIC : IBV_NODE_CA);
    PUT(DEV_DIM, uint8_t, false);
    netlink_put_text(&message, RDMA_NLDEV_ATTR_DEV_PROTOCOL, protocols[device->hca->settings.link]);
    answer_send(request, &message);
    return 0;
}

static void answer_port(struct netlink_request *request, const struct port *port)
{
    struct ibv_port_attr attr;
    port_query(port, &attr);
    struct netlink_message message;
    answer_start_device(request, &message, port->device);
    PUT(PORT_INDEX, uint32_t, port->number);
    PUT(PORT_STATE, uint8_t, attr.state);
    PUT(PORT_PHYS_STATE, uint8_t, attr.phys_state);
    if (attr.link_layer == IBV_LINK_LAYER_INFINIBAND) {
        PUT(CAP_FLAGS, uint64_t, attr.port_cap_flags);
        PUT(SUBNET_PREFIX, uint64_t, be64toh(port->gids[0].gid.global.subnet_prefix));
        PUT(LID, uint32_t, attr.lid);
        PUT(SM_LID, uint32_t, attr.sm_lid);
        PUT(LMC, uint8_t, attr.lmc);
    } else {
        PUT(NDEV_INDEX, uint32_t, port->interface.index);
        netlink_put_text(&message, RDMA_NLDEV_ATTR_NDEV_NAME, port->interface.name);
    }
    answer_send(request, &message);
}

/* NULL if the request names none of the device's. */
static const struct port *named_port(const struct netlink_request *request,
                                     const struct device *device)
{
    uint32_t number = 0;
    netlink_get(request->attributes, RDMA_NLDEV_ATTR_PORT_INDEX, &number, sizeof(number));
    return device_port(device, number);
}

static int answer_ports(struct netlink_request *request, struct device *device)
{
    const struct port *port = named_port(request, device);
    for (uint8_t i = 0; i < device->port_count; i++)
        if (request->dump || port == &device->ports[i])
            answer_port(request, &device->ports[i]);
    return request->dump || port ? 0 : -EINVAL;
}

struct chardev {
    char name[16];
    uint32_t major, minor, abi, driver;
};

/* `device` is NULL if the request names none. */
static int find_chardev(const struct netlink_request *request, const struct device *device,
                        struct chardev *found)
{
    const struct settings *settings = &request->hca->settings;
    char type[sizeof("rdma_cm") + 1];
    netlink_get_text(request->attributes, RDMA_NLDEV_ATTR_CHARDEV_TYPE, type, sizeof(type));
    if (!device && strcmp(type, "rdma_cm") == 0) {
        *found = (struct chardev){"rdma_cm", MISC_MAJOR, RDMA_CM_MINOR, RDMA_CM_ABI, 0};
        return 0;
    }
    if (!device)
        return -ENOENT;
    uint32_t unit = device->index;
    bool umad = strcmp(type, "umad") == 0;
    if (strcmp(type, "uverbs") == 0) {
        *found =
            (struct chardev){"", INFINIBAND_MAJOR, UVERBS_MINOR + unit,
                             settings_abi_version(settings), settings_adapter(settings)->driver_id};
    } else if (umad ? !hca_is_iwarp(request->hca)
                    : strcmp(type, "issm") == 0 && settings->link == LINK_IB) {
        const struct port *port = named_port(request, device);
        if (!port)
            return -EINVAL;
        unit = unit * device->port_count + port->number - 1;
        *found = (struct chardev){"", INFINIBAND_MAJOR, (umad ? UMAD_MINOR : ISSM_MINOR) + unit,
                                  UMAD_ABI, 0};
    } else {
        return -ENOENT;
    }
    snprintf(found->name, sizeof(found->name), "%.6s%u", type, (uint8_t)unit);
    return 0;
}

static int answer_chardev(struct netlink_request *request, const struct device *device)
{
    struct chardev chardev;
    int error = find_chardev(request, device, &chardev);
    if (error)
        return error;
    struct netlink_message message;
    answer_start(request, &message);
    PUT(CHARDEV, uint64_t, chardev.major << 8 | chardev.minor); /* Every minor is below 256. */
    PUT(CHARDEV_ABI, uint64_t, chardev.abi);
    if (chardev.driver)
        PUT(UVERBS_DRIVER_ID, uint32_t, chardev.driver);
    netlink_put_text(&message, RDMA_NLDEV_ATTR_CHARDEV_NAME, chardev.name);
    answer_send(request, &message);
    return 0;
}

static int answer_locked(struct netlink_request *request, struct device *device,
                         int (*answer)(struct netlink_request *request, struct device *device))
{
    hca_lock(request->hca);
    device_refresh(device);
    int error = answer(request, device);
    hca_unlock(request->hca);
    return error;
}

static int run_on_device(struct netlink_request *request, uint32_t command, struct device *device)
{
    if (command == RDMA_NLDEV_CMD_GET)
        return answer_locked(request, device, answer_device);
    if (command == RDMA_NLDEV_CMD_PORT_GET)
        return answer_locked(request, device, answer_ports);
    if (command == RDMA_NLDEV_CMD_RES_GET)
        return answer_summary(request, device);
    return answer_resources(request, device);
}

int request_run(struct netlink_request *request)
{
    struct hca *hca = request->hca;
    uint32_t command = RDMA_NL_GET_OP(request->header.nlmsg_type), index = 0;
    if (RDMA_NL_GET_CLIENT(request->header.nlmsg_type) != RDMA_NL_NLDEV)
        return -EINVAL;
    if (command == RDMA_NLDEV_CMD_SYS_GET)
        return answer_system(request);
    if (command == RDMA_NLDEV_CMD_SYS_SET || command == RDMA_NLDEV_CMD_NEWLINK)
        return -EOPNOTSUPP;

    int error = 0;
    if (request->dump && (command == RDMA_NLDEV_CMD_GET || command == RDMA_NLDEV_CMD_RES_GET)) {
        for (; index < hca->settings.devices && !error; index++)
            error = run_on_device(request, command, &hca->devices[index]);
        return error;
    }
    bool named = netlink_get(request->attributes, RDMA_NLDEV_ATTR_DEV_INDEX, &index, sizeof(index));
    if (index >= hca->settings.devices)
        return -EINVAL;
    if (command == RDMA_NLDEV_CMD_GET_CHARDEV)
        return answer_chardev(request, named ? &hca->devices[index] : NULL);
    return named ? run_on_device(request, command, &hca->devices[index]) : -EINVAL;
}
