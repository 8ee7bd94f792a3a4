"""A simulated bucket: how it behaves, and what a loader asked of it."""

import os
import re
from dataclasses import dataclass, fields
from operator import add, sub
from pathlib import Path
from typing import Self

from ..errors import UsageError
from .settings import Setting, Settings
from .wording import option

# Amazon gives 100 to 200 ms to the first byte, and 85 to 90 MB/s for a connection.
S3_SETTINGS = {
    "s3_latency": Setting(0.1, "seconds to a reply's first byte", minimum=0),
    "s3_mb_per_s": Setting(85.0, "MB/s of one connection", minimum=0.001),
    "s3_errors": Setting(0.0, "share of the requests that get a 503", minimum=0, maximum=1),
    "s3_resets": Setting(0.0, "share of the bodies that are cut short", minimum=0, maximum=1),
}
STORAGE = Setting("local", "s3 reads the files from a bucket", choices=("local", "s3"))
PUBLISHING_PATH = "/_dlbench/publish"
"""Where a built-in case asks its endpoint to serve a folder. No bucket can have that name."""
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,254}")
"""What S3's clients take for the name of a bucket."""


@dataclass(frozen=True)
class Shaping:
    """How a bucket treats the requests of one trial."""

    latency_s: float = 0.0
    mb_per_s: float | None = None
    """For each connection. None is as fast as the server can."""
    errors: float = 0.0
    resets: float = 0.0

    @classmethod
    def of(cls, settings: Settings) -> Self:
        """Return what the settings ask for. Raises `UsageError` for a value out of range."""
        checked = (s.check(key, settings.get(key, s.default)) for key, s in S3_SETTINGS.items())
        return cls(*(float(value or 0) for value in checked))

    @property
    def has_faults(self) -> bool:
        return bool(self.errors or self.resets)


@dataclass(frozen=True)
class Conditions:
    """The bucket that a trial gets, where that is not the one that its case asks for."""

    shaping: Shaping
    refuse_at: int | None = None
    """The read of this number gets a 503 for certain. The first is 0."""
    cut_at: int | None = None
    """The first body of `cut_bytes` or more, from the read of this number on, is cut short."""
    cut_bytes: int = 0


@dataclass(frozen=True)
class Traffic:
    """A bucket's counters for one trial. They add up over ranks, and subtract over time."""

    count: int = 0
    refused: int = 0
    """The requests that got a simulated 503."""
    cut: int = 0
    """The bodies that were cut short."""
    rejected: int = 0
    """The requests that the server itself turned down, as for a missing key."""
    retries: int = 0
    bytes: int = 0
    """Of the replies' bodies."""
    connections: int = 0
    reads: int = 0
    """The requests for an object's bytes."""
    distinct_bytes: int = 0
    """Of the objects, with each byte counted once however often it was sent."""
    listings: int = 0
    most_alike_listings: int = 0
    """How often the commonest listing was asked for."""
    answered: int = 0
    first_byte_s: float = 0.0
    """Summed over the `answered` requests, like the two below."""
    open_s: float = 0.0
    """From a request's arrival to its end."""
    late_s: float = 0.0
    """The part of `open_s` by which the server was slower than it was set to be."""
    server_cpu_s: float = 0.0

    def __add__(self, other: "Traffic") -> "Traffic":
        return Traffic(*map(add, self._values(), other._values()))

    def __sub__(self, other: "Traffic") -> "Traffic":
        return Traffic(*map(sub, self._values(), other._values()))

    def _values(self) -> list[float]:
        return [getattr(self, field.name) for field in fields(self)]

    @property
    def errors(self) -> int:
        return self.refused + self.cut + self.rejected


@dataclass(frozen=True)
class Requests:
    """What a loader asked of its bucket. The four counts are of its trials, from start to end."""

    count: int
    errors: int
    retries: int
    bytes: int
    per_sample: float
    """The requests for each sample, like the three below, while it was timed."""
    errors_per_sample: float
    retries_per_sample: float
    bytes_per_sample: float
    in_flight: float
    """The mean number of open requests."""
    first_byte_s: float | None
    """The mean time to the first byte, as the server measured it."""
    server_cores: float
    """What the server computed meanwhile. It is no part of the loader's CPU time."""


def faults_text(traffic: Traffic) -> str:
    """Say which faults struck, as in `2 of 90 requests got a 503`."""
    struck = {"got a 503": traffic.refused, "had the body cut short": traffic.cut}
    first, *others = [(count, what) for what, count in struck.items() if count]
    return " and ".join(
        [f"{first[0]:,} of {traffic.count:,} requests {first[1]}"]
        + [f"{count:,} {what}" for count, what in others]
    )


def bucket_name(folder: str) -> str:
    """Return the name under which a folder is served. Raises `UsageError` if it cannot be."""
    path = Path(os.path.abspath(Path(folder).expanduser()))  # noqa: PTH100, a link keeps its name.
    if not path.is_dir():
        raise UsageError(f"{option('s3')} serves a folder, and {folder} is none")
    if not _NAME.fullmatch(path.name):
        raise UsageError(
            f"a bucket cannot be called {path.name!r}; give {option('s3')} a link to the folder, "
            "with the name of your bucket"
        )
    return path.name
