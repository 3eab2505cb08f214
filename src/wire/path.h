/* A path as the packet engine has it, to and from the IP headers that carry it on RoCE v2. */
#pragma once

#include "wire/inet.h"
#include "wire/packet.h"

static inline struct inet_path path_to_inet(const struct path *path, uint16_t destination_port)
{
    return (struct inet_path){
        .source = gid_to_ip(&path->source),
        .destination = gid_to_ip(&path->destination),
        .destination_port = destination_port,
        .traffic_class = path->traffic_class,
        .hop_limit = path->hop_limit,
        .flow_label = path->flow_label,
    };
}

static inline struct path path_from_inet(const struct inet_path *inet)
{
    return (struct path){
        .source = gid_from_ip(&inet->source),
        .destination = gid_from_ip(&inet->destination),
        .flow_label = inet->flow_label,
        .traffic_class = inet->traffic_class,
        .hop_limit = inet->hop_limit,
        .global = true,
    };
}

static inline struct path path_reverse(const struct path *path)
{
    struct path reverse = *path;
    reverse.source = path->destination;
    reverse.destination = path->source;
    reverse.source_lid = path->destination_lid;
    reverse.destination_lid = path->source_lid;
    return reverse;
}

static inline bool path_equal(const struct path *a, const struct path *b)
{
    return memcmp(a, b, offsetof(struct path, static_rate) + sizeof(a->static_rate)) == 0;
}

/* Whether `ours` leads to where a packet that came by `theirs` is from. */
static inline bool path_answers(const struct path *ours, const struct path *theirs)
{
    if (ours->destination_lid || theirs->source_lid)
        return ours->destination_lid == theirs->source_lid;
    return gid_equal(&ours->destination, &theirs->source);
}

static inline bool path_is_multicast(const struct path *path)
{
    return path->destination_lid >= LID_MULTICAST ||
           (path->global && gid_is_multicast(&path->destination));
}
