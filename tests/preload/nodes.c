/* An emulated character device, and the library's own descriptors behind it. */
#include <limits.h>
#include <rdma/rdma_user_cm.h>
#include <sys/ioctl.h>
#include <sys/wait.h>

#include "testing.h"

#define NODE    "/dev/infiniband/rdma_cm"
#define SCANNED 1024

/* A command that only the device would carry out. Returns 0, or -1 with errno. */
static int create_id(int fd)
{
    struct rdma_ucm_create_id_resp response = {.id = UINT32_MAX};
    struct {
        struct rdma_ucm_cmd_hdr header;
        struct rdma_ucm_create_id body;
    } command = {{RDMA_USER_CM_CMD_CREATE_ID, sizeof(command.body), sizeof(response)},
                 {.response = (uintptr_t)&response, .ps = RDMA_PS_TCP}};
    ssize_t length = write(fd, &command, sizeof(command));
    return length == sizeof(command) && response.id != UINT32_MAX ? 0 : -1;
}

static bool is_node(int fd)
{
    struct stat opened, named;
    return fstat(fd, &opened) == 0 && stat(NODE, &named) == 0 && S_ISCHR(opened.st_mode) &&
           opened.st_rdev == named.st_rdev;
}

static int open_node(void)
{
    int fd = open(NODE, O_RDWR);
    assert_true(is_node(fd));
    return fd;
}

static void assert_exits_well(pid_t child)
{
    int status;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
}

static void every_duplicate_reaches_the_device(void **state)
{
    (void)state;
    int fd = open_node();
    int copies[] = {dup(fd), dup2(fd, 40), dup3(fd, 41, O_CLOEXEC), fcntl(fd, F_DUPFD, 300)};
    close(fd);
    for (size_t i = 0; i < ARRAY_SIZE(copies); i++) {
        assert_true(is_node(copies[i]));
        assert_int_equal(create_id(copies[i]), 0);
        assert_int_equal(close(copies[i]), 0);
        assert_fails(create_id(copies[i]), EBADF);
    }
}

static void a_replaced_descriptor_is_no_longer_the_device(void **state)
{
    (void)state;
    int fd = open_node(), ends[2];
    char byte = 0;
    assert_int_equal(pipe(ends), 0);
    assert_int_equal(dup2(ends[1], fd), fd);
    assert_false(is_node(fd));
    assert_int_equal(write(fd, "x", 1), 1);
    assert_int_equal(read(ends[0], &byte, 1), 1);
    assert_int_equal(byte, 'x');
    close(ends[0]);
    close(ends[1]);
    close(fd);
}

static void flags_apply_to_the_node(void **state)
{
    (void)state;
    int fd = open(NODE, O_RDWR | O_NONBLOCK | O_CLOEXEC), off = 0;
    assert_int_equal(fcntl(fd, F_GETFD), FD_CLOEXEC);
    assert_true(fcntl(fd, F_GETFL) & O_NONBLOCK);
    assert_int_equal(ioctl(fd, FIONBIO, &off), 0);
    assert_false(fcntl(fd, F_GETFL) & O_NONBLOCK);
    close(fd);
}

static void a_forked_child_is_refused_and_does_no_harm(void **state)
{
    (void)state;
    int fd = open_node();
    pid_t child = fork();
    if (child == 0)
        _exit(!(create_id(fd) == -1 && errno == EACCES && close(fd) == 0));
    assert_exits_well(child);
    assert_int_equal(create_id(fd), 0);
    close(fd);
}

/* As Python's subprocess does. */
static void a_child_of_vfork_may_close_everything(void **state)
{
    (void)state;
    int fd = open_node();
    /* NOLINTBEGIN(clang-analyzer-unix.Vfork): what such programs do is the subject. */
    pid_t child = vfork();
    if (child == 0) {
        close(fd);
        closefrom(3);
        _exit(0);
    }
    /* NOLINTEND(clang-analyzer-unix.Vfork) */
    assert_exits_well(child);
    assert_int_equal(create_id(fd), 0);
    close(fd);
}

/* Returns how many descriptors above `first` are open, and the last of them. */
static int count_open(int first, int *last)
{
    int count = 0;
    for (int fd = first; fd < SCANNED; fd++) {
        if (fcntl(fd, F_GETFD) >= 0) {
            *last = fd;
            count++;
        }
    }
    return count;
}

static void the_librarys_descriptors_survive_every_way_of_closing(void **state)
{
    (void)state;
    int fd = open_node(), first = fd + 1, kept = -1;
    closefrom(first);
    int count = count_open(first, &kept);
    assert_true(count > 0);
    assert_fails(close(kept), EBADF);
    assert_fails(dup2(fd, kept), EBUSY);
    assert_fails(dup3(fd, kept, 0), EBUSY);
    for (int way = 0; way < 2; way++) {
        assert_int_equal(dup2(STDIN_FILENO, first), first);
        assert_int_equal(dup2(fd, kept + 1), kept + 1);
        /* Old kernels and some sandboxes lack close_range(). */
        if (way == 0 || close_range(first, UINT_MAX, 0))
            closefrom(first);
        assert_int_equal(count_open(first, &kept), count);
    }
    assert_int_equal(create_id(fd), 0);
    close(fd);
}

static void a_management_node_takes_only_the_lowest_free_number(void **state)
{
    (void)state;
    int free_numbers[] = {dup(STDIN_FILENO), dup(STDIN_FILENO)};
    close(free_numbers[0]);
    close(free_numbers[1]);
    int fd = open("/dev/infiniband/umad0", O_RDWR);
    assert_int_equal(fd, free_numbers[0]);
    assert_fails(fcntl(free_numbers[1], F_GETFD), EBADF);
    close(fd);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_duplicate_reaches_the_device),
        cmocka_unit_test(a_replaced_descriptor_is_no_longer_the_device),
        cmocka_unit_test(flags_apply_to_the_node),
        cmocka_unit_test(a_forked_child_is_refused_and_does_no_harm),
        cmocka_unit_test(a_child_of_vfork_may_close_everything),
        cmocka_unit_test(the_librarys_descriptors_survive_every_way_of_closing),
        cmocka_unit_test(a_management_node_takes_only_the_lowest_free_number),
    };
    setenv("SOFTHCA_LINK", "ib", true); /* Only that link has management nodes. */
    return cmocka_run_group_tests(tests, NULL, NULL);
}
