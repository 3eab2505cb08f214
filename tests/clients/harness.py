"""Runs stock programs under `softhca run`, on hosts that exist only for one test.

A host is a network namespace with one interface, eth0, on a bridge that leads nowhere else. Host N
has the addresses 198.51.100.N and 2001:db8::N. Programs run as nobody unless a test asks for root.
Without real root, both are users of a user namespace.
"""

from __future__ import annotations

import contextlib
import functools
import os
import re
import shlex
import shutil
import signal
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

NOBODY = 65534
TIMEOUT = 60.0  # Seconds. It bounds a hang, and is far above what a loaded machine needs.
PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
SANITIZER_VARIABLES = ("ASAN_OPTIONS", "LSAN_OPTIONS", "TSAN_OPTIONS", "UBSAN_OPTIONS")

Command = str | Sequence[str]


def words(command: Command) -> list[str]:
    return shlex.split(command) if isinstance(command, str) else [str(word) for word in command]


def can_become_nobody() -> bool:
    """Whether we are root, in a user namespace that has the user nobody."""
    ranges = [line.split() for line in Path("/proc/self/uid_map").read_text().splitlines()]
    return os.geteuid() == 0 and any(
        int(first) <= NOBODY < int(first) + int(count) for first, _, count in ranges
    )


def wait_until(condition: Callable[[], object], what: str, timeout: float = TIMEOUT) -> None:
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline, f"waited {timeout:g} s for {what}"
        time.sleep(0.005)


def check_output(argv: Sequence[str], script: str = "") -> str:
    result = subprocess.run(
        argv, input=script, text=True, capture_output=True, timeout=TIMEOUT, env={"PATH": PATH}
    )
    assert result.returncode == 0, f"{shlex.join(argv)}: {result.stderr}"
    return result.stdout


@functools.cache
def rdma_core_release() -> int:
    return int(check_output(["pkg-config", "--modversion", "libibverbs"]).split(".")[2])


def copy_programs(build: Path, folders: Sequence[str], directory: Path) -> None:
    """Programs run as nobody, who may not reach the checkout."""
    for folder in folders:
        for path in (build / folder).rglob("*"):
            if path.is_file() and os.access(path, os.X_OK):
                copy = directory / path.relative_to(build)
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(path, copy)
    for path in [directory, *directory.rglob("*")]:
        path.chmod(0o755)


