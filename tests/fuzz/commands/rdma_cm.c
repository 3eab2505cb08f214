/* Seeds: the commands of librdmacm for connections, services and groups. */
#include <infiniband/ib.h>
#include <infiniband/sa.h>

#include "calls.h"
#include "frontend/rdma_cm/abi.h"
#include "os/address.h"
#include "process/surroundings.h"

#define PORT    7471
#define POINTER 1

/* The two event channels. */
enum {
    SERVER,
    CLIENT
};

struct address {
    struct __kernel_sockaddr_storage storage;
    uint16_t size;
};

/* No more than an old librdmacm gives, whose structures lack the latest members. */
static uint16_t room_for(uint32_t number)
{
    switch (number) {
    case RDMA_USER_CM_CMD_GET_EVENT:
        return offsetof(struct rdma_ucm_event_resp, reserved);
    case RDMA_USER_CM_CMD_QUERY_ROUTE:
        return offsetof(struct rdma_ucm_query_route_resp, ibdev_index);
    case RDMA_USER_CM_CMD_QUERY:
        return offsetof(struct rdma_ucm_query_addr_resp, ibdev_index);
    case RDMA_USER_CM_CMD_INIT_QP_ATTR:
        return sizeof(struct ib_uverbs_qp_attr);
    default:
        return sizeof(uint32_t);
    }
}

static bool send_command(int channel, uint32_t number, struct bytes request)
{
    struct {
        struct rdma_ucm_cmd_hdr header;
        uint8_t body[512];
    } command = {.header = {number, (uint16_t)request.size, room_for(number)}};
    memcpy(command.body, request.data, request.size);
    const struct bytes bytes = {(uint8_t *)&command, sizeof(command.header) + request.size};
    return calls_play(WRITE, channel, 0, bytes) > 0;
}

#define COMMAND(channel, NAME, type, ...)                                                          \
    send_command(channel, RDMA_USER_CM_CMD_##NAME,                                                 \
                 BYTES_OF(((struct rdma_ucm_##type){__VA_ARGS__})))

static uint32_t number_answered(void)
{
    return *(const uint32_t *)(const void *)outcome.answer;
}

static uint32_t create(int channel, uint16_t space)
{
    fuzz_require(COMMAND(channel, CREATE_ID, create_id, 1, POINTER, space, .qp_type = IBV_QPT_RC));
    return number_answered();
}

/* Returns the identifier that it is about. */
static uint32_t get_event(int channel)
{
    COMMAND(channel, GET_EVENT, get_event, POINTER);
    return ((const struct rdma_ucm_event_resp *)(const void *)outcome.answer)->id;
}

static struct address address_of(struct in6_addr ip)
{
    union socket_address made = {0};
    struct address address = {.size = (uint16_t)address_make(&made, &ip, PORT, 0)};
    memcpy(&address.storage, &made, sizeof(made));
    return address;
}

static struct address own_address(int family)
{
    if (family != AF_IB)
        return address_of(surroundings_address(family, ADDRESS_LISTED));
    struct sockaddr_ib native = {AF_IB, .sib_sid = htobe64(RDMA_IB_IP_PS_TCP | PORT)};
    struct address address = {.size = sizeof(native)};
    memcpy(&native.sib_addr, &process.hca->devices[0].ports[0].gids[0].gid, sizeof(union ibv_gid));
    memcpy(&address.storage, &native, sizeof(native));
    return address;
}

/* As the commands that know only IP carry it. */
static struct sockaddr_in6 short_form(struct address address)
{
    struct sockaddr_in6 form;
    memcpy(&form, &address.storage, sizeof(form));
    return form;
}

static void bind_to(int channel, uint32_t id, struct address address)
{
    if (address.storage.ss_family == AF_INET)
        COMMAND(channel, BIND_IP, bind_ip, 0, short_form(address), id);
    else
        COMMAND(channel, BIND, bind, id, address.size, 0, address.storage);
}

static void resolve(uint32_t id, struct address address)
{
    if (address.storage.ss_family == AF_INET)
        COMMAND(CLIENT, RESOLVE_IP, resolve_ip, .dst_addr = short_form(address), .id = id);
    else
        COMMAND(CLIENT, RESOLVE_ADDR, resolve_addr, id, .dst_size = address.size,
                .dst_addr = address.storage);
    get_event(CLIENT);
}

static void set_option(uint32_t id, uint32_t level, uint32_t name, struct bytes value)
{
    struct {
        struct rdma_ucm_set_option option;
        uint8_t value[sizeof(struct ibv_path_data)];
    } request = {.option = {POINTER, id, level, name, (uint32_t)value.size}};
    memcpy(request.value, value.data, value.size);
    send_command(CLIENT, RDMA_USER_CM_CMD_SET_OPTION,
                 (struct bytes){(uint8_t *)&request, sizeof(request.option) + value.size});
}

static void begin(uint32_t options)
{
    calls_begin(options);
    fuzz_require(calls_play(OPEN, RDMA_CM, 0, NO_BYTES) == SERVER);
    fuzz_require(calls_play(OPEN, RDMA_CM, 0, NO_BYTES) == CLIENT);
}

static const struct rdma_ucm_conn_param parameters = {
    0x8001, .private_data = "data", .private_data_len = 4, .retry_count = 7, .valid = 1};

static uint32_t connect_to(struct address address, uint16_t space)
{
    uint32_t id = create(CLIENT, space);
    resolve(id, address);
    COMMAND(CLIENT, RESOLVE_ROUTE, resolve_route, id, 1000);
    get_event(CLIENT);
    struct rdma_ucm_conn_param own = parameters;
    own.qp_num += id;
    COMMAND(CLIENT, CONNECT, connect, own, .id = id);
    return id;
}

static void seed_connection(uint32_t options, int family, uint16_t space)
{
    begin(options);
    const struct address address = own_address(family);
    uint32_t listener = create(SERVER, space);
    bind_to(SERVER, listener, address);
    fuzz_require(COMMAND(SERVER, LISTEN, listen, listener, 2));
    uint32_t client = connect_to(address, space), server = get_event(SERVER);
    COMMAND(SERVER, QUERY_ROUTE, query, POINTER, server, 0);
    COMMAND(SERVER, INIT_QP_ATTR, init_qp_attr, POINTER, server, IBV_QPS_RTR);
    fuzz_require(COMMAND(SERVER, ACCEPT, accept, 2, parameters, .id = server));
    get_event(CLIENT);
    COMMAND(SERVER, NOTIFY, notify, server, IBV_EVENT_COMM_EST);
    COMMAND(CLIENT, ACCEPT, accept, .id = client);
    COMMAND(CLIENT, DISCONNECT, disconnect, client);
    calls_play(WAIT, 0, 2, NO_BYTES);
    COMMAND(SERVER, DESTROY_ID, destroy_id, POINTER, server, 0);
    calls_end();
}

/* Requests move with their listener, and one of them is rejected. */
static void seed_rejection(uint32_t options)
{
    begin(options);
    const struct address address = own_address(AF_INET);
    uint32_t listener = create(SERVER, RDMA_PS_TCP);
    bind_to(SERVER, listener, address_of(in6addr_any));
    COMMAND(SERVER, LISTEN, listen, listener, 0);
    for (int i = 0; i < 3; i++)
        connect_to(address, RDMA_PS_TCP);
    fuzz_require(COMMAND(CLIENT, MIGRATE_ID, migrate_id, POINTER, listener,
                         (uint32_t)process.files[SERVER].fd));
    fuzz_require(COMMAND(CLIENT, REJECT, reject, get_event(CLIENT), 2, .private_data = "no"));
    calls_play(WAIT, 0, 2, NO_BYTES);
    calls_end();
}

static void seed_options(uint32_t options)
{
    const int on = 1;
    begin(options);
    uint32_t id = create(CLIENT, RDMA_PS_TCP);
    set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, BYTES(8));
    set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, BYTES(14));
    set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_REUSEADDR, BYTES_OF(on));
    set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_AFONLY, BYTES_OF(on));
    resolve(id, own_address(AF_INET6));
    for (uint32_t option = 0; option < 2; option++)
        COMMAND(CLIENT, QUERY, query, POINTER, id, option * RDMA_USER_CM_QUERY_GID);
    COMMAND(CLIENT, QUERY, query, POINTER, id, RDMA_USER_CM_QUERY_PATH);
    struct ibv_path_data record;
    memcpy(&record, outcome.answer + sizeof(struct rdma_ucm_query_path_resp), sizeof(record));
    record.path.mtu = IBV_MTU_1024;
    set_option(id, RDMA_OPTION_IB, RDMA_OPTION_IB_PATH, BYTES_OF(record));
    fuzz_require(COMMAND(CLIENT, CONNECT, connect, parameters, .id = id));
    calls_end();
}

