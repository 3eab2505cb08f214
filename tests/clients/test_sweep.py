"""softhca sweep, on the examples whose error paths are broken."""

import re
import signal

import pytest

from test_bugs import ERROR_PATHS, SOURCES


@pytest.fixture
def bugs(build):
    return build / "examples/bugs"


def sweep(host, *arguments):
    return host.start([host.network.softhca, "sweep", *arguments], None)


def runs_of(process):
    return re.findall(r"^\[\d+/\d+\] (\S+): (.*)$", process.stderr, re.MULTILINE)


def test_each_broken_path_is_found_with_its_call_site(host, bugs):
    """They run side by side, since those that hang only wait."""
    sweeps = {
        name: sweep(host, "--fabric", name, "--timeout=4s", *["--strict"] * (verdict == "FINDING"),
                    bugs / name)
        for name, (_, verdict, _) in ERROR_PATHS.items()
    }
    for name, (kind, verdict, call) in ERROR_PATHS.items():
        report = sweeps[name].wait(1).stderr
        found = re.search(rf"^\S+ ({kind},site=\S+): {verdict}.*\n((?:  .*\n)+)", report, re.M)
        line = re.search(rf"main at {name}\.c:(\d+)", found[2])[1]
        assert call in (SOURCES / f"{name}.c").read_text().splitlines()[int(line) - 1]
        assert f"softhca run --fault {found[1]}" in found[2]
        assert ("what it waited for" in found[2]) == (verdict == "HANG")


@pytest.mark.parametrize("name", ERROR_PATHS)
def test_the_repair_sweeps_clean(host, bugs, name):
    runs = runs_of(sweep(host, "--strict", bugs / name, "fixed").wait())
    assert any(rule.startswith(ERROR_PATHS[name][0] + ",") for rule, _ in runs)
    assert {verdict for _, verdict in runs} <= {"exit status 0", "exit status 1"}


def test_a_crash_that_a_shell_hides_is_found_and_its_rule_repeats_it(host, bugs):
    program = bugs / "error_cleanup_of_nothing"
    runs = runs_of(sweep(host, "sh", "-c", f"{program}; exit 0").wait(1))
    (rule,) = [rule for rule, verdict in runs if verdict.startswith("CRASH")]
    assert host.start([program], ["--fault", rule]).wait(None).status != 0
    other = bugs / "error_unchecked_post"
    assert host.run([other], ["--fault", rule]).stderr == ""


def test_every_kind_of_step_is_tried(host, bugs):
    program = bugs / "hang_both_receive_first"
    host.run([program, "fixed"], "--fault survey --findings points")
    rules = re.findall(r'"message":"([^"]*),site', (host.network.directory / "points").read_text())
    assert set(rules) >= {
        *(f"fail-create,object={kind}" for kind in "context channel pd cq qp mr".split()),
        *(f"fail-cm,call={call}"
          for call in "create-id bind listen resolve-addr resolve-route connect accept".split()),
        "fail-modify", "fail-post,op=send", "fail-post,op=receive", "fail,op=send", "fail-receive",
        "addr-error", "route-error", "reject", "timeout,by=1ms",
    }


def test_the_budget(host, bugs):
    process = sweep(host, "--runs", "3", bugs / "error_unchecked_post", "fixed").wait()
    assert len(runs_of(process)) == 3
    assert re.search(r"\d+ of the \d+ failures were not tried", process.stderr)


def test_a_program_that_cannot_be_swept(host):
    assert "must first succeed" in sweep(host, "false").wait(1).stderr
    assert "no call of the device" in sweep(host, "true").wait(87).stderr
    assert "--runs" in sweep(host, "--runs=0", "true").wait(2).stderr


def test_an_interrupted_sweep_leaves_nothing(host):
    process = sweep(host, "sh", "-c", "touch started; exec sleep 60")
    process.wait_for((host.network.directory / "started").exists, "the start")
    process.popen.send_signal(signal.SIGTERM)
    process.wait(-signal.SIGTERM)
    assert not list(host.network.directory.glob("softhca-*"))
