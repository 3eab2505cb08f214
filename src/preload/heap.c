/* free, realloc and malloc_trim. glibc's give memory back to the kernel without a call that could
 * be wrapped, so these work out from a block's header what they may unmap. Other allocators call
 * munmap and madvise as any program does. */
#include <dlfcn.h>
#include <malloc.h>
#include <stdlib.h>

#include "core/remap.h"
#include "os/pages.h"
#include "preload/interpose.h"

/* What glibc keeps in front of a block. */
struct chunk {
    size_t before; /* The size of a free chunk before it, or how far into its mapping it lies. */
    size_t size;   /* Its own included, with these flags. */
};

#define CHUNK_FOLLOWS_USED 1UL
#define CHUNK_IS_MAPPED    2UL
#define CHUNK_FLAGS        7UL
/* Freeing less than this adds too little to the top of a heap to uncover a page. */
#define SMALL_CHUNK 1024UL
/* glibc thinks of shrinking a heap only when it has made a free chunk this large. */
#define LARGE_CHUNK (64UL * 1024)

extern void *__curbrk;

static void resolve_and_free(void *block);
static void *resolve_and_realloc(void *block, size_t size);

static void (*next_free)(void *) = resolve_and_free;
static void *(*next_realloc)(void *, size_t) = resolve_and_realloc;
/* Blocks above this address have glibc's header: all of them but NULL, or none. */
static uintptr_t chunks_above = UINTPTR_MAX;
/* The bits of a header that call for a closer look. Once pinned pages have lain in a large free
 * chunk, so does a small one that follows a free one: it may be all that holds the heap up. */
static size_t telling_bits = ~(SMALL_CHUNK - 1) | CHUNK_IS_MAPPED;

#define LOAD(variable)         __atomic_load_n(&(variable), __ATOMIC_RELAXED)
#define STORE(variable, value) __atomic_store_n(&(variable), value, __ATOMIC_RELAXED)

/* The top of a heap as it last was when freeing into it took no pinned page. */
static THREAD_LOCAL struct {
    uint64_t start, end, version;
} harmless;

static EARLY void *find_next(const char *name)
{
    void *function = dlsym(RTLD_NEXT, name);
    return function ? function : dlsym(RTLD_DEFAULT, name);
}

/* False inside dlsym, which may free the text of an earlier error. */
static EARLY bool resolve(void)
{
    static THREAD_LOCAL volatile bool resolving;
    if (resolving)
        return false;
    resolving = true;
    int saved_errno = errno;
    void *found = find_next("free");
    STORE(next_realloc, (void *(*)(void *, size_t))find_next("realloc"));
    STORE(next_free, (void (*)(void *))found);
    errno = saved_errno;
    resolving = false;
    return true;
}

/* Who makes the blocks matters, and not who else wraps free. */
__attribute__((constructor)) static void start(void)
{
    resolve();
    if (libc_owns(find_next("malloc")))
        STORE(chunks_above, 0);
}

static EARLY void resolve_and_free(void *block)
{
    if (resolve())
        LOAD(next_free)(block);
}

static EARLY void *resolve_and_realloc(void *block, size_t size)
{
    return resolve() ? LOAD(next_realloc)(block, size) : NULL;
}

static inline EARLY bool may_unmap(const void *block)
{
    return likely((uintptr_t)block > LOAD(chunks_above)) &&
           (((const struct chunk *)block)[-1].size ^ CHUNK_FOLLOWS_USED) & LOAD(telling_bits);
}

static struct chunk *chunk_of(void *block)
{
    return (struct chunk *)block - 1;
}

static uint64_t end_of(const struct chunk *chunk)
{
    return (uintptr_t)chunk + (LOAD(chunk->size) & ~CHUNK_FLAGS);
}

static struct extent mapping_of(const struct chunk *chunk)
{
    uint64_t start = (uintptr_t)chunk - chunk->before;
    return (struct extent){start, end_of(chunk) - start};
}

/* Where the free chunk will start that this one becomes a part of. */
static uint64_t merged_start(const struct chunk *chunk)
{
    return (uintptr_t)chunk - (chunk->size & CHUNK_FOLLOWS_USED ? 0 : chunk->before);
}

static inline void note_free_chunk(const struct chunk *chunk)
{
    uint64_t start = merged_start(chunk), length = end_of(chunk) - start;
    if (length >= LARGE_CHUNK && !(LOAD(telling_bits) & CHUNK_FOLLOWS_USED) &&
        spans_overlap(start, start + length))
        STORE(telling_bits, LOAD(telling_bits) | CHUNK_FOLLOWS_USED);
}

/* What the top of the heap would be once the chunk has joined it. Only the top can shrink, and it
 * ends with a page. Empty if the chunk does not border on it, or if that has just done no harm. */
