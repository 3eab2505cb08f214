"""examples/bugs: each mistake is reported with its cause, and each repair is silent."""

import json
import re
import signal
from pathlib import Path

import pytest

SOURCES = Path(__file__).resolve().parents[2] / "examples/bugs"
FINDINGS, NO_TRAFFIC = 86, 87

# The kind, words of the cause, and the call on the line that the report must name.
FOUND = {
    "reuse_send_buffer": ("buffer-changed", "of SEND wr_id 1 .* changed or freed", "post("),
    "free_send_buffer": ("buffer-changed", "512 bytes .* changed or freed", "post("),
    "missing_fence": ("missing-fence", "SEND wr_id 2 .* sends bytes that READ wr_id 1",
                      "post(forw"),
    "write_overtakes_read": ("missing-fence", "WRITE wr_id 2 .* overwrites remote", "post("),
    "unmap_registered": ("memory-unmapped", "8192 bytes .* unmapped", "start_connected("),
    "stale_registration": ("memory-replaced", "8192 bytes .* replaced", "start_connected("),
    "deregister_too_early": ("region-in-use", "while WRITE wr_id 1", "ibv_dereg_mr("),
    "deregister_receive_buffer": ("region-in-use", "after it was deregistered", "register_end("),
    "never_signalled": ("never-signalled", "8 requests and can never drain", "post("),
    "cq_overrun": ("cq-overrun", "all 4 entries in use", "start_connected("),
    "unacknowledged_event": ("unacknowledged-events", "ibv_ack_cq_events", "ibv_destroy_cq("),
    "arm_too_late": ("armed-late", "poll after ibv_req_notify_cq", "ibv_req_notify_cq("),
    "destroy_address_too_early": ("address-in-use", "while SEND wr_id 1", "ibv_destroy_ah("),
    "missing_end_poll": ("unfinished-batch", "with ibv_end_poll", "ibv_start_poll("),
    "use_after_destroy": ("destroyed-object", "QP given to ibv_modify_qp", "ibv_modify_qp("),
}
NOTED = {
    "overlapping_receives": "overlapping-receives: receive wr_id 102 shares bytes with wr_id 101",
    "empty_element": "empty-element: element 0 of SEND wr_id 1 has a length of 0",
    "leak_at_exit": "leak: .* 1 QP, 1 memory region, 1 CQ, 1 PD",
}
# These fail on any adapter, and are explained without --strict too.
EXPLAINED = {
    "write_out_of_bounds": r"REM_ACCESS_ERR: bytes 0\.\.8191 lie outside rkey .* for 4096 bytes.*\n"
                           r".*WR_FLUSH_ERR: .* since WRITE wr_id 1 failed",
    "missing_access_flag": "REM_ACCESS_ERR: .* without IBV_ACCESS_REMOTE_WRITE",
    "stale_rkey": r"REM_ACCESS_ERR: rkey \w+ was deregistered",
    "peer_not_ready": "RETRY_EXC_ERR: .* is in INIT",
    "psn_mismatch": "RETRY_EXC_ERR: the PSNs differ: .*0x1000.*0x500",
    "mtu_mismatch": "wr_id 2 .*REM_INV_REQ_ERR: the path MTUs differ: 1024 .* 512",
    "wrong_qp_number": r"RETRY_EXC_ERR: QP (\w+) .* has dest_qp_num \1",
    "no_receive_posted": "RNR_RETRY_EXC_ERR: .* no receive posted",
    "no_room_for_grh": "LOC_LEN_ERR: .* 104 bytes, with 40 for the GRH",
}
# These work on a forgiving adapter.
EXPOSED = {
    "lkey_as_rkey": r"REM_ACCESS_ERR: \w+ is the lkey .* its rkey",
    "inline_not_asked_for": "EINVAL: 16 inline bytes .* max_inline_data of 0",
    "opcode_of_failure": "not true: is_receive",
}
# For test_why.py: the first reason that `softhca why` gives, and words of its text.
HANGS = {
    "hang_not_rearmed": ("cq-not-armed", "holds 1 completion; .* ibv_req_notify_cq"),
    "hang_unsignalled": ("unsignalled", "last 1 request .* IBV_SEND_SIGNALED"),
    "hang_receive_after_send": ("no-receive", "has no receive posted, and a message from the same"),
    "hang_not_solicited": ("solicited-only", "IBV_SEND_SOLICITED"),
    "hang_one_poll_for_each_event": ("cq-unread", "1 unread completion will raise no new event"),
    "hang_wrong_cq": ("cq-unread", "polls another CQ"),
    "hang_early_datagram": ("dropped", "dropped 1 message that came before a receive"),
    "hang_no_timeout": ("peer-not-ready", "WRITE wr_id 1 .* at least .* is in INIT"),
    "hang_on_a_pipe": ("idle", "RDMA is idle, and is not the cause"),
    "hang_unacknowledged_cm_event": ("unacknowledged", "rdma_destroy_id .* rdma_ack_cm_event"),
    "hang_request_ignored": ("not-accepted", "neither rdma_accept nor rdma_reject"),
    "hang_both_receive_first": ("awaits-message", "which has nothing to send"),
}
# For test_sweep.py: how the rule begins, what follows from it, and the call that it strikes.
ERROR_PATHS = {
    "error_unchecked_registration": ("fail-create,object=mr", "CRASH with SIG", "ibv_reg_mr("),
    "error_cleanup_of_nothing": ("fail-create,object=qp", "CRASH with SIG", "ibv_create_qp("),
    "error_unchecked_post": ("fail-post,op=write", "HANG", "ibv_post_send("),
    "error_unchecked_status": ("fail,op=send", "HANG", "post("),
    "error_forgotten_event": ("route-error", "HANG", "rdma_resolve_route("),
    "error_early_cleanup": ("fail-post,op=read", "FINDING", "ibv_post_send("),
}
ALL = [*FOUND, *NOTED, *EXPLAINED, *EXPOSED, *HANGS, *ERROR_PATHS]


