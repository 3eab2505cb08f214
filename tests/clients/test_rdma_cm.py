"""The example programs of librdmacm, on one host and between two."""

import os
import re

import pytest

from harness import listens_for_rdma_cm as listens
from harness import run_pair, wait_until

PROGRAMS = {
    "rping": ("rping -s -V -C 20 -S 9000", "rping -c -V -C 20 -S 9000 -a {ip}"),
    "rping-ipv6": ("rping -s -V -C 5 -a {ip6}", "rping -c -V -C 5 -a {ip6}"),
    "rping-own-qp": ("rping -s -q -V -C 5", "rping -c -q -V -C 5 -a {ip}"),
    "ucmatose": ("ucmatose -c 8 -m", "ucmatose -c 8 -m -t 8 -a 18 -s {ip}"),
    "udaddy": ("udaddy -c 2", "udaddy -c 2 -s {ip}"),
    "rdma_server": ("rdma_server", "rdma_client -s {ip}"),
    "rdma_xserver": ("rdma_xserver -c r", "rdma_xclient -c r -s {ip}"),
    "rdma_xserver-xrc": ("rdma_xserver -c x", "rdma_xclient -c x -s {ip}"),
    "rstream": ("rstream -T v -S 70000 -C 5 -I 2", "rstream -T v -S 70000 -C 5 -I 2 -s {ip}"),
    "riostream": ("riostream -T v -S 9000 -C 5 -I 2", "riostream -T v -S 9000 -C 5 -I 2 -s {ip}"),
    "ib_send_bw": ("ib_send_bw -R -F -n 100", "ib_send_bw -R -F -n 100 {ip}"),
    "ib_write_lat": ("ib_write_lat -R -F -n 20", "ib_write_lat -R -F -n 20 {ip}"),
    "ib_read_bw": ("ib_read_bw -R -F -n 50 -q 2", "ib_read_bw -R -F -n 50 -q 2 {ip}"),
}


@pytest.fixture(params=["one host", "two hosts"])
def hosts(request, network):
    first = network.add_host()
    return first, first if request.param == "one host" else network.add_host()


def takes_clients(host):
    """For `ready`. riostream asks for its I/O map only after rlisten(), and librdmacm's thread
    gives none to a client that comes in between. It is past that once it spins in raccept()."""
    server = host.network.processes[-1]
    return listens(host) and ("riostream" not in server.label or server.cpu_ticks > 25)


def run_lines(lines, server_host, client_host, options, ready=takes_clients):
    commands = [line.format(ip=server_host.address, ip6=server_host.address6) for line in lines]
    return run_pair(server_host, client_host, *commands, options, ready=ready)


def run_program(name, server_host, client_host, options=""):
    for process in run_lines(PROGRAMS[name], server_host, client_host, options):
        assert process.explanations == []
        assert not re.search(r"(?i)mismatch|fail|error", process.stdout + process.stderr)


@pytest.mark.parametrize("name", PROGRAMS)
def test_program(hosts, name):
    run_program(name, *hosts)


@pytest.mark.parametrize("name", ["rping", "ucmatose", "udaddy", "rdma_xserver-xrc"])
def test_program_on_infiniband(host, name):
    run_program(name, host, host, "--link ib")


def test_rcopy(hosts, network):
    server_host, client_host = hosts
    contents = os.urandom(300_000)
    (network.directory / "original").write_bytes(contents)
    server_host.serve("rcopy", ready=listens)
    client_host.run(f"rcopy original {server_host.address}:copy")
    assert (network.directory / "copy").read_bytes() == contents


def test_cmtime(hosts):
    server_host, client_host = hosts
    # A newer server has room only for as many connections as it is told of.
    server_host.serve("cmtime -c 1000", ready=listens)
    client = client_host.run(f"cmtime -c 1000 -s {server_host.address}")
    assert re.search(r"^(connect\s+:|cm connect\s+\d)", client.stdout, re.MULTILINE)
    assert "event:" not in client.stdout
    # cmtime shares one CQ between its QPs, and tries to destroy it with each.
    assert all("ibv_destroy_" in line for line in client.explanations)


def assert_multicast_arrives(receiver_host, sender_host, options=""):
    receiver = receiver_host.start(
        f"stdbuf -oL mckey -m 239.0.0.1 -b {receiver_host.address} -C 10", options
    )
    receiver.wait_for_output("joined dgid")
    sender_host.run(f"mckey -s -m 239.0.0.1 -b {sender_host.address} -C 10", options)
    assert "test complete" in receiver.wait().stdout


def test_mckey(hosts):
    assert_multicast_arrives(*hosts)


def test_request_reaches_its_listener_among_several_processes(two_hosts):
    server_host, client_host = two_hosts
    ports = range(7001, 7005)
    servers = []
    for count, port in enumerate(ports, 1):
        servers.append(server_host.start(f"rping -s -V -C 3 -p {port}"))
        wait_until(lambda n=count: server_host.proc_net("unix").count("/at/") == n, "a listener")
    clients = [client_host.start(f"rping -c -V -C 3 -p {p} -a {server_host.address}")
               for p in ports]
    for process in clients + servers:
        process.wait()


@pytest.mark.parametrize("bystander", [False, True], ids=["alone", "beside another process"])
def test_no_listener_on_another_host(two_hosts, bystander):
    server_host, client_host = two_hosts
    if bystander:
        server_host.serve("rping -s -p 9999", ready=listens)
    client = client_host.start(f"rping -c -a {server_host.address}").wait(None)
    assert "RDMA_CM_EVENT_REJECTED, error 8" in client.stderr
    assert "nothing listens" in client.explanations[0]


@pytest.mark.parametrize("bystander", [False, True], ids=["alone", "beside another process"])
def test_killed_peer_on_another_host(two_hosts, bystander):
    server_host, client_host = two_hosts
    server = server_host.serve("rping -s", ready=listens)
    if bystander:
        client_host.serve("rping -s -p 9999", ready=listens)
    client = client_host.start(f"rping -c -v -a {server_host.address}")
    client.wait_for_output("ping data")
    client.stop()
    server.wait_for_output("DISCONNECT EVENT")


def test_firewall_is_explained(two_hosts):
    server_host, client_host = two_hosts
    server_host.serve("rping -s", ready=listens)
    server_host.configure(
        ["nft", "add table inet t; add chain inet t c { type filter hook input priority 0; };"
         " add rule inet t c udp dport 4791 drop"]
    )
    client = client_host.start(f"rping -c -C 1 -a {server_host.address}")
    client.wait_for_output("REQ has had no answer.*firewall")
    server_host.configure("nft flush ruleset")
    client.wait()
