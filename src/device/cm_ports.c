#include "device/cm_ports.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/digest.h"
#include "core/subnet.h"
#include "device/cm_blocks.h"
#include "device/device.h"
#include "device/signpost.h"
#include "os/claim.h"
#include "os/claim_search.h"
#include "os/fd.h"
#include "os/system.h"

/* What a listener covers: one address, or one of these. */
#define ANY_IPV4   "any4"
#define ANY_IPV6   "any6"
#define ANY_FAMILY "any"

/* Each binding holds a record: a name made of this prefix, its traits, what it covers and a random
 * number. Listing those is slow, so each also holds one of a few marks, which others can probe to
 * learn that there is anything to list. */
#define RECORD_PREFIX "b/"
#define MARKS         8

enum trait {
    TRAIT_REUSABLE = 1,
    TRAIT_ONE_FAMILY = 2,
    TRAIT_IPV4 = 4,
    TRAIT_ANY = 8, /* A wildcard, or loopback, which Linux counts as one. */
};

struct record {
    unsigned traits, number;
    struct address_text scope;
};

struct binding {
    struct list link; /* While it listens. */
    struct cm_endpoint *endpoint;
    struct cm_block *block; /* If the port was chosen for it. It has no record until it listens. */
    struct record record;
    int record_claim, mark;
    struct cm_name name; /* What requests look for. */
    int claim, signpost; /* These hold that name, and lead from it to this process. */
};

static struct list listeners = {&listeners, &listeners};

static void forget_after_fork(struct service_hook *hook)
{
    (void)hook;
    cm_blocks_forget();
    list_init(&listeners);
}

static struct service_hook fork_hook = {.after_fork = forget_after_fork};

static const char *wildcard_for(const struct in6_addr *ip)
{
    return IN6_IS_ADDR_V4MAPPED(ip) ? ANY_IPV4 : ANY_IPV6;
}

static struct address_text scope_text(const struct in6_addr *ip)
{
    if (IN6_IS_ADDR_V4MAPPED(ip))
        return address_format(ip);
    struct address_text text;
    snprintf(text.text, sizeof(text.text), "%llx", (unsigned long long)digest_of(ip, sizeof(*ip)));
    return text;
}

static bool covers_all(const struct cm_endpoint *endpoint)
{
    return endpoint->local.family == AF_IB ||
           (IN6_IS_ADDR_UNSPECIFIED(&endpoint->local.ip) && !endpoint->family_only);
}

static struct cm_name endpoint_name(const struct cm_endpoint *endpoint, const char *scope)
{
    return cm_name_of(endpoint->hca, cm_service_id(endpoint->port_space, endpoint->local.port),
                      scope);
}

static struct address_text own_scope(const struct cm_endpoint *endpoint)
{
    const struct in6_addr *ip = &endpoint->local.ip;
    struct address_text scope = scope_text(ip);
    if (covers_all(endpoint) || address_is_wildcard(ip))
        snprintf(scope.text, sizeof(scope.text), "%s",
                 covers_all(endpoint) ? ANY_FAMILY : wildcard_for(ip));
    return scope;
}

static struct cm_name mark_name(const struct cm_endpoint *endpoint, int number)
{
    return endpoint_name(endpoint, (char[]){'m', (char)('0' + number), 0});
}

static unsigned traits_of(const struct cm_endpoint *endpoint, bool reusable)
{
    const struct in6_addr *ip = &endpoint->local.ip;
    bool ipv4 = endpoint->local.family == AF_INET;
    return (reusable ? TRAIT_REUSABLE : 0) | (ipv4 ? TRAIT_IPV4 : 0) |
           (ipv4 || endpoint->family_only ? TRAIT_ONE_FAMILY : 0) |
           (address_is_wildcard(ip) || address_is_loopback(ip) ? TRAIT_ANY : 0);
}

static bool record_parse(struct record *record, const char *text)
{
    char *rest;
    record->traits = (unsigned)strtoul(text, &rest, 16);
    const char *last = strrchr(text, '/');
    if (*rest != '/' || last == rest)
        return false;
    snprintf(record->scope.text, sizeof(record->scope.text), "%.*s", (int)(last - rest - 1),
             rest + 1);
    record->number = (unsigned)strtoul(last + 1, NULL, 16);
    return true;
}

/* Linux's rule. Returns the errno of a clash, or 0. */
static int clash(const struct record *a, const struct record *b)
{
    unsigned both = a->traits & b->traits;
    if ((both & TRAIT_REUSABLE) ||
        ((both & TRAIT_ONE_FAMILY) && ((a->traits ^ b->traits) & TRAIT_IPV4)))
        return 0;
    if ((a->traits | b->traits) & TRAIT_ANY)
        return EADDRNOTAVAIL;
    return strcmp(a->scope.text, b->scope.text) == 0 ? EADDRINUSE : 0;
}

