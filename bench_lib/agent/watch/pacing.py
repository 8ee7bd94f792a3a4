"""Chooses the batches to profile, since that costs several times as much as timing them."""

from time import perf_counter

FIRST_BATCHES = 32
_PERIOD = 23
"""A prime, so that a pattern in the batches does not hide behind it."""
_EVEN_PERIODS = 12
"""After this many, every stage has been seen often, and quick batches are profiled by the clock."""
_LEAST_GAP_S = 0.05
"""A profile takes about 0.4 ms, and so under 1% of this."""
_AFTER_AN_OUTLIER = 128
_OUTLIER_FACTOR = 4
_LEAST_OUTLIER_S = 0.015
_SMOOTHING = 0.1


class Pacer:
    """Takes the first batches, then one in `_PERIOD`, and all for a while after a very slow one."""

    def __init__(self, first: int = FIRST_BATCHES) -> None:
        self._burst = first
        self._until_next = _PERIOD
        self._periods = 0
        self._not_before = 0.0
        self._usual_s: float | None = None

    def take(self) -> bool:
        """Return whether to profile the next batch."""
        if self._burst:
            self._burst -= 1
            return True
        self._until_next -= 1
        if self._until_next:
            return False
        self._until_next = _PERIOD
        self._periods += 1
        now = perf_counter()
        if self._periods > _EVEN_PERIODS and now < self._not_before:
            return False
        self._not_before = now + _LEAST_GAP_S
        return True

    def saw(self, seconds: float) -> None:
        """Note what a batch took to make."""
        usual_s = seconds if self._usual_s is None else self._usual_s
        if seconds > _LEAST_OUTLIER_S and seconds > _OUTLIER_FACTOR * usual_s:
            self._burst = _AFTER_AN_OUTLIER
        self._usual_s = usual_s + _SMOOTHING * (seconds - usual_s)
