"""Why a peer that is alive does not answer, and the UDP port when another has it."""

import os
import re
import signal
from pathlib import Path

import pytest

import roce_peer
from harness import can_become_nobody, run_pair, wait_until
from test_network import FAMILIES, address_of, ip, routed  # noqa: F401

PINGPONG = "stdbuf -oL ibv_rc_pingpong -e -s 64"


def failure(server_host, client_host, arguments, server_address, **how):
    server_host.serve(f"{PINGPONG} {arguments}", how.pop("server_options", ""))
    client = client_host.start(f"{PINGPONG} {arguments} {server_address}", **how).wait(1)
    return client.explanations[0]


def port_is_open(host):
    return ":12B7 " in host.proc_net("udp6")


def gid_index(host, address):
    listing = host.run("ibv_devinfo -v").stdout
    return re.search(rf"GID\[ *(\d+)\]:\s*(::ffff:)?{address},", listing)[1]


@pytest.mark.parametrize("address, words", [
    ("127.0.0.1", "is a loopback address"),
    ("::1", "is a loopback address"),
    ("198.51.100.200", "which is this host's own"),
])
def test_gid_that_both_hosts_have(two_hosts, address, words):
    """Root and nobody draw their QP numbers from different ranges, so none can match by chance."""
    server_host, client_host = two_hosts
    for host in two_hosts:
        ip(host, "address add 198.51.100.200/32 dev eth0")
    index = gid_index(client_host, address)
    assert words in failure(server_host, client_host, f"-g {index}", server_host.address, root=True)


def test_peer_in_another_fabric(host):
    said = failure(host, host, "-g 0", host.address, server_options="--fabric b", root=True)
    assert "in a process of another fabric" in said


@pytest.mark.skipif(not can_become_nobody(), reason="a user namespace has only one user")
def test_peer_of_another_user(host):
    """Two users can draw the same number, and then each QP is connected to itself."""
    other = "setpriv --reuid 2001 --regid 2001 --clear-groups"
    for port in range(18515, 18520):
        server = host.serve(f"{PINGPONG} -g 0 -p {port}")
        client = host.start(f"{PINGPONG} -g 0 -p {port} {host.address}", root=True, wrapper=other)
        if len(set(re.findall(r"QPN (\w+)", client.wait(None).stdout))) == 2:
            break
        server.stop()
    assert "in a process of user 65534" in client.explanations[0]


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("obstacle", ["hop limit", "no route", "no neighbour"])
def test_obstacle_on_the_way(routed, network, family, obstacle):  # noqa: F811
    """The programs meet by TCP at another address, where nothing is in the way."""
    near, far, addresses = routed
    router = network.hosts[1]
    if obstacle == "hop limit":
        ip(near, f"route add {addresses[family]} via {address_of(router, family)} hoplimit 1")
        expected = f"reach their hop limit at {address_of(router, family)}"
    elif obstacle == "no route":
        ip(router, f"route add throw {addresses[family]}")
        expected = f"{address_of(router, family)} has no route to {addresses[family]}"
    else:
        router.configure(["sh", "-c",
                          "echo 20 | tee /proc/sys/net/ipv[46]/neigh/eth0/retrans_time_ms"])
        ip(router, f"route add {addresses[family]} dev eth0")
        expected = f"{address_of(router, family)} gets no answer to"
    meeting_place = addresses["ipv4"]
    if family == "ipv4":
        meeting_place = "198.51.100.131"
        ip(far, f"address add {meeting_place}/25 dev eth1")
    assert expected in failure(far, near, f"-g {FAMILIES.index(family)}", meeting_place)


def test_full_socket_buffer_is_named(two_hosts, build):
    host, far = two_hosts
    preload = f"LD_PRELOAD=$LD_PRELOAD:{build}/tests/tools/usual-buffers.so"
    server = host.serve(["sh", "-c", f"{preload} exec stdbuf -oL ibv_ud_pingpong -g 0 -e -s 64"])
    number = re.search(r"QPN (0x\w+)", server.stdout)[1]
    os.kill(server.pid, signal.SIGSTOP)
    run_peer(host, far, "flood", number)
    os.kill(server.pid, signal.SIGCONT)

    def explained():
        run_peer(host, far, "flood", number)
        return "socket buffer was full" in server.stderr

    server.wait_for(explained, "the explanation")


def run_peer(target, host, mode, argument):
    script = Path(roce_peer.__file__).read_text()
    host.run(["python3", "-c", script, mode, host.address, target.address, argument], None)


def test_opcode_that_the_device_lacks_gets_a_nak(two_hosts):
    server = two_hosts[0].serve(f"{PINGPONG} -g 0")
    run_peer(*two_hosts, "flush", 18515)
    assert "an opcode that the device lacks" in server.wait(1).stderr


@pytest.mark.parametrize("family", FAMILIES)
def test_listener_gets_the_port_when_it_comes_free(two_hosts, family):
    host, far = two_hosts
    earlier = host.serve("rping -s", "--fabric earlier", ready=port_is_open)
    server = host.serve("rping -s -a :: -C 1",
                        ready=lambda _: re.search("/default/at/", host.proc_net("unix")))
    earlier.stop()
    wait_until(lambda: port_is_open(host), "the port")
    far.run(f"rping -c -C 1 -a {address_of(host, family)}")
    assert server.wait().explanations == []


def test_taken_port_is_mentioned_only_when_it_matters(two_hosts):
    host, far = two_hosts
    host.serve("rping -s", "--fabric earlier", ready=port_is_open)
    for process in run_pair(host, host, "ibv_ud_pingpong -g 0 -e -n 10"):
        assert process.explanations == []
    said = failure(far, host, "-g 0", far.address)
    assert "UDP port 4791 is not open: another fabric" in said
