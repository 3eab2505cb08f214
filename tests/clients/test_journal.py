"""--summary, --require-traffic=BYTES and --trace."""

import json
import re
import signal
from collections import Counter

import pytest

from harness import listens_for_rdma_cm, run_pair
from test_bugs import NO_TRAFFIC
from test_why import why_until


@pytest.fixture
def bugs(build):
    return build / "examples/bugs"


def both_ends(command):
    listens = "grep -q ' 0A 0' /proc/net/tcp /proc/net/tcp6"
    ready = f"for i in $(seq 3000); do {listens} && break; sleep 0.01; done"
    return ["sh", "-c", f"{command} & {ready}; {command} 127.0.0.1; wait"]


def test_summary_of_each_process(host):
    report = host.run(both_ends("ibv_rc_pingpong -g 0 -n 10 -s 5000"), "--summary").stderr
    assert report.count("""
    sent      10 SENDs (50000 bytes)
    received  10 SENDs (50000 bytes)
    sizes     20 up to 64 KiB
""") == 2
    assert report.count("    peak      1 QP, 1 region, 1 CQ, 1 PD, 8 KiB registered\n") == 2


def test_summary_of_errors_and_without_a_parent(host, bugs):
    script = f'eval "$({host.network.softhca} env --summary)"; exec {bugs}/write_out_of_bounds'
    report = host.start(["sh", "-c", script], None).wait(1).stderr
    assert report.count("softhca: summary of pid") == 1
    assert "    errors    1 failed completion, 1 flushed\n" in report


def test_the_target_of_writes_counts_them_all(host):
    for process in run_pair(host, host, "ib_write_lat -F -n 50 -s 100", options="--summary"):
        assert "    received  50 WRITEs (5000 bytes)\n" in process.stderr


@pytest.mark.parametrize(
    "option, status, words",
    [("", 0, "softhca: 128 bytes crossed the device, in 2 messages\n"), ("=128", 0, None),
     ("=129", NO_TRAFFIC, "only 128 bytes"), ("=1.5 KiB", NO_TRAFFIC, "traffic=1536"),
     ("=lots", 2, "not a size")],
)
def test_a_least_payload(host, bugs, option, status, words):
    process = host.start([bugs / "hang_not_rearmed", "fixed"], [f"--require-traffic{option}"])
    report = process.wait(status).stderr
    assert words in report if words else report == ""


def test_traffic_counts_from_a_killed_process_and_a_nested_run(host, bugs):
    inner = f"{host.network.softhca} run --require-traffic --timeout 2 {bugs}/hang_not_rearmed"
    process = host.run(["sh", "-c", f"{inner}; true"], "--require-traffic")
    assert "softhca: 128 bytes crossed the device" in process.stderr


def events_of(host):
    return json.loads((host.network.directory / "trace.json").read_text())["traceEvents"]


def assert_arrows(events, count):
    """Each begins and ends within a slice, and goes forward to another process."""
    ends = {phase: {e["id"]: e for e in events if e["ph"] == phase} for phase in "sf"}
    assert len(ends["s"]) == count and ends["s"].keys() == ends["f"].keys()
    marks = [event for event in events if event["ph"] == "X"]
    for start in ends["s"].values():
        finish = ends["f"][start["id"]]
        assert start["ts"] < finish["ts"] and start["pid"] != finish["pid"]
        for end in start, finish:
            assert any((mark["pid"], mark["tid"]) == (end["pid"], end["tid"])
                       and 0 <= end["ts"] - mark["ts"] <= mark["dur"] for mark in marks)


@pytest.mark.parametrize(
    "kind, options",
    [("rc", ""), ("rc", "--wire"), ("rc", "--abi mlx4"), ("uc", ""), ("ud", ""), ("srq", "")],
)
def test_trace_has_a_slice_for_each_request_and_an_arrow_for_each_send(host, kind, options):
    size = "-q 1 -s 3000" if kind == "srq" else "-s 3000"
    host.run(both_ends(f"ibv_{kind}_pingpong -g 0 -n 10 {size}"), f"--trace trace.json {options}")
    events = events_of(host)
    assert_arrows(events, 20)
    begun = {(e["pid"], e["id2"]["local"]): e for e in events if e["ph"] == "b"}
    ended = {(e["pid"], e["id2"]["local"]): e for e in events if e["ph"] == "e"}
    assert begun.keys() == ended.keys()
    assert all(begun[key]["ts"] <= ended[key]["ts"] for key in begun)
    done = [event for event in begun.values() if event["args"]["status"] == "SUCCESS"]
    assert Counter(event["name"].split()[0] for event in done) == {"SEND": 20, "receive": 20}
    assert all(event["args"]["polled"] for event in done) or "--abi" in options
    assert Counter(event["name"] for event in events if event["ph"] == "i")["state RTS"] == 2


@pytest.mark.parametrize("link", ["roce", "iwarp"])
def test_runs_on_two_hosts_share_one_trace(two_hosts, link):
    server, client = two_hosts
    run_pair(server, client, "rping -s -C 3", f"rping -c -C 3 -a {server.address}",
             f"--trace trace.json --link {link}",
             ready=listens_for_rdma_cm if link == "roce" else None)
    events = events_of(server)
    assert_arrows(events, 12)
    tracks = {(e["pid"], e["tid"]): e["args"]["name"] for e in events if e["name"] == "thread_name"}
    steps = {event["name"] for event in events
             if event["ph"] == "i" and "connection" in tracks[event["pid"], event["tid"]]}
    assert steps >= {"rdma_listen", "rdma_connect", "rdma_accept", "RDMA_CM_EVENT_ESTABLISHED"}


def test_trace_has_faults_retries_and_failures(host, bugs):
    host.start([bugs / "write_out_of_bounds"], "--trace trace.json --fault drop,nth=1").wait(1)
    notes = {e["name"]: e["args"]["detail"] for e in events_of(host) if e["ph"] == "i"}
    assert notes["fault"] == "drop,nth=1" and "lie outside rkey" in notes["REM_ACCESS_ERR"]
    assert notes.keys() >= {"retry", "state ERR", "IBV_EVENT_QP_ACCESS_ERR"}


def test_trace_is_valid_after_a_kill(host, bugs):
    process = host.start([bugs / "hang_no_timeout"], "--trace trace.json")
    why_until(host, lambda answer: answer["processes"][0]["requests"])
    assert len(events_of(host)) == 1
    process.popen.send_signal(signal.SIGTERM)
    process.wait(-signal.SIGTERM)
    (write,) = [event for event in events_of(host) if event["ph"] == "b"]
    assert write["args"] == {"wr_id": "1", "bytes": 64, "status": "outstanding", "polled": False}


def test_a_long_trace_keeps_its_end(host):
    process = host.run(both_ends("ib_send_bw -F -n 100000 -s 8"), "--trace trace.json")
    assert re.search(r"the first \d+ records were beyond its limit", process.stderr)
    path = host.network.directory / "trace.json"
    assert 10e6 < path.stat().st_size < 200e6
    events = events_of(host)
    starts, ends = ({e["id"] for e in events if e["ph"] == phase} for phase in "sf")
    assert len(ends) > 20000 and ends <= starts


def test_a_trace_that_cannot_be_written_is_refused(host):
    assert "No such file" in host.start("true", "--trace no/such").wait(2).stderr
    refusal = host.start([host.network.softhca, "env", "--trace", "file"], None).wait(2)
    assert "needs `softhca run`" in refusal.stderr
