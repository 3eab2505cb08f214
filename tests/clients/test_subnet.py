"""`softhca cluster --link ib`: one subnet, as the diagnostics and verbs programs see it."""

import re

import pytest

from clusters import run_cluster, start_cluster
from harness import rdma_core_release


def sections(host, options, commands):
    """Runs each command in one cluster, and returns their outputs."""
    script = "\necho =====\n".join(commands)
    return run_cluster(host, f"--link ib {options}", script).split("=====\n")


def test_the_tools_see_every_host_behind_one_switch(host):
    ports, topology, links, hosts, switches, trace, manager, nodes, path, records = sections(
        host, "--hosts 3 --devices 2 --rate 40gbit", [
            "for host in 1 2 3; do softhca on $host ibstat; done", "ibnetdiscover",
            "softhca on host3 iblinkinfo -C softhca1 -l", "ibhosts", "ibswitches", "ibtracert 4 24",
            "sminfo", "saquery", "saquery -p --src-to-dst 8:20", "saquery LR"])
    lids = re.findall(r"Base lid: (\d+)", ports)
    guids = re.findall(r"Port GUID: 0x0(\w+)", ports)
    assert lids == ["4", "8", "12", "16", "20", "24"] and len(set(guids)) == 6
    names = [f"host{number} softhca{device}" for number in (1, 2, 3) for device in (0, 1)]
    assert re.findall(r'^\[(\d)\]\s+"H-\w+"\[1\]\((\w+)\)\s+# "(.*)" lid (\d+) 4xQDR', topology,
                      re.M) == list(zip("123456", guids, names, lids))
    assert links.count("Active/  LinkUp") == 12
    assert sorted(re.findall(r'"(.*)"', hosts)) == names
    assert re.fullmatch(r'Switch.* ports 6 "softhca switch" .* lid 1 lmc 0\n', switches)
    assert re.findall(r'"(.*)"', trace) == [names[0], "softhca switch", names[5], names[5]]
    assert re.search("sm lid 1 .* SMINFO_MASTER", manager)
    assert re.findall(r"NodeDescription\.+(.*)", nodes) == [*names, "softhca switch"]
    assert re.search(r"dlid\.+20\s+slid\.+8\s.*rate\.+0x87", path, re.S)
    assert records.count("LinkRecord") == 12


def test_ibping_and_perfquery_reach_other_hosts(host):
    ping, idle, own, switch, reset = sections(host, "--hosts 3", [
        "serve host3 ibping -S; ibping -f -c 2 12; ibping -f -c 1 -t 50 8 || true",
        "perfquery 8",
        """serve host2 rping -s -P -S 1000; rping -c -a host2 -C 5 -S 1000; perfquery -x 8""",
        "perfquery -x 1 2",
        "softhca on host3 perfquery -R 8 1; perfquery -x 8"])

    def data(text):
        return [int(count) for count in re.findall(r"Port(?:Xmit|Rcv)Data:\.+(\d+)", text)]

    assert "2 packets transmitted, 2 received" in ping and "1 packets transmitted, 0 rec" in ping
    assert data(idle) == data(reset) == [0, 0]
    assert min(data(own)) >= 5 * 1000 // 4 and data(switch) == data(own)[::-1]


@pytest.mark.parametrize("end, ibportstate", [
    ("switch", "ibportstate 1 2"), ("host", "softhca on host2 ibportstate -C softhca0 -P 1 -D 0 1"),
])
def test_a_disabled_port_stays_down(host, end, ibportstate):
    """From either end of its link, for a program that is running and for those that start later."""
    if end == "host" and rdma_core_release() == 56:
        pytest.skip("this libibumad opens no port that is down, so nothing can enable it again")
    state = "softhca on host2 ibstat | grep -i state:"
    down, after, events = sections(host, "", [
        f"""softhca on host2 stdbuf -oL ibv_asyncwatch >events &
            eventually sh -c 'softhca top --once --interval 1 | grep -q asyncwatch'
            {ibportstate} disable >&2; {state}; iblinkinfo -l; ibhosts
            smpquery -t 20 nodeinfo 8 || true; {ibportstate} enable >&2""",
        f"{state}; serve host2 rping -s -C 1; rping -c -a host2 -C 1",
        "eventually grep -q PORT_ACTIVE events; cat events"])
    physical = "Polling.*Down/Disabled" if end == "switch" else "Disabled"
    assert re.search(f"State: Down.*{physical}.*query failed", down, re.S)
    assert "host2" not in down
    assert re.search("State: Active.*LinkUp", after, re.S)
    assert re.findall(r"IBV_EVENT_PORT_(\w+)", events) == ["ERR", "ACTIVE"]


