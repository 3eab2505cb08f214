"""Runs one measuring program, or a pair pinned to a core each, and returns its figure."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from harness import Host, Network, Process
from ucx import ucx_settings

MIB = 1 << 20


@dataclass(frozen=True)
class Comparison:
    """A figure of softhca's beside a peer's. The target, if any, bounds ours / theirs."""

    name: str
    unit: str
    ours: Callable[[], float]
    peer_name: str
    theirs: Callable[[], float]
    at_most: float | None = None
    at_least: float | None = None
    size: int | None = None  # Set on the rows that are plotted against the message size.
    # Two cores may share a cache in one run and not in the next, which rules a small message's
    # time. Such a row compares each side's third best of nine short runs.
    third_best: bool = False


@dataclass(frozen=True)
class Pair:
    """Where a server and its client run, and softhca's options for both."""

    server: Host
    client: Host
    options: str = ""
    ready: Callable[[Host], object] | None = None  # If the server listens on no TCP port.
    sandbox: str = ""  # A command that both run under.

    def run(self, command: str, options: str | None, **how: object) -> Process:
        first, second = (f"taskset -c {core} {self.sandbox}" for core in two_cores())
        ready = self.ready if options is not None else None
        server = self.server.serve(command, options, wrapper=first, ready=ready, **how)
        client = self.client.start(
            f"{command} {self.server.address}", options, wrapper=second, **how
        )
        output_of(client)
        server.wait()
        return client


def output_of(process: Process) -> str:
    """Waits for success, in the kernel, which keeps this process off the two cores."""
    os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)
    assert process.status == 0, process.transcript()
    return str(process.stdout)


def two_cores() -> tuple[int, int]:
    cores = sorted(os.sched_getaffinity(0))
    return cores[0], cores[1 % len(cores)]


def size_name(size: int) -> str:
    if size >= MIB:
        return f"{size // MIB} MiB"
    return f"{size // 1024} KiB" if size >= 1024 else f"{size} B"


def iterations(size: int, most: int = 1_000_000, volume: int = 1536 * MIB) -> int:
    """Enough for a few tenths of a second, in the hundreds that perftest signals by."""
    return max(200, min(most, volume // size)) // 100 * 100


def perftest(pair: Pair, command: str) -> list[float]:
    client = pair.run(f"timeout 120 {command} -F", pair.options)
    rows = [line.split() for line in client.stdout.splitlines()]
    return [float(field) for field in [row for row in rows if row and row[0].isdigit()][-1]]


def perftest_latency(pair: Pair, command: str, size: int, count: int = 200_000) -> float:
    """The median, in microseconds."""
    return perftest(pair, f"{command} -s {size} -n {count}")[4]


def perftest_bandwidth(pair: Pair, command: str, size: int, count: int | None = None) -> float:
    """In GB/s."""
    row = perftest(pair, f"{command} -s {size} -n {count or iterations(size)} --noPeak")
    return row[4] * size / 1e3


def ucx(
    pair: Pair, transport: str, test: str, size: int, count: int, options: str | None = None
) -> list[float]:
    """Under softhca only if there are `options`."""
    command = f"timeout 120 ucx_perftest -t {test} -s {size} -n {count} -w {count // 20} -f -v"
    client = pair.run(command, options, **ucx_settings({"UCX_TLS": transport}))
    return [float(field) for field in client.stdout.split()[-1].split(",")]


def ucx_latency(pair: Pair, transport: str, test: str, size: int, count: int = 200_000) -> float:
    """The median, in microseconds."""
    return ucx(pair, transport, test, size, count)[1]


def ucx_bandwidth(
    pair: Pair, transport: str, test: str, size: int, count: int | None = None
) -> float:
    """In GB/s."""
    return ucx(pair, transport, test, size, count or iterations(size))[7] * size / 1e9


def tool(network: Network, name: str) -> Path:
    """One of this folder's C programs."""
    return Path(network.softhca.parents[1], "bench", name)


def figure(host: Host, command: str, options: str | None = None) -> float:
    """Runs a program that prints one number."""
    return float(output_of(host.start(f"timeout 120 {command}", options)))
