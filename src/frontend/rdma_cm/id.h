/* Private to this folder: event channels, identifiers, and the commands on them. All of it is
 * under the adapter's lock. */
#pragma once

#include <errno.h>

#include "device/device.h"
#include "diagnostics/fault_rule.h"
#include "frontend/rdma_cm/abi.h"
#include "os/routing.h"

struct channel {
    struct hca *hca;
    const struct connection_manager *manager;
    struct mailbox mailbox; /* Of struct queued_event. */
    struct list ids;
};

enum id_state {
    ID_IDLE,
    ID_BOUND,
    ID_LISTENING,
    ID_RESOLVING,
    ID_ADDRESS_RESOLVED,
    ID_ROUTE_RESOLVED,
    ID_CONNECTING, /* And ever after. */
};

struct id {
    struct cm_endpoint endpoint;
    struct channel *channel;
    struct list link;
    uint32_t handle;
    uint64_t uid; /* librdmacm's own. 0 from a request until it is accepted. */
    enum id_state state;
    uint32_t qp_number;         /* Once it has connected or accepted. */
    struct list events;         /* Unread. Those of a listener are its requests. */
    struct queued_event *spare; /* For an event that finds no memory. NULL while that is unread. */
    uint32_t events_read;
    uint32_t backlog;    /* How many more requests may wait to be read. */
    struct id *listener; /* Until its request is queued. */
    struct list memberships;

    bool unannounced; /* Its request is unread, and the listener's to destroy. */
    /* For progress.c. */
    int last_event; /* enum rdma_cm_event_type, or -1. */
    bool answered;  /* It has been accepted since. */
    bool ended;     /* The program has rejected or disconnected it. */

    bool removed; /* It has had RDMA_CM_EVENT_DEVICE_REMOVAL, which is its last. */
    bool family_only_set, ack_timeout_set;
    uint8_t ack_timeout;

    struct ip_route route;      /* To another host. Otherwise its MTU is 0. */
    struct list neighbour_link; /* While it is ID_RESOLVING. */
    uint64_t resolve_deadline;

    struct {
        struct timer timer;
        bool rejected; /* Otherwise it times out. */
    } doom;
};

struct membership {
    struct list link;
    struct id *id;
    uint32_t handle;
    uint32_t events_read;
    int listing; /* On InfiniBand, what shows it to the subnet administrator; otherwise -1. */
};

struct queued_event {
    struct list link;
    struct id *owner;
    struct id *request;            /* The new identifier of a CONNECT_REQUEST. */
    struct membership *membership; /* Of a multicast event. */
    struct rdma_ucm_event_resp response;
};

/* One command. Its input and output are zero beyond what the program gave. */
struct call {
    struct channel *channel;
    struct id *id; /* The one that it names, if it names one. */
    union {
        struct rdma_ucm_create_id create_id;
        struct rdma_ucm_destroy_id destroy_id;
        struct rdma_ucm_bind_ip bind_ip;
        struct rdma_ucm_bind bind;
        struct rdma_ucm_resolve_ip resolve_ip;
        struct rdma_ucm_resolve_addr resolve_addr;
        struct rdma_ucm_resolve_route resolve_route;
        struct rdma_ucm_query query;
        struct rdma_ucm_connect connect;
        struct rdma_ucm_listen listen;
        struct rdma_ucm_accept accept;
        struct rdma_ucm_reject reject;
        struct rdma_ucm_disconnect disconnect;
        struct rdma_ucm_init_qp_attr init_qp_attr;
        struct rdma_ucm_notify notify;
        struct rdma_ucm_join_ip_mcast join_ip_mcast;
        struct rdma_ucm_join_mcast join_mcast;
        struct rdma_ucm_get_event get_event;
        struct rdma_ucm_set_option set_option;
        struct rdma_ucm_migrate_id migrate_id;
        struct resolve_ib_service_command resolve_ib_service;
        struct write_cm_event_command write_cm_event;
    } in;
    union {
        uint32_t number; /* A handle, or a count of events. */
        struct rdma_ucm_query_route_resp route;
        struct rdma_ucm_query_addr_resp address;
        struct {
            uint32_t count, reserved;
            struct ib_path_rec_data data;
        } path;
        struct ib_uverbs_qp_attr qp_attributes;
        struct rdma_ucm_event_resp event;
    } out;
    struct channel *other_channel; /* That MIGRATE_ID moves an identifier from. */
};

static inline struct id *id_of(struct cm_endpoint *endpoint)
{
    return container_of(endpoint, struct id, endpoint);
}

/* Of an identifier that has a port. */
static inline struct port *endpoint_port(const struct cm_endpoint *endpoint)
{
    return &endpoint->hca->devices[endpoint->device_index].ports[endpoint->port_number - 1];
}

/* id.c */
int id_find(struct channel *channel, uint32_t handle, struct id **id);
void id_destroy(struct id *id);

