"""Libraries and programs that people build on: UCX, libfabric, fio, rsockets and Open MPI.

Each runs with --require-traffic, so none can pass by falling back on TCP or shared memory.
"""

import os
import re
import subprocess
from pathlib import Path

import pytest

from harness import run_pair
from test_rdma_cm import listens

PROVEN = "--require-traffic"
# See docs/software.md: an end that is kept waiting for a core can trip over its peer's exit.
PATIENT_RXM = {"FI_OFI_RXM_CM_PROGRESS_INTERVAL": "2000000"}


def assert_quiet(*processes, but=()):
    """These libraries probe a device with calls that fail, and a healthy run shows none of that.

    `but` has words of the line for each mistake that the program is known to make.
    """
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
    command = f"ucx_perftest -n 20 -w 2 -t {test}"
    server, client = run_pair(host, host, command, options=PROVEN, env={"UCX_TLS": transports})
    assert re.search(r"^Final: +20 ", client.stdout, re.MULTILINE)
    assert not re.search("UCX +(WARN|ERROR)", server.stdout + client.stdout)
    assert_quiet(server, client)


@pytest.mark.parametrize("test", ["fadd", "cswap"])
def test_ucx_uses_the_devices_atomics(host, test):
    """These tests are of UCX's transport layer, which cannot emulate an atomic with messages."""
    command = f"ucx_perftest -n 20 -w 2 -t {test} -s 8 -x rc_verbs -d softhca0:1 -D short"
    _, client = run_pair(host, host, command, options=PROVEN)
    assert re.search(r"^Final: +20 ", client.stdout, re.MULTILINE)


def test_ucx_sleeps_on_events(host):
    command = "ucx_perftest -n 200 -w 10 -t tag_lat -I -E sleep"
    _, client = run_pair(host, host, command, options=PROVEN, env={"UCX_TLS": "rc_verbs,ud_verbs"})
    assert re.search(r"^Final: +200 ", client.stdout, re.MULTILINE)


def test_a_fallback_on_shared_memory_does_not_pass(host):
    process = host.start("ucx_perftest -l -n 20 -w 2 -t tag_lat", PROVEN, env={"UCX_TLS": "sm"})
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


def build_mpi_check(directory):
    program = directory / "mpi_check"
    source = Path(__file__).with_name("mpi_check.c")
    subprocess.run(["mpicc", "-O1", "-o", program, source], check=True, timeout=120)
    program.chmod(0o755)
    return program


def check_job(job, ranks):
    assert len(re.findall(rf"rank \d of {ranks} passed", job.stdout)) == ranks
    # When two ranks connect to each other at once, ofi_rxm rejects a request that may be withdrawn.
    assert_quiet(job, but=["the receive queue is full", "no request awaits an answer"])
    assert sum("receive queue" in line for line in job.explanations) <= ranks


OPEN_MPI_OVER = {
    "ucx": "--mca pml ucx --mca osc ucx --mca pml_ucx_devices any --mca pml_ucx_tls any"
    " -x UCX_TLS=rc_verbs,ud_verbs,self",
    "ofi": "--mca pml cm --mca mtl ofi --mca osc pt2pt"
    " --mca mtl_ofi_provider_include 'verbs;ofi_rxm'",
}
MPIRUN = "mpirun --oversubscribe --bind-to none --mca btl self --mca mpi_yield_when_idle 1"


@pytest.mark.parametrize("library", OPEN_MPI_OVER)
def test_mpi_on_one_host(host, library):
    program = build_mpi_check(host.network.directory)
    job = host.run(f"{MPIRUN} {OPEN_MPI_OVER[library]} -np 3 {program}", PROVEN)
    check_job(job, 3)


@pytest.mark.parametrize("library", OPEN_MPI_OVER)
def test_mpi_on_four_hosts(network, library):
    """In place of ssh, each other host waits for its one command line on a named pipe."""
    program = build_mpi_check(network.directory)
    first, *others = hosts = [network.add_host() for _ in range(4)]
    agent = network.directory / "agent"
    agent.write_text('#!/bin/sh\nhost=$1\nshift\necho "$@" >"$HOME/$host"\n')
    agent.chmod(0o755)
    daemons = []
    for host in others:
        os.mkfifo(network.directory / host.address)
        os.chmod(network.directory / host.address, 0o666)
        daemons.append(host.start(["sh", host.address], None))

    slots = ",".join(f"{host.address}:2" for host in hosts)
    job = first.run(
        f"{MPIRUN} {OPEN_MPI_OVER[library]} --mca plm_rsh_agent {agent} --leave-session-attached"
        f" --mca plm_rsh_no_tree_spawn 1 --host {slots} -np 8"
        f" {network.softhca} run {PROVEN} {program}",
        None,
    )
    check_job(job, 8)
    for daemon in daemons:
        daemon.wait()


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
