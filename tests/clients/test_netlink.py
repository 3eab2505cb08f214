"""RDMA netlink, as iproute2's `rdma` and the stock libraries use it."""

import json
import re
import signal

import pytest

from harness import listens_for_rdma_cm

MANY_REGIONS = """
import signal
from pyverbs.device import Context
from pyverbs.mr import MR
from pyverbs.pd import PD
from pyverbs.cmid import AddrInfo, CMID
listener = CMID(creator=AddrInfo(src="0.0.0.0", src_service="7471", port_space=0x106, flags=1))
listener.listen()
pd = PD(Context(name="softhca0"))
regions = [MR(pd, 1 + number, 0) for number in range(5000)]
print("ready", flush=True)
signal.pause()
"""


def rdma(host, arguments, options=""):
    process = host.run(f"rdma -j -d {arguments}", options)
    assert process.stderr == ""
    return json.loads(process.stdout)


def resources(host, arguments, options=""):
    """iproute2 6.1 makes a list for each message."""
    shown = rdma(host, f"resource show {arguments}", options)
    return [row for item in shown for row in (item if isinstance(item, list) else [item]) if row]


@pytest.mark.parametrize("link, node_type", [("roce", "ca"), ("ib", "ca"), ("iwarp", "rnic")])
def test_devices_and_links_agree_with_the_verbs(host, link, node_type):
    options = f"--link {link} --devices 2 --ports 2"
    listing = host.run("ibv_devinfo", options).stdout
    devices = rdma(host, "dev show", options)
    assert [device["ifname"] for device in devices] == ["softhca0", "softhca1"]
    for device in devices:
        assert device["node_type"] == node_type and device["node_guid"] in listing
    links = rdma(host, "link show", options)
    assert [(row["port"], row["state"]) for row in links] == [(1, "ACTIVE"), (2, "ACTIVE")] * 2
    (last,) = rdma(host, "link show softhca1/2", options)
    assert last == links[-1]
    if link == "ib":
        assert f"port_lid:\t\t{last['lid']}\n" in listing
    else:
        assert last["netdev"] == "eth0"


def test_link_follows_its_interface_and_cannot_be_changed(host):
    host.configure("ip link set eth0 down")
    (link,) = rdma(host, "link show", "--netdev eth0")
    assert (link["state"], link["physical_state"]) == ("DOWN", "DISABLED")
    system = host.run("rdma system show").stdout.strip()
    assert re.fullmatch("netns exclusive (monitor off )?copy-on-fork on", system)
    assert "not supported" in host.start("rdma link delete softhca0", root=True).wait(None).stderr


@pytest.mark.parametrize("link, family", [("roce", "ipv4"), ("roce", "ipv6"), ("iwarp", "ipv4")])
def test_resources_are_those_of_the_whole_fabric(host, link, family):
    options = f"--link {link}"
    address = host.address if family == "ipv4" else host.address6
    server = host.serve("rping -s -a ::", options,
                        ready=listens_for_rdma_cm if link == "roce" else None)
    client = host.start(f"rping -c -v -a {address}", options)
    client.wait_for_output("ping data")

    qps = {row["pid"]: row for row in resources(host, "qp", options)}
    assert qps.keys() == {server.pid, client.pid}
    assert {(row["type"], row["state"], row["comm"]) for row in qps.values()} == {
        ("RC", "RTS", "rping")}
    if link == "roce":
        assert qps[server.pid]["rqpn"] == qps[client.pid]["lqpn"]
    number = qps[client.pid]["lqpn"]
    (chosen,) = resources(host, f"qp link softhca0/1 lqpn {number}", options)
    assert chosen["pid"] == client.pid

    identifiers = resources(host, "cm_id", options)
    assert sorted(row["state"] for row in identifiers) == ["CONNECT", "CONNECT", "LISTEN"]
    (active,) = [row for row in identifiers if row["pid"] == client.pid]
    assert (active["dst-addr"], active["lqpn"]) == (f"{address}:7174", number)

    (summary,) = resources(host, "", options)
    for kind in "qp", "cm_id", "cq", "mr", "pd":
        assert summary[kind] == len(resources(host, kind, options)) >= 2
    assert resources(host, "qp", f"{options} --fabric other") == []


def test_long_list_arrives_whole_and_a_stopped_process_is_named(host):
    owner = host.start(["/usr/bin/python3", "-c", MANY_REGIONS])
    owner.wait_for_output("ready")
    assert sorted(row["mrlen"] for row in resources(host, "mr")) == list(range(1, 5001))
    owner.popen.send_signal(signal.SIGSTOP)
    assert f"leaves out pid {owner.pid}" in host.run("rdma resource show").explanations[0]


@pytest.mark.parametrize("abi", ["mlx4", "pvrdma"])
def test_stock_libibverbs_learns_the_index_that_only_netlink_gives(host, abi):
    script = """
import ctypes
verbs = ctypes.CDLL("libibverbs.so.1")
verbs.ibv_get_device_list.restype = ctypes.POINTER(ctypes.c_void_p)
devices = verbs.ibv_get_device_list(None)
print(sorted(verbs.ibv_get_device_index(ctypes.c_void_p(devices[i])) for i in range(2)))"""
    assert host.run(["python3", "-c", script], f"--abi {abi} --devices 2").stdout == "[0, 1]\n"