static int refuse_port(const struct cm_endpoint *endpoint, int error)
{
    return refuse(error,
                  "another identifier on this host is bound to port %u; --fabric keeps programs "
                  "apart",
                  endpoint->local.port);
}

struct rivalry {
    const struct record *ours;
    int error;
};

static void consider_rival(void *argument, const char *text)
{
    struct rivalry *rivalry = argument;
    struct record theirs;
    if (rivalry->error || !record_parse(&theirs, text))
        return;
    if (theirs.number != rivalry->ours->number ||
        strcmp(theirs.scope.text, rivalry->ours->scope.text) != 0)
        rivalry->error = clash(rivalry->ours, &theirs);
}

/* Takes a mark if it has none and one is free. Returns whether another binding may have one. */
static int look_at_marks(struct binding *binding)
{
    const struct cm_endpoint *endpoint = binding->endpoint;
    const char *fabric = endpoint->hca->settings.fabric;
    if (binding->mark >= 0)
        return true;
    int taken = 0;
    while ((binding->mark = claim_take(fabric, mark_name(endpoint, taken).text)) == -EADDRINUSE)
        if (++taken == MARKS)
            return true;
    int found = binding->mark < 0 ? binding->mark : taken;
    for (int i = 1; i < MARKS && !found; i++)
        found = claim_probe(fabric, mark_name(endpoint, i).text);
    return found;
}

static int check_no_rival(struct binding *binding, const struct record *record)
{
    const struct cm_endpoint *endpoint = binding->endpoint;
    struct rivalry rivalry = {record, 0};
    int result = look_at_marks(binding);
    if (result > 0)
        result = claim_list(endpoint->hca->settings.fabric,
                            endpoint_name(endpoint, RECORD_PREFIX).text, consider_rival, &rivalry);
    if (rivalry.error)
        return refuse_port(endpoint, rivalry.error);
    if (is_shortage(result) || binding->block)
        return is_shortage(result) ? result : 0;
    result = cm_blocks_probe(endpoint);
    return result > 0
               ? refuse_port(endpoint, record->traits & TRAIT_ANY ? EADDRNOTAVAIL : EADDRINUSE)
               : result;
}

/* Claims first and looks afterwards, so that of two rivals at least one sees the other. A record
 * that replaces another keeps its number, by which both are known as the binding's own. */
static int take_record(struct binding *binding, bool reusable)
{
    const struct cm_endpoint *endpoint = binding->endpoint;
    struct record record = {traits_of(endpoint, reusable), binding->record.number,
                            scope_text(&endpoint->local.ip)};
    bool replaces = binding->record_claim >= 0;
    if (replaces && record.traits == binding->record.traits)
        return 0;
    int claim;
    do {
        if (!replaces)
            record.number = (uint16_t)system_random();
        char what[sizeof(record.scope) + 24];
        snprintf(what, sizeof(what), RECORD_PREFIX "%x/%s/%x", record.traits, record.scope.text,
                 record.number);
        claim = claim_take(endpoint->hca->settings.fabric, endpoint_name(endpoint, what).text);
    } while (claim == -EADDRINUSE && !replaces);
    int error = claim < 0 ? claim : check_no_rival(binding, &record);
    fd_close(error ? claim : binding->record_claim);
    if (error)
        return error;
    binding->record = record;
    binding->record_claim = claim;
    return 0;
}

/* Another port will do as well, so any binding of this one is reason to pass it over. */
static int check_unmarked(const struct cm_endpoint *endpoint)
{
    int found = claim_probe(endpoint->hca->settings.fabric, mark_name(endpoint, 0).text);
    return found > 0 ? -EADDRINUSE : found;
}

int cm_ports_bind(struct cm_endpoint *endpoint)
{
    if (!endpoint->local.port && hca_is_iwarp(endpoint->hca))
        return 0;
    device_add_hook(endpoint->hca, &fork_hook);
    struct binding *binding = endpoint->binding = malloc(sizeof(*binding));
    if (!binding)
        return refuse(ENOMEM, "there is no memory for another port");
    *binding = (struct binding){
        .endpoint = endpoint, .record_claim = -1, .mark = -1, .claim = -1, .signpost = -1};
    struct cm_block *block = NULL;
    int error = endpoint->local.port ? take_record(binding, endpoint->reuse_address)
                                     : cm_blocks_choose(endpoint, check_unmarked, &block);
    if (error)
        cm_ports_release(endpoint);
    else
        binding->block = block;
    return error;
}

