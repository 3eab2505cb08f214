/* What the device and its ports report: attributes, GIDs, P_Keys and the clock. */
#include "core/work_queue.h"
#include "frontend/verbs/objects.h"

/* The program's structure may be older and shorter than ours, or newer and longer. */
static void copy_out(void *theirs, size_t their_size, const void *ours, size_t our_size)
{
    memset(theirs, 0, their_size);
    memcpy(theirs, ours, min_u64(their_size, our_size));
}

static void query_device(struct ibv_context *context, void *attr, size_t size)
{
    struct ibv_device_attr_ex whole;
    struct hca *hca = context_lock(context);
    device_query(core_context(context)->device, &whole);
    hca_unlock(hca);
    work_queue_report(&whole);
    copy_out(attr, size, &whole, sizeof(whole));
}

int verbs_query_device(struct ibv_context *context, struct ibv_device_attr *attr)
{
    query_device(context, attr, sizeof(*attr));
    return 0;
}

static int query_device_ex(struct ibv_context *context,
                           const struct ibv_query_device_ex_input *input,
                           struct ibv_device_attr_ex *attr, size_t size)
{
    (void)input;
    query_device(context, attr, size);
    return 0;
}

static int read_port(struct ibv_context *context, uint32_t number, struct ibv_port_attr *attr)
{
    struct hca *hca = context_lock(context);
    device_refresh(core_context(context)->device);
    const struct port *port = device_port(core_context(context)->device, number);
    if (port)
        port_query(port, attr);
    hca_unlock(hca);
    return port ? 0 : -EINVAL;
}

static int query_port(struct ibv_context *context, uint8_t port, struct ibv_port_attr *attr,
                      size_t size)
{
    struct ibv_port_attr whole;
    int error = read_port(context, port, &whole);
    if (!error)
        copy_out(attr, size, &whole, sizeof(whole));
    return end_with_errno("ibv_query_port", error);
}

/* The exported function serves the structure as it was before port_cap_flags2. */
int verbs_query_port(struct ibv_context *context, uint8_t port, struct _compat_ibv_port_attr *attr)
{
    return query_port(context, port, (struct ibv_port_attr *)attr,
                      offsetof(struct ibv_port_attr, port_cap_flags2));
}

int verbs_query_port_speed(struct ibv_context *context, uint32_t port, uint64_t *speed)
{
    struct ibv_port_attr attr;
    int error = read_port(context, port, &attr);
    if (!error)
        *speed = link_speed_in_units(core_context(context)->device->speed);
    return end_with_errno("ibv_query_port_speed", error);
}

/* With the lock held. An unused entry gives -ENODATA and reads as zeros. */
static int read_gid(const struct device *device, uint32_t port_number, uint32_t index,
                    struct ibv_gid_entry *entry)
{
    const struct gid_entry *found;
    const struct port *port = device_port(device, port_number);
    *entry = (struct ibv_gid_entry){0};
    int error = port ? port_gid(port, index, &found) : -EINVAL;
    if (!error)
        *entry = (struct ibv_gid_entry){
            .gid = found->gid,
            .gid_index = index,
            .port_num = port_number,
            .gid_type = found->type,
            .ndev_ifindex = found->interface.index,
        };
    return error;
}

/* Programs walk the whole table, so an unused entry is an answer and needs no explanation. */
static int query_gid(const char *function, struct ibv_context *context, uint32_t port,
                     uint32_t index, struct ibv_gid_entry *entry)
{
    struct hca *hca = context_lock(context);
    device_refresh(core_context(context)->device);
    int error = read_gid(core_context(context)->device, port, index, entry);
    hca_unlock(hca);
    return error == -ENODATA ? ENODATA : end_with_errno(function, error);
}

int verbs_query_gid(struct ibv_context *context, uint8_t port, int index, union ibv_gid *gid)
{
    struct ibv_gid_entry entry;
    if (query_gid("ibv_query_gid", context, port, index, &entry) == EINVAL)
        return -1;
    *gid = entry.gid;
    return 0;
}

int verbs_query_gid_type(struct ibv_context *context, uint8_t port, unsigned index,
                         enum verbs_gid_type *type)
{
    struct ibv_gid_entry entry;
    if (query_gid("ibv_query_gid_type", context, port, index, &entry) == EINVAL)
        return -1;
    *type = entry.gid_type == IBV_GID_TYPE_ROCE_V2 ? VERBS_GID_ROCE_V2 : VERBS_GID_IB_OR_ROCE_V1;
    return 0;
}

