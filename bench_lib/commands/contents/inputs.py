"""Checks that the pictures, sounds and tokens which a model reads hold anything."""

from collections import Counter

import numpy as np

from ...agent.contents.readings import Array, channels_first
from ...core.contents import Role
from ...core.model import Finding
from .contents import Contents
from .fields import Field
from .outcomes import PASSED, Outcome, share_of

INPUTS: tuple[Role, ...] = "image", "waveform", "token-ids"
_FEWEST_SAMPLES = 16
_FEWEST_BLANK = 8
_BLANK_SHARE = 0.1
"""Real data has a few silent clips and empty crops, and a last batch may be filled with padding."""
_ONE_COLOUR_SHARE = 0.9
_HIGH_HALF = 3
"""The most that the upper 16 bits of an id hold, in a vocabulary of 262,144."""
_SHORTEST_ROW = 16
"""In fewer tokens, small ids may alternate by chance."""
_CAUSES = (
    "Look for a stand-in for samples that fail to load, a file that was made and not filled, a "
    "cast that rounds to zero, or an index that is ignored."
)
_WIDTH = "Read the token file with the type that it was written in, such as uint32 and not uint16."


def blank_inputs(contents: Contents, field: Field) -> Outcome:
    values = field.values
    if len(values) < _FEWEST_SAMPLES or not field.axes:
        return None
    fix = _CAUSES
    # Each blank of a placeholder or an unwritten file has the same value.
    fillings = [_filling(value, field.role) for value in values]
    blanks = Counter(filter(None, fillings))
    commonest, count = max(blanks.items(), key=lambda pair: pair[1], default=((), 0))
    # Where every row has a colour of its own, as of its class, the colour is the content.
    colour_coded = all(fillings) and count < _ONE_COLOUR_SHARE * len(values)
    if count >= max(_FEWEST_BLANK, _BLANK_SHARE * len(values)) and not colour_coded:
        example = field.samples[fillings.index(commonest)]
        fault = f"is blank, with one value throughout, in {share_of(count, len(values))}"
    elif np.ptp(field.moments.mean) == 0 and all(np.array_equal(v, values[0]) for v in values):
        example, count = field.samples[0], len(values)
        fault = f"is the same in all {count:,} rows that were kept"
    elif field.role == "token-ids" and all(map(_is_half_blank, values)):
        example, count = field.samples[0], len(values)
        fault, fix = f"is 0, or nearly, at every second place in all {count:,} rows", _WIDTH
    else:
        return PASSED
    # Beside another kind of input, it may be a fixed prompt, or the picture of a row that has none.
    is_alone = all(other.role == field.role for other in contents.having(*INPUTS, "features"))
    return Finding(
        "blank-inputs",
        "warning" if is_alone else "note",
        f"{field.title} {fault}. The model learns nothing from it there.",
        fix,
        {"empty": count, "rows": len(values)},
        (example.place,),
    )


def _filling(value: Array, role: Role | None) -> tuple[float, ...]:
    """Return the one value of each channel, which normalising sets apart, or none if it varies."""
    if value.size < 2:
        return ()
    picture = channels_first(value) if role == "image" else None
    channels = value.reshape(1, -1) if picture is None else picture.reshape(len(picture), -1)
    return tuple(channels[:, 0].tolist()) if (channels == channels[:, :1]).all() else ()


def _is_half_blank(row: Array) -> bool:
    """Return whether it looks like ids that were each read as two."""
    if row.ndim != 1 or len(row) < _SHORTEST_ROW:
        return False
    least, most = sorted(half.max() for half in (row[::2], row[1::2]))
    return bool(least <= _HIGH_HALF < most)
