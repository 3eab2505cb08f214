/* What differs between adapters: their limits, their part of each command, and the format of the
 * rings and doorbells in the program's memory. The program may write there at any time, so a driver
 * reads each field once and trusts none. Everything here runs under the adapter's lock. */
#pragma once

#include "frontend/uverbs/area.h"
#include "frontend/uverbs/file.h"
#include "frontend/uverbs/work.h"

/* The driver's part of a command, which follows the part that all drivers share. */
struct driver_data {
    const void *request;
    void *response; /* Zeroed, and as long as any driver's. */
    size_t request_length, response_length;
};

/* No entry of any ring is longer. */
#define RING_MAX_STRIDE 1024

struct work_ring {
    struct ring_area entries;
    uint32_t count; /* 0 if there is no such ring. ring_offset needs a power of two. */
    uint32_t depth; /* The most requests that it holds: `count`, unless the driver lowers it. */
    uint32_t stride;
    struct ring_area record; /* Where the program and the adapter say how far each has come. */
    uint32_t position;       /* How many entries the adapter has taken or written. */
    uint32_t link;           /* If entries are chained: the next to take. */
};

struct uverbs_cq {
    struct uverbs_object object;
    struct work_ring ring;
    struct event_queue *channel; /* May be NULL. */
    uint32_t notifications_read;
    int (*start_poll)(struct ibv_cq_ex *cq, struct ibv_poll_cq_attr *attr); /* The provider's. */
};

struct uverbs_qp {
    struct uverbs_object object;
    struct work_ring sends, receives;
    struct ibv_qp_cap granted;
    bool rings_ready; /* The provider sets them up on the way from RESET to INIT. */
    struct mr *oldest_tail, *newest_tail; /* For long_lists.c. */
    bool signal_all;                      /* As the program asked. */
    bool is_work_queue;
    uint32_t listings;              /* Of a work queue, in indirection tables. */
    struct uverbs_hashing *hashing; /* NULL unless it spreads its frames over work queues. */
    int (*wr_complete)(struct ibv_qp_ex *qp); /* The provider's. */
};

struct uverbs_srq {
    struct uverbs_object object;
    struct work_ring ring;
    struct ibv_srq_attr granted;
};

/* The capabilities that ask nothing of a ring's format. */
#define DRIVER_CAPABILITIES                                                                        \
    (IBV_DEVICE_BAD_PKEY_CNTR | IBV_DEVICE_BAD_QKEY_CNTR | IBV_DEVICE_AUTO_PATH_MIG |              \
     IBV_DEVICE_CHANGE_PHY_PORT | IBV_DEVICE_UD_AV_PORT_ENFORCE | IBV_DEVICE_CURR_QP_STATE_MOD |   \
     IBV_DEVICE_SHUTDOWN_PORT | IBV_DEVICE_PORT_ACTIVE_EVENT | IBV_DEVICE_SYS_IMAGE_GUID |         \
     IBV_DEVICE_RC_RNR_NAK_GEN)

struct driver {
    const char *name;
    uint32_t qp_types;     /* A bit for each enum ibv_qp_type. */
    uint32_t capabilities; /* Those of enum ibv_device_cap_flags that its formats can carry. */
    uint32_t max_qp_wr, max_srq_wr, max_srq_sge, max_cqe;
    uint64_t timestamp_mask; /* 0 if its completions have no time. */
    bool stamps_always;      /* Its provider does not say which CQs need the time. */
    bool ignores_overrun;    /* A CQ can be made that overwrites its unread entries. */
    bool multicast;
    bool own_qp_types; /* interpret_qp makes one of the core's of IBV_QPT_DRIVER. */
    bool paging;       /* Regions may be on demand. */
    bool device_memory;
    bool rich_flows;          /* Its flows can also match IPv6 headers, and tag or drop frames. */
    bool polls_without_lock;  /* Its provider does, so ibv_poll_cq runs under the adapter's. */
    uint32_t doorbell_pages;  /* What mmap() of the file reaches. An unused page costs nothing. */
    size_t cq_size;           /* Of its own structure that begins with a struct uverbs_cq. */
    size_t qp_size, srq_size; /* Likewise, or 0 if it has none. */

    void (*describe_context)(struct uverbs_file *file, struct driver_data *data);
    /* Optional. Refuses a context that the provider will ask for again, with fewer features. */
    int (*check_context)(const struct driver_data *data);
    /* Optional. Gives its part of the extended attributes. */
    void (*describe_device)(const struct ibv_device_attr_ex *attr, struct driver_data *data);
    /* Optional. What it serves by ioctl(), and the end of a message about an object of its own. */
    const struct method_entry *methods;
    const char *method_hint;

