#include "diagnostics/capture.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "base/cause.h"
#include "diagnostics/explain.h"
#include "os/crc.h"
#include "os/fd.h"
#include "os/output.h"

/* The blocks of pcapng, in this machine's byte order. Each ends with its size again. */
#define SECTION_BLOCK     0x0a0d0d0a
#define INTERFACE_BLOCK   1
#define PACKET_BLOCK      6
#define BYTE_ORDER_MARK   0x1a2b3c4d
#define OPTION_FLAGS      2
#define OPTION_RESOLUTION 9
#define FLAG_INBOUND      1
#define FLAG_OUTBOUND     2

struct file_header {
    struct {
        uint32_t type, size, byte_order;
        uint16_t major, minor;
        uint32_t length[2], size_again;
    } section;
    struct {
        uint32_t type, size;
        uint16_t medium, reserved;
        uint32_t snap_length;
        uint16_t option, option_size;
        uint8_t decimal_places[4];
        uint32_t end_of_options, size_again;
    } interface;
};

struct frame_header {
    uint32_t type, size, interface, time_high, time_low, captured_length, length;
};

struct frame_trailer {
    uint8_t padding[4];
    uint16_t option, option_size;
    uint32_t flags, end_of_options, size_again;
};

bool capture_on;
enum capture_medium capture_medium;
static int file = -1;
static char file_name[200];

static struct file_header make_file_header(enum capture_medium medium)
{
    struct file_header header = {
        .section = {.type = SECTION_BLOCK,
                    .byte_order = BYTE_ORDER_MARK,
                    .major = 1,
                    .length = {UINT32_MAX, UINT32_MAX}},
        .interface = {.type = INTERFACE_BLOCK,
                      .medium = (uint16_t)medium,
                      .option = OPTION_RESOLUTION,
                      .option_size = 1,
                      .decimal_places = {9}},
    };
    header.section.size = header.section.size_again = sizeof(header.section);
    header.interface.size = header.interface.size_again = sizeof(header.interface);
    return header;
}

/* One write, which the kernel keeps apart from those of other processes. */
static int append(const struct iovec *parts, size_t count, size_t size)
{
    ssize_t written = output_write_once(file, parts, count);
    if (written < 0)
        return (int)written;
    if ((size_t)written == size)
        return 0;
    return ftruncate(file, lseek(file, 0, SEEK_CUR) - written) < 0 ? -errno : -ENOSPC;
}

static int refuse_file(int error)
{
    return refuse(error, "cannot write the capture to %s: %s", file_name, strerrordesc_np(error));
}

/* Returns whether the file is empty, or an error if frames of this medium cannot follow what it
 * has. */
static int examine(int fd, enum capture_medium medium)
{
    struct stat status;
    if (fstat(fd, &status) < 0 || !S_ISREG(status.st_mode))
        return refuse(EINVAL, "cannot write the capture to %s: it is not a regular file",
                      file_name);
    struct file_header wanted = make_file_header(medium), found;
    ssize_t length = pread(fd, &found, sizeof(found), 0);
    if (length < 0)
        return refuse_file(errno);
    if (length > 0 && (length != sizeof(found) || memcmp(&found, &wanted, sizeof(found)) != 0))
        return refuse(EEXIST,
                      "%s holds something other than a softhca capture of this kind of link: "
                      "remove it, or capture to another file",
                      file_name);
    return length == 0;
}

/* Processes that race here each start a section, which is harmless since all sections are alike. */
static int start_file(enum capture_medium medium)
{
    struct file_header header = make_file_header(medium);
    int result = examine(file, medium);
    if (result <= 0)
        return result;
    result = append(&(struct iovec){&header, sizeof(header)}, 1, sizeof(header));
    return result < 0 ? refuse_file(-result) : 0;
}

/* Only for its owner, as it holds the program's data and keys. */
static int open_file(const char *path, int flags)
{
    strncpy(file_name, path, sizeof(file_name) - 1);
    int fd = open(path, O_RDWR | O_APPEND | O_CLOEXEC | O_NOCTTY | O_NONBLOCK | flags, 0600);
    return fd < 0 ? refuse_file(errno) : fd;
}

int capture_check(const char *path, enum capture_medium medium)
{
    int fd = open_file(path, 0);
    if (fd < 0)
        return fd;
    int result = examine(fd, medium);
    close(fd);
    return result < 0 ? result : 0;
}

int capture_open(const char *path, enum capture_medium medium)
{
    capture_close();
    int result = crc_load();
    if (result < 0)
        return result;
    result = open_file(path, O_CREAT);
    if (result < 0)
        return result;
    file = fd_keep(result);
    result = file < 0 ? refuse_file(errno) : start_file(medium);
    if (result < 0)
        capture_close();
    capture_on = result == 0;
    capture_medium = medium;
    return result;
}

void capture_close(void)
{
    fd_close(file);
    file = -1;
    capture_on = false;
}

void capture_frame(enum capture_direction direction, const struct iovec *parts, size_t count)
{
    if (!capture_on)
        return;
    struct iovec block[CAPTURE_MAX_PARTS + 2];
    uint32_t length = 0;
    for (size_t i = 0; i < count; i++) {
        block[1 + i] = parts[i];
        length += (uint32_t)parts[i].iov_len;
    }
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    uint64_t time = (uint64_t)now.tv_sec * SECOND + (uint64_t)now.tv_nsec;

    struct frame_trailer trailer = {
        .option = OPTION_FLAGS,
        .option_size = sizeof(trailer.flags),
        .flags = direction == CAPTURE_SENT ? FLAG_OUTBOUND : FLAG_INBOUND,
    };
    uint32_t unneeded = (uint32_t)sizeof(trailer.padding) - (-length & 3);
    uint32_t size = (uint32_t)(sizeof(struct frame_header) + sizeof(trailer)) + length - unneeded;
    struct frame_header header = {
        PACKET_BLOCK, size, 0, (uint32_t)(time >> 32), (uint32_t)time, length, length,
    };
    trailer.size_again = size;
    block[0] = (struct iovec){&header, sizeof(header)};
    block[1 + count] = (struct iovec){(uint8_t *)&trailer + unneeded, sizeof(trailer) - unneeded};

    int saved_errno = errno;
    int result = append(block, count + 2, size);
    if (result < 0) {
        refuse_file(-result);
        explain("the capture ends here");
        capture_close();
    }
    errno = saved_errno;
}

/* An announcement is a shared lock on the byte of the file that the name hashes to. */
static struct flock lock_for(const void *name, size_t length, short type)
{
    uint64_t hash = (uint64_t)crc32_extend(0, name, length) << 30 ^ crc32c_extend(0, name, length);
    return (struct flock){.l_type = type, .l_start = (off_t)hash, .l_len = 1};
}

static void set_lock(const void *name, size_t length, short type)
{
    if (!capture_on)
        return;
    struct flock lock = lock_for(name, length, type);
    fcntl(file, F_OFD_SETLK, &lock);
}

void capture_announce(const void *name, size_t length)
{
    set_lock(name, length, F_RDLCK);
}

void capture_withdraw(const void *name, size_t length)
{
    set_lock(name, length, F_UNLCK);
}

bool capture_is_announced(const void *name, size_t length)
{
    if (!capture_on)
        return false;
    /* Asked as a traditional lock, so that this process's own announcements show too. */
    struct flock lock = lock_for(name, length, F_WRLCK);
    return fcntl(file, F_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
}
