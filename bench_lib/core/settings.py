"""Settings: how they are declared, checked, and written as text."""

import math
import re
from dataclasses import dataclass
from typing import TypeAlias

from ..errors import UsageError, unknown_name

Value: TypeAlias = bool | int | float | str | None
Settings: TypeAlias = dict[str, Value]

_WORDS: dict[str, Value] = {"true": True, "false": False, "none": None}
_KIND_NAMES = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}
_INTEGER = re.compile(r"[+-]?(0|[1-9]\d*(_\d+)*)")
_DECIMAL = re.compile(r"[+-]?((\d+\.\d*|\.\d+)(e[+-]?\d+)?|\d+e[+-]?\d+)", re.IGNORECASE)
# A quoted run, or anything up to the next comma that has no backslash before it.
_ITEM = re.compile(r"""((?:[\w.]+=)?(?:"[^"]*"|'[^']*')|(?:\\,|[^,])*)(?:,|$)""")


@dataclass(frozen=True)
class Setting:
    """One key that `--set` accepts. A default of None also makes `none` a valid value."""

    default: Value
    help: str
    kinds: tuple[type, ...] = ()
    """The types it takes; by default that of `default`."""
    choices: tuple[str, ...] = ()
    """The only texts it takes."""
    minimum: float | None = None
    maximum: float | None = None

    def check(self, key: str, value: Value) -> Value:
        """Return `value` as this setting stores it, or raise `UsageError`."""
        kinds = self.kinds or (type(self.default),)
        if value is None and self.default is None:
            return None
        if type(value) is int and int not in kinds and float in kinds:
            value = float(value)
        if value in (0, 1) and kinds == (bool,):
            value = bool(value)
        if type(value) not in kinds and str in kinds:
            value = format_value(value)
        if type(value) not in kinds:
            wanted = " or ".join(_KIND_NAMES[kind] for kind in kinds)
            raise UsageError(f"{key} must be {wanted}, not {format_value(value)}")
        if isinstance(value, str) and self.choices and value not in self.choices:
            raise unknown_name(key, value, self.choices)
        if isinstance(value, int | float) and self.minimum is not None and value < self.minimum:
            raise UsageError(f"{key} must be at least {self.minimum:g}, not {value}")
        if isinstance(value, int | float) and self.maximum is not None and value > self.maximum:
            raise UsageError(f"{key} must be at most {self.maximum:g}, not {value}")
        return value


def parse_value(text: str) -> Value:
    """Read `true`, `none`, `4` or `0.5` as what they look like; quotes keep them text."""
    text = text.strip()
    if len(text) >= 2 and text[0] == text[-1] and text[0] in "'\"":
        return text[1:-1]
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    if _INTEGER.fullmatch(text):
        return int(text)
    if _DECIMAL.fullmatch(text) and math.isfinite(float(text)):
        return float(text)
    return text.replace("\\,", ",")


def format_value(value: Value) -> str:
    """Write a value so that `parse_value` reads it back."""
    if not isinstance(value, str):
        return str(value).lower()
    escaped = value.replace(",", "\\,")
    # In a label, a last backslash would escape the comma before the next setting.
    is_plain = value and not value.endswith("\\") and parse_value(escaped) == value
    return escaped if is_plain else f'"{value}"'


def format_settings(settings: Settings, separator: str = ", ") -> str:
    return separator.join(f"{key}={format_value(settings[key])}" for key in sorted(settings))


def split_commas(text: str) -> list[str]:
    """Split at the commas that are neither quoted nor escaped."""
    items = _ITEM.findall(text)
    return items if text.endswith(",") and not text.endswith("\\,") else items[:-1] or items


def split_sweep(text: str) -> tuple[str, list[str]]:
    """Split `KEY=V1,V2` into its key and the text of each value."""
    key, equals, values = text.partition("=")
    items = split_commas(values)
    if not (key.strip() and equals and all(item.strip() for item in items)):
        raise UsageError(f"a setting is written KEY=VALUE or KEY=V1,V2, not {text!r}")
    return key.strip(), items
