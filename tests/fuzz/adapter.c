/* The rings, records and doorbells of the adapters, filled with anything while two QPs talk to
 * each other. The adapter may change only its completions, its own indices and a region that is
 * registered as writable, and each completion must name one of the QPs.
 *
 * Targets: src/frontend/uverbs/rings.c src/frontend/uverbs/scan.c
 * Targets: src/frontend/uverbs/mlx4 src/frontend/uverbs/pvrdma src/frontend/uverbs/qedr
 * Targets: src/frontend/uverbs/mlx5 src/frontend/uverbs/mellanox
 * Wraps: thread_start system_random emulated_attach memory_populate memory_read memory_write
 * Wraps: host_scan roce_create node_connect host_monitor_open routing_find neighbour_is_known
 * Wraps: routing_defaults_to_ipv6_only neighbour_probe_start neighbour_probe_result
 * Wraps: neighbour_wait
 * Short pass: 2000 runs */
#include "adapter/driving.h"
#include "process/repeat.h"

static void run(struct bytes input)
{
    driving_start(moves_options(&input));
    moves_run(input, KINDS, driving_take);
    driving_stop();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    repeat_run(run, (struct bytes){data, size});
    return 0;
}
