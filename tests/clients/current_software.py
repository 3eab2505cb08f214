"""This year's rdma-core, UCX, libfabric, Open MPI and MPICH. tests/current/run installs them.

Where one has a fault of its own, the test uses the setting that docs/software.md gives for it.
"""

import os
import re
from pathlib import Path

import pytest

from clusters import run_cluster, start_cluster
from harness import PATH, listens_for_rdma_cm, run_pair
from test_mlx5 import NO_DEVX
from test_software import (
    PATIENT_RXM, PEER_HAS_FINISHED, PROVEN, assert_quiet, build_mpi_check, check_job,
)
from ucx import check_ucx

SOFTWARE = Path(os.environ["CURRENT_SOFTWARE"])
CROWDED = "--oversubscribe --bind-to none --mca mpi_yield_when_idle 1"


@pytest.fixture(params=["", "--abi mlx5"], ids=["own", "mlx5"])
def device(request):
    return f"{PROVEN} {request.param}"


def current(mpi="openmpi", **variables):
    return {"PATH": f"{SOFTWARE / mpi}/bin:{PATH}", **variables}


def mpi_check(host, mpi):
    return build_mpi_check(host.network.directory, SOFTWARE / mpi / "bin/mpicc")


def test_the_programs_bring_their_own_rdma_core(host):
    libraries = host.run(["sh", "-c", "ldd $(which rping)"], None, env=current()).stdout
    assert re.search(rf"libibverbs.so.1 => {SOFTWARE}/", libraries)
    assert re.search(rf"librdmacm.so.1 => {SOFTWARE}/", libraries)


@pytest.mark.parametrize("program", ["rc", "rc -N", "rc -e", "uc", "ud", "srq", "xsrq"])
def test_pingpong(host, device, program):
    kind, _, flags = program.partition(" ")
    command = f"ibv_{kind}_pingpong -g 0 -n 50 {flags}"
    server, client = run_pair(host, host, command, options=device, env=current())
    assert re.search("^(50 iters in |success)", client.stdout, re.MULTILINE)
    assert_quiet(server, client)


@pytest.mark.parametrize("server, client", [
    ("rping -s -V -C 20", "rping -c -V -C 20 -a"),
    ("ucmatose -c 4", "ucmatose -c 4 -s"),
    ("udaddy", "udaddy -s"),
    ("rdma_server", "rdma_client -s"),
    ("rstream -S 4096 -I 1 -C 50 -T v", "rstream -S 4096 -I 1 -C 50 -T v -s"),
])
def test_librdmacm(host, device, server, client):
    run_pair(host, host, server, f"{client} {host.address}", device, ready=listens_for_rdma_cm,
             env=current())


@pytest.mark.parametrize("link", ["roce", "ib", "iwarp"])
def test_rping_in_a_cluster(host, link):
    script = "serve host2 rping -s -V -C 5; rping -c -v -V -C 5 -a host2; finish"
    output = run_cluster(host, f"{PROVEN} --link {link}", script, env=current())
    assert output.count("ping data") == 5


UCP_TESTS = ["tag_lat -s 8", "tag_bw -s 1000000", "ucp_am_bw -s 10000", "ucp_put_bw -s 65536",
             "ucp_get -s 65536", "ucp_fadd", "ucp_cswap"]


@pytest.mark.parametrize("test", UCP_TESTS)
@pytest.mark.parametrize("options, transports", [
    ("", "rc_verbs,ud_verbs:aux"),
    ("", "ud_verbs"),
    ("--abi mlx5", "rc_verbs,ud_verbs:aux"),
    ("--abi mlx5", "rc_mlx5,ud_mlx5:aux"),
    ("--abi mlx5", "ud_mlx5"),
    ("--abi mlx5", "dc_mlx5"),
])
def test_ucx_on_one_transport(host, options, transports, test):
    env = current(UCX_TLS=transports, UCX_FENCE_MODE="weak")
    server, client = run_pair(host, host, f"ucx_perftest -n 20 -w 2 -t {test}",
                              options=f"{PROVEN} {options}", env=env)
    check_ucx(server.stdout + client.stdout)
    assert_quiet(server, client, but=[NO_DEVX])


