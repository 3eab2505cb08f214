/* IbAccess: memory, from the C library's heap. Flags and tags mean nothing in user space. */
#ifndef SOFTHCA_IBA_PUBLIC_IMEMORY_H
#define SOFTHCA_IBA_PUBLIC_IMEMORY_H

#include <stdlib.h>
#include <string.h>

#include "datatypes.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Frees what the functions below, or the queries of ib_ibt.h, have allocated. Returns 0. */
int MemoryDeallocate(void *Memory);

#ifdef __cplusplus
}
#endif

static inline void *MemoryAllocate(uint32 Bytes, boolean IsPageable, uint32 Tag)
{
    (void)IsPageable;
    (void)Tag;
    return malloc(Bytes);
}

static inline void *MemoryAllocateAndClear(uint32 Bytes, boolean IsPageable, uint32 Tag)
{
    (void)IsPageable;
    (void)Tag;
    return calloc(1, Bytes);
}

#define MemoryAllocate2(Bytes, Flags, Tag)         MemoryAllocate(Bytes, FALSE, Tag)
#define MemoryAllocate2AndClear(Bytes, Flags, Tag) MemoryAllocateAndClear(Bytes, FALSE, Tag)

#define MemoryFill(Memory, Fill, Bytes)        ((void)memset(Memory, Fill, Bytes))
#define MemoryClear(Memory, Bytes)             MemoryFill(Memory, 0, Bytes)
#define MemoryCopy(Destination, Source, Bytes) ((void)memcpy(Destination, Source, Bytes))
#define MemoryCompare(First, Second, Bytes)    memcmp(First, Second, Bytes)

#endif
