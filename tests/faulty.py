"""Each delivery fault in a small loader. `healthy=True` gives its twin without the fault."""

import os
import random
import tempfile

import numpy as np
import torch
import torch.distributed as dist
from torch.utils.data import (
    DataLoader,
    Dataset,
    DistributedSampler,
    IterableDataset,
    get_worker_info,
)


def worker():
    info = get_worker_info()
    return (info.id, info.num_workers) if info else (0, 1)


def rank():
    return (dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else (0, 1)


def own_share(items):
    index, count = worker()
    return items[index::count]


def row(index):
    """Nothing in it looks like an id."""
    return torch.rand(3, generator=torch.Generator().manual_seed(index))


class Stream(IterableDataset):
    def __init__(self, samples):
        self.samples = samples

    def __iter__(self):
        return iter(self.samples())


class Rows(Dataset):
    def __init__(self, size, sample=row):
        self.size, self.sample = size, sample

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        return self.sample(index)


def unsharded(healthy):
    shard = own_share if healthy else list
    return DataLoader(Stream(lambda: map(row, shard(range(10)))), 2, num_workers=2)


def unsharded_and_augmented(healthy):
    shard = own_share if healthy else list
    return DataLoader(Stream(lambda: (torch.rand(2) for _ in shard(range(40)))), 4, num_workers=2)


def unsharded_and_endless(healthy):
    shard = own_share if healthy else iter
    return DataLoader(Stream(lambda: shard(range(10**12))), 16, num_workers=2)


def dropped_tails(healthy):
    stream = Stream(lambda: map(row, own_share(range(46))))
    return DataLoader(stream, 8, num_workers=1 if healthy else 3, drop_last=True)


class Shuffled(IterableDataset):
    """Its epoch is set from outside or, if it is `counting`, goes up with each pass."""

    def __init__(self, counting):
        self.counting, self.epoch = counting, 0
        if not counting:
            self.set_epoch = lambda epoch: setattr(self, "epoch", epoch)

    def __iter__(self):
        order = random.Random(self.epoch).sample(range(40), 40)
        self.epoch += self.counting
        return map(row, own_share(order))


def epoch_set_in_the_parent(healthy):
    return DataLoader(Shuffled(counting=False), 4, num_workers=2, persistent_workers=not healthy)


def epoch_counted_in_the_worker(healthy):
    return DataLoader(Shuffled(counting=True), 4, num_workers=2, persistent_workers=healthy)


def constant_seed_in_a_sampler(healthy):
    order = Stream(lambda: random.Random(None if healthy else 0).sample(range(40), 40))
    return DataLoader(Rows(40), 4, sampler=order)


def constant_seed_in_a_stream(healthy):
    return DataLoader(
        Stream(lambda: random.Random(None if healthy else 0).sample(range(40), 40)), 4
    )


def _draw(healthy):
    return np.random.random if healthy else np.random.default_rng(0).random


def stored_generator(healthy):
    draw = _draw(healthy)
    return DataLoader(Rows(16, lambda i: row(i) + draw()), 2, shuffle=True, num_workers=4)


def stored_generator_for_flips(healthy):
    draw = _draw(healthy)
    flipped = Rows(16, lambda i: row(i).flip(0) if draw() < 0.5 else row(i))
    return DataLoader(flipped, 2, num_workers=1)


def stored_generator_in_a_stream(healthy):
    draw = _draw(healthy)
    stream = Stream(lambda: ({"x": row(i), "noise": draw()} for i in own_share(range(16))))
    return DataLoader(stream, 2, num_workers=4, persistent_workers=True)


def opened_before_the_fork(healthy):
    file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
    file.write(np.arange(64, dtype=np.int64).tobytes())
    position = {}

    def read(index):
        if healthy:
            return torch.tensor(list(os.pread(file.fileno(), 8, 8 * index))).float()
        # It seeks only when it believes that it must, as a buffered file does.
        if position.get(os.getpid()) != index:
            file.seek(8 * index)
        position[os.getpid()] = index + 1
        if get_worker_info():
            file.seek(0)  # As another worker does at any moment, but without the race.
        return torch.tensor(list(file.read(8))).float()

    return DataLoader(Rows(64, read), 4, num_workers=2)


def one_buffer(healthy, num_workers=0):
    buffer = torch.empty(4, 3)
    collate = torch.stack if healthy else lambda rows: torch.stack(rows, out=buffer)
    return DataLoader(Rows(32), 4, collate_fn=collate, num_workers=num_workers)


def one_buffer_in_workers(healthy):
    return one_buffer(healthy, num_workers=2)


class Resumable:
    def __init__(self, ahead=0, sticky=False):
        self.ahead, self.sticky, self.start, self.done = ahead, sticky, 0, 0

    def __iter__(self):
        start, self.start = self.start, self.start if self.sticky else 0
        for self.done in range(start + 1, 13):
            yield torch.stack([row(2 * self.done), row(2 * self.done + 1)])

    def state_dict(self):
        return {"done": self.done + self.ahead}

    def load_state_dict(self, state):
        self.start = state["done"]


def state_counts_prefetched(healthy):
    return Resumable(ahead=0 if healthy else 2)


def offset_outlives_its_epoch(healthy):
    return Resumable(sticky=not healthy)


def no_sampler_on_ranks(healthy):
    rows = Rows(33)
    return DataLoader(rows, 4, sampler=DistributedSampler(rows) if healthy else None)


def three_shards(healthy):
    index, ranks = rank()
    shards = range(4 if healthy else 3)[index::ranks]
    return DataLoader(Stream(lambda: (row(8 * s + i) for s in shards for i in range(8))), 4)


def one_seed_on_all_ranks(healthy):
    torch.manual_seed(rank()[0] if healthy else 0)
    rows = Rows(32, lambda i: row(i) + torch.rand(3))
    return DataLoader(rows, 4, sampler=DistributedSampler(rows))


def prepared_twice(healthy):
    from accelerate import Accelerator

    rows = Rows(32)
    sampler = None if healthy else DistributedSampler(rows, shuffle=False)
    return Accelerator().prepare(DataLoader(rows, 4, sampler=sampler))


def planted(size, batch_size, num_workers, stream, fault, victim):
    """A correct loader, unless `fault` befalls one sample once there are workers or ranks."""
    index, ranks = rank()

    def spoilt(indices):
        if (ranks > 1 or get_worker_info()) and victim in indices:
            others = [i for i in indices if i != victim]
            return {"none": indices, "loss": others, "repeat": [victim, *indices]}[fault]
        return indices

    def share():
        return spoilt(list(range(size))[index::ranks])

    if stream:
        return DataLoader(
            Stream(lambda: map(row, own_share(share()))), batch_size, num_workers=num_workers
        )
    return DataLoader(Rows(size), batch_size, sampler=Stream(share), num_workers=num_workers)