/* Fails with -EINVAL and a cause that says what state the identifier is in. */
int id_refuse_state(const struct id *id);
int id_require_device(const struct id *id);
int command_create_id(struct call *call);
int command_destroy_id(struct call *call);
int command_migrate_id(struct call *call);

/* event.c */
void event_report(struct cm_endpoint *endpoint, const struct cm_event *event);
void event_report_status(struct id *id, enum rdma_cm_event_type type, int status);

/* Queues an event for the caller to fill in. NULL if memory is short and the spare is in use. */
struct queued_event *event_queue(struct id *owner, enum rdma_cm_event_type type);

/* Drops an unread event, and the identifier that it would have announced. */
void event_discard(struct queued_event *event);
void event_move(struct queued_event *event, struct channel *from, struct channel *to);
int command_get_event(struct call *call);
int command_write_cm_event(struct call *call);

/* receipts.c */

/* What is needed to find an identifier's acknowledgements, even once it has been destroyed. */
struct receipts {
    uint64_t uid;
    uint32_t handle;
    enum rdma_port_space port_space;
    uint32_t read;
};

struct receipts receipts_of(const struct id *id);

/* How many of the events that were read have not been acknowledged. 0 if that is not known. */
uint32_t receipts_owed(const struct receipts *receipts);

/* Waits a while for them, without the lock, and says so if they do not come. Returns how many
 * acknowledgements librdmacm is to wait for. */
uint32_t receipts_await(struct hca *hca, struct receipts receipts, const char *function);

void receipts_describe_waits(struct facts *facts);

/* progress.c: how far identifiers have got, for `softhca why` and --trace. */

/* A command is about to run on call->id. One that `ends` rejects, disconnects or destroys. */
void progress_note_call(const struct call *call, enum fault_call step, bool ends,
                        const char *function);
void progress_note_event(struct id *id, const struct cm_event *event);
void progress_describe(const struct id *id, struct facts *facts);

/* address.c */

/* `size` is what the program says that the address has, or 0 if it does not say. */
int address_from_user(struct cm_address *address, enum rdma_port_space *port_space,
                      const void *user, size_t size);

/* Returns the address's size, and writes nothing if that is more than `room`. */
uint16_t address_to_user(const struct cm_address *address, enum rdma_port_space port_space,
                         void *user, size_t room);

/* Sets the endpoint's device, port and source GID from its local address. */
int address_locate(struct cm_endpoint *endpoint);
bool address_is_on_this_host(struct hca *hca, const struct cm_address *address);

/* Nowhere, unless the address is that of a port in a cluster's InfiniBand subnet. */
struct cluster_place address_find_in_subnet(const struct hca *hca,
                                            const struct cm_address *address);

/* resolve.c */
int id_bind_wildcard(struct id *id);
void id_finish_resolving(struct id *id, int status);
int command_bind_ip(struct call *call);
int command_bind(struct call *call);
int command_resolve_ip(struct call *call);
int command_resolve_addr(struct call *call);
int command_resolve_ib_service(struct call *call);

/* neighbour.c */

/* Calls id_finish_resolving() once the next hop of id->route has answered, or has not in `timeout`.
 */
int neighbour_await(struct id *id, uint64_t timeout);
void neighbours_forget(void);

/* path.c */
void path_set_destination(struct cm_endpoint *endpoint);
void path_to_user_ah(const struct cm_endpoint *endpoint, const struct cm_path *path,
                     struct ib_uverbs_ah_attr *user);
void ah_to_user(const struct ibv_ah_attr *ah, struct ib_uverbs_ah_attr *user);
void path_to_record(const struct cm_path *path, struct ib_path_rec_data *record);
int path_set_from_records(struct id *id, const void *records, size_t size);
int command_resolve_route(struct call *call);

/* query.c */
int command_query_route(struct call *call);
int command_query(struct call *call);
int command_init_qp_attr(struct call *call);

/* connect.c */
int command_listen(struct call *call);
int command_connect(struct call *call);
int command_accept(struct call *call);
int command_reject(struct call *call);
int command_disconnect(struct call *call);
int command_notify(struct call *call);

/* option.c */
int command_set_option(struct call *call);

/* multicast.c */
void membership_destroy(struct membership *membership);
void memberships_forget(void);
int command_join_ip_mcast(struct call *call);
int command_join_mcast(struct call *call);
int command_leave_mcast(struct call *call);

/* doom.c. Whether an injected fault takes this request for a connection. Needs hca->faults. */
bool doom_connection(struct id *id);

/* The same for FAULT_ADDR_ERROR and FAULT_ROUTE_ERROR. It then gives a cause. */
bool doom_resolution(const struct id *id, enum fault_kind kind);

/* 0, or the negative errno with which a fault refuses a step. `id` may be NULL. */
int doom_call(struct hca *hca, struct id *id, enum fault_call call);
