"""Libraries and programs that people build on: UCX, libfabric, fio, rsockets and MPI.

Each runs with --require-traffic, so none can pass by falling back on TCP or shared memory.
"""

import os
import re
import subprocess
from pathlib import Path

import pytest

from clusters import start_cluster
from harness import run_pair
from test_rdma_cm import listens
from ucx import run_ucx_pair, ucx_settings

PROVEN = "--require-traffic"
# See docs/software.md: an end that is kept waiting for a core can trip over its peer's exit.
PATIENT_RXM = {"FI_OFI_RXM_CM_PROGRESS_INTERVAL": "2000000"}
# From 4.2, MPICH's MPI_Finalize has UCX flush each connection, also to a rank that has gone.
PEER_HAS_FINISHED = ["the peer has exited", "has destroyed QP"]


def assert_quiet(*processes, but=()):
    """These libraries probe a device with calls that fail, and a healthy run shows none of that.

    `but` has words of the line for each mistake that the program is known to make.
    """
    but = [*but, "bytes crossed the device"]
    for process in processes:
        assert not [line for line in process.explanations if not any(m in line for m in but)]


@pytest.mark.parametrize(
    "test",
    ["tag_lat -s 8", "tag_bw -s 1000000", "ucp_put_bw -s 65536", "ucp_get -s 65536", "ucp_fadd",
     "ucp_cswap"],
)
@pytest.mark.parametrize("transports", ["rc_verbs,ud_verbs:aux", "ud_verbs"], ids=["rc", "ud"])
def test_ucx_perftest(host, transports, test):
    """UCX sets up its RC connections over UD."""
    assert_quiet(*run_ucx_pair(host, host, test, PROVEN, UCX_TLS=transports))


@pytest.mark.parametrize("test", ["fadd", "cswap"])
def test_ucx_uses_the_devices_atomics(host, test):
    """These tests are of UCX's transport layer, which cannot emulate an atomic with messages."""
    run_ucx_pair(host, host, f"{test} -s 8 -x rc_verbs -d softhca0:1 -D short", PROVEN)


def test_ucx_sleeps_on_events(host):
    run_ucx_pair(host, host, "tag_lat -I -E sleep", PROVEN, 200, UCX_TLS="rc_verbs,ud_verbs")


def test_a_fallback_on_shared_memory_does_not_pass(host):
    command = "ucx_perftest -l -n 20 -w 2 -t tag_lat"
    process = host.start(command, PROVEN, **ucx_settings({"UCX_TLS": "sm"}))
    assert process.wait(None).status != 0
    assert "Final:" in process.stdout and process.explanations


@pytest.mark.parametrize(
    "provider, endpoint, size",
    [("verbs", "msg", 65536), ("verbs;ofi_rxm", "rdm", 64), ("verbs;ofi_rxm", "rdm", 1048576),
     ("verbs", "dgram", 1024)],
)
def test_fi_pingpong(host, provider, endpoint, size):
    command = f"fi_pingpong -p '{provider}' -e {endpoint} -S {size} -I 10 -c"
    server, client = run_pair(host, host, command, options=PROVEN, env=PATIENT_RXM)
    assert re.search(r"^\w+ +10 +=10 ", client.stdout, re.MULTILINE)
    assert_quiet(server, client)


def build_mpi_check(directory, compiler="mpicc.openmpi"):
    program = directory / "mpi_check"
    source = Path(__file__).with_name("mpi_check.c")
    subprocess.run([compiler, "-O1", "-o", program, source], check=True, timeout=120)
    program.chmod(0o755)
    return program


def check_job(job, ranks, but=()):
    assert len(re.findall(rf"rank \d of {ranks} passed", job.stdout)) == ranks
    # When two ranks connect to each other at once, ofi_rxm rejects a request that may be withdrawn.
    withdrawn = ["no request awaits an answer", "gave the connection up", "rdma_reject failed"]
    assert_quiet(job, but=["the receive queue is full", *withdrawn, *but])
    assert sum("receive queue" in line for line in job.explanations) <= ranks


def has_pt2pt(host):
    return "osc: pt2pt" in host.run("ompi_info", None).stdout


@pytest.mark.parametrize("library", ["ucx", "ofi"])
def test_mpi_on_one_host(host, library):
    program = build_mpi_check(host.network.directory)
    mpirun = "mpirun.openmpi --oversubscribe --bind-to none --mca mpi_yield_when_idle 1"
    check_job(host.run(f"{mpirun} -np 3 {program}", f"{PROVEN} --mpi {library}"), 3)


@pytest.mark.parametrize("mpi, options", [
    ("openmpi", "--link roce --rate 25gbit --delay 20us"),
    ("openmpi", "--link ib"),
    ("openmpi", "--mpi ofi"),
    ("openmpi", "--link iwarp"),
    ("mpich", "--link roce"),
    ("mpich", "--link ib"),
])
def test_mpi_on_four_hosts(host, mpi, options):
    """Each rank proves its own traffic, and the launcher gets no flag but the hosts."""
    program = build_mpi_check(host.network.directory, f"mpicc.{mpi}")
    # Open MPI 5 has one-sided operations only over UCX, which cannot use iWARP.
    without = "one-sided" if "iwarp" in options and not has_pt2pt(host) else ""
    job = start_cluster(host, f"--hosts 4 {options}", f"""
        mpirun.{mpi} -np 8 --host host1:2,host2:2,host3:2,host4:2 \\
            sh -c 'hostname; exec softhca run {PROVEN} {program} {without}'""").wait()
    check_job(job, 8, but=PEER_HAS_FINISHED if mpi == "mpich" else [])
    assert sorted(re.findall(r"host(\d)", job.stdout)) == list("11223344")


@pytest.mark.parametrize("verb", ["send", "write", "read"])
def test_fio(host, verb):
    """The engine allows no RNR retry, so the server has a receive for every block."""
    job = "fio --name=job --ioengine=rdma --port=7471 --bs=64k --size=2m"
    server = host.start(f"{job} --rw=read --iodepth=64", PROVEN)
    server.wait_for_output("waiting for connection")
    target = f"--hostname={host.address} --verb={verb}"
    client = host.run(f"{job} --rw=write --iodepth=8 {target}", PROVEN)
    assert "err= 0" in client.stdout and "io=2048KiB" in client.stdout
    assert "err= 0" in server.wait().stdout
    assert_quiet(server, client, but=["failed with EBUSY"])


def test_rsockets_carry_a_file_for_netcat(host):
    """librspreload falls back on TCP in silence, but here nothing listens on TCP."""
    (library,) = Path("/usr/lib").glob("*/rsocket/librspreload.so")
    source = host.network.directory / "source"
    source.write_bytes(os.urandom(3_000_000))
    source.chmod(0o644)
    shell = ["sh", "-c", f'LD_PRELOAD="$LD_PRELOAD {library}" exec nc.traditional -n "$@" <$0']
    server = host.serve([*shell, "/dev/null", "-l", "-p", "7471"], PROVEN, ready=listens)
    assert not host.tcp_listeners()
    client = host.run([*shell, source, "-q", "0", host.address, "7471"], PROVEN)
    assert server.wait().paths[0].read_bytes() == source.read_bytes()
    assert_quiet(server, client)
