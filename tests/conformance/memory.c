/* Memory regions of every kind. The target is `a`, so that its peer may be in another process. */
#include "harness/harness.h"

#include <sys/mman.h>

#define PAGE      ((uint32_t)sysconf(_SC_PAGESIZE))
#define ON_DEMAND (FULL_ACCESS | IBV_ACCESS_ON_DEMAND)

static uint8_t *map_pages(size_t count, int protection)
{
    void *pages = mmap(NULL, count * PAGE, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    assert_true(pages != MAP_FAILED);
    return pages;
}

static struct ibv_mr *checked(struct ibv_mr *mr)
{
    assert_non_null(mr);
    return mr;
}

/* Writes 100 bytes at `address` and reads them back, with the key new and again. */
static void write_and_read(struct side *side, uint32_t rkey, uint64_t address, uint32_t seed)
{
    for (int use = 0; use < 2; use++) {
        fill(side, 0, 100, seed + 1 - use);
        succeed(side, IBV_WR_RDMA_WRITE, .length = 100, .rkey = rkey, .remote_address = address,
                .zero_based = true);
        succeed(side, IBV_WR_RDMA_READ, .offset = 200, .length = 100, .rkey = rkey,
                .remote_address = address, .zero_based = true);
        expect_filled(side, 200, 100, seed + 1 - use);
    }
}

static void expect_denied(struct side *side, uint32_t rkey, uint64_t address)
{
    perform(side, IBV_WC_REM_ACCESS_ERR, IBV_WR_RDMA_WRITE, .length = 8, .rkey = rkey,
            .remote_address = address, .zero_based = true);
    connect_pair(side, side->peer, IBV_QPT_RC);
}

TEST(region_reports_what_was_registered, 0)
{
    struct ibv_mr *mr = checked(ibv_reg_mr(a->pd, a->memory + 3, 77, FULL_ACCESS));

    assert_true(mr->context == a->context && mr->pd == a->pd);
    assert_true(mr->addr == a->memory + 3 && mr->length == 77);
    assert_true(mr->lkey != a->region.lkey && mr->rkey != a->region.rkey);
}

TEST(remote_write_and_atomic_rights_need_local_write, 0)
{
    assert_refused(ibv_reg_mr(a->pd, a->memory, 8, IBV_ACCESS_REMOTE_WRITE), EINVAL);
    assert_refused(ibv_reg_mr(a->pd, a->memory, 8, IBV_ACCESS_REMOTE_ATOMIC), EINVAL);
    assert_non_null(ibv_reg_mr(a->pd, a->memory, 8, IBV_ACCESS_REMOTE_READ));
}

TEST(unknown_access_flag_is_refused_unless_optional, 0)
{
    assert_refused(ibv_reg_mr(a->pd, a->memory, 8, 1 << 15), EINVAL);
    assert_non_null(ibv_reg_mr(a->pd, a->memory, 8, IBV_ACCESS_RELAXED_ORDERING));
    assert_non_null(ibv_reg_mr(a->pd, a->memory, 8, IBV_ACCESS_OPTIONAL_FIRST << 5));
}

TEST(registering_unmapped_memory_is_a_fault, 0)
{
    uint8_t *pages = map_pages(3, PROT_READ | PROT_WRITE);

    assert_ok(munmap(pages + PAGE, PAGE));
    assert_refused(ibv_reg_mr(a->pd, pages, 3 * PAGE, 0), EFAULT);
    assert_refused(ibv_reg_mr(a->pd, pages + 1, PAGE, FULL_ACCESS), EFAULT);
    assert_refused(ibv_reg_mr(a->pd, NULL, 8, 0), EFAULT);
    assert_refused(ibv_reg_mr(a->pd, map_pages(1, PROT_NONE), 8, 0), EFAULT);
    assert_null(ibv_reg_mr(a->pd, pages, SIZE_MAX, 0));
    assert_non_null(ibv_reg_mr(a->pd, pages, PAGE, FULL_ACCESS));
}

TEST(read_only_memory_may_be_registered_only_for_reading, BOTH)
{
    static const char text[] = "constant data";

    assert_refused(ibv_reg_mr(a->pd, map_pages(1, PROT_READ), 8, IBV_ACCESS_LOCAL_WRITE), EFAULT);
    struct ibv_mr *mr =
        checked(ibv_reg_mr(a->pd, (void *)text, sizeof(text), IBV_ACCESS_REMOTE_READ));

    connect_pair(a, b, IBV_QPT_RC);
    for (uint32_t offset = 0; offset <= 100; offset += 100) {
        succeed(b, IBV_WR_RDMA_READ, .offset = offset, .length = sizeof(text), .rkey = mr->rkey,
                .remote_address = (uintptr_t)text);
        assert_string_equal((char *)b->memory + offset, text);
    }
}

TEST(memory_under_windows_must_be_writable, 0)
{
    uint8_t *page = map_pages(1, PROT_READ);
    struct ibv_mr *mr = checked(ibv_reg_mr(a->pd, page, 8, 0));

    assert_refused(ibv_reg_mr(a->pd, page, 8, IBV_ACCESS_MW_BIND), EFAULT);
    assert_int_equal(
        ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0, IBV_ACCESS_MW_BIND),
        IBV_REREG_MR_ERR_CMD);
}

