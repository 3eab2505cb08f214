/* Regions and windows. Each is in `b`, and is reached from `a`. */
#include <sys/mman.h>
#include <unistd.h>

#include "support/support.h"

#define IOVA         0x700000
#define CHANGE(bits) ((IB_MR_MODIFY_REQ){bits})
#define SIGNALED     ((IB_MW_BIND_OPTIONS){.s.SignaledCompletion = 1})

enum {
    TRANSLATION = 1,
    DOMAIN = 2,
    ACCESS = 4
};

static struct region r;

static FSTATUS register_bytes(void *bytes, uintn length, uint16 rights)
{
    r.address = (uintptr_t)bytes;
    return iba_register_mr(b.ca, bytes, length, b.pd, RIGHTS(rights), &r.handle, &r.lkey, &r.rkey);
}

static FSTATUS register_pages(uint64 *pages, uint64 count, uint32 offset)
{
    return iba_register_pmr(b.ca, IOVA + offset, pages, count, offset, b.pd, RIGHTS(ALL), &r.handle,
                            &r.address, &r.lkey, &r.rkey);
}

static FSTATUS register_runs(IB_MR_PHYS_BUFFER *runs, uint64 count, uint64 iova)
{
    return iba_register_contig_pmr(b.ca, iova, runs, count, 0, b.pd, RIGHTS(ALL), &r.handle,
                                   &r.address, &r.lkey, &r.rkey);
}

static FSTATUS modify(uint16 what, uint32 offset, IB_HANDLE pd, uint16 rights)
{
    return iba_modify_mr(r.handle, CHANGE(what), b.bytes + offset, 8, pd, RIGHTS(rights), &r.handle,
                         &r.lkey, &r.rkey);
}

/* Writes "abcd". */
static IB_WC_STATUS write_at(uint64 address)
{
    strcpy((char *)a.bytes, "abcd");
    return rdma(WROpRdmaWrite, address, r.rkey, 4);
}

static uint64 length_of(IB_HANDLE mr)
{
    uint64 length;
    ok(iba_query_mr(mr, NULL, &length, NULL, NULL, NULL, NULL));
    return length;
}

TEST(a_region_is_as_registered)
{
    ok(register_bytes(b.bytes + 3, 100, READ));
    struct region got;
    IB_HANDLE pd;
    IB_ACCESS_CONTROL rights;
    uint64 length;
    ok(iba_query_mr(r.handle, &got.address, &length, &pd, &rights, &got.lkey, &got.rkey));
    assert_true(got.address == r.address && length == 100 && pd == b.pd);
    assert_true(rights.AsUINT16 == READ && got.lkey == r.lkey && got.rkey == r.rkey);
    same(rdma(WROpRdmaRead, r.address, r.rkey, 100), WRStatusSuccess);
    same(write_at(r.address), WRStatusRemoteAccess);
    ok(iba_deregister_mr(r.handle));
    same(rdma(WROpRdmaRead, r.address, r.rkey, 100), WRStatusRemoteAccess);
    invalid(iba_deregister_mr(r.handle));
    invalid(iba_query_mr(r.handle, NULL, NULL, NULL, NULL, NULL, NULL));
}

