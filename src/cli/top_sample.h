/* The processes of a fabric at one moment, with their rates since the moment before. */
#pragma once

#include <stdio.h>

#include "cli/audience.h"
#include "device/snapshot.h"

struct process {
    uint32_t host; /* 0 outside a cluster. */
    pid_t pid;
    uint32_t node;
    bool stopped;
    struct snapshot *now;          /* NULL if it gave none, and then `silence` says why. */
    const struct snapshot *before; /* The earlier sample's, or NULL. */
    char silence[CAUSE_SIZE];
};

struct sample {
    struct audience audience;
    uint32_t count;
    bool out_of_memory;
    struct process *processes; /* By host and pid, and their QPs by number. */
};

/* Each per second. */
struct rates {
    double sent, received;
};

/* Puts the audience's question, which is one for a snapshot.
 * `earlier` may be NULL, and must outlive the use of the rates. Returns NULL with a cause. */
struct sample *sample_take(const struct audience *audience, const struct sample *earlier);
void sample_free(struct sample *sample);

/* In a snapshot of a sample. Returns NULL if there is none. */
const struct snapshot_qp *snapshot_find_qp(const struct snapshot *snapshot, uint32_t number);

struct rates process_byte_rates(const struct process *process);
struct rates qp_message_rates(const struct process *process, const struct snapshot_qp *qp);

const char *process_link_name(const struct process *process);

/* The address of a QP's peer, or an empty text. */
struct address_text qp_peer_address(const struct snapshot_qp *qp);

/* top_table.c and top_json.c */
void sample_print_table(const struct sample *sample, FILE *stream);
void sample_print_json(const struct sample *sample, FILE *stream);
