"""Tools for the tests that watch a script."""

import json
import os
import signal
import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest

SCRIPTS = Path(__file__).with_name("scripts")
_ON_LOOPBACK = ["unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "-"]


def variables_for_watch():
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    return os.environ | {"PATH": path, "OMP_NUM_THREADS": "1"}


def start_watch(folder, *arguments, prefix=(), variables=None, **options):
    """Start `dlbench watch --json` in a process group of its own."""
    command = [*prefix, sys.executable, "-m", "bench_lib", "watch", "--json", *map(str, arguments)]
    return subprocess.Popen(
        command,
        cwd=folder,
        env=variables_for_watch() | (variables or {}),
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        # A shell starts background jobs, such as perhaps these tests, with Ctrl-C ignored.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        **options,
    )


def finish(process, typed=None):
    """Return the JSON, with `code`, `stderr`, and the script's own last JSON line as `own`."""
    stdout, stderr = process.communicate(typed, timeout=600)
    assert stdout, stderr
    own = [line for line in stderr.splitlines() if line.startswith('{"')]
    extra = {"code": process.returncode, "stderr": stderr, "own": own and json.loads(own[-1])}
    return json.loads(stdout) | extra


def watch(folder, *arguments, **options):
    return finish(start_watch(folder, *arguments, **options))


def on_loopback():
    """Return a prefix under which a command has no network but loopback.

    torchrun's store and Lightning's listen on every interface that there is.
    """
    if not _has_private_network():
        pytest.skip("needs a private network: unshare -rn, and ip")
    return _ON_LOOPBACK


@cache
def _has_private_network():
    try:
        return subprocess.run([*_ON_LOOPBACK, "true"], capture_output=True).returncode == 0
    except OSError:
        return False


def line_of(script, text):
    lines = script.read_text().splitlines()
    return f"{script.name}:{next(n for n, line in enumerate(lines, 1) if text in line)}"


def codes(loader):
    return [finding["code"] for finding in loader["findings"]]


def survivors(process):
    """Return the processes that are left in a finished command's session."""
    left = []
    for stat in Path("/proc").glob("[0-9]*/stat"):
        try:
            fields = stat.read_text().rpartition(") ")[2].split()
        except OSError:
            continue
        if int(fields[3]) == process.pid and fields[0] != "Z":
            left.append(stat.parent.name)
    return left
