/* An iWARP connection's bytes, in either role: the MPA handshake, FPDUs, DDP and RDMAP.
 *
 * Targets: src/wire/mpa.c src/wire/fpdu.c src/wire/rdmap.c src/wire/terminate.c
 * Targets: src/protocol/iwarp/handshake.c src/protocol/iwarp/receiver.c src/protocol/iwarp/s*.c
 * Targets: src/protocol/iwarp/completion.c
 * Wraps: buffer_read system_now system_random send recv stream_destroy
 * Wraps: tcp_bind tcp_listen tcp_connect tcp_accept tcp_addresses tcp_mss
 * Short pass: 5000 runs */
#include <errno.h>
#include <stdlib.h>

#include "iwarp/party.h"
#include "iwarp/sockets.h"
#include "protocol/iwarp/stream.h"
#include "support/fence.h"
#include "support/stations.h"
#include "transport/iwarp/iwarp.h"
#include "wire/bytes.h"

#define OPEN_SIZE  (64 * 1024)
#define MSN_OFFSET 10 /* In an untagged segment. */
/* Output that fills the pipe leaves over several turns. */
#define MAX_TURNS 16

/* The first two start with a byte that says how many of the last bytes arrive only later. */
enum step {
    STEP_BYTES = STEP_ACTION + 1, /* Bytes as they are. */
    STEP_SEGMENT, /* Two bytes for the zeros to add to it, then a segment to make an FPDU of. */
    STEP_CALL,    /* An enum party_call. */
    STEP_WAIT,
    STEP_ROOM, /* Two bytes: one more than the bytes that TCP will take, or 0 for any number. */
    STEP_END,  /* An index into `endings`. */
    STEPS,
};

enum option {
    OPTION_ACTIVE = 1 << 0,
    OPTION_SRQ = 1 << 1,
    OPTION_UNDECIDED = 1 << 2, /* A request is not accepted at once. */
    OPTION_BACKLOG_FULL = 1 << 3,
};

/* What is due next in the subject's output. */
enum output {
    OUTPUT_FRAME,
    OUTPUT_FPDU,
    OUTPUT_MARKED, /* Nothing here reads markers. */
    OUTPUT_NOTHING,
};

static const int endings[] = {0, ECONNRESET, ETIMEDOUT, ECONNREFUSED};

static struct iwarp_transport transports[2];
static struct party parties[2];
static uint8_t chosen; /* enum option */
static enum output due;
static uint32_t dials_seen;
static bool frame_recorded;
static uint32_t excess; /* While recording: bytes to add to each segment. */

void __real_stream_destroy(struct stream *stream);
void __wrap_stream_destroy(struct stream *stream);

void __wrap_stream_destroy(struct stream *stream)
{
    fence_lift();
    __real_stream_destroy(stream);
}

static struct transport *transport_for(struct hca *hca, enum ibv_qp_type type)
{
    (void)type;
    return &transports[hca == &PEER_STATION->hca].transport;
}

static void open_connection(uint8_t program_options, uint8_t options)
{
    static struct hca_ops ops = {.transport_for = transport_for};
    stations_open();
    ops.start = SUBJECT_STATION->hca.ops->start;
    for (size_t i = 0; i < 2; i++) {
        struct hca *hca = &network.stations[i].hca;
        hca->ops = &ops;
        hca->settings.link = LINK_IWARP;
        iwarp_transport_init(&transports[i], hca);
    }
    sockets_reset(program_options & WITH_LARGE_MTU ? UINT16_MAX : 256);
    chosen = options;
    due = OUTPUT_FRAME;
    dials_seen = 0;
    frame_recorded = false;
    stations_start_programs(program_options, OPEN_SIZE);
    for (size_t i = 0; i <= recording; i++) {
        parties[i] = (struct party){
            .qp = (i ? &peer : &subject)->qps[options & OPTION_SRQ ? QP_RC_ON_SRQ : QP_RC],
            .depth = program_options & WITH_NO_REMOTE_ACCESS ? 0
                     : program_options & WITH_ONE_READ       ? 1
                                                             : 4,
            .backlog_full = options & OPTION_BACKLOG_FULL};
        party_start(&parties[i], i != (options & OPTION_ACTIVE));
    }
    loop_dispatch(&hca_control(&SUBJECT_STATION->hca)->loop);
}

static void close_connection(void)
{
    for (size_t i = 0; i <= recording; i++) {
        party_stop(&parties[i]);
        tcp_ends[i].in.size = tcp_ends[i].withheld = 0;
        tcp_ends[i].ending = ECONNRESET;
        loop_dispatch(&hca_control(&network.stations[i].hca)->loop);
        fuzz_require(list_is_empty(&transports[i].connections));
    }
    stations_close_programs();
    stations_close();
}

