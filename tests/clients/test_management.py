"""The InfiniBand diagnostic tools, and other users of libibumad, mostly with --link ib."""

import os
import re
import signal

import pytest

from harness import listens_for_rdma_cm as serves
from harness import run_pair, wait_until

IB = "--link ib"
TWO_PORTS = "--link ib --ports 2"


def fields(text):
    return dict(re.findall(r"^\s*(\w[\w ]*?)(?::[ \t]*\.*|\.{2,})(\S.*)$", text, re.MULTILINE))


def ask(host, command, options=IB):
    process = host.run(command, options)
    assert process.stderr == ""
    return process.stdout


def test_sysfs_verbs_and_agents_agree(host):
    stat = fields(ask(host, "ibstat"))
    verbs = fields(ask(host, "ibv_devinfo"))
    node = fields(ask(host, f"smpquery nodeinfo {stat['Base lid']}"))
    port = fields(ask(host, "smpquery -D portinfo 0"))
    assert stat["State"] == port["LinkState"] == "Active"
    assert stat["Node GUID"] == node["Guid"] == "0x" + verbs["node_guid"].replace(":", "")
    assert stat["Port GUID"] == node["PortGuid"]
    assert stat["Base lid"] == port["Lid"] == verbs["port_lid"]
    assert int(stat["Capability mask"], 16) == int(port["CapMask"], 16)
    assert (port["LinkWidthActive"], port["LinkSpeedExtActive"]) == ("4X", "25.78125 Gbps")
    assert port["NeighborMTU"] == "4096"


def test_description_and_pkeys(host):
    guid = ask(host, "ibstat -p").strip()
    assert ask(host, f"smpquery -G nodedesc {guid}").rstrip().endswith(f"{host.name} softhca0")
    assert "0xffff 0x7fff 0x8001 0x0001" in ask(host, "smpquery pkeys 4")


def test_missing_lid_times_out(host):
    """libibmad's own timer races with the device's, as on hardware, so its warning varies."""
    process = host.start("smpquery -t 50 nodeinfo 99", IB).wait(255)
    assert "node info query failed" in process.stdout
    assert "no port has LID 99" in process.explanations[0]


def test_path_records(host):
    path = fields(ask(host, "saquery -p --src-to-dst 4:9", TWO_PORTS))
    assert (path["slid"], path["dlid"], path["pkey"], path["mtu"]) == ("4", "9", "0xFFFF", "0x85")
    assert fields(ask(host, "saquery PR --slid 4 --dlid 4 --mtu 0x83", TWO_PORTS))["mtu"] == "0x83"
    assert ask(host, "saquery -p --src-to-dst 4:99", TWO_PORTS) == ""


def test_tables_longer_than_one_mad(host):
    options = "--link ib --devices 3 --ports 2"
    assert len(set(re.findall(r"port_guid\.+(\w+)", ask(host, "saquery", options)))) == 6
    paths = re.findall(r"dlid\.+(\d+)\s+slid\.+(\d+)", ask(host, "saquery -p", options))
    assert len(set(paths)) == 36


def test_ibping(host):
    host.serve("ibping -S", TWO_PORTS, ready=serves)
    assert "2 packets transmitted, 2 received" in ask(host, "ibping -f -c 2 -P 2 4", TWO_PORTS)


# Sends 100 messages of 4096 bytes to itself, then stays, so that its counts do.
TRAFFIC = """
import signal
from pyverbs.addr import AHAttr
from pyverbs.cq import CQ
from pyverbs.device import Context
from pyverbs.mr import MR
from pyverbs.pd import PD
from pyverbs.qp import QP, QPAttr, QPCap, QPInitAttr
from pyverbs.wr import SGE, RecvWR, SendWR
import pyverbs.enums as e

context = Context(name="softhca0")
pd, cq = PD(context), CQ(context, 200)
mr = MR(pd, 4096, e.IBV_ACCESS_LOCAL_WRITE)
qp = QP(pd, QPInitAttr(e.IBV_QPT_UC, scq=cq, rcq=cq, cap=QPCap(100, 100, 1, 1)))
attr = QPAttr(port_num=1, path_mtu=e.IBV_MTU_1024)
attr.ah_attr, attr.dest_qp_num = AHAttr(dlid=4, port_num=1), qp.qp_num
qp.to_rts(attr)
for _ in range(100):
    qp.post_recv(RecvWR(num_sge=1, sg=[SGE(mr.buf, 4096, mr.lkey)]))
    qp.post_send(SendWR(num_sge=1, sg=[SGE(mr.buf, 4096, mr.lkey)]))
completed = 0
while completed < 200:
    completed += cq.poll(200)[0]
print("sent", flush=True)
event = context.get_async_event()
print("event", event.event_type, flush=True)
event.ack()
print("event", context.get_async_event().event_type, flush=True)
signal.pause()
"""


