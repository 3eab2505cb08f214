"""Explanations of what librdmacm and vendors' libraries refuse by themselves, and --without."""

import re

import pytest

from harness import run_pair
from test_bugs import FINDINGS

PYTHON = "/usr/bin/python3"


@pytest.fixture
def start(host, build):
    return lambda name, options="": host.start([build / "tests/clients/refusals", name], options)


def assert_explains(process, *patterns):
    lines = process.wait().explanations
    assert len(lines) == len(patterns)
    for line, pattern in zip(lines, patterns):
        assert re.search(pattern, line)


def test_refusals_within_librdmacm(start):
    assert_explains(
        start("within_librdmacm"), "rdma_create_qp.* EINVAL: the PD belongs to another opening",
        "rdma_create_qp.* already has one", "rdma_connect .* initiator_depth is 17, above .* 16",
        "rdma_connect .* has no device",
    )


def test_librdmacm_is_found_when_a_plug_in_has_loaded_it(host):
    """pyverbs' modules are loaded with RTLD_LOCAL."""
    script = """
from pyverbs.cmid import CMID, CMEventChannel
try:
    CMID(creator=CMEventChannel()).connect()
except Exception as error:
    print(error)
"""
    process = host.run([PYTHON, "-c", script])
    assert "Invalid argument" in process.stdout and "has no device" in process.stderr


def test_an_event_of_rdma_cm_that_is_not_acknowledged(start):
    plain, strict = start("unacknowledged"), start("unacknowledged", "--strict")
    assert_explains(start("acknowledged_late"))
    plain.wait_for_output("rdma_destroy_id is waiting: 1 of the events .* rdma_ack_cm_event")
    assert re.search("finding unacknowledged-events: .*rdma_ack", strict.wait(FINDINGS).stderr)
    assert strict.stdout == "done\n" and plain.status is None


@pytest.mark.parametrize("options", ["", "--abi mlx4"])
def test_objects_used_after_fork(start, options):
    assert_explains(start("after_fork", options), "QP .* through fork", "EACCES: .* through fork")


def test_calls_of_another_vendor(start):
    mlx5 = "mlx5dv_query_device failed with EOPNOTSUPP"
    assert_explains(start("of_vendors"), mlx5, "mlx4dv_query_device .* --abi mlx4")
    assert_explains(start("of_vendors", "--abi mlx4"), mlx5)


def test_still_in_use_names_the_objects(start):
    assert_explains(
        start("still_in_use"), r"PD is still in use by QP 0x\w+, the memory region .*8192 bytes",
        r"CQ is still in use by QP 0x\w+; destroy that first",
    )


# What shows a feature in `ibv_devinfo -v`, and a stock program that needs it.
FEATURES = {
    "atomics": (r"ATOMIC_HCA", "ib_atomic_bw -F -n 5"),
    "srq": (r"max_srq:\s+[1-9]", "ibv_srq_pingpong -g 0 -n 20"),
    "uc": (r"uc_odp_caps:\s+SUPPORT", "ibv_uc_pingpong -g 0 -n 5"),
    "ud": (r"max_ah:\s+[1-9]", "ibv_ud_pingpong -g 0 -n 5"),
    "xrc": (r"\tXRC\n", "ibv_xsrq_pingpong -g 0 -n 5"),
    "odp": (r"ODP_SUPPORT\n", "ibv_rc_pingpong -g 0 -n 5 -o"),
    "windows": (r"MEM_WINDOW", None),
    "inline": (None, None),
    "extended": (r"timestamp_mask:\s+0xf", "ibv_rc_pingpong -g 0 -n 5 -N"),
}
SETUP = """
from pyverbs import cq, device, mr, pd, qp
context = device.Context(name="softhca0")
domain, queue = pd.PD(context), cq.CQ(context, 1)
"""
INLINE_QP = "qp.QP(domain, qp.QPInitAttr(2, scq=queue, rcq=queue, cap=qp.QPCap(max_inline_data=8)))"


@pytest.mark.parametrize("feature", FEATURES)
def test_without_takes_away_the_capability_and_the_calls(host, feature):
    shown, command = FEATURES[feature]
    options = f"--without {feature}"
    if shown:
        assert re.search(shown, host.run("ibv_devinfo -v").stdout)
        assert not re.search(shown, host.run("ibv_devinfo -v", options).stdout)
    if not command:
        script = SETUP + ("mr.MW(domain, 1)" if feature == "windows" else INLINE_QP)
        refusal = host.start([PYTHON, "-c", script], options).wait(1).stderr
        assert re.search(f"{options}|max_inline of 0", refusal)
        return
    host.serve(command)
    client = host.start(f"{command} {host.address}", options).wait(None)
    assert client.status != 0
    assert re.search(f"{options}|isn't ODP capable", client.stderr)


def test_a_plain_program_needs_none_of_them(host):
    options = ["--without", ",".join(FEATURES).upper()]
    run_pair(host, host, "ibv_rc_pingpong -g 0 -n 5", options=options)
    wrong = host.start("true", "--without srq,flows").wait(2)
    assert '"flows" is not one of atomics srq' in wrong.stderr
