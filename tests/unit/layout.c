/* What processes share has the shape that fabric_layout stands for, and every message names it. */
#include <errno.h>
#include <fcntl.h>
#include <setjmp.h>
#include <stdarg.h>
#include <string.h>
#include <unistd.h>

#include "core/xrc_domain.h"
#include "device/control_client.h"
#include "device/resources.h"
#include "device/snapshot.h"
#include "os/layout.h"
#include "os/rendezvous.h"
#include "transport/local/record.h"

#include <cmocka.h>

/* If a size has changed, raise fabric_layout, and then bring this up to date. */
static void shared_sizes_are_those_of_the_layout(void **state)
{
    (void)state;
    assert_int_equal(fabric_layout, 9);
    assert_int_equal(sizeof(struct greeting), 24);
    assert_int_equal(sizeof(struct ring_memory), 262656);
    assert_int_equal(sizeof(struct packet_record), 40);
    assert_int_equal(sizeof(struct dc_header), 32);
    assert_int_equal(sizeof(struct reference), 8);
    assert_int_equal(sizeof(struct grant_record), 64);
    assert_int_equal(sizeof(struct offer_record), 48);
    assert_int_equal(sizeof(struct message_record), 16);
    assert_int_equal(sizeof(struct shared_target), 520);
    assert_int_equal(sizeof(struct question), 4112);
    assert_int_equal(sizeof(struct reply), 544);
    assert_int_equal(sizeof(struct resource), 96);
    assert_int_equal(sizeof(struct snapshot), 5896);
    assert_int_equal(sizeof(struct snapshot_qp), 504);
    assert_int_equal(sizeof(struct fact), 248);
}

static void a_message_of_another_layout_is_refused_with_its_descriptors(void **state)
{
    (void)state;
    int ends[2], pipe_ends[2], fd;
    assert_int_equal(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends), 0);
    assert_int_equal(pipe2(pipe_ends, O_NONBLOCK), 0);

    char text[8];
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
    assert_int_equal(rendezvous_send(ends[0], "hello", 6, &pipe_ends[1], 1), 0);
    assert_int_equal(rendezvous_peek(ends[1], text, sizeof(text)), 6);
    assert_string_equal(text, "hello");

    /* Sends the same again, as the next layout would. */
    uint32_t words[4];
    struct msghdr message = {.msg_iov = &(struct iovec){words, sizeof(words)},
                             .msg_iovlen = 1,
                             .msg_control = control,
                             .msg_controllen = sizeof(control)};
    assert_int_equal(recvmsg(ends[1], &message, 0), 2 * sizeof(uint32_t) + 6);
    words[0]++;
    assert_true(sendmsg(ends[0], &message, 0) > 0);
    memcpy(&fd, control + CMSG_LEN(0), sizeof(fd));
    close(fd);
    close(pipe_ends[1]);

    assert_int_equal(rendezvous_receive(ends[1], text, sizeof(text), &fd, 1), -EPROTO);
    assert_non_null(strstr(cause_text(), "use one build for both"));
    assert_int_equal(fd, -1);
    assert_int_equal(read(pipe_ends[0], text, 1), 0);
    close(pipe_ends[0]);
    close(ends[0]);
    close(ends[1]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(shared_sizes_are_those_of_the_layout),
        cmocka_unit_test(a_message_of_another_layout_is_refused_with_its_descriptors),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