TEST(empty_region_must_lie_inside_a_mapped_page, 0)
{
    assert_refused(ibv_reg_mr(a->pd, NULL, 0, 0), EINVAL);
    assert_refused(ibv_reg_mr(a->pd, map_pages(1, PROT_READ), 0, 0), EINVAL);
    assert_refused(ibv_reg_mr(a->pd, map_pages(1, PROT_READ), 0, IBV_ACCESS_ON_DEMAND),
                   has(PAGING) ? EINVAL : EOPNOTSUPP);
    assert_refused(ibv_reg_mr(a->pd, map_pages(1, PROT_NONE) + 1, 0, 0), EFAULT);
    assert_non_null(ibv_reg_mr(a->pd, map_pages(1, PROT_READ) + 1, 0, 0));
}

TEST(region_of_more_pages_than_linux_counts_is_refused, 0)
{
    assert_refused(ibv_reg_mr(a->pd, a->memory, (size_t)PAGE << 32, 0), EINVAL);
    assert_refused(ibv_reg_mr(a->pd, (void *)-16, 8, 0), EINVAL);
}

TEST(iova_and_address_lie_equally_far_into_their_pages, 0)
{
    uint8_t *page = map_pages(1, PROT_READ);

    assert_refused(ibv_reg_mr_iova(a->pd, page + 16, 64, 0, 0), EINVAL);
    assert_refused(ibv_reg_mr_iova(a->pd, page, 64, 16, 0), EINVAL);
    assert_non_null(ibv_reg_mr_iova(a->pd, page + 16, 64, PAGE + 16, 0));
}

TEST(iova_replaces_the_address_for_both_keys, BOTH | IB)
{
    const uint64_t iova = 0x123400000000 + a->base % PAGE;
    struct ibv_mr *mr = checked(ibv_reg_mr_iova(a->pd, a->memory, 4096, iova, FULL_ACCESS));

    connect_pair(a, b, IBV_QPT_RC);
    write_and_read(b, mr->rkey, iova + 1000, 1);
    expect_filled(a, 1000, 100, 1);
    succeed(a, IBV_WR_RDMA_WRITE, .address = iova + 1000, .length = 100, .lkey = mr->lkey,
            .remote_offset = 5000);
    expect_filled(b, 5000, 100, 1);
    expect_denied(b, mr->rkey, a->base);
}

TEST(zero_based_region_is_addressed_by_offset, BOTH | IB)
{
    struct region region = register_region(a, 4096, 4096, FULL_ACCESS | IBV_ACCESS_ZERO_BASED);

    connect_pair(a, b, IBV_QPT_RC);
    write_and_read(b, region.rkey, 0, 1);
    expect_filled(a, 4096, 100, 1);
    expect_denied(b, region.rkey, 4096);
}

TEST(reregistration_moves_a_region, BOTH | IB)
{
    need(REREGISTRATION);
    struct ibv_mr *mr = register_region(a, 0, 4096, FULL_ACCESS).mr;

    connect_pair(a, b, IBV_QPT_RC);
    write_and_read(b, mr->rkey, a->base, 1);
    assert_ok(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_TRANSLATION, NULL, a->memory + 8192, 100, 0));
    assert_true(mr->addr == a->memory + 8192 && mr->length == 100);
    write_and_read(b, mr->rkey, a->base + 8192, 5);
    expect_filled(a, 8192, 100, 5);
    expect_denied(b, mr->rkey, a->base);
}

TEST(reregistration_changes_rights_and_pd, BOTH | IB)
{
    need(REREGISTRATION);
    struct ibv_mr *mr = register_region(a, 0, 4096, FULL_ACCESS).mr;
    struct ibv_pd *other = ibv_alloc_pd(a->context);

    connect_pair(a, b, IBV_QPT_RC);
    write_and_read(b, mr->rkey, a->base, 1);
    assert_ok(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0, IBV_ACCESS_REMOTE_READ));
    expect_denied(b, mr->rkey, a->base);
    assert_ok(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0, FULL_ACCESS));
    write_and_read(b, mr->rkey, a->base, 1);
    assert_ok(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_PD, other, NULL, 0, 0));
    assert_ptr_equal(mr->pd, other);
    expect_denied(b, mr->rkey, a->base);
    assert_int_equal(ibv_dealloc_pd(other), EBUSY);
    assert_ok(ibv_dereg_mr(mr));
    assert_ok(ibv_dealloc_pd(other));
}

