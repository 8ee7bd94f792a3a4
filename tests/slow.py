"""Each speed and memory fault in a small loader. `healthy=True` gives its twin without it."""

import gc
import hashlib
import itertools
import os
import resource
import threading
import time
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset, IterableDataset, get_worker_info


class Rows(Dataset):
    def __init__(self, size, sample):
        self.size = size
        self.sample = sample

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        return self.sample(index)


class Stream(IterableDataset):
    def __init__(self, samples):
        self.samples = samples

    def __iter__(self):
        return iter(self.samples())


def row(index):
    return np.arange(index, index + 8)


def work(index, seconds=0.0001):
    """Too little for a fault, and in a batch of 64 enough to be worth a worker."""
    until = time.thread_time() + seconds
    while time.thread_time() < until:
        pass
    return row(index)


def with_workers(dataset, **arguments):
    return DataLoader(dataset, **{"batch_size": 64, "num_workers": 2} | arguments)


def fetch_waits(healthy):
    return DataLoader(Rows(2000, lambda i: row(i) if healthy else time.sleep(0.004) or row(i)), 4)


def grind(index):
    return row(index) + sum(k * k % 7 for k in range(30_000))


def fetch_computes(healthy):
    return DataLoader(Rows(2000, row if healthy else grind), 8)


def slow_collate(healthy):
    def collate(rows):
        return torch.from_numpy(np.stack(rows)) if healthy else torch.tensor(rows)

    return DataLoader(Rows(2000, lambda i: np.arange(i, i + 4000)), 32, collate_fn=collate)


def worker_overhead(healthy):
    return DataLoader(
        Rows(2000, lambda i: dict.fromkeys("abcd", row(i))), 4, num_workers=0 if healthy else 2
    )


def epoch_restart(healthy):
    def connect(_):
        time.sleep(0.4)

    return with_workers(Rows(1280, work), worker_init_fn=connect, persistent_workers=healthy)


def slow_epoch_end(healthy):
    def samples():
        yield from map(row, range(2000))
        time.sleep(0 if healthy else 0.4)

    return DataLoader(Stream(samples), 8)


def stragglers(healthy):
    def sample(index):
        if not healthy and index % 1280 == 700:
            time.sleep(0.15)
        return work(index)

    return with_workers(Rows(64_000, sample))


def too_few_shards(healthy):
    def samples():
        info, shards = get_worker_info(), 2 if healthy else 1
        own = range(shards)[info.id :: info.num_workers] if info else range(shards)
        return (work(index) for shard in own for index in range(shard, 12_800, shards))

    return with_workers(Stream(samples))


def one_core(healthy):
    def pin(_):
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})

    return with_workers(Rows(64_000, work), worker_init_fn=None if healthy else pin)


