"""Two processes of one host, beside UCX's shared memory and the bare primitives."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from harness import Network
from programs import (
    MIB,
    Comparison,
    Pair,
    figure,
    iterations,
    perftest_bandwidth,
    perftest_latency,
    size_name,
    tool,
    ucx_bandwidth,
    ucx_latency,
)

SIZES = (8, 64, 512, 4096, 8192, 16384, 65536, 262144, MIB, 8 * MIB)
LARGEST_SMALL = 8192


def latencies(pair: Pair) -> Iterator[Comparison]:
    for size in SIZES[:-1]:
        count = iterations(size, 100_000, 256 * MIB)
        yield Comparison(
            f"ib_send_lat {size_name(size)}", "us",
            partial(perftest_latency, pair, "ib_send_lat", size, count),
            "UCX tag_lat", partial(ucx_latency, pair, "sm", "tag_lat", size, count),
            at_most=1.1 if size == 8 else None, size=size, third_best=size <= LARGEST_SMALL,
        )


def bandwidths(pair: Pair) -> Iterator[Comparison]:
    for command, smallest in (("ib_send_bw", 8), ("ib_write_bw", 8), ("ib_read_bw", 65536)):
        for size in SIZES:
            target = 1.3 if (command, size) == ("ib_write_bw", MIB) else 1.0
            yield Comparison(
                f"{command} {size_name(size)}", "GB/s",
                partial(perftest_bandwidth, pair, command, size),
                "UCX tag_bw", partial(ucx_bandwidth, pair, "sm", "tag_bw", size),
                at_least=target if size >= smallest else None, size=size,
                third_best=smallest <= size <= LARGEST_SMALL,
            )


def other_calls(network: Network, pair: Pair) -> Iterator[Comparison]:
    """The extended calls, and sleeping on completion events."""
    def extended(what: str) -> partial[float]:
        return partial(figure, pair.server, f"{tool(network, 'extended')} {what}", "")

    yield Comparison(
        "ibv_wr_send inline 8 B: latency", "us", extended("latency"),
        "UCX tag_lat", partial(ucx_latency, pair, "sm", "tag_lat", 8, 100_000), third_best=True,
    )
    yield Comparison(
        "ibv_wr_send inline 8 B: rate", "M/s", extended("rate"),
        "UCX tag_bw", lambda: ucx_bandwidth(pair, "sm", "tag_bw", 8) * 1e3 / 8, third_best=True,
    )
    yield Comparison(
        "events: ib_send_lat -e 8 B", "us",
        partial(perftest_latency, pair, "ib_send_lat -e", 8, 10_000), "UCX tag_lat, sleeping",
        partial(ucx_latency, pair, "sm", "tag_lat -I -E sleep", 8, 10_000), third_best=True,
    )


def limits(network: Network, pair: Pair) -> Iterator[Comparison]:
    """UCX's put is a store into memory that UCX itself allocated and both processes map."""
    floor = tool(network, "floor")
    write_latency = partial(perftest_latency, pair, "ib_write_lat", 8)
    write_bandwidth = partial(perftest_bandwidth, pair, "ib_write_bw", MIB)
    yield Comparison(
        "ib_write_lat 8 B", "us", write_latency,
        "process_vm_writev", partial(figure, pair.server, f"{floor} ping-pong"), at_most=1.25,
    )
    yield Comparison(
        "limit: ib_write_lat 8 B", "us", write_latency,
        "process_vm_writev with a guard page", partial(figure, pair.server, f"{floor} guarded"),
    )
    yield Comparison(
        "limit: ib_write_lat 8 B", "us", write_latency,
        "UCX put_lat", partial(ucx_latency, pair, "sm", "ucp_put_lat", 8),
    )
    yield Comparison(
        "limit: ib_write_bw 1 MiB", "GB/s", write_bandwidth,
        "UCX put_bw", partial(ucx_bandwidth, pair, "sm", "ucp_put_bw", MIB),
    )
    yield Comparison(
        "limit: ib_write_bw 1 MiB", "GB/s", write_bandwidth,
        "memcpy", partial(figure, pair.server, f"{floor} memcpy"),
    )
    denied = replace(pair, sandbox=str(network.softhca.parents[1] / "tests/tools/deny-copies"))
    yield Comparison(
        "copies denied: ib_write_bw 1 MiB", "GB/s",
        partial(perftest_bandwidth, denied, "ib_write_bw", MIB),
        "memcpy", partial(figure, pair.server, f"{floor} memcpy"), at_least=0.5,
    )


def costs(network: Network, pair: Pair) -> Iterator[Comparison]:
    def cost(arguments: str) -> partial[float]:
        return partial(figure, pair.server, f"{tool(network, 'costs')} {arguments}", "")

    yield Comparison("opening: time", "ms", cost("open-time"), "allowed", lambda: 10, at_most=1)
    yield Comparison("opening: memory", "MiB", cost("open-memory"), "allowed", lambda: 4, at_most=1)
    yield Comparison("an idle QP", "KiB", cost("qp-memory"), "allowed", lambda: 4, at_most=1)
    yield Comparison(
        "latency among 10,000 QPs and 100,000 MRs", "us", cost("latency 10000 100000"),
        "one of each", cost("latency 0 0"), at_most=1.2,
    )
    for sizes, least, most in ("64 B", 64, 64), ("16 B to 16 KiB", 16, 16384):
        yield Comparison(
            f"malloc and free of {sizes}, among 10,000 MRs", "x",
            partial(figure, pair.server, f"{tool(network, 'heap')} {least} {most}", ""),
            "glibc's own", lambda: 1, at_most=1.05,
        )


def tracing(network: Network, pair: Pair) -> Iterator[Comparison]:
    traced = Pair(pair.server, pair.client, f"--trace {network.directory}/trace.json")
    yield Comparison(
        "--trace: ib_send_bw 4 KiB", "GB/s",
        partial(perftest_bandwidth, traced, "ib_send_bw", 4096),
        "without it", partial(perftest_bandwidth, pair, "ib_send_bw", 4096), at_least=0.5,
    )


def comparisons(network: Network) -> Iterator[Comparison]:
    host = network.add_host()
    pair = Pair(host, host)
    yield from latencies(pair)
    yield from bandwidths(pair)
    yield from other_calls(network, pair)
    yield from limits(network, pair)
    yield from costs(network, pair)
    yield from tracing(network, pair)