@pytest.fixture
def bugs(build):
    return build / "examples/bugs"


def records(host, name="findings"):
    return [json.loads(line) for line in (host.network.directory / name).read_text().splitlines()]


def test_every_example_is_tested():
    assert {path.stem for path in SOURCES.glob("*.c")} == {*ALL, "pair", "connection"}


@pytest.mark.parametrize("options", ["", "--strict", "--strict=7 --link ib", "--strict=9 --wire"])
def test_repairs_are_silent(host, bugs, options):
    for name in ALL:
        process = host.run([bugs / name, "fixed"], options)
        assert process.stdout + process.stderr == ""


@pytest.mark.parametrize("name", FOUND)
def test_finding(host, bugs, name):
    kind, cause, call = FOUND[name]
    process = host.start([bugs / name], "--strict=5 --quiet --findings findings").wait(FINDINGS)
    assert re.search(f"^softhca: finding {kind}: .*{cause}.* at {name}\\+0x", process.stderr)
    assert process.stderr.endswith("softhca: 1 finding with --strict=5\n")
    (record,) = [record for record in records(host) if record["type"] == "finding"]
    assert (record["kind"], record["program"], record["seed"]) == (kind, name, "5")
    assert re.search(cause, record["message"])
    assert record["stack"][0]["module"] == str(bugs / name)
    places = re.findall(rf"^    \w+ at ({name}\.c|pair\.c):(\d+)$", process.stderr, re.MULTILINE)
    assert any(call in (SOURCES / file).read_text().splitlines()[int(line) - 1]
               for file, line in places)


@pytest.mark.parametrize("name", NOTED)
def test_a_note_does_not_fail_the_run(host, bugs, name):
    (line,) = host.run([bugs / name], "--strict --findings findings").explanations
    assert re.match(f"softhca: note {NOTED[name]}", line)
    assert [record["type"] for record in records(host)] == ["note"]
    assert host.run([bugs / name], "--strict --quiet").stderr == ""


@pytest.mark.parametrize("name", EXPLAINED)
def test_explanation(host, bugs, name):
    for options in ("", "--strict"):
        assert re.search(EXPLAINED[name], host.start([bugs / name], options).wait(1).stderr)


@pytest.mark.parametrize("name", EXPOSED)
def test_only_strict_exposes(host, bugs, name):
    assert host.run([bugs / name]).stderr == ""
    process = host.start([bugs / name], "--strict").wait(1)
    assert re.search(EXPOSED[name], process.stdout + process.stderr)


@pytest.mark.parametrize("options", ["", "--abi mlx4", "--abi pvrdma"])
def test_arming_late_works_as_on_common_adapters(host, bugs, options):
    process = host.run([bugs / "arm_too_late"], options)
    assert process.stdout + process.stderr == ""


def test_a_write_does_overtake_a_read(host, bugs):
    assert host.run([bugs / "write_overtakes_read"]).stdout == ""
    process = host.start([bugs / "write_overtakes_read"], "--strict").wait(FINDINGS)
    assert 'not true: strcmp(a.buffer, "old") == 0' in process.stdout


def test_findings_come_from_every_descendant(host, bugs):
    """One changes its user, network namespace and folder, and their failure is lost."""
    program = bugs / "reuse_send_buffer"
    other = " ".join(["unshare --net", *host.network.as_nobody[:4], "env -C /"])
    if "setpriv" not in other:
        other = "unshare --net env -C /"
    script = f"{program}; {other} {program}; true"
    process = host.start(["sh", "-c", script], "--strict", root=True).wait(FINDINGS)
    assert "softhca: 2 findings with --strict=1" in process.stderr
    assert not list(host.network.directory.glob("softhca-*"))


def test_a_nested_run_reports_to_both(host, bugs):
    inner = f"{host.network.softhca} run {bugs}/reuse_send_buffer; echo inner $?"
    assert host.start(["sh", "-c", inner], "--strict").wait(FINDINGS).stdout == "inner 86\n"


@pytest.mark.parametrize(
    "script, status",
    [("{bugs}/stale_rkey fixed; true", 0), ("ibv_devinfo", NO_TRAFFIC), ("exit 3", 3),
     ("{bugs}/overlapping_receives", NO_TRAFFIC), ("{bugs}/peer_not_ready; true", NO_TRAFFIC),
     ("kill -TERM $$", -signal.SIGTERM)],
)
def test_require_traffic(host, bugs, script, status):
    process = host.start(["sh", "-c", script.format(bugs=bugs)], "--require-traffic").wait(status)
    assert ("no message crossed the device" in process.stderr) == (status == NO_TRAFFIC)


def test_the_parent_passes_signals_on(host):
    script = "trap 'exit 9' TERM; echo ready; for i in $(seq 600); do sleep 0.1; done"
    process = host.start(["sh", "-c", script], "--strict")
    process.wait_for_output("ready")
    process.popen.send_signal(signal.SIGTERM)
    process.wait(9)
