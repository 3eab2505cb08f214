#include "transport/roce/steering.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "os/fd.h"
#include "os/system.h"
#include "transport/roce/steering_program.h"
#include "transport/roce/udp.h"
#include "wire/bytes.h"

/* The lock on this byte of the table lets newcomers bind and count one at a time. They wait for it
 * only so long, since the test sets a wrong count right. */
#define ENTRANCE      0
#define ENTRANCE_WAIT (100 * MILLISECOND)

/* A test is the opcode, a mark, the position in two bytes, and the token. */
#define TEST_SIZE   12
#define TEST_MARK   0x5a
#define TEST_ROUNDS 4
#define FIRST_WAIT  (2 * MILLISECOND)
/* Sockets outlast their locks for a moment, so a few more may exist than are counted. */
#define UNCOUNTED 16

/* Every node can have one socket. Further ones are had only while the group is smaller than this.
 */
#define CROWDED (MOST_STEERED - NODE_LAST)

/* The living members that have a position. */
struct census {
    uint32_t members;
    bool taken[MOST_STEERED + 1]; /* By position. */
};

static bool lock_byte(const struct steering *steering, uint32_t byte, short type)
{
    struct flock lock = {.l_type = type, .l_whence = SEEK_SET, .l_start = byte, .l_len = 1};
    return fcntl(steering->sharing->fds[SHARED_TABLE], F_SETLK, &lock) == 0;
}

/* The position of a lane whose process lives, or 0. Asking on behalf of the open file, which holds
 * no locks, shows this process's own locks too. */
static uint16_t position_of(const struct sharing *sharing, uint32_t lane)
{
    uint16_t position = sharing->table ? atomic_load(&sharing->table->lanes[lane].position) : 0;
    if (position == 0)
        return 0;
    struct flock lock = {.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = lane, .l_len = 1};
    fcntl(sharing->fds[SHARED_TABLE], F_OFD_GETLK, &lock);
    return lock.l_type == F_UNLCK ? 0 : position;
}

bool steering_has_node(const struct sharing *sharing, uint32_t node)
{
    for (uint32_t engine = 0; engine < ENGINE_COUNT; engine++)
        if (position_of(sharing, lane_make(node, engine)))
            return true;
    return false;
}

static uint32_t own_position(const struct steering *steering)
{
    return atomic_load(&steering->sharing->table->lanes[steering->lane].position);
}

/* Leaves out the lane `except`. A node's first socket also gets the packets of its lower lanes.
 * `rules` is NULL, or has room for MOST_STEERED. */
static void take_census(const struct sharing *sharing, uint32_t except, struct census *census,
                        struct steering_rule *rules)
{
    memset(census, 0, sizeof(*census));
    uint32_t last_node = 0;
    for (uint32_t lane = lane_make(NODE_FIRST, 0);
         lane < STEERING_LANES && census->members < MOST_STEERED - 1; lane++) {
        uint16_t position = lane == except ? 0 : position_of(sharing, lane);
        if (position == 0)
            continue;
        uint32_t from = lane_node(lane) == last_node ? lane : lane_make(lane_node(lane), 0);
        last_node = lane_node(lane);
        if (rules)
            rules[census->members] = (struct steering_rule){(uint16_t)from, position};
        census->members++;
        census->taken[position <= MOST_STEERED ? position : 0] = true;
    }
}

/* Another member may attach a program at the same time, and the older one must not stay. */
static int attach_program(const struct sharing *sharing)
{
    struct census census;
    struct steering_rule rules[MOST_STEERED];
    int result = 0;
    for (int tries = 0; tries < 16 && result == 0; tries++) {
        unsigned version = atomic_load(&sharing->table->version);
        take_census(sharing, 0, &census, rules);
        result = steering_program_attach(sharing->fds[SHARED_MANAGEMENT], rules, census.members);
        if (atomic_load(&sharing->table->version) == version)
            break;
    }
    return result;
}

static int publish(const struct steering *steering, uint32_t position)
{
    struct steering_table *table = steering->sharing->table;
    atomic_store(&table->lanes[steering->lane].position, (uint16_t)position);
    atomic_fetch_add(&table->version, 1);
    return attach_program(steering->sharing);
}

/* libc's wrapper is a cancellation point, and the caller holds a lock. */
static void send_test(const struct steering *steering, uint32_t position)
{
    const struct hca *hca = steering->hca;
    const struct host_address *own = &hca->host.addresses[0];
    struct in6_addr loopback = address_map((struct in_addr){htonl(INADDR_LOOPBACK)});
    union socket_address address;
    socklen_t size = address_make(&address, hca->settings.netdev[0] ? &own->ip : &loopback,
                                  hca->settings.udp_port, own->interface.index);
    uint8_t bytes[TEST_SIZE] = {OPCODE_POSITION_TEST, TEST_MARK};
    put_be16(bytes + 2, (uint16_t)position);
    put_be64(bytes + 4, steering->test);
    syscall(SYS_sendto, steering->socket, bytes, sizeof(bytes), MSG_DONTWAIT, &address, size);
}

static void end_test(struct steering *steering)
{
    steering->test = 0;
    timer_stop(&steering->engine->timers, &steering->next_round);
    atomic_store(&steering->sharing->table->lanes[steering->lane].doubted, false);
}

/* The first round tries the likely positions, and later ones all. A position past the last sends
 * the datagram to any socket at all, so they go in rising order and the first to arrive counts. */
