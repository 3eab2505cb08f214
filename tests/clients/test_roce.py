"""RoCE v2 between hosts: stock programs, a lossy link, the shared port, and silence explained."""

import os
import re
import signal
from pathlib import Path

import pytest

import roce_peer
from harness import Host, run_pair, wait_until

PINGPONG = "ibv_rc_pingpong -g 0 -c -e"
FOREVER = "-n 2000000000"

ERROR_COUNTER = """if True:
    import time
    from pyverbs import cq, device, enums, pd, qp
    context = device.Context(name="softhca0")
    queue = cq.CQ(context, 1)
    kind = qp.QPInitAttr(enums.IBV_QPT_UD, scq=queue, rcq=queue)
    listener = qp.QP(pd.PD(context), kind, qp.QPAttr())
    print("QP", listener.qp_num, flush=True)
    for _ in range(3000):
        with open("/sys/class/infiniband/softhca0/ports/1/counters/port_rcv_errors") as file:
            print("errors", int(file.read()), flush=True)
        time.sleep(0.02)
    """


def filter_packets(host: Host, hook: str, rule: str, kind: str = "filter") -> None:
    host.configure(
        ["nft", f"table inet test {{ chain c {{ type {kind} hook {hook} priority 0; {rule}; }}; }}"]
    )


def udp_counter(host: Host, name: str) -> int:
    """Over IPv4 and IPv6 together."""
    names, values = re.findall(r"^Udp: (.*)", host.proc_net("snmp"), re.MULTILINE)
    ipv6 = re.search(rf"^Udp6{name}\s+(\d+)", host.proc_net("snmp6"), re.MULTILINE)
    return int(values.split()[names.split().index(name)]) + int(ipv6[1])


def port_is_open(host: Host, port: int = 4791) -> bool:
    return f":{port:04X} " in host.proc_net("udp6") + host.proc_net("udp")


def start_traffic(server_host, client_host, port, options=""):
    """Starts a pair that runs until it is stopped, and waits until it has connected."""
    command = f"stdbuf -oL {PINGPONG} -s 64 -p {port} {FOREVER}"
    options += " --patient"
    server = server_host.serve(command, options)
    client = client_host.start(f"{command} {server_host.address}", options)
    for process in server, client:
        process.wait_for_output("remote address")
    return server, client


def run_peer(target: Host, host: Host, mode: str, *arguments) -> None:
    script = Path(roce_peer.__file__).read_text()
    command = ["python3", "-c", script, mode, host.address, target.address, *arguments]
    host.run(command, None, root=mode == "raw")


def failure_of(server_host, client_host, arguments="", server_options=""):
    """What the client says when its first message goes unanswered."""
    server = server_host.serve(f"{PINGPONG} {arguments}", server_options)
    client = client_host.start(f"{PINGPONG} {arguments} {server_host.address}").wait(1)
    return "\n".join(client.explanations), server


@pytest.mark.parametrize("gid", [0, 1], ids=["ipv4", "ipv6"])
def test_pingpongs(two_hosts, gid):
    for program in ["rc_pingpong -s 70001", "uc_pingpong", "ud_pingpong -s 61", "srq_pingpong"]:
        before = udp_counter(two_hosts[0], "InDatagrams")
        pair = run_pair(*two_hosts, f"ibv_{program} -g {gid} -c -e -n 100")
        assert udp_counter(two_hosts[0], "InDatagrams") > before
        for process in pair:
            assert "invalid data" not in process.stdout and not process.explanations
            assert ("GID 2001:db8::" in process.stdout) == (gid == 1)


@pytest.mark.parametrize(
    "command",
    [
        "ib_send_bw -n 200 -b",
        "ib_write_bw -n 5 -q 8 -m 256",
        "ib_write_bw -n 5 -q 16 -s 200000",
        "ib_read_bw -n 5 -q 8 -s 1048576",
        "ib_send_bw -n 20 -c XRC",
        "ib_atomic_bw -n 500",
        "ib_write_lat -n 20",
        "ib_send_lat -n 20 -c UD",
    ],
)
def test_perftest(two_hosts, command):
    for process in run_pair(*two_hosts, f"{command} -F -x 0"):
        assert not process.explanations


@pytest.mark.parametrize("mtu", [1500, 9000])
def test_the_window_fits_the_usual_socket_buffer(network, build, mtu):
    hosts = network.add_host(mtu), network.add_host(mtu)
    preload = f"LD_PRELOAD=$LD_PRELOAD:{build}/tests/tools/usual-buffers.so"
    command = ["sh", "-c", f'{preload} exec ib_write_bw -F -x 0 -u 0 -n 5 -s 4194304 "$@"', "sh"]
    for host in hosts:
        host.configure("ip link set eth0 gso_max_segs 1")
    # With no timeout, a receiver that is slow to be scheduled is sent nothing twice.
    for process in run_pair(*hosts, command):
        assert "cannot be preloaded" not in process.stderr
    assert [udp_counter(host, "RcvbufErrors") for host in hosts] == [0, 0]


