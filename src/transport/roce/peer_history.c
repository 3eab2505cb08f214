#include "transport/roce/peer_history.h"

#include <errno.h>
#include <string.h>

#include "base/cause.h"

#define USUAL_MTU 1500
/* A QP's retries seldom take longer than this. */
#define LATELY (10 * SECOND)

static struct peer_entry *entry_for(struct peer_history *peer_history, const struct in6_addr *host)
{
    struct peer_entry *entry =
        &peer_history->hosts[(host->s6_addr[15] + 7 * host->s6_addr[14]) % PEER_HISTORY_SIZE];
    if (!IN6_ARE_ADDR_EQUAL(&entry->host, host))
        *entry = (struct peer_entry){.host = *host};
    return entry;
}

void peer_history_note_packet(struct peer_history *peer_history, const struct in6_addr *host,
                              bool intact)
{
    struct peer_entry *entry = entry_for(peer_history, host);
    entry->garbled = !intact;
    entry->heard |= intact;
    /* Small packets get through an MTU that stops large ones. */
    if (intact && entry->error != EMSGSIZE)
        entry->error = 0;
}

void peer_history_note_bounce(struct peer_history *peer_history, const struct bounce *bounce)
{
    struct peer_entry *entry = entry_for(peer_history, &bounce->destination);
    entry->error = bounce->error;
    entry->obstacle = bounce->obstacle;
    entry->reporter = bounce->reporter;
    if (bounce->mtu)
        entry->mtu = bounce->mtu;
}

void peer_history_note_congestion(struct peer_history *peer_history, const struct in6_addr *host,
                                  uint64_t now)
{
    entry_for(peer_history, host)->congested_at = now;
}

bool peer_history_is_unreachable(struct peer_history *peer_history, const struct in6_addr *host)
{
    int error = entry_for(peer_history, host)->error;
    return error != 0 && error != ENOBUFS; /* That is a full queue on this host. */
}

static void explain_bounce(const struct peer_entry *entry, const char *host, uint16_t port,
                           uint32_t largest)
{
    char text[96];
    struct address_text reporter = address_format(&entry->reporter);
    const char *who = IN6_IS_ADDR_UNSPECIFIED(&entry->reporter) ? "this host" : reporter.text;
    if (entry->obstacle == OBSTACLE_NO_ROUTE)
        cause_set("%s has no route to %s", who, host);
    else if (entry->obstacle == OBSTACLE_NO_NEIGHBOUR)
        cause_set("%s gets no answer to %s from %s or from the next router to it: a link or a host "
                  "is down",
                  who, IN6_IS_ADDR_V4MAPPED(&entry->host) ? "ARP" : "neighbour discovery", host);
    else if (entry->obstacle == OBSTACLE_HOP_LIMIT)
        cause_set("packets to %s reach their hop limit at %s: the route's limit is too low, or "
                  "routers send them round in a loop",
                  host, who);
    else if (entry->error == ENOBUFS)
        cause_set("packets to %s are dropped on this host, whose interface has a full queue", host);
    else if (entry->obstacle == OBSTACLE_FIREWALL)
        cause_set("a firewall %s refuses packets to UDP port %u of %s",
                  entry->error == EPERM ? "on this host" : "on the way", port, host);
    else if (entry->error == ECONNREFUSED)
        cause_set("%s says that its UDP port %u is closed: the peer has exited, runs with --local "
                  "or another --udp-port, or a firewall rejects the port",
                  host, port);
    else if (entry->error == EMSGSIZE)
        cause_set("packets of %u bytes exceed the MTU of %u on the way to %s: lower the QP's path "
                  "MTU, or raise the interfaces'",
                  largest, entry->mtu, host);
    else
        cause_set("packets cannot be sent to %s: %s", host,
                  strerror_r(entry->error, text, sizeof(text)));
}

static bool is_recent(uint64_t time, uint64_t now)
{
    return time && now - time < LATELY;
}

void peer_history_explain(struct peer_history *peer_history, const struct in6_addr *host,
                          uint16_t port, uint32_t largest, uint64_t now)
{
    const struct peer_entry *entry = entry_for(peer_history, host);
    struct address_text name = address_format(host);
    if (entry->error && (entry->error != EMSGSIZE || largest > entry->mtu))
        explain_bounce(entry, name.text, port, largest);
    else if (entry->garbled)
        cause_set("the packets from %s have a wrong ICRC, as when NAT changes their addresses or "
                  "ports: RoCE cannot cross NAT, but --link iwarp can",
                  name.text);
    else if (is_recent(entry->congested_at, now))
        cause_set(
            "%s has been dropping packets, because its socket buffer or a queue on the way is "
            "full: raise net.core.rmem_max there, or the QP's timeout",
            name.text);
    else if (is_recent(peer_history->overrun_at, now))
        cause_set(
            "this host's socket buffer has been full, and may have dropped the answers of %s: "
            "raise net.core.rmem_max, or the QP's timeout",
            name.text);
    else if (entry->heard)
        cause_set("%s answered earlier: the way there or back has begun to lose packets, or the "
                  "peer has exited or stopped, or its QP is gone",
                  name.text);
    else
        cause_set("nothing has come from %s: a firewall may drop UDP port %u, NAT may be in the "
                  "way (use --link iwarp), it may have no route back, or another user or fabric "
                  "has the port there",
                  name.text, port);
    if (!entry->error && !entry->garbled && largest > USUAL_MTU)
        cause_set("%s; or an MTU on the way is less than these packets' %u bytes", cause_text(),
                  largest);
}