/* Adds the number that the subject awaits to that of an untagged segment, or with a `sign` of -1
 * takes it off. */
static void shift_msn(uint8_t *bytes, uint32_t length, int sign)
{
    const struct stream *stream = parties[0].qp->transport_state;
    struct rdmap_segment segment;
    enum terminate_reason reason;
    if (rdmap_read(&segment, bytes, length, &reason) && !rdmap_is_tagged(segment.opcode) && stream)
        put_be32(bytes + MSN_OFFSET,
                 segment.msn + sign * stream->receiver.msn[rdmap_queue(segment.opcode)]);
}

static void add_fpdu(struct pipe *pipe, struct bytes step)
{
    static uint8_t fpdu[FPDU_MAX_SIZE];
    uint32_t zeros = bytes_take(&step, 2);
    uint32_t length = min_u32((uint32_t)step.size + zeros, UINT16_MAX);
    /* In a block of its own, where no CRC follows to hide a read past its end. */
    uint8_t *segment = calloc(1, length);
    fuzz_require(segment);
    memcpy(segment, step.data, step.size);
    shift_msn(segment, length, 1);
    memcpy(fpdu + FPDU_LENGTH_SIZE, segment, length);
    free(segment);
    pipe_add(pipe,
             (struct bytes){fpdu, fpdu_seal(&(struct fpdu_writer){.crc = true}, fpdu, length)});
}

static void take_bytes(uint32_t kind, struct bytes step)
{
    struct tcp_end *end = &tcp_ends[0];
    if (end->ending != STILL_OPEN || end->in.size > FPDU_MAX_SIZE)
        return;
    uint32_t withheld = bytes_take(&step, 1);
    if (kind == STEP_BYTES)
        pipe_add(&end->in, step);
    else
        add_fpdu(&end->in, step);
    end->withheld = min_u64(withheld, end->in.size);
}

static void take(uint32_t kind, struct bytes step)
{
    if (kind == STEP_CALL)
        party_call(&parties[0], bytes_take(&step, 1) % CALLS);
    else if (kind == STEP_WAIT)
        stations_wait();
    else if (kind == STEP_ROOM)
        tcp_ends[0].room = (size_t)bytes_take(&step, 2) - 1;
    else if (kind == STEP_END)
        tcp_ends[0].ending = endings[bytes_take(&step, 1) % ARRAY_SIZE(endings)];
    else
        take_bytes(kind, step);
}

/* Whatever the subject has been sent, all that it sends is something that its peer can read.
 * Returns the size of the next whole piece, or 0. */
static size_t check_output(const uint8_t *bytes, size_t size)
{
    fuzz_require(due != OUTPUT_NOTHING);
    if (due == OUTPUT_FRAME) {
        struct mpa_frame frame;
        int taken = mpa_frame_read(&frame, dials_seen ? MPA_REQUEST : MPA_REPLY, bytes, size);
        fuzz_require(taken >= 0);
        if (taken > 0)
            due = frame.reject ? OUTPUT_NOTHING : OUTPUT_FPDU;
        return (size_t)taken;
    }
    if (size >= FPDU_MARKER_SIZE && get_be32(bytes) == 0)
        due = OUTPUT_MARKED;
    if (due == OUTPUT_MARKED)
        return size;
    uint32_t length;
    struct rdmap_segment segment;
    enum terminate_reason reason;
    int taken = fpdu_open(bytes, size, true, &length);
    fuzz_require(taken >= 0);
    if (taken > 0) {
        fuzz_require(rdmap_read(&segment, bytes + FPDU_LENGTH_SIZE, length, &reason));
        due = segment.opcode == RDMAP_TERMINATE ? OUTPUT_NOTHING : OUTPUT_FPDU;
    }
    return (size_t)taken;
}

/* Returns whether there was any. */
static bool carry_output(void)
{
    struct pipe *out = &tcp_ends[0].out;
    if (dials_seen != tcp_ends[0].dials)
        due = OUTPUT_FRAME;
    dials_seen = tcp_ends[0].dials;
    size_t done = 0;
    for (size_t size = 1; size > 0 && done < out->size; done += size)
        size = check_output(out->data + done, out->size - done);
    fuzz_observe(out->data, done);
    if (recording)
        pipe_add(&tcp_ends[1].in, (struct bytes){out->data, done});
    pipe_drop(out, done);
    return done > 0;
}

static void serve_station(size_t i)
{
    loop_dispatch(&hca_control(&network.stations[i].hca)->loop);
    if (parties[i].requested && !parties[i].answered && !(chosen & OPTION_UNDECIDED))
        party_call(&parties[i], CALL_ACCEPT);
}

static void serve(void)
{
    serve_station(0);
    for (int turn = 0; turn < MAX_TURNS && carry_output(); turn++)
        serve_station(0);
}