def test_active_mtu_follows_the_interface(network):
    for mtu, active in (1500, 1024), (4200, 4096), (2100, 1024):
        output = network.add_host(mtu).run("ibv_devinfo").stdout
        assert re.search(rf"active_mtu:\s+{active} ", output)


def test_five_percent_loss(two_hosts):
    # A pingpong program exits as soon as it is done, so no adapter could repeat its last ACK.
    last_ack = "udp dport 4791 @th,64,8 0x11 @th,168,24 30 counter accept"
    loss = "udp dport 4791 numgen random mod 100 < 5 counter drop"
    for host in two_hosts:
        host.configure("ip link set eth0 gso_max_segs 1")
        filter_packets(host, "input", f"{last_ack}; {loss}")
    for process in run_pair(*two_hosts, f"{PINGPONG} -s 30000 -n 30"):
        assert "invalid data" not in process.stdout
    run_pair(*two_hosts, "ib_read_bw -F -x 0 -n 10")
    for host in two_hosts:
        assert not re.search("counter packets 0 ", host.configure("nft list ruleset"))


@pytest.mark.parametrize("options, opens", [("", False), ("--local", False), ("--wire", True)])
def test_same_host_traffic_opens_the_port_only_with_wire(host, options, opens):
    start_traffic(host, host, 18515, options)
    assert port_is_open(host) == opens
    if opens:
        wait_until(lambda: udp_counter(host, "InDatagrams") > 100, "packets")


def test_the_port_outlives_stopped_and_killed_members(two_hosts):
    founder, its_client = start_traffic(*two_hosts, 18516)
    second = start_traffic(*two_hosts, 18517)
    os.kill(founder.pid, signal.SIGSTOP)
    run_pair(*two_hosts, f"{PINGPONG} -n 100")
    founder.stop()
    its_client.stop()
    run_pair(*two_hosts, f"{PINGPONG} -n 100")
    assert [process.status for process in second] == [None, None]
    for process in second:
        process.stop()
    wait_until(lambda: not any(map(port_is_open, two_hosts)), "the port to close")


def test_the_port_opens_late_if_every_member_is_stopped(two_hosts):
    member, _ = start_traffic(*two_hosts, 18516)
    os.kill(member.pid, signal.SIGSTOP)
    newcomer = two_hosts[0].start(["/usr/bin/python3", "-c", ERROR_COUNTER])
    newcomer.wait_for_output(r"every process that shares it is stopped")
    newcomer.wait_for_output(r"QP \d+\n")
    os.kill(member.pid, signal.SIGCONT)

    def garbage_arrives() -> bool:
        run_peer(*two_hosts, "garbage", newcomer.stdout.split()[1])
        return bool(re.search("errors [1-9]", newcomer.stdout))

    newcomer.wait_for(garbage_arrives, "the first packet")


def test_another_fabric_works_on_another_port(two_hosts):
    first = start_traffic(*two_hosts, 18516)
    run_pair(*two_hosts, f"{PINGPONG} -n 10", options="--fabric b --udp-port 4792 --netdev eth0")
    assert [process.status for process in first] == [None, None]


def test_garbage_does_not_disturb_a_connection(two_hosts):
    server, client = start_traffic(*two_hosts, 18515)
    run_peer(*two_hosts, "garbage", re.search(r"QPN (0x\w+)", server.stdout)[1])
    server.wait_for_output("wrong ICRC")
    target = udp_counter(two_hosts[0], "InDatagrams") + 200
    server.wait_for(lambda: udp_counter(two_hosts[0], "InDatagrams") > target, "more traffic")
    assert len(server.explanations) == 1 and client.status is None


def test_garbage_is_counted(two_hosts):
    counter = two_hosts[0].serve(["/usr/bin/python3", "-c", ERROR_COUNTER], ready=port_is_open)
    counter.wait_for_output(r"QP \d+\n")
    run_peer(*two_hosts, "garbage", counter.stdout.split()[1])
    counter.wait_for_output(f"errors {len(roce_peer.GARBAGE_SIZES)}\n")


def test_a_burst_for_several_processes_reaches_each(two_hosts):
    ports = [18515, 18516, 18517]
    servers = [two_hosts[0].serve(f"ibv_ud_pingpong -g 0 -e -n 1 -s 64 -p {p}") for p in ports]
    filter_packets(two_hosts[0], "input", "iif eth0 udp dport 4791 counter")
    run_peer(*two_hosts, "burst", *ports)
    for server in servers:
        server.wait()
    assert "counter packets 1 " in two_hosts[0].configure("nft list ruleset")


def test_source_port_zero_is_accepted(two_hosts):
    server = two_hosts[0].serve("ibv_ud_pingpong -g 0 -e -n 1 -s 64")
    run_peer(*two_hosts, "raw", 18515)
    server.wait()


def test_link_local_addresses(two_hosts):
    for number, host in enumerate(two_hosts, 1):
        host.configure(f"ip address add fe80::{number}/64 dev eth0 nodad")
    table = two_hosts[0].run("ibv_devinfo -v").stdout
    index = re.search(r"GID\[ *(\d+)\]:\s*fe80:", table)[1]
    for process in run_pair(*two_hosts, f"{PINGPONG} -n 10 -g {index}"):
        assert process.stdout.count("GID fe80::") == 2


