"""Runs the Python tests that Debian ships with python3-pyverbs, as they are."""

import gzip
import re
from collections.abc import Sequence
from pathlib import Path

from harness import Command, Host

SOURCE = Path("/usr/share/doc/rdma-core/tests")
OF_VENDORS = re.compile(r"test_(mlx5|efa|cuda)")

HEADING = re.compile(r"^test_\w+ \(tests\.([\w.]+)\)", re.MULTILINE)
OUTCOME = re.compile(r"(?:^|\.\.\. )(ok|FAIL|ERROR|skipped .*)$", re.MULTILINE)

# A test that skips leaves its objects in a cycle. Python's collector may close their context first,
# and pyverbs then reads it after libibverbs has freed it (docs/software.md).
WITHOUT_COLLECTOR = """
import atexit, gc, os, runpy, sys
gc.disable()
atexit.register(gc.freeze)
del sys.argv[0]
sys.path[0] = os.path.dirname(sys.argv[0])
runpy.run_path(sys.argv[0], run_name="__main__")
"""


def unpack(directory: Path, modules: Sequence[str]) -> Path:
    """Leaves out the modules for one vendor's cards, unless they are named."""
    assert SOURCE.exists(), f"{SOURCE} is missing: install python3-pyverbs with its documentation"
    target = directory / "tests"
    target.mkdir(exist_ok=True)
    target.chmod(0o755)
    for path in SOURCE.glob("*.py*"):
        if not OF_VENDORS.match(path.name) or path.name.partition(".")[0] in modules:
            copy = target / path.name.removesuffix(".gz")
            text = path.read_bytes()
            copy.write_bytes(gzip.decompress(text) if path.suffix == ".gz" else text)
            copy.chmod(0o644)
    return target


def modules_of(vendor: str) -> list[str]:
    return sorted(path.name.partition(".")[0] for path in SOURCE.glob(f"test_{vendor}_*.py*"))


def run_suite(
    host: Host, options: Command = "", modules: Sequence[str] = (), **how
) -> dict[str, str]:
    """Maps names such as test_pd.PDTest.test_alloc_pd to ok, FAIL, ERROR or skipped 'REASON'."""
    runner = unpack(host.network.directory, modules) / "run_tests.py"
    command = ["/usr/bin/python3", "-c", WITHOUT_COLLECTOR, str(runner), "-v", *modules]
    process = host.start(command, options, **how)
    report = process.wait(None, timeout=300).stderr
    total = re.search(r"^Ran (\d+) tests? in", report, re.MULTILINE)
    assert total, f"the suite ended early with status {process.status}"

    _, *parts = HEADING.split(re.split(r"^(?:={70}|-{70})$", report, flags=re.MULTILINE)[0])
    outcomes = {name: OUTCOME.findall(text)[-1] for name, text in zip(parts[::2], parts[1::2])}
    assert len(outcomes) == int(total[1])
    return outcomes