TEST(refuses_a_bad_region)
{
    void *constant = mmap(NULL, PAGE, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    expect(FPROTECTION, register_bytes(constant, 1, LOCAL));
    munmap(constant, PAGE);
    expect(FPROTECTION, register_bytes(NULL, 1, 0));
    invalid(register_bytes(b.bytes, 1, WRITE));
    invalid(register_bytes(b.bytes, 1, RESERVED));
    invalid(iba_register_mr(b.ca, b.bytes, 1, a.pd, RIGHTS(0), &r.handle, NULL, NULL));
    invalid(iba_register_mr(b.ca, b.bytes, 1, b.pd, RIGHTS(0), NULL, NULL, NULL));
    invalid(iba_register_mr(NULL, b.bytes, 1, b.pd, RIGHTS(0), &r.handle, NULL, NULL));
}

TEST(a_region_and_its_sharer_keep_pages_that_are_replaced)
{
#if defined(__SANITIZE_THREAD__) || defined(__SANITIZE_ADDRESS__)
    skip(); /* The sanitizer's mmap comes before the library's, and passes it by. */
#endif
    int flags = MAP_PRIVATE | MAP_ANONYMOUS;
    char *page = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, flags, -1, 0);
    ok(register_bytes(page, PAGE, ALL));
    assert_ptr_equal(mmap(page, PAGE, PROT_READ, flags | MAP_FIXED, -1, 0), page);
    same(write_at(r.address), WRStatusSuccess);
    assert_string_equal(page, "");

    struct region shared;
    ok(iba_register_smr(r.handle, IOVA, b.pd, RIGHTS(ALL), &shared.handle, &shared.address,
                        &shared.lkey, &shared.rkey));
    ok(iba_deregister_mr(r.handle));
    memset(a.bytes, 0, 8);
    same(rdma(WROpRdmaRead, IOVA, shared.rkey, 4), WRStatusSuccess);
    assert_string_equal((char *)a.bytes, "abcd");
    munmap(page, PAGE);
}

TEST(a_list_of_pages_is_one_region)
{
    uint32 page = getpagesize();
    uint64 pages[] = {b.region.address + 3 * page, b.region.address, b.region.address + page};
    ok(register_pages(pages, 3, page - 2));
    same(r.address, IOVA + page - 2);
    same(length_of(r.handle), 2 * page + 2);
    same(write_at(r.address), WRStatusSuccess);
    assert_memory_equal(b.bytes + 4 * page - 2, "ab", 2);
    assert_string_equal((char *)b.bytes, "cd");
    same(write_at(r.address + 2 * page - 1), WRStatusRemoteAccess);

    ok(iba_modify_pmr(r.handle, CHANGE(TRANSLATION), 0, &pages[2], 1, 8, NULL, RIGHTS(0), &r.handle,
                      &r.address, &r.lkey, &r.rkey));
    same(r.address, 0);
    same(write_at(0), WRStatusSuccess);
    assert_string_equal((char *)b.bytes + page + 8, "abcd");
    invalid(iba_modify_pmr(r.handle, CHANGE(TRANSLATION), 0, NULL, 1, 0, NULL, RIGHTS(0), &r.handle,
                           NULL, NULL, NULL));
}

TEST(a_list_of_runs_is_one_region)
{
    IB_MR_PHYS_BUFFER runs[] = {{b.region.address + 2 * PAGE, 2 * PAGE}, {b.region.address, PAGE}};
    ok(register_runs(runs, 2, IOVA));
    same(length_of(r.handle), 3 * PAGE);
    same(write_at(IOVA + 2 * PAGE - 1), WRStatusSuccess);
    same(b.bytes[BUFFER_SIZE - 1], 'a');
    assert_string_equal((char *)b.bytes, "bcd");
    ok(iba_modify_contig_pmr(r.handle, CHANGE(TRANSLATION | ACCESS), IOVA, runs + 1, 1, 0, NULL,
                             RIGHTS(READ), &r.handle, &r.address, &r.lkey, &r.rkey));
    same(length_of(r.handle), PAGE);
    same(write_at(IOVA), WRStatusRemoteAccess);
    invalid(iba_modify_contig_pmr(r.handle, CHANGE(TRANSLATION), 0, runs, 0, 0, NULL, RIGHTS(0),
                                  &r.handle, NULL, NULL, NULL));
}

