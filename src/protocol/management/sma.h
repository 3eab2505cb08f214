/* The subnet management agent of a port (IBA chapter 14). The subnet is configured from the start
 * and its addresses are fixed, so it needs no manager. */
#pragma once

#include "core/subnet.h"
#include "wire/mad.h"

#define SMP_DATA_SIZE  64
#define NODE_INFO_SIZE 40

/* Where each has the number of the port by which the request came in. */
#define NODE_INFO_LOCAL_PORT 36
#define PORT_INFO_LOCAL_PORT 28

/* Carries out a Get or a Set, writes the attribute into `mad`, and returns the response's status.
 */
uint16_t sma_serve(struct port *port, const struct mad_header *header, uint8_t mad[MAD_SIZE]);

/* These fill in zeroed attributes, which the subnet administrator's records hold too. */
void sma_node_info(const struct port *port, uint8_t info[NODE_INFO_SIZE]);
void sma_port_info(const struct port *port, uint8_t info[SMP_DATA_SIZE]);

void sma_put_link_state(uint8_t info[SMP_DATA_SIZE], enum ibv_port_state state, uint8_t physical);

/* The states that a Set of PortInfo takes a port through from `current`, each of which may be
 * IBV_PORT_NOP. Returns false if it asks for one that cannot follow. */
bool sma_read_states(const uint8_t info[SMP_DATA_SIZE], enum ibv_port_state current,
                     enum ibv_port_state states[2]);

/* Whether a MAD is a Set of PortInfo that names a state, logical or physical. */
bool sma_sets_state(const struct mad_header *header, const uint8_t mad[MAD_SIZE]);

/* For such a Set, where the port's state is only a default: if it arms the port, that was in INIT.
 */
void sma_presume_state(struct port *port, const struct mad_header *header,
                       const uint8_t mad[MAD_SIZE]);
