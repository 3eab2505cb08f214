/* What the newest librdmacm asks of /dev/infiniband/rdma_cm, written here as it writes it. */
#include "support.h"

#include <fcntl.h>
#include <unistd.h>

enum {
    CREATE_ID = 0,
    GET_EVENT = 12,
    BIND_IP = 2,
    RESOLVE_IB_SERVICE = 23,
    WRITE_CM_EVENT = 24,

    USER = 18,
    INTERNAL = 19,
    UID = 0x77,
};

struct raw_event {
    uint64_t uid;
    uint32_t id, event, status, argument[2];
    char rest[512];
};

static int command(int fd, uint32_t number, const void *body, uint16_t size, uint16_t out)
{
    struct {
        uint32_t number;
        uint16_t in, out;
        char body[512];
    } message = {number, size, out, ""};
    memcpy(message.body, body, size);
    return write(fd, &message, 8U + size) < 0 ? errno : 0;
}

static int open_with_id(uint32_t *id)
{
    int fd = open("/dev/infiniband/rdma_cm", O_RDWR | O_NONBLOCK | O_CLOEXEC);
    const struct {
        uint64_t uid, response;
        uint16_t port_space, unused[3];
    } create = {UID, (uintptr_t)id, RDMA_PS_TCP, {0}};
    assert_int_equal(command(fd, CREATE_ID, &create, sizeof(create), sizeof(*id)), 0);
    return fd;
}

static int write_event(int fd, uint32_t id, uint32_t type, uint32_t status)
{
    const uint32_t words[80] = {id, 0, type, status, 0x11, 0x22};
    return command(fd, WRITE_CM_EVENT, words, sizeof(words), 0);
}

static int read_event(int fd, struct raw_event *event)
{
    return command(fd, GET_EVENT, &(uint64_t){(uintptr_t)event}, sizeof(uint64_t), sizeof(*event));
}

TEST(program_writes_its_own_events)
{
    uint32_t id = 0;
    int fd = open_with_id(&id);
    assert_int_equal(write_event(fd, id, RDMA_CM_EVENT_ESTABLISHED, 0), EINVAL);
    assert_int_equal(write_event(fd, id + 1, USER, 0), ENOENT);
    for (uint32_t i = 0; i < 1000; i++)
        assert_int_equal(write_event(fd, id, USER + i % 2, i), 0);
    struct raw_event event = {0};
    for (uint32_t i = 0; i < 1000; i++) {
        assert_int_equal(read_event(fd, &event), 0);
        assert_int_equal(event.uid, UID);
        assert_int_equal(event.event, i % 2 ? INTERNAL : USER);
        assert_int_equal(event.status, i);
        assert_true(event.argument[0] == 0x11 && event.argument[1] == 0x22);
    }
    assert_int_equal(read_event(fd, &event), EAGAIN);
    close(fd);
}

TEST(ethernet_has_no_services_to_resolve)
{
    uint32_t id = 0;
    int fd = open_with_id(&id);
    const uint32_t question[22] = {id, 0, 1234, [20] = 1};
    assert_int_equal(command(fd, RESOLVE_IB_SERVICE, question, sizeof(question), 0), EINVAL);
    struct {
        uint64_t response;
        struct sockaddr_in6 address;
        uint32_t id;
    } bind = {.id = id};
    memcpy(&bind.address, address(HOST6, 0), sizeof(bind.address));
    assert_int_equal(command(fd, BIND_IP, &bind, sizeof(bind), 0), 0);
    assert_int_equal(command(fd, RESOLVE_IB_SERVICE, question, sizeof(question), 0), EOPNOTSUPP);
    close(fd);
}
