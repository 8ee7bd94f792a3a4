"""The one scrubber, through which everything that is stored, exported or printed passes.

A value that a user gave is kept only if it is known to be harmless. Other text cannot be judged
that way, so it is searched for those values, and for whatever has the form of a credential.
"""

import getpass
import os
import re
import socket
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import lru_cache
from pathlib import PurePath, PurePosixPath
from typing import Any, TypeVar

from ..settings import parse_value, split_commas
from ..watched import WatchedRun
from ..wording import as_flags
from . import values
from .credentials import STAND_IN, Span, hints_at_secret, is_secret, secret_spans, secrets_in
from .mentions import exact_mentions, mentions
from .paths import folded, public_paths, public_value
from .stand_ins import stand_in
from .walk import TextWalker

Data = TypeVar("Data")

_SHORTEST_FROM_THE_ENVIRONMENT = 12  # A shorter value is likely to be in a text by chance.
_SHORTEST_PASSWORD = 8  # Under a name such as `sort_key`, a shorter word is taken for a column's.
_QUOTING_FIELDS = ("", "reason", "detail", "rejected", "skipped")
"""These hold what the user's code said. The others hold our own sentences."""
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def scrub(data: Data, context: object = None) -> Data:
    """Return `data` fit to be stored. Scrubbing it again changes nothing.

    `data` is a text, or dataclasses, dictionaries and lists of any depth. In its labels, settings
    and command lines, each value that is not known to be harmless gets a stand-in. So it does
    wherever it recurs, as do those in `context`, which may be dlbench's own arguments. Paths are
    shortened, this host and user lose their names, and control characters are spelt out.
    Any terms that a front end has not yet worded become flags.
    """
    scrubbed: Data = _Scrubber(data, context, _is_path_here).walk(as_flags(data))
    return scrubbed


def for_display(data: Data, context: object = None) -> Data:
    """Return `data` fit for a terminal or log: as `scrub` does, but with words and paths."""
    shown: Data = _Display(data, context, _is_readable).walk(as_flags(data))
    return shown


def public_folder(folder: PurePath) -> str:
    """Return a folder as `<digest>/name`, even the working one, which `scrub` would call `.`."""
    return folded(PurePosixPath(folder), _user())


def kept_values(scrubbed: object) -> set[str]:
    """Return the values that `scrub` kept for a reason that another machine cannot see."""
    return {value for _, value in _Given(scrubbed).doubtful()}


class Publisher:
    """Scrubs stored results, of any release and machine, so that one case has one label."""

    def __init__(self, stored: object, kept: Iterable[str] = ()) -> None:
        """`stored` holds the labels of all results, and `kept` their `kept_values`."""
        self._kept = set(kept)
        for name, value in _Given(stored).doubtful():
            if values.looks_like_a_path(name, value) or _is_public_here(value):
                self._kept.add(value)
        # A path is masked in the run that comes before it exists, and kept in the next.
        self._unmasked = {stand_in(value): value for value in self._kept}

    def __call__(self, data: Data, context: object = None) -> Data:
        scrubber = _Scrubber(data, context, lambda _, value: value in self._kept, self._unmasked)
        published: Data = scrubber.walk(data)
        return published


def _is_public_here(value: str) -> bool:
    return values.is_declared_public(value) or values.exists(value)


def _is_path_here(_: str, value: str) -> bool:
    """Say whether it is a path that exists, or a list of them, perhaps shortened already."""
    value = value.replace("<user>", _user()).replace("<host>", socket.gethostname())
    if _is_public_here(value) or re.fullmatch(r"<[0-9a-f]{4}>(/.*)?", value):
        return True
    return "," in value and all(_is_path_here("", path) for path in value.split(","))


def _is_readable(name: str, value: str) -> bool:
    if _is_public_here(value):
        return True
    if hints_at_secret(name) and len(value) >= _SHORTEST_PASSWORD:
        return False
    rest = _with_stand_ins(value, secret_spans(value))
    return values.is_plain(values.missing_part(rest)) and not re.search(r":[^/]+@", rest)


