"""Names and paths are data wherever softhca prints them, and its files are checked at the start."""

import json
import os
import re
import shutil
import subprocess

import pytest

from harness import PATH, TIMEOUT

FINDINGS, USAGE = 86, 2
# An escape sequence, a newline, a quote, DEL, the 8-bit CSI in UTF-8, Latin-1, and plain UTF-8.
NAME = b'a\x1b[2J\n"\\\x7f\xc2\x9b\xe9 \xc3\xa9'
SHOWN = r'a\x1b[2J\x0a"\\x7f\xc2\x9b\xe9 é'


def shown(process):
    """All of its output, which must be UTF-8 with no control character but the ends of lines."""
    text = b"".join(path.read_bytes() for path in process.paths).decode()
    assert not re.search(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", text)
    return text


@pytest.fixture
def odd(network):
    """Copies a program to NAME/bin/NAME."""
    def copy(program):
        path = network.directory / os.fsdecode(NAME) / "bin" / os.fsdecode(NAME)
        path.parent.mkdir(parents=True)
        return shutil.copy(program, path)

    return copy


def test_a_finding_names_any_program(host, build, odd):
    program = odd(build / "examples/bugs/reuse_send_buffer")
    process = host.start([program], "--strict --findings findings").wait(FINDINGS)
    assert f"(posted at {SHOWN}+0x" in shown(process)
    assert "    main at reuse_send_buffer.c:" in process.stderr
    record = json.loads((host.network.directory / "findings").read_text().split("\n")[0])
    assert record["program"] == NAME.decode(errors="replace")
    assert bytes.fromhex(record["stack"][0]["module_hex"]) == os.fsencode(program)


def test_top_names_any_program(host, odd):
    host.serve([odd(shutil.which("ibv_rc_pingpong")), "-g", "0"])
    top = [host.network.softhca, "top", "--once", "--interval", "10"]
    plain = 'a?[2J?"\\???? é'
    assert f": {plain} on roce" in shown(host.run(top, None))
    assert json.loads(shown(host.run([*top, "--json"], None)))["processes"][0]["program"] == plain


@pytest.mark.parametrize(
    "arguments",
    ["{}", "run {}", "run ./{}", "run --{} true", "run --link {} true", "run --netdev {} true",
     "run --fabric {} true", "run --fault {} true", "run --limit {} true", "top {}",
     "top --pid {}", "fault {}", "env --format {}", "run --capture {}/x true",
     "run --findings {}/x true", "env --format docker --capture {}"],
)
def test_the_command_quotes_what_it_refuses(host, arguments):
    words = [word.format(os.fsdecode(NAME)) for word in arguments.split()]
    process = host.start([host.network.softhca, *words], None).wait(None)
    assert process.status != 0 and len(shown(process).splitlines()) == 1


def test_the_library_quotes_a_bad_variable(host, build):
    variables = {"LD_PRELOAD": f"{build}/lib/libsofthca.so", "SOFTHCA_LINK": os.fsdecode(NAME)}
    settings = [f"{name}={value}" for name, value in variables.items()]
    assert SHOWN in shown(host.start(["env", *settings, "ibv_devices"], None).wait(1))


def test_doctor_quotes_its_own_path(host, build, odd):
    assert SHOWN in shown(host.start([odd(build / "bin/softhca"), "doctor"], None).wait(None))


def test_a_shell_gets_any_path_back_from_env(host):
    path = host.network.directory / os.fsdecode(NAME)
    exports = shown(host.run([host.network.softhca, "env", "--findings", path], None))
    script = f'{exports}\nprintf %s "$SOFTHCA_FINDINGS"'
    echo = subprocess.check_output(["sh", "-c", script], env={"PATH": PATH}, timeout=TIMEOUT)
    assert echo == os.fsencode(path)


@pytest.mark.parametrize("option", ["--capture", "--findings"])
def test_a_file_that_cannot_be_written_is_refused_at_the_start(host, option):
    (host.network.directory / "link").symlink_to("missing/file")
    reasons = {"missing/file": "No such file", "link": "No such file", ".": "Is a directory",
               "/etc/passwd/x": "Not a directory", "/proc/version": "Permission denied",
               "x" * 300: "too long"}
    for path, reason in reasons.items():
        process = host.start("echo started", [option, path]).wait(USAGE)
        assert process.stdout == "" and re.match(f"softhca: {option}: .*{reason}", process.stderr)
    before = set(host.network.directory.glob("[!p]*"))
    host.run("true", [option, "new"])
    assert set(host.network.directory.glob("[!p]*")) == before


@pytest.fixture
def fifo(network):
    path = network.directory / "fifo"
    os.mkfifo(path)
    path.chmod(0o666)
    return path


def test_a_fifo_without_a_reader_hangs_nothing(host, build, fifo):
    assert "not a regular file" in host.start("true", ["--capture", fifo]).wait(USAGE).stderr
    bug = [build / "examples/bugs/reuse_send_buffer"]
    process = host.start(bug, ["--strict", "--findings", fifo]).wait(FINDINGS)
    assert "a report is lost" in process.stderr and "nothing reads" in process.stderr


def test_the_reader_of_a_fifo_gets_every_finding(host, build, fifo):
    bug = build / "examples/bugs/reuse_send_buffer"
    with open(os.open(fifo, os.O_RDONLY | os.O_NONBLOCK), "rb", buffering=0) as reader:
        process = host.start(["sh", "-c", f"{bug}; {bug}; echo done; sleep 60"],
                             ["--strict", "--findings", fifo])
        process.wait_for_output("done")
        assert reader.read(1 << 16).count(b'"buffer-changed"') == 2
        assert reader.read(1) is None, "the reader saw the end before the run had ended"
