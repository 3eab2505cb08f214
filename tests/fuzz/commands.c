/* Whatever a program may write to uverbs, rdma_cm and umad, or ask of them by ioctl, in any order.
 * An answer must stay within its buffer, and closing the files must leave nothing behind.
 *
 * Targets: src/frontend/uverbs/command.c src/frontend/uverbs/[a-z]*_commands.c
 * Targets: src/frontend/uverbs/qp_attributes.c src/frontend/uverbs/mlx5/d*.c
 * Targets: src/frontend/uverbs/file.c src/frontend/uverbs/handle.c src/frontend/uverbs/events.c
 * Targets: src/frontend/uverbs/memory_methods.c src/frontend/uverbs/method.c
 * Targets: src/frontend/uverbs/mlx5/methods.c src/frontend/uverbs/scaling.c
 * Targets: src/frontend/rdma_cm src/frontend/umad
 * Wraps: thread_start system_random emulated_attach memory_populate memory_read memory_write
 * Wraps: host_scan roce_create node_connect host_monitor_open routing_find neighbour_is_known
 * Wraps: routing_defaults_to_ipv6_only neighbour_probe_start neighbour_probe_result
 * Wraps: neighbour_wait
 * Short pass: 3000 runs */
#include "commands/calls.h"
#include "process/repeat.h"

static void run(struct bytes input)
{
    process_start(moves_options(&input));
    moves_run(input, KINDS, calls_take);
    process_stop();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    repeat_run(run, (struct bytes){data, size});
    return 0;
}

void fuzz_seed(void)
{
    seed_uverbs();
    seed_rdma_cm();
    seed_umad();
}
