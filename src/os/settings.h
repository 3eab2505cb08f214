/* The options of `softhca run`, as the library reads them from SOFTHCA_* variables. */
#pragma once

#include <net/if.h>

#include "base/util.h"
#include "os/adapters.h"

#define FABRIC_NAME_MAX 48
#define MAX_DEVICES     8
#define MAX_PORTS       4
#define MAX_MESSAGE     (1U << 30)

/* Which library an MPI is told to use (cli/mpi.h). */
enum mpi_kind {
    MPI_UNSET,
    MPI_NONE,
    MPI_UCX,
    MPI_OFI,
};

/* What --without can take away. */
enum feature {
    FEATURE_ATOMICS,
    FEATURE_SRQ,
    FEATURE_UC,
    FEATURE_UD,
    FEATURE_XRC,
    FEATURE_ODP,
    FEATURE_WINDOWS,
    FEATURE_INLINE,
    FEATURE_EXTENDED,
    FEATURE_COUNT,
};

/* What the device can hold. settings_limits.c has the most of each, which options lower. */
struct limits {
    uint32_t max_qp;
    uint32_t max_qp_wr;
    uint32_t max_sge;
    uint32_t max_inline;
    uint32_t max_cq;
    uint32_t max_cqe;
    uint32_t max_mr;
    uint32_t max_mw;
    uint32_t max_pd;
    uint32_t max_ah;
    uint32_t max_srq;
    uint32_t max_srq_wr;
    uint32_t max_qp_rd_atom;
    uint32_t max_msg_size;
    uint32_t max_mtu;       /* In bytes. */
    uint64_t locked_memory; /* Bytes that may be registered at once. */
};

struct cluster;

struct settings {
    enum link_kind link;
    enum adapter_abi abi;
    uint32_t abi_version; /* 0 for the newest. */
    enum mpi_kind mpi;
    char fabric[FABRIC_NAME_MAX + 1];
    char netdev[IF_NAMESIZE]; /* Empty: the interface of the primary address. */
    uint16_t udp_port;
    bool wire;
    bool local;
    bool quiet;
    bool allow_ptrace;
    bool patient; /* Never time out a peer, as when one is stopped in a debugger. */
    bool strict;
    bool summary;
    uint64_t require_traffic; /* 0 for no, 1 for any message, or else bytes of payload. */
    uint64_t timeout;         /* In nanoseconds, or 0. */
    const char *trace;        /* A file name, or NULL. */
    uint64_t seed;
    const char *fault;      /* Rules separated by semicolons, or NULL. */
    const char *capture;    /* A file name, or NULL. */
    const char *findings;   /* A file name, or NULL. */
    uint64_t rate;          /* Bits per second, or 0 for no limit. */
    uint64_t delay, jitter; /* Nanoseconds, one way. */
    uint32_t devices, ports;
    uint32_t fragment; /* If not 0, cuts same-host messages this small, down to the path MTU. */
    struct limits limits;
    uint32_t without;              /* A bit for each enum feature. */
    const struct cluster *cluster; /* Set by cluster_join (os/cluster.h) on a cluster's host. */
};

/* One option, which is `--name` to the command and `variable` to the library. */
struct setting {
    const char *name;
    const char *variable;
    const char *argument;  /* How help shows the value. NULL for a switch. */
    const char *implied;   /* The value when none is given. NULL if one is required. */
    const char *separator; /* If the option may be repeated, what joins its values. */
    const char *help;
    /* May keep a pointer to `text`. Fails with a cause that does not name the option. */
    int (*parse)(struct settings *settings, const char *text);
    size_t switch_offset; /* For a switch, which has no parser: its place in struct settings. */
};

extern const struct setting setting_table[];
extern const size_t setting_count;

/* Fails with -EINVAL and a cause that does not name the option. */
int setting_apply(const struct setting *setting, struct settings *settings, const char *text);

static inline const struct adapter_model *settings_adapter(const struct settings *settings)
{
    return &adapter_table[settings->abi];
}

/* The version of the driver's ABI that the device offers. */
uint32_t settings_abi_version(const struct settings *settings);

static inline bool settings_lack(const struct settings *settings, enum feature feature)
{
    return settings->without >> feature & 1;
}

static inline bool settings_shape_link(const struct settings *settings)
{
    return settings->rate || settings->delay || settings->jitter;
}

void settings_init(struct settings *settings);

/* The defaults, changed by the environment. Fails with -EINVAL and a cause. */
int settings_load(struct settings *settings);
