"""What only `--abi mlx5` has for stock programs: perftest's fast paths and UCX's own transports."""

import re

import pytest

from clusters import start_cluster
from harness import check_output
from test_adapters import ITERATIONS, check_pingpong, exchange
from test_software import PROVEN, assert_quiet, build_mpi_check, check_job
from ucx import run_ucx_pair

ACCELERATED = "rc_mlx5,ud_mlx5"
NO_DEVX = "has no DEVX"
# See docs/software.md. current_software.py runs these with the setting that later releases have.
NEEDS_UCT_ATOMICS = pytest.mark.skipif(
    check_output(["pkg-config", "--modversion", "ucx"]).startswith("1.18."),
    reason="without DEVX, this UCX adds a wrong offset to the address of an atomic")


@pytest.mark.parametrize("test, inline", [("send_lat", 236), ("write_lat", 220)])
def test_perftest_takes_its_fast_paths(host, test, inline):
    _, client = exchange([host], ("mlx5", "mlx5"), f"ib_{test} -F -n {ITERATIONS}")
    assert re.search(r"ibv_wr\* API +: ON", client.stdout)
    assert re.search(rf"Max inline data +: {inline}\[B\]", client.stdout)


@pytest.mark.parametrize("connection", ["UC", "UD", "XRC"])
def test_perftest_on_other_transports(host, connection):
    command = f"ib_send_lat -F -n {ITERATIONS} -c {connection}"
    _, client = exchange([host], ("mlx5", "mlx5"), command)
    assert re.search(rf"^ 2 +{ITERATIONS} +\d+\.\d+", client.stdout, re.MULTILINE)


@pytest.mark.parametrize("variable", ["MLX5_CQE_SIZE=128", "MLX5_SHUT_UP_BF=1",
                                      "MLX5_QP_SIGNATURE=1", "MLX5_SRQ_SIGNATURE=1"])
def test_the_providers_own_settings(host, variable):
    for kind in ["rc", "srq"]:
        check_pingpong([host], ("mlx5", "mlx5"), f"env {variable} ibv_{kind}_pingpong -g 0 -c")


@pytest.mark.parametrize("link, transports, test", [
    ("roce", ACCELERATED, "tag_lat -s 8 -I -E sleep"),
    ("roce", ACCELERATED, "tag_bw -s 3000"),
    ("ib", ACCELERATED, "tag_bw -s 1000000"),
    ("roce", ACCELERATED, "ucp_put_bw -s 65536"),
    ("ib", ACCELERATED, "ucp_get -s 65536"),
    ("roce", ACCELERATED, "ucp_fadd"),
    ("ib", ACCELERATED, "ucp_cswap"),
    ("roce", "ud_mlx5", "tag_bw -s 100000"),
    ("ib", "ud_mlx5", "tag_lat -s 8"),
])
def test_ucx_perftest(host, link, transports, test):
    options = f"--abi mlx5 --link {link} {PROVEN}"
    assert_quiet(*run_ucx_pair(host, host, test, options, UCX_TLS=transports), but=[NO_DEVX])


@pytest.mark.parametrize("test", [pytest.param("fadd -s 8 -D short", marks=NEEDS_UCT_ATOMICS),
                                  "am_bw -s 4096 -D zcopy -H 32"])
def test_ucx_uses_the_cards_own_operations(host, test):
    """UCX's transport layer emulates nothing. A zcopy message is inline data, then a pointer."""
    run_ucx_pair(host, host, f"{test} -x rc_mlx5 -d softhca0:1", f"--abi mlx5 {PROVEN}")


def test_mpi_between_two_hosts(host):
    program = build_mpi_check(host.network.directory)
    job = start_cluster(host, "--hosts 2 --abi mlx5", f"""
        mpirun.openmpi -np 3 --host host1:2,host2:1 -x UCX_TLS={ACCELERATED},self \\
            softhca run {PROVEN} {program}""").wait()
    check_job(job, 3, but=[NO_DEVX])
