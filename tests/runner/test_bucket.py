"""The parts of a bucket that need no server. The rest is tested in storage/."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

import bench_lib
from bench_lib.commands.common.bucket_use import BucketUse, bucket_warnings
from bench_lib.core.buckets import Conditions, Shaping, Traffic
from bench_lib.runner.bucket import client
from bench_lib.runner.bucket.ledger import Ask, Ledger
from tests.helpers import target


def ledger():
    return Ledger(Conditions(Shaping()), seed=1)


@given(st.lists(st.tuples(st.integers(0, 40), st.integers(0, 10)), max_size=12))
def test_a_byte_is_distinct_once(parts):
    counted = ledger()
    for start, size in parts:
        counted.sent(Ask("read", "a"), start, size)
    covered = {byte for start, size in parts for byte in range(start, start + size)}
    traffic = counted.traffic()
    assert (traffic.distinct_bytes, traffic.bytes) == (len(covered), sum(s for _, s in parts))


@pytest.mark.parametrize(
    ("later", "retries"),
    [
        ([("b", "")], 1),
        ([("c", ""), ("b", "bytes=50-")], 1),
        ([("b", "bytes=900-")], 0),
        ([("c", ""), ("a", ""), ("b", "")], 0),  # The next epoch.
    ],
)
def test_a_retry_asks_for_what_failed_within_the_same_epoch(later, retries):
    counted = ledger()
    for key in "ab":
        counted.admit(Ask("read", key), says_retry=False)
    counted.failed(Ask("read", "b"), "cut", range(51))
    for key, part in later:
        counted.admit(Ask("read", key, part), says_retry=False)
    assert counted.traffic().retries == retries


def test_a_missing_server_is_named_with_the_line_that_installs_it(monkeypatch, tmp_path, small):
    monkeypatch.setattr(client, "find_rclone", lambda: None)
    line = "rclone is not installed: conda install -c conda-forge rclone"
    (folder := tmp_path / "data").mkdir()
    with pytest.raises(bench_lib.UsageError, match=line):
        bench_lib.measure(target("plain"), s3=folder)
    result = bench_lib.measure("token-file/torch", small("token-file/torch") | {"storage": "s3"})
    assert (result.status, result.reason) == ("unsupported", line)


@pytest.mark.parametrize(
    ("case", "settings", "name", "message"),
    [
        (target("plain"), {}, "missing", "serves a folder, and .*missing is none"),
        (target("plain"), {}, "my data", "cannot be called 'my data'"),
        (target("plain"), {"s3_errors": 5}, "data", "s3_errors must be at most 1, not 5"),
        (target("plain"), {"s3_latency": "slow"}, "data", "s3_latency must be a number"),
        (target("plain"), {"s3_latency": 1}, None, "s3_latency has no effect without s3="),
        ("mock-gpt/torch", {}, "data", "cannot read from a bucket"),
    ],
)
def test_wrong_usage_names_its_cause(tmp_path, case, settings, name, message):
    for made in ("data", "my data"):
        (tmp_path / made).mkdir()
    with pytest.raises(bench_lib.UsageError, match=message):
        bench_lib.measure(case, settings, s3=name and tmp_path / name)


@pytest.mark.parametrize(
    ("count", "size", "warned"),
    [(0, 0, True), (48, 8_000, True), (48, 7 * 10**7, False), (1000, 8_000, False)],
    ids=["nothing", "indices", "shards", "tiny-samples"],
)
def test_a_rate_is_said_to_be_that_of_a_buffer(count, size, warned):
    use = BucketUse(Traffic(2000, bytes=10**8), Traffic(count, bytes=size), 1, 0, samples=1000)
    assert ("its own cache" in " ".join(bucket_warnings([use]))) == warned


@pytest.mark.parametrize(
    ("open_s", "late_s", "warned"), [(4, 1, True), (4, 0.2, False), (0.1, 0.05, False)]
)
def test_the_server_is_named_when_the_loader_waits_for_its_delay(open_s, late_s, warned):
    traffic = Traffic(100, bytes=10**6, open_s=open_s, late_s=late_s)
    warnings = bucket_warnings([BucketUse(traffic, traffic, 1, 0, samples=100)])
    assert ("server was the limit" in " ".join(warnings)) == warned
