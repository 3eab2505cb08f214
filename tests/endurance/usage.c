/* What a worker and the host hold, as the kernel sees it. */
#include <dirent.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "endurance.h"

/* Room for the allocator's caches, and for tables that are sized by the busiest moment. */
#define MAPPING_SLACK  4
#define HEAP_SLACK     (256 * KIB)
#define RESIDENT_SLACK (4096 * KIB)

#define SETTLING (400 * MILLISECOND)

#ifdef __SANITIZE_ADDRESS__
#define OWN_ALLOCATOR true /* It keeps what is freed, and reports leaks at exit itself. */
#else
#define OWN_ALLOCATOR false
#endif

static const char *file_of(pid_t pid, const char *name)
{
    static char path[64];

    snprintf(path, sizeof(path), "/proc/%d/%s", pid, name);
    return path;
}

static uint64_t count_lines_with(const char *path, const char *text)
{
    FILE *file = fopen(path, "re");
    char line[512];
    uint64_t count = 0;

    if (!file)
        return 0;
    while (fgets(line, sizeof(line), file))
        count += strstr(line, text) != NULL;
    fclose(file);
    return count;
}

static uint64_t count_descriptors(pid_t pid)
{
    DIR *folder = opendir(file_of(pid, "fd"));
    uint64_t count = 0;

    check(folder);
    for (struct dirent *entry; (entry = readdir(folder));)
        count += entry->d_name[0] != '.';
    closedir(folder);
    return count;
}

static uint64_t resident_bytes(pid_t pid)
{
    FILE *file = fopen(file_of(pid, "statm"), "re");
    char line[128];

    check(file && fgets(line, sizeof(line), file));
    fclose(file);
    return strtoull(strchr(line, ' '), NULL, 10) * (uint64_t)getpagesize();
}

static struct usage usage_now(uint32_t number)
{
    const struct seat *seat = &board->seats[number];

    return (struct usage){
        .descriptors = count_descriptors(seat->pid),
        .shared_mappings = count_lines_with(file_of(seat->pid, "maps"), "memfd:"),
        .mappings = OWN_ALLOCATOR ? 0 : count_lines_with(file_of(seat->pid, "maps"), "\n"),
        .heap = seat->heap,
        .resident = OWN_ALLOCATOR ? 0 : resident_bytes(seat->pid),
    };
}

/* What connections needed is given back a little after the last has gone. */
struct usage usage_of(uint32_t seat)
{
    struct usage last = usage_now(seat);

    for (uint64_t start = now_ns(), since = start; now_ns() - since < SETTLING;) {
        crew_watch(start, "a worker's holdings to settle");
        struct usage now = usage_now(seat);
        if (now.descriptors != last.descriptors || now.shared_mappings != last.shared_mappings)
            since = now_ns();
        last = now;
    }
    return last;
}

void usage_print(const char *label, struct usage usage)
{
    printf("%s: %" PRIu64 " descriptors, %" PRIu64 " mappings, %" PRIu64 " KiB allocated, %" PRIu64
           " KiB resident\n",
           label, usage.descriptors, usage.mappings, usage.heap / KIB, usage.resident / KIB);
}

static bool is_within(struct usage now, struct usage before)
{
    return now.descriptors <= before.descriptors && now.shared_mappings <= before.shared_mappings &&
           now.mappings <= before.mappings + MAPPING_SLACK &&
           now.heap <= before.heap + HEAP_SLACK && now.resident <= before.resident + RESIDENT_SLACK;
}

struct usage usage_expect_flat(uint32_t seat, struct usage before)
{
    struct usage now;

    for (uint64_t start = now_ns(); !is_within(now = usage_now(seat), before);) {
        if (now_ns() - start > PATIENCE) {
            usage_print("before", before);
            usage_print("now", now);
            fail("the worker in seat %u holds more than it did", seat);
        }
        crew_watch(start, "a release");
    }
    return now;
}

/* Not counting the TCP connections that the kernel itself keeps for a while after they close. */
bool host_has_sockets(void)
{
    static const char listening[] = ":0000 0A ";

    return count_lines_with("/proc/net/unix", "@") + count_lines_with("/proc/net/udp", ": ") +
           count_lines_with("/proc/net/udp6", ": ") + count_lines_with("/proc/net/tcp", listening) +
           count_lines_with("/proc/net/tcp6", listening);
}
