#include "trial.h"

#include <limits.h>

#include "os/fd.h"

#define MAX_STEPS 96

struct program subject, peer;
bool recording;

static const struct medium *current;
static struct script script;
static uint64_t system_time;

bool __real_buffer_read(const struct buffer *buffer, void *destination);
bool __wrap_buffer_read(const struct buffer *buffer, void *destination);
uint64_t __wrap_system_now(void);
uint64_t __wrap_system_random(void);

/* Every transport copies what it sends with this. */
bool __wrap_buffer_read(const struct buffer *buffer, void *destination)
{
    areas_check_sent(subject.areas, buffer);
    return __real_buffer_read(buffer, destination);
}

/* It bounds only waits for other processes, and there are none. */
uint64_t __wrap_system_now(void)
{
    return system_time += 2 * SECOND;
}

uint64_t __wrap_system_random(void)
{
    return TRIAL_RANDOM;
}

static void open_medium(const struct medium *medium, struct bytes options)
{
    uint8_t program_options = (uint8_t)bytes_take(&options, 1);
    current = medium;
    system_time = 0;
    medium->open(program_options, (uint8_t)bytes_take(&options, 1));
}

static void take(struct bytes step)
{
    uint32_t kind = bytes_take(&step, 1) % current->step_kinds;
    if (kind == STEP_ACTION)
        program_act(&subject, step);
    else
        current->take(kind, step);
    current->serve();
    program_poll(&subject);
}

static void close_medium(void)
{
    program_stop(&subject);
    current->close();
    areas_check(subject.areas);
    fuzz_require(fd_next_kept(0, INT_MAX) < 0);
}

void trial_run(const struct medium *medium, const uint8_t *data, size_t size)
{
    struct bytes input = {data, size}, step;
    if (!steps_next(&input, &step))
        return;
    open_medium(medium, step);
    for (int count = 0; count < MAX_STEPS && steps_next(&input, &step); count++)
        take(step);
    close_medium();
}

void trial_begin(const struct medium *medium, uint8_t program_options, uint8_t options)
{
    recording = true;
    script.size = 0;
    open_medium(medium, script_add(&script, BYTES(program_options, options), NO_BYTES));
    medium->exchange();
}

void trial_end(void)
{
    current->exchange();
    program_stop(&peer);
    close_medium();
    fuzz_keep(script.data, script.size);
}

void trial_note(struct bytes head, struct bytes body)
{
    script_add(&script, head, body);
}

void trial_step(struct bytes head, struct bytes body)
{
    take(script_add(&script, head, body));
}

static void act(struct program *program, struct bytes action)
{
    if (program == &subject)
        trial_step(BYTES(STEP_ACTION), action);
    else
        program_act(program, action);
}

void trial_receive(struct program *program, enum program_qp qp, enum area_kind area,
                   uint32_t length)
{
    act(program,
        BYTES(ACTION_RECEIVE, (uint8_t)qp, (uint8_t)area, TWO_BYTES(0), TWO_BYTES(length)));
}

void trial_send(struct program *program, enum program_qp qp, enum ibv_wr_opcode opcode,
                uint32_t length, enum area_kind remote_area, uint8_t flags)
{
    act(program, BYTES(ACTION_SEND, (uint8_t)qp, AREA_OPEN, TWO_BYTES(0), TWO_BYTES(length),
                       (uint8_t)opcode, flags, (uint8_t)remote_area));
}

/* Two requests from one program to the other: a short one, and one of several packets. */
static void request(struct program *from, enum program_qp qp, enum ibv_wr_opcode opcode,
                    enum area_kind area)
{
    struct program *to = from == &subject ? &peer : &subject;
    enum program_qp receiver = program_peer_of(qp);
    uint8_t operation = opcode_facts[opcode].operation;
    bool is_word = operation_is_atomic(operation) || operation == OPERATION_ATOMIC_WRITE;
    if (area == AREA_WINDOWED)
        trial_send(to, qp, IBV_WR_BIND_MW, 0, area, 0);
    for (uint32_t i = 0; i < 2; i++) {
        trial_receive(to, receiver, area < AREAS_POSTED ? area : AREA_INBOX, 600);
        trial_send(from, qp, opcode, i == 0 || is_word ? 8 : 520, area,
                   i ? IBV_SEND_SOLICITED | SEND_MULTICAST : 0);
    }
    current->exchange();
    program_poll(from);
    /* Seeds that were all refused would leave most of the way for the mutations to find. */
    if (area == AREA_OPEN && opcode != IBV_WR_SEND_WITH_INV)
        fuzz_require(from->successes == 2);
}

void trial_seed_operations(const struct medium *medium, enum program_qp qp, uint8_t options)
{
    uint8_t program_options = qp == QP_XRC_SEND ? WITH_XRC : qp == QP_DC_INITIATOR ? WITH_DC : 0;
    trial_begin(medium, program_options, options);
    uint32_t opcodes = subject.qps[qp]->opcodes;
    trial_end();
    for (enum ibv_wr_opcode opcode = 0; opcode < OPCODE_COUNT; opcode++) {
        if (!(opcodes >> opcode & 1) || opcode_facts[opcode].operation == OPERATION_COUNT)
            continue;
        for (enum area_kind area = 0; area < AREAS; area++) {
            bool telling = area == AREA_OPEN || area == AREA_PRIVATE || area == AREA_WINDOWED;
            for (int outward = 0; outward <= telling && (telling || qp == QP_RC); outward++) {
                trial_begin(medium, program_options, options);
                request(outward ? &subject : &peer, qp, opcode, area);
                trial_end();
            }
        }
    }
}
