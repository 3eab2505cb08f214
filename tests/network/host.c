#include "host.h"

#include <arpa/inet.h>
#include <net/if.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>

void configure(const char *format, ...)
{
    FILE *ip = popen("ip -batch -", "w"); /* NOLINT(cert-env33-c) */
    assert_non_null(ip);
    va_list arguments;
    va_start(arguments, format);
    vfprintf(ip, format, arguments);
    va_end(arguments);
    fputc('\n', ip);
    assert_int_equal(pclose(ip), 0);
}

static bool has_local_route(const char *ip)
{
    char command[96];
    snprintf(command, sizeof(command), "ip -6 route show table local %s", ip);
    FILE *routes = popen(command, "r"); /* NOLINT(cert-env33-c) */
    assert_non_null(routes);
    bool found = fgetc(routes) != EOF;
    pclose(routes);
    return found;
}

void await_address(const char *ip)
{
    for (int waited = 0; !has_local_route(ip); waited += 10) {
        assert_true(waited < PATIENCE_MS);
        poll(NULL, 0, 10);
    }
}

void add_second_interface(void)
{
    if (if_nametoindex("second"))
        configure("link delete second");
    configure("link add second type veth peer name cable\n"
              "link set second addrgenmode none\n"
              "link set cable addrgenmode none\n"
              "address add " SECOND_HOST "/26 dev second\n"
              "address add " SECOND_HOST6 "/64 dev second nodad\n"
              "link set cable up\n"
              "link set second up");
    await_address(SECOND_HOST6);
}

bool link_is_iwarp(void)
{
    const char *link = getenv("SOFTHCA_LINK");
    return link && strcmp(link, "iwarp") == 0;
}

void run_peer_with(const char *name, const char *variable, const char *value)
{
    /* This process reads its own settings when it first lists the devices. */
    ibv_free_device_list(ibv_get_device_list(NULL));
    OK(setenv(variable, value, 1));
    start_peer(name);
    OK(unsetenv(variable));
    await_peer_success();
}

struct ibv_context *open_device(int index)
{
    struct ibv_device **devices = ibv_get_device_list(NULL);
    assert_non_null(devices);
    struct ibv_context *context = ibv_open_device(devices[index]);
    assert_non_null(context);
    ibv_free_device_list(devices);
    return context;
}

union ibv_gid gid_of(const char *ip)
{
    union ibv_gid gid = {.raw = {[10] = 0xff, 0xff}};
    assert_true(inet_pton(AF_INET, ip, &gid.raw[12]) == 1 || inet_pton(AF_INET6, ip, &gid) == 1);
    return gid;
}

int gid_index(struct ibv_context *context, const char *ip)
{
    struct ibv_port_attr port;
    OK(ibv_query_port(context, 1, &port));
    union ibv_gid wanted = gid_of(ip), gid;
    for (int i = 0; i < port.gid_tbl_len; i++)
        if (ibv_query_gid(context, 1, i, &gid) == 0 && memcmp(&gid, &wanted, sizeof(gid)) == 0)
            return i;
    return -1;
}

void expect_async(struct ibv_context *context, enum ibv_event_type type)
{
    struct ibv_async_event event;
    do {
        if (poll(&(struct pollfd){context->async_fd, POLLIN, 0}, 1, PATIENCE_MS) != 1)
            fail_msg("no event of type %s came", ibv_event_type_str(type));
        OK(ibv_get_async_event(context, &event));
        ibv_ack_async_event(&event);
    } while (event.event_type != type);
}