static int check_gid_query(uint32_t flags, size_t size)
{
    if (flags)
        return refuse(EINVAL, "flags are %#x and must be 0", flags);
    if (size < sizeof(struct ibv_gid_entry))
        return refuse(EINVAL, "an entry of %zu bytes is too short", size);
    return 0;
}

int verbs_query_gid_ex(struct ibv_context *context, uint32_t port, uint32_t index,
                       struct ibv_gid_entry *entry, uint32_t flags, size_t size)
{
    struct ibv_gid_entry found;
    int status = end_with_errno("ibv_query_gid_ex", check_gid_query(flags, size));
    if (!status)
        status = query_gid("ibv_query_gid_ex", context, port, index, &found);
    if (!status)
        copy_out(entry, size, &found, sizeof(found));
    else
        errno = status;
    return status;
}

static ssize_t read_gid_table(const struct device *device, char *entries, size_t capacity,
                              size_t size)
{
    size_t count = 0;
    for (uint32_t port = 1; port <= device->port_count; port++) {
        for (uint32_t index = 0; index < GID_TABLE_SIZE; index++) {
            struct ibv_gid_entry entry;
            if (read_gid(device, port, index, &entry))
                continue;
            if (count == capacity)
                return refuse(EINVAL, "the device has more GIDs than max_entries, %zu", capacity);
            copy_out(entries + count++ * size, size, &entry, sizeof(entry));
        }
    }
    return (ssize_t)count;
}

ssize_t verbs_query_gid_table(struct ibv_context *context, struct ibv_gid_entry *entries,
                              size_t capacity, uint32_t flags, size_t size)
{
    struct hca *hca = context_lock(context);
    device_refresh(core_context(context)->device);
    ssize_t result = check_gid_query(flags, size);
    if (!result)
        result = read_gid_table(core_context(context)->device, (char *)entries, capacity, size);
    hca_unlock(hca);
    return result < 0 ? -verbs_fail("ibv_query_gid_table", (int)result) : result;
}

static int read_pkeys(struct ibv_context *context, uint8_t number, uint16_t pkeys[PKEY_TABLE_SIZE])
{
    struct hca *hca = context_lock(context);
    const struct port *port = device_port(core_context(context)->device, number);
    if (port)
        memcpy(pkeys, port->pkeys, sizeof(port->pkeys));
    hca_unlock(hca);
    return port ? 0 : -EINVAL;
}

int verbs_query_pkey(struct ibv_context *context, uint8_t port, int index, __be16 *pkey)
{
    uint16_t pkeys[PKEY_TABLE_SIZE];
    int error = read_pkeys(context, port, pkeys);
    if (!error && (index < 0 || index >= PKEY_TABLE_SIZE))
        error = refuse(EINVAL, "index %d is outside the table of %d", index, PKEY_TABLE_SIZE);
    if (!error)
        *pkey = htobe16(pkeys[index]);
    return end_with_minus_one("ibv_query_pkey", error);
}

int verbs_get_pkey_index(struct ibv_context *context, uint8_t port, __be16 pkey)
{
    uint16_t pkeys[PKEY_TABLE_SIZE];
    int error = read_pkeys(context, port, pkeys);
    for (int index = 0; !error && index < PKEY_TABLE_SIZE; index++) {
        if (pkeys[index] == be16toh(pkey))
            return index;
    }
    if (!error)
        error = refuse(ENOENT, "port %u has no P_Key %#06x", port, be16toh(pkey));
    return end_with_minus_one("ibv_get_pkey_index", error);
}

/* The raw clock is a count of ticks, all in tv_nsec, to compare with completion timestamps. */
static int query_rt_values(struct ibv_context *context, struct ibv_values_ex *values)
{
    int error = mask_check("comp_mask", values->comp_mask, IBV_VALUES_MASK_RAW_CLOCK);
    if (!error && values->comp_mask)
        values->raw_clock = (struct timespec){.tv_nsec = (long)hca_now(core_context(context)->hca)};
    return end_with_errno("ibv_query_rt_values_ex", error);
}

void query_install(struct verbs_context *verbs)
{
    verbs->query_device_ex = query_device_ex;
    verbs->query_port = query_port;
    verbs->query_rt_values = query_rt_values;
    verbs->context.ops._compat_query_device = verbs_query_device;
    verbs->context.ops._compat_query_port = verbs_query_port;
}
