/* The in-memory tree, through each libc function that takes a path. */
#include <dirent.h>
#include <dlfcn.h>
#include <glob.h>
#include <limits.h>
#include <sys/sysmacros.h>
#include <sys/xattr.h>

#include "testing.h"

#define CLASS  "/sys/class/infiniband"
#define DEVICE CLASS "/softhca0"
#define CARD   "/sys/devices/pci5348:00/5348:00:01.0"
#define STATE  DEVICE "/ports/1/state"
#define ACTIVE "4: ACTIVE\n"

static void assert_holds(int fd, const char *expected)
{
    char text[64] = "";
    assert_true(fd >= 0);
    assert_int_equal(read(fd, text, sizeof(text) - 1), strlen(expected));
    assert_string_equal(text, expected);
    assert_int_equal(close(fd), 0);
}

static void every_form_of_open_reads_an_attribute(void **state)
{
    (void)state;
    assert_holds(open(STATE, O_RDONLY), ACTIVE);
    assert_holds(open64(STATE, O_RDONLY), ACTIVE);
    assert_holds(openat64(AT_FDCWD, STATE, O_RDONLY), ACTIVE);
    int (*fortified)(const char *, int) = dlsym(RTLD_DEFAULT, "__open64_2");
    assert_holds(fortified(STATE, O_RDONLY), ACTIVE);
    FILE *stream = fopen(STATE, "r");
    assert_non_null(stream);
    assert_holds(dup(fileno(stream)), ACTIVE);
    fclose(stream);
}

static void every_form_of_stat_agrees(void **state)
{
    (void)state;
    static const char node[] = "/dev/infiniband/uverbs0";
    struct stat plain, other;
    assert_int_equal(stat(node, &plain), 0);
    assert_int_equal(plain.st_mode, S_IFCHR | 0666);
    assert_int_equal(plain.st_rdev, makedev(231, 192));
    assert_int_equal(lstat(node, &other), 0);
    assert_memory_equal(&plain, &other, sizeof(plain));
    assert_int_equal(fstatat(AT_FDCWD, node, &other, AT_SYMLINK_NOFOLLOW), 0);
    assert_memory_equal(&plain, &other, sizeof(plain));
    int (*older)(int, const char *, struct stat *) = dlsym(RTLD_DEFAULT, "__xstat64");
    assert_int_equal(older(1, node, &other), 0);
    assert_memory_equal(&plain, &other, sizeof(plain));
    struct statx extended;
    assert_int_equal(statx(AT_FDCWD, node, 0, STATX_BASIC_STATS, &extended), 0);
    assert_int_equal(extended.stx_ino, plain.st_ino);
    assert_int_equal(extended.stx_rdev_minor, 192);
}

static void an_open_file_is_the_one_that_its_path_names(void **state)
{
    (void)state;
    static const char *const paths[] = {STATE, DEVICE};
    for (size_t i = 0; i < ARRAY_SIZE(paths); i++) {
        struct stat named, opened;
        int fd = open(paths[i], O_RDONLY | (i ? O_CLOEXEC : 0));
        assert_int_equal(stat(paths[i], &named), 0);
        assert_int_equal(fstat(fd, &opened), 0);
        assert_memory_equal(&named, &opened, sizeof(named));
        assert_int_equal(fcntl(fd, F_GETFD), i ? FD_CLOEXEC : 0);
        close(fd);
    }
}

static void relative_paths_lead_in_and_out(void **state)
{
    (void)state;
    int root = open("/", O_RDONLY), ports = open(DEVICE "/ports", O_RDONLY | O_DIRECTORY);
    int copy = fcntl(ports, F_DUPFD_CLOEXEC, 0);
    close(ports);
    assert_holds(openat(root, "." STATE, O_RDONLY), ACTIVE);
    assert_holds(openat(copy, "1/state", O_RDONLY), ACTIVE);
    assert_holds(openat(copy, ".././ports//1/state", O_RDONLY), ACTIVE);
    struct stat outside, null;
    assert_int_equal(fstatat(copy, "../../../../../../../dev/null", &outside, 0), 0);
    assert_int_equal(stat("/dev/null", &null), 0);
    assert_int_equal(outside.st_ino, null.st_ino);
    close(copy);
    close(root);
}

