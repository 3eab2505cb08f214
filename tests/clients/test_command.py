"""The softhca command."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from harness import PATH, TIMEOUT, can_become_nobody

REPOSITORY = Path(__file__).resolve().parents[2]


def call(*argv, status=0, env=None, **how):
    result = subprocess.run(
        argv, env={"PATH": PATH, **(env or {})}, text=True, capture_output=True, timeout=TIMEOUT,
        **how,
    )
    assert result.returncode == status, result.stdout + result.stderr
    return result


@pytest.fixture
def softhca(build):
    return lambda *arguments, **how: call(build / "bin/softhca", *arguments, **how)


def variables(output):
    return dict(line.split("=", 1) for line in output.splitlines())


def script(path, text, mode=0o755):
    path.write_text(text)
    path.chmod(mode)
    return path


def test_version_is_the_packages(softhca):
    version = re.match(r"softhca \((.*)\)", (REPOSITORY / "debian/changelog").read_text())[1]
    assert softhca("--version").stdout == f"softhca {version}\n"


def test_every_command_option_and_limit_is_documented(softhca):
    commands = re.findall(r"^  ([a-z]+) ", softhca("--help").stdout, re.MULTILINE)
    assert {"run", "env", "demo", "doctor"} <= set(commands)
    manual = (REPOSITORY / "man/softhca.1.scd").read_text()
    page = (REPOSITORY / "docs/command.md").read_text()
    for command in commands:
        usage = softhca(command, "--help").stdout
        for word in [f"softhca {command}", *re.findall(r"^  (--[a-z-]+)", usage, re.MULTILINE)]:
            assert word in manual and word in page, word
    for limit in softhca("run", "--help").stdout.partition("Limits:")[2].split():
        assert f"`{limit}`" in page


@pytest.mark.parametrize("arguments, message", [
    ("", "Usage:"),
    ("ibv_devinfo", "use `softhca run ibv_devinfo`"),
    ("run", "run needs a program"),
    ("run --link", "--link needs a value"),
    ("run --fabric --quiet true", "--fabric needs a value"),
    ("run --fabric= true", "--fabric: the value is empty"),
    ("run --link=atm true", '--link: "atm" is not roce, ib or iwarp'),
    ("run --lin ib true", "there is no option --lin"),
    ("run --wire --local true", "--local forbids"),
    ("run --netdev absent0 true", 'no network interface called "absent0"'),
    ("run --fault drop --fault drop,nth=x true", '--fault: rule 2, "drop,nth=x", column 10:'),
    ("fault", "there is no rule"),
    ("fault drop rate=2", 'column 11: "2" is not a percentage'),
    ("fault --pid me drop", "--pid:"),
    ("top --fabric", "--fabric needs a value"),
    ("top --fabric a/b", "no space or slash"),
    ("top --twice", "there is no option --twice"),
    ("top --interval 0", "--interval:"),
    ("top now", "top takes only options"),
    ("env ib", "env takes only options"),
    ("env --format xml", '"xml" is not sh'),
    ("demo --link iwarp", "librdmacm"),
])
def test_wrong_usage_is_explained(softhca, arguments, message):
    result = softhca(*arguments.split(), status=2)
    assert message in result.stderr and not result.stdout


def test_a_bad_variable_stops_the_run_unless_an_option_replaces_it(softhca):
    env = {"SOFTHCA_PORTS": "many"}
    assert "SOFTHCA_PORTS" in softhca("run", "true", env=env, status=2).stderr
    softhca("run", "--ports", "1", "true", env=env)


def test_run_becomes_the_program(softhca):
    result = softhca("run", "sh", "-c", 'echo $PPID "$@"; exit 7', "-", "--quiet", "a b", status=7)
    assert (result.stdout, result.stderr) == (f"{os.getpid()} --quiet a b\n", "")


def test_options_become_variables(softhca, build, tmp_path):
    options = "--link ib --quiet --limit max_qp=4 --limit=max_cq=5 --capture x.pcapng --".split()
    inherited = {"SOFTHCA_LIMIT": "max_pd=1", "SOFTHCA_FABRIC": "outer"}
    assert variables(softhca("run", *options, "env", env=inherited, cwd=tmp_path).stdout) == {
        "PATH": PATH,
        "LD_PRELOAD": str(build / "lib/libsofthca.so"),
        "SOFTHCA_LINK": "ib",
        "SOFTHCA_QUIET": "1",
        "SOFTHCA_LIMIT": "max_qp=4,max_cq=5",
        "SOFTHCA_FABRIC": "outer",
        "SOFTHCA_CAPTURE": str(tmp_path / "x.pcapng"),
    }


def test_other_preloads_are_kept_and_nesting_loads_one_copy(softhca, build):
    result = softhca("run", build / "bin/softhca", "run", "printenv", "LD_PRELOAD",
                     env={"LD_PRELOAD": "libm.so.6 libdl.so.2"})
    assert result.stdout == f"libm.so.6:libdl.so.2:{build}/lib/libsofthca.so\n"


def test_a_program_that_cannot_run_is_explained(softhca, tmp_path):
    plain = script(tmp_path / "plain", "", 0o644)
    orphan = script(tmp_path / "orphan", "#!/absent/interpreter\n")
    for program, status, message in [
        ("absent-program", 127, "absent-program: not found in PATH"),
        ("./absent", 127, "No such file"),
        ("orphan", 127, "did you mean ./orphan?"),
        (orphan, 127, "its interpreter is missing"),
        (plain, 126, "it is not executable"),
        (tmp_path, 126, "it is a directory"),
    ]:
        assert message in softhca("run", program, status=status, cwd=tmp_path).stderr


@pytest.mark.parametrize("linking", ["-static", "-static-pie"])
def test_a_static_program_runs_with_a_warning(softhca, tmp_path, linking):
    static = tmp_path / "static"
    call("gcc", linking, "-xc", "-", "-o", static, input="int main(void) { return 3; }")
    for program in static, script(tmp_path / "script", f"#! {static} -x\n"):
        assert f"{static} is statically linked" in softhca("run", program, status=3).stderr


@pytest.mark.skipif(not can_become_nobody(), reason="only root can make a setuid program")
def test_a_setuid_program_runs_with_a_warning(softhca, tmp_path):
    if os.statvfs(tmp_path).f_flag & os.ST_NOSUID:
        pytest.skip("the file system ignores setuid")
    if "NoNewPrivs:\t1" in Path("/proc/self/status").read_text():
        pytest.skip("this process cannot gain privileges")
    program = Path(shutil.copy("/bin/true", tmp_path))
    program.chmod(0o4755)
    assert softhca("run", program).stderr == ""
    os.chown(program, 65534, -1)
    program.chmod(0o4755)
    assert "is setuid" in softhca("run", program).stderr


def test_a_moved_installation_finds_its_library(build, tmp_path):
    home = tmp_path / "it's here"
    shutil.copytree(build / "bin", home / "bin")
    link = tmp_path / "link"
    link.symlink_to(home / "bin/softhca")
    assert f"{home}/lib/libsofthca.so" in call(link, "run", "true", status=126).stderr
    shutil.copytree(build / "lib", home / "lib")
    assert call(link, "run", "ls", "/sys/class/infiniband").stdout == "softhca0\n"
    result = call("sh", "-c", f'eval "$({link} env --devices 2)" && ls /sys/class/infiniband')
    assert result.stdout == "softhca0\nsofthca1\n"


@pytest.mark.parametrize("form, line", [
    ("sh", "export SOFTHCA_FABRIC='a$b'"),
    ("docker", 'ENV SOFTHCA_FABRIC="a\\$b"'),
    ("mpirun", "-x SOFTHCA_FABRIC=a$b"),
    ("plain", "SOFTHCA_FABRIC=a$b"),
])
def test_env_formats(softhca, form, line):
    preload, fabric = softhca("env", "--format", form, "--fabric", "a$b").stdout.splitlines()
    assert "LD_PRELOAD" in preload and fabric == line


@pytest.mark.parametrize("options", ["", "--link ib"])
def test_demo(host, build, options):
    demo = host.run(f"{build}/bin/softhca demo {options}", None)
    steps = re.findall(r"^[A-Z]{4,}", demo.stdout, re.MULTILINE)
    assert steps == ["SEND", "WRITE", "READ", "ATOMIC"]
    assert "from 41 to 42" in demo.stdout and "The device works" in demo.stdout
    assert demo.explanations


def findings(process):
    lines = process.stdout.splitlines()
    return {line[9:24].strip(): (line[:8].strip(), line[25:]) for line in lines}


def test_doctor_reports_the_host(host, build):
    found = findings(host.run(f"{build}/bin/softhca doctor", None))
    assert found["device"][0] == found["checksums"][0] == found["rdma-core"][0] == "ok"
    assert found["address"] == ("ok", f"{host.address} on eth0, MTU 9000")
    assert found["UDP port"] == ("ok", "4791 is free")


def test_doctor_reports_what_is_denied_or_taken(host, build):
    holder = ("import socket, time; s = socket.socket(type=socket.SOCK_DGRAM);"
              "s.bind(('', 4791)); print('bound', flush=True); time.sleep(600)")
    host.start(["python3", "-c", holder], None).wait_for_output("bound")
    found = findings(host.run(f"{build}/tests/tools/deny-copies {build}/bin/softhca doctor", None))
    assert found["device"][0] == "ok"
    assert found["direct copies"][0] == found["UDP port"][0] == "limited"


@pytest.mark.parametrize("words, offered", [
    (["fault", "port"], ["port-down", "port-up"]),
    (["run", "--fault", "du"], ["duplicate"]),
    (["top", "--o"], ["--once"]),
    (["do"], ["doctor"]),
    (["run", "--fab"], ["--fabric"]),
    (["run", "--quiet", "--link", "i"], ["ib", "iwarp"]),
    (["run", "--link", "=", "r"], ["roce"]),
    (["env", "--limit", "max_m"], ["max_mr=", "max_mw=", "max_msg_size=", "max_mtu="]),
    (["run", "--limit", "max_qp", "=", "4", "--strict", "ibv_devin"], ["ibv_devinfo"]),
    (["run", "--", "ibv_devin"], ["ibv_devinfo"]),
])
def test_completion(build, words, offered):
    complete = ('source "$0"; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); _softhca;'
                'echo "${COMPREPLY[@]}"')
    result = call("bash", "-c", complete, REPOSITORY / "scripts/completion.bash",
                  build / "bin/softhca", *words)
    assert set(result.stdout.split()) == set(offered)
