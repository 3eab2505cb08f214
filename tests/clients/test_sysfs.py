"""The sysfs tree and the host's addresses, as ordinary tools see them."""

import ipaddress
import json
import re
from pathlib import Path
from xml.etree import ElementTree

import pytest

DEVICE = "/sys/class/infiniband/softhca0"
CARD = "/sys/devices/pci5348:00/5348:00:01.0"
ROOTS = "/sys/class/infiniband /sys/class/infiniband_verbs /sys/class/misc/rdma_cm /dev/infiniband"

READ_TREE = """
import json, os, sys
texts = {}
for folder, _, names in os.walk(sys.argv[1]):
    for path in (os.path.join(folder, name) for name in names):
        try:
            text = open(path, errors="replace").read()
            texts[os.path.relpath(path, sys.argv[1])] = text.removesuffix("\\n")
        except OSError as error:
            texts[os.path.relpath(path, sys.argv[1])] = error.errno
print(json.dumps(texts))
"""


def read_tree(host, options="", root=DEVICE):
    return json.loads(host.run(["python3", "-c", READ_TREE, root], options).stdout)


def gids(tree):
    """The used entries, in order, as (address, interface)."""
    found = []
    while isinstance(name := tree.get(f"ports/1/gid_attrs/ndevs/{len(found)}"), str):
        address = ipaddress.IPv6Address(tree[f"ports/1/gids/{len(found)}"])
        found.append((str(address.ipv4_mapped or address), name))
    return found


def test_tools_walk_the_same_tree_without_complaint(host):
    found = host.run(f"find {DEVICE}/ -type f -printf '%P\\n'")
    assert set(found.stdout.split()) == set(read_tree(host))
    for command in f"ls -laR {ROOTS}", f"du -s {ROOTS}", f"cp -r {DEVICE}/ports/1/pkeys copy":
        assert host.run(command).stderr == ""
    assert host.run("cat copy/0", None).stdout == "0xffff\n"
    assert host.run(["bash", "-c", f"cat {DEVICE}/ports/*/state"]).stdout == "4: ACTIVE\n"
    assert host.run(f"realpath -e {DEVICE}/ports/../device").stdout == f"{CARD}\n"
    assert re.match(r"crw-rw-rw- .* 231, +192 ", host.run("ls -l /dev/infiniband/uverbs0").stdout)


def test_attributes_agree_with_the_verbs(host):
    for link in "roce", "ib":
        tree = read_tree(host, f"--link {link}")
        listing = host.run("ibv_devinfo -v", f"--link {link}").stdout
        shown = dict(re.findall(r"^\s*(\w+):\s+(\S+)", listing, re.MULTILINE))
        for name in "node_guid", "sys_image_guid", "fw_ver":
            assert tree[name] == shown[name]
        assert tree["ports/1/link_layer"] == shown["link_layer"]
        assert tree["ports/1/cap_mask"] == shown["port_cap_flags"]
        assert int(tree["ports/1/lid"], 16) == int(shown["port_lid"])
        assert int(read_tree(host, root=CARD)["device"], 16) == int(shown["vendor_part_id"])
        assert sum(name.startswith("ports/1/gids/") for name in tree) == int(shown["gid_tbl_len"])
        lanes, speed = int(shown["active_width"][:-1]), float(shown["active_speed"])
        assert tree["ports/1/rate"].startswith(f"{lanes * speed:g} Gb/sec ({lanes}X ")


def test_devices_and_ports_follow_the_options(host):
    options = "--devices 2 --ports 2 --link iwarp"
    tree = read_tree(host, options, "/sys/class/infiniband/softhca1")
    assert tree["ports/2/state"] == "4: ACTIVE" and tree["node_type"] == "4: RNIC"
    assert tree["node_guid"] != read_tree(host, options)["node_guid"]
    verbs = read_tree(host, options, "/sys/class/infiniband_verbs/uverbs1")
    assert (verbs["ibdev"], verbs["dev"]) == ("softhca1", "231:193")


