"""Many threads, QPs and processes, each beside few."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from harness import Host, Network
from programs import Comparison, figure, tool


def threads(network: Network, host: Host) -> Iterator[Comparison]:
    def rate(workers: str, calls: str, options: str) -> partial[float]:
        return partial(figure, host, f"{tool(network, 'parallel')} {workers} {calls}", options)

    for way, options in ("", ""), (", on the wire", "--wire"):
        for calls in "classic", "extended":
            yield Comparison(
                f"2 threads, {calls} calls{way}", "M/s", rate("threads 2", calls, options),
                "2 processes", rate("processes 2", calls, options), at_least=0.8,
            )
            yield Comparison(
                f"8 threads, {calls} calls{way}", "M/s", rate("threads 8", calls, options),
                "2 threads", rate("threads 2", calls, options), at_least=0.7,
            )


def crowds(network: Network, host: Host) -> Iterator[Comparison]:
    def cost(arguments: str) -> partial[float]:
        return partial(figure, host, f"{tool(network, 'crowd')} {arguments}", "")

    for name, unit, what, many, few in (
        ("CPU for a SEND among 30,000 busy QPs", "us", "busy", 30_000, 50),
        ("CPU for a SEND from 200 clients that meet RNR", "us", "rnr", 200, 10),
        ("an empty poll beside 200 idle peers", "ns", "idle", 200, 1),
        ("destroying a QP beside 1,000,000 completions", "us", "destroy", 1_000_000, 1000),
    ):
        yield Comparison(
            f"crowd: {name}", unit, cost(f"{what} {many}"), f"with {few:,}", cost(f"{what} {few}"),
            at_most=3,
        )
    yield Comparison(
        "crowd: shared memory of 64 processes, all to all", "MiB", cost("all-to-all 64"),
        "allowed", lambda: 200, at_most=1,
    )


def comparisons(network: Network) -> Iterator[Comparison]:
    host = network.add_host()
    yield from threads(network, host)
    yield from crowds(network, host)
