/* Bare UDP between two hosts, as the limit of what RoCE on sockets can reach: no checksum of its
 * own, and no copy but the kernel's. Both ends spin.
 *
 *   udp latency|acknowledged|bandwidth SIZE COUNT OWN_ADDRESS PEER_ADDRESS server|client
 *
 * The client prints microseconds one way, or GB/s in datagrams of SIZE bytes that the
 * kernel cuts and joins (GSO and GRO). `acknowledged` is latency with a second datagram before each
 * reply, as RC has. */
#include <arpa/inet.h>
#include <err.h>
#include <errno.h>
#include <netinet/udp.h>
#include <stdbool.h>
#include <string.h>

#include "timing.h"

#define PORT         18600
#define BURST_MAX    65000
#define SEGMENTS_MAX 64
#define WINDOW       4 /* Bursts. They fit the usual socket buffer. */
#define TIME_LIMIT   30

static char buffer[65536];
static struct sockaddr_in peer;
static int fd, datagrams = 1; /* In each turn. */

static struct sockaddr_in parse_address(const char *text)
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons(PORT)};
    if (inet_pton(AF_INET, text, &address.sin_addr) != 1)
        errx(2, "%s is not an IPv4 address", text);
    return address;
}

static void set(int level, int option, int value)
{
    require(setsockopt(fd, level, option, &value, sizeof(value)) == 0, "setsockopt");
}

static void put(size_t size)
{
    for (int i = 0; i < datagrams; i++)
        require(sendto(fd, buffer, size, 0, (struct sockaddr *)&peer, sizeof(peer)) >= 0, "sendto");
}

static void get(size_t size)
{
    for (size *= (size_t)datagrams; size > 0;) {
        ssize_t length = recv(fd, buffer, size, MSG_DONTWAIT);
        require(length >= 0 || errno == EAGAIN, "recv");
        size -= length < 0 ? 0 : (size_t)length;
    }
}

static void lead(size_t size, size_t answer, long count, long window)
{
    for (long i = 0; i < count + window; i++) {
        if (i >= window)
            get(answer);
        if (i < count)
            put(size);
    }
}

int main(int argc, char **argv)
{
    if (argc != 7)
        errx(2, "usage: udp latency|acknowledged|bandwidth SIZE COUNT OWN_ADDRESS PEER_ADDRESS "
                "server|client");
    bool latency = strcmp(argv[1], "bandwidth") != 0;
    datagrams += strcmp(argv[1], "acknowledged") == 0;
    size_t size = strtoul(argv[2], NULL, 10), answer = latency ? size : 1;
    long count = strtol(argv[3], NULL, 10);
    if (size < 1 || size > BURST_MAX || count < 1)
        errx(2, "SIZE is from 1 to %d, and COUNT is positive", BURST_MAX);
    struct sockaddr_in own = parse_address(argv[4]);
    peer = parse_address(argv[5]);
    alarm(TIME_LIMIT);
    fd = socket(AF_INET, SOCK_DGRAM, 0);
    set(SOL_SOCKET, SO_RCVBUF, 4 << 20);
    if (!latency) {
        set(IPPROTO_UDP, UDP_GRO, 1);
        set(IPPROTO_UDP, UDP_SEGMENT, (int)size);
        size *= BURST_MAX / size < SEGMENTS_MAX ? BURST_MAX / size : SEGMENTS_MAX;
    }
    require(bind(fd, (struct sockaddr *)&own, sizeof(own)) == 0, "bind");

    if (strcmp(argv[6], "server") == 0) {
        for (long i = 0; i < count; i++) {
            get(size);
            put(answer);
        }
        return 0;
    }
    double start = microseconds();
    lead(size, answer, count, latency ? 1 : WINDOW);
    double each = (microseconds() - start) / (double)count;
    printf("%f\n", latency ? each / 2 : (double)size / each / 1e3);
    return 0;
}
