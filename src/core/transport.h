/* What the core needs of the layers below it. */
#pragma once

#include "core/qp.h"

/* Carries the messages of a QP. It takes requests with core/requester.h, and hands what arrives to
 * core/responder.h. One that keeps no state needs only `progress`. */
struct transport {
    /* Sets qp->transport_state. */
    int (*create)(struct transport *transport, struct qp *qp);
    void (*destroy)(struct qp *qp);
    /* Optional, in a forked child: frees the state without touching anything that is shared. */
    void (*disown)(struct qp *qp);
    /* The attributes in `mask` have changed, or the state has, from `old_state`. This is also how
     * it learns of an error, so it can be called from within the requester and the responder.
     * On ERR and RESET it must stop using the program's buffers: they are flushed next. */
    void (*modified)(struct qp *qp, enum ibv_qp_state old_state, int mask);
    /* There may be requests to send. */
    void (*progress)(struct qp *qp);
    /* Needed with receive_queue_await: there is one. Returns whether the QP still wants it. */
    bool (*announce_receive)(struct qp *qp);
};

struct hca_ops {
    /* Claims hca->node and starts the background thread. */
    int (*start)(struct hca *hca);
    /* NULL, with a cause, if the link has no QPs of that type. */
    struct transport *(*transport_for)(struct hca *hca, enum ibv_qp_type type);
    const struct xrc_sharing *xrc; /* core/xrc_domain.h. Needed if the link has XRC. */
    /* The rest are optional. */
    /* Whether threads may run in parallel with these settings. Otherwise all QPs use the control
     * engine, as far as its numbers go, and the transport of transport_for. */
    bool (*runs_in_parallel)(const struct settings *settings);
    /* The like of `transport` for the QPs of another engine, or NULL with a cause. */
    struct transport *(*transport_on)(struct transport *transport, struct engine *engine);
    /* Anyone may now send to the QP: a UD QP has been given a Q_Key, or a DC target enters RTR. */
    void (*expect_datagrams)(const struct qp *qp);
    /* See device_refresh and port_route. */
    void (*refresh)(struct hca *hca);
    int (*resolve)(const struct port *port, uint8_t gid_index, struct path *path);
    /* A QP has run out of retries. Improves the thread's cause, if its peer is not on this host. */
    void (*explain_absence)(const struct qp *qp);
    /* A key is losing its rights. On return no peer is using it, and none will. */
    void (*revoke)(struct hca *hca, uint32_t key);
    /* A fault has unplugged the device. */
    void (*announce_removal)(struct device *device);
    /* Has the other processes of a cluster's host call subnet_follow. */
    void (*announce_change)(struct hca *hca, uint32_t host);
    /* See hca_recall_grants. */
    void (*recall_grants)(struct hca *hca);
    /* This process has gained its first, or lost its last, member of a multicast group. */
    int (*join)(struct hca *hca, const union ibv_gid *group);
    void (*leave)(struct hca *hca, const union ibv_gid *group);
    /* This process has gained its first flow, or lost its last. */
    int (*want_frames)(struct hca *hca, bool wanted);
    /* Other processes may now send to `node`, which this one holds jointly with them by way of
     * the socket `listener`. -1 ends that. */
    int (*share_node)(struct hca *hca, uint32_t node, int listener);
};
