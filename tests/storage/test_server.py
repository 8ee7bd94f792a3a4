"""The bucket as a client sees it."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import boto3
import pytest
from botocore.config import Config
from botocore.exceptions import ClientError, ResponseStreamingError

from bench_lib.core.model import Case
from bench_lib.core.options import Options
from bench_lib.runner.bucket.client import BucketServer
from tests.helpers import wait_for

pytestmark = pytest.mark.storage
B = {"Bucket": "my-data"}


@pytest.fixture(scope="module")
def server():
    started = BucketServer()
    yield started
    started.stop()


@pytest.fixture
def connect(server, folder):
    @contextmanager
    def connected(server=server, root=folder, secret=None, **settings):
        case = Case("a.py:loader", {"s3_latency": 0} | settings)
        with server.endpoint(case, Options(s3=str(root)), 0) as endpoint:
            s3 = boto3.client(
                "s3",
                "us-east-1",
                endpoint_url=endpoint.variables["AWS_ENDPOINT_URL"],
                aws_access_key_id=server.environment["AWS_ACCESS_KEY_ID"],
                aws_secret_access_key=secret or server.environment["AWS_SECRET_ACCESS_KEY"],
                config=Config(retries={"total_max_attempts": 1}, proxies={}),
            )
            yield s3, endpoint

    return connected


def outcome(s3, number):
    try:
        s3.get_object(**B, Key=f"objects/{number}")["Body"].read()
    except ClientError as error:
        return error.response["Error"]["Code"]
    except ResponseStreamingError:
        return "cut"
    return "whole"


@pytest.mark.parametrize(
    ("asked", "part"), [("5-14", slice(5, 15)), ("-7", slice(-7, None)), ("0-", slice(None))]
)
def test_a_range_is_answered_as_s3_answers_it(connect, folder, asked, part):
    with connect() as (s3, endpoint):
        reply = s3.get_object(**B, Key="shards/1", Range=f"bytes={asked}")
        data = reply["Body"].read()
        assert data == (folder / "shards" / "1").read_bytes()[part]
        assert reply["ResponseMetadata"]["HTTPStatusCode"] == 206
        assert (endpoint.traffic().count, endpoint.traffic().bytes) == (1, len(data))


def test_odd_names_links_and_long_listings_come_whole(connect, tmp_path):
    root = tmp_path / "my-data"
    (root / "many").mkdir(parents=True)
    names = {f"many/{number}" for number in range(1100)} | {"a b+c%20é&.txt"}
    for name in names:
        (root / name).write_text(name)
    (root / "link").symlink_to(root / "many" / "7")
    with connect(root=root) as (s3, _):
        pages = s3.get_paginator("list_objects_v2").paginate(**B)
        listed = [each for page in pages for each in page["Contents"]]
        assert sorted(each["Key"] for each in listed) == sorted(names | {"link"})
        assert len({each["ETag"] for each in listed}) == len(listed)
        assert s3.get_object(**B, Key="a b+c%20é&.txt")["Body"].read().decode() in names
        assert s3.get_object(**B, Key="link")["Body"].read() == b"many/7"


def test_it_is_read_only_and_needs_the_keys(connect, folder):
    with connect() as (s3, endpoint):
        assert endpoint.variables["AWS_ENDPOINT_URL"].startswith("http://127.0.0.1:")
        for write in (s3.put_object, s3.delete_object):
            with pytest.raises(ClientError, match="read-only"):
                write(**B, Key="objects/0")
    assert (folder / "objects" / "0").stat().st_size == 4096
    with connect(secret="wrong") as (s3, _):
        assert outcome(s3, 0) == "SignatureDoesNotMatch"


def test_it_is_never_faster_than_it_is_set(connect):
    with connect(s3_latency=0.2, s3_mb_per_s=1.0) as (s3, _):
        start = time.monotonic()
        body = s3.get_object(**B, Key="shards/0")["Body"]
        assert time.monotonic() - start > 0.195
        assert len(body.read()) == 409_600
        assert time.monotonic() - start > 0.195 + 0.4


def test_faults_are_counted_exactly_and_do_not_depend_on_the_order(connect):
    found = []
    for order in (range(64), range(63, -1, -1)):
        own = BucketServer()
        try:
            with (
                connect(own, s3_errors=0.25, s3_resets=0.25) as (s3, endpoint),
                ThreadPoolExecutor(4) as pool,
            ):
                outcomes = dict(zip(order, pool.map(outcome, [s3] * 64, order), strict=True))
                traffic = endpoint.traffic()
        finally:
            own.stop()
        refused, cut, whole = map([*outcomes.values()].count, ("SlowDown", "cut", "whole"))
        assert (traffic.count, traffic.refused, traffic.cut) == (64, refused, cut)
        assert traffic.bytes == 4096 * whole + 2048 * cut
        assert min(refused, cut) > 4
        found.append(outcomes)
    assert found[0] == found[1]


def test_time_beyond_the_latency_is_the_servers_own_delay(connect):
    with connect() as (s3, endpoint):
        s3.get_object(**B, Key="objects/0")["Body"].read()
        traffic = wait_for(lambda: endpoint.traffic().answered and endpoint.traffic())
    assert traffic.late_s >= traffic.first_byte_s > 0
