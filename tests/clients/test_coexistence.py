"""The library as a guest: under debugging tools, beside other libraries, in awkward programs."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

from harness import run_pair, wait_until

SOURCES = Path(__file__).resolve().parents[2] / "src"
PINGPONG = "ibv_rc_pingpong -g 0 -c -n 20"
VALGRIND = "valgrind --quiet --fair-sched=yes --error-exitcode=99"


@pytest.fixture(scope="module")
def guest(build):
    def compiled(*flags):
        program = build / "".join(["guest", *flags])
        if not program.exists():
            subprocess.run(
                ["gcc", "-g", "-D_GNU_SOURCE", f"-I{SOURCES}", *flags, "-o", program,
                 Path(__file__).with_name("guest.c"), SOURCES / "cli/demo_peer.c",
                 SOURCES / "base/cause.c"],
                check=True,
            )
            program.chmod(0o755)
        return program

    return compiled


@pytest.fixture(params=["direct", "through the ring"])
def wrapper(request, build):
    return "" if request.param == "direct" else f"{build}/tests/tools/deny-copies"


def assert_clean(process):
    assert (process.stdout, process.stderr) == ("all arrived\n", "")


@pytest.mark.parametrize("habit", ["close", "fork"])
def test_habit(host, guest, habit):
    assert_clean(host.run([guest(), habit]))


def test_a_program_that_used_the_device_daemonizes_and_uses_it_again(host, guest):
    daemon = host.run([guest(), "daemonize"])
    wait_until(lambda: daemon.stdout or daemon.stderr, "the daemon")
    assert_clean(daemon)


@pytest.mark.parametrize("sanitizer", ["address,undefined", "thread"])
def test_program_built_with_a_sanitizer(host, guest, wrapper, sanitizer):
    # GCC 12's sanitizers cannot start under the wider address randomization of recent kernels.
    assert_clean(host.run([guest(f"-fsanitize={sanitizer}")], wrapper=f"setarch -R {wrapper}"))


@pytest.mark.parametrize("options", ["", "--wire", "--abi=mlx5"])
def test_thread_sanitizer_takes_the_device_for_no_thread(host, build, options):
    program = build / f"loopback{options}"
    subprocess.run(["gcc", "-D_GNU_SOURCE", "-fsanitize=thread", "-o", program,
                    Path(__file__).with_name("loopback.c"),
                    SOURCES.parent / "examples/bugs/pair.c", "-libverbs"], check=True)
    program.chmod(0o755)
    assert host.run([program], options, wrapper="setarch -R").stderr == ""


def test_valgrind_finds_nothing(host, guest, wrapper, network):
    known = Path(shutil.copy(SOURCES.parent / "scripts/valgrind.supp", network.directory))
    known.chmod(0o644)
    command = f"{VALGRIND} --leak-check=full --suppressions={known} {guest()}"
    assert_clean(host.run(command, wrapper=wrapper))


def test_gdb_stops_and_resumes_a_peer(host):
    server = host.serve(PINGPONG)
    script = ["set breakpoint pending on", "break ibv_create_qp", "run", "delete", "continue"]
    debugger = host.run(["gdb", "-batch", "-return-child-result",
                         *(f"-ex={line}" for line in script),
                         "--args", *PINGPONG.split(), host.address])
    assert re.search(r"Breakpoint 1[.\d]*, ", debugger.stdout) and "20 iters" in debugger.stdout
    server.wait()


def test_strace_follows_both_peers(host):
    for process in run_pair(host, host, f"strace -f -c {PINGPONG} -e"):
        assert "20 iters" in process.stdout and "total" in process.stderr


@pytest.mark.parametrize("order", ["{other}:{ours}", "{ours}:{other}"])
@pytest.mark.parametrize("other", ["libjemalloc.so.2", "libsocket_wrapper.so"])
def test_beside_another_preloaded_library(host, build, guest, other, order):
    preload = order.format(other=other, ours=build / "lib/libsofthca.so")
    assert_clean(host.run(["env", f"LD_PRELOAD={preload}", guest()], None))


PYTHON = """
import ctypes, multiprocessing, os, subprocess

verbs = ctypes.CDLL("libibverbs.so.1")
verbs.ibv_get_device_list.restype = ctypes.POINTER(ctypes.c_void_p)
for name in "ibv_open_device", "ibv_alloc_pd":
    getattr(verbs, name).restype = ctypes.c_void_p
    getattr(verbs, name).argtypes = [ctypes.c_void_p]

def open_device():
    context = verbs.ibv_open_device(verbs.ibv_get_device_list(None)[0])
    assert context and verbs.ibv_alloc_pd(context)
    return context

context = open_device()
print(subprocess.check_output(["ls", "/sys/class/infiniband"], text=True), end="")
child = multiprocessing.get_context("fork").Process(target=open_device)
child.start()
child.join()
os.closerange(100, 4096)
print(child.exitcode, bool(verbs.ibv_alloc_pd(context)))
"""


def test_python_loads_the_verbs_by_name_and_starts_children(host):
    assert host.run(["python3", "-c", PYTHON]).stdout == "softhca0\n0 True\n"


def test_a_program_that_never_opens_the_device_gets_no_thread_or_descriptor(host):
    listing = "find /proc/self/fd /proc/self/task -mindepth 1 -maxdepth 1 -printf x"
    assert host.run(listing).stdout == host.run(listing, None).stdout


@pytest.mark.parametrize("options", ["--strict", "--require-traffic --capture file"])
def test_options_leave_the_program_its_stack_and_errno(host, build, options):
    host.run([build / "tests/conformance/conformance", "*@(little_stack|errno_alone)*"], options)
