"""softhca top, softhca fault and the counters, on stock programs."""

import json
import os
import re
import signal

import pytest

from harness import listens_for_rdma_cm, run_pair, wait_until

COUNTERS = "/sys/class/infiniband/softhca0/ports/1/counters"

# Sends some datagrams to itself, prints what arrived, and stays.
DATAGRAMS = """
import sys, time
import pyverbs.enums as e
from pyverbs.addr import AH, AHAttr, GlobalRoute
from pyverbs.cq import CQ
from pyverbs.device import Context
from pyverbs.mr import MR
from pyverbs.pd import PD
from pyverbs.qp import QP, QPAttr, QPCap, QPInitAttr
from pyverbs.wr import SGE, RecvWR, SendWR

context = Context(name="softhca0")
pd, sent, received = PD(context), CQ(context, 64), CQ(context, 64)
cap = QPCap(max_send_wr=32, max_recv_wr=32)
qp = QP(pd, QPInitAttr(qp_type=e.IBV_QPT_UD, scq=sent, rcq=received, cap=cap), QPAttr())
mr = MR(pd, 4096, e.IBV_ACCESS_LOCAL_WRITE)
route = GlobalRoute(dgid=context.query_gid(1, 0))
ah = AH(pd, attr=AHAttr(port_num=1, is_global=1, gr=route))
for _ in range(32):
    qp.post_recv(RecvWR(sg=[SGE(mr.buf, 4096, mr.lkey)], num_sge=1))
for size in range(4, 36, 4):
    request = SendWR(sg=[SGE(mr.buf, size, mr.lkey)], num_sge=1)
    request.set_wr_ud(ah, qp.qp_num, 0)
    qp.post_send(request)
sizes, deadline = [], time.monotonic() + 50
while len(sizes) < int(sys.argv[1]) and time.monotonic() < deadline:
    sizes += [completion.byte_len - 40 for completion in received.poll()[1]]
print(sizes, "arrived", flush=True)
time.sleep(60)
"""


def datagrams(host, count, options=""):
    process = host.start(["/usr/bin/python3", "-c", DATAGRAMS, count], options)
    process.wait_for_output("arrived")
    return process


def command(host, arguments, status=0):
    return host.start(f"{host.network.softhca} {arguments}", None).wait(status)


def top(host, arguments=""):
    report = json.loads(command(host, f"top --once --json --interval 20 {arguments}").stdout)
    return {process["pid"]: process for process in report["processes"]}


def rping(host, options="", client_options=""):
    """A server and a client that go on for ever."""
    how = {} if "iwarp" in options else {"ready": listens_for_rdma_cm}
    server = host.serve(f"rping -s -a {host.address}", options, **how)
    return server, host.start(f"rping -c -a {host.address}", f"{options} {client_options}")


def busy_qp(host, process):
    qps = top(host).get(process.pid, {}).get("qps")
    return qps[0] if qps and qps[0]["sent_per_second"] and qps[0]["received_per_second"] else None


@pytest.mark.parametrize("link", ["roce", "iwarp"])
def test_top_shows_both_ends(host, link):
    server, client = rping(host, f"--link {link}")
    wait_until(lambda: busy_qp(host, client), "traffic")
    report = top(host)
    assert set(report) == {server.pid, client.pid}
    ours, theirs = (report[process.pid]["qps"][0] for process in (client, server))
    assert (report[client.pid]["program"], report[client.pid]["link"]) == ("rping", link)
    assert (ours["type"], ours["state"], ours["peer"]) == ("RC", "RTS", host.address)
    assert ours["peer_qp"] == (theirs["number"] if link == "roce" else None)
    assert (ours["send_capacity"], ours["receive_capacity"], ours["last_error"]) == (16, 2, None)
    assert set(top(host, f"--pid {client.pid}")) == {client.pid}
    assert top(host, "--fabric other") == {}
    table = command(host, "top --once --interval 1").stdout
    assert re.search(rf"{ours['number']:#x} +RC +RTS +{host.address}\S* +\d+/16 +\d/2 ", table)


def test_top_shows_rules_and_retries(host):
    _, client = rping(host, client_options="--fault duplicate,nth=1 --fault drop,op=send,nth=1")
    wait_until(lambda: busy_qp(host, client), "traffic")
    process = top(host)[client.pid]
    assert [(fault["rule"], fault["strikes"]) for fault in process["faults"]] == [
        ("duplicate,nth=1", 1), ("drop,op=send,nth=1", 1)]
    assert process["qps"][0]["retries"] >= 1 and process["counters"]["send_discards"] == 1


