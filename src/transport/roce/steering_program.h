/* The BPF program that chooses a socket of the shared UDP port for each datagram. */
#pragma once

#include "base/util.h"

/* The program for so many sockets just fits the 20 KiB that older kernels allow. */
#define MOST_STEERED 800

/* No packet begins with this byte. A datagram that does goes to the position in its bytes 2 and 3.
 */
#define OPCODE_POSITION_TEST 0xff

struct steering_rule {
    uint16_t lane, position;
};

/* Gives the program to the socket's group. The rules are in order of lane, and each holds up to the
 * next one's lane. What lies before the first, such as QP1, goes to position 0. */
int steering_program_attach(int socket, const struct steering_rule *rules, uint32_t count);
