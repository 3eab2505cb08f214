/* The adapter's way to other hosts by RoCE, when it is used, and the capture file. */
#pragma once

#include "device/device.h"

/* Called when the adapter starts, once it has its local link. Opens no network port. */
int wire_start(struct adapter *adapter);
void wire_stop(struct adapter *adapter, bool forked);

/* The program has done something after which any host may send to it. If the port cannot be
 * opened, the user is told and this host still works. */
void wire_expect_packets(struct adapter *adapter);

/* The same when the packets are not for QP1, but for an XRC domain or a UD QP. */
void wire_expect_xrc(struct adapter *adapter);
void wire_expect_datagrams(const struct qp *qp);

/* librdmacm asks for an identifier's Q_Key just before it gives that to the identifier's QP, and
 * nothing else ties the two. After this call, the next UD QP that this thread gives `qkey` opens no
 * port, as befits an identifier on loopback. 0 cancels that. */
void wire_keep_private(uint32_t qkey);

/* Routes a path on a RoCE port. `to_this_host` is false for multicast. */
void wire_route(struct adapter *adapter, const struct path *path, bool to_this_host,
                struct route *route);

void wire_join(struct adapter *adapter, const union ibv_gid *group);
void wire_leave(struct adapter *adapter, const union ibv_gid *group);