def test_top_shows_the_last_error_and_survives_a_stopped_process(host):
    first, second = datagrams(host, 8), datagrams(host, 8)
    os.kill(second.pid, signal.SIGSTOP)
    silent = {"pid": second.pid, "silent": "it is stopped"}
    wait_until(lambda: top(host)[second.pid] == silent, "it")
    assert f"pid {second.pid} is stopped" in command(host, "fault qp-fatal").stderr
    (qp,) = top(host)[first.pid]["qps"]
    assert (qp["state"], qp["sent"], qp["received"]) == ("ERR", 8, 8)
    assert 'the fault "qp-fatal" was injected' in qp["last_error"]
    os.kill(second.pid, signal.SIGCONT)
    second.wait_for_output('failed: the fault "qp-fatal" was injected')


def test_top_draws_on_a_terminal_until_q(host):
    process = datagrams(host, 8)
    drive = f"""
import os, pty, sys
pid, terminal = pty.fork()
if pid == 0:
    os.execve("{host.network.softhca}", ["softhca", "top"], {{"TERM": "xterm"}})
screen = b""
while b"RETRIES" not in screen:
    screen += os.read(terminal, 4096)
os.write(terminal, b"q")
print(screen)
sys.exit(os.waitpid(pid, 0)[1] != 0)
"""
    screen = host.run(["python3", "-c", drive], None).stdout
    assert f"pid {process.pid}" in screen and "\\x1b[" in screen


def test_counters_are_summed_over_the_fabric(host):
    datagrams(host, 8), datagrams(host, 8), datagrams(host, 8, "--fabric other")
    read = f"cat {COUNTERS}/port_xmit_packets {COUNTERS}/port_rcv_data"
    assert host.run(read).stdout.split() == ["16", str(2 * sum(range(1, 9)))]


def test_processes_can_sum_each_others_counters_at_once(host):
    watch = f"""
read = lambda: int(open("{COUNTERS}/port_xmit_packets").read())
while read() < 16 and time.monotonic() < deadline:
    pass
print({{read() for _ in range(50)}}, "seen", flush=True)
time.sleep(60)
"""
    program = ["/usr/bin/python3", "-c", DATAGRAMS.replace("time.sleep(60)", watch), 8]
    for process in [host.start(program), host.start(program)]:
        process.wait_for_output("seen")
        assert "{16} seen" in process.stdout and not process.explanations


@pytest.mark.parametrize("wire", ["", "--wire"])
def test_datagrams_show_each_packet_fault(host, wire):
    rules = "drop,nth=1;corrupt,nth=1;duplicate,nth=2;delay,nth=3,by=300ms"
    process = datagrams(host, 7, f"{wire} --fault {rules}")
    sizes = json.loads(process.stdout.split(" arrived")[0])
    assert sorted(sizes) == [12, 12, 16, 20, 24, 28, 32]
    counters = top(host)[process.pid]["counters"]
    assert (counters["send_discards"], counters["receive_errors"]) == (1, 1)


def test_a_rule_that_nobody_can_take_is_an_error(host):
    assert "no process is using the device" in command(host, "fault drop", 1).stderr
    process = datagrams(host, 8)
    assert "the last port is number 1" in command(host, "fault drop;port-down,port=2", 1).stderr
    assert top(host)[process.pid]["faults"] == []
    command(host, "fault " + "drop;" * 32)
    assert "up to 32 rules" in command(host, "fault drop", 1).stderr


def test_rules_given_at_the_start_reach_stock_programs(host):
    states = host.run("ibv_devinfo", "--devices 2 --ports 2 --fault port-down,device=1,port=1")
    assert re.findall(r"state:\s+PORT_(\w+)", states.stdout) == ["ACTIVE"] * 2 + ["DOWN", "ACTIVE"]
    refused = host.start("ibv_rc_pingpong -g 0", "--fault fail-create,object=mr").wait(1)
    assert "Couldn't register MR" in refused.stderr and "was injected" in refused.explanations[0]


@pytest.mark.parametrize("wire", ["", "--wire"])
def test_a_delayed_last_ack_outlives_its_sender(host, wire):
    pingpong = "ibv_rc_pingpong -g 0 -n 1"
    server = host.serve(pingpong, f"{wire} --patient")
    host.run(f"{pingpong} {host.address}", f"{wire} --fault delay,op=ack,by=1000s")
    server.wait()


def test_a_stock_pair_gets_through_a_bad_network(two_hosts):
    pingpong = "ibv_rc_pingpong -g 0 -c -n 20 -s 16384"
    # ACKs are spared, since the sender of the last would not be there to repeat it.
    kinds = ["drop", "corrupt", "duplicate", "delay,by=1ms"]
    rules = ";".join(f"{kind},op=send,rate=3%,seed={seed}" for seed, kind in enumerate(kinds))
    _, client = run_pair(*two_hosts, pingpong, options=f"--patient --fault {rules}")
    assert "20 iters" in client.stdout and "invalid data" not in client.stdout