TEST(reregistration_checks_its_input, 0)
{
    struct ibv_mr *mr = checked(ibv_reg_mr(a->pd, map_pages(1, PROT_READ), 8, 0));

    assert_int_equal(ibv_rereg_mr(mr, 1 << 10, NULL, NULL, 0, 0), IBV_REREG_MR_ERR_INPUT);
    assert_int_equal(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_TRANSLATION, NULL, NULL, 0, 0),
                     IBV_REREG_MR_ERR_INPUT);
    assert_int_not_equal(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0, FULL_ACCESS),
                         0);
    assert_ok(ibv_dereg_mr(mr));
}

TEST(on_demand_region_follows_the_mapping, BOTH | IB)
{
    need(PAGING);
    uint8_t *pages = map_pages(2, PROT_NONE);
    struct ibv_mr *mr = checked(ibv_reg_mr(a->pd, pages, 2 * PAGE, ON_DEMAND));

    connect_pair(a, b, IBV_QPT_RC);
    for (uint32_t seed = 1; seed <= 2; seed++) {
        assert_ptr_equal(mmap(pages, 2 * PAGE, PROT_READ | PROT_WRITE,
                              MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS, -1, 0),
                         pages);
        write_and_read(b, mr->rkey, (uintptr_t)pages + PAGE - 50, seed);
        assert_memory_equal(pages + PAGE - 50, b->memory, 100);
    }
    assert_ok(mprotect(pages, 2 * PAGE, PROT_READ));
    expect_denied(b, mr->rkey, (uintptr_t)pages);
}

TEST(missing_on_demand_page_is_an_error_and_never_a_signal, BOTH | IB)
{
    need(PAGING);
    const enum ibv_wr_opcode opcodes[] = {IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ,
                                          IBV_WR_ATOMIC_FETCH_AND_ADD, IBV_WR_SEND};
    uint8_t *pages = map_pages(16, PROT_NONE);
    struct ibv_mr *mr = checked(ibv_reg_mr(a->pd, pages, 16 * PAGE, ON_DEMAND));

    for (uint32_t i = 0; i < 2 * COUNT(opcodes); i++) {
        enum ibv_wr_opcode opcode = opcodes[i / 2];
        uint32_t length = i % 2 && opcode != IBV_WR_ATOMIC_FETCH_AND_ADD ? 50000 : 8;

        connect_pair(a, b, IBV_QPT_RC);
        post_recv(b, .length = length);
        perform(a, IBV_WC_LOC_PROT_ERR, opcode, .address = (uintptr_t)pages, .length = length,
                .lkey = mr->lkey);
        connect_pair(a, b, IBV_QPT_RC);
        post_recv(a, .address = (uintptr_t)pages, .length = length, .lkey = mr->lkey);
        perform(b, opcode == IBV_WR_SEND ? IBV_WC_REM_OP_ERR : IBV_WC_REM_ACCESS_ERR, opcode,
                .length = length, .rkey = mr->rkey, .remote_address = (uintptr_t)pages);
        expect_recv(a, opcode == IBV_WR_SEND ? IBV_WC_LOC_PROT_ERR : IBV_WC_WR_FLUSH_ERR);
    }
}

TEST(implicit_on_demand_region_covers_the_address_space, BOTH | IB)
{
    need(PAGING);
    struct ibv_device_attr_ex device;
    struct ibv_mr *mr = checked(ibv_reg_mr(a->pd, NULL, SIZE_MAX, ON_DEMAND));
    uint8_t *later = map_pages(1, PROT_READ | PROT_WRITE);

    assert_ok(ibv_query_device_ex(a->context, NULL, &device));
    assert_true(device.odp_caps.general_caps & IBV_ODP_SUPPORT_IMPLICIT);
    a->region = (struct region){mr, mr->lkey, mr->rkey, 0};
    connect_pair(a, b, IBV_QPT_RC);
    write_and_read(b, mr->rkey, (uintptr_t)later, 1);
    assert_memory_equal(later, b->memory, 100);
    succeed(b, ATOMIC_ADD, .compare_add = 3);
    assert_int_equal(*word_at(a, 0), 3);
    expect_delivery(a, b);
    expect_delivery(b, a);
    expect_denied(b, mr->rkey, 8);
}

