"""Measures softhca beside its peers, in turns, and prints the median of each ratio.

Every bench/suite_*.py has a function `comparisons(network)` that lists its rows.
"""

from __future__ import annotations

import argparse
import importlib
import os
import re
import tempfile
from pathlib import Path
from statistics import median

from harness import Network, copy_programs
from plots import Point, draw
from programs import Comparison


def verdict(comparison: Comparison, ratio: float) -> str:
    if comparison.at_most is not None and comparison.at_least is not None:
        met = comparison.at_least <= ratio <= comparison.at_most
        return f"{comparison.at_least:g} to {comparison.at_most:g} {'met' if met else 'MISSED'}"
    if comparison.at_most is not None:
        return f"<= {comparison.at_most:g} {'met' if ratio <= comparison.at_most else 'MISSED'}"
    if comparison.at_least is not None:
        return f">= {comparison.at_least:g} {'met' if ratio >= comparison.at_least else 'MISSED'}"
    return ""


def measure(comparison: Comparison, rounds: int) -> tuple[float, float]:
    """Prints the row, and returns its two figures."""
    rounds = 9 if comparison.third_best else rounds
    turns = [(comparison.ours(), comparison.theirs()) for _ in range(rounds)]
    if comparison.third_best:
        is_rate = comparison.unit.endswith("/s")
        ours, theirs = (sorted(figures, reverse=is_rate)[2] for figures in zip(*turns))
        ratio = ours / theirs
    else:
        ours, theirs = (median(figures) for figures in zip(*turns))
        ratio = median(mine / other for mine, other in turns)
    print(
        f"| {comparison.name} | {ours:.3g} {comparison.unit} | {comparison.peer_name} "
        f"| {theirs:.3g} | {ratio:.2f} | {verdict(comparison, ratio)} |",
        flush=True,
    )
    return ours, theirs


def run_suite(name: str, directory: Path, arguments: argparse.Namespace) -> list[Point]:
    network = Network(directory / "bin/softhca", directory)
    points = []
    try:
        for comparison in importlib.import_module(name).comparisons(network):
            if not re.search(arguments.pattern, comparison.name):
                continue
            ours, theirs = measure(comparison, arguments.rounds)
            if comparison.size:
                series = comparison.name.split()[0]
                points.append(Point(comparison.unit, series, comparison.size, ours))
                points.append(Point(comparison.unit, comparison.peer_name, comparison.size, theirs))
    finally:
        network.close()
    return points


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench/run", description=__doc__.splitlines()[0])
    parser.add_argument("pattern", nargs="?", default="", help="only rows whose name matches")
    parser.add_argument("--rounds", type=int, default=5, help="turns for each row (default 5)")
    parser.add_argument("--build", type=Path, default=Path("build"), help="the build to measure")
    parser.add_argument("--plots", type=Path, help="where to draw (default BUILD/bench)")
    arguments = parser.parse_args()

    print("| Measurement | softhca | Beside | | Ratio | Target |")
    print("| --- | --- | --- | --- | --- | --- |")
    points: list[Point] = []
    with tempfile.TemporaryDirectory(prefix="softhca-bench-") as name:
        copy_programs(arguments.build, ("bin", "lib", "bench", "tests/tools"), Path(name))
        os.chmod(name, 0o1777)
        for suite in sorted(Path(__file__).parent.glob("suite_*.py")):
            points += run_suite(suite.stem, Path(name), arguments)
    if not arguments.pattern or arguments.plots:
        draw(points, arguments.plots or arguments.build / "bench")


if __name__ == "__main__":
    main()
