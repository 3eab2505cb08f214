"""The IbAccess example against the stock ibv_rc_pingpong. The example checks every echoed byte."""

import re

import pytest


def play(server, client, command, options, client_options, **how):
    pong = server.serve(command, options)
    example = client.network.softhca.parents[1] / "examples/ibaccess_pingpong"
    ping = client.run([example, server.address], client_options, **how)
    assert "1000 messages of 4096 bytes came back unchanged" in ping.stdout
    assert "1000 iters" in pong.wait().stdout
    assert ping.explanations == pong.explanations == []


@pytest.mark.parametrize("options", [None, ""], ids=["alone", "under_run"])
def test_on_one_host(host, options):
    play(host, host, "ibv_rc_pingpong -e -g 0", "", options)


def test_on_infiniband_in_a_named_fabric(host):
    settings = {"SOFTHCA_LINK": "ib", "SOFTHCA_FABRIC": "game"}
    play(host, host, "ibv_rc_pingpong -e", "--link ib --fabric game", None, env=settings)


def test_between_hosts(two_hosts):
    play(*two_hosts, "ibv_rc_pingpong -e -g 0", "", None)


def test_poll_and_rearm_arms_while_strict_holds_a_completion_back(two_hosts):
    server, client = two_hosts
    pong = server.serve("ibv_rc_pingpong -e -g 0")
    example = client.network.softhca.parents[1] / "examples/ibaccess_pingpong"
    assert "came back unchanged" in client.run([example, server.address], "--strict").stdout
    pong.wait()


def test_segments_past_the_end_of_a_message_are_not_noted_as_empty(host, build):
    """The program's other cases make mistakes on purpose, such as a receive of 0 bytes."""
    process = host.start([build / "tests/ibaccess/work"], "--strict --link ib",
                         env={"LD_LIBRARY_PATH": str(build / "lib")}).wait(None)
    assert re.search(r"OK.* a_message_is_as_long_as_its_request_says", process.stdout)
    assert re.findall(r"empty-element: element \d+ of (\w+)", process.stderr) == ["receive"]