TEST(advice_prefetches_only_on_demand_regions, IB)
{
    need(PAGING);
    const enum ibv_advise_mr_advice write = IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE;
    const uint32_t flush = IBV_ADVISE_MR_FLAG_FLUSH;
    uint8_t *pages = map_pages(2, PROT_READ | PROT_WRITE);
    struct ibv_mr *mr = checked(ibv_reg_mr(a->pd, pages, 2 * PAGE, ON_DEMAND));
    struct ibv_sge sge = {(uintptr_t)pages, PAGE, mr->lkey};
    unsigned char resident[2];

    assert_ok(ibv_advise_mr(a->pd, write, flush, &sge, 1));
    assert_ok(mincore(pages, 2 * PAGE, resident));
    assert_true(resident[0] & 1);
    assert_ok(ibv_advise_mr(a->pd, IBV_ADVISE_MR_ADVICE_PREFETCH, 0, &sge, 1));
    assert_ok(ibv_advise_mr(a->pd, IBV_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT, flush, &sge, 1));
    assert_int_not_equal(ibv_advise_mr(a->pd, 77, flush, &sge, 1), 0);
    sge.length = 3 * PAGE;
    assert_int_equal(ibv_advise_mr(a->pd, write, flush, &sge, 1), EFAULT);
    sge = (struct ibv_sge){a->base, 8, a->region.lkey};
    assert_int_not_equal(ibv_advise_mr(a->pd, write, flush, &sge, 1), 0);
}

TEST(device_memory_is_copied_to_and_from_and_registered, BOTH | IB)
{
    need(DEVICE_MEMORY);
    struct ibv_dm *dm = ibv_alloc_dm(a->context, &(struct ibv_alloc_dm_attr){.length = 4096});

    assert_non_null(dm);
    struct ibv_mr *mr =
        checked(ibv_reg_dm_mr(a->pd, dm, 1024, 1024, FULL_ACCESS | IBV_ACCESS_ZERO_BASED));

    connect_pair(a, b, IBV_QPT_RC);
    write_and_read(b, mr->rkey, 8, 1);
    assert_ok(ibv_memcpy_from_dm(a->memory, dm, 1032, 100));
    expect_filled(a, 0, 100, 1);
    fill(a, 0, 100, 9);
    assert_ok(ibv_memcpy_to_dm(dm, 1028, a->memory, 100));
    succeed(a, IBV_WR_RDMA_WRITE, .address = 4, .length = 100, .lkey = mr->lkey);
    expect_filled(b, 0, 100, 9);
    assert_int_equal(ibv_free_dm(dm), EBUSY);
    assert_ok(ibv_dereg_mr(mr));
    assert_ok(ibv_free_dm(dm));
}

TEST(device_memory_keeps_to_its_bounds, IB)
{
    need(DEVICE_MEMORY);
    struct ibv_device_attr_ex device;

    assert_ok(ibv_query_device_ex(a->context, NULL, &device));
    struct ibv_alloc_dm_attr attr = {.length = device.max_dm_size + 1};

    assert_null(ibv_alloc_dm(a->context, &attr));
    attr.length = 64;
    struct ibv_dm *dm = ibv_alloc_dm(a->context, &attr);

    assert_non_null(dm);
    assert_int_not_equal(ibv_memcpy_to_dm(dm, 60, a->memory, 8), 0);
    if (has(OWN_REFUSALS)) /* In libmlx5 the sum overflows. */
        assert_int_not_equal(ibv_memcpy_from_dm(a->memory, dm, UINT64_MAX - 3, 8), 0);
    assert_refused(ibv_reg_dm_mr(a->pd, dm, 60, 8, IBV_ACCESS_ZERO_BASED), EINVAL);
    assert_refused(ibv_reg_dm_mr(a->pd, dm, 0, 8, IBV_ACCESS_LOCAL_WRITE), EINVAL);
}

TEST(null_region_reads_as_zeros_and_discards_writes, BOTH | IB)
{
    need(NULL_REGIONS);
    struct ibv_mr *null = checked(ibv_alloc_null_mr(a->pd));

    connect_pair(a, b, IBV_QPT_RC);
    for (uint32_t length = 10; length <= 100000; length *= 100) {
        fill(a, 0, length, 1);
        fill(b, 0, length, 2);
        post_recv(a, .length = length, .lkey = null->lkey);
        succeed(b, IBV_WR_SEND, .length = length);
        assert_int_equal(expect_recv(a, IBV_WC_SUCCESS).byte_len, length);
        succeed(a, IBV_WR_RDMA_READ, .length = length, .lkey = null->lkey);
        expect_filled(a, 0, length, 1);
        succeed(a, IBV_WR_RDMA_WRITE, .length = length, .lkey = null->lkey);
        expect_zeros(b, 0, length);
        fill(b, 0, length, 2);
        post_recv(b, .length = length);
        succeed(a, IBV_WR_SEND, .length = length, .lkey = null->lkey);
        expect_recv(b, IBV_WC_SUCCESS);
        expect_zeros(b, 0, length);
    }
    expect_denied(b, null->lkey, a->base);
    assert_ok(ibv_dereg_mr(null));
}