TEST(refuses_bad_pages)
{
    uint64 good = b.region.address, odd = good + 1, missing = PAGE;
    invalid(register_pages(NULL, 1, 0));
    invalid(register_pages(&good, 0, 0));
    invalid(register_pages(&good, UINT64_MAX, 0));
    invalid(register_pages(&good, 1, getpagesize()));
    invalid(register_pages(&odd, 1, 0));
    expect(FPROTECTION, register_pages(&missing, 1, 0));
    invalid(register_runs(&(IB_MR_PHYS_BUFFER){good, 100}, 1, 0));
    invalid(register_runs(&(IB_MR_PHYS_BUFFER){good, 0}, 1, 0));
    invalid(register_runs(&(IB_MR_PHYS_BUFFER){good, -(uint64)PAGE}, 1, 0));
    expect(FPROTECTION, register_runs(&(IB_MR_PHYS_BUFFER){missing, PAGE}, 1, 0));
}

TEST(a_run_at_zero_covers_all_of_memory)
{
    ok(register_runs(&(IB_MR_PHYS_BUFFER){0, -(uint64)PAGE}, 1, 0));
    ok(modify(ACCESS, 0, NULL, LOCAL | WRITE));
    same(write_at(b.region.address + 5), WRStatusSuccess);
    assert_string_equal((char *)b.bytes + 5, "abcd");
    assert_int_not_equal(write_at(PAGE), WRStatusSuccess);
}

TEST(a_modified_region_has_a_new_handle)
{
    ok(register_bytes(b.bytes, 8, READ));
    IB_HANDLE old = r.handle;
    ok(modify(TRANSLATION | ACCESS, 100, NULL, ALL));
    invalid(iba_deregister_mr(old));
    same(write_at(b.region.address), WRStatusRemoteAccess);
    same(write_at(b.region.address + 100), WRStatusSuccess);
    assert_string_equal((char *)b.bytes + 100, "abcd");
}

TEST(a_refused_modification_changes_only_the_handle)
{
    ok(register_bytes(b.bytes, 8, ALL));
    IB_HANDLE old = r.handle;
    invalid(modify(ACCESS, 0, NULL, WRITE));
    invalid(modify(ACCESS, 0, NULL, RESERVED));
    invalid(modify(DOMAIN, 0, a.pd, 0));
    invalid(modify(0, 0, NULL, 0));
    invalid(modify(8, 0, NULL, 0));
    expect(FPROTECTION, iba_modify_mr(r.handle, CHANGE(TRANSLATION), NULL, 1, NULL, RIGHTS(0),
                                      &r.handle, NULL, NULL));
    invalid(iba_modify_mr(r.handle, CHANGE(ACCESS), NULL, 0, NULL, RIGHTS(0), NULL, NULL, NULL));
    same(write_at(r.address), WRStatusSuccess);
    r.handle = old;
    invalid(modify(ACCESS, 0, NULL, 0));
    assert_null(r.handle);
}

TEST(a_region_with_no_domain_is_out_of_reach)
{
    IB_HANDLE pd = b.pd;
    ok(register_bytes(b.bytes, 8, ALL));
    ok(modify(DOMAIN, 0, NULL, 0));
    ok(iba_query_mr(r.handle, NULL, NULL, &pd, NULL, NULL, NULL));
    assert_null(pd);
    same(write_at(r.address), WRStatusRemoteAccess);
    ok(modify(DOMAIN, 0, b.pd, 0));
    same(write_at(r.address), WRStatusSuccess);
}

static FSTATUS bind(IB_HANDLE mw, IB_R_KEY current, IB_L_KEY lkey, uint64 length, uint16 rights)
{
    return iba_post_bind_mw(b.qp, 4, mw, current, NULL, lkey, b.region.address + 16, length,
                            RIGHTS(rights), SIGNALED, &r.rkey);
}

static IB_HANDLE make_window(void)
{
    IB_HANDLE mw;
    ok(iba_create_mw(b.ca, b.pd, &mw, &r.rkey));
    connect_sides(QPTypeReliableConnected);
    return mw;
}

