"""--rate, --delay and --jitter. A busy machine can only make a link slower, so the tests check that
it is no faster than it should be; bench/suite_cluster.py measures how close it comes."""

import re

import pytest

from clusters import perftest_rows, run_cluster
from harness import listens_for_rdma_cm, run_pair

TRANSPORTS = ["--link roce", "--wire", "--link ib", "--link iwarp"]


def perftest(host, options, command):
    command += " -F -R" if "iwarp" in options else " -F"
    return perftest_rows(run_pair(host, host, command, options=options)[1].stdout)[-1]


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_rate_is_a_ceiling(host, transport):
    for test in "write", "read":
        command = f"ib_{test}_bw -n 20 --report_gbits"
        assert 0 < perftest(host, f"{transport} --rate 100mbit", command)[3] <= 0.11


@pytest.mark.parametrize("test", ["write", "read", "send"])
def test_rate_is_a_ceiling_where_packets_leave_in_runs(host, test):
    command = f"ib_{test}_bw -n 500 -s 50000 --report_gbits"
    assert 0 < perftest(host, "--link ib --rate 5gbit", command)[3] <= 5.5


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_delay_is_a_floor(host, transport):
    """A READ's time is a whole round trip."""
    assert perftest(host, f"{transport} --delay 3ms --jitter 1ms", "ib_read_lat -n 20")[2] > 3900


def test_jitter_goes_both_ways(host):
    least, most = perftest(host, "--delay 10ms --jitter 10ms", "ib_read_lat -e -n 40")[2:4]
    assert least < 19000 and most > 21000


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_a_disconnection_does_not_overtake_the_data(host, transport):
    ready = None if "iwarp" in transport else listens_for_rdma_cm
    server, client = run_pair(host, host, "rdma_server", f"rdma_client -s {host.address}",
                              f"{transport} --delay 20ms --jitter 20ms", ready=ready)
    assert server.explanations == client.explanations == []


@pytest.mark.parametrize("link, senders", [("roce", "host2 host3"), ("ib", "host2 host2")])
def test_senders_share_a_link(host, link, senders):
    """Two of them send 21 Mbit each."""
    output = run_cluster(host, f"--hosts 3 --link {link} --rate 100mbit", f"""
        for port in 7001 7002; do serve host1 ib_write_bw -F -n 40 -p $port; done
        start=$(date +%s%N) port=7001
        for sender in {senders}; do
            softhca on $sender ib_write_bw -F -n 40 -p $port host1 >&2 & port=7002
        done
        wait; echo $(($(date +%s%N) - start))""")
    assert int(output) > 0.41e9


@pytest.mark.parametrize("rate, shown", [
    ("1 Gb/s", "2.5 Gb/sec (1X SDR)"),
    ("25gbit", "25 Gb/sec (1X EDR)"),
    ("26G", "40 Gb/sec (4X QDR)"),
    ("56Gbps", "56 Gb/sec (4X FDR)"),
    ("200gbit", "200 Gb/sec (4X HDR)"),
    ("400gbit", "400 Gb/sec (4X NDR)"),
])
def test_the_port_reports_a_link_to_match(host, rate, shown):
    script = """cat /sys/class/infiniband/softhca0/ports/1/rate
        ibv_devinfo -v; smpquery portinfo 4"""
    output = host.run(["sh", "-c", script], ["--link", "ib", "--rate", rate]).stdout
    assert output.startswith(shown + "\n")
    for pattern in (r"active_width:\s+(\d+)X.*?active_speed:\s+([\d.]+)",
                    r"LinkWidthActive:\.+(\d+)X.*LinkSpeed(?:Ext)?Active:\.+([1-9][\d.]*)"):
        lanes, speed = re.search(pattern, output, re.S).groups()
        assert int(lanes) * float(speed) == pytest.approx(float(shown.split()[0]), rel=0.07)


@pytest.mark.parametrize("option, message", [
    ("--rate 25", '--rate: "25" is not a rate such as 100mbit or 25gbit'),
    ("--rate 1GB/s", "counts bytes"),
    ("--rate 1bit", "is not from 1kbit"),
    ("--delay 20", '--delay: "20" is not a time such as 50us'),
    ("--jitter -1us", "is not a time"),
])
def test_mistakes_are_named(host, option, message):
    assert message in host.start("true", option).wait(2).stderr