def test_a_firewall_is_named(two_hosts):
    filter_packets(two_hosts[0], "input", "udp dport 4791 drop")
    assert "a firewall may drop UDP port 4791" in failure_of(*two_hosts)[0]
    filter_packets(two_hosts[1], "output", "udp dport 4791 drop")
    assert "a firewall on this host" in failure_of(*two_hosts, "-p 18516")[0]


def test_a_closed_port_is_named(two_hosts):
    said, _ = failure_of(*two_hosts, server_options="--udp-port 4792")
    assert "198.51.100.1 says that its UDP port 4791 is closed" in said


def test_nat_is_named(two_hosts):
    rule = "meta nfproto ipv4 udp dport 4791 masquerade to :1000-1001"
    filter_packets(two_hosts[1], "postrouting", rule, "nat")
    said, server = failure_of(*two_hosts)
    assert "NAT" in said
    assert "wrong ICRC, as when NAT" in server.stderr


def test_an_mtu_mismatch_is_named(network):
    large, other = network.add_host(), network.add_host()
    large.configure("ip link set eth0 gso_max_segs 1")
    network.configure_switch(f"link set {other.name} mtu 1500")
    assert "an MTU on the way is less than" in failure_of(other, large, "-m 4096")[0]
    large.configure(f"ip route add {other.address} dev eth0 mtu 2000")
    assert "exceed the MTU of 2000" in failure_of(other, large, "-m 4096 -s 9000 -p 18516")[0]


UD_PINGPONG = "ibv_ud_pingpong -g 0 -e -n 20 -s 64"
USUAL_LIMIT = "prlimit --nofile=1024"


def signal_and_wait(process, number: int, state: str) -> None:
    os.kill(process.pid, number)
    threads = Path(f"/proc/{process.pid}/task")
    wait_until(
        lambda: all(
            (thread / "stat").read_text().rpartition(") ")[2][0] in state
            for thread in threads.iterdir()
        ),
        f"state {state}",
    )


def sockets_on_port(host: Host) -> int:
    return (host.proc_net("udp6") + host.proc_net("udp")).count(f":{4791:04X} ")


@pytest.mark.parametrize(
    "killed, options, loopback",
    [([1], "", "down"), ([0, 2, 3], "", "up"), ([0, 1, 3], "--netdev eth0", "up")],
)
def test_sockets_that_the_kernel_moves_keep_their_packets(two_hosts, killed, options, loopback):
    """UD sends nothing twice, and no process is running that could pass a stray packet on."""
    host, far = two_hosts
    host.configure(f"ip link set lo {loopback}")
    servers = {
        number: host.serve(f"{UD_PINGPONG} -p {18515 + number}", options, wrapper=USUAL_LIMIT)
        for number in range(7)
    }
    assert sockets_on_port(host) == 1 + len(servers)
    for server in servers.values():
        signal_and_wait(server, signal.SIGSTOP, "T")
    for number in killed:
        servers.pop(number).stop()
    wait_until(lambda: sockets_on_port(host) == 1 + len(servers), "the sockets to close")
    for number in sorted(servers, reverse=True):
        signal_and_wait(servers[number], signal.SIGCONT, "S")
        far.run(f"{UD_PINGPONG} -p {18515 + number} {host.address}")
        servers[number].wait()


def test_a_stray_packet_is_passed_on_and_mends_the_steering(two_hosts):
    host, far = two_hosts
    neighbour = host.serve(f"{UD_PINGPONG} -p 18516")
    server, client = start_traffic(host, far, 18517)
    script = """if True:
        import ctypes, socket, struct
        member = socket.socket(socket.AF_INET6, socket.SOCK_DGRAM)
        member.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        member.bind(("::", 4791))
        all_to_the_neighbour = ctypes.create_string_buffer(struct.pack("HBBI", 6, 0, 0, 1))
        program = struct.pack("HP", 1, ctypes.addressof(all_to_the_neighbour))
        member.setsockopt(socket.SOL_SOCKET, 51, program)  # SO_ATTACH_REUSEPORT_CBPF"""
    host.run(["python3", "-c", script], None)

    def traffic_flows() -> None:
        target = udp_counter(far, "InDatagrams") + 200
        client.wait_for(lambda: udp_counter(far, "InDatagrams") > target, "more traffic")

    traffic_flows()
    signal_and_wait(neighbour, signal.SIGSTOP, "T")
    traffic_flows()
    assert not server.explanations


def test_jobs_leave_no_descriptors_lying_in_sockets(host):
    """Linux counts those for each user, against the limit on open files (unix(7))."""
    jobs = [
        host.serve(f"{UD_PINGPONG} -p {18515 + number}", options, wrapper=USUAL_LIMIT)
        for number, options in enumerate(["", "", "--fabric b --udp-port 4792"])
    ]
    counts = [
        count
        for job in jobs
        for path in Path(f"/proc/{job.pid}/fdinfo").iterdir()
        for count in re.findall(r"^scm_fds:\s*(\d+)", path.read_text(), re.MULTILINE)
    ]
    assert set(counts) == {"0"}
