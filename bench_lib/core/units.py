"""Figures as people read them: three significant digits at most, and a fitting unit."""

import math
import re
from collections.abc import Sequence

from ..errors import UsageError
from .model import Estimate

_Units = tuple[tuple[float, str], ...]

_COUNTS: _Units = ((1, ""), (1e3, "k"), (1e6, "M"), (1e9, "G"))
_TIMES: _Units = ((1e-9, " ns"), (1e-6, " µs"), (1e-3, " ms"), (1, " s"))
_SIZES: _Units = ((1, " B"), (1e3, " kB"), (1e6, " MB"), (1e9, " GB"), (1e12, " TB"))


def rate(per_second: float) -> str:
    """Write a rate, as in `12.3k`."""
    return _scaled(per_second, _COUNTS)


def duration(seconds: float) -> str:
    """Write a time, as in `1.2 ms`."""
    return _scaled(seconds, _TIMES) if seconds else "0 s"


def long_duration(seconds: float) -> str:
    """Write a forecast time to two digits, as in `40 minutes`."""
    for scale, unit in ((86_400, "days"), (3600, "hours"), (60, "minutes")):
        if seconds >= 2 * scale:
            return f"{float(f'{seconds / scale:.2g}'):,g} {unit}"
    return duration(float(f"{seconds:.2g}"))


def size(byte_count: float) -> str:
    """Write a size in powers of 1,000, as in `210 MB`."""
    return _scaled(byte_count, _SIZES)


def ratio(figure: Estimate | float) -> str:
    """Write a ratio, as in `12.3`, or `1.05 (0.98 to 1.12)` for an estimate."""
    if not isinstance(figure, Estimate):
        return f"{figure:.{_ratio_decimals(figure)}f}"
    narrow = figure.high - figure.low < 0.1
    decimals = max(_ratio_decimals(figure.value), 3 if narrow else 0)
    value, low, high = (f"{n:.{decimals}f}" for n in (figure.value, figure.low, figure.high))
    return f"{value} ({low} to {high})"


def first_few(items: Sequence[object], most: int = 8) -> str:
    """Write a list that may be long, as in `3, 5, 8 and 120 more`."""
    more = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(map(str, items[:most])) + more


def simulated_latency_note(seconds: float) -> str:
    """Return the sentence that labels every result with a simulated latency."""
    return f"The latency is simulated: a sleep of {1000 * seconds:g} ms before each read."


def parse_size(text: str) -> int:
    """Read `8GB`, `512 MiB` or a count of bytes."""
    found = re.fullmatch(r"(\d+\.?\d*) ?(?:([kmgt])(i?))?b?", text.strip().lower())
    if not found or not float(found[1]):
        raise UsageError(f"a size is written as 8GB or 512MiB, not {text!r}")
    return round(
        float(found[1]) * int((1024 if found[3] else 1000) ** " kmgt".index(found[2] or " "))
    )


def _ratio_decimals(value: float) -> int:
    """Return the decimals that give three significant digits, or two below 1."""
    if not 0 < value < math.inf:
        return 2
    exponent = math.floor(math.log10(float(f"{value:.3g}")))
    return max(2 - exponent, 0) if exponent >= 0 else 1 - exponent


def _scaled(value: float, units: _Units) -> str:
    if not math.isfinite(value):
        return "n/a"
    # Round first, so that 999.7 becomes 1k and not 1000.
    rounded = float(f"{value:.3g}")
    scale, suffix = next((unit for unit in reversed(units) if abs(rounded) >= unit[0]), units[0])
    return f"{rounded / scale:g}{suffix}"