class Namespaces:
    """New namespaces, held by a process that ends when we close its input or die."""

    def __init__(self, argv: Sequence[str]) -> None:
        self.holder = subprocess.Popen(
            [*argv, "sh", "-c", "echo ready && exec cat"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={"PATH": PATH},
        )
        assert self.holder.stdout and self.holder.stdout.readline(), f"{shlex.join(argv)} failed"
        self.pid = self.holder.pid

    def enter(self, *kinds: str) -> list[str]:
        return ["nsenter", "--preserve-credentials", "--target", str(self.pid), *kinds]

    def close(self) -> None:
        self.holder.communicate(timeout=TIMEOUT)


class Process:
    """A started program, in a process group of its own. Its output goes to files."""

    def __init__(
        self, label: str, argv: Sequence[str], env: Mapping[str, str], source: str, log: Path
    ) -> None:
        self.label = label.encode(errors="backslashreplace").decode()
        self.paths = log.with_suffix(".out"), log.with_suffix(".err")
        with (open(source, "rb") as stdin, self.paths[0].open("wb") as out,
              self.paths[1].open("wb") as err):
            self.popen = subprocess.Popen(
                argv, stdin=stdin, stdout=out, stderr=err, env=env, start_new_session=True
            )
        self.pid = self.popen.pid
        self.stopped = False

    @property
    def stdout(self) -> str:
        return self.paths[0].read_text(errors="replace")

    @property
    def stderr(self) -> str:
        return self.paths[1].read_text(errors="replace")

    @property
    def explanations(self) -> list[str]:
        """The lines that softhca itself printed."""
        return re.findall(r"^softhca\b.*", self.stderr, re.MULTILINE)

    @property
    def status(self) -> int | None:
        """The exit status, a negated signal, or None while it runs.

        The process is left unreaped, so that stop() cannot signal a group that reuses its id.
        """
        if self.stopped:
            return self.popen.returncode
        ended = os.waitid(os.P_PID, self.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        if ended is None:
            return None
        return ended.si_status if ended.si_code == os.CLD_EXITED else -ended.si_status

    @property
    def cpu_ticks(self) -> int:
        """The CPU time, in hundredths of a second, of the living processes of its group."""
        ticks = 0
        for path in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(FileNotFoundError, ProcessLookupError):
                if os.getpgid(int(path.name)) == self.pid:
                    fields = (path / "stat").read_text().rpartition(")")[2].split()
                    ticks += int(fields[11]) + int(fields[12])  # utime and stime, of proc(5).
        return ticks

    def wait_for(self, condition: Callable[[], object], what: str) -> None:
        """Waits for a condition that this process brings about, and fails at once if it ends."""
        wait_until(lambda: self.status is not None or condition(), f"{what} of {self.label}")
        assert condition(), f"{self.label} ended with status {self.status} before {what}"

    def wait_for_output(self, pattern: str) -> None:
        self.wait_for(lambda: re.search(pattern, self.stdout + self.stderr), f"output {pattern!r}")

    def wait(self, status: int | None = 0, timeout: float = TIMEOUT) -> Process:
        """Waits for the end, which must have `status` unless that is None."""
        wait_until(lambda: self.status is not None, f"the end of {self.label}", timeout)
        assert status in (None, self.status), f"{self.label} ended with status {self.status}"
        return self

    def stop(self) -> None:
        """Kills the process and whatever is left of its group."""
        if not self.stopped:
            os.killpg(self.pid, signal.SIGKILL)
            self.popen.wait()
            self.stopped = True

    def transcript(self) -> str:
        return f"$ {self.label}\n[status {self.status}]\n{self.stdout[-8000:]}{self.stderr[-8000:]}"


class Host:
    def __init__(self, network: Network, number: int, mtu: int) -> None:
        self.network = network
        self.name = f"host{number}"
        self.address = f"198.51.100.{number}"
        self.address6 = f"2001:db8::{number}"
        self.mac = f"02:00:00:00:00:{number:02x}"
        self.namespaces = Namespaces([*network.as_root, "unshare", "--net", "--uts", "--mount"])
        self.as_root = [*network.as_root, *self.namespaces.enter("--net", "--uts", "--mount")]
        network.configure_switch(
            f"link add name {self.name} mtu {mtu} type veth peer name eth0 mtu {mtu}"
            f" address {self.mac} netns {self.namespaces.pid}",
            f"link set {self.name} addrgenmode none",
            f"link set {self.name} master switch up",
        )
        # A link-local address would appear some time later, and change the GID table under a test.
        # Containers may refuse a new sysfs; programs then see the outer /sys/class/net.
        check_output(
            [*self.as_root, "sh", "-c",
             f"mount -t sysfs sysfs /sys; hostname {self.name} && ip -batch -"],
            "link set lo up\n"
            "link set eth0 addrgenmode none\n"
            f"address add {self.address}/24 dev eth0\n"
            f"address add {self.address6}/64 dev eth0 nodad\n"
            "link set eth0 up\n",
        )
        self.make_own_tmp([network.directory, network.softhca, Path(__file__)])
        wait_until(lambda: "state UP" in self.configure("ip link show eth0"), "the link")

    def make_own_tmp(self, needed: Sequence[Path]) -> None:
        """Stock XRC programs leave files of fixed names there, which another user cannot open."""
        paths = [path.resolve() for path in needed]
        kept = {path.parts[2] for path in paths if path.is_relative_to("/tmp")}
        script = """cd /tmp && mount -t tmpfs tmpfs /tmp || exit 0
            for kept; do mkdir "/tmp/$kept" && mount -c -R "$kept" "/tmp/$kept" || exit; done"""
        self.configure(["sh", "-c", script, "sh", *kept])

    def configure(self, command: Command) -> str:
        """Runs a command such as `ip` or `tc` as root, without softhca, and returns its output."""
        return check_output([*self.as_root, *words(command)])

    def proc_net(self, name: str) -> str:
        return Path(f"/proc/{self.namespaces.pid}/net/{name}").read_text()

    def tcp_listeners(self) -> set[int]:
        table = self.proc_net("tcp") + self.proc_net("tcp6")
        rows = [line.split() for line in table.splitlines()]
        return {int(row[1].rpartition(":")[2], 16) for row in rows if row[3] == "0A"}

    def start(
        self,
        command: Command,
        options: Command | None = "",
        *,
        root: bool = False,
        wrapper: Command = "",
        env: Mapping[str, str] | None = None,
        terminal: bool = False,
    ) -> Process:
        """Starts `WRAPPER softhca run OPTIONS -- COMMAND`; without softhca if `options` is None.

        Its input is empty, or else a `terminal` on which nothing is typed.
        """
        network = self.network
        softhca = [] if options is None else [str(network.softhca), "run", *words(options), "--"]
        argv = [*words(wrapper), *softhca, *words(command)]
        directory = str(network.directory)
        variables = {name: os.environ[name] for name in SANITIZER_VARIABLES if name in os.environ}
        process = Process(
            f"{self.name}: {shlex.join(argv)}",
            [*self.as_root, *([] if root else network.as_nobody), "env", "-C", directory, *argv],
            {"PATH": PATH, "HOME": directory, "TMPDIR": directory, **variables, **(env or {})},
            "/dev/ptmx" if terminal else os.devnull,
            network.directory / f"process{len(network.processes)}",
        )
        network.processes.append(process)
        return process

    def run(self, command: Command, options: Command | None = "", **how) -> Process:
        """As start(), and waits for the program to succeed."""
        return self.start(command, options, **how).wait()

    def serve(
        self,
        command: Command,
        options: Command | None = "",
        *,
        ready: Callable[[Host], object] | None = None,
        **how,
    ) -> Process:
        """As start(), and waits until `ready(host)`: by default, until a new TCP port listens."""
        before = self.tcp_listeners()
        server = self.start(command, options, **how)
        server.wait_for(
            lambda: ready(self) if ready else self.tcp_listeners() - before, "the listening"
        )
        return server


def listens_for_rdma_cm(host: Host) -> bool:
    """For `ready`: whether a program has called rdma_listen (not on iWARP) or serves MADs."""
    return bool(re.search(r"@softhca/\S*/at/", host.proc_net("unix")))


class Network:
    """Hosts on one bridge, and their processes. `directory` is their scratch space."""

    def __init__(self, softhca: Path, directory: Path) -> None:
        self.softhca = softhca
        self.directory = directory
        self.hosts: list[Host] = []
        self.processes: list[Process] = []
        self.held: list[Namespaces] = []
        if can_become_nobody():
            self.as_root: list[str] = []
            self.as_nobody = ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"]
        else:
            self.as_root = self.hold("unshare", "--map-root-user").enter("--user")
            # One namespace for all of nobody's processes: copies between namespaces are denied.
            self.as_nobody = self.hold(
                *self.as_root, "unshare", f"--map-user={NOBODY}", f"--map-group={NOBODY}"
            ).enter("--user")
        self.switch = [*self.as_root, *self.hold(*self.as_root, "unshare", "--net").enter("--net")]
        self.configure_switch(
            "link add name switch type bridge mcast_snooping 0",
            "link set switch addrgenmode none",
            "link set switch up",
        )

    def hold(self, *argv: str) -> Namespaces:
        self.held.append(Namespaces(argv))
        return self.held[-1]

    def configure_switch(self, *commands: str) -> str:
        """Runs `ip` commands where the bridge is. Each host's port there has the host's name."""
        return check_output([*self.switch, "ip", "-batch", "-"], "\n".join(commands) + "\n")

    def add_host(self, mtu: int = 9000) -> Host:
        host = Host(self, len(self.hosts) + 1, mtu)
        self.hosts.append(host)
        wait_until(
            lambda: "state forwarding"
            in check_output([*self.switch, "bridge", "link", "show", "dev", host.name]),
            "the bridge",
        )
        return host

    def close(self) -> None:
        for process in self.processes:
            process.stop()
        for namespaces in [host.namespaces for host in self.hosts] + self.held:
            namespaces.close()


def run_pair(
    server_host: Host,
    client_host: Host,
    server_command: Command,
    client_command: Command | None = None,
    options: Command | None = "",
    *,
    ready: Callable[[Host], object] | None = None,
    timeout: float = TIMEOUT,
    **how,
) -> tuple[Process, Process]:
    """Runs a server and then its client, which must both succeed, and returns them in that order.

    The client's command defaults to the server's with the server's address added.
    """
    server = server_host.serve(server_command, options, ready=ready, **how)
    command = client_command or [*words(server_command), server_host.address]
    client = client_host.start(command, options, **how)
    wait_until(
        lambda: client.status is not None or server.status, f"the end of {client.label}", timeout
    )
    if server.status:
        server.wait()
    client.wait()
    return server.wait(), client
