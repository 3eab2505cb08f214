/* The InfiniBand communication manager of one process (IBA chapter 12): the handshakes that set up
 * and release connections and find datagram services. Its owner brings messages, time and timers.
 *
 * Several processes share a host's QP1, so a communication ID begins with its process's node. */
#pragma once

#include "base/list.h"
#include "base/timer.h"
#include "protocol/cm/manager.h"
#include "wire/mad_cm.h"

#define CM_ID_NODE_SHIFT 23

static inline uint32_t cm_id_node(uint32_t communication_id)
{
    return communication_id >> CM_ID_NODE_SHIFT;
}

/* The two ends of an exchange, seen from this one. */
struct cm_route {
    uint8_t device_index, port_number, gid_index;
    struct cm_path path;
    uint64_t ca_guid; /* This end's. */
    uint8_t port_mtu;
    bool same_host;      /* Nothing is lost on the way, and cm_process_ended() tells of the peer. */
    bool crosses_switch; /* Except that the peer is on another host of a cluster, and may be cut
                            off. */
    uint32_t node;       /* The peer's, on the same host; 0 until known. */
};

struct cm;

struct cm_environment {
    uint64_t (*now)(struct cm *cm);

    /* May lose the message, and may fill in route->node. Does not call back. */
    void (*send)(struct cm *cm, struct cm_route *route, const struct cm_message *message);

    /* The endpoint that listens for a REQ or SIDR_REQ, or NULL. */
    struct cm_endpoint *(*find_listener)(struct cm *cm, const struct cm_message *request);

    /* Adds to the thread's cause why the peer might be silent. */
    void (*explain_silence)(struct cm *cm, const struct cm_route *route);

    /* Tells the user of trouble that has not yet become an event. The thread's cause has it. */
    void (*warn)(struct cm *cm, const struct cm_route *route);

    /* Optional. Told that nothing listens for `request`, sets a cause that says more than that. */
    void (*explain_absence)(struct cm *cm, const struct cm_route *route,
                            const struct cm_message *request);
};

struct cm {
    const struct cm_environment *environment;
    struct timers *timers;
    uint32_t node;
    bool patient;           /* Waits for ever for an answer to a request or a reply. */
    uint8_t max_read_depth; /* Of a QP. What a peer names is lowered to it. */

    uint64_t random;
    uint32_t next_id;
    struct list connections;
    void *by_local_id, *by_remote_id, *by_remote_qp; /* Trees of <search.h>. */
    struct list peers;
};

void cm_init(struct cm *cm, const struct cm_environment *environment, struct timers *timers,
             uint32_t node, uint64_t seed);

/* Frees every connection, and sends nothing. */
void cm_destroy(struct cm *cm);

/* The process is ending: releases every endpoint's connection, as its kernel would. */
void cm_release_all(struct cm *cm);

/* The operations of struct connection_manager. They keep the connection in endpoint->state. */
int cm_connect(struct cm *cm, struct cm_endpoint *endpoint, const struct cm_route *route,
               const struct rdma_conn_param *parameters);
int cm_accept(struct cm_endpoint *endpoint, const struct rdma_conn_param *parameters);
int cm_reject(struct cm_endpoint *endpoint, uint8_t reason, const void *private_data,
              uint8_t length);
int cm_disconnect(struct cm_endpoint *endpoint);
int cm_establish(struct cm_endpoint *endpoint);
int cm_qp_attributes(struct cm_endpoint *endpoint, struct ibv_qp_attr *attributes);
void cm_release(struct cm_endpoint *endpoint);

/* Acts on a message that came by `route`. */
void cm_receive(struct cm *cm, const struct cm_route *route, const struct cm_message *message);

/* Whether a message repeats or withdraws a request that this process has received. */
bool cm_knows_request(struct cm *cm, const struct cm_route *route,
                      const struct cm_message *message);

/* A kernel answers for a process that has died. Here whoever finds the addressee gone does: this
 * makes the answer to `message`, or returns false if there is none. */
bool cm_answer_for_absent(const struct cm_message *message, struct cm_message *answer);

/* The process of this host that had `node` has ended. */
void cm_process_ended(struct cm *cm, uint32_t node);

/* A packet for a QP of another host has come back, because no process there has the UDP port. */
void cm_qp_unreachable(struct cm *cm, const struct in6_addr *gid, uint32_t qp_number);

void cm_path_to_ah(const struct cm_path *path, uint8_t port_number, uint8_t gid_index,
                   struct ibv_ah_attr *ah);
