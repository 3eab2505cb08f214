"""softhca cluster and softhca on, with top, fault and capture across the hosts."""

import json
import os
import re
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from clusters import run_cluster, start_cluster
from harness import NOBODY, TIMEOUT, can_become_nobody, wait_until

LINKS = ["roce", "ib", "iwarp"]
EXAMPLES = Path(__file__).resolve().parents[2] / "examples"


def test_hosts_have_names_addresses_and_devices_of_their_own(host):
    output = run_cluster(host, "--hosts 12 --mtu 1500", """
        id -u; pwd; hostname
        for name in host12 HOST12 12 198.51.100.12 host12-ip6 me@host12; do
            softhca on $name hostname
        done
        softhca on host12 ip -br address
        softhca on host12 ls /sys/class/net/eth0/mtu
        softhca on host12 ibv_devinfo -v
        ip route get 192.0.2.1 2>&1 || true""")
    assert output.split()[:3] == [str(NOBODY), str(host.network.directory), "host1"]
    assert output.split()[3:9] == 6 * ["host12"]
    assert re.search(r"^eth0\S* +UP +198.51.100.12/24 2001:db8::12/64 *$", output, re.M)
    assert re.search(r"GID\[ *0\]:\s+::ffff:198.51.100.12,", output)
    assert re.search(r"active_mtu:\s+1024", output)
    assert "Network is unreachable" in output


@pytest.mark.parametrize("link", LINKS)
def test_rping_between_hosts_on_both_rails(host, link):
    output = run_cluster(host, f"--link {link} --devices 2 --require-traffic", """
        for name in host2 host2-eth1 host2-eth1-ip6; do
            serve host2 rping -s -a $name -C 3 -V
            rping -c -a $name -C 3 -V -v
            finish
        done
        serve host2 rping -s -a host2-eth1
        rping -c -a host2-eth1 &
        has_qp() { softhca top --once --json --interval 1 --host $1 | grep -q '"RTS"'; }
        eventually has_qp host1; eventually has_qp host2
        softhca top --once --json --interval 1""")
    assert output.count("ping data: rdma-ping-2") == 3
    processes = json.loads(output.splitlines()[-1])["processes"]
    assert [(each["host"], each["qps"][0]["device"]) for each in processes] == [
        ("host1", 1), ("host2", 1)]


@pytest.mark.parametrize("link", ["roce", "iwarp"])
def test_a_rail_that_is_down_keeps_its_device(host, link):
    output = run_cluster(host, f"--devices 2 --link {link}", """
        ip link set eth0 down; rdma link
        ip link set eth0 up; ip link set eth1 down
        eventually sh -c 'ip link show eth0 | grep -q "state UP"'; rdma link""")
    assert re.findall(r"(softhca\d)/1 state (\w+) .* netdev (\w+)", output) == [
        ("softhca0", "DOWN", "eth0"), ("softhca1", "ACTIVE", "eth1"),
        ("softhca0", "ACTIVE", "eth0"), ("softhca1", "DOWN", "eth1")]


def test_clusters_do_not_repeat_each_others_pids(host):
    """MPICH names its shared memory after a host and a pid, and two jobs would then share it."""
    assert len({run_cluster(host, "--hosts 1", "echo $$") for _ in range(4)}) > 1


def test_two_clusters_run_side_by_side(host):
    """Each serves on the same address and port while the other does."""
    clusters = [start_cluster(host, "", f"""
        serve host2 rping -s -C 1 -S {size}
        touch {size}; eventually test -e {other}
        softhca top --once --interval 1 | grep -c 'rping on'
        rping -c -a host2 -C 1 -S {size} -V
        finish""") for size, other in [(100, 200), (200, 100)]]
    assert [cluster.wait().stdout for cluster in clusters] == ["1\n", "1\n"]


def test_on_keeps_words_and_ssh_uses_a_shell(host):
    output = run_cluster(host, "", """
        softhca on host2 printf '[%s]' 'a b' '$HOME;' ''; echo
        softhca on host2 'hostname | tr a-z A-Z'
        echo input | ssh -x -o BatchMode=yes -p22 host2 -T cat '&&' hostname
        env -i "$(which softhca)" on host2 ibv_devices | grep -c softhca0
        for words in 'host2 false' 'host2 absent' 'host3 true' 'elsewhere true' ''; do
            softhca on $words 2>&1 || echo $?
        done""")
    assert output.splitlines() == [
        "[a b][$HOME;][]", "HOST2", "input", "host2", "1", "1",
        "softhca: absent: not found in PATH", "127",
        "softhca: there is no host3: the last is host2", "255",
        'softhca: there is no host "elsewhere": this cluster has host1 to host2', "255",
        "softhca: on needs a host, as in `softhca on host2 ibv_devinfo`", "2"]


def test_on_gives_a_shell_its_own_commands(host):
    output = run_cluster(host, "", """
        softhca on host2 cd /usr '&&' pwd
        softhca on host2 ulimit -n '>' /dev/null
        softhca on host2 exit 3 || echo $?""")
    assert output.splitlines() == ["/usr", "3"]


