/* A process with a whole adapter, new for each input, and the device files that it has open. It is
 * alone in its fabric, and has a simulated clock and no background thread.
 *
 * A fuzzer that uses this wraps thread_start, system_random and emulated_attach, and what
 * surroundings.h and arena.h name. */
#pragma once

#include "device/device.h"
#include "os/emulated.h"

/* The lower byte of an input's options. */
enum {
    MLX4_VERSION_4,
    MLX4_VERSION_3,
    MLX4_VERSION_2,
    PVRDMA,
    ADAPTER_MASK = 3,
    INFINIBAND = 4, /* Not with PVRDMA. */
    LOW_LIMITS = 8,
    ONLY_LOCAL = 16,
    FOUR_PORTS = 32, /* On two devices. */
    FAULTY = 64,     /* Some connections are rejected or time out. */
    QEDR = 128,      /* In place of the adapter that the lowest bits choose, and on RoCE. */
    MLX5 = 0x4000,   /* In the upper byte. Likewise, unless QEDR is set, and on either link. */
};

struct process_file {
    int fd;                                       /* Non-blocking. */
    const struct emulated_operations *operations; /* NULL once it is closed. */
    void *state;
};

struct process {
    struct hca *hca;
    uint32_t file_count;
    struct process_file files[128]; /* In the order of opening, by the program or by a command. */
};

extern struct process process;

void process_start(uint32_t options);

/* Closes what is open. Then no object, timer or descriptor may be left. */
void process_stop(void);

/* Returns the file's place in `files`, or a negative errno. */
int process_open(const struct emulated_operations *operations, uint32_t unit);
void process_close(struct process_file *file);

/* Reads into a buffer of exactly this size, and copies what it then holds to `copy` if given. */
ssize_t process_read(const struct process_file *file, size_t size, void *copy);

/* Does what the background thread would, without letting time pass. */
void process_serve(void);

/* Lets time pass until timers have fired this often, or there is none. */
void process_wait(uint32_t turns);
