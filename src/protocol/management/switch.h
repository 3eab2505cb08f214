/* The switch of a cluster's subnet (core/subnet.h): the routes through it, and its subnet
 * management agent. Its first port is also where the subnet manager is. Everything here needs the
 * images. */
#pragma once

#include "protocol/management/sma.h"

#define SWITCH_INFO_SIZE 20
#define SM_INFO_SIZE     21

struct smp_arrival {
    struct port *port; /* For the switch, its own. */
    uint8_t entrance;  /* For the switch, the number of the port by which the SMP came in. */
};

/* Takes an SMP from `source_lid`, which has come to arrival->port by LID, along its directed route
 * if it has one, and notes the way back in it. Returns false, with a cause, if that ends nowhere.
 */
bool switch_carry(struct smp_arrival *arrival, uint16_t source_lid, const struct mad_header *header,
                  uint8_t mad[MAD_SIZE]);

/* As sma_serve. */
uint16_t switch_serve(const struct smp_arrival *arrival, const struct mad_header *header,
                      uint8_t mad[MAD_SIZE]);

/* These fill in zeroed attributes. `number` is that of one of the switch's ports, from 0. */
void switch_port_info(struct hca *hca, uint8_t number, uint8_t info[SMP_DATA_SIZE]);
void switch_info(const struct hca *hca, uint8_t info[SWITCH_INFO_SIZE]);
void switch_manager_info(struct hca *hca, uint8_t info[SM_INFO_SIZE]);
