#include "transport/roce/steering_program.h"

#include <errno.h>
#include <linux/filter.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#include "base/cause.h"
#include "core/hca.h"
#include "wire/packet.h"

/* Rules come in runs of this many, and one comparison skips a run. */
#define RUN 32U

/* Leaves the lane of packet_number() in the accumulator. The program sees the UDP payload, and one
 * that is too short to read goes to position 0. */
static const struct sock_filter prologue[] = {
    BPF_STMT(BPF_LD | BPF_B | BPF_ABS, 0),
    BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, OPCODE_POSITION_TEST, 0, 2),
    BPF_STMT(BPF_LD | BPF_H | BPF_ABS, 2),
    BPF_STMT(BPF_RET | BPF_A, 0),
    /* XRC requests, 0xa0 to 0xbf less the responses 0xad to 0xb2, go by their SRQ number. */
    BPF_JUMP(BPF_JMP | BPF_JGT | BPF_K, 0xbf, 9, 0),
    BPF_JUMP(BPF_JMP | BPF_JGE | BPF_K, 0xa0, 0, 8),
    BPF_JUMP(BPF_JMP | BPF_JGE | BPF_K, 0xad, 0, 1),
    BPF_JUMP(BPF_JMP | BPF_JGT | BPF_K, 0xb2, 0, 6),
    BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 12),
    BPF_STMT(BPF_ALU | BPF_AND | BPF_K, QPN_MASK),
    /* As srq_home does. */
    BPF_JUMP(BPF_JMP | BPF_JGE | BPF_K, SHORT_SRQ_LIMIT, 4, 0),
    BPF_STMT(BPF_ALU | BPF_RSH | BPF_K, SHORT_SRQ_SHIFT),
    BPF_STMT(BPF_ALU | BPF_LSH | BPF_K, NODE_SHIFT),
    BPF_STMT(BPF_JMP | BPF_JA, 1),
    BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 4),
    BPF_STMT(BPF_ALU | BPF_AND | BPF_K, QPN_MASK),
    BPF_STMT(BPF_ALU | BPF_RSH | BPF_K, LANE_SHIFT),
};

static struct sock_filter skip_from(uint32_t lane, uint32_t instructions)
{
    return (struct sock_filter)BPF_JUMP(BPF_JMP | BPF_JGE | BPF_K, lane, (uint8_t)instructions, 0);
}

static struct sock_filter choose(uint32_t position)
{
    return (struct sock_filter)BPF_STMT(BPF_RET | BPF_K, position);
}

int steering_program_attach(int socket, const struct steering_rule *rules, uint32_t count)
{
    struct sock_fprog program;
    memset(&program, 0, sizeof(program));
    program.filter = calloc(ARRAY_SIZE(prologue) + 3 * (size_t)count + 1, sizeof(*program.filter));
    if (!program.filter)
        return refuse(ENOMEM, "there is no memory for the UDP port's filter");
    memcpy(program.filter, prologue, sizeof(prologue));
    program.len = ARRAY_SIZE(prologue);
    uint32_t position = 0;
    for (uint32_t i = 0; i < count; i++) {
        if (i % RUN == 0 && i + RUN <= count)
            program.filter[program.len++] = skip_from(rules[i + RUN - 1].lane, 2 * RUN);
        program.filter[program.len++] = skip_from(rules[i].lane, 1);
        program.filter[program.len++] = choose(position);
        position = rules[i].position;
    }
    program.filter[program.len++] = choose(position);
    int result =
        setsockopt(socket, SOL_SOCKET, SO_ATTACH_REUSEPORT_CBPF, &program, sizeof(program));
    if (result < 0)
        result = refuse_errno("attaching a filter to the UDP port");
    free(program.filter);
    return result;
}
