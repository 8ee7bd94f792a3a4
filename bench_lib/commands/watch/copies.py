"""Reads the copies to the device out of a trace that torch's profiler wrote."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import msgspec

from ...core.watched import Transfer

_NEARLY_ALL = 0.9
"""Of the bytes. Beside a pinned batch, most steps also copy a few scalars that are not."""

_Span = tuple[float, float]


@dataclass(frozen=True)
class _Event:
    name: str = ""
    cat: str = ""
    ts: float = 0.0
    dur: float = 0.0
    """Both are in microseconds."""
    args: dict[str, Any] = field(default_factory=dict)

    @property
    def span(self) -> _Span:
        return self.ts, self.ts + self.dur


def read_transfer(trace: bytes, steps: int) -> Transfer | str:
    """Return what was copied in a trace of this many steps, or the reason why that is not known."""
    try:
        listed = msgspec.json.decode(trace, type=dict[str, msgspec.Raw])["traceEvents"]
        events = msgspec.json.decode(listed, type=list[_Event], strict=False)
    except (msgspec.DecodeError, UnicodeDecodeError, KeyError):
        return "the profiler's trace could not be read"
    kernels = [event for event in events if event.cat == "kernel"]
    copies = [event for event in events if event.cat == "gpu_memcpy" and "HtoD" in event.name]
    if not copies:
        return "nothing was copied" if kernels else "the profiler recorded no work on the device"
    calls = {e.args.get("correlation"): e for e in events if e.cat == "cuda_runtime"}
    pairs = [(copy, calls.get(copy.args.get("correlation"))) for copy in copies]
    # A process that drives several devices is as slow as the one that takes longest.
    by_device = defaultdict(list)
    for pair in pairs:
        by_device[pair[0].args.get("device")].append(pair)
    transfers = (
        _transfer(own, [k.span for k in kernels if k.args.get("device") == device], steps)
        for device, own in by_device.items()
    )
    return max(transfers, key=lambda transfer: transfer.idle_seconds_per_step)


def _transfer(
    pairs: Sequence[tuple[_Event, _Event | None]], kernels: list[_Span], steps: int
) -> Transfer:
    """`pairs` are one device's copies, each with the host's call if that is in the trace."""
    busy = _joined(kernels)
    copying = _joined(copy.span for copy, _ in pairs)
    # The driver first moves pageable memory to a buffer of its own, and the host waits for that.
    staging = [call.span for copy, call in pairs if call and "Pageable" in copy.name]
    held = _joined([*copying, *staging])
    sizes = [(copy.name, _bytes(copy, call)) for copy, call in pairs]
    total = sum(size for _, size in sizes)
    pinned = sum(size for name, size in sizes if "Pinned" in name)
    is_told = any("Pinned" in name or "Pageable" in name for name, _ in sizes)  # ROCm does not.
    return Transfer(
        seconds_per_step=_length(copying) / 1e6 / steps,
        bytes_per_step=round(total / steps),
        pinned=pinned >= _NEARLY_ALL * total if is_told else None,
        overlap=_length(_common(copying, busy)) / (_length(copying) or math.inf),
        idle_seconds_per_step=(_length(held) - _length(_common(held, busy))) / 1e6 / steps,
        steps=steps,
    )


def _bytes(copy: _Event, call: _Event | None) -> int:
    """CUDA gives the size with the copy, and ROCm with the call."""
    return int(copy.args.get("bytes") or (call.args.get("size", 0) if call else 0))


def _joined(spans: Iterable[_Span]) -> list[_Span]:
    """Return the same stretches of time in order, with none that overlaps another."""
    joined: list[_Span] = []
    for start, end in sorted(spans):
        if joined and start <= joined[-1][1]:
            joined[-1] = joined[-1][0], max(end, joined[-1][1])
        else:
            joined.append((start, end))
    return joined


def _common(ours: list[_Span], theirs: list[_Span]) -> Iterator[_Span]:
    """Yield the time that two results of `_joined` share."""
    one = other = 0
    while one < len(ours) and other < len(theirs):
        start, end = max(ours[one][0], theirs[other][0]), min(ours[one][1], theirs[other][1])
        if start < end:
            yield start, end
        if ours[one][1] < theirs[other][1]:
            one += 1
        else:
            other += 1


def _length(spans: Iterable[_Span]) -> float:
    return sum(end - start for start, end in spans)