@pytest.mark.parametrize("test", [test for test in UCP_TESTS if not re.search("put|get", test)])
def test_ucx_by_default_in_a_cluster(host, device, test):
    """The tests of put and get end with a fence."""
    command = f"ucx_perftest -n 20 -w 2 -t {test}"
    script = f"serve host2 {command}; {command} host2; finish"
    check_ucx(run_cluster(host, f"{device} --mpi none", script, env=current()))


@pytest.mark.parametrize("transport, test", [("rc_mlx5", "fadd"), ("dc_mlx5", "cswap")])
def test_ucx_uses_the_cards_atomics(host, transport, test):
    command = f"ucx_perftest -n 20 -w 2 -x {transport} -d softhca0:1 -t {test} -s 8 -D short"
    server, client = run_pair(host, host, command, options=f"{PROVEN} --abi mlx5",
                              env=current(UCX_IB_INDIRECT_ATOMIC="n"))
    check_ucx(server.stdout + client.stdout)


def test_ucx_default_fence_is_explained(host):
    command = "ucx_perftest -n 20 -w 2 -t ucp_put_bw"
    env = current(UCX_TLS="rc_verbs,ud_verbs")
    host.serve(command, env=env)
    client = host.start(f"{command} {host.address}", env=env)
    client.wait_for_output("READ .* IBV_WC_REM_ACCESS_ERR: .* has registered no rkey 0xff")


@pytest.mark.parametrize("provider, endpoint, size", [
    ("verbs", "msg", 65536), ("verbs", "dgram", 1024), ("verbs;ofi_rxm", "rdm", 64),
    ("verbs;ofi_rxm", "rdm", 1048576), ("verbs;ofi_rxd", "rdm", 65536),
])
def test_fi_pingpong(host, device, provider, endpoint, size):
    command = f"fi_pingpong -p '{provider}' -e {endpoint} -S {size} -I 10 -c"
    server, client = run_pair(host, host, command, options=device, env=current(**PATIENT_RXM))
    assert re.search(r"^\w+ +10 +=10 ", client.stdout, re.MULTILINE)
    # ofi_rxd acknowledges its peer's last message, whether or not the peer is still there.
    assert_quiet(server, client, but=["has destroyed QP"] if "rxd" in provider else [])


def test_fi_pingpong_by_default_in_a_cluster(host, device):
    command = "fi_pingpong -e rdm -S 4096 -I 10 -c"
    output = run_cluster(host, f"{device} --mpi none",
                         f"serve host2 {command}; {command} host2; finish",
                         env=current(**PATIENT_RXM))
    assert re.search(r"^\w+ +10 +=10 ", output, re.MULTILINE)


# The MPI, its --mpi, what else mpirun is given, and what the program must do without.
JOBS = [
    ("openmpi", "none", "", "one-sided"),
    ("openmpi", "none", "--mca btl ^ofi -x UCX_FENCE_MODE=weak", ""),
    ("openmpi", "ucx", "", ""),
    ("openmpi", "ofi", "", ""),
    ("mpich", "none", "", "any-source"),
    ("mpich", "ucx", "", "any-source"),
    ("mpich", "ofi", "", ""),
]


HARMLESS = [NO_DEVX, *PEER_HAS_FINISHED]


# By default MPICH keeps to shared memory within a host.
@pytest.mark.parametrize("mpi, kind, flags, without",
                         [job for job in JOBS if job[:2] != ("mpich", "none")])
def test_mpi_on_one_host(host, device, mpi, kind, flags, without):
    flags += f" {CROWDED}" if mpi == "openmpi" else ""
    job = host.run(f"mpirun {flags} -np 3 {mpi_check(host, mpi)} {without}",
                   f"{device} --mpi {kind}", env=current(mpi))
    check_job(job, 3, but=HARMLESS)


@pytest.mark.parametrize("link", ["roce", "ib"])
@pytest.mark.parametrize("mpi, kind, flags, without", JOBS)
def test_mpi_in_a_cluster(host, device, link, mpi, kind, flags, without):
    """Each rank proves its own traffic."""
    job = start_cluster(host, f"--hosts 3 --link {link} --mpi {kind} {device}", f"""
        mpirun {flags} -np 3 --host host1,host2,host3 \\
            softhca run {PROVEN} {mpi_check(host, mpi)} {without}""", env=current(mpi))
    check_job(job.wait(), 3, but=HARMLESS)
