/* The interface between the rdma_cm front end and a connection manager: IB CM, or iWARP's.
 *
 * The front end owns identifiers, their ports, states and event queues, and resolves addresses and
 * routes. A manager owns the handshake. Every call, in either direction, holds the device's lock
 * and does not block. Failures are a negative errno with a cause. */
#pragma once

#include <infiniband/verbs.h>
#include <netinet/in.h>
#include <rdma/rdma_cma.h>

#include "wire/mad_cm.h"

struct hca;
struct cm_endpoint;

struct cm_address {
    sa_family_t family; /* AF_INET, AF_INET6, AF_IB, or AF_UNSPEC while there is none. */
    struct in6_addr ip; /* IPv4 is mapped, ::ffff:a.b.c.d, the wildcard too. A GID for AF_IB. */
    uint16_t port;      /* In host order. */
    uint32_t scope;     /* The interface of a link-local IPv6 address. */
};

/* The way from this end to the other. iWARP has no use for it. */
struct cm_path {
    struct in6_addr source_gid, destination_gid;
    uint16_t source_lid, destination_lid;
    uint16_t pkey;
    bool global; /* Packets have a GRH. */
    uint32_t flow_label;
    uint8_t traffic_class, hop_limit, service_level, rate;
    uint8_t mtu;             /* An enum ibv_mtu. */
    uint8_t packet_lifetime; /* 4.096 us times 2 to this power. */
};

struct cm_event {
    enum rdma_cm_event_type type;
    int status; /* As Linux reports it. Unless 0, the thread's cause says why. */
    /* From this end's point of view: responder_resources is the peer's initiator depth, and the
     * reverse. The private data is copied during the call. */
    struct rdma_conn_param parameters;
    uint32_t qkey; /* Of a datagram service. */
    struct cm_ece ece;
};

/* What the front end does for a manager. Neither calls back into the manager. */
struct cm_consumer {
    /* Queues an event. A manager may call this from within any of its operations. */
    void (*report)(struct cm_endpoint *endpoint, const struct cm_event *event);

    /* Makes the endpoint for a request that has reached `listener`, or returns NULL if its backlog
     * is full. The manager sets the new endpoint's `state`, then reports CONNECT_REQUEST on it. */
    struct cm_endpoint *(*spawn)(struct cm_endpoint *listener, const struct cm_address *local,
                                 const struct cm_address *remote);
};

/* One rdma_cm_id, as a manager sees it. */
struct cm_endpoint {
    struct hca *hca;
    const struct cm_consumer *consumer;
    void *state;   /* The manager's own; NULL at first. */
    void *binding; /* Of device/cm_ports.h. */
    bool used;     /* The manager's own: it has had a connection. */

    enum rdma_port_space port_space;
    enum ibv_qp_type qp_type;
    struct cm_address local, remote;
    struct cm_path path;
    /* Where `local` is. `port_number` is 0 while that is a wildcard. */
    uint8_t device_index, port_number, gid_index;

    /* Options. */
    bool reuse_address;
    bool family_only; /* An IPv6 wildcard does not stand for IPv4 too. */
    uint8_t type_of_service;
    uint32_t qkey;     /* Of a datagram endpoint. */
    struct cm_ece ece; /* For its request or its reply. */
};

struct connection_manager {
    /* May be NULL. Takes what it needs for endpoint->local, and fills in its port if that is still
     * 0. Comes before listen and before connect. The front end may later narrow a wildcard to the
     * address that the route leaves by. */
    int (*bind)(struct cm_endpoint *endpoint);

    int (*listen)(struct cm_endpoint *endpoint, int backlog);

    /* Starts connecting QP parameters->qp_num to endpoint->remote. The outcome is an event:
     * REJECTED, UNREACHABLE, CONNECT_ERROR, ESTABLISHED, or (not on iWARP) CONNECT_RESPONSE. */
    int (*connect)(struct cm_endpoint *endpoint, const struct rdma_conn_param *parameters);

    /* Answers CONNECT_REQUEST or, with no parameters, CONNECT_RESPONSE. */
    int (*accept)(struct cm_endpoint *endpoint, const struct rdma_conn_param *parameters);

    /* `reason` is an IB CM reject reason. */
    int (*reject)(struct cm_endpoint *endpoint, uint8_t reason, const void *private_data,
                  uint8_t length);

    int (*disconnect)(struct cm_endpoint *endpoint);

    /* rdma_notify: data has arrived ahead of the handshake's last message. May be NULL. */
    int (*establish)(struct cm_endpoint *endpoint);

    /* Fills in zeroed `attributes` for a move to attributes->qp_state, and returns their mask.
     * librdmacm asks for INIT as soon as the address is known, and for INIT, RTR and RTS just
     * before accept. The front end adds the port number and the ACK timeout option. */
    int (*qp_attributes)(struct cm_endpoint *endpoint, struct ibv_qp_attr *attributes);

    /* The endpoint is being destroyed, in any state, and must get no more events. */
    void (*release)(struct cm_endpoint *endpoint);
};
