"""Runs the distribution's ucx_perftest, with the settings that docs/software.md gives for it."""

from __future__ import annotations

import re
from collections.abc import Mapping

from harness import Command, Host, Process, run_pair

# UCX 1.13 has no other fence, and warns of the name.
WEAK_FENCE = {"UCX_FENCE_MODE": "weak", "UCX_WARN_UNUSED_ENV_VARS": "n"}
COMPLAINT = re.compile("UCX +(WARN|ERROR)")


def ucx_settings(env: Mapping[str, str]) -> dict:
    """For Host.start(). Without a terminal, Debian 13's takes itself for a rank of an MPI job."""
    return {"env": {**WEAK_FENCE, **env}, "terminal": True}


def check_ucx(output: str, count: int = 20) -> None:
    assert re.search(rf"^Final: +{count} ", output, re.MULTILINE)
    assert not COMPLAINT.search(output)


def run_ucx_pair(
    server_host: Host,
    client_host: Host,
    test: str,
    options: Command,
    count: int = 20,
    **variables: str,
) -> tuple[Process, Process]:
    command = f"ucx_perftest -n {count} -w {count // 10} -t {test}"
    server, client = run_pair(server_host, client_host, command, options=options,
                              **ucx_settings(variables))
    check_ucx(client.stdout, count)
    assert not COMPLAINT.search(server.stdout)
    return server, client