def test_only_subnet_management_reaches_a_port_in_init(host):
    """An armed port sends no data either, but the first packet to reach it activates it."""
    state = "softhca on host2 ibstat | grep State:"
    refused = "! ibportstate 8 1 {} >/dev/null 2>&1".format
    init, armed, by_hand, by_packet, events = sections(host, "", [
        f"""softhca on host2 stdbuf -oL ibv_asyncwatch >events &
            eventually sh -c 'softhca top --once --interval 1 | grep -q asyncwatch'
            {refused("arm")} && ibportstate 8 1 down >&2 && {refused("active")} && {state}
            iblinkinfo -l; smpquery nodedesc 8; perfquery -t 20 8 2>&1 || true""",
        f"""ibportstate 8 1 arm >&2; {state}
            softhca on host2 perfquery -t 20 4 2>&1 || true""",
        f"ibportstate 1 2 active >&2; {state}",
        f"""serve host2 ibv_rc_pingpong -n 3
            ibportstate 1 2 down >&2; ibportstate 1 2 arm >&2; {state}
            ibv_rc_pingpong -n 3 host2; {state}""",
        """eventually sh -c '[ $(grep -c PORT_ events) = 4 ]'; cat events"""])
    assert re.search("State: Initializing.*Initialize/ *LinkUp.*host2.*failed", init, re.S)
    assert re.search("State: Armed.*port 1 is not yet active", armed, re.S)
    assert "State: Active" in by_hand
    assert re.search("State: Armed.*3 iters.*State: Active", by_packet, re.S)
    assert re.findall(r"IBV_EVENT_PORT_(\w+)", events) == ["ERR", "ACTIVE"] * 2


def test_verbs_by_lid_and_multicast_cross_the_switch(host):
    output = run_cluster(host, "--link ib --hosts 3", """
        for kind in rc uc ud srq xsrq; do
            serve host3 ibv_${kind}_pingpong -n 10 -e
            softhca on host2 ibv_${kind}_pingpong -n 10 -e host3; finish
        done
        softhca on host2 mckey -m 239.1.1.1 -b host2 -C 3 & receiver=$!
        eventually sh -c 'saquery MCMR | grep -q fe80::253:4800:0:201'
        until ! kill -0 $receiver 2>/dev/null; do mckey -s -m 239.1.1.1 -b host1 -C 3 >&2; done
        wait $receiver""")
    assert len(re.findall(r"remote( address)?: LID (0x)?000c", output)) >= 5


def test_a_cut_ends_a_connection_and_says_why(host):
    cluster = start_cluster(host, "--link ib --hosts 3", """
        serve host2 ib_write_bw -F -D 600 -u 10
        ib_write_bw -F -D 600 -u 10 host2 & client=$!
        eventually sh -c 'softhca top --once --interval 1 --host 1 | grep -q RTS'
        softhca fault --host host2 cut,peer=host1
        if wait $client; then exit 1; fi
        serve host2 rping -s -C 1; softhca on host3 rping -c -a host2 -C 1""").wait()
    assert re.search("RETRY_EXC_ERR.*an injected fault keeps host1 from host2", cluster.stderr)


def test_no_listener_on_another_host_is_a_rejection(host):
    """One on this host, with the same port, is not taken for it."""
    cluster = start_cluster(host, "--link ib", "serve host1 rping -s; rping -c -a host2 -C 1")
    assert "RDMA_CM_EVENT_REJECTED, error 8" in cluster.wait(255).stderr


def test_a_path_to_the_wrong_lid_leads_nowhere(host):
    """Giving a QP its own port's LID is a mistake that only a second host shows."""
    cluster = start_cluster(host, "--link ib", """
        serve host2 ib_write_bw -F -u 10; ib_write_bw -F -u 10 --dlid 4 host2""").wait(1)
    assert "is on host2, whose first LID is 8, and the path leads to LID 4" in cluster.stderr
