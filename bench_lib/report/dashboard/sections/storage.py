"""What each case that read from a bucket asked of it."""

from dataclasses import asdict

from ..blocks import Block, Fields, Section
from ..metric_tables import metric_table
from ..series import Collected, Series

_METRICS = (
    "requests a sample",
    "errors a sample",
    "retries a sample",
    "fetched a sample",
    "requests in flight",
)


def blocks(collected: Collected) -> list[Block]:
    remote = [s for s in collected.current if s.ok and s.result.requests]
    intro = (
        "Counted by the simulated S3 bucket while the case was timed. Fetching much more than a "
        "sample's size is waste; few requests in flight means that the loader mostly waits."
    )
    return [metric_table("Requests to a bucket", intro, remote, _METRICS, _requests)]


def _requests(series: Series) -> Fields:
    assert series.result.requests
    return {f"requests_{key}": value for key, value in asdict(series.result.requests).items()}


SECTION = Section("storage", "Storage", "What does a loader ask of its bucket?", blocks)