def test_ssh_f_goes_into_the_background(host):
    output = run_cluster(host, "", """
        mkfifo go answer
        ssh -f host2 'cat go && hostname > answer'
        : > go; cat answer
        ssh -f host3 true || echo $?""")
    assert output.splitlines() == ["host2", "255"]


@pytest.mark.parametrize("options, script, status", [
    ("", "exit 7", 7),
    ("", "kill -USR1 $$", -signal.SIGUSR1),
    ("--require-traffic", "true", 87),
    ("--strict", "softhca on host2 $BUGS/reuse_send_buffer || true", 86),
    ("--fault crash,host=host1", "sleep 60", -signal.SIGKILL),
    ("--fault crash,host=host1,after=100ms", "sleep 60", -signal.SIGKILL),
])
def test_status_is_the_commands(host, build, options, script, status):
    start_cluster(host, options, script, env={"BUGS": f"{build}/examples/bugs"}).wait(status)


def test_without_a_command_a_shell_runs(host):
    shell = f"echo 'hostname; exit 3' | {host.network.softhca} cluster"
    assert host.start(["sh", "-c", shell], None).wait(3).stdout == "host1\n"


def test_signals_reach_the_command(host):
    cluster = start_cluster(host, "--strict", "trap 'exit 5' TERM; echo ready; sleep 60 & wait")
    cluster.wait_for_output("ready")
    os.kill(cluster.pid, signal.SIGTERM)
    cluster.wait(5)


@pytest.mark.parametrize("ending", ["exit", "kill"])
def test_nothing_outlives_it(host, ending):
    """A daemon in a session of its own holds a lock, and a supervisor has a folder for reports."""
    directory = host.network.directory
    cluster = start_cluster(host, "--strict", """
        softhca on host2 setsid flock lock sh -c 'touch held; sleep 600' &
        eventually test -e go""")
    cluster.wait_for((directory / "held").exists, "the lock")
    if ending == "kill":
        os.kill(cluster.pid, signal.SIGKILL)
    else:
        (directory / "go").touch()
    cluster.wait(-signal.SIGKILL if ending == "kill" else 0)
    wait_until(lambda: subprocess.run(["flock", "-n", directory / "lock", "true"]).returncode == 0,
               "the daemon's end")
    assert not list(directory.glob("softhca-*"))


@pytest.mark.skipif(not can_become_nobody(), reason="it needs two users")
def test_roots_cluster_has_other_users(host):
    become = " ".join(host.network.as_nobody)
    run_cluster(host, "--link ib --require-traffic", f"""
        serve host2 {become} rping -s -C 1
        {become} rping -c -a host2 -C 1
        finish""", root=True)


def test_denied_namespaces_are_explained(host):
    """The limit is set inside a user namespace, and so holds only there."""
    softhca = host.network.softhca
    script = f"""echo 0 >/proc/sys/user/max_user_namespaces
        setpriv --bounding-set=-all {softhca} doctor | grep clusters
        exec setpriv --bounding-set=-all {softhca} cluster true"""
    process = host.start(["unshare", "-Ur", "sh", "-c", script], None).wait(126)
    remedy = "they are turned off; run `sudo sysctl user.max_user_namespaces="
    assert remedy in process.stderr and remedy in process.stdout
    assert re.search(r"^ok +clusters", host.run([softhca, "doctor"], None).stdout, re.M)


def test_hosts_have_names_on_a_system_without_a_hosts_file(host):
    """As debootstrap leaves one. A file that would vanish with the cluster cannot be made."""
    inside = "getent hosts host2; cat /etc/link; echo changed >/etc/file; touch /etc/new"
    script = f"""set -e
        mkdir etc; cp /etc/passwd /etc/nsswitch.conf /etc/ld.so.cache etc
        echo kept >etc/file; ln -s file etc/link; mount --bind etc /etc
        {host.network.softhca} cluster sh -c '{inside}' || cat /etc/file
        test ! -e /etc/hosts"""
    process = host.run(["unshare", "-Urm", "sh", "-c", script], None)
    assert process.stdout.split() == ["198.51.100.2", "host2", "kept", "changed"]
    assert "Read-only file system" in process.stderr


@pytest.mark.parametrize("arguments, message", [
    ("cluster --hosts 0 true", "--hosts: 0 is not from 1 to 254"),
    ("cluster --hosts 127 --devices 2 true", "not from 1 to 126, which is the most with so many"),
    ("cluster --host 4 true", "the number of hosts is --hosts"),
    ("cluster --mtu 1024 true", "--limit max_mtu=BYTES"),
    ("cluster --netdev eth1 true", 'the hosts have no interface "eth1"'),
    ("cluster --fault crash true", "it needs a host"),
    ("cluster --fault cut,host=host1 true", "as peer=host2"),
    ("cluster --fault drop,peer=host3 true", "there is no host3"),
    ("cluster --host 1 --fault crash,host=2 true", "names another host than --host"),
    ("run --fault crash,host=host1 true", "only `softhca cluster` and `softhca fault`"),
    ("fault isolate,host=host1", "works only inside `softhca cluster`"),
    ("top --host host1", "there are hosts only inside `softhca cluster`"),
])
def test_mistakes_are_named(host, arguments, message):
    assert message in host.start(f"{host.network.softhca} {arguments}", None).wait(2).stderr


