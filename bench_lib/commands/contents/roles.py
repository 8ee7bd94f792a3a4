"""Works out what each field is: by its name where it has one, and by its shape and values."""

from collections.abc import Callable

import numpy as np

from ...agent.contents.readings import Array, channels_first
from ...core.contents import Role
from .fields import Field, commonest

_LABEL = r"(^|_)(labels?|targets?|tgt|y|class(es)?|cls|category|gt)(_ids?|_idx|_tokens)?$"
_SOURCE = r"(^|_)(source|domain|dataset|corpus|subset|task|lang|language|origin)(_name|_id)?$"
_TOKENS = r"(^|_)(input_ids|tokens?|token_ids|text|src|source|inputs?|x|data|seq|sequence)$|^ids$"
_IMAGE = r"image|img|pixel_values|photo|picture|frame|rgb"
_MASK = r"mask|seg|label|target|annot|(^|_)(gt|y)$"
_NOT_A_CLASS_MASK = r"pixel_mask|att(entio)?n|pad|valid|loss|depth|heat|weight|flow|dist|masked"
_SOUND = r"audio|wav|speech|input_values|sound"
_BY_NAME: dict[Role, str] = {
    "boundaries": r"^cu_seq_?lens",
    "positions": r"(^|_)(position_ids|positions|pos_ids|input_pos)$",
    "document-ids": r"(^|_)(seq_idx|sequence_ids?|doc(ument)?_ids?|segment_ids)$",
    "loss-mask": r"(loss|completion|assistant|label|response|target)s?_(masks?|weights?)$",
    "attention-mask": r"(att(entio)?n|pad(ding)?|input|src)_masks?$",
}
"""For the fields that go with rows of token ids."""

_MOST_SOURCES = 64
_LONGEST_NAME = 64
_FEWEST_USES = 4
_SHORTEST_ROW = 4
_SMALLEST_PICTURE = 8
_SMALLEST_UNNAMED_BOX = 100
_SHORTEST_SOUND = 1000
"""An unnamed row of floats that is this long, and swings about zero, is taken for a sound."""
_FLAT_SHARE = 0.6
"""Of neighbouring pixels that are equal in a class mask. In a photograph far fewer are."""
_NEARLY_ALL = 0.9
_STUDIED = 16


def assign_roles(fields: list[Field]) -> None:
    """Set each field's role. Later rules lean on the roles that earlier ones gave."""
    rules: list[Callable[[Field, list[Field]], Role | None]] = [
        _of_text,
        _of_a_picture,
        _beside_a_picture,
        _of_tokens,
        _beside_tokens,
        _of_floats,
        _of_one_number,
    ]
    for rule in rules:
        for field in fields:
            field.role = field.role or rule(field, fields)


def having(fields: list[Field], *roles: Role) -> list[Field]:
    return [field for field in fields if field.role in roles]


def flatness(mask: Array) -> float:
    """Return the share of pixels that equal the one to their right."""
    return float(np.mean(mask[:, 1:] == mask[:, :-1]))


def _of_text(field: Field, _: list[Field]) -> Role | None:
    if not field.is_text:
        return None
    if _names_a_source(field):
        return "source"
    return "class" if _holds_names(field) and field.is_named(_LABEL) else "text"


def _holds_names(field: Field) -> bool:
    """Names are short, and come again. They may be stored, which a sample's own text may not."""
    counts = field.record.counts or {}
    are_short = all(len(name) <= _LONGEST_NAME and name.count(" ") < 3 for name in counts)
    return bool(counts) and are_short and sum(counts.values()) >= _FEWEST_USES * len(counts)


def _names_a_source(field: Field) -> bool:
    few = len(field.record.counts or ()) <= _MOST_SOURCES
    return few and _holds_names(field) and field.is_named(_SOURCE)


def _of_a_picture(field: Field, fields: list[Field]) -> Role | None:
    if field.axes not in (2, 3) or field.is_named(_MASK) or not _is_picture_sized(field):
        return None
    if field.is_named(_IMAGE):
        return "image"
    if field.word not in ("", "x", "input", "inputs", "data"):
        return None
    channels = field.axes == 3 or field.samples[0].arrays[field.name].ndim == 3
    if not having(fields, "image") and (channels or field.record.dtype == "uint8"):
        return "image"
    return "image" if field.axes == 3 and not _is_flat(field) else None


def _is_picture_sized(field: Field) -> bool:
    pictures = [channels_first(value) for value in field.values]
    return all(p is not None and min(p.shape[1:]) >= _SMALLEST_PICTURE for p in pictures)


def _is_flat(field: Field) -> bool:
    planes = (value[0] if value.ndim == 3 else value for value in field.values[:_STUDIED])
    shares = [flatness(plane) for plane in planes if plane.ndim == 2 and plane.shape[1] > 1]
    return bool(shares) and float(np.mean(shares)) > _FLAT_SHARE