static size_t record_piece(uint8_t *bytes, size_t size)
{
    if (!frame_recorded) {
        struct mpa_frame frame;
        int taken = mpa_frame_read(&frame, dials_seen ? MPA_REPLY : MPA_REQUEST, bytes, size);
        fuzz_require(taken > 0);
        frame_recorded = true;
        trial_step(BYTES(STEP_BYTES, 0), (struct bytes){bytes, (size_t)taken});
        return (size_t)taken;
    }
    uint32_t length;
    int taken = fpdu_open(bytes, size, true, &length);
    fuzz_require(taken > 0);
    shift_msn(bytes + FPDU_LENGTH_SIZE, length, -1);
    trial_step(BYTES(STEP_SEGMENT, 0, TWO_BYTES(excess)),
               (struct bytes){bytes + FPDU_LENGTH_SIZE, length});
    return (size_t)taken;
}

static void exchange(void)
{
    struct pipe *out = &tcp_ends[1].out;
    for (int round = 0; round < 8; round++) {
        serve();
        serve_station(1);
        while (out->size > 0)
            pipe_drop(out, record_piece(out->data, out->size));
    }
}

static const struct medium medium = {STEPS, open_connection, take,
                                     serve, exchange,        close_connection};

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    trial_run(&medium, data, size);
    return 0;
}

/* Work each way, which TCP takes in parts, and then one of the ways to end. */
static void seed_ending(uint8_t program_options, uint8_t options, struct bytes last_step)
{
    trial_begin(&medium, program_options, options);
    trial_step(BYTES(STEP_ROOM, TWO_BYTES(100)), NO_BYTES);
    trial_receive(&subject, QP_RC, AREA_INBOX, 600);
    trial_send(&subject, QP_RC, IBV_WR_RDMA_WRITE, 600, AREA_OPEN, 0);
    trial_send(&subject, QP_RC, IBV_WR_RDMA_READ, 300, AREA_OPEN, 0);
    trial_send(&peer, QP_RC, IBV_WR_RDMA_READ, 300, AREA_FLEETING, 0);
    exchange();
    trial_step(last_step, NO_BYTES);
    trial_step(BYTES(STEP_ROOM, TWO_BYTES(0)), NO_BYTES);
    exchange();
    trial_step(BYTES(STEP_WAIT), NO_BYTES);
    trial_end();
}

/* WRITEs that never end with what has arrived, until the input has to be moved down. */
static void seed_long_stream(void)
{
    uint8_t header[DDP_TAGGED_HEADER_SIZE];
    trial_begin(&medium, 0, 0);
    rdmap_write(header, &(struct rdmap_segment){.opcode = RDMAP_WRITE,
                                                .stag = subject.areas[AREA_OPEN].key,
                                                .offset = area_address(AREA_OPEN)});
    for (int i = 0; i < 4; i++)
        trial_step(BYTES(STEP_SEGMENT, 1, TWO_BYTES(UINT16_MAX)),
                   (struct bytes){header, sizeof(header)});
    trial_end();
}

/* A message of several segments, each longer than it should be. */
static void seed_excess(struct program *from, enum ibv_wr_opcode opcode, uint32_t bytes)
{
    trial_begin(&medium, 0, 0);
    trial_receive(&subject, QP_RC, AREA_INBOX, 300);
    trial_send(from, QP_RC, opcode, 300, AREA_OPEN, 0);
    excess = bytes;
    trial_end();
    excess = 0;
}

void fuzz_seed(void)
{
    for (uint32_t bytes = 1; bytes < 200; bytes += 100) {
        seed_excess(&peer, IBV_WR_SEND, bytes);
        seed_excess(&peer, IBV_WR_RDMA_WRITE, bytes);
        seed_excess(&subject, IBV_WR_RDMA_READ, bytes);
    }
    trial_seed_operations(&medium, QP_RC, 0);
    trial_seed_operations(&medium, QP_RC_ON_SRQ, OPTION_SRQ | OPTION_ACTIVE);
    for (uint8_t options = 0; options < (uint8_t)OPTION_BACKLOG_FULL; options++) {
        if (options & OPTION_SRQ)
            continue;
        for (enum party_call call = 0; call < CALLS; call++)
            seed_ending(0, options, BYTES(STEP_CALL, (uint8_t)call));
        for (size_t i = 0; i < ARRAY_SIZE(endings); i++)
            seed_ending(WITH_ONE_READ, options, BYTES(STEP_END, (uint8_t)i));
        seed_ending(0, options, BYTES(STEP_ACTION, ACTION_DEREGISTER, QP_RC));
        seed_ending(WITH_NO_REMOTE_ACCESS, options, BYTES(STEP_WAIT));
    }
    seed_ending(0, OPTION_BACKLOG_FULL, BYTES(STEP_WAIT));
    seed_long_stream();
}
