/* The functions of libibverbs. Each goes to our own front end or, when the device appears as an
 * adapter with a stock provider (--abi), on to the stock library. Every function that takes an
 * object must be here: one that is missed reaches stock code with our object, and crashes. */
#include <dlfcn.h>
#include <errno.h>

#include "device/device.h"
#include "frontend/uverbs/uverbs.h"
#include "frontend/verbs/graveyard.h"
#include "frontend/verbs/verbs.h"
#include "os/crc.h"
#include "os/libc.h"
#include "preload/lookup.h"
#include "preload/vendors.h"

static bool is_native(void)
{
    /* Bad settings are for our ibv_get_device_list to explain. */
    struct hca *hca;
    return device_get(&hca) != 0 || hca->settings.abi == ABI_NATIVE;
}

/* RTLD_NEXT would miss a library that the program loaded with dlopen, or never loaded. */
static void *find_stock(void *_Atomic *cache, const char *name)
{
    void *function = atomic_load_explicit(cache, memory_order_relaxed);
    if (function)
        return function;
    void *library = REAL(dlopen)("libibverbs.so.1", RTLD_NOW | RTLD_LOCAL);
    function = library ? lookup_real(library, name) : NULL;
    if (!function)
        verbs_lack(name, "such function, and the installed libibverbs has none either");
    atomic_store_explicit(cache, function, memory_order_relaxed);
    return function;
}

/* NOLINTBEGIN(bugprone-macro-parentheses): the lists bring their own, and types take none. */