def _beside_a_picture(field: Field, fields: list[Field]) -> Role | None:
    if not (field.values and having(fields, "image")):
        return None
    widths = {value.shape[-1] for value in field.values if value.ndim and value.size}
    if len(widths) == 1 and widths <= {4, 5} and field.axes in (1, 2):
        listed = field.samples[0].arrays[field.name].ndim == 2
        # Four small numbers are more likely the characters of a captcha, or a pose.
        in_pixels = field.record.min >= 0 and field.record.max >= _SMALLEST_UNNAMED_BOX
        may_be = not field.word or field.is_named(_MASK)
        if field.is_named("box|rois?$") or (may_be and (listed or (in_pixels and widths == {4}))):
            return "boxes"
    if field.is_named(_NOT_A_CLASS_MASK) or (field.word and not field.is_named(_MASK)):
        return None
    if field.axes == 2 and _is_picture_sized(field) and (not field.is_float or _is_flat(field)):
        several = field.word == "masks" and field.samples[0].arrays[field.name].ndim == 3
        return "instance-masks" if several and field.record.max == 1 else "class-mask"
    if field.axes == 3 and field.is_named("mask") and field.record.max == 1:
        return "instance-masks"
    return None


def _is_row_of_ids(field: Field) -> bool:
    return field.axes == 1 and "int" in field.record.dtype


def _of_tokens(field: Field, fields: list[Field]) -> Role | None:
    if field.is_named("input_ids$") and field.axes:
        return "token-ids"
    if not _is_row_of_ids(field) or field.is_named(_LABEL):
        return None
    # Zeros and ones are flags. Zeros alone are a token file that was never filled.
    if field.record.max <= 1 and not field.record.min == field.record.max == 0:
        return None
    if field.word:
        return "token-ids" if field.is_named(_TOKENS) and not having(fields, "boxes") else None
    long_enough = max(map(len, field.values)) >= _SHORTEST_ROW
    is_first = field is next(other for other in fields if other.axes)
    return "token-ids" if long_enough and is_first and not _is_a_sound(field) else None


def _beside_tokens(field: Field, fields: list[Field]) -> Role | None:
    ids = having(fields, "token-ids")
    twins = [other for other in ids if field.has_shape_of(other)]
    for role, pattern in _BY_NAME.items():
        if field.axes and field.is_named(pattern):
            return role
    if field.axes != 1 or (having(fields, "boxes") and not twins):
        return None
    is_binary = field.record.min >= 0 and field.record.max == 1
    if _is_row_of_ids(field) and field.is_named(_LABEL) and (twins or field.record.max > 1):
        return "labels"
    if twins and is_binary and field.word in ("", "mask", "masks"):
        if _hides_one_id(field, twins[0]):
            return "attention-mask"
        return "loss-mask" if having(fields, "labels") else None
    if field.word or not _is_row_of_ids(field) or 0 <= field.record.max <= 1:
        return None
    if twins and all(np.mean(np.diff(row) == 1) > 1 / 2 and row[0] == 0 for row in field.values):
        return "positions"
    return "labels" if not having(fields, "labels") and (ids or len(fields) > 1) else None


def _hides_one_id(mask: Field, ids: Field) -> bool:
    """Return whether a mask's zeros, or else its ones, all lie on the same id, as padding is."""
    marks, tokens = np.concatenate(mask.values) != 0, np.concatenate(ids.values)
    sides = (tokens[~marks], tokens[marks])
    return bool(marks.all()) or any(commonest(side)[1] > _NEARLY_ALL for side in sides)


def _is_a_sound(field: Field) -> bool:
    long_enough = all(
        value.size >= _SHORTEST_SOUND and (value.ndim == 1 or min(value.shape) <= 2)
        for value in field.values
    )
    moments = field.moments
    return long_enough and bool(np.mean(np.abs(moments.mean) <= moments.std / 4) > 1 / 2)


def _of_floats(field: Field, fields: list[Field]) -> Role | None:
    if not field.axes:
        return None
    one_or_two_channels = all(value.ndim == 1 or min(value.shape) <= 2 for value in field.values)
    if field.axes <= 2 and one_or_two_channels and field.is_named(_SOUND):
        return "waveform"
    if field.axes <= 2 and field.word in ("", "x", "input", "signal") and _is_a_sound(field):
        return "waveform"
    if field.is_named(_LABEL):
        one_hot = field.record.max <= 1 and not having(fields, "boxes")
        return "target" if field.is_float or one_hot else "class"
    if not field.word and having(fields, "image"):
        return "target"
    return "features" if field.is_float and not field.is_named("mask|weight|area|box") else None


def _of_one_number(field: Field, fields: list[Field]) -> Role | None:
    if field.axes != 0:
        return None
    if _names_a_source(field) and not field.is_float:
        return "source"
    numbers = field.moments.mean
    if field.is_named(_LABEL):
        return "class" if (numbers == numbers.round()).all() else "target"
    is_the_input = field is fields[0] and not any(other.axes for other in fields)
    if field.word or is_the_input or _is_a_length(field, fields):
        return None
    if field.is_float:
        return "target"
    is_an_index = len(np.unique(numbers)) == len(numbers) > _STUDIED
    return None if is_an_index else "class"


def _is_a_length(field: Field, fields: list[Field]) -> bool:
    """Return whether it gives the length of another field, or the rate of a sound."""
    if having(fields, "waveform") and field.record.min >= _SHORTEST_SOUND:
        return True
    widths = {max(value.shape) for other in fields if other.axes for value in other.values}
    return bool(widths) and field.record.min > 1 and field.record.max == max(widths)
