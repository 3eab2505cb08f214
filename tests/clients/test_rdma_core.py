"""rdma-core's own test suite: each test passes, unless rdma_core_skips.txt says why it cannot."""

from fnmatch import fnmatch
from pathlib import Path
from typing import NamedTuple

import pytest

from harness import rdma_core_release
from rdma_core_suite import modules_of, run_suite


class Excuse(NamedTuple):
    who: str
    tests: str
    outcome: str

    def applies(self, names):
        who, _, after = self.who.partition(">")
        return set(who.split(",")) & set(names) and rdma_core_release() > int(after or 0)

    def covers(self, name, outcome):
        words = "skipped ?{}?" if outcome.startswith("skipped") else "{}"
        return fnmatch(name, self.tests) and fnmatch(outcome, words.format(self.outcome))


def excuses(*names):
    lines = Path(__file__).with_name("rdma_core_skips.txt").read_text().splitlines()
    rows = [Excuse(*line.split(maxsplit=2)) for line in lines if line and not line.startswith("#")]
    return [row for row in rows if row.applies(names)]


def check(outcomes, *names):
    """Returns the tests that passed. `names` say which rows apply."""
    others = {name: outcome for name, outcome in outcomes.items() if outcome != "ok"}
    rows = excuses(*names)
    wrong = [f"{name}: {outcome}" for name, outcome in others.items()
             if not any(row.covers(name, outcome) for row in rows)]
    wrong += [f"no test matches {row}" for row in rows
              if not any(fnmatch(name, row.tests) for name in outcomes)]
    assert not wrong, "\n".join(wrong)
    return outcomes.keys() - others.keys()


@pytest.mark.parametrize("user, least", [("root", 140), ("nobody", 130)])
def test_rdma_core_suite(host, user, least):
    passed = check(run_suite(host, root=user == "root"), "all", user)
    count = sum("rdmacm" not in name for name in passed)
    print(f"{count} passed as {user}, not counting test_rdmacm")
    assert count >= least


@pytest.mark.parametrize(
    "abi, link, least",
    [("mlx4", "roce", 96), ("mlx5", "roce", 150), ("mlx5", "ib", 138), ("pvrdma", "roce", 50),
     ("qedr", "roce", 43), ("qedr", "iwarp", 28)],
)
def test_rdma_core_suite_on_an_adapter(host, abi, link, least):
    outcomes = run_suite(host, f"--abi {abi} --link {link}", root=True)
    passed = check(outcomes, "all", abi, link)
    print(f"{len(passed)} of {len(outcomes)} passed on {abi}")
    assert len(passed) >= least


def test_rdma_core_suite_for_mlx5dv(host):
    outcomes = run_suite(host, "--abi mlx5", modules_of("mlx5"), root=True)
    passed = check(outcomes, "mlx5dv")
    print(f"{len(passed)} of {len(outcomes)} passed")
    assert len(passed) >= 25
