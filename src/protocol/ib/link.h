/* The InfiniBand transport (RC, UC, UD, XRC and DC) as links see it. It keeps sequence numbers,
 * acknowledges and retries; a link only moves packets, and may lose, repeat or reorder them. */
#pragma once

#include "core/transport.h"

/* The way to a destination. A connected QP keeps one; a datagram gets one for each send. */
struct route {
    struct link *link; /* NULL if there is none: packets are lost. */
    struct ib_transport *ib;
    struct port *port;
    /* How many PSNs may be unacknowledged. Longer READs are asked for in parts of half this. */
    uint32_t window;
    bool with_path;    /* The receiver needs packet->path. */
    bool impatient;    /* Datagrams to other receivers would wait behind this one. */
    bool paced;        /* Some rate holds for the sender. */
    bool awaits_pacer; /* With SEND_BLOCKED: its pacer will have the QP served. */
    struct list *line; /* With SEND_BLOCKED, a link may name the line for the QP to stand in. */
    uint64_t mark;     /* The link's to use; these start at 0. */
    uint32_t node;
};

enum send_result {
    SEND_DONE,
    SEND_BLOCKED, /* No room: the link calls ib_serve when there may be. */
    SEND_LOST,    /* It can never arrive, for the current cause. */
    SEND_FAULT,   /* buffer_read failed. */
};

struct link_ops {
    /* The most payload that one send takes from `payload`: a multiple of packet->mtu. If the link
     * takes more than the MTU, it cuts the packet (packet_cut) or carries it whole. */
    uint32_t (*capacity)(struct link *link, struct route *route, const struct packet *packet,
                         const struct buffer *payload);
    /* The bytes come from `payload`, not from the fragment. The link may put the packet off
     * until flush, but keeps no pointer into either, except as link->same_host says. It must not
     * call ib_receive from here. */
    enum send_result (*send)(struct link *link, struct route *route, const struct packet *packet,
                             const struct buffer *payload);
    /* Ends a batch of sends. A request completes, and the lock is released, only after this. */
    void (*flush)(struct link *link);

    /* The rest are optional. */
    /* As `send`, but the packet arrives with a bad CRC. */
    enum send_result (*send_garbled)(struct link *link, struct route *route,
                                     const struct packet *packet, const struct buffer *payload);
    /* Whether the peer is alive but has yet to answer, so that a timeout does not count. */
    bool (*is_slow)(struct link *link, const struct route *route);
    /* Whether the network has said that packets cannot reach the path's destination. */
    bool (*is_unreachable)(struct link *link, const struct path *path);
    /* Sends a congestion notification to the packet's QP. Needed with link->congestion. */
    void (*notify_congestion)(struct link *link, struct route *route, const struct packet *packet);
    /* Sets a cause that says why a peer might be silent. */
    void (*explain_silence)(struct link *link, const struct route *route, const struct path *path);
    /* May execute a WRITE or READ on the spot, if nothing before it is unacknowledged. */
    bool (*direct_copy)(struct link *link, struct route *route, struct qp *qp,
                        const struct request *request);
    /* The QP has been given its peer, and will soon send. */
    void (*prepare)(struct link *link, struct route *route, const struct qp *qp);
    /* The QP's attributes or state have changed: take back what was lent on its behalf. */
    void (*recall)(struct link *link, struct route *route, struct qp *qp);
    /* A QP of the link's engine has been reset or destroyed, whichever link it used. It runs
     * under the adapter's lock. */
    void (*tidy)(struct link *link);
};

struct link {
    const struct link_ops *ops;
    struct congestion *congestion; /* Optional: protocol/ib/congestion.h. */
    struct list waiting;           /* QPs with something to send. Set up with list_init. */
    bool same_host; /* Carries OPERATION_NOTICE, and may read a payload after it is sent. */
};

struct ib_transport {
    struct transport transport;
    struct hca *hca;
    struct engine *engine; /* Each has a transport of its own, with its own links. */
    /* Sets route->link and route->window for `path` from route->port, or a cause. */
    void (*find_route)(struct ib_transport *ib, const struct path *path, struct route *route);
    struct link *same_host; /* Optional: the way back for a notice. */
    struct link *wire;      /* Optional: the way back for packets that a neighbour passes on. */
    /* Optional: takes UD packets for QP0 and QP1. */
    void (*receive_management)(struct ib_transport *ib, const struct packet *packet);
    /* Packets that a fault holds back, the earliest first. */
    struct {
        struct list packets;
        uint32_t count;
        struct timer timer;
    } delayed;
};

/* Fills in `transport` and `hca`, and makes it the control engine's. */
void ib_transport_init(struct ib_transport *ib, struct hca *hca);

/* Sends the delayed packets that are due by `until`. */
void ib_release_delayed(struct ib_transport *ib, uint64_t until);

/* In a forked child: they are the parent's to send. */
void ib_forget_delayed(struct ib_transport *ib);

/* The link has taken back a request of this QP's, which is to be sent again at no cost in retries.
 */
void ib_excuse_loss(struct ib_transport *ib, uint32_t qp_number);

/* Takes one packet, which may be anything at all. Follow a batch of them with ib_serve. */
void ib_receive(struct ib_transport *ib, const struct packet *packet);

/* Sends what the link's waiting QPs owe or can now send, then flushes it. */
void ib_serve(struct link *link);

/* Takes the first QP out of a line (route->line), and has it send. The caller flushes. */
void ib_serve_first(struct list *line);

/* Empties a line into link->waiting. */
void ib_dissolve_line(struct list *line, struct link *link);

/* Routes, sends and flushes one UD packet that no QP of the program's owns, such as a MAD. */
enum send_result ib_send_datagram(struct ib_transport *ib, struct port *port,
                                  const struct packet *packet, const struct buffer *payload);

/* The node of the process that takes a packet. Outside NODE_FIRST..NODE_LAST, it has no one owner.
 */
static inline uint32_t packet_node(const struct packet *packet)
{
    bool by_srq =
        packet->service == SERVICE_XRC && operation_is_request(packet->fragment.operation);
    return node_of(by_srq ? srq_home(packet->fragment.srq_number) : packet->destination_qp);
}