static inline struct extent top_with(const struct chunk *chunk)
{
    uint64_t end = end_of((const struct chunk *)end_of(chunk));
    if (end % 4096 != 0)
        return (struct extent){0};
    uint64_t start = merged_start(chunk);
    if (start >= harmless.start && end == harmless.end && harmless.version == remap_version())
        return (struct extent){0};
    return (struct extent){start, end - start};
}

/* The page in which the top starts holds its header, and so stays. */
static void begin_trim(struct remap *remap, struct extent top)
{
    uint64_t first = min_u64(page_ceiling(top.address + 1), top.address + top.length);
    remap_begin(remap, REMAP_TRIM, first, top.address + top.length - first);
}

/* glibc's threshold for trimming only rises, so what did no harm will do none the next time. */
static void end_trim(struct remap *remap, struct extent top)
{
    if (remap_end_trim(remap))
        return;
    harmless.start = top.address;
    harmless.end = top.address + top.length;
    harmless.version = remap_version();
}

/* Freeing can also merge small chunks that glibc had set aside, which no header foretells. */
static inline void check_break(uintptr_t before)
{
    uintptr_t now = (uintptr_t)LOAD(__curbrk);
    if (unlikely(now < before))
        remap_notice_loss(page_ceiling(now), page_ceiling(before) - page_ceiling(now));
}

/* The header may have left with the pages. */
static OUT_OF_LINE void free_mapped(void *block)
{
    struct chunk header = *chunk_of(block);
    struct extent mapping = mapping_of(chunk_of(block));
    struct remap remap;
    remap_begin(&remap, REMAP_UNMAP, mapping.address, mapping.length);
    if (chunk_of(block)->size != header.size)
        *chunk_of(block) = header;
    LOAD(next_free)(block);
    remap_end(&remap, true);
}

static OUT_OF_LINE void free_into_top(void *block, struct extent top)
{
    struct remap remap;
    begin_trim(&remap, top);
    LOAD(next_free)(block);
    end_trim(&remap, top);
}

static OUT_OF_LINE void free_with_care(void *block)
{
    const struct chunk *chunk = chunk_of(block);
    if (!remap_has_pins()) {
        LOAD(next_free)(block);
        return;
    }
    if (chunk->size & CHUNK_IS_MAPPED) {
        free_mapped(block);
        return;
    }
    uintptr_t old_break = (uintptr_t)LOAD(__curbrk);
    struct extent top = top_with(chunk);
    note_free_chunk(chunk);
    if (unlikely(top.length > 0))
        free_into_top(block, top);
    else
        LOAD(next_free)(block);
    check_break(old_break);
}

EXPORT EARLY void free(void *block)
{
    if (unlikely(may_unmap(block)))
        free_with_care(block);
    else
        LOAD(next_free)(block);
}

/* glibc resizes the mapping, in which the block keeps its offset. Failing that, it copies. */
static void *realloc_mapped(void *block, size_t size)
{
    struct extent mapping = mapping_of(chunk_of(block));
    size_t offset = chunk_of(block)->before;
    struct remap remap;
    remap_begin(&remap, REMAP_MOVE, mapping.address, mapping.length);
    void *result = LOAD(next_realloc)(block, size);
    const struct chunk *chunk = result ? chunk_of(result) : NULL;
    if (chunk && chunk->size & CHUNK_IS_MAPPED && chunk->before == offset)
        remap_end_keeping(&remap, mapping_of(chunk).length, mapping_of(chunk).address);
    else
        remap_end(&remap, result || size == 0);
    return result;
}

static OUT_OF_LINE void *realloc_beside_pins(void *block, size_t size)
{
    const struct chunk *chunk = chunk_of(block);
    if (chunk->size & CHUNK_IS_MAPPED)
        return realloc_mapped(block, size);
    uintptr_t old_break = (uintptr_t)LOAD(__curbrk);
    struct extent top = top_with(chunk);
    struct remap remap;
    if (top.length > 0)
        begin_trim(&remap, top);
    void *result = LOAD(next_realloc)(block, size);
    /* The block may have stayed, so this says nothing of what freeing it would do. */
    if (top.length > 0)
        remap_end_trim(&remap);
    check_break(old_break);
    return result;
}

EXPORT EARLY void *realloc(void *block, size_t size)
{
    if (unlikely(may_unmap(block)) && remap_has_pins())
        return realloc_beside_pins(block, size);
    return LOAD(next_realloc)(block, size);
}

/* It also drops the pages inside free chunks, which raises no signal and makes way for nothing. */
EXPORT int malloc_trim(size_t pad)
{
    if (LOAD(chunks_above) != 0 || !remap_has_pins())
        return REAL(malloc_trim)(pad);
    uintptr_t old_break = (uintptr_t)LOAD(__curbrk);
    size_t top = mallinfo2().keepcost;
    struct remap remap;
    begin_trim(&remap, (struct extent){old_break - top, top});
    int result = REAL(malloc_trim)(pad);
    remap_end_trim(&remap);
    check_break(old_break);
    return result;
}
