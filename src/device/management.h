/* Runs the management agents of an InfiniBand device. Each process answers its own questions, so
 * no manager has to be started, and passes what it sets to the others. */
#pragma once

#include "device/device.h"

/* Called by gsi_start. Does nothing on other links. */
void management_start(struct adapter *adapter);

/* Brings the devices up to date with a cluster's subnet. */
void management_follow(struct hca *hca);

/* Has the other processes of one of its hosts do that. */
void management_announce(struct hca *hca, uint32_t host);