def test_rules_reach_the_host_that_they_name(host):
    output = run_cluster(host, "--hosts 3 --fault duplicate,host=host1,peer=host3", """
        for host in host1 host2 host3; do serve $host rping -s; done
        softhca fault --host host2 drop,rate=1%
        softhca fault 'corrupt,host=host3;delay,by=1ms'
        softhca top --once --json --interval 1
        softhca top --once --interval 1 --host host2""")
    sample, table = output.split("\n", 1)
    assert [[fault["rule"].split(",")[0] for fault in process["faults"]]
            for process in json.loads(sample)["processes"]] == [
        ["duplicate", "delay"], ["drop", "delay"], ["corrupt", "delay"]]
    assert re.findall(r"^(host\d), pid \d+: rping", table, re.M) == ["host2"]


@pytest.mark.parametrize("link", LINKS)
def test_capture_has_each_packet_once_or_one_hosts(host, link):
    script = """
        serve host2 rping -s -C 2; rping -c -a host2 -C 2; finish
        serve host3 rping -s -C 1; softhca on host2 rping -c -a host3 -C 1; finish"""
    reads = "iwarp_rdma.rdmardsz > 0" if link == "iwarp" else "infiniband.bth.opcode == 12"
    for name, options, count in [("all", "", 3), ("one", "--host host3", 1)]:
        run_cluster(host, f"--hosts 3 --link {link} --capture {name}.pcapng {options}", script)
        frames = subprocess.run(
            ["tshark", "-r", host.network.directory / f"{name}.pcapng", "-Y", reads,
             "-o", "tcp.try_heuristic_first:TRUE"],
            text=True, capture_output=True, check=True, timeout=TIMEOUT).stdout.splitlines()
        assert len(frames) == count


def test_cuts_stop_sockets_and_end(host):
    """A datagram crosses a bridge within the call that sends it, so none is merely late."""
    probe = host.network.directory / "probe.py"
    probe.write_text("""import socket, subprocess, sys
family = socket.getaddrinfo(sys.argv[2], 9)[0][0]
with socket.socket(family, socket.SOCK_DGRAM) as own:
    own.bind(("", 7000))
    send = f"import socket; socket.socket({family:d}, 2).sendto(b'x', ('{sys.argv[2]}', 7000))"
    subprocess.run(["softhca", "on", sys.argv[1], sys.executable, "-Sc", send], check=True)
    own.settimeout(float(sys.argv[3]))
    try:
        own.recv(1)
    except TimeoutError:
        sys.exit(1)
""")
    run_cluster(host, "--hosts 3 --devices 2", f"""
        passes() {{ softhca on $2 /usr/bin/python3 -S {probe} $1 $2 ${{3:-30}}; }}
        blocked() {{ if passes $1 $2 0.05; then echo "$1 reaches $2" >&2; exit 1; fi; }}
        softhca fault --host host1 cut,peer=host2
        blocked host1 host2; blocked host2 host1-eth1-ip6; passes host3 host2
        softhca fault --host host3 isolate,device=1
        blocked host3 host2-eth1; passes host3 host2
        softhca fault --host host2 clear
        passes host1 host2; blocked host1 host3-eth1
        softhca fault 'clear;isolate,host=host2,for=100ms'
        passes host1 host3-eth1; eventually passes host1 host2 0.05""")


@pytest.mark.parametrize("link", LINKS)
def test_a_crash_says_nothing(host, link):
    """The peer of a process that is merely killed sees its TCP connection end, and on InfiniBand
    and iWARP its rdma_cm connection too."""
    output = run_cluster(host, f"--link {link} --patient", """
        serve host1 rping -s; ours=$server
        softhca on host2 rping -c -a host1 & theirs=$!
        serve host1 nc.traditional -l -p 7000; tcp=$server
        softhca on host2 sh -c 'sleep 600 | nc.traditional host1 7000' &
        eventually sh -c "ss -Htn state established sport 7000 | grep -q ."
        eventually sh -c "softhca top --once --interval 1 --host 1 | grep -q RTS"
        softhca fault --host host2 crash
        wait $theirs || echo $?
        softhca on host2 true 2>&1 || echo $?
        sleep 0.2
        ss -Htn state established sport 7000 | wc -l
        softhca top --once --interval 1 | grep -c -e RTS -e '^host2'
        softhca fault clear
        softhca on host2 hostname""")
    assert output.splitlines() == [
        "137", "softhca: host2 has crashed; `softhca fault --host host2 clear` starts it again",
        "255", "1", "1", "host2"]


@pytest.mark.parametrize("link", LINKS)
def test_the_replicated_log_recovers(host, build, link):
    script = shutil.copy(EXAMPLES / "test_replicated_log", host.network.directory)
    command = f"{script} {build}/examples/replicated_log"
    output = run_cluster(host, f"--hosts 4 --link {link}", command)
    assert output.endswith("recovered\n")