def test_the_default_routes_address_comes_first_and_loopback_last(host):
    host.configure("ip link add other type veth peer name down")
    host.configure("ip link set other addrgenmode none")
    host.configure("ip address add 198.51.100.130/25 dev other")
    host.configure("ip address add 198.51.100.200/32 dev down")
    host.configure("ip link set other up")
    host.configure("ip route add default dev other")
    assert gids(read_tree(host)) == [
        ("198.51.100.130", "other"), (host.address, "eth0"), (host.address6, "eth0"),
        ("127.0.0.1", "lo"), ("::1", "lo"),
    ]
    tree = read_tree(host, "--netdev eth0")
    assert gids(tree) == [(host.address, "eth0"), (host.address6, "eth0")]
    interface = read_tree(host, "--netdev eth0", f"{DEVICE}/device/net/eth0")
    assert (interface["address"], interface["mtu"]) == (host.mac, "9000")
    assert tree["ports/1/gid_attrs/types/0"] == "RoCE v2"


def test_a_host_with_no_address_still_has_a_gid(host):
    host.configure("ip link set eth0 down")
    host.configure("ip link set lo down")
    assert gids(read_tree(host)) == [("127.0.0.1", "lo")]


def test_the_hosts_devices_are_hidden_and_nothing_is_left_behind(host, network):
    host.configure("mount -t tmpfs none /sys/class")
    host.configure("mkdir -p /sys/class/infiniband/mlx5_0 /sys/class/infiniband_verbs/uverbs7")
    listing = "ls /sys/class/infiniband /sys/class/infiniband_verbs"
    shown = host.run(listing).stdout
    assert "softhca0" in shown and "mlx5_0" not in shown and "uverbs7" not in shown
    assert "softhca0" not in host.run(listing, None).stdout
    assert all(path.name.startswith("process") for path in network.directory.iterdir())


def test_ibstatus_works_in_the_tree_and_leaves_nothing(host):
    assert re.search(r"state:\s+4: ACTIVE", host.run("ibstatus", "--link ib").stdout)
    script = f"cd {DEVICE}/ports/1 && cat state && env pwd -P && ls /dev/shm /tmp"
    state, path, *rest = host.run(["sh", "-c", script]).stdout.splitlines()
    assert (state, path) == ("4: ACTIVE", f"{CARD}/infiniband/softhca0/ports/1")
    assert not any("softhca-cwd" in name for name in rest)


def test_an_interface_leads_to_its_device(host):
    host.configure("ip link add eth1 type veth peer name cable")
    host.configure("ip address add 198.51.100.130/25 dev eth1")
    for name in "cable", "eth1":
        host.configure(f"ip link set {name} up")
    for name, device in ("eth0", "softhca0"), ("eth1", "softhca1"):
        shown = host.run(f"ls /sys/class/net/{name}/device/infiniband", "--devices 2").stdout
        assert shown == f"{device}\n"
    assert host.start("ls /sys/class/net/lo/device").wait(None).status != 0

    host.configure("mount -t tmpfs none /sys/class")
    host.configure("mkdir -p /sys/class/net/eth0/device/real")
    assert host.run("ls /sys/class/net/eth0/device").stdout.split() == [
        "infiniband", "infiniband_verbs", "real"]
    assert host.run("ls /sys/class/net/eth0/device/infiniband").stdout == "softhca0\n"


@pytest.mark.parametrize("options, identity", [("", "5348:5348"), ("--abi mlx4", "15b3:1004")])
def test_lstopo_shows_the_adapter_on_its_card(host, options, identity):
    topology = ElementTree.fromstring(host.run("lstopo-no-graphics --of xml", options).stdout)
    (adapter,) = topology.findall(".//object[@name='softhca0']")
    assert adapter.find("info[@name='Port1State']").get("value") == "4"
    if Path("/sys/bus/pci/devices").exists():
        assert f"[{identity}]" in topology.find(".//object[@name='softhca0']/..").get("pci_type")
    node = int(read_tree(host, options, CARD)["numa_node"])
    assert Path(f"/sys/devices/system/node/node{node}").exists() == (node >= 0)
