/* The performance management agent of a device (IBA 16.1). */
#pragma once

#include "core/port.h"
#include "wire/mad.h"

/* The port whose counters a request is about, or NULL. Number 0 is the port that it has arrived at.
 * A switch's port has those of the port at the other end of its link, the other way round. */
struct port *pma_subject(struct port *arrival, const struct mad_header *header,
                         const uint8_t mad[MAD_SIZE]);

/* Carries out a Get, or a Set, which zeroes this process's share of the chosen counters. `totals`
 * are that port's over all processes. Writes the attribute into `mad`, and returns the status. */
uint16_t pma_serve(struct port *arrival, const struct mad_header *header, uint8_t mad[MAD_SIZE],
                   const struct counters *totals);
