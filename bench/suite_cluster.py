"""How soon a cluster starts, and how closely its link keeps to --rate and --delay."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from clusters import perftest_rows, start_cluster
from harness import Host, Network
from programs import Comparison, output_of, two_cores

LINKS = {"roce": "RoCE", "ib": "InfiniBand", "iwarp": "iWARP"}


def start_time(host: Host, hosts: int) -> float:
    """In seconds, until a command has run on the last host and the cluster has gone again."""
    cluster = f"{host.network.softhca} cluster --hosts {hosts} softhca on host{hosts} true"
    script = f"start=$(date +%s%N) && {cluster} && echo $(($(date +%s%N) - start))"
    return int(output_of(host.start(["sh", "-c", script], None))) / 1e9


def perftest(host: Host, link: str, options: str, command: str, column: int) -> float:
    first, second = two_cores()
    command = f"timeout 120 {command} -F {'-R' if link == 'iwarp' else ''}"
    script = f"serve host2 taskset -c {first} {command}; taskset -c {second} {command} host2"
    output = output_of(start_cluster(host, f"--link {link} {options}", script))
    return float(perftest_rows(output)[-1][column])


def latency(host: Host, link: str) -> float:
    """The median, in milliseconds."""
    return perftest(host, link, "--delay 1ms", "ib_send_lat -n 200", 4) / 1e3


def comparisons(network: Network) -> Iterator[Comparison]:
    host = network.add_host()
    for hosts, limit in ((4, 0.3), (64, 3.0)):
        yield Comparison(
            f"cluster of {hosts} hosts starts", "s", partial(start_time, host, hosts),
            "the limit", partial(float, limit), at_most=1.0,
        )
    for link, name in LINKS.items():
        yield Comparison(
            f"cluster {name} ib_write_bw", "Gb/s",
            partial(perftest, host, link, "--rate 1gbit", "ib_write_bw -n 1000 --report_gbits", 3),
            "--rate 1gbit", lambda: 1.0, at_least=0.9, at_most=1.1,
        )
        yield Comparison(
            f"cluster {name} ib_send_lat", "ms", partial(latency, host, link),
            "--delay 1ms", lambda: 1.0, at_least=0.85, at_most=1.15,
        )
