/* Work requests as they come out of an adapter's ring, in no adapter's format. */
#pragma once

#include "core/indirect.h"
#include "core/receive_queue.h"

#define WORK_MAX_INLINE 1024
#define WORK_MAX_SGE    64 /* As many as fit the largest request. */

struct send_work {
    struct ibv_send_wr wr; /* It names no ibv_* object, and its list is `sges`. */
    struct ibv_sge sges[WORK_MAX_SGE];
    bool is_empty;    /* It does nothing but complete. */
    bool changes_key; /* `change` says what it does, and `wr` has only its ID and flags. */
    uint64_t keyless; /* As in struct request_objects. */
    /* For a datagram, and on DC. */
    struct ibv_ah_attr address;
    uint32_t pd_handle, dc_number;
    uint64_t dc_key;
    /* For a bind. */
    uint32_t region_key;
    enum ibv_mw_type window_type;
    struct key_change change;
    uint8_t data[WORK_MAX_INLINE]; /* Where inline data is gathered. */
};

struct receive_work {
    struct ibv_recv_wr wr; /* Its list is `sges`. */
    struct ibv_sge sges[MAX_SGE];
};

static inline void send_work_init(struct send_work *work, uint64_t id)
{
    work->wr = (struct ibv_send_wr){.wr_id = id, .sg_list = work->sges};
    work->is_empty = work->changes_key = false;
    work->keyless = 0;
}

/* Makes the first `length` bytes of `data` the whole message. */
static inline void send_work_use_data(struct send_work *work, uint32_t length)
{
    work->sges[0] = (struct ibv_sge){.addr = (uintptr_t)work->data, .length = length};
    work->wr.num_sge = 1;
    work->wr.send_flags |= IBV_SEND_INLINE;
}

/* Both adapters pack these two fields of the GRH into one word, as the GRH itself does. */
static inline void route_set_flow(struct ibv_global_route *route, uint32_t word)
{
    route->traffic_class = (uint8_t)(word >> 20);
    route->flow_label = word & 0xfffff;
}
