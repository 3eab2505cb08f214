"""Hosts with routers, several interfaces and addresses that change."""

import re
import time
from pathlib import Path

import pytest

from harness import can_become_nobody, listens_for_rdma_cm, run_pair, wait_until

LINKS = ["roce", "iwarp"]
FAMILIES = ["ipv4", "ipv6"]


def ip(host, *lines):
    for line in lines:
        host.configure(f"ip {line}")


def address_of(host, family):
    return host.address if family == "ipv4" else host.address6


def ready_for(link):
    return None if link == "iwarp" else listens_for_rdma_cm


def cable(first, second, mtu=9000):
    """Joins two hosts by a second link, and returns the second's addresses there by family."""
    ip(first, f"link add eth1 mtu {mtu} type veth peer name eth1 mtu {mtu}"
              f" netns {second.namespaces.pid}")
    for number, host in enumerate((first, second), 1):
        # The first link keeps the lower half of the IPv4 network.
        ip(host, "link set eth1 addrgenmode none",
           f"address add 198.51.100.{128 + number}/25 dev eth1",
           f"address add 2001:db8:1::{number}/64 dev eth1 nodad", "link set eth1 up")
    for host in first, second:
        wait_until(lambda: "state UP" in host.configure("ip link show eth1"), "the second link")
    return {"ipv4": "198.51.100.130", "ipv6": "2001:db8:1::2"}


@pytest.fixture
def routed(network):
    """Two hosts with a router between them, and the far one's addresses."""
    near, router, far = (network.add_host() for _ in range(3))
    addresses = cable(router, far)
    router.configure(["sh", "-c", "cd /proc/sys/net && echo 1 >ipv4/ip_forward"
                                  " && echo 1 >ipv6/conf/all/forwarding"])
    ip(far, "link delete eth0", "route add default via 198.51.100.129",
       "route add default via 2001:db8:1::1")
    ip(near, f"route add 198.51.100.128/25 via {router.address}",
       f"route add 2001:db8:1::/64 via {router.address6}")
    return near, far, addresses


def rping(server_host, client_host, address, link, size=64):
    for process in run_pair(server_host, client_host, f"rping -s -a :: -V -C 2 -S {size}",
                            f"rping -c -V -C 2 -S {size} -a {address}", f"--link {link}",
                            ready=ready_for(link)):
        assert process.explanations == []


def test_programs_cross_a_router(routed):
    """The ping-pongs ask for a hop limit of 1."""
    near, far, addresses = routed
    for program in "ibv_rc_pingpong", "ibv_ud_pingpong":
        for index in 0, 1:
            command = f"{program} -g {index} -n 5"
            run_pair(far, near, command, f"{command} {addresses['ipv4']}")
    for link in LINKS:
        for address in addresses.values():
            rping(far, near, address, link)


def test_connection_has_the_mtu_of_its_own_link(two_hosts):
    client_host, server_host = two_hosts
    for address in cable(client_host, server_host, 1500).values():
        for link in LINKS:
            rping(server_host, client_host, address, link, 8000)


def test_nonlocal_bind_makes_no_address_ours(two_hosts):
    client_host, server_host = two_hosts
    client_host.configure(["sh", "-c", "echo 1 | tee /proc/sys/net/ipv[46]/ip_nonlocal_bind"])
    for link in LINKS:
        for family in FAMILIES:
            rping(server_host, client_host, address_of(server_host, family), link)
        refused = client_host.start(f"rping -s -a {server_host.address}", f"--link {link}")
        assert "not an address of this host" in refused.wait(None).explanations[0]


@pytest.mark.parametrize("link", LINKS)
@pytest.mark.parametrize("address, rest", [("198.51.100.77", "/24"), ("2001:db8::77", "/64 nodad")])
def test_listener_serves_an_address_added_later(two_hosts, link, address, rest):
    client_host, server_host = two_hosts
    server = server_host.serve("rping -s -a :: -C 1", f"--link {link}", ready=ready_for(link))
    ip(server_host, f"address add {address}{rest} dev eth0")
    assert "ping data" in client_host.run(f"rping -c -v -C 1 -a {address}", f"--link {link}").stdout
    server.wait()


