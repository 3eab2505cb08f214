"""Runs shell scripts in a `softhca cluster`, which nobody makes on a test host."""

from __future__ import annotations

from harness import TIMEOUT, Command, Host, Process, words

# `serve HOST COMMAND...` starts a server, and returns once HOST has one more listener than before:
# on a TCP port, for rdma_cm, or for MADs. `finish` waits for the last server to succeed.
FUNCTIONS = f"""set -eu
eventually() {{
    deadline=$(($(date +%s) + {TIMEOUT:.0f}))
    until "$@"; do
        [ "$(date +%s)" -le $deadline ] || {{ echo "never: $*" >&2; exit 99; }}
        sleep 0.01
    done
}}
listeners() {{
    softhca on "$1" grep -hE ' 0A 0|@softhca/.*/at/' /proc/net/tcp /proc/net/tcp6 /proc/net/unix |
        wc -l
}}
has_more() {{ [ "$(listeners "$1")" -gt "$2" ]; }}
serve() {{
    before=$(listeners "$1")
    softhca on "$@" >&2 &
    server=$!
    eventually has_more "$1" "$before"
}}
finish() {{ wait $server; }}
"""


def start_cluster(host: Host, options: Command, script: str, **how) -> Process:
    command = [str(host.network.softhca), "cluster", *words(options)]
    script = f'eval "$FUNCTIONS"\n{script}'
    env = {"FUNCTIONS": FUNCTIONS, **how.pop("env", {})}
    return host.start([*command, "--", "sh", "-c", script], None, env=env, **how)


def run_cluster(host: Host, options: Command, script: str, **how) -> str:
    """Returns the script's output, once it has succeeded."""
    return start_cluster(host, options, script, **how).wait().stdout


def perftest_rows(output: str) -> list[list[float]]:
    rows = [line.split() for line in output.splitlines()]
    return [[float(field) for field in row] for row in rows if len(row) > 3 and row[0].isdigit()]