static void errors_are_the_kernels(void **state)
{
    (void)state;
    char target[16];
    assert_fails(open(CLASS "/mlx5_0", O_RDONLY), ENOENT);
    assert_fails(open(DEVICE "/ports/2/../1/state", O_RDONLY), ENOENT);
    assert_fails(open(DEVICE "/ports/01/state", O_RDONLY), ENOENT);
    assert_fails(open(STATE "/", O_RDONLY), ENOTDIR);
    assert_fails(open(STATE "/x", O_RDONLY), ENOTDIR);
    assert_fails(open(STATE, O_RDONLY | O_DIRECTORY), ENOTDIR);
    assert_fails(open(STATE, O_WRONLY), EACCES);
    assert_fails(open(DEVICE, O_RDWR), EISDIR);
    assert_fails(open(DEVICE "/new", O_WRONLY | O_CREAT, 0600), EACCES);
    assert_fails(access(STATE, W_OK), EACCES);
    assert_fails(readlink(STATE, target, sizeof(target)), EINVAL);
    assert_fails(getxattr(STATE, "user.x", NULL, 0), ENODATA);
    assert_int_equal(access("/dev/infiniband/uverbs0", R_OK | W_OK), 0);
}

static void an_overlong_path_is_refused(void **state)
{
    (void)state;
    char path[2 * PATH_MAX];
    snprintf(path, sizeof(path), DEVICE "/%0*d", PATH_MAX, 0);
    assert_int_equal(open(path, O_RDONLY), -1);
    int device = open(DEVICE, O_RDONLY);
    assert_fails(openat(device, path + sizeof(DEVICE), O_RDONLY), ENAMETOOLONG);
    close(device);
}

static void realpath_gives_the_plain_name(void **state)
{
    (void)state;
    char resolved[PATH_MAX];
    assert_string_equal(realpath(DEVICE "/ports/..//device/.", resolved), CARD);
    char *allocated = realpath(CLASS "/../../..", NULL);
    assert_string_equal(allocated, "/");
    free(allocated);
}

static void a_link_is_followed_unless_the_call_says_not_to(void **state)
{
    (void)state;
    static const char expected[] = "../../devices/pci5348:00/5348:00:01.0/infiniband/softhca0";
    char target[PATH_MAX] = "";
    assert_int_equal(readlink(DEVICE, target, 5), 5);
    assert_string_equal(target, "../..");
    assert_int_equal(readlinkat(AT_FDCWD, DEVICE, target, sizeof(target)), strlen(expected));
    assert_string_equal(target, expected);
    struct stat link, directory;
    assert_int_equal(lstat(DEVICE, &link), 0);
    assert_int_equal(lstat(DEVICE "/", &directory), 0);
    assert_true(S_ISLNK(link.st_mode) && S_ISDIR(directory.st_mode));
    assert_fails(open(DEVICE, O_RDONLY | O_NOFOLLOW), ELOOP);
    assert_holds(open(DEVICE "/../../vendor", O_RDONLY), "0x5348\n");
}

static void a_directory_of_ours_can_be_the_working_directory(void **state)
{
    (void)state;
    char path[PATH_MAX];
    int start = open(".", O_RDONLY), ports = open(DEVICE "/ports", O_RDONLY);
    assert_fails(chdir(STATE), ENOTDIR);
    assert_int_equal(fchdir(ports) || chdir("1"), 0);
    assert_string_equal(getcwd(path, sizeof(path)), CARD "/infiniband/softhca0/ports/1");
    assert_null(getcwd(path, 8));
    assert_holds(open("state", O_RDONLY), ACTIVE);
    assert_fails(open("new", O_WRONLY | O_CREAT, 0600), EACCES);
    assert_int_equal(mkdir("new", 0700), -1);
    assert_int_equal(chdir("../../../../../.."), 0);
    assert_string_equal(getcwd(path, sizeof(path)), "/sys/devices");
    assert_fails(open("state", O_RDONLY), ENOENT);
    assert_int_equal(fchdir(start), 0);
    close(ports);
    close(start);
}

static int count_entries(DIR *stream, const char *name)
{
    int count = 0;
    for (const struct dirent *entry; (entry = readdir(stream));)
        count += strcmp(entry->d_name, name) == 0;
    return count;
}

