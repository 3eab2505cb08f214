"""--strict: what the device does, and that stock programs pass under it."""

import errno
import re

import pytest

from harness import listens_for_rdma_cm, run_pair
from rdma_core_suite import run_suite
from test_bugs import FINDINGS
from test_rdma_cm import PROGRAMS, run_lines
from test_software import PATIENT_RXM, build_mpi_check
from ucx import run_ucx_pair, ucx_settings

STRICT = "--strict --require-traffic"
TOTAL = "bytes crossed the device"
UCX = {"UCX_TLS": "rc_verbs,ud_verbs:aux"}


def run_case(host, name, status=0, options="--strict"):
    program = host.network.softhca.parents[1] / "tests/clients/strict_adapter"
    process = host.start([program, name], options).wait(status)
    assert process.stdout.endswith("done\n")
    return process


@pytest.mark.parametrize(
    "name",
    ["held_completions", "placement_out_of_order", "exact_capacities", "fenced_forwarding",
     "unmap_the_unused_end", "replace_on_demand_memory", "answer_before_send",
     "lengths_only_of_fetches", "relaxed_ordering"],
)
def test_behaviour_of_a_correct_program(host, name):
    assert run_case(host, name).stderr == ""


@pytest.mark.parametrize("name", ["late_reading", "change_after_a_pause"])
def test_a_changed_buffer_is_reported_once(host, name):
    assert run_case(host, name, FINDINGS).stderr.count("finding buffer-changed") == 1


@pytest.mark.parametrize("link", ["", "--link ib", "--wire"])
def test_a_mistake_is_reported_however_long_the_program_pauses(host, link):
    process = run_case(host, "destroy_address_after_a_pause", FINDINGS, f"--strict {link}")
    assert "finding address-in-use" in process.stderr


def test_only_its_own_qp_invalidates_a_window(host):
    process = run_case(host, "invalidate_through_another_qp")
    assert "another protection domain or QP" in process.stderr


def test_registering_beyond_the_memlock_limit_is_noted(host):
    def notes(limit):
        program = host.network.softhca.parents[1] / "examples/bugs/stale_rkey"
        return host.run([program, "fixed"], "--strict", wrapper=f"prlimit --memlock={limit}").stderr

    assert "note memlock-limit: 16 KiB are registered" in notes(8192)
    assert notes(16384) == ""


def test_the_seed_repeats_the_choices(host):
    first, again, other = (
        run_case(host, "print_choices", options=f"--strict={seed}").stdout for seed in (2, 2, 3)
    )
    assert first == again != other


def test_destroyed_objects_fail_and_are_reported(host):
    uses = re.findall(r"destroyed-object: the (.*) given to (.*) has been",
                      run_case(host, "destroyed_objects", FINDINGS).stderr)
    assert uses == [
        ("QP", "ibv_post_send"), ("QP", "ibv_post_recv"), ("CQ", "ibv_poll_cq"),
        ("CQ", "ibv_req_notify_cq"), ("QP", "ibv_destroy_qp"), ("memory region", "ibv_dereg_mr"),
        ("PD", "ibv_reg_mr"), ("CQ", "the call"),
    ]


def test_an_orderly_iwarp_close_delivers_what_is_held_back(host, build):
    command = [build / "tests/conformance/conformance", "iwarp_orderly_close*"]
    process = host.run(command, "--strict --quiet --link iwarp")
    assert re.search(r"PASSED +\] 2 test", process.stdout + process.stderr)


def assert_only_notes(*processes, but="^$"):
    for process in processes:
        assert not [line for line in process.explanations
                    if not re.search(f"^softhca: note |{TOTAL}|{but}", line)]


@pytest.mark.parametrize(
    "command",
    [*(f"ibv_{kind}_pingpong -g 0 -n 50 {flag}"
       for kind in ("rc", "uc", "ud", "srq", "xsrq") for flag in ("", "-e")),
     "ibv_rc_pingpong -g 0 -n 50 -N -c",
     *(f"ib_{verb}_bw -F -n 100" for verb in ("send", "write", "read", "atomic")),
     "ib_write_lat -F -n 20", "ib_send_lat -F -n 20 -e", "ib_send_bw -F -n 100 -c UD",
     "ib_send_bw -F -n 100 -b"],
)
def test_verbs_program(host, command):
    assert_only_notes(*run_pair(host, host, command, options=STRICT))