TEST(a_window_opens_part_of_a_region)
{
    IB_HANDLE pd, mw = make_window();
    IB_R_KEY queried, first = r.rkey;
    ok(bind(mw, first, b.region.lkey, 4, WRITE));
    IB_WORK_COMPLETION got = take(&b);
    assert_true(got.Status == WRStatusSuccess && got.WcType == WCTypeMWBind && got.WorkReqId == 4);
    ok(iba_query_mw(mw, &pd, &queried));
    assert_true(pd == b.pd && queried == r.rkey && queried != first);
    same(write_at(b.region.address + 17), WRStatusRemoteAccess);
    same(write_at(b.region.address + 16), WRStatusSuccess);
    assert_string_equal((char *)b.bytes + 16, "abcd");
    expect(FBUSY, iba_deregister_mr(b.region.handle));
    r.handle = b.region.handle;
    expect(FBUSY, iba_modify_mr(r.handle, CHANGE(ACCESS), NULL, 0, NULL, RIGHTS(0), &r.handle, NULL,
                                NULL));

    ok(bind(mw, r.rkey, 0, 0, 0));
    same(take(&b).Status, WRStatusSuccess);
    ok(iba_deregister_mr(r.handle));
    ok(iba_destroy_mw(mw));
    invalid(iba_destroy_mw(mw));
    invalid(iba_query_mw(mw, NULL, NULL));
}

TEST(binds_with_the_older_request)
{
    IB_HANDLE mw = make_window();
    IB_WORK_REQ work = {
        .Operation = WROpMWBind,
        .Req.MWBind = {mw, r.rkey, NULL, segment(&b, 0, 4), RIGHTS(WRITE), SIGNALED, 0}};
    ok(iba_post_send(b.qp, &work));
    same(take(&b).Status, WRStatusSuccess);
    r.rkey = work.Req.MWBind.NewRkey;
    same(write_at(b.region.address), WRStatusSuccess);
}

TEST(refuses_a_bad_window_or_bind)
{
    IB_HANDLE other, mw = make_window();
    IB_R_KEY key = r.rkey;
    invalid(iba_create_mw(b.ca, a.pd, &other, NULL));
    invalid(iba_create_mw(b.ca, b.pd, NULL, NULL));
    invalid(bind(b.pd, key, b.region.lkey, 4, READ));
    invalid(bind(mw, key ^ 1, b.region.lkey, 4, READ));
    invalid(bind(mw, key, b.region.lkey ^ 1, 4, READ));
    invalid(bind(mw, key, b.region.lkey, 4, RESERVED));
    invalid(iba_post_bind_mw(b.qp, 0, mw, key, NULL, 0, 0, 0, RIGHTS(0), SIGNALED, NULL));
    invalid(iba_post_bind_mw(NULL, 0, mw, key, NULL, 0, 0, 0, RIGHTS(0), SIGNALED, &key));
    invalid(iba_post_bind_mw(b.qp, 0, mw, key, NULL, 0, 0, 0, RIGHTS(0), (IB_MW_BIND_OPTIONS){1},
                             &key));
    ok(bind(mw, key, b.region.lkey, BUFFER_SIZE, READ));
    same(take(&b).Status, WRStatusMWBind);
    for (int i = 0; i < DEPTH; i++)
        ok(bind(mw, key, 0, 0, 0));
    expect(FINSUFFICIENT_RESOURCES, bind(mw, key, 0, 0, 0));
    ok(iba_reset_qp(b.qp, NULL));
    expect(FINVALID_STATE, bind(mw, key, b.region.lkey, 4, READ));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        CASE(a_region_is_as_registered),
        CASE(refuses_a_bad_region),
        CASE(a_region_and_its_sharer_keep_pages_that_are_replaced),
        CASE(a_list_of_pages_is_one_region),
        CASE(a_list_of_runs_is_one_region),
        CASE(refuses_bad_pages),
        CASE(a_run_at_zero_covers_all_of_memory),
        CASE(a_modified_region_has_a_new_handle),
        CASE(a_refused_modification_changes_only_the_handle),
        CASE(a_region_with_no_domain_is_out_of_reach),
        CASE(a_window_opens_part_of_a_region),
        CASE(binds_with_the_older_request),
        CASE(refuses_a_bad_window_or_bind),
    };
    isolate();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
