/* The management QPs, QP0 and QP1. All the processes of a host share them: a MAD from the wire
 * arrives in any one, and an agent there answers it or passes it to the process that it is for.
 * Everything here is called with the adapter's lock held. */
#pragma once

#include "device/device.h"
#include "wire/mad.h"

/* How many MADs may wait for room on their link. */
#define GSI_QUEUE_DEPTH 4096

#define GSI_ANY_CLASS 0

struct mad {
    struct path path;
    uint32_t source_qp, destination_qp;
    uint32_t qkey;
    uint16_t pkey;
    uint8_t device_index, port_number; /* The port that sends it, or that has received it. */
    /* These two are set on arrival. */
    uint32_t source_node; /* The process of this host that first sent it; 0 for the wire. */
    bool addressed;       /* Some process chose this one to have it. */
    uint8_t bytes[MAD_SIZE];
};

/* Takes the MADs of one management class. */
struct gsi_agent {
    struct list link;
    uint8_t management_class;
    bool stands_in; /* It also gets the MADs for which gsi_is_for_elsewhere holds. */
    /* Returns whether it took the MAD. If not, the agent registered before it is asked. A Get or a
     * Set that none takes is answered as unsupported. */
    bool (*receive)(struct gsi_agent *agent, const struct mad *mad);
    /* Optional: no process of the addressed host had its UDP port open for this MAD of ours. */
    void (*bounced)(struct gsi_agent *agent, const struct mad *mad);
    /* Optional: the same for a packet to a connected QP there. */
    void (*qp_unreachable)(struct gsi_agent *agent, const union ibv_gid *gid, uint32_t qp_number);
    /* Optional: a process of this host that exchanged something with this one is gone. */
    void (*process_ended)(struct gsi_agent *agent, uint32_t node);
};

/* Called when the adapter starts, once it has its local link. A forked child has no agents. */
void gsi_start(struct adapter *adapter);

void gsi_register(struct gsi_agent *agent);

/* Registers an agent that is asked only after all the others. */
void gsi_register_last(struct gsi_agent *agent);
void gsi_unregister(struct gsi_agent *agent);

/* The way that a MAD would go. If it has no link, the thread's cause says why. */
struct route gsi_route(const struct mad *mad);

/* Sends a MAD where its path says. On this host, one for QP0 or QP1 goes to process `node`, or to
 * this one if that is 0. It never arrives during the call. -EHOSTUNREACH: there is no way there, or
 * that process is gone. -ENOBUFS: the queue is full. */
int gsi_send(const struct mad *mad, uint32_t node);

/* Hands a MAD, as if it had arrived there, to process `node`, which may be this one. */
int gsi_pass(const struct mad *mad, uint32_t node);

/* Hands a MAD, as from this process, to every other. In a cluster's subnet, to those of `host`. */
void gsi_pass_to_others(const struct mad *mad, uint32_t host);

/* Whether it is for the switch or another host of a cluster. No process need be running there, so
 * it comes first to its sender, at the port that sent it, to be answered or passed on. */
bool gsi_is_for_elsewhere(const struct mad *mad);

/* Addresses `answer` to the sender of `mad`: send it to mad->source_node. Leaves its bytes. */
void gsi_address_answer(const struct mad *mad, struct mad *answer);

/* The port that a MAD has arrived at, or will leave by. */
struct port *gsi_port_of(const struct mad *mad);

/* For the UDP link: a packet has come back, with only the destination in its path. */
void gsi_bounced(struct ib_transport *ib, const struct packet *packet);
