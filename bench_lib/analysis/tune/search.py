"""Which settings to try, and in what order."""

import random
from collections.abc import Sequence

from ...settings import Settings
from ...timing.environment import usable_cores
from .field import Field, time_left

_MOST_WORKERS = 64
_STILL_GAINING = 1.1
_DEEP_PREFETCH = 8
_MOST_RACERS, _MOST_RUNS = 5, 6


def search_grid(field: Field, points: Sequence[Settings], deadline: float) -> int:
    """In random order, so that a budget that runs out favours none. Returns how many it left."""
    order = random.sample(list(points), len(points))
    while order and time_left(deadline) > 0:
        field.enter(order.pop())
    return len(order)


def search_workers(field: Field, deadline: float) -> None:
    """Double the workers while that pays, then try what lies around the best count."""
    persisting = _can_persist(field)
    batches = field.given.runs[0].rehearsal.length or _MOST_WORKERS
    most, cores = min(max(_MOST_WORKERS, 2 * usable_cores()), batches), usable_cores()

    def setting(workers: int) -> Settings:
        kept: Settings = {"persistent_workers": True} if persisting and workers else {}
        return {"num_workers": workers} | kept

    workers, top = 0, 0.0
    while workers <= most and time_left(deadline) > 0:
        setup = field.enter(setting(workers))
        if setup is None and workers > 1:
            break
        if setup and (
            field.feeds(setup) or (workers > cores and setup.rate < _STILL_GAINING * top)
        ):
            break
        workers, top = 2 * workers or 1, max(top, setup.rate if setup else 0)
    best = field.best().workers
    between = {best * 3 // 4} if field.stepping else {best * 3 // 4, best * 3 // 2}
    for workers in sorted(between - {0}):
        if workers <= most and time_left(deadline) > 0:
            field.enter(setting(workers))
    while field.feeds(field.best()) and (fewer := field.best().workers - 1) > 0:
        if time_left(deadline) < 0 or (field.enter(setting(fewer)) is not field.best()):
            break
    _try_variants(field, persisting, deadline)


def race(field: Field, deadline: float) -> None:
    """More trials for those that are too close to call."""
    while len(racers := field.contenders()[:_MOST_RACERS]) > 1 or len(racers[0].runs) < 2:
        racers = [setup for setup in racers if len(setup.runs) < _MOST_RUNS]
        if not racers or time_left(deadline) < sum(setup.runs[-1].took_s for setup in racers):
            return
        for setup in random.sample(racers, len(racers)):
            field.run(setup)


def _can_persist(field: Field) -> bool:
    """Another library's loader may take `num_workers` and nothing else."""
    return bool(field.given.stock) and bool(
        field.enter({"num_workers": 1, "persistent_workers": True})
    )


def _try_variants(field: Field, persisting: bool, deadline: float) -> None:
    with_workers = sorted((s for s in field.setups if s.workers), key=lambda setup: -setup.rate)
    short_of = [s for s in with_workers if s.workers < field.best().workers]
    variants: list[Settings] = [{"prefetch_factor": _DEEP_PREFETCH}]
    variants += [{"persistent_workers": False}] if persisting and not field.stepping else []
    for setup in short_of[:1] if field.feeds(field.best()) else with_workers[:2]:
        for variant in variants:
            if time_left(deadline) > 0:
                field.enter(setup.changes | variant)
    if field.given.subject.case.settings.get("device", "cpu") != "cpu":
        pinned = (field.given.stock | field.best().changes).get("pin_memory")
        field.enter(field.best().changes | {"pin_memory": not pinned})
