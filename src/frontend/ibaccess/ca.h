/* Adapters: finding and opening them, and what they and their ports report. */
#pragma once

#include "frontend/ibaccess/handle.h"

/* Returns NULL with a cause. */
struct device *ca_find_device(EUI64 guid);

/* An instance with no callbacks yet. */
int ca_open(struct device *device, struct ca **ca);

/* All but the list of ports and its size. */
IB_CA_ATTRIBUTES ca_describe(const struct device *device);

/* As iba_query_ca. `CaAttributes` is either version, of `size` bytes. */
int ca_query(struct device *device, void *CaAttributes, size_t size);

/* The bytes that ca_describe_port fills: the attributes, and their tables behind them. */
uint32_t ca_port_size(const struct port *port);
void ca_describe_port(const struct port *port, IB_PORT_ATTRIBUTES *out);