static void the_hosts_directories_list_ours_once(void **state)
{
    (void)state;
    DIR *classes = opendir("/sys/class"), *nodes = fdopendir(open("/dev", O_RDONLY));
    assert_int_equal(count_entries(classes, "infiniband_verbs"), 1);
    rewinddir(classes);
    assert_int_equal(count_entries(classes, "infiniband"), 1);
    rewinddir(classes);
    assert_int_equal(count_entries(classes, "net"), 1);
    assert_int_equal(count_entries(nodes, "infiniband"), 1);
    closedir(classes);
    closedir(nodes);
    glob_t found;
    assert_int_equal(glob("/sys/class/infini*d", 0, NULL, &found), 0);
    assert_string_equal(found.gl_pathv[0], CLASS);
    globfree(&found);
}

static void a_directory_lists_again_after_a_rewind(void **state)
{
    (void)state;
    static const char *const names[] = {".", "..", "softhca0"};
    DIR *stream = opendir(CLASS);
    assert_non_null(stream);
    for (int pass = 0; pass < 2; pass++, rewinddir(stream)) {
        for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
            const struct dirent *entry = readdir(stream);
            assert_string_equal(entry->d_name, names[i]);
            assert_int_equal(entry->d_type, i < 2 ? DT_DIR : DT_LNK);
        }
        errno = 0;
        assert_null(readdir(stream));
        assert_int_equal(errno, 0);
    }
    closedir(stream);
}

static int starts_with_node(const struct dirent *entry)
{
    return strncmp(entry->d_name, "node_", 5) == 0;
}

static int backwards(const struct dirent **first, const struct dirent **second)
{
    return alphasort(second, first);
}

static void scandir_filters_and_sorts(void **state)
{
    (void)state;
    static const char *const names[] = {"node_type", "node_guid", "node_desc"};
    struct dirent **list;
    assert_int_equal(scandir(DEVICE, &list, starts_with_node, backwards), ARRAY_SIZE(names));
    for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
        assert_string_equal(list[i]->d_name, names[i]);
        free(list[i]);
    }
    free(list);
}

static void glob_expands_in_the_tree(void **state)
{
    (void)state;
    glob_t found;
    assert_int_equal(glob(CLASS "/*/ports/*/st?te", 0, NULL, &found), 0);
    assert_int_equal(found.gl_pathc, 1);
    assert_string_equal(found.gl_pathv[0], STATE);
    globfree(&found);
}

static void a_lookalike_of_the_hosts_is_left_alone(void **state)
{
    (void)state;
    char folder[] = "/tmp/infiniband-XXXXXX", file[64];
    assert_non_null(mkdtemp(folder));
    snprintf(file, sizeof(file), "%s/rdma_cm", folder);
    errno = EDOM;
    int fd = open(file, O_CREAT | O_WRONLY, 0400), error = errno;
    struct stat status;
    int result = fstat(fd, &status);
    close(fd);
    assert_int_equal(unlink(file) || rmdir(folder), 0);
    assert_int_equal(result, 0);
    assert_int_equal(status.st_mode, S_IFREG | 0400);
    assert_int_equal(error, EDOM);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_form_of_open_reads_an_attribute),
        cmocka_unit_test(every_form_of_stat_agrees),
        cmocka_unit_test(an_open_file_is_the_one_that_its_path_names),
        cmocka_unit_test(relative_paths_lead_in_and_out),
        cmocka_unit_test(errors_are_the_kernels),
        cmocka_unit_test(an_overlong_path_is_refused),
        cmocka_unit_test(realpath_gives_the_plain_name),
        cmocka_unit_test(a_link_is_followed_unless_the_call_says_not_to),
        cmocka_unit_test(a_directory_of_ours_can_be_the_working_directory),
        cmocka_unit_test(the_hosts_directories_list_ours_once),
        cmocka_unit_test(a_directory_lists_again_after_a_rewind),
        cmocka_unit_test(scandir_filters_and_sorts),
        cmocka_unit_test(glob_expands_in_the_tree),
        cmocka_unit_test(a_lookalike_of_the_hosts_is_left_alone),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
