"""DC under `--abi mlx5`: perftest, UCX, MPI, and what the tools make of it."""

import re

import pytest

from clusters import start_cluster
from harness import run_pair
from test_capture import dissect
from test_mlx5 import NEEDS_UCT_ATOMICS, NO_DEVX
from test_perftest import reported_sizes
from test_software import PROVEN, assert_quiet, build_mpi_check, check_job
from test_top import top
from test_why import leads_with, why_until
from ucx import run_ucx_pair

MLX5 = "--abi mlx5"
# dc_mlx5 connects to an interface, and needs no other transport to set that up.
UCX = {"UCX_TLS": "dc_mlx5"}
DC_OPCODES = 0xE0


@pytest.fixture
def dc_check(build):
    return build / "tests/clients/dc_check"


@pytest.fixture(params=["one-host", "two-hosts"])
def ends(request, network):
    first = network.add_host()
    return first, first if request.param == "one-host" else network.add_host()


@pytest.mark.parametrize("options", ["--link roce", "--link ib", "--wire", "--strict"])
def test_requests_faults_and_commands(host, dc_check, options):
    for case in ["each_*", "commands_*"]:
        assert "1 test(s) run" in host.run([dc_check, case], f"{MLX5} {options}").stdout
    said = "\n".join(host.run([dc_check, "faults_*"], f"{MLX5} {options}").explanations)
    assert re.search("IBV_WC_RETRY_EXC_ERR: .*DC key", said)
    assert re.search("DC target 0x[0-9a-f]+ refused a request from QP 0x[0-9a-f]+: .*rkey", said)


def test_requests_outlast_a_lossy_wire(host, dc_check):
    faults = "--fault drop,rate=3%,seed=1 --fault duplicate,rate=5%,seed=2"
    assert "1 test(s) run" in host.run([dc_check, "each_*"], f"{MLX5} --wire {faults}").stdout


@pytest.mark.parametrize("program", ["send_lat", "write_bw", "read_bw", "atomic_bw"])
def test_perftest(ends, program):
    server, client = run_pair(*ends, f"ib_{program} -c DC -F -n 10", options=f"{MLX5} {PROVEN}")
    assert reported_sizes(client)
    assert_quiet(server, client)


def test_a_target_that_dies_fails_its_initiator(ends):
    command = "ib_write_bw -c DC -F -s 4096 -u 10 --run_infinitely -D 1"
    server = ends[0].serve(command, MLX5)
    client = ends[1].start(f"stdbuf -oL {command} {ends[0].address}", MLX5)
    client.wait_for_output("#bytes")
    server.stop()
    client.wait_for_output("IBV_WC_RETRY_EXC_ERR")


@pytest.mark.parametrize("test", ["tag_bw -s 1000000", "ucp_put_bw", "ucp_get", "ucp_fadd"])
def test_ucx_perftest(ends, test):
    assert_quiet(*run_ucx_pair(*ends, test, f"{MLX5} {PROVEN}", **UCX), but=[NO_DEVX])


@NEEDS_UCT_ATOMICS
def test_ucx_uses_the_devices_atomics(host):
    test = "cswap -s 8 -x dc_mlx5 -d softhca0:1 -D short"
    run_ucx_pair(host, host, test, f"{MLX5} {PROVEN} --link ib")


def test_mpi_on_one_host(host):
    program = build_mpi_check(host.network.directory)
    mpirun = "mpirun.openmpi --oversubscribe --bind-to none --mca mpi_yield_when_idle 1"
    options = f"{MLX5} {PROVEN} --mpi ucx"
    job = host.run(f"{mpirun} -np 3 {program}", options, env={"UCX_TLS": "dc_mlx5,self"})
    check_job(job, 3, but=[NO_DEVX])


@pytest.mark.parametrize("link", ["roce", "ib"])
def test_mpi_in_a_cluster(host, link):
    program = build_mpi_check(host.network.directory)
    job = start_cluster(host, f"--hosts 2 {MLX5} --link {link}", f"""
        mpirun.openmpi -np 4 --host host1:2,host2:2 -x UCX_TLS=dc_mlx5,self \\
            softhca run {PROVEN} {program}""").wait()
    check_job(job, 4, but=[NO_DEVX])


def test_a_capture_has_each_packet(host, dc_check):
    host.run([dc_check, "each_*"], f"{MLX5} --capture dc.pcapng")
    opcodes = [opcode for opcode, _, _ in dissect(host.network.directory / "dc.pcapng")]
    fetch_add, atomic_acknowledge = DC_OPCODES | 0x14, DC_OPCODES | 0x12
    assert min(opcodes) >= DC_OPCODES
    assert opcodes.count(fetch_add) == opcodes.count(atomic_acknowledge) == 20


def test_why_and_top_name_the_target(host, dc_check):
    process = host.start([dc_check, "hang_*"], MLX5)
    answer = why_until(host, leads_with("no-receive", "the SRQ of QP .* has no receive posted"))
    _, target, initiator = top(host)[process.pid]["qps"]
    assert (target["type"], initiator["type"]) == ("DCT", "DCI")
    assert (target["received"], initiator["peer_qp"]) == (1, target["number"])
    assert f"QP {target['number']:#x} " in answer["processes"][0]["reasons"][0]["message"]
