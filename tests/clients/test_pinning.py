"""Registered memory beside libraries that watch or manage the address space themselves."""

import subprocess
from pathlib import Path

import pytest

REPOSITORY = Path(__file__).resolve().parents[2]
WAYS = ["munmap", "mmap", "madvise", "mremap", "free", "trim"]


@pytest.mark.parametrize("library, env", [
    ("ucx", {"UCX_TLS": "rc_verbs,ud_verbs"}),
    ("libfabric", {"FI_MR_CACHE_MONITOR": "memhooks"}),
    ("libfabric", {"FI_MR_CACHE_MONITOR": "userfaultfd"}),
], ids=["ucx", "memhooks", "userfaultfd"])
def test_a_registration_cache_sees_every_unmapping(host, build, library, env):
    trial = ["python3", "-c", USERFAULTFD]
    if "userfaultfd" in env.values() and host.start(trial).wait(None).status:
        pytest.skip("this user may not use userfaultfd")
    assert host.run([build / f"tests/clients/cache-{library}"], env=env).stdout.split() == WAYS


USERFAULTFD = """
import ctypes, platform, sys
sys.exit(ctypes.CDLL(None).syscall(323 if platform.machine() == "x86_64" else 282, 0) < 0)
"""


def test_pages_are_kept_under_an_allocator_that_purges_at_once(host, build):
    """jemalloc then calls madvise from inside free, the library's own calls of it included."""
    env = {"LD_PRELOAD": f"{build}/lib/libsofthca.so:libjemalloc.so.2",
           "MALLOC_CONF": "dirty_decay_ms:0,muzzy_decay_ms:0", "CONFORMANCE_STEPS": "300"}
    tests = "pinned_pages_@(outlast_free|follow_the_model)*"
    assert host.run([build / "tests/conformance/conformance", tests], None, env=env).status == 0


@pytest.mark.parametrize("option, allowed", [("", False), ("--allow-ptrace", True)])
def test_the_ptrace_policy_is_changed_only_on_request(host, build, option, allowed):
    command = f"strace -f -e trace=prctl {build}/bin/softhca demo {option}"
    assert ("PR_SET_PTRACER" in host.run(command, None).stderr) == allowed


@pytest.mark.parametrize("sanitizer", ["address", "thread"])
def test_a_sanitized_program_keeps_its_pages(host, build, sanitizer):
    """Its calls of mmap carry no version, since the sanitizer's runtime has one too."""
    program, bugs = build / f"stale-{sanitizer}", REPOSITORY / "examples/bugs"
    subprocess.run(["gcc", "-D_GNU_SOURCE", f"-fsanitize={sanitizer}", "-o", program,
                    bugs / "stale_registration.c", bugs / "pair.c", "-libverbs"], check=True)
    program.chmod(0o755)
    process = host.start([program], wrapper="setarch -R", env={"ASAN_OPTIONS": "detect_leaks=0"})
    assert "traffic goes on to the old pages" in process.wait(0).stderr