@pytest.mark.parametrize("link", LINKS)
@pytest.mark.parametrize("family", FAMILIES)
def test_failover_by_events_alone(two_hosts, build, link, family):
    client_host, server_host = two_hosts
    second = cable(client_host, server_host)[family]
    program, options = build / "tests/clients/failover", f"--devices 2 --link {link}"
    server_host.start([program], options).wait_for_output("listening")
    client = client_host.start([program, address_of(server_host, family), second], options)
    client.wait_for_output("counting on softhca0")
    ip(client_host, "link set eth0 down")
    assert client.wait().stdout.splitlines()[1:] == [
        "the port has failed", "counting on softhca1", "finished"]


@pytest.mark.parametrize("loopback, family", [("127.0.0.1", "ipv4"), ("::1", "ipv6")])
def test_loopback_listener_stays_private_and_clients_are_told(two_hosts, loopback, family):
    host, stranger = two_hosts
    server = host.serve(f"rping -s -C 1 -a {loopback}", ready=listens_for_rdma_cm)
    assert ":12B7 " not in host.proc_net("udp") + host.proc_net("udp6")
    for client_host in host, stranger:
        client = client_host.start(f"rping -c -C 1 -a {address_of(host, family)}").wait(None)
        assert re.search("REJECTED.*bound to loopback", client.explanations[0])
    host.run(f"rping -c -C 1 -a {loopback}")
    assert server.wait().explanations == []


@pytest.mark.parametrize("loopback", ["127.0.0.1", "::1"])
@pytest.mark.parametrize("options", ["", "--abi mlx4"])
def test_datagram_service_on_loopback_opens_no_port(host, loopback, options):
    trace = "strace -f -e trace=bind"
    for process in run_pair(host, host, f"udaddy -b {loopback}", f"udaddy -s {loopback}", options,
                            ready=listens_for_rdma_cm, wrapper=trace):
        assert "bind(" in process.stderr and "htons(4791)" not in process.stderr
    server, _ = run_pair(host, host, "ibv_ud_pingpong -g 0 -e -n 1", None, options, wrapper=trace)
    assert "htons(4791)" in server.stderr


@pytest.mark.parametrize("family", FAMILIES)
def test_client_is_told_of_a_listener_in_another_fabric(host, family):
    host.serve("rping -s -a ::", "--fabric other", ready=listens_for_rdma_cm)
    client = host.start(f"rping -c -C 1 -a {address_of(host, family)}").wait(None)
    assert "in another fabric" in client.explanations[-1]


@pytest.mark.skipif(not can_become_nobody(), reason="a user namespace has only one user")
def test_client_is_told_of_another_users_listener(host):
    host.serve("rping -s -a ::", ready=listens_for_rdma_cm)
    other = "setpriv --reuid 2001 --regid 2001 --clear-groups"
    for family in FAMILIES:
        client = host.start(f"rping -c -C 1 -a {address_of(host, family)}", root=True,
                            wrapper=other).wait(None)
        assert "belongs to user 65534" in client.explanations[-1]


@pytest.mark.parametrize("family", FAMILIES)
def test_dedicated_port_sends_by_its_own_interface(two_hosts, family):
    """Both links are on one network, and the route prefers the first, which is cut."""
    client_host, server_host = two_hosts
    cable(client_host, server_host)
    for host in two_hosts:
        ip(host, "route replace 198.51.100.128/25 dev eth0",
           "route add 198.51.100.128/25 dev eth1 metric 9",
           "route replace 2001:db8:1::/64 dev eth0 metric 256",
           "route append 2001:db8:1::/64 dev eth1 metric 256")
        assert "dev eth0" in host.configure("ip route get 2001:db8:1::9")
        host.configure(["nft", "table inet t { chain c { type filter hook output priority 0;"
                               " oif eth0 udp dport 4791 drop; }; }"])
    for options, device in ("--netdev eth1", "softhca0"), ("--devices 2", "softhca1"):
        command = f"ibv_rc_pingpong -d {device} -g {FAMILIES.index(family)} -n 5"
        run_pair(server_host, client_host, command, f"{command} {server_host.address}", options)


def test_idle_device_sleeps_while_routes_change(host):
    server = host.serve("rping -s", ready=listens_for_rdma_cm)

    def switches():
        tasks = Path(f"/proc/{server.pid}/task").glob("*/status")
        return [re.search(r"\nvoluntary_ctxt_switches:\s*(\d+)", task.read_text())[1]
                for task in tasks]

    def slept_through_a_change():
        before = switches()
        ip(host, f"route replace 198.51.100.200 via {host.address}")
        time.sleep(0.2)
        return switches() == before

    wait_until(slept_through_a_change, "a quiet spell", 10)
