"""What WebDataset loses to a body that is cut short, counted by a loop that owes dlbench nothing.

python -m benchmarks.studies.plain_loop
"""

import tempfile
from collections.abc import Callable
from pathlib import Path

import webdataset

from bench_lib.core.buckets import Conditions, Shaping
from bench_lib.core.model import Case
from bench_lib.core.options import Options
from bench_lib.runner.bucket.client import BucketServer

from .bucket_accuracy import signed_urls

SHARDS, IN_A_SHARD = 16, 625
_CLEAN = Conditions(Shaping(latency_s=0))
_ONE_CUT = Conditions(Shaping(latency_s=0), cut_at=SHARDS // 2)


def epoch(urls: list[str], handler: Callable[[Exception], bool]) -> str:
    seen = 0
    try:
        for _ in webdataset.WebDataset(urls, shardshuffle=False, handler=handler):
            seen += 1
    except Exception as error:
        return f"stopped after {seen:,} samples: {type(error).__name__}"
    return f"{seen:,} of {SHARDS * IN_A_SHARD:,} samples"


def main() -> None:
    server = BucketServer()
    with tempfile.TemporaryDirectory() as scratch:
        (folder := Path(scratch, "data")).mkdir()
        with webdataset.ShardWriter(f"{folder}/%02d.tar", IN_A_SHARD, verbose=0) as shards:
            for index in range(SHARDS * IN_A_SHARD):
                shards.write({"__key__": str(index), "bin": bytes(2048)})
        for name, conditions in (("no fault", _CLEAN), ("one body cut", _ONE_CUT)):
            for handler in (webdataset.reraise_exception, webdataset.ignore_and_continue):
                options = Options(s3=str(folder), bucket=conditions)
                with server.endpoint(Case("study:loop", {}), options, 0) as endpoint:
                    urls = list(signed_urls(server, endpoint, folder).values())
                    print(f"{name}, {handler.__name__}: {epoch(urls, handler)}")
    server.stop()


if __name__ == "__main__":
    main()
