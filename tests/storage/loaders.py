"""Loaders as people write them for S3. None of them knows of dlbench."""

import io
import os
import random
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from pathlib import Path

import boto3
import numpy as np
import torch
from botocore import UNSIGNED
from botocore.config import Config
from botocore.exceptions import ClientError
from torch.utils.data import DataLoader, Dataset, IterableDataset, get_worker_info

BUCKET = "my-data"
OBJECTS, SHARDS, ROWS, ROW_BYTES = 64, 4, 100, 4096


@cache
def client(kind, pid):
    if kind == "s3fs":
        import s3fs

        return s3fs.S3FileSystem()
    if kind == "obstore":
        from obstore.store import S3Store

        return S3Store(BUCKET, client_options={"timeout": "20s"})
    return boto3.Session().client("s3")


def read(kind, key):
    if kind == "fresh":
        return boto3.client("s3").get_object(Bucket=BUCKET, Key=key)["Body"].read()
    if kind == "fresh-download":
        boto3.client("s3").download_fileobj(BUCKET, key, buffer := io.BytesIO())
        return buffer.getvalue()
    own = client(kind, os.getpid())
    if kind == "s3fs":
        return own.cat_file(f"{BUCKET}/{key}")
    if kind == "obstore":
        return bytes(own.get(key).bytes())
    return own.get_object(Bucket=BUCKET, Key=key)["Body"].read()


def row(data):
    return torch.from_numpy(np.frombuffer(data, np.float32).copy())


class Objects(Dataset):
    def __init__(self, kind, on_error, threads):
        self.kind, self.on_error, self.threads = kind, on_error, threads

    def __len__(self):
        return OBJECTS

    def __getitem__(self, index):
        try:
            return row(read(self.kind, f"objects/{index}"))
        except Exception:
            if self.on_error == "raise":
                raise
            return self[random.randrange(OBJECTS) if self.on_error == "another" else index]

    def __getitems__(self, indices):
        if self.threads == 1:
            return [self[index] for index in indices]
        client(self.kind, os.getpid())
        with ThreadPoolExecutor(self.threads) as pool:
            return list(pool.map(self.__getitem__, indices))


def objects(kind="boto3", on_error="raise", threads=1, batch_size=4):
    return DataLoader(Objects(kind, on_error, threads), batch_size, shuffle=True)


class Shards(IterableDataset):
    def __init__(self, on_error, listed):
        self.on_error = on_error
        self.keys = None if listed == "late" else self.list()

    def list(self):
        found = boto3.Session().client("s3").list_objects_v2(Bucket=BUCKET, Prefix="shards/")
        return sorted(each["Key"] for each in found["Contents"])

    def __iter__(self):
        worker = get_worker_info()
        keys = self.keys or self.list()
        for key in keys[worker.id :: worker.num_workers] if worker else keys:
            yield from self.rows(key, 0)

    def rows(self, key, start):
        s3 = client("boto3", os.getpid())
        body = s3.get_object(Bucket=BUCKET, Key=key, Range=f"bytes={start * ROW_BYTES}-")["Body"]
        for place in range(start, ROWS):
            try:
                data = body.read(ROW_BYTES)
            except Exception:
                data = b""
            if len(data) < ROW_BYTES:
                if self.on_error != "skip":
                    yield from self.rows(key, place if self.on_error == "resume" else 0)
                return
            yield row(data)


def shards(on_error="resume", listed="early"):
    return DataLoader(Shards(on_error, listed), 10)


class Windows(Dataset):
    def __init__(self, whole):
        self.whole = whole

    def __len__(self):
        return SHARDS * ROWS

    def __getitem__(self, index):
        start = index % ROWS * ROW_BYTES
        part = {} if self.whole else {"Range": f"bytes={start}-{start + ROW_BYTES - 1}"}
        s3 = client("boto3", os.getpid())
        data = s3.get_object(Bucket=BUCKET, Key=f"shards/{index // ROWS}", **part)["Body"].read()
        return row(data[start : start + ROW_BYTES] if self.whole else data)


def windows(whole=False):
    return DataLoader(Windows(whole), 4, shuffle=True)


class ReadAhead:
    """Fetches its whole epoch before the first batch, and then hands that out slowly."""

    def __iter__(self):
        rows = [row(read("boto3", f"objects/{index}")) for index in range(OBJECTS // 2)]
        for each in rows:
            time.sleep(0.02)
            yield each[None]


def lacking():
    """Reads keys that are not in the folder, and goes on with zeros."""

    def collate(indices):
        with suppress(ClientError):
            return row(read("boto3", f"absent/{indices[0]}"))[None]
        return torch.zeros(1, 1024)

    return DataLoader(range(OBJECTS), collate_fn=collate)


def anonymous():
    s3 = boto3.client("s3", config=Config(signature_version=UNSIGNED))
    return [row(s3.get_object(Bucket=BUCKET, Key="objects/0")["Body"].read())]


def local():
    return DataLoader(torch.randn(64, 4), 4)


def telling(out):
    """Write down all that a client could find of its credentials."""
    found = [boto3.Session(profile_name=p).get_credentials().secret_key for p in (None, "work")]
    retries = boto3.client("s3").meta.config.retries
    inherited = Path("/proc/self/environ").read_bytes()
    Path(out).write_text(repr([found, retries, dict(os.environ), inherited]))
    return objects()