def many_threads(healthy):
    block, count = bytes(12_000_000), 1 if healthy else 12 * len(os.sched_getaffinity(0))
    together = threading.Barrier(count)  # Or the first would end before the last has started.

    def hash_block():
        together.wait()
        hashlib.md5(block)

    def sample(index):
        threads = [threading.Thread(target=hash_block) for _ in range(count)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        return row(index)

    return DataLoader(Rows(2000, sample), 2)


def memory_growth(healthy):
    names = [f"{index:0900}" for index in range(120_000)]
    names = np.array(names, "S900") if healthy else names
    rows = Rows(len(names), lambda index: work(index + len(names[index]), 0.00002))
    return with_workers(rows, batch_size=256, shuffle=True)


def many_descriptors(healthy):
    _limit_descriptors()
    rows = Rows(64_000, lambda index: [work(index)] * 4)
    return with_workers(rows, prefetch_factor=2 if healthy else 20)


def oversized_storage(healthy):
    def window(index):
        # torch.arange would use threads, whose cost depends on what else the machine runs.
        view = torch.from_numpy(np.arange(index, index + 200_000)).view(-1, 8)[:4]
        return view.clone() if healthy else view

    return DataLoader(Rows(2000, window), batch_size=None)


def constant_field(healthy):
    extra = {} if healthy else {"m": torch.ones(256, 256).tril()}
    return DataLoader(Rows(2000, lambda index: {"x": row(index), **extra}), 4)


def padding_waste(healthy):
    def padded(index):
        return np.pad(
            np.arange(1, length := 12 + index % 5), (0, (17 if healthy else 129) - length)
        )

    return DataLoader(Rows(2000, padded), 8)


@dataclass
class Parcel:
    x: torch.Tensor


def unpinnable(healthy):
    kind = dict if healthy else Parcel
    return DataLoader(
        Rows(2000, row),
        8,
        collate_fn=lambda rows: kind(x=torch.from_numpy(np.stack(rows))),
        pin_memory=True,
    )


def seeks_from_the_start(healthy):
    """The slowdown is far beyond what a short run reaches."""

    def sample(index):
        return work(index, 0.00002 + (0 if healthy else index / 1e9))

    return DataLoader(Rows(2_000_000, sample), 16)


def stream_slows_down(healthy):
    def samples():
        for index in itertools.count():
            time.sleep(0.0005 + (0 if healthy else index / 50_000))
            yield row(index)

    return DataLoader(Stream(samples), 2)


def leaks_memory(healthy, num_workers=0):
    """The twin is a cache that levels off."""
    kept = deque(maxlen=100 if healthy else None)

    def sample(index):
        kept.append(np.ones(12_500))
        return work(index)

    return DataLoader(Rows(64_000, sample), 16, num_workers=num_workers)


def worker_leaks_memory(healthy):
    return leaks_memory(healthy, num_workers=1)


def stores_its_first_pass(healthy):
    loader = DataLoader(Rows(400, lambda index: np.full(25_000, index)), 4)
    return (
        itertools.chain.from_iterable(itertools.repeat(loader))
        if healthy
        else itertools.cycle(loader)
    )


def worker_leaves_files_open(healthy):
    def sample(index):
        descriptor = os.open(os.devnull, os.O_RDONLY)
        if healthy:
            os.close(descriptor)
        return work(index, 0.001)

    _limit_descriptors()
    return DataLoader(Rows(64_000, sample), 2, num_workers=1)


def keeps_worker_tensors(healthy):
    _limit_descriptors()
    kept = []
    for batch in with_workers(Rows(64_000, work), batch_size=16):
        kept.append(batch.clone() if healthy else batch)
        yield batch


def collector_pauses(healthy):
    held = deque(maxlen=400)

    def sample(index):
        held.append(np.ones((1000, 2)) if healthy else [[index, n] for n in range(1000)])
        return row(index)

    gc.freeze()  # So that the pauses do not depend on what has been imported.
    return DataLoader(Rows(10**6, sample), 16)


class EagerOrder:
    def __init__(self, seconds):
        self.seconds = seconds

    def __iter__(self):
        time.sleep(self.seconds)
        return iter([[index] for index in range(20_000)])


def slow_sampler(healthy):
    return DataLoader(Rows(20_000, row), batch_sampler=EagerOrder(0 if healthy else 0.7))


def buffered(window_s):
    """Has 60 batches ready, and then gets 10 more every `window_s`."""
    began = time.monotonic()
    for index in itertools.count():
        windows = max(index - 50, 0) // 10
        time.sleep(max(began + windows * window_s - time.monotonic(), 0))
        yield row(index)


def _limit_descriptors():
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))


FAULTS = {
    "fetch_waits": "fetch-waits",
    "fetch_computes": "fetch-computes",
    "slow_collate": "slow-collate",
    "worker_overhead": "worker-overhead",
    "epoch_restart": "epoch-restart",
    "slow_epoch_end": "slow-epoch-end",
    "stragglers": "stragglers",
    "too_few_shards": "idle-workers",
    "one_core": "idle-workers",
    "many_threads": "thread-oversubscription",
    "memory_growth": "memory-growth",
    "many_descriptors": "shm-risk",
    "oversized_storage": "oversized-storage",
    "constant_field": "constant-field",
    "padding_waste": "padding-waste",
    "unpinnable": "unpinnable-batch",
    "seeks_from_the_start": "slows-down",
    "stream_slows_down": "slows-down",
    "leaks_memory": "memory-leak",
    "worker_leaks_memory": "memory-leak",
    "stores_its_first_pass": "memory-leak",
    "worker_leaves_files_open": "descriptor-leak",
    "keeps_worker_tensors": "descriptor-leak",
    "collector_pauses": "gc-pauses",
    "slow_sampler": "slow-sampler",
}


def foreign(num_workers=0):
    """No DataLoader in it, and it takes its workers as an argument."""
    with ThreadPoolExecutor(max(num_workers, 1)) as pool:
        yield from pool.map(lambda index: time.sleep(0.004) or row(index), range(40))


def unsharded_waits():
    return DataLoader(Stream(lambda: (time.sleep(0.01) or row(index) for index in range(60))), 2)


def dies_of_its_queue():
    def sample(index):
        if get_worker_info():
            raise OSError("Too many open files")
        return [row(index)] * 4

    _limit_descriptors()
    return with_workers(Rows(6400, sample), prefetch_factor=40)


def quick_batches():
    """Each is over between two of the scheduler's ticks."""
    return DataLoader(Rows(10**5, lambda index: row(sum(range(20_000)))), 1)


def holding_200_mb():
    ballast = np.ones(25_000_000)
    return DataLoader(Rows(8, lambda index: ballast[:8]), 4)


def forks_beside_a_thread():
    """A thread holds a lock while the workers are forked, so that they can never take it."""
    lock = threading.Lock()
    lock.acquire()
    threading.Thread(target=threading.Event().wait, name="refresher", daemon=True).start()
    return DataLoader(Rows(8, lambda index: lock.acquire()), num_workers=1)
