"""Judges the copy to the device: what it costs a step, and what mends it."""

from dataclasses import replace
from pathlib import Path

from ...agent.watch.readings import WINDOW_OPENS_AFTER, Snapshot
from ...core.model import Cause
from ...core.units import duration, size
from ...core.watched import LoaderReport, Transfer
from ..diagnose.profile import gain_without
from ..diagnose.rules import keeps_up
from .copies import read_transfer

SLOW_TRANSFER = "slow-transfer"
_MORE_THAN_A_BATCH = 5
"""Bytes that the script casts to floats on the host are four times those of the batch."""
_LEAST_BYTES = 1e6
"""A copy of less takes under 0.1 ms, and its size is nothing that a user could mend."""


def with_transfer(loader: LoaderReport, snapshot: Snapshot, trace_file: Path) -> LoaderReport:
    """Add the copy to the report of one rank, or the reason why it was not seen."""
    found = _seen(loader, snapshot, trace_file)
    if isinstance(found, str):
        return replace(loader, transfer_unseen=found)
    loader = replace(loader, transfer=found)
    share = loader.transfer_share
    if share is None or keeps_up(1 - share):
        return loader
    return replace(loader, findings=(_finding(found, share, snapshot), *loader.findings))


def _seen(loader: LoaderReport, snapshot: Snapshot, trace_file: Path) -> Transfer | str:
    if window := snapshot.window:
        trace = trace_file.read_bytes() if trace_file.exists() else b""  # On a full disk.
        return window.skipped or read_transfer(trace, window.steps)
    if loader.in_thread:
        return "a loader in a background thread is not profiled"
    if loader.device_wait_share is None:
        return "no CUDA device was seen in use"
    if snapshot.rank:
        return "only rank 0 is profiled"
    if loader.batches <= WINDOW_OPENS_AFTER:
        return f"it is profiled only after {WINDOW_OPENS_AFTER} batches"
    return "the profiler did not run on this loader"


def _finding(transfer: Transfer, share: float, snapshot: Snapshot) -> Cause:
    source = {True: " from pinned memory", False: " from pageable memory", None: ""}
    message = (
        f"A step copies {size(transfer.bytes_per_step)} to the device{source[transfer.pinned]}. "
        f"The device runs no kernel for {duration(transfer.idle_seconds_per_step)} of that, "
        f"{share:.0%} of the time."
    )
    return Cause(
        SLOW_TRANSFER,
        "warning",
        message,
        " ".join(_fixes(transfer, snapshot)),
        estimated_gain=gain_without(share),
    )


def _fixes(transfer: Transfer, snapshot: Snapshot) -> list[str]:
    if 0 < _MORE_THAN_A_BATCH * snapshot.batch_bytes < transfer.bytes_per_step > _LEAST_BYTES:
        return [
            f"A batch holds only {size(snapshot.batch_bytes)}, so look for what else is copied at "
            "each step, such as offloaded weights or a mask that is built on the host."
        ]
    fixes = []
    if transfer.pinned is False and snapshot.profile.stock.get("pin_memory"):
        fixes.append(
            "pin_memory=True has no effect on what is copied: give a batch of your own type a "
            "pin_memory() method, and cast or stack after the copy, not before it."
        )
    elif not transfer.pinned and not snapshot.profile.stock.get("pin_memory"):
        fixes.append("Pin the batches, with pin_memory=True.")
    return [
        *fixes,
        "Copy the next batch on a side stream while the step runs, as "
        "bench_lib.loading.DevicePrefetcher does: non_blocking=True alone leaves the copy in line "
        "with the kernels. Send small types, such as uint8, and convert them on the device.",
    ]