    /* Optional. These work out what the program asked for, from what the provider made of it. */
    void (*interpret_srq)(const struct uverbs_file *file, struct ibv_srq_attr *asked);
    int (*interpret_qp)(const struct uverbs_file *file, struct qp_init *init,
                        const struct driver_data *data);

    /* These find the object's rings, and turn the sizes asked for into those of the rings. */
    int (*map_cq)(struct uverbs_cq *cq, uint32_t *capacity, const struct driver_data *data);
    int (*map_srq)(struct uverbs_srq *srq, struct ibv_srq_attr *attr,
                   const struct driver_data *data);
    int (*map_qp)(struct uverbs_qp *qp, const struct qp_init *init, struct ibv_qp_cap *cap,
                  const struct driver_data *data);
    /* Optional. Sees a new QP's number, and may still refuse it. */
    int (*accept_qp)(const struct qp *qp, struct driver_data *data);
    /* Optional. Sees a new SRQ. */
    void (*accept_srq)(struct uverbs_srq *srq, const struct srq *core, struct driver_data *data);
    /* Optional. Stands in for rings_modify_qp. */
    int (*modify_qp)(struct uverbs_qp *qp, const struct ibv_qp_attr *attr, int mask);
    /* Optional, both or neither. As map_qp, for a work queue; and how a QP is to hash over such.
     * The key may point into `data`. */
    int (*map_wq)(struct uverbs_qp *queue, struct ibv_qp_cap *cap, const struct driver_data *data);
    int (*read_hashing)(const struct driver_data *data, struct ibv_rx_hash_conf *conf);
    /* Optional. Gives its part of the answer to an extended modification that has succeeded. */
    void (*answer_modify)(const struct qp *qp, struct driver_data *data);
    /* Optional. Moves the CQ to a new ring. */
    int (*resize_cq)(struct uverbs_cq *cq, uint32_t *capacity, const struct driver_data *data);

    /* Takes the next request. Returns 1, 0 if there is none, or -EINVAL with a cause and the
     * wr_id of a corrupt one. */
    int (*take_send)(struct uverbs_qp *qp, struct send_work *work);
    /* The same for a receive. `srq` is NULL for a QP's own ring. */
    int (*take_receive)(struct work_ring *ring, const struct srq *srq, struct receive_work *work);
    /* Writes a completion. False if the ring is full. */
    bool (*complete)(struct uverbs_cq *cq, const struct cqe *cqe);
    /* The completions in the ring that the program has not taken. */
    uint32_t (*unread)(struct uverbs_cq *cq);

    /* The rest are for an adapter whose rings a program may fill without the provider. */
    /* Clears the doorbells, and says whether any had been rung. */
    bool (*take_doorbells)(const struct uverbs_file *file);
    /* Acts on the CQ's request for an event, if that is new. Returns whether it was. */
    bool (*take_arm)(struct uverbs_cq *cq);
    /* The request that is now in place has been acted on already. */
    void (*skip_arm)(struct uverbs_cq *cq);
};

#define DECLARE_DRIVER(NAME, name, ...) extern const struct driver name##_driver;
FOR_EACH_ADAPTER(DECLARE_DRIVER)

/* Copies the driver's request, which must have at least `size` bytes. */
int driver_request(const struct driver_data *data, void *request, size_t size);

/* Makes a ring of the program's memory, once that proves to be mapped and aligned. It stays pinned
 * until the owner's handle goes. */
int ring_map(struct uverbs_object *owner, struct work_ring *ring, uint64_t entries, uint32_t count,
             uint32_t stride, uint64_t record, size_t record_size);

static inline size_t ring_offset(const struct work_ring *ring, uint32_t position)
{
    return (size_t)(position & (ring->count - 1)) * ring->stride;
}

static inline const uint8_t *ring_entry(const struct work_ring *ring, uint32_t position,
                                        uint8_t scratch[RING_MAX_STRIDE])
{
    return area_view(&ring->entries, ring_offset(ring, position), ring->stride, scratch);
}

static inline struct qp *core_qp(const struct uverbs_qp *qp)
{
    return container_of(qp->object.core, struct qp, object);
}

static inline struct cq *core_cq(const struct uverbs_cq *cq)
{
    return container_of(cq->object.core, struct cq, object);
}

static inline struct srq *core_srq(const struct uverbs_srq *srq)
{
    return container_of(srq->object.core, struct srq, object);
}
