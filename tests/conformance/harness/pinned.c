#include "pinned.h"

#include <sys/mman.h>

uint8_t *map_anonymous(void *address, size_t length, int flags)
{
    uint8_t *bytes = mmap(address, length, PROT_READ | PROT_WRITE, MAP_ANONYMOUS | flags, -1, 0);

    assert_true(bytes != MAP_FAILED);
    return bytes;
}

struct ibv_mr *pin(struct side *side, void *bytes, size_t length)
{
    struct ibv_mr *mr = ibv_reg_mr(side->pd, bytes, length, FULL_ACCESS | IBV_ACCESS_MW_BIND);

    assert_non_null(mr);
    return mr;
}

void write_pattern(struct side *from, uint32_t rkey, const void *address, uint32_t length,
                   uint32_t seed)
{
    fill(from, 0, length, seed);
    succeed(from, IBV_WR_RDMA_WRITE, .length = length, .rkey = rkey,
            .remote_address = (uintptr_t)address);
}

void expect_pattern(struct side *from, uint32_t rkey, const void *address, uint32_t length,
                    uint32_t seed)
{
    memset(from->memory, 0, length);
    succeed(from, IBV_WR_RDMA_READ, .length = length, .rkey = rkey,
            .remote_address = (uintptr_t)address);
    expect_filled(from, 0, length, seed);
}

void expect_all(const volatile uint8_t *bytes, size_t length, uint8_t value)
{
    for (size_t i = 0; i < length; i++)
        if (bytes[i] != value)
            fail_msg("byte %zu of %zu is %#x, not %#x", i, length, bytes[i], value);
}