class _Given(TextWalker):
    """Gathers the values that a user gave, each with its name."""

    def __init__(self, data: object, context: object = None) -> None:
        self.named: set[tuple[str, str]] = set()
        self.items: set[tuple[str, str]] = set()
        self.walk(data)
        of_data, self.items = self.items, set()
        self.walk(context)
        # Such as a test's parameters. Unless they are settings too, their words name the test.
        self.named |= {item for item in self.items if not values.is_plain(item[1])}
        self.items |= of_data
        if isinstance(context, list) and all(isinstance(word, str) for word in context):
            self._own_arguments(context)

    def value(self, name: str, value: Any) -> Any:
        if isinstance(value, str) or not values.is_own_number(name, value):
            self.named.add((name, str(value)))
        return value

    def item(self, key: str, value: Any) -> Any:
        if isinstance(value, str) or is_secret(key, value):
            self.items.add((key, str(value)))
        return value

    def doubtful(self) -> list[tuple[str, str]]:
        """Return those that are neither masked nor harmless by their form."""
        return [
            (name, value)
            for name, value in self.named
            if not (STAND_IN.search(value) or values.is_harmless(name, value))
        ]

    def credentials(self) -> frozenset[str]:
        """Return those that a name or a form shows to be credentials, and the environment's."""
        found = set(_environment_secrets(tuple(os.environ.items())))
        for name, value in self.named | self.items:
            found.update([value] if is_secret(name, value) else [], secrets_in(value))
        return frozenset(found)

    def _own_arguments(self, words: list[str]) -> None:
        """Read dlbench's command line. Its other flags hold revisions and the like."""
        for place, word in enumerate(words):
            flag, _, text = word.partition("=")
            if not (word.startswith("--") and text):
                flag, text = words[place - 1] if place else "", word
            self.items.add((flag, text))
            if word == "--":
                self.command(words[place + 1 :])
            elif flag == "--script":
                self.line(text)
            elif flag == "--set":
                key, _, sweep = text.partition("=")
                for written in split_commas(sweep):
                    self.value(key, parse_value(written))


class _Scrubber(TextWalker):
    def __init__(
        self,
        data: object,
        context: object,
        keeps: Callable[[str, str], bool],
        unmasked: dict[str, str] | None = None,
    ) -> None:
        """`keeps` judges the values that are not harmless by their form."""
        self._keeps = keeps
        self._unmasked = unmasked or {}
        self._host = socket.gethostname()
        self._user = _user()
        self._in_command_line = False
        given = _Given(data, context)
        self._credentials = given.credentials()
        self._stand_ins = {
            value: self._stand_in(name, value)
            for name, value in sorted(given.named)
            if not (STAND_IN.fullmatch(value) or self._is_kept(name, value))
        }
        self._masked_values = frozenset(self._stand_ins)

    def value(self, name: str, value: Any) -> Any:
        if values.is_own_number(name, value):
            return value
        text = self._unmasked.get(value, str(value))
        if not self._is_kept(name, text):
            return self._stand_in(name, text)
        return self._shown(text) if isinstance(value, str) else value

    def name(self, name: str) -> str:
        if name.startswith("live:"):  # A test's name holds its parameters.
            name = self._without_secrets(name, words_too=True)
        location, colon, function = name.rpartition(":")
        if location.endswith(".py") and function.isidentifier():
            return self._shown(location) + colon + function
        return self._shown(name)

    def item(self, key: str, value: Any) -> Any:
        if is_secret(key, value):
            return stand_in(str(value))
        if isinstance(value, str):
            return self._shown(self._without_secrets(value, words_too=True))
        return value

    def text(self, text: str, field: str) -> str:
        if field == "quote":
            return self._quoted(text)
        if field in ("case", "label", "baseline", "function") or _is_target(text):
            return self.name(text)
        quotes_user = field in _QUOTING_FIELDS or "Error" in text
        return self._public_text(self._without_secrets(text, words_too=quotes_user))

    def commands_of(self, run: WatchedRun) -> dict[str, Any]:
        self._in_command_line = True
        fields = super().commands_of(run)
        self._in_command_line = False
        return fields

    def _quoted(self, text: str) -> str:
        """A finding's quote is the user's data."""
        return ""

    def _is_kept(self, name: str, value: str) -> bool:
        if values.is_named_secret(name, value):
            return False
        return values.is_harmless(name, value) or self._keeps(name, value)

    def _stand_in(self, name: str, value: str) -> str:
        """Make it from the shortened value, which is all that an older result holds of it."""
        if is_secret(name, value):
            return stand_in(value)
        short = self._shortened(value)
        return (
            short if STAND_IN.fullmatch(short) or short in ("<host>", "<user>") else stand_in(short)
        )

    def _shown(self, value: str) -> str:
        return self._shortened(value)

    def _shortened(self, value: str) -> str:
        """Mask the credentials in a value, and shorten its paths.

        In targets and settings, the host's and user's names are hidden only in addresses.
        Otherwise a user called `test` would change `split=test`, and with it the series.
        """
        text = public_value(self._without_credentials(value), self._user)
        if self._in_command_line:
            return self._without_names(text)
        text = _renamed(text, self._host, "<host>", before="(?:(?<=//)|(?<=@))")
        text = _renamed(text, self._host, "<host>", after=r"(?=:[\d/<~])")
        return _renamed(text, self._user, "<user>", after="(?=@)")

    def _public_text(self, text: str) -> str:
        return self._without_names(public_paths(text, self._user))

    def _without_names(self, text: str) -> str:
        return _renamed(_renamed(text, self._host, "<host>"), self._user, "<user>")

    def _without_secrets(self, text: str, words_too: bool) -> str:
        text = _COLOUR.sub("", text)
        spans = mentions(text, self._masked_values, words_too)
        return self._without_credentials(text, spans)

    def _without_credentials(self, text: str, more: Iterable[Span] = ()) -> str:
        text = _COLOUR.sub("", text)
        spans = [*secret_spans(text), *exact_mentions(text, self._credentials)]
        known = self._stand_ins if more else {}
        return printable(_with_stand_ins(text, [*spans, *more], known))


