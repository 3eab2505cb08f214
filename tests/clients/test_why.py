"""softhca why, and run --timeout."""

import json
import os
import re
import signal
from pathlib import Path

import pytest

from clusters import run_cluster, start_cluster
from harness import listens_for_rdma_cm, wait_until
from test_bugs import HANGS

TIMEOUT = 88


@pytest.fixture
def bugs(build):
    return build / "examples/bugs"


def why(host, *options):
    return host.run([host.network.softhca, "why", *options], None).stdout


def why_until(host, condition):
    """A program takes a moment to reach its hang."""
    answers = []

    def holds():
        answers.append(json.loads(why(host, "--json")))
        return answers[-1]["processes"] and condition(answers[-1])

    wait_until(holds, "the reason", timeout=20)
    return answers[-1]


def leads_with(kind, words):
    def condition(answer):
        reason = answer["processes"][0]["reasons"][0]
        return reason["kind"] == kind and re.search(words, reason["message"])

    return condition


@pytest.mark.parametrize("name", HANGS)
def test_the_cause_comes_first(host, bugs, name):
    host.start([bugs / name])
    answer = why_until(host, leads_with(*HANGS[name]))
    assert answer["processes"][0]["program"] == name


def test_the_oldest_request_has_its_age_and_its_obstacle(host, bugs):
    host.start([bugs / "hang_receive_after_send"], "--wire")
    answer = why_until(host, lambda answer: any(
        request["least_age"] > 0.4 for request in answer["processes"][0]["requests"]))
    (request,) = answer["processes"][0]["requests"]
    assert (request["wr_id"], request["opcode"], request["bytes"]) == ("1", "SEND", 64)
    assert "has no receive posted" in request["blocked_by"]


def test_a_verbs_event_that_is_not_acknowledged(host, bugs):
    host.start([bugs / "unacknowledged_event"])
    why_until(host, leads_with("unacknowledged", "ibv_destroy_cq cannot return: .*ack_cq_events"))


def test_a_stock_provider_that_is_not_armed_again(host, bugs):
    host.start([bugs / "hang_not_rearmed"], "--abi mlx4")
    why_until(host, leads_with("cq-not-armed", "ibv_req_notify_cq"))


def test_a_peer_that_is_stopped(host):
    command = "ibv_rc_pingpong -g 0 -n 2000000000 -e"
    server = host.serve(command)
    client = host.start(f"{command} {host.address}")
    why_until(host, leads_with("busy", r"making progress: \d+ messages"))
    os.kill(client.pid, signal.SIGSTOP)
    why_until(host, leads_with("stopped", "a signal or a debugger"))
    answer = json.loads(why(host, "--json"))
    assert [(process["pid"], process["reasons"][0]["kind"]) for process in answer["processes"]] == [
        (client.pid, "stopped"), (server.pid, "peer-stopped")]
    text = why(host, "--pid", str(server.pid))
    assert text.startswith(f"pid {server.pid} (ibv_rc_pingpong) waits in ibv_get_cq_event\n")
    assert f"pid {client.pid} (ibv_rc_pingpong)" in text and "\npid" not in text


def test_a_receiver_whose_sender_has_died(host, bugs):
    program = bugs / "hang_both_receive_first"
    server = host.serve([program, "server"], ready=listens_for_rdma_cm)
    client = host.start([program, "client", host.address])
    why_until(host, lambda answer: answer["cycles"])
    client.stop()
    why_until(host, lambda answer: len(answer["processes"]) == 1)
    answer = json.loads(why(host, "--json"))
    assert answer["processes"][0]["pid"] == server.pid and not answer["cycles"]
    assert {"peer-gone", "event-unread"} & {r["kind"] for r in answer["processes"][0]["reasons"]}


def test_a_disconnection_that_the_peer_does_not_read(host):
    host.serve("rdma_server", ready=listens_for_rdma_cm)
    host.start(f"rdma_client -s {host.address}", "--fault fail-post,op=send")
    unanswered = r"rdma_disconnect from .* \(rdma_server\) has not read its event"
    unread = leads_with("event-unread", "RDMA_CM_EVENT_DISCONNECTED")
    # A state counts only once it has lasted for both samples, and each process has its own.
    why_until(host, lambda answer: unread(answer) and re.match(
        unanswered, answer["processes"][-1]["reasons"][0]["message"]))


def test_a_server_with_no_client(host):
    assert why(host).startswith("RDMA is idle: no process")
    host.serve("ibv_rc_pingpong -g 0")
    answer = why_until(host, lambda answer: "accept" in answer["processes"][0]["doing"])
    assert [reason["kind"] for reason in answer["processes"][0]["reasons"]] == ["idle"]
    host.serve("rping -s", ready=listens_for_rdma_cm)
    why_until(host, leads_with("awaits-connection", "listens on .* port 7174"))


@pytest.mark.parametrize("link", ["roce", "iwarp", "ib"])
def test_a_cycle_across_the_hosts_of_a_cluster(host, bugs, link):
    line = run_cluster(host, f"--link {link}", f"""
        serve host2 {bugs}/hang_both_receive_first server
        {bugs}/hang_both_receive_first client host2 &
        has_deadlock() {{ softhca why | grep Deadlock; }}
        eventually has_deadlock""")
    assert re.search(r"Deadlock: pid (\d+) \S+ on host1 waits for pid \d+ \S+ on host2, "
                     r"which waits for pid \1 ", line)


def test_a_clusters_timeout_asks_every_host(host, bugs):
    job = start_cluster(host, "--timeout 3", f"softhca on host2 {bugs}/hang_not_rearmed")
    assert re.search(r"on host2 .*\n.*is not armed", job.wait(TIMEOUT).stderr)


def test_timeout_says_why_and_ends_the_whole_tree(host, bugs):
    """One descendant is an orphan in a session of its own, and ignores SIGTERM."""
    bystander = host.start([bugs / "hang_on_a_pipe"])
    script = ("(setsid sh -c 'trap \"\" TERM; echo $$ >orphan; exec sleep 60' &); "
              f"{bugs}/hang_not_rearmed")
    process = host.start(["sh", "-c", script], "--timeout 3").wait(TIMEOUT)
    assert "still running after 3 s" in process.stderr and "is not armed" in process.stderr
    assert "hang_on_a_pipe" not in process.stderr and bystander.status is None
    orphan = (host.network.directory / "orphan").read_text().strip()
    assert not Path("/proc", orphan).exists()


def test_timeout_leaves_a_program_that_ends_alone(host):
    assert host.start(["sh", "-c", "exit 7"], "--timeout 1min").wait(7).stderr == ""
    idle = host.start("sleep 60", "--timeout 50ms").wait(TIMEOUT)
    assert "RDMA is idle, and is not the cause" in idle.stderr
    assert "not a time" in host.start("true", "--timeout soon").wait(2).stderr