@pytest.fixture
def senders(host):
    started = [host.start(["/usr/bin/python3", "-c", TRAFFIC], IB) for _ in range(2)]
    for process in started:
        process.wait_for_output("sent")
    return started


def test_perfquery_counts_every_process(host, senders):
    def counters(command):
        return fields(host.run(f"{command} -t 20000", IB).stdout)

    for values in counters("perfquery"), counters("perfquery -x"):
        assert values["PortXmitData"] == values["PortRcvData"] == str(2 * 100 * 4096 // 4)
        assert values["PortXmitPkts"] == values["PortRcvPkts"] == str(2 * 100 * 4)
    host.run("perfquery -R -t 20000", IB)
    wait_until(lambda: counters("perfquery")["PortXmitData"] == "0", "the reset")
    os.kill(senders[0].pid, signal.SIGSTOP)
    said = host.run("perfquery -t 20000", IB).explanations[0]
    assert f"leave out pid {senders[0].pid}: it is stopped" in said


def test_port_state_reaches_other_processes(host, senders):
    port_error, port_active = 10, 9
    host.run("ibportstate -D 0 1 disable", IB)
    senders[0].wait_for_output(f"event {port_error}")
    host.run("ibportstate -D 0 1 enable", IB)
    senders[0].wait_for_output(f"event {port_active}")


# Prints its port's state whenever that has changed.
WATCH_STATE = """
import time
from pyverbs.cq import CQ
from pyverbs.device import Context
from pyverbs.pd import PD
from pyverbs.qp import QP, QPInitAttr

context = Context(name="softhca0")
cq = CQ(context, 1)
qp, last = QP(PD(context), QPInitAttr(scq=cq, rcq=cq)), None
for _ in range(6000):
    state = context.query_port(1).state
    if state != last:
        print("state", last := state, flush=True)
    time.sleep(0.01)
"""


def test_a_port_goes_through_init_and_armed(host, senders):
    watcher = host.start(["/usr/bin/python3", "-c", WATCH_STATE], IB)
    states = ["4"]
    for order, name, state in (("down", "Initialize", "2"), ("arm", "Armed", "3"),
                               ("active", "Active", "4")):
        wait_until(lambda: re.findall("[2-4]", watcher.stdout) == states, f"the states {states}")
        assert "event 9" not in senders[0].stdout
        assert fields(ask(host, f"ibportstate -D 0 1 {order}"))["LinkState"] == name
        states.append(state)
    senders[0].wait_for_output("event 10\nevent 9")


def test_group_is_listed_while_it_has_a_member(host):
    member = host.start(f"stdbuf -oL mckey -m 239.1.2.3 -b {host.address}", IB)
    member.wait_for_output("joined dgid")
    gid, lid = re.search(r"joined dgid: (\S+) mlid 0x(\w+)", member.stdout).groups()
    group = fields(ask(host, "saquery -g"))
    assert (group["MGID"], group["Mlid"]) == (gid, f"0x{lid.upper()}")
    member.stop()
    assert ask(host, "saquery -g") == ""


def test_perftest_joins_through_the_administrator(host):
    """ib_send_lat 25.01 frees the device's name before it leaves the group, and so fails."""
    for process in run_pair(host, host, "ib_send_bw -F -c UD -g -n 20", options=IB):
        assert process.explanations == []


@pytest.mark.parametrize("link, nodes", [("ib", "issm0 umad0"), ("roce", "umad0"), ("iwarp", "")])
def test_management_nodes_of_each_link(host, link, nodes):
    listed = ask(host, "ls /dev/infiniband", f"--link {link}").split()
    assert [name for name in listed if name[:4] in ("issm", "umad")] == nodes.split()


def test_roce_has_no_qp0(host):
    assert "needs --link ib" in host.start("smpquery -D nodeinfo 0").wait(255).explanations[0]


# With an address, asks there by a Get. Otherwise answers each Get, to where it came from.
VENDOR_AGENT = """
import ctypes, socket, struct, sys
umad = ctypes.CDLL("libibumad.so.3")
VENDOR_CLASS, GET, RESPONSE, GRH = 0x09, 1, 0x81, 32
port = umad.umad_open_port(None, 0)
start, asks = umad.umad_size(), len(sys.argv) > 1
methods = None if asks else (ctypes.c_long * 2)(1 << GET)
agent = umad.umad_register(port, VENDOR_CLASS, 1, 0, methods)
assert agent >= 0
buffer = ctypes.create_string_buffer(start + 256)

def receive():
    assert umad.umad_recv(port, buffer, ctypes.byref(ctypes.c_int(256)), 50000) == agent
    assert umad.umad_status(buffer) == 0

if asks:
    struct.pack_into(">4B4xQ", buffer, start, 1, VENDOR_CLASS, 1, GET, 7)
    umad.umad_set_addr(buffer, 0, 1, 0, 0x80010000)
    assert umad.umad_send(port, agent, buffer, 256, 0, 0) != 0, "RoCE needs a GRH"
    gids = "/sys/class/infiniband/softhca0/ports/1/gids/"
    index = next(i for i in range(32) if ":ffff:c633:" in open(gids + str(i)).read())
    struct.pack_into("2B2x16s", buffer, GRH, 1, index,
                     socket.inet_pton(socket.AF_INET6, "::ffff:" + sys.argv[1]))
    assert umad.umad_send(port, agent, buffer, 256, 2000, 20) == 0
    receive()
    print(struct.unpack_from(">H", buffer, start + 4)[0], buffer[start + 24:start + 29].decode())
while not asks:
    receive()
    buffer[start + 3], buffer[start + 24:start + 29] = RESPONSE, b"hello"
    struct.pack_into(">I", buffer, 24, 0x80010000)
    assert umad.umad_send(port, agent, buffer, 256, 0, 0) == 0
"""


def test_qp1_on_roce_within_a_host_and_between_hosts(two_hosts):
    """Each host's UDP port is first opened by a bystander, which has to pass the MADs on."""
    near, far = two_hosts
    agent = ["/usr/bin/python3", "-c", VENDOR_AGENT]
    for each in two_hosts:
        each.serve("rping -s", ready=serves)
    assert near.run([*agent, far.address]).stdout.split() == ["12", "\0" * 5]
    far.serve(agent, ready=lambda host: "/mad/" in host.proc_net("unix"))
    for asker in two_hosts:
        assert asker.run([*agent, far.address]).stdout.split() == ["0", "hello"]


# One agent sends another the first segments of many messages, then the last of two of them.
UNFINISHED_MESSAGES = """
import ctypes, struct, sys
umad = ctypes.CDLL("libibumad.so.3")
VENDOR_CLASS, SET, ACTIVE, FIRST, LAST = 0x30, 2, 1, 2, 4
port, oui, start = umad.umad_open_port(None, 0), b"\\1\\2\\3", umad.umad_size()
assert umad.umad_register_oui(port, VENDOR_CLASS, 1, oui, (ctypes.c_long * 2)(1 << SET)) >= 0
sender = umad.umad_register_oui(port, VENDOR_CLASS, 0, oui, None)
buffer = ctypes.create_string_buffer(start + 1024)

def send(transaction, segment, flags):
    struct.pack_into(">4B4xQ8x4BIIx3s", buffer, start, 1, VENDOR_CLASS, 1, SET, transaction,
                     1, 1, ACTIVE | flags, 0, segment, 220, oui)
    umad.umad_set_addr(buffer, int(sys.argv[1]), 1, 0, 0x80010000)
    assert umad.umad_send(port, sender, buffer, 256, 0, 0) == 0

for transaction in range(65):
    send(transaction, 1, FIRST)
send(1, 2, LAST)
send(0, 2, LAST)
send(64, 2, LAST)
for _ in range(2):
    assert umad.umad_recv(port, buffer, ctypes.byref(ctypes.c_int(1024)), 50000) >= 0
    print(*struct.unpack_from(">I", buffer, start + 12))
"""


def test_unfinished_messages_do_not_pile_up(host):
    lid = fields(ask(host, "ibstat"))["Base lid"]
    process = host.run(["/usr/bin/python3", "-c", UNFINISHED_MESSAGES, lid], IB)
    assert process.stdout.split() == ["1", "64"]
    assert "the oldest of 64 that were never finished" in process.explanations[0]
