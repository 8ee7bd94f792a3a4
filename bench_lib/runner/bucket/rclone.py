"""Runs rclone as an S3 server for one folder, on a socket that only this user can reach."""

import asyncio
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from ...errors import UnsupportedError
from ...system.reaper import die_with_parent

INSTALL_RCLONE = "conda install -c conda-forge rclone"
_START_LIMIT_S = 30.0
_POLL_S = 0.01


def find_rclone() -> str | None:
    """Return the program's path. It may lie beside an interpreter that is not on the path."""
    folders = os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])
    return shutil.which("rclone", path=folders)


async def serve(folder: str, name: str, keys: tuple[str, str], scratch: Path) -> Path:
    """Serve the folder as the bucket `name` until this process ends. Returns the socket."""
    home = Path(tempfile.mkdtemp(dir=scratch))
    (home / "root").mkdir()
    (home / "root" / name).symlink_to(folder)
    socket = home / "socket"
    arguments = [
        *("serve", "s3", "root", "--read-only", "--copy-links", f"--addr=unix://{socket}"),
        f"--config={os.devnull}",
        "--etag-hash=",  # Otherwise a listing reads every file to its end.
        "--buffer-size=0",  # Otherwise a small range costs a read far ahead.
        "--dir-cache-time=1000h",
        "--no-modtime",  # Otherwise it lists keys by their age.
    ]
    with (home / "log").open("wb") as log:
        process = subprocess.Popen(
            [str(find_rclone()), *arguments],
            cwd=home,
            # None of the user's variables, which could change what it serves, and to whom.
            env={"HOME": str(home), "RCLONE_AUTH_KEY": '"{},{}"'.format(*keys)},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            preexec_fn=die_with_parent,
        )
    for _ in range(int(_START_LIMIT_S / _POLL_S)):
        if socket.exists():
            return socket
        if process.poll() is not None:
            break
        await asyncio.sleep(_POLL_S)
    said = (home / "log").read_text(errors="replace").strip().splitlines()[-1:] or ["no answer"]
    raise UnsupportedError(
        f"rclone cannot serve S3 ({said[0]}); for one that can: {INSTALL_RCLONE}"
    )
