"""Says which of the values that a user gave are known to be harmless."""

import glob
import os
import re
import site
from functools import cache, lru_cache

from .. import catalogue
from ..scripts import LOADER_KEY
from .credentials import hints_at_secret, is_secret

PLACEHOLDER = re.compile(r"<(?:secret-[0-9a-f]{8}|[0-9a-f]{4}|host|user)>")
_NUMBER = re.compile(r"[+-]?(\d[\d_]*\.?\d*|\.\d+)(e[+-]?\d{1,3})?([kmgt]i?b?|b|m?s|h|%)?", re.I)
_MOST_DIGITS = 9  # A date or a count has no more, apart from zeros at its end. An account may.
_MOST_DECIMALS = 20  # As many as Python prints of a float.
_SHORTEST_PIN = 4
_COMMON_WORDS = re.compile(
    r"|true|false|none|null|yes|no|on|off|auto|(cpu|gpu|cuda|mps|xpu)(:\d\d?)?|nccl|gloo|s3fs"
    r"|b?float(16|32|64)|<host>|<user>|FLAGS|[-&|;<>]{1,2}",
    re.IGNORECASE,
)
_WORD = re.compile(
    r"""\w{0,3} | \d{1,8} | [A-Z]{1,24} | [A-Z]{1,8}\d{1,4}
      | \d{0,4} [A-Z]? [^\W\dA-Z]{1,15} (\d{1,4}[a-z]? | 2[a-z]{1,8}\d?)?  # resnet50, seq2seq
      | [a-z]{0,12} ([A-Z][a-z]{2,12}){1,4} [A-Z]{0,4} \d{0,4}  # batchSize, ImageNet""",
    re.VERBOSE,
)
_BETWEEN_WORDS = re.compile(r"""[\s_./:,=+~*@%'"()\[\]{}-]""")
_FILE = re.compile(
    r"<[0-9a-f]{4}>.*|[^:@]+\.(py|sh|ya?ml|jsonl?|toml|txt|[ct]sv|bin|np[yz]|pth?|ckpt|h5"
    r"|safetensors|parquet|arrow|tar|gz|zip)"
)
_NAMES_A_PATH = re.compile(r"(path|dir|folder|root|file)$", re.IGNORECASE)


@lru_cache(maxsize=4096)
def is_harmless(name: str, value: str) -> bool:
    """Say whether it is made of numbers and of words that dlbench knows, on any machine."""
    if name == LOADER_KEY and re.fullmatch(r"[\w.]+|\S+\.py:\d+", value) and is_plain(value):
        return True
    items = (item.strip() for item in value.strip("[]()").split(","))
    return all(_is_known_word(item) or _is_numeric(item) for item in items)


def is_own_number(name: str, value: object) -> bool:
    """Say whether it is no text, and stands for a setting that dlbench declares."""
    return not isinstance(value, str) and name in _declared()


def is_named_secret(name: str, value: str) -> bool:
    """Say whether its name makes a secret of a value that might pass for harmless, as a PIN."""
    is_pin = value.isdecimal() and len(value) >= _SHORTEST_PIN
    return is_secret(name, value) or (is_pin and hints_at_secret(name))


@lru_cache(maxsize=4096)
def is_plain(text: str) -> bool:
    """Say whether it reads as words, as a name does. A weak password does too."""
    words = _BETWEEN_WORDS.split(PLACEHOLDER.sub("", text))
    return all(map(_WORD.fullmatch, words))


def is_declared_public(value: str) -> bool:
    return value in os.environ.get("DLBENCH_PUBLIC_VALUES", "").split(",")


def exists(value: str) -> bool:
    """Say whether it is a path, a glob of paths or a `FILE:LINE` on this machine."""
    if not value.isprintable():
        return False
    path = os.path.expanduser(re.sub(r"(?<=\.py):\d+$", "", value))  # noqa: PTH111
    if "*" in path:
        return any(glob.iglob(path))  # noqa: PTH207 - Path.glob takes no absolute pattern.
    # A path in an installed package is stored without the folder that holds the packages.
    folders = ["", *site.getsitepackages()] if "/" in path else [""]
    return any(os.path.exists(os.path.join(folder, path)) for folder in folders)  # noqa: PTH110, PTH118


def missing_part(value: str) -> str:
    """Return what follows the folders of it that exist."""
    ends = [found.end() for found in re.finditer("/", value)]
    return value[next((end for end in reversed(ends) if exists(value[:end])), 0) :]


def looks_like_a_path(name: str, value: str) -> bool:
    """Judge a stored value of which it is not known whether it existed."""
    is_named = _NAMES_A_PATH.search(name) and not re.search("[:@]", value)
    return bool(is_named or _FILE.fullmatch(value)) and is_plain(value)


def _is_numeric(text: str) -> bool:
    """Say whether it is a number, or several as in `3x224x224` and `4:4:1000`."""
    for number in re.split("[x:]", text):
        if not (found := _NUMBER.fullmatch(number)):
            return False
        whole, _, decimals = found[1].replace("_", "").partition(".")
        if len(whole.rstrip("0")) > _MOST_DIGITS or len(decimals) > _MOST_DECIMALS:
            return False
    return True


def _is_known_word(text: str) -> bool:
    return bool(_COMMON_WORDS.fullmatch(text)) or any(text in each for each in _declared().values())


@cache
def _declared() -> dict[str, set[str]]:
    """Return the choices of each built-in setting, by its key."""
    choices: dict[str, set[str]] = {}
    for target in catalogue.targets():
        for key, setting in catalogue.declared_settings(target).items():
            choices.setdefault(key, set()).update(setting.choices)
    return choices
