"""RoCE between two hosts, beside UCX over TCP and bare UDP on the same link."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from harness import Network
from programs import (
    MIB,
    Comparison,
    Pair,
    figure,
    perftest_bandwidth,
    perftest_latency,
    size_name,
    tool,
    two_cores,
    ucx_bandwidth,
    ucx_latency,
)

ROUND_TRIPS = 30_000
BURSTS = 20_000
LOSSY_MESSAGES = 2000
TCP_MESSAGES = 1000
UDP_PORT = f":{18600:04X} "


def bare_udp(network: Network, pair: Pair, arguments: str) -> float:
    first, second = (f"taskset -c {core} {tool(network, 'udp')} {arguments}"
                     for core in two_cores())
    here, there = pair.client.address, pair.server.address
    server = pair.server.serve(
        f"{first} {there} {here} server", None, ready=lambda host: UDP_PORT in host.proc_net("udp")
    )
    result = figure(pair.client, f"{second} {here} {there} client")
    server.wait()
    return result


def latencies(network: Network, pair: Pair) -> Iterator[Comparison]:
    ours = partial(perftest_latency, pair, "ib_send_lat", 8, ROUND_TRIPS)
    yield Comparison(
        "roce: ib_send_lat 8 B", "us", ours,
        "UCX tcp tag_lat", partial(ucx_latency, pair, "tcp", "tag_lat", 8, ROUND_TRIPS),
        at_most=1.1, third_best=True,
    )
    for name, mode in ("bare UDP", "latency"), ("bare UDP with an ACK", "acknowledged"):
        yield Comparison(
            "roce limit: ib_send_lat 8 B", "us", ours,
            name, partial(bare_udp, network, pair, f"{mode} 24 {ROUND_TRIPS}"),
        )


def bandwidths(network: Network, pair: Pair, link_mtu: int) -> Iterator[Comparison]:
    jumbo = link_mtu == 9000
    for command, size, target in (
        ("ib_write_bw", 65536, 0.8), ("ib_write_bw", MIB, 0.5), ("ib_read_bw", MIB, None)
    ):
        yield Comparison(
            f"roce: {command} {size_name(size)}, MTU {link_mtu}", "GB/s",
            partial(perftest_bandwidth, pair, command, size),
            "UCX tcp tag_bw", partial(ucx_bandwidth, pair, "tcp", "tag_bw", size),
            at_least=target if jumbo else None,
        )
    packet = (4096 if jumbo else 1024) + 16
    yield Comparison(
        f"roce limit: ib_write_bw 1 MiB, MTU {link_mtu}", "GB/s",
        partial(perftest_bandwidth, pair, "ib_write_bw", MIB),
        "bare UDP", partial(bare_udp, network, pair, f"bandwidth {packet} {BURSTS}"),
    )


def incast(network: Network) -> Iterator[Comparison]:
    """The program fails, and the benchmark with it, if any WRITE does."""
    host, program = network.add_host(), tool(network, "incast")
    for how, target in ("poll", 0.5), ("wait", None):
        yield Comparison(
            f"roce: 200 clients with 4 QPs each that {how}", "GB/s",
            partial(figure, host, f"{program} 200 {how}", "--wire"),
            "one client", partial(figure, host, f"{program} 1 {how}", "--wire"), at_least=target,
        )


def lossy_pair(network: Network, percent: int) -> Pair:
    """Each host drops that share of all the packets that it gets. They cross the link singly, since
    a burst would be dropped whole. Connections are left to open and close undisturbed."""
    hosts = network.add_host(1500), network.add_host(1500)
    rules = f"tcp flags & (syn | fin) != 0 accept; iif eth0 numgen random mod 100 < {percent} drop"
    for host in hosts:
        host.configure("ip link set eth0 gso_max_segs 1")
        chain = f"chain c {{ type filter hook input priority 0; {rules}; }}"
        host.configure(["nft", f"table inet loss {{ {chain}; }}"])
    return Pair(*hosts)


def losses(network: Network) -> Iterator[Comparison]:
    lossless = lossy_pair(network, 0)
    for percent, target in (1, 0.5), (5, 0.15):
        lossy = lossy_pair(network, percent)
        for command, at_least in ("ib_write_bw", target), ("ib_read_bw", None):
            ours = partial(perftest_bandwidth, command=command, size=65536, count=LOSSY_MESSAGES)
            yield Comparison(
                f"roce: {command} 64 KiB, {percent}% loss", "GB/s", partial(ours, lossy),
                "no loss", partial(ours, lossless), at_least=at_least,
            )
        tcp = partial(
            ucx_bandwidth, transport="tcp", test="tag_bw", size=65536, count=TCP_MESSAGES // percent
        )
        yield Comparison(
            f"roce beside: UCX tcp tag_bw 64 KiB, {percent}% loss", "GB/s", partial(tcp, lossy),
            "no loss", partial(tcp, lossless),
        )


def comparisons(network: Network) -> Iterator[Comparison]:
    pairs = {mtu: Pair(network.add_host(mtu), network.add_host(mtu)) for mtu in (9000, 1500)}
    yield from latencies(network, pairs[9000])
    for mtu, pair in pairs.items():
        yield from bandwidths(network, pair, mtu)
    yield from incast(network)
    yield from losses(network)
