/* The host's network interfaces and addresses, as rtnetlink lists them and then announces their
 * changes. A host is a network namespace. */
#pragma once

#include <net/if.h>
#include <netinet/in.h>

#include "base/util.h"

struct host_interface {
    char name[IF_NAMESIZE];
    uint32_t index;
    uint32_t mtu;
    uint8_t mac[6];
    bool down;       /* By an administrator's choice. */
    bool no_carrier; /* Also true whenever it is down. */
    bool loopback;
    bool no_neighbours; /* It sends without ARP or neighbour discovery, as a tunnel does. */
};

struct host_address {
    struct in6_addr ip;    /* An IPv4 address is mapped: ::ffff:a.b.c.d. */
    uint8_t prefix_length; /* In the address's own family. */
    struct host_interface interface;
};

struct host {
    char netdev[IF_NAMESIZE];        /* Unless empty, the only interface that the device has. */
    struct host_interface interface; /* That one, or else the one that has `primary`. */
    struct in6_addr primary;         /* The first admitted address when the host was scanned. */
    uint32_t interface_count, address_count;
    struct host_interface *interfaces;
    /* A scan leaves them in an order that every process agrees on: the IPv4 addresses of the
     * default route's interface first, and loopback last. Later ones are added at the end. */
    struct host_address *addresses;
};

/* Lists the host, and sends no packet. If a sandbox denies that, the host has no interface. Where
 * it has no address that is up, `primary` is 127.0.0.1. Fails with a cause if `netdev` does not
 * exist. */
int host_scan(struct host *host, const char *netdev);
void host_free(struct host *host);

/* Lists a host anew, though its `netdev` may have gone. A failure leaves it as it was. */
int host_rescan(struct host *host);

/* Returns a kept descriptor that becomes readable when the host changes. Scan after opening it. */
int host_monitor_open(void);

/* Applies what the monitor has heard, and calls `changed` after each change, so that none is
 * missed when the next undoes it. After a failure, `host` is out of date until it is scanned. */
int host_monitor_read(int monitor, struct host *host, void (*changed)(struct host *host));

/* Whether `netdev` lets the device have an address. */
bool host_admits(const struct host *host, const struct host_address *address);

/* NULL if there is none. */
const struct host_interface *host_find_interface(const struct host *host, uint32_t index);

/* `interface` is an index, or 0 for any. NULL if there is none. */
const struct host_address *host_find_address(const struct host *host, const struct in6_addr *ip,
                                             uint32_t interface);