@pytest.mark.parametrize("test", ["rc_bi_bw", "rc_rdma_write_poll_lat", "ver_rc_fetch_add"])
def test_qperf(host, test):
    """With or without --strict, qperf deallocates a PD that is still in use."""
    server = host.serve("qperf", "--strict --link ib")
    client = host.run(f"qperf {host.address} --time 1 {test}", f"{STRICT} --link ib")
    assert f"{test}:" in client.stdout
    assert_only_notes(server, client, but="ibv_dealloc_pd failed with EBUSY")


@pytest.mark.parametrize(
    "name", [name for name in PROGRAMS if not name.startswith(("ib_", "rdma_x", "riostream"))]
)
def test_rdma_cm_program(two_hosts, name):
    assert_only_notes(*run_lines(PROGRAMS[name], *two_hosts, STRICT))


@pytest.mark.parametrize("name", ["rping", "rstream"])
def test_rdma_cm_program_on_iwarp(two_hosts, name):
    assert_only_notes(*run_lines(PROGRAMS[name], *two_hosts, f"{STRICT} --link iwarp", ready=None))


@pytest.mark.parametrize("flags", ["-T v -S 120", "-S 9000"])
def test_riostream(two_hosts, flags):
    """With -T v it reads a WRITE once the last byte has changed, which is a mistake that --strict
    brings out from 128 bytes on: see docs/debugging.md."""
    line = f"riostream {flags} -C 5 -I 2"
    assert_only_notes(*run_lines([line, line + " -s {ip}"], *two_hosts, STRICT))


def test_rdma_xclient_sends_inline_without_asking_for_room(host):
    host.serve("rdma_xserver -c r", "--strict", ready=listens_for_rdma_cm)
    client = host.start(f"rdma_xclient -c r -s {host.address}", "--strict").wait(errno.EINVAL)
    assert "16 inline bytes are more than the max_inline_data of 0" in client.stderr


@pytest.mark.parametrize("abi", ["mlx4", "pvrdma"])
def test_stock_provider(host, abi):
    assert_only_notes(
        *run_pair(host, host, "ibv_rc_pingpong -g 0 -n 50 -e", options=f"{STRICT} --abi {abi}")
    )


@pytest.mark.parametrize(
    "test", ["tag_bw -s 100000", "ucp_put_lat -s 8", "ucp_fadd", "ucp_get -s 65536"]
)
def test_ucx(host, test):
    assert_only_notes(*run_ucx_pair(host, host, test, STRICT, **UCX))


def test_ucx_put_bw_changes_a_buffer_that_is_in_flight(host):
    """It marks its last message in the one buffer. The puts before it may be over by then."""
    command, how = "ucx_perftest -n 20 -w 2 -t ucp_put_bw -s 65536", ucx_settings(UCX)
    server = host.serve(command, STRICT, **how)
    client = host.start(f"{command} {host.address}", STRICT, **how).wait(None)
    assert "Final:" in client.stdout and client.status in (0, FINDINGS)
    assert set(re.findall(r"finding ([\w-]+):", client.stderr)) <= {"buffer-changed"}
    assert_only_notes(server.wait())


@pytest.mark.parametrize("provider, endpoint", [("verbs", "msg"), ("verbs;ofi_rxm", "rdm")])
def test_libfabric(host, provider, endpoint):
    command = f"fi_pingpong -p '{provider}' -e {endpoint} -S 65536 -I 10 -c"
    assert_only_notes(*run_pair(host, host, command, options=STRICT, env=PATIENT_RXM))


@pytest.mark.parametrize("library", ["ucx", "ofi"])
def test_mpi(host, library):
    program = build_mpi_check(host.network.directory)
    mpirun = "mpirun.openmpi --oversubscribe --bind-to none --mca mpi_yield_when_idle 1"
    job = host.run(f"{mpirun} -np 2 {program}", f"{STRICT} --mpi {library}")
    assert len(re.findall(r"rank \d of 2 passed", job.stdout)) == 2


def test_rdma_core_suite(host):
    outcomes = run_suite(host, "--strict", root=True)
    assert not {name for name, outcome in outcomes.items() if outcome in ("FAIL", "ERROR")}
    assert host.network.processes[-1].status == 0