int cm_ports_stop_sharing(struct cm_endpoint *endpoint)
{
    return endpoint->binding ? take_record(endpoint->binding, false) : 0;
}

int cm_ports_listen(struct cm_endpoint *endpoint)
{
    struct binding *binding = endpoint->binding;
    binding->name = endpoint_name(endpoint, own_scope(endpoint).text);
    int claim = claim_take(endpoint->hca->settings.fabric, binding->name.text);
    if (claim < 0)
        return claim == -EADDRINUSE ? refuse_port(endpoint, EADDRINUSE) : claim;
    int signpost = signpost_raise(endpoint->hca, binding->name.text);
    if (signpost < 0) {
        fd_close(claim);
        return signpost;
    }
    binding->claim = claim;
    binding->signpost = signpost;
    list_append(&listeners, &binding->link);
    return 0;
}

void cm_ports_release(struct cm_endpoint *endpoint)
{
    struct binding *binding = endpoint->binding;
    if (!binding)
        return;
    fd_close(binding->claim);
    fd_close(binding->signpost);
    fd_close(binding->record_claim);
    fd_close(binding->mark);
    list_remove(&binding->link);
    if (binding->block)
        cm_blocks_give_back(binding->block, endpoint->local.port);
    free(binding);
    endpoint->binding = NULL;
}

/* Lists the names that a request's listener may have, and returns how many. */
static int names_for(const struct hca *hca, const struct cm_message *request,
                     struct cm_name names[3])
{
    struct cm_ip_header header;
    names[0] = cm_name_of(hca, request->service_id, ANY_FAMILY);
    if (cm_ip_header_decode(&header, request->private_data))
        return 1;
    names[1] = cm_name_of(hca, request->service_id, wildcard_for(&header.destination));
    names[2] = cm_name_of(hca, request->service_id, scope_text(&header.destination).text);
    return 3;
}

struct cm_endpoint *cm_ports_find_listener(const struct cm_message *request)
{
    list_for_each (struct binding, binding, &listeners, link) {
        struct cm_endpoint *endpoint = binding->endpoint;
        if (cm_service_id(endpoint->port_space, endpoint->local.port) != request->service_id)
            continue;
        struct cm_name names[3];
        int count = names_for(endpoint->hca, request, names);
        if (count == 1 && endpoint->local.family != AF_IB)
            continue;
        for (int i = 0; i < count; i++)
            if (strcmp(names[i].text, binding->name.text) == 0)
                return endpoint;
    }
    return NULL;
}

int cm_ports_find_node(const struct hca *hca, uint16_t lid, const struct cm_message *request)
{
    if (!subnet_is_elsewhere(hca, lid) && cm_ports_find_listener(request))
        return (int)hca->node;
    struct cm_name names[3];
    int count = names_for(hca, request, names);
    int node = 0;
    for (int i = 0; i < count && !node; i++)
        node = signpost_follow(hca, lid, names[i].text);
    return node;
}

struct near_miss {
    const struct hca *hca;
    const struct cm_message *request;
    bool found;
};

static bool scope_is_loopback(const char *scope)
{
    return strncmp(scope, "127.", strlen("127.")) == 0 ||
           strcmp(scope, scope_text(&in6addr_loopback).text) == 0;
}

static void consider_near_miss(void *argument, const struct claim_holder *holder, const char *scope)
{
    struct near_miss *miss = argument;
    struct cm_ip_header header;
    uint16_t port = (uint16_t)miss->request->service_id;
    if (cm_ip_header_decode(&header, miss->request->private_data))
        return;
    bool covers = strcmp(scope, ANY_FAMILY) == 0 ||
                  strcmp(scope, wildcard_for(&header.destination)) == 0 ||
                  strcmp(scope, scope_text(&header.destination).text) == 0;
    bool ours = !holder->other_user && strcmp(holder->fabric, miss->hca->settings.fabric) == 0;
    if (ours && !covers && scope_is_loopback(scope))
        cause_set("the listener on port %u is bound to loopback, and softhca keeps it to that "
                  "address, where Linux takes it for a wildcard: connect to loopback, or "
                  "listen on the wildcard",
                  port);
    else if (covers && holder->other_user)
        cause_set("the listener on port %u belongs to user %u, and softhca keeps users apart: run "
                  "both ends as one user",
                  port, holder->user);
    else if (covers && !ours)
        cause_set("the listener on port %u is in another fabric: run both ends with one --fabric",
                  port);
    else
        return;
    miss->found = true;
}

bool cm_ports_explain_absence(const struct hca *hca, const struct cm_message *request)
{
    struct near_miss miss = {hca, request, false};
    claim_list_everywhere(cm_name_of(hca, request->service_id, "").text, consider_near_miss, &miss);
    return miss.found;
}
