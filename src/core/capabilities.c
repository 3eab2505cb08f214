/* A device's identity, and what it reports that it can do. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/random.h"
#include "core/dm.h"
#include "core/multicast.h"

/* The processes of a host agree on it, and hosts differ. Its last byte numbers devices and ports.
 */
static uint64_t make_guid(const struct host *host, uint32_t index)
{
    uint64_t halves[2];
    memcpy(halves, &host->primary, sizeof(halves));
    uint64_t state = halves[0] ^ halves[1];
    return (uint64_t)SOFTHCA_OUI << 40 | (random_next(&state) & 0xffffffff00) | index << 4;
}

int device_init(struct device *device, struct hca *hca, uint32_t index)
{
    *device = (struct device){.hca = hca,
                              .index = index,
                              .guid = make_guid(&hca->host, index),
                              .system_image_guid = make_guid(&hca->host, 0),
                              .vendor_id = settings_adapter(&hca->settings)->vendor_id,
                              .part_id = settings_adapter(&hca->settings)->pci.device,
                              .speed = link_speed_of(&hca->settings),
                              .port_count = (uint8_t)hca->settings.ports};
    list_init(&device->contexts);
    snprintf(device->name, sizeof(device->name), "softhca%u", index % MAX_DEVICES);
    char host_name[48] = "";
    gethostname(host_name, sizeof(host_name) - 1);
    snprintf(device->description, sizeof(device->description), "%s %s", host_name, device->name);
    device->ports = calloc(device->port_count, sizeof(*device->ports));
    if (!device->ports)
        return refuse(ENOMEM, "there is no memory for the device's ports");
    for (uint8_t i = 0; i < device->port_count; i++)
        port_init(&device->ports[i], device, (uint8_t)(i + 1));
    return 0;
}

static void report_limits(const struct limits *limits, struct ibv_device_attr *attr)
{
    attr->max_mr_size = UINT64_MAX;
    attr->page_size_cap = ~(uint64_t)(getpagesize() - 1);
    attr->max_qp = (int)limits->max_qp;
    attr->max_qp_wr = (int)limits->max_qp_wr;
    attr->max_sge = attr->max_srq_sge = (int)limits->max_sge;
    attr->max_sge_rd = 1;
    attr->max_cq = (int)limits->max_cq;
    attr->max_cqe = (int)limits->max_cqe;
    attr->max_mr = (int)limits->max_mr;
    attr->max_mw = (int)limits->max_mw;
    attr->max_pd = (int)limits->max_pd;
    attr->max_qp_rd_atom = attr->max_qp_init_rd_atom = (int)limits->max_qp_rd_atom;
    attr->max_res_rd_atom = (int)(limits->max_qp_rd_atom * limits->max_qp);
    attr->max_srq = (int)limits->max_srq;
    attr->max_srq_wr = (int)limits->max_srq_wr;
}

/* What InfiniBand and RoCE have, and iWARP has not. */
static void report_ib_transport(const struct limits *limits, struct ibv_device_attr_ex *extended)
{
    struct ibv_device_attr *attr = &extended->orig_attr;
    attr->device_cap_flags |= IBV_DEVICE_BAD_PKEY_CNTR | IBV_DEVICE_BAD_QKEY_CNTR |
                              IBV_DEVICE_CHANGE_PHY_PORT | IBV_DEVICE_CURR_QP_STATE_MOD |
                              IBV_DEVICE_RC_RNR_NAK_GEN | IBV_DEVICE_XRC;
    /* Ours are atomic for the CPU too, but adapters report this, and UCX accepts nothing else. */
    attr->atomic_cap = IBV_ATOMIC_HCA;
    attr->max_sge_rd = attr->max_sge;
    attr->max_ah = (int)limits->max_ah;
    attr->max_mcast_grp = MAX_MULTICAST_GROUPS;
    attr->max_mcast_qp_attach = MAX_MULTICAST_MEMBERS;
    attr->max_total_mcast_qp_attach = MAX_MULTICAST_GROUPS * MAX_MULTICAST_MEMBERS;
    attr->max_pkeys = PKEY_TABLE_SIZE;
    attr->local_ca_ack_delay = 12;

    uint32_t messages = IBV_ODP_SUPPORT_SEND | IBV_ODP_SUPPORT_RECV | IBV_ODP_SUPPORT_SRQ_RECV;
    extended->odp_caps.per_transport_caps.rc_odp_caps |= IBV_ODP_SUPPORT_ATOMIC;
    extended->odp_caps.per_transport_caps.uc_odp_caps = messages | IBV_ODP_SUPPORT_WRITE;
    extended->odp_caps.per_transport_caps.ud_odp_caps = messages;
    extended->xrc_odp_caps =
        extended->odp_caps.per_transport_caps.rc_odp_caps & ~IBV_ODP_SUPPORT_RECV;
}

static void report_raw_packets(struct ibv_device_attr_ex *extended)
{
    extended->orig_attr.device_cap_flags |=
        IBV_DEVICE_RAW_IP_CSUM | IBV_DEVICE_MANAGED_FLOW_STEERING;
    extended->raw_packet_caps = IBV_RAW_PACKET_CAP_IP_CSUM;
    extended->tso_caps = (struct ibv_tso_caps){MAX_TSO_SIZE, 1U << IBV_QPT_RAW_PACKET};
}

