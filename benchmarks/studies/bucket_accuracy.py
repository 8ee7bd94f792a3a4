"""How near a client finds the bucket's latency and rate to those that were set.

python -m benchmarks.studies.bucket_accuracy
"""

import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

import boto3
from botocore.config import Config

from bench_lib.core.model import Case
from bench_lib.core.options import Options
from bench_lib.runner.bucket.client import BucketServer, Endpoint

SETTINGS = [(0.1, 85.0), (0.02, 20.0), (0.2, 200.0)]
CONNECTIONS = (1, 4, 32)
_BODY_S = 0.4
_REQUESTS = 5


def timed_reads(url: str, _: int) -> list[tuple[float, float]]:
    """Return the seconds to the first byte and the MB/s of a few reads on one connection."""
    parts = urlsplit(url)
    connection = HTTPConnection(parts.netloc)
    buffer = bytearray(2**20)
    found = []
    for _ in range(_REQUESTS):
        start = time.perf_counter()
        connection.request("GET", f"{parts.path}?{parts.query}")
        reply = connection.getresponse()
        first = time.perf_counter()
        size = sum(iter(partial(reply.readinto, buffer), 0))
        found.append((first - start, size / 1e6 / (time.perf_counter() - first)))
    return found


def signed_urls(server: BucketServer, endpoint: Endpoint, folder: Path) -> dict[str, str]:
    """Return an address that needs no key for each file in a served folder, by its name."""
    s3 = boto3.client(
        "s3",
        endpoint_url=endpoint.variables["AWS_ENDPOINT_URL"],
        config=Config("us-east-1", "s3v4"),
        aws_access_key_id=server.environment["AWS_ACCESS_KEY_ID"],
        aws_secret_access_key=server.environment["AWS_SECRET_ACCESS_KEY"],
    )
    sign = partial(s3.generate_presigned_url, "get_object")
    return {f.name: sign({"Bucket": folder.name, "Key": f.name}) for f in sorted(folder.iterdir())}


def main() -> None:
    server = BucketServer()
    with tempfile.TemporaryDirectory() as scratch:
        (folder := Path(scratch, "data")).mkdir()
        (folder / "small").write_bytes(bytes(4096))
        for _, mb_per_s in SETTINGS:
            (folder / f"{mb_per_s:g}").write_bytes(bytes(int(mb_per_s * 1e6 * _BODY_S)))
        for latency_s, mb_per_s in SETTINGS:
            case = Case("study:reads", {"s3_latency": latency_s, "s3_mb_per_s": mb_per_s})
            with server.endpoint(case, Options(s3=str(folder)), 0) as endpoint:
                urls = signed_urls(server, endpoint, folder)
                for connections in CONNECTIONS:
                    medians = []
                    for figure, key in enumerate(["small", f"{mb_per_s:g}"]):
                        with ThreadPoolExecutor(connections) as pool:
                            reads = pool.map(partial(timed_reads, urls[key]), range(connections))
                        medians.append(statistics.median(r[figure] for each in reads for r in each))
                    print(
                        f"{1000 * latency_s:g} ms, {mb_per_s:g} MB/s, {connections} connections: "
                        f"{1000 * medians[0]:.1f} ms, {medians[1]:.1f} MB/s"
                    )
    server.stop()


if __name__ == "__main__":
    main()
