"""Finds out which job this dlbench is one node of, from Slurm or from torchrun."""

import os
import subprocess
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ...agent.watch.folder import torchruns_job

_SCONTROL_S = 5.0
"""It only spells the list out, but may first have to fetch the cluster's configuration."""


class Membership(NamedTuple):
    """A node is one `dlbench watch`. Under srun it is a task, and a machine may run several."""

    job: str
    """A key that all of the job's nodes have, and no other job that runs at the same time."""
    node: int
    nodes: int


def membership(folder: Path) -> Membership | None:
    """Return None for a job with one node, and for one whose ranks have yet to say otherwise."""
    rank, ranks = os.environ.get("RANK", ""), os.environ.get("WORLD_SIZE", "")
    if "TORCHELASTIC_RUN_ID" in os.environ and rank.isdigit() and ranks.isdigit():
        # torchrun has started a dlbench for each rank.
        return Membership(torchruns_job(), int(rank), int(ranks)) if int(ranks) > 1 else None
    names = ("SLURM_JOB_ID", "SLURM_STEP_ID", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS")
    job, step, task, tasks = numbers = [os.environ.get(name, "") for name in names]
    # With a terminal, srun gives the other tasks no command.
    if all(map(str.isdigit, numbers)) and int(tasks) > 1 and "SLURM_PTY_PORT" not in os.environ:
        return Membership(f"slurm-{job}.{step}", int(task), int(tasks))
    if path := min(folder.glob("*.node"), default=None):
        job, nodes = path.read_text().split()
        return Membership(job, int(path.stem), int(nodes))
    return None


def slurm_hosts() -> list[str]:
    """Return the machines of this step of a Slurm job, or none if that is not known."""
    if listed := os.environ.get("SLURM_STEP_NODELIST"):
        with suppress(OSError, subprocess.SubprocessError):
            command = ["scontrol", "show", "hostnames", listed]
            done = subprocess.run(command, capture_output=True, text=True, timeout=_SCONTROL_S)
            return [] if done.returncode else done.stdout.split()
    return []