/* features_settle has lowered the limits. */
static void take_away(const struct settings *settings, struct ibv_device_attr_ex *extended)
{
    struct ibv_device_attr *attr = &extended->orig_attr;
    struct ibv_odp_caps *odp = &extended->odp_caps;
    uint32_t paged = UINT32_MAX;
    if (settings_lack(settings, FEATURE_ATOMICS)) {
        attr->atomic_cap = IBV_ATOMIC_NONE;
        paged &= ~(uint32_t)IBV_ODP_SUPPORT_ATOMIC;
    }
    if (settings_lack(settings, FEATURE_SRQ)) {
        attr->max_srq_sge = 0;
        attr->device_cap_flags &= ~(uint32_t)IBV_DEVICE_SRQ_RESIZE;
        paged &= ~(uint32_t)IBV_ODP_SUPPORT_SRQ_RECV;
    }
    if (settings_lack(settings, FEATURE_UD))
        attr->max_mcast_grp = attr->max_mcast_qp_attach = attr->max_total_mcast_qp_attach = 0;
    if (settings_lack(settings, FEATURE_XRC))
        attr->device_cap_flags &= ~(uint32_t)IBV_DEVICE_XRC;
    if (settings_lack(settings, FEATURE_WINDOWS))
        attr->device_cap_flags &=
            ~(uint32_t)(IBV_DEVICE_MEM_WINDOW | IBV_DEVICE_MEM_WINDOW_TYPE_2B);
    if (settings_lack(settings, FEATURE_EXTENDED))
        extended->completion_timestamp_mask = 0;
    if (settings_lack(settings, FEATURE_ODP))
        odp->general_caps = paged = 0;
    odp->per_transport_caps.rc_odp_caps &= paged;
    odp->per_transport_caps.uc_odp_caps &= settings_lack(settings, FEATURE_UC) ? 0 : paged;
    odp->per_transport_caps.ud_odp_caps &= settings_lack(settings, FEATURE_UD) ? 0 : paged;
    extended->xrc_odp_caps &= settings_lack(settings, FEATURE_XRC) ? 0 : paged;
}

static uint32_t paced_types(const struct hca *hca)
{
    uint32_t types =
        1U << IBV_QPT_RC | 1U << IBV_QPT_UC | 1U << IBV_QPT_UD | 1U << IBV_QPT_XRC_SEND;
    if (settings_lack(&hca->settings, FEATURE_UC))
        types &= ~(1U << IBV_QPT_UC);
    if (settings_lack(&hca->settings, FEATURE_UD))
        types &= ~(1U << IBV_QPT_UD);
    if (settings_lack(&hca->settings, FEATURE_XRC))
        types &= ~(1U << IBV_QPT_XRC_SEND);
    if (hca->settings.link == LINK_ROCE)
        types |= 1U << IBV_QPT_RAW_PACKET;
    return types & hca_rules(hca)->qp_types;
}

void device_query(const struct device *device, struct ibv_device_attr_ex *extended)
{
    const struct settings *settings = &device->hca->settings;
    *extended = (struct ibv_device_attr_ex){
        .orig_attr = {.fw_ver = SOFTHCA_VERSION,
                      .node_guid = htobe64(device->guid),
                      .sys_image_guid = htobe64(device->system_image_guid),
                      .vendor_id = device->vendor_id,
                      .vendor_part_id = device->part_id,
                      .device_cap_flags = IBV_DEVICE_RESIZE_MAX_WR | IBV_DEVICE_PORT_ACTIVE_EVENT |
                                          IBV_DEVICE_SYS_IMAGE_GUID | IBV_DEVICE_SRQ_RESIZE |
                                          IBV_DEVICE_N_NOTIFY_CQ | IBV_DEVICE_MEM_WINDOW |
                                          IBV_DEVICE_MEM_WINDOW_TYPE_2B |
                                          IBV_DEVICE_MEM_MGT_EXTENSIONS,
                      .phys_port_cnt = device->port_count},
        .odp_caps = {.general_caps = IBV_ODP_SUPPORT | IBV_ODP_SUPPORT_IMPLICIT,
                     .per_transport_caps.rc_odp_caps =
                         IBV_ODP_SUPPORT_SEND | IBV_ODP_SUPPORT_RECV | IBV_ODP_SUPPORT_SRQ_RECV |
                         IBV_ODP_SUPPORT_WRITE | IBV_ODP_SUPPORT_READ},
        .completion_timestamp_mask = UINT64_MAX,
        .hca_core_clock = SECOND / 1000, /* In kHz: a tick is a nanosecond. */
        .packet_pacing_caps = {.qp_rate_limit_min = 1,
                               .qp_rate_limit_max =
                                   (uint32_t)(rate_bits(device->speed->rate) / 1000),
                               .supported_qpts = paced_types(device->hca)},
        .max_dm_size = DEVICE_MEMORY_SIZE,
        .phys_port_cnt_ex = device->port_count,
    };
    report_limits(&settings->limits, &extended->orig_attr);
    if (!hca_rules(device->hca)->streams)
        report_ib_transport(&settings->limits, extended);
    if (settings->link == LINK_IB)
        extended->orig_attr.device_cap_flags |= IBV_DEVICE_AUTO_PATH_MIG;
    if (settings->link == LINK_ROCE)
        report_raw_packets(extended);
    take_away(settings, extended);
    extended->device_cap_flags_ex = extended->orig_attr.device_cap_flags;
}
