"""The stock libmlx5 on `--abi mlx5`, beside the default front end."""

from __future__ import annotations

import time
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from harness import Host, Network
from programs import MIB, Comparison, Pair, perftest_bandwidth, perftest_latency, size_name, ucx

IDLE_SECONDS = 2


def through_ucx(pair: Pair, transport: str, test: str, size: int) -> list[float]:
    return ucx(pair, f"rc_{transport},ud_{transport}", test, size, 2000, pair.options)


def idle_share(host: Host, options: str) -> float:
    """The percentage of one core that a process with 100 QPs takes while it waits for a client."""
    command = "ibv_srq_pingpong -g 0 -q 100 -n 100"
    server = host.serve(command, options)

    def nanoseconds() -> int:
        tasks = Path(f"/proc/{server.pid}/task").iterdir()
        return sum(int((task / "schedstat").read_text().split()[0]) for task in tasks)

    before = nanoseconds()
    time.sleep(IDLE_SECONDS)
    used = nanoseconds() - before
    host.run(f"{command} {host.address}", options)
    server.wait()
    return used / IDLE_SECONDS / 1e7


def comparisons(network: Network) -> Iterator[Comparison]:
    host = network.add_host()
    default = Pair(host, host)
    mlx5 = replace(default, options="--abi mlx5")
    yield Comparison(
        "mlx5: ib_send_lat 8 B", "us", partial(perftest_latency, mlx5, "ib_send_lat", 8, 100_000),
        "the default front end", partial(perftest_latency, default, "ib_send_lat", 8, 100_000),
        at_most=1.5, third_best=True,
    )
    for size in (8, MIB):
        yield Comparison(
            f"mlx5: ib_send_bw {size_name(size)}", "GB/s",
            partial(perftest_bandwidth, mlx5, "ib_send_bw", size),
            "the default front end", partial(perftest_bandwidth, default, "ib_send_bw", size),
        )
    yield Comparison(
        "mlx5: UCX rc_mlx5 tag_lat 8 B", "us", lambda: through_ucx(mlx5, "mlx5", "tag_lat", 8)[1],
        "rc_verbs on mlx5", lambda: through_ucx(mlx5, "verbs", "tag_lat", 8)[1],
    )
    yield Comparison(
        "mlx5: UCX rc_mlx5 tag_bw 1 MiB", "GB/s",
        lambda: through_ucx(mlx5, "mlx5", "tag_bw", MIB)[7] * MIB / 1e9,
        "rc_verbs on mlx5", lambda: through_ucx(mlx5, "verbs", "tag_bw", MIB)[7] * MIB / 1e9,
    )
    yield Comparison(
        "mlx5: idle with 100 QPs", "% of a core", partial(idle_share, host, mlx5.options),
        "mlx4", partial(idle_share, host, "--abi mlx4"),
    )
