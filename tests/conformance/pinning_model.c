/* Random traffic and random changes to an address space, against a model of pinned pages: a region
 * names the frames that lay under it when it was registered, for good. */
#include "harness/pinned.h"

#include <stdio.h>
#include <sys/mman.h>

#define SPACE_SIZE  (512 * KIB)
#define MOST_PAGES  (SPACE_SIZE / 4096)
#define REGIONS     5
#define FRAME_COUNT ((REGIONS + 2) * MOST_PAGES)

struct frame {
    uint8_t *bytes;
    uint32_t users;
};

static struct {
    uint8_t *bytes;
    uint32_t page_size, page_count;
    struct page {
        struct frame *frame;
        int rights;
        bool shared;
    } pages[MOST_PAGES];
} space;

static struct pinned {
    struct ibv_mr *mr;
    uint32_t offset; /* In the space. */
    struct frame *frames[MOST_PAGES];
} regions[REGIONS];

static struct frame frames[FRAME_COUNT];
static unsigned short random_state[3];

static uint32_t below(uint32_t bound)
{
    return (uint32_t)nrand48(random_state) % bound;
}

/* From 1 to `most`, as often small as large. */
static uint32_t some_of(uint32_t most)
{
    return 1 + (below(most) >> (below(2) ? 0 : below(12)));
}

static void set_frame(struct frame **place, struct frame *frame)
{
    if (frame)
        frame->users++;
    if (*place)
        (*place)->users--;
    *place = frame;
}

static void give_zeros(struct page *page)
{
    struct frame *frame = frames;

    while (frame->users > 0)
        frame++;
    memset(frame->bytes, 0, space.page_size);
    set_frame(&page->frame, frame);
}

static uint8_t *address_of_page(uint32_t index)
{
    return space.bytes + (size_t)index * space.page_size;
}

static void map_pages(uint32_t first, uint32_t count, bool shared)
{
    map_anonymous(address_of_page(first), (size_t)count * space.page_size,
                  MAP_FIXED | (shared ? MAP_SHARED : MAP_PRIVATE));
    for (struct page *page = &space.pages[first]; page < &space.pages[first + count]; page++) {
        give_zeros(page);
        page->rights = PROT_READ | PROT_WRITE;
        page->shared = shared;
    }
}

static void protect_pages(uint32_t first, uint32_t count, int rights)
{
    assert_ok(mprotect(address_of_page(first), (size_t)count * space.page_size, rights));
    for (uint32_t i = first; i < first + count; i++)
        space.pages[i].rights = rights;
}

static void move_page(uint32_t from, uint32_t to)
{
    assert_ptr_equal(mremap(address_of_page(from), space.page_size, space.page_size,
                            MREMAP_MAYMOVE | MREMAP_FIXED, address_of_page(to)),
                     address_of_page(to));
    set_frame(&space.pages[to].frame, space.pages[from].frame);
    space.pages[to].rights = space.pages[from].rights;
    space.pages[to].shared = space.pages[from].shared;
    map_pages(from, 1, false);
}

static void change_space(void)
{
    static const int rights[] = {PROT_NONE, PROT_READ, PROT_READ | PROT_WRITE};
    uint32_t first = below(space.page_count), count = some_of(space.page_count - first);
    uint32_t other = below(space.page_count);
    size_t length = (size_t)count * space.page_size;
    struct page *page = &space.pages[first];

    switch (below(7)) {
    case 0:
        assert_ok(munmap(address_of_page(first), length));
        map_pages(first, count, below(4) == 0);
        break;
    case 1:
        map_pages(first, count, below(4) == 0);
        break;
    case 2:
        assert_ok(madvise(address_of_page(first), length, MADV_DONTNEED));
        for (; page < &space.pages[first + count]; page++)
            if (!page->shared)
                give_zeros(page);
        break;
    case 3:
        if (page->shared && page->rights & PROT_WRITE) {
            assert_ok(madvise(address_of_page(first), space.page_size, MADV_REMOVE));
            give_zeros(page);
        }
        break;
    case 4:
        protect_pages(first, count, rights[below(COUNT(rights))]);
        break;
    case 5:
        if (other != first)
            move_page(first, other);
        break;
    default:
        assert_true(mmap(address_of_page(first), length, PROT_READ, MAP_SHARED | MAP_FIXED, -1,
                         0) == MAP_FAILED);
    }
}

static void register_anew(struct side *a, struct pinned *region)
{
    uint32_t offset = below(SPACE_SIZE / 8) * 8, length = 7 + some_of(SPACE_SIZE - offset - 7);
    uint32_t first = offset / space.page_size, last = (offset + length - 1) / space.page_size;

    if (region->mr)
        assert_ok(ibv_dereg_mr(region->mr));
    protect_pages(first, last - first + 1, PROT_READ | PROT_WRITE);
    region->mr = pin(a, space.bytes + offset, length);
    region->offset = offset;
    for (uint32_t i = 0; i < space.page_count; i++)
        set_frame(&region->frames[i], i >= first && i <= last ? space.pages[i].frame : NULL);
}