static void seed_groups(uint32_t options)
{
    const struct address ipv4 = address_of(address_map((struct in_addr){htonl(0xef000001)}));
    const struct address ipv6 = address_of((struct in6_addr){.s6_addr = {0xff, 0x12, [15] = 1}});
    begin(options);
    uint32_t id = create(CLIENT, RDMA_PS_UDP);
    bind_to(CLIENT, id, own_address(AF_INET));
    COMMAND(CLIENT, JOIN_IP_MCAST, join_ip_mcast, POINTER, 1, short_form(ipv4), id);
    COMMAND(CLIENT, JOIN_MCAST, join_mcast, POINTER, 2, id, ipv6.size, 0, ipv6.storage);
    fuzz_require(COMMAND(CLIENT, LEAVE_MCAST, destroy_id, POINTER, get_event(CLIENT), 0));
    calls_end();
}

static void seed_other_host(uint8_t behaviour)
{
    const struct address address = address_of(surroundings_address(AF_INET, behaviour));
    begin(0);
    for (int i = 0; i < 2; i++)
        connect_to(address, RDMA_PS_TCP);
    calls_play(WAIT, 0, 63, NO_BYTES);
    calls_end();
}

void seed_rdma_cm(void)
{
    for (uint32_t options = 0; options <= INFINIBAND; options += INFINIBAND) {
        seed_connection(options, AF_INET, RDMA_PS_TCP);
        seed_connection(options, AF_INET6, RDMA_PS_UDP);
        seed_connection(options | FOUR_PORTS, AF_IB, RDMA_PS_IB);
        seed_rejection(options ? options : FAULTY);
        seed_options(options);
        seed_groups(options);
    }
    for (int behaviour = ADDRESS_ANSWERS; behaviour <= ADDRESS_UNLISTED + 1; behaviour++)
        seed_other_host((uint8_t)behaviour);
}
