/* A NETLINK_RDMA socket, through each libc function that sends or receives. */
#include <linux/netlink.h>
#include <poll.h>
#include <rdma/rdma_netlink.h>
#include <sys/socket.h>

#include "testing.h"

#define SEQUENCE 77

struct question {
    struct nlmsghdr header;
    struct nlattr attribute;
    uint32_t index;
};

union answer {
    struct nlmsghdr header;
    char bytes[4096];
};

static int open_socket(int flags)
{
    int fd = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC | flags, NETLINK_RDMA);
    assert_true(fd >= 0);
    return fd;
}

static struct question about_device(uint16_t command, uint16_t flags, uint32_t index)
{
    return (struct question){
        {sizeof(struct question), RDMA_NL_GET_TYPE(RDMA_NL_NLDEV, command), NLM_F_REQUEST | flags,
         SEQUENCE, 0},
        {sizeof(struct nlattr) + sizeof(index), RDMA_NLDEV_ATTR_DEV_INDEX},
        index,
    };
}

static bool is_readable(int fd)
{
    return poll(&(struct pollfd){fd, POLLIN, 0}, 1, 0) == 1;
}

static void assert_names_the_device(const union answer *answer, ssize_t size)
{
    assert_int_equal(size, answer->header.nlmsg_len);
    assert_int_equal(answer->header.nlmsg_seq, SEQUENCE);
    assert_non_null(memmem(answer->bytes, (size_t)size, "softhca0", sizeof("softhca0")));
}

static void every_form_of_send_and_receive_serves(void **state)
{
    (void)state;
    int fd = open_socket(0);
    struct question question = about_device(RDMA_NLDEV_CMD_GET, 0, 0);
    struct sockaddr_nl kernel = {.nl_family = AF_NETLINK}, sender = {.nl_pid = 1};
    struct iovec halves[] = {{&question, 5}, {(char *)&question + 5, sizeof(question) - 5}};
    assert_int_equal(write(fd, &question, sizeof(question)), sizeof(question));
    assert_int_equal(send(fd, &question, sizeof(question), 0), sizeof(question));
    assert_int_equal(sendto(fd, &question, sizeof(question), 0, (void *)&kernel, sizeof(kernel)),
                     sizeof(question));
    assert_int_equal(sendmsg(fd, &(struct msghdr){.msg_iov = halves, .msg_iovlen = 2}, 0),
                     sizeof(question));

    union answer answer;
    socklen_t size = sizeof(sender);
    struct iovec whole = {&answer, sizeof(answer)};
    assert_names_the_device(&answer, read(fd, &answer, sizeof(answer)));
    assert_names_the_device(&answer, recv(fd, &answer, sizeof(answer), 0));
    assert_names_the_device(&answer,
                            recvfrom(fd, &answer, sizeof(answer), 0, (void *)&sender, &size));
    assert_memory_equal(&sender, &kernel, sizeof(kernel));
    assert_true(is_readable(fd));
    assert_names_the_device(&answer,
                            recvmsg(fd, &(struct msghdr){.msg_iov = &whole, .msg_iovlen = 1}, 0));
    assert_false(is_readable(fd));
    assert_int_equal(getsockname(fd, (void *)&sender, &size), 0);
    assert_int_equal(answer.header.nlmsg_pid, sender.nl_pid);
    assert_fails(recv(fd, &answer, sizeof(answer), MSG_DONTWAIT), EAGAIN);
    close(fd);
}

static void a_dump_can_be_measured_and_ends_apart(void **state)
{
    (void)state;
    int fd = open_socket(SOCK_NONBLOCK);
    const struct question question = about_device(RDMA_NLDEV_CMD_GET, NLM_F_DUMP | NLM_F_ACK, 0);
    union answer answer;
    assert_int_equal(send(fd, &question, sizeof(question), 0), sizeof(question));
    ssize_t size = recv(fd, NULL, 0, MSG_PEEK | MSG_TRUNC);
    assert_int_equal(recv(fd, &answer, sizeof(answer), 0), size);
    assert_names_the_device(&answer, size);
    assert_true(answer.header.nlmsg_flags & NLM_F_MULTI);
    assert_int_equal(recv(fd, &answer, sizeof(answer.header), 0), sizeof(answer.header));
    assert_int_equal(answer.header.nlmsg_type, NLMSG_DONE);
    assert_fails(recv(fd, &answer, sizeof(answer), 0), EAGAIN);
    close(fd);
}

static int error_for(int fd, struct question question)
{
    union answer answer;
    assert_int_equal(send(fd, &question, sizeof(question), 0), sizeof(question));
    if (recv(fd, &answer, sizeof(answer), MSG_DONTWAIT) < 0)
        return errno;
    assert_int_equal(answer.header.nlmsg_type, NLMSG_ERROR);
    return -((const struct nlmsgerr *)NLMSG_DATA(&answer.header))->error;
}

static void a_bad_question_gets_an_error(void **state)
{
    (void)state;
    int fd = open_socket(0);
    assert_int_equal(error_for(fd, about_device(RDMA_NLDEV_CMD_GET, 0, 1)), EINVAL);
    assert_int_equal(error_for(fd, about_device(RDMA_NLDEV_CMD_PORT_GET, 0, 0)), EINVAL);
    assert_int_equal(error_for(fd, about_device(RDMA_NLDEV_CMD_RES_QP_GET, 0, 0)), EINVAL);
    assert_int_equal(error_for(fd, about_device(RDMA_NLDEV_CMD_GET_CHARDEV, 0, 0)), ENOENT);
    assert_int_equal(error_for(fd, about_device(RDMA_NLDEV_CMD_DELLINK, 0, 0)), EOPNOTSUPP);
    struct question question = about_device(RDMA_NLDEV_CMD_GET, 0, 0);
    question.attribute.nla_len = 200;
    assert_int_equal(error_for(fd, question), EINVAL);
    question.header.nlmsg_len = 200; /* Linux ignores a message that is cut short. */
    assert_int_equal(error_for(fd, question), EAGAIN);
    close(fd);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_form_of_send_and_receive_serves),
        cmocka_unit_test(a_dump_can_be_measured_and_ends_apart),
        cmocka_unit_test(a_bad_question_gets_an_error),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