/* Stores `bytes` in the region's frames, or checks that they are there. */
static void model_transfer(const struct pinned *region, uint32_t offset, const uint8_t *bytes,
                           uint32_t length, bool stores)
{
    for (uint32_t at = region->offset + offset, part; length > 0; at += part, length -= part) {
        uint8_t *place = region->frames[at / space.page_size]->bytes + at % space.page_size;

        part = space.page_size - at % space.page_size;
        part = part < length ? part : length;
        if (stores)
            memcpy(place, bytes, part);
        else if (memcmp(place, bytes, part) != 0)
            fail_msg("the region's bytes at %u of the space are not the model's", at);
        bytes += part;
    }
}

static void add_to_word(struct side *b, const struct pinned *region)
{
    uint32_t offset = below((uint32_t)region->mr->length / 8) * 8;

    succeed(b, ATOMIC_ADD, .compare_add = 3, .rkey = region->mr->rkey,
            .remote_address = (uintptr_t)region->mr->addr + offset);
    model_transfer(region, offset, b->memory, 8, false);
    *word_at(b, 0) += 3;
    model_transfer(region, offset, b->memory, 8, true);
}

static void run_traffic(struct side *a, struct side *b, const struct pinned *region)
{
    const struct ibv_mr *mr = region->mr;
    uint32_t length = some_of((uint32_t)mr->length),
             offset = below((uint32_t)mr->length - length + 1);
    uint64_t address = (uintptr_t)mr->addr + offset;
    uint32_t kind = below(variant_has(IB) ? 6 : 5), seed = below(1000);

    if (kind == 0) {
        write_pattern(b, mr->rkey, (void *)address, length, seed);
    } else if (kind == 1) {
        fill(b, 0, length, seed);
        post_recv(a, .address = address, .length = length, .lkey = mr->lkey);
        succeed(b, IBV_WR_SEND, .length = length);
        expect_recv(a, IBV_WC_SUCCESS);
    } else if (kind == 2) {
        fill(b, 0, length, seed);
        succeed(a, IBV_WR_RDMA_READ, .address = address, .length = length, .lkey = mr->lkey);
    } else if (kind == 3) {
        succeed(b, IBV_WR_RDMA_READ, .length = length, .rkey = mr->rkey, .remote_address = address);
    } else if (kind == 4) {
        post_recv(b, .length = length);
        succeed(a, IBV_WR_SEND, .address = address, .length = length, .lkey = mr->lkey);
        expect_recv(b, IBV_WC_SUCCESS);
    } else {
        add_to_word(b, region);
        return;
    }
    model_transfer(region, offset, b->memory, length, kind <= 2);
}

static void store_in_page(uint32_t index)
{
    const struct page *page = &space.pages[index];
    uint32_t at = below(space.page_size);

    if (page->rights & PROT_WRITE)
        address_of_page(index)[at] = page->frame->bytes[at] = (uint8_t)below(256);
}

static void compare_space(uint32_t step)
{
    for (uint32_t i = 0; i < space.page_count; i++)
        if (space.pages[i].rights & PROT_READ &&
            memcmp(address_of_page(i), space.pages[i].frame->bytes, space.page_size) != 0)
            fail_msg("after step %u, the program's page %u is not the model's", step, i);
}

TEST(pinned_pages_follow_the_model, BOTH | ROOMY)
{
    uint32_t seed = number_from("CONFORMANCE_SEED", 1);
    uint32_t steps = number_from("CONFORMANCE_STEPS", 2000);

    fprintf(stderr, "seed %u\n", seed);
    memcpy(random_state, &seed, sizeof(seed));
    space.page_size = (uint32_t)getpagesize();
    space.page_count = SPACE_SIZE / space.page_size;
    space.bytes = map_anonymous(NULL, SPACE_SIZE, MAP_PRIVATE);
    uint8_t *memory = map_anonymous(NULL, (size_t)FRAME_COUNT * space.page_size, MAP_PRIVATE);

    for (size_t i = 0; i < FRAME_COUNT; i++)
        frames[i].bytes = memory + i * space.page_size;
    connect_pair(a, b, IBV_QPT_RC);
    /* The device maps what it needs now, and not into a hole of the space. */
    expect_delivery(b, a);
    expect_delivery(a, b);
    map_pages(0, space.page_count, false);
    for (size_t i = 0; i < REGIONS; i++)
        register_anew(a, &regions[i]);
    for (uint32_t step = 0; step < steps; step++) {
        uint32_t choice = below(10);

        if (choice == 0)
            register_anew(a, &regions[below(REGIONS)]);
        else if (choice <= 2)
            change_space();
        else if (choice == 3)
            store_in_page(below(space.page_count));
        else
            run_traffic(a, b, &regions[below(REGIONS)]);
        compare_space(step);
    }
}