static void run_round(struct steering *steering, const struct census *others)
{
    bool all = steering->rounds > 0;
    uint32_t last = others->members + 1 + (all ? UNCOUNTED : 0);
    for (uint32_t position = 1; position <= last; position++)
        if (all || !others->taken[position] || position == own_position(steering))
            send_test(steering, position);
    timer_start(&steering->engine->timers, &steering->next_round,
                hca_now(steering->hca) + (FIRST_WAIT << 2 * steering->rounds++));
}

/* Where the loopback interface is down or filtered, the guess has to stand. */
static void round_unanswered(struct timer *timer, uint64_t now)
{
    (void)now;
    struct steering *steering = container_of(timer, struct steering, next_round);
    struct census census;
    take_census(steering->sharing, steering->lane, &census, NULL);
    if (steering->rounds < TEST_ROUNDS)
        run_round(steering, &census);
    else
        end_test(steering);
}

bool steering_take_test(struct steering *steering, const uint8_t *bytes, uint32_t length)
{
    if (length != TEST_SIZE || bytes[0] != OPCODE_POSITION_TEST || bytes[1] != TEST_MARK)
        return false;
    if (!steering || !steering->test || get_be64(bytes + 4) != steering->test)
        return true;
    if (get_be16(bytes + 2) != own_position(steering)) {
        steering->margin = 0;
        publish(steering, get_be16(bytes + 2));
    }
    end_test(steering);
    return true;
}

static int find_position(struct steering *steering)
{
    struct census census;
    take_census(steering->sharing, steering->lane, &census, NULL);
    uint32_t position = own_position(steering), last = census.members + 1;
    if (position == 0 || position > last) {
        for (position = last; position > 1 && census.taken[position];)
            position--;
        int error = publish(steering, position);
        if (error)
            return error;
    }
    steering->margin = last - position;
    steering->test = system_random() | 1;
    steering->rounds = 0;
    run_round(steering, &census);
    return 0;
}

static void sockets_closed(struct watch *watch, uint32_t events)
{
    (void)events;
    struct steering *steering = container_of(watch, struct steering, closings);
    uint32_t count = udp_count_closings(watch->fd);
    if (count > steering->margin || (count > 0 && steering->test))
        find_position(steering);
    else
        steering->margin -= count;
}

static void bell_rang(struct watch *watch, uint32_t events)
{
    (void)events;
    struct steering *steering = container_of(watch, struct steering, bell);
    if (!steering->test && atomic_load(&steering->sharing->table->lanes[steering->lane].doubted))
        find_position(steering);
}

/* The doubt stays until the owner has looked, so a lane that is stopped costs this once. */
void steering_note_stray(const struct sharing *sharing, uint32_t lane)
{
    if (!position_of(sharing, lane) || atomic_exchange(&sharing->table->lanes[lane].doubted, true))
        return;
    attach_program(sharing);
    eventfd_write(sharing->fds[SHARED_BELL], 1);
}

/* Without the kernel's announcements, strays alone show that a socket has moved. */
static int watch_for_moves(struct steering *steering)
{
    struct loop *loop = &steering->engine->loop;
    int closings = udp_watch_closings(steering->hca->settings.udp_port);
    if (is_shortage(closings))
        return closings;
    steering->closings = (struct watch){.fd = closings, .ready = sockets_closed};
    steering->bell = (struct watch){.fd = steering->sharing->fds[SHARED_BELL], .ready = bell_rang};
    int error = closings < 0 ? 0 : loop_watch(loop, &steering->closings, EPOLLIN);
    return error ? error : loop_watch(loop, &steering->bell, EPOLLIN | EPOLLET);
}

static int enter(struct steering *steering)
{
    atomic_store(&steering->sharing->table->lanes[steering->lane].position, 0);
    if (!lock_byte(steering, steering->lane, F_WRLCK)) {
        int error = refuse_errno("locking the table of the UDP port");
        return error == -ENOLCK ? -ENOMEM : error;
    }
    steering->socket = udp_listen(&steering->hca->settings, &in6addr_any, true);
    if (steering->socket < 0)
        return steering->socket;
    udp_prepare_to_read(steering->socket);
    return find_position(steering);
}

static bool is_crowded(const struct sharing *sharing)
{
    struct census census;
    take_census(sharing, 0, &census, NULL);
    return census.members >= CROWDED;
}

int steering_open(struct steering *steering, const struct ib_transport *ib,
                  const struct sharing *sharing)
{
    if (steering_has_node(sharing, ib->hca->node) && is_crowded(sharing))
        return -EUSERS;
    *steering = (struct steering){
        .hca = ib->hca,
        .engine = ib->engine,
        .sharing = sharing,
        .socket = -1,
        .lane = lane_make(ib->hca->node, ib->engine->index),
        .closings.fd = -1,
        .bell.fd = -1,
        .next_round.fire = round_unanswered,
    };
    int error = watch_for_moves(steering);
    if (!error) {
        uint64_t deadline = system_now() + ENTRANCE_WAIT;
        while (!lock_byte(steering, ENTRANCE, F_WRLCK) && system_now() < deadline)
            poll(NULL, 0, 1);
        error = enter(steering);
        lock_byte(steering, ENTRANCE, F_UNLCK);
    }
    if (!error)
        return steering->socket;
    steering_close(steering);
    fd_close(steering->socket);
    return error;
}

void steering_close(struct steering *steering)
{
    if (!steering->sharing)
        return;
    end_test(steering);
    lock_byte(steering, steering->lane, F_UNLCK);
    loop_unwatch(&steering->engine->loop, &steering->bell);
    loop_unwatch(&steering->engine->loop, &steering->closings);
    fd_close(steering->closings.fd);
    steering->sharing = NULL;
}