/* The stock function called `name`, or NULL. */
#define STOCK(name)                                                                                \
    ({                                                                                             \
        static void *_Atomic cache;                                                                \
        (__typeof__(&export_##name))find_stock(&cache, #name);                                     \
    })

/* The symbol is named apart from the function, since the header has macros of some of the names. */
#define DEFINE(type, name, parameters)                                                             \
    EXPORT type export_##name parameters __asm__(#name);                                           \
    type export_##name parameters

#define PASS_ON(name, failure, arguments)                                                          \
    __auto_type stock = STOCK(name);                                                               \
    return stock ? stock arguments : failure

/* Whether one of a verb's first three arguments, where its objects are, has been destroyed. */
/* clang-format off */
#define OBJECT(value)                                                                              \
    _Generic((value), struct ibv_context *: (value), struct ibv_pd *: (value),                     \
             struct ibv_mr *: (value), struct ibv_cq *: (value), struct ibv_srq *: (value),        \
             struct ibv_qp *: (value), struct ibv_ah *: (value), default: NULL)
/* clang-format on */
#define FIRST_THREE(a, b, c, ...) OBJECT(a), OBJECT(b), OBJECT(c)
#define OBJECTS(...)              FIRST_THREE(__VA_ARGS__, 0, 0, 0)
#define ANY_DESTROYED(name, arguments)                                                             \
    (unlikely(graveyard_in_use) && graveyard_holds(#name, (const void *[]){OBJECTS arguments}, 3))

/* `failure`, but EINVAL for a verb that returns an errno. */
static int as_invalid(intptr_t failure)
{
    return failure == EOPNOTSUPP ? EINVAL : (int)failure;
}

#define AS_INVALID(failure)                                                                        \
    _Generic((failure), int : as_invalid((intptr_t)(failure)), default : (failure))

/* `failure` is the result if the stock library is too old to have the function. */
#define VERB(type, name, ours, failure, parameters, arguments)                                     \
    DEFINE(type, name, parameters)                                                                 \
    {                                                                                              \
        if (ANY_DESTROYED(name, arguments))                                                        \
            return AS_INVALID(failure);                                                            \
        if (is_native())                                                                           \
            return ours arguments;                                                                 \
        PASS_ON(name, failure, arguments);                                                         \
    }

#define VOID_VERB(name, ours, parameters, arguments)                                               \
    DEFINE(void, name, parameters)                                                                 \
    {                                                                                              \
        __auto_type function = is_native() ? ours : STOCK(name);                                   \
        if (function && !ANY_DESTROYED(name, arguments))                                           \
            function arguments;                                                                    \
    }

/* Without a `feature` to name, it fails in silence. */
#define UNSUPPORTED(type, name, feature, failure, parameters, arguments)                           \
    DEFINE(type, name, parameters)                                                                 \
    {                                                                                              \
        if (is_native())                                                                           \
            return lack(#name, feature), failure;                                                  \
        PASS_ON(name, failure, arguments);                                                         \
    }

#define FORWARD(type, name, failure, parameters, arguments)                                        \
    DEFINE(type, name, parameters)                                                                 \
    {                                                                                              \
        PASS_ON(name, failure, arguments);                                                         \
    }

/* NOLINTEND(bugprone-macro-parentheses) */

static void lack(const char *function, const char *feature)
{
    errno = feature ? verbs_lack(function, feature) : EOPNOTSUPP;
}

/* Written out, as the one place where a stock provider's context passes through our hands. */
DEFINE(struct ibv_context *, ibv_open_device, (struct ibv_device * device))
{
    vendors_note_opening();
    if (is_native())
        return verbs_open_device(device);
    __auto_type stock = STOCK(ibv_open_device);
    struct ibv_context *context = stock ? stock(device) : NULL;
    if (context)
        uverbs_wrap_context(context);
    return context;
}

/* clang-format off */

/* Devices and contexts */

/* It asks for the device only once. Were a shortage to pass between two tries, a program under
 * --abi would get our devices, and take them to the stock library. */
DEFINE(struct ibv_device **, ibv_get_device_list, (int *count))
{
    struct hca *hca;
    int error = device_get(&hca);
    /* libibverbs loads its providers here. Later the program may have changed its root folder. If
     * this fails, whatever needs checksums tries again and says why. */
    if (!error && (hca->settings.link != LINK_IB || hca->settings.capture))
        crc_load();
    if (error || is_native())
        return verbs_get_device_list(hca, error, count);
    /* libibverbs tries only once to load its providers, just after it has listed the devices. So
     * the descriptor that answering would open is opened now, while a shortage is still harmless. */
    hca_lock(hca);
    device_refresh(hca->devices);
    hca_unlock(hca);
    PASS_ON(ibv_get_device_list, NULL, (count));
}

VOID_VERB(ibv_free_device_list, verbs_free_device_list, (struct ibv_device **list), (list))
VERB(const char *, ibv_get_device_name, verbs_get_device_name, NULL, (struct ibv_device *device),
     (device))
VERB(__be64, ibv_get_device_guid, verbs_get_device_guid, 0, (struct ibv_device *device), (device))
VERB(int, ibv_get_device_index, verbs_get_device_index, -1, (struct ibv_device *device), (device))
VERB(int, ibv_close_device, verbs_close_device, -1, (struct ibv_context *context), (context))
VERB(int, ibv_get_async_event, verbs_get_async_event, -1,
     (struct ibv_context *context, struct ibv_async_event *event), (context, event))
VOID_VERB(ibv_ack_async_event, verbs_ack_async_event, (struct ibv_async_event *event), (event))
/* A fork needs no preparation under --abi either, where the stock library would refuse a late one. */
DEFINE(int, ibv_fork_init, (void)) { return verbs_fork_init(); }
DEFINE(enum ibv_fork_status, ibv_is_fork_initialized, (void)) { return verbs_is_fork_initialized(); }
VERB(int, ibv_dontfork_range, verbs_dontfork_range, -1, (void *base, size_t size), (base, size))
VERB(int, ibv_dofork_range, verbs_dofork_range, -1, (void *base, size_t size), (base, size))

/* Queries */
VERB(int, ibv_query_device, verbs_query_device, EOPNOTSUPP,
     (struct ibv_context *context, struct ibv_device_attr *attr), (context, attr))
VERB(int, ibv_query_port, verbs_query_port, EOPNOTSUPP,
     (struct ibv_context *context, uint8_t port, struct _compat_ibv_port_attr *attr),
     (context, port, attr))
VERB(int, ibv_query_port_speed, verbs_query_port_speed, EOPNOTSUPP,
     (struct ibv_context *context, uint32_t port, uint64_t *speed), (context, port, speed))
VERB(int, ibv_query_gid, verbs_query_gid, -1,
     (struct ibv_context *context, uint8_t port, int index, union ibv_gid *gid),
     (context, port, index, gid))
VERB(int, ibv_query_gid_type, verbs_query_gid_type, -1,
     (struct ibv_context *context, uint8_t port, unsigned index, enum verbs_gid_type *type),
     (context, port, index, type))
VERB(int, _ibv_query_gid_ex, verbs_query_gid_ex, EOPNOTSUPP,
     (struct ibv_context *context, uint32_t port, uint32_t index, struct ibv_gid_entry *entry,
      uint32_t flags, size_t size),
     (context, port, index, entry, flags, size))
VERB(ssize_t, _ibv_query_gid_table, verbs_query_gid_table, -EOPNOTSUPP,
     (struct ibv_context *context, struct ibv_gid_entry *entries, size_t capacity, uint32_t flags,
      size_t size),
     (context, entries, capacity, flags, size))
VERB(int, ibv_query_pkey, verbs_query_pkey, -1,
     (struct ibv_context *context, uint8_t port, int index, __be16 *pkey),
     (context, port, index, pkey))
VERB(int, ibv_get_pkey_index, verbs_get_pkey_index, -1,
     (struct ibv_context *context, uint8_t port, __be16 pkey), (context, port, pkey))

/* Protection domains and memory */
VERB(struct ibv_pd *, ibv_alloc_pd, verbs_alloc_pd, NULL, (struct ibv_context *context), (context))
VERB(int, ibv_dealloc_pd, verbs_dealloc_pd, EOPNOTSUPP, (struct ibv_pd *pd), (pd))
VERB(struct ibv_mr *, ibv_reg_mr, verbs_reg_mr, NULL,
     (struct ibv_pd *pd, void *address, size_t length, int access), (pd, address, length, access))
VERB(struct ibv_mr *, ibv_reg_mr_iova, verbs_reg_mr_iova, NULL,
     (struct ibv_pd *pd, void *address, size_t length, uint64_t iova, int access),
     (pd, address, length, iova, access))
VERB(struct ibv_mr *, ibv_reg_mr_iova2, verbs_reg_mr_iova2, NULL,
     (struct ibv_pd *pd, void *address, size_t length, uint64_t iova, unsigned access),
     (pd, address, length, iova, access))
VERB(struct ibv_mr *, ibv_reg_mr_ex, verbs_reg_mr_ex, NULL,
     (struct ibv_pd *pd, struct verbs_mr_init_attr *attr), (pd, attr))
VERB(int, ibv_rereg_mr, verbs_rereg_mr, IBV_REREG_MR_ERR_INPUT,
     (struct ibv_mr *mr, int flags, struct ibv_pd *pd, void *address, size_t length, int access),
     (mr, flags, pd, address, length, access))
VERB(int, ibv_dereg_mr, verbs_dereg_mr, EOPNOTSUPP, (struct ibv_mr *mr), (mr))
VERB(void *, ibv_alloc_buf, verbs_alloc_buf, NULL,
     (struct ibv_pd *pd, size_t size, struct verbs_buf **buf), (pd, size, buf))
VOID_VERB(ibv_free_buf, verbs_free_buf, (struct verbs_buf *buf), (buf))
VERB(struct ibv_mr *, ibv_reg_buf_mr, verbs_reg_buf_mr, NULL,
     (struct ibv_pd *pd, struct verbs_buf *buf, void *address, size_t length, int access),
     (pd, buf, address, length, access))
VERB(int, ibv_export_buf_dmabuf_fd, verbs_export_buf_dmabuf_fd, -1, (struct verbs_buf *buf), (buf))

/* Imports */
VERB(struct ibv_context *, ibv_import_device, verbs_import_device, NULL, (int cmd_fd), (cmd_fd))
VERB(struct ibv_pd *, ibv_import_pd, verbs_import_pd, NULL,
     (struct ibv_context *context, uint32_t handle), (context, handle))
VOID_VERB(ibv_unimport_pd, verbs_unimport_pd, (struct ibv_pd *pd), (pd))
VERB(struct ibv_mr *, ibv_import_mr, verbs_import_mr, NULL, (struct ibv_pd *pd, uint32_t handle),
     (pd, handle))
VOID_VERB(ibv_unimport_mr, verbs_unimport_mr, (struct ibv_mr *mr), (mr))
VERB(struct ibv_dm *, ibv_import_dm, verbs_import_dm, NULL,
     (struct ibv_context *context, uint32_t handle), (context, handle))
VOID_VERB(ibv_unimport_dm, verbs_unimport_dm, (struct ibv_dm *dm), (dm))

/* Completion queues */
VERB(struct ibv_comp_channel *, ibv_create_comp_channel, verbs_create_comp_channel, NULL,
     (struct ibv_context *context), (context))
VERB(int, ibv_destroy_comp_channel, verbs_destroy_comp_channel, EOPNOTSUPP,
     (struct ibv_comp_channel *channel), (channel))
VERB(struct ibv_cq *, ibv_create_cq, verbs_create_cq, NULL,
     (struct ibv_context *context, int entries, void *cq_context,
      struct ibv_comp_channel *channel, int vector),
     (context, entries, cq_context, channel, vector))
VERB(int, ibv_resize_cq, verbs_resize_cq, EOPNOTSUPP, (struct ibv_cq *cq, int entries),
     (cq, entries))
VERB(int, ibv_destroy_cq, verbs_destroy_cq, EOPNOTSUPP, (struct ibv_cq *cq), (cq))
VERB(int, ibv_get_cq_event, verbs_get_cq_event, -1,
     (struct ibv_comp_channel *channel, struct ibv_cq **cq, void **cq_context),
     (channel, cq, cq_context))
VOID_VERB(ibv_ack_cq_events, verbs_ack_cq_events, (struct ibv_cq *cq, unsigned count), (cq, count))

/* Shared receive queues */
VERB(struct ibv_srq *, ibv_create_srq, verbs_create_srq, NULL,
     (struct ibv_pd *pd, struct ibv_srq_init_attr *attr), (pd, attr))
VERB(int, ibv_modify_srq, verbs_modify_srq, EOPNOTSUPP,
     (struct ibv_srq *srq, struct ibv_srq_attr *attr, int mask), (srq, attr, mask))
VERB(int, ibv_query_srq, verbs_query_srq, EOPNOTSUPP,
     (struct ibv_srq *srq, struct ibv_srq_attr *attr), (srq, attr))
VERB(int, ibv_destroy_srq, verbs_destroy_srq, EOPNOTSUPP, (struct ibv_srq *srq), (srq))

/* Queue pairs */
VERB(struct ibv_qp *, ibv_create_qp, verbs_create_qp, NULL,
     (struct ibv_pd *pd, struct ibv_qp_init_attr *attr), (pd, attr))
VERB(int, ibv_modify_qp, verbs_modify_qp, EOPNOTSUPP,
     (struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask), (qp, attr, mask))
VERB(int, ibv_query_qp, verbs_query_qp, EOPNOTSUPP,
     (struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask, struct ibv_qp_init_attr *init_attr),
     (qp, attr, mask, init_attr))
VERB(int, ibv_destroy_qp, verbs_destroy_qp, EOPNOTSUPP, (struct ibv_qp *qp), (qp))
VERB(struct ibv_qp_ex *, ibv_qp_to_qp_ex, verbs_qp_to_qp_ex, NULL, (struct ibv_qp *qp), (qp))
VERB(int, ibv_query_qp_data_in_order, verbs_query_qp_data_in_order, 0,
     (struct ibv_qp *qp, enum ibv_wr_opcode opcode, uint32_t flags), (qp, opcode, flags))
VERB(int, ibv_attach_mcast, verbs_attach_mcast, EOPNOTSUPP,
     (struct ibv_qp *qp, const union ibv_gid *gid, uint16_t lid), (qp, gid, lid))
VERB(int, ibv_detach_mcast, verbs_detach_mcast, EOPNOTSUPP,
     (struct ibv_qp *qp, const union ibv_gid *gid, uint16_t lid), (qp, gid, lid))

/* Addresses */
VERB(struct ibv_ah *, ibv_create_ah, verbs_create_ah, NULL,
     (struct ibv_pd *pd, struct ibv_ah_attr *attr), (pd, attr))
VERB(int, ibv_init_ah_from_wc, verbs_init_ah_from_wc, -1,
     (struct ibv_context *context, uint8_t port, struct ibv_wc *wc, struct ibv_grh *grh,
      struct ibv_ah_attr *attr),
     (context, port, wc, grh, attr))
VERB(struct ibv_ah *, ibv_create_ah_from_wc, verbs_create_ah_from_wc, NULL,
     (struct ibv_pd *pd, struct ibv_wc *wc, struct ibv_grh *grh, uint8_t port), (pd, wc, grh, port))
VERB(int, ibv_destroy_ah, verbs_destroy_ah, EOPNOTSUPP, (struct ibv_ah *ah), (ah))
VERB(int, ibv_resolve_eth_l2_from_gid, verbs_resolve_eth_l2_from_gid, -EOPNOTSUPP,
     (struct ibv_context *context, struct ibv_ah_attr *attr, uint8_t *mac, uint16_t *vlan),
     (context, attr, mac, vlan))

/* What the device lacks. Objects that it never makes are `void *` here. librdmacm asks for ECE on
 * every connection, and does without. */
/* Libraries ask whether dma-buf works by registering descriptor -1, which is no mistake. */
UNSUPPORTED(struct ibv_mr *, ibv_reg_dmabuf_mr, fd < 0 ? NULL : "dma-buf", NULL,
        (struct ibv_pd *pd, uint64_t offset, size_t length, uint64_t iova, int fd, int access),
        (pd, offset, length, iova, fd, access))
UNSUPPORTED(int, ibv_dm_export_dmabuf_fd, "dma-buf", -1, (struct ibv_dm *dm), (dm))
UNSUPPORTED(void *, ibv_alloc_dmah, "DMA handles", NULL, (struct ibv_context *context, void *attr),
        (context, attr))
UNSUPPORTED(int, ibv_dealloc_dmah, "DMA handles", EOPNOTSUPP, (void *dmah), (dmah))
UNSUPPORTED(int, ibv_set_ece, NULL, EOPNOTSUPP, (struct ibv_qp *qp, struct ibv_ece *ece), (qp, ece))
UNSUPPORTED(int, ibv_query_ece, NULL, EOPNOTSUPP, (struct ibv_qp *qp, struct ibv_ece *ece), (qp, ece))
UNSUPPORTED(int, _ibv_query_comp_cntr_caps, "completion counters", EOPNOTSUPP,
        (struct ibv_context *context, void *caps, size_t size), (context, caps, size))
UNSUPPORTED(void *, ibv_create_comp_cntr, "completion counters", NULL,
        (struct ibv_context *context, void *attr), (context, attr))
UNSUPPORTED(int, ibv_destroy_comp_cntr, "completion counters", EOPNOTSUPP, (void *counter), (counter))
UNSUPPORTED(int, ibv_qp_attach_comp_cntr, "completion counters", EOPNOTSUPP,
        (struct ibv_qp *qp, void *counter, void *attr), (qp, counter, attr))
UNSUPPORTED(int, ibv_set_comp_cntr, "completion counters", EOPNOTSUPP, (void *counter, uint64_t value),
        (counter, value))
UNSUPPORTED(int, ibv_set_err_comp_cntr, "completion counters", EOPNOTSUPP,
        (void *counter, uint64_t value), (counter, value))
UNSUPPORTED(int, ibv_inc_comp_cntr, "completion counters", EOPNOTSUPP, (void *counter,
         uint64_t amount),
        (counter, amount))
UNSUPPORTED(int, ibv_inc_err_comp_cntr, "completion counters", EOPNOTSUPP,
        (void *counter, uint64_t amount), (counter, amount))
UNSUPPORTED(int, ibv_read_comp_cntr, "completion counters", EOPNOTSUPP,
        (void *counter, uint64_t *value), (counter, value))
UNSUPPORTED(int, ibv_read_err_comp_cntr, "completion counters", EOPNOTSUPP,
        (void *counter, uint64_t *value), (counter, value))

/* Functions of a number alone, for programs that find them with dlsym() on our handle. */
FORWARD(const char *, ibv_wc_status_str, "unknown", (enum ibv_wc_status status), (status))
FORWARD(const char *, ibv_event_type_str, "unknown", (enum ibv_event_type type), (type))
FORWARD(const char *, ibv_node_type_str, "unknown", (enum ibv_node_type type), (type))
FORWARD(const char *, ibv_port_state_str, "unknown", (enum ibv_port_state state), (state))
FORWARD(int, ibv_rate_to_mult, -1, (enum ibv_rate rate), (rate))
FORWARD(int, ibv_rate_to_mbps, -1, (enum ibv_rate rate), (rate))
FORWARD(enum ibv_rate, mult_to_ibv_rate, IBV_RATE_MAX, (int multiple), (multiple))
FORWARD(enum ibv_rate, mbps_to_ibv_rate, IBV_RATE_MAX, (int mbps), (mbps))
/* clang-format on */
