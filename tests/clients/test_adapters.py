"""Debian's providers for the adapters of --abi, under stock programs and our behavioural tests."""

import re
import shutil

import pytest

from conftest import REPOSITORY
from harness import listens_for_rdma_cm, words

MLX4 = ["mlx4:2", "mlx4:3", "mlx4:4"]
ADAPTERS = [*MLX4, "mlx5", "pvrdma", "qedr"]
ITERATIONS = 5


def pairings(abi):
    """Server and client: the adapter at both ends, then against the default front end."""
    return [(abi, abi), (abi, "native") if abi == "mlx4:2" else ("native", abi)]


def exchange(hosts, abis, server_command, client_command=None, options="", **how):
    """Runs a server and its client, which must succeed with nothing to explain."""
    server = hosts[0].serve(server_command, f"--abi {abis[0]} {options}", **how)
    command = client_command or [*words(server_command), hosts[0].address]
    client = hosts[-1].run(command, f"--abi {abis[1]} {options}")
    assert not server.wait().explanations + client.explanations
    return server, client


def check_pingpong(hosts, abis, command, options=""):
    for process in exchange(hosts, abis, f"{command} -n {ITERATIONS}", options=options):
        assert re.search(f"{ITERATIONS} iters in|success", process.stdout)
        assert "invalid data" not in process.stdout


@pytest.mark.parametrize("abi", ADAPTERS)
def test_ibv_devinfo_shows_the_vendors_adapter(host, abi):
    models = {"mlx5": ("0x02c9", 4119), "pvrdma": ("0x15ad", 2080), "qedr": ("0x1077", 32880)}
    vendor, part = models.get(abi, ("0x02c9", 4100))
    process = host.run("ibv_devinfo -v", f"--abi {abi}", env={"LD_DEBUG": "files"})
    for line in [rf"vendor_id:\s+{vendor}", rf"vendor_part_id:\s+{part}", r"state:\s+PORT_ACTIVE",
                 r"GID\[  0\]:\s+::ffff:198.51.100.1, RoCE v2"]:
        assert re.search(line, process.stdout)
    assert re.search(rf"calling init: \S*lib(vmw_)?{abi.partition(':')[0]}", process.stderr)
    assert not process.explanations


@pytest.mark.parametrize("abi", ADAPTERS)
def test_pingpongs(host, abi):
    commands = ["ibv_rc_pingpong -c", "ibv_srq_pingpong -c"]
    commands += ["ibv_ud_pingpong -c"] * (abi != "qedr")
    commands += ["ibv_uc_pingpong -c"] * abi.startswith("mlx")
    commands += ["ibv_xsrq_pingpong"] * (abi != "pvrdma")
    for command in commands:
        for waiting in ["", "-e"]:
            for abis in pairings(abi):
                check_pingpong([host], abis, f"{command} -g 0 {waiting}")


@pytest.mark.parametrize("abi", ADAPTERS)
@pytest.mark.parametrize("verb", ["send", "write", "read", "atomic"])
def test_perftest(host, abi, verb):
    for measure, abis in zip(["lat", "bw"], pairings(abi)):
        _, client = exchange([host], abis, f"ib_{verb}_{measure} -F -n {ITERATIONS}")
        assert re.search(rf"^ \d+ +{ITERATIONS} +\d+\.\d+", client.stdout, re.MULTILINE)


@pytest.mark.parametrize("verb", ["send", "write", "read"])
def test_perftest_on_iwarp(host, verb):
    flags = f"-F -R -n {ITERATIONS}" + " --use-srq" * (verb == "send")
    for measure, abis in zip(["lat", "bw"], pairings("qedr")):
        command = f"ib_{verb}_{measure} {flags}"
        _, client = exchange([host], abis, command, options="--link iwarp")
        assert re.search(rf"^ \d+ +{ITERATIONS} +\d+\.\d+", client.stdout, re.MULTILINE)


@pytest.mark.parametrize("abi, link", [*((abi, "roce") for abi in ADAPTERS), ("qedr", "iwarp")])
def test_rping(host, abi, link):
    how = {"ready": listens_for_rdma_cm} if link == "roce" else {}
    for abis in pairings(abi):
        command = f"rping -a {host.address} -C 5 -V -v"
        options = [f"--abi {name} --link {link}" for name in abis]
        server = host.serve(f"{command} -s", options[0], **how)
        client = host.run(f"{command} -c", options[1])
        assert client.stdout.count("ping data: rdma-ping-") == 5
        server.wait()


@pytest.mark.parametrize("abi", ["mlx4", "mlx5"])
def test_on_infiniband(host, abi):
    for kind in ["rc", "ud", "xsrq"]:
        check_pingpong([host], (abi, "native"), f"ibv_{kind}_pingpong", "--link ib")


@pytest.mark.parametrize("abi", ["mlx4", "mlx5"])
def test_timestamps(host, abi):
    _, client = exchange([host], (abi, abi), f"ibv_rc_pingpong -g 0 -t -n {ITERATIONS}")
    assert re.search(r"Min receive completion clock cycles = [1-9]", client.stdout)


def test_mlx4_meets_pvrdma_over_the_wire(two_hosts):
    for kind in ["rc", "ud"]:
        check_pingpong(two_hosts, ("mlx4", "pvrdma"), f"ibv_{kind}_pingpong -g 0 -c")


@pytest.mark.parametrize("kind", ["rc", "xsrq"])
def test_qedr_meets_mlx4_over_the_wire(two_hosts, kind):
    check_pingpong(two_hosts, ("qedr", "mlx4"), f"ibv_{kind}_pingpong -g 0")


def run_suite(host, program, pattern, abi):
    """The tests close the device on their objects, whose memory a stock provider then leaks."""
    known = shutil.copy(REPOSITORY / "tests/conformance/provider_leaks.txt", host.network.directory)
    # Libraries match without symbols, which would take each test's process a second to load.
    options = f"suppressions={known}:symbolize=0"
    host.run([program, pattern], f"--abi {abi}", env={"LSAN_OPTIONS": options})


@pytest.mark.parametrize("abi", ADAPTERS)
def test_rings_and_commands(host, build, abi):
    run_suite(host, build / "tests/adapters/adapters", f"@(both|{abi.partition(':')[0]})_*", abi)


def test_rings_of_qedr_on_iwarp(host, build):
    run_suite(host, build / "tests/adapters/adapters", "qedr_*", "qedr --link iwarp")
