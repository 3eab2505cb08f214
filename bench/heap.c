/* What the wrapper of free costs. Run under softhca, which then has regions in and beside the heap.
 *   heap LEAST MOST   the time of a loop of malloc and free, with sizes in that range, over that of
 *                     the same loop with glibc's own free. The two take turns. */
#include <dlfcn.h>
#include <infiniband/verbs.h>

#include "base/random.h"
#include "timing.h"

#define REGIONS 10000
#define BLOCKS  256
#define PASSES  40
#define ROUNDS  501

static void register_regions(void)
{
    struct ibv_device **devices = ibv_get_device_list(NULL);
    struct ibv_context *context = devices && devices[0] ? ibv_open_device(devices[0]) : NULL;
    struct ibv_pd *pd = context ? ibv_alloc_pd(context) : NULL;
    require(pd != NULL, "opening the device");
    for (size_t i = 0; i < REGIONS; i++) {
        size_t length = i % 1000 == 0 ? 1 << 20 : 64 << i % 8;
        require(ibv_reg_mr(pd, malloc(length), length, IBV_ACCESS_LOCAL_WRITE) != NULL,
                "ibv_reg_mr");
    }
}

static double time_loop(void (*release)(void *), uint32_t least, uint32_t most, uint64_t random)
{
    static void *blocks[BLOCKS];
    double start = microseconds();
    for (int i = 0; i < PASSES * BLOCKS; i++) {
        release(blocks[i % BLOCKS]);
        blocks[i % BLOCKS] = malloc(least + random_below(&random, most - least + 1));
    }
    return microseconds() - start;
}

int main(int argc, char **argv)
{
    require(argc == 3, "arguments");
    uint32_t least = (uint32_t)strtoul(argv[1], NULL, 10),
             most = (uint32_t)strtoul(argv[2], NULL, 10);
    void (*frees[])(void *) = {free,
                               (void (*)(void *))dlsym(dlopen("libc.so.6", RTLD_LAZY), "free")};
    register_regions();

    double ratios[ROUNDS], times[2];
    for (uint32_t round = 0; round < ROUNDS; round++) {
        for (uint32_t turn = round; turn < round + 2; turn++)
            times[turn % 2] = time_loop(frees[turn % 2], least, most, round + turn);
        ratios[round] = times[0] / times[1];
    }
    printf("%f\n", median(ratios, ROUNDS));
    return 0;
}
