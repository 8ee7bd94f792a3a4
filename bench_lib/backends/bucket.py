"""Has a built-in case read its files from the trial's bucket, for `storage=s3`."""

import hashlib
import json
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from functools import cache
from http.client import HTTPConnection
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from torch.utils.data import Dataset, default_collate

from ..core.buckets import PUBLISHING_PATH
from ..errors import UnsupportedError, not_installed
from ..loading import BatchSource
from ..loading.sources import Batch, Indices
from ..workloads.base import Piece, Stored, WorkloadPlan

if find_spec("boto3") is None:
    raise not_installed("boto3")

import boto3
from botocore.config import Config
from botocore.exceptions import IncompleteReadError, ResponseStreamingError

_MOST_IN_FLIGHT = 64
"""For one process. boto3 takes a whole core at about that many."""
_ATTEMPTS = 5
"""As boto3 gives a request."""


@dataclass(frozen=True)
class Bucket:
    name: str
    root: Path

    @classmethod
    def holding(cls, paths: Sequence[Path]) -> "Bucket":
        """Have the trial's endpoint serve the folder that holds these paths."""
        root = Path(os.path.commonpath([path.parent for path in paths]))
        name = f"dlbench-{hashlib.sha256(os.fsencode(root)).hexdigest()[:12]}"
        if not os.environ.get("AWS_ACCESS_KEY_ID", "").startswith("DLBENCH"):
            raise UnsupportedError("storage=s3 needs a process of its own, which has a bucket")
        with closing(HTTPConnection(os.environ["AWS_ENDPOINT_URL"].removeprefix("http://"))) as to:
            body = json.dumps({"name": name, "folder": str(root)})
            to.request(
                "POST", PUBLISHING_PATH, body, {"Secret": os.environ["AWS_SECRET_ACCESS_KEY"]}
            )
            if (reply := to.getresponse()).status != 200:
                raise UnsupportedError(reply.read().decode())
        return cls(name, root)

    def key(self, path: Path) -> str:
        return path.relative_to(self.root).as_posix()

    def url(self, path: Path) -> str:
        return f"s3://{self.name}/{self.key(path)}"

    def signed_url(self, path: Path) -> str:
        """Return an address that plain HTTP clients can read."""
        where = {"Bucket": self.name, "Key": self.key(path)}
        return str(_client(os.getpid()).generate_presigned_url("get_object", where, 7 * 86_400))

    def read(self, path: Path, span: range | None = None) -> bytes:
        """Return an object, or a span of its bytes."""
        part = {"Range": f"bytes={span.start}-{span.stop - 1}"} if span else {}

        def attempt() -> bytes:
            reply = _client(os.getpid()).get_object(Bucket=self.name, Key=self.key(path), **part)
            return bytes(reply["Body"].read())

        for _ in range(_ATTEMPTS - 1):  # boto3 retries a request, but not the reading of its body.
            with suppress(IncompleteReadError, ResponseStreamingError):
                return attempt()
        return attempt()


@dataclass(frozen=True, repr=False)
class _Samples(Dataset[Any]):
    """Makes one request for each sample."""

    bucket: Bucket
    stored: Stored
    size: int

    def __len__(self) -> int:
        return self.size

    def __getitem__(self, index: int) -> Any:
        assert self.stored.piece
        piece: Piece = self.stored.piece(index)
        return self.stored.decode(piece.parse(self.bucket.read(piece.path, piece.span)))


@dataclass(frozen=True, repr=False)
class _Batches(BatchSource):
    """Makes the requests of a batch side by side."""

    samples: _Samples
    materialise = False  # The collate has copied them.

    def __len__(self) -> int:
        return len(self.samples)

    def gather(self, indices: Indices) -> Batch:
        _client(os.getpid())  # Making it is not safe in threads.
        fetched = _threads(os.getpid()).map(self.samples.__getitem__, indices.tolist())
        batch: Batch = default_collate(list(fetched))
        return batch


def from_bucket(plan: WorkloadPlan) -> WorkloadPlan:
    """Return the plan with its samples read from a bucket."""
    bucket = Bucket.holding(plan.storage.files)
    if plan.downloading:
        return plan.downloading(bucket.read)
    assert plan.stored
    # Its raw samples are for conversions, and may not pickle.
    stored = replace(plan.stored, raw_samples=tuple)
    samples = _Samples(bucket, stored, len(plan.dataset()))  # type: ignore[arg-type]
    return replace(plan, dataset=lambda: samples, batches=lambda _: _Batches(samples))


@cache  # By process, since a fork must share neither connections nor threads with its parent.
def _client(pid: int) -> Any:
    config = Config(max_pool_connections=_MOST_IN_FLIGHT, signature_version="s3v4")
    return boto3.Session().client("s3", config=config)


@cache
def _threads(pid: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(_MOST_IN_FLIGHT)