class _Display(_Scrubber):
    """Leaves paths and names as they are."""

    def commands_of(self, run: WatchedRun) -> dict[str, Any]:
        fields = super().commands_of(run)
        # The line is there to be pasted, by the person who has just typed its values.
        if run.next_command and sys.stderr and sys.stderr.isatty() and not os.environ.get("CI"):
            fields["next_command"] = printable(run.next_command)
        return fields

    def _shown(self, value: str) -> str:
        return self._without_credentials(value)

    def _public_text(self, text: str) -> str:
        return text

    def _quoted(self, text: str) -> str:
        return self._without_credentials(text)


def _is_target(text: str) -> bool:
    return bool(re.fullmatch(r"[\w-]+/[\w-]+|([^\s:]+|[/~.][^:\n]*)\.py:\w+", text))


def _user() -> str:
    with suppress(OSError, KeyError):  # A container's user may have no name.
        return getpass.getuser()
    return ""


@lru_cache(maxsize=1)
def _environment_secrets(variables: tuple[tuple[str, str], ...]) -> frozenset[str]:
    """Return the values of variables such as `HF_TOKEN`, which a loader's error may quote."""
    return frozenset(
        value
        for name, value in variables
        if len(value) >= _SHORTEST_FROM_THE_ENVIRONMENT
        and is_secret(name, value)
        and not value.startswith("/")
    )


def _with_stand_ins(text: str, spans: Iterable[Span], known: dict[str, str] | None = None) -> str:
    """Replace the spans, joining those that overlap and skipping what is already masked."""
    masked = [found.span() for found in STAND_IN.finditer(text)]
    joined: list[Span] = []
    for start, end in sorted(spans):
        if any(first <= start and end <= last for first, last in masked):
            continue
        if joined and start < joined[-1][1]:
            start, earlier_end = joined.pop()
            end = max(end, earlier_end)
        joined.append((start, end))
    for start, end in reversed(joined):
        secret = text[start:end]
        text = text[:start] + ((known or {}).get(secret) or stand_in(secret)) + text[end:]
    return text


def printable(text: str) -> str:
    """Spell out what a terminal would obey. A progress bar's carriage return ends a line."""
    if text.isprintable():
        return text
    text = re.sub(r"\r\n?", "\n", text)
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)


def _renamed(text: str, name: str, placeholder: str, before: str = "", after: str = "") -> str:
    if not name or name not in text:
        return text
    return re.sub(rf"(?<![\w<-]){before}{re.escape(name)}(?![\w-]){after}", placeholder, text)
