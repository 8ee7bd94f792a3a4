"""How the batches of each case reached an accelerator."""

from ..blocks import Block, Section
from ..metric_tables import metric_table
from ..series import Collected

_METRICS = (
    "batches on",
    "transfer GB/s",
    "of pinned copy",
    "transfer hidden",
    "accelerator busy",
    "pinned memory",
    "device memory",
)


def blocks(collected: Collected) -> list[Block]:
    copied = [
        s
        for s in collected.current
        if s.ok and (s.result.batch_device or s.result.transfer_gb_per_s)
    ]
    intro = (
        "The copy is timed by the device's own events, and set against a plain copy from pinned "
        "memory. Hidden is the share of it during which the device did not idle."
    )
    return [metric_table("Copies to the device", intro, copied, _METRICS)]


SECTION = Section("transfer", "Transfer", "How fast do batches reach the device?", blocks)
