/* Memory by way of the kernel: shared segments, and access that fails instead of faulting. */
#pragma once

#include <sys/types.h>
#include <sys/uio.h>

#include "base/util.h"

/* Returns a kept memfd of zeros, sealed so that no holder can change its size. */
int memory_create_shared(const char *name, size_t size);

/* Maps a segment made by memory_create_shared, after checking its size and seals. A forked child
 * does not inherit the mapping. Returns NULL with a cause. */
void *memory_map_shared(int fd, size_t size);

/* Checks that the range is mapped with these rights and pages it in, as pinning would. */
int memory_populate(uint64_t address, uint64_t length, bool writable);

bool memory_is_mapped(uint64_t address, uint64_t length);

/* An owner whose pid may be another process's by now. Every copy fails. */
#define OWNER_GONE (-1)

/* Copy from and to process `owner`, 0 being this one. A missing page gives -EFAULT. */
int memory_read(pid_t owner, void *destination, uint64_t address, size_t length);
int memory_write(pid_t owner, uint64_t address, const void *source, size_t length);

static inline int memory_copy(pid_t owner, uint64_t address, void *ours, size_t length, bool writes)
{
    return writes ? memory_write(owner, address, ours, length)
                  : memory_read(owner, ours, address, length);
}

/* Lets other processes of this user copy from and to this one where Yama would forbid it. That
 * lets them trace it too. */
void memory_allow_peers(void);
