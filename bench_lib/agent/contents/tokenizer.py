"""Finds the tokenizer that a loader holds, and reads it without changing it."""

import gc
import sys
from collections.abc import Iterator
from functools import partial
from itertools import groupby, islice
from types import FunctionType, MethodType, ModuleType
from typing import Any

from ...introspect.loaders import is_a, may_hold_parts
from .readings import Vocabulary

_MOST_OBJECTS = 5000
_MOST_CHILDREN = 200
_DEEPEST = 7


class Tokenizer:
    """A tokenizer of transformers, or of the `tokenizers` library."""

    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer
        self.vocabulary = _vocabulary(tokenizer)

    def decode(self, ids: list[int]) -> str:
        """Return the text of the ids. One that is outside the vocabulary is written as `<id>`."""
        parts = []
        for known, run in groupby(ids, lambda token: 0 <= token < self.vocabulary.size):
            if known:
                parts.append(self._tokenizer.decode(list(run), skip_special_tokens=False))
            else:
                parts += [f"<{token}>" for token in run]
        return "".join(parts)


def held_tokenizer(*holders: Any) -> Tokenizer | None:
    """Return the tokenizer within these objects, unless they hold none or several that differ."""
    seen = {id(holder): holder for holder in holders}
    level = list(holders)
    found = []
    for _ in range(_DEEPEST):
        found += [Tokenizer(thing) for thing in level if _is_tokenizer(thing)]
        others = (thing for thing in level if not _is_tokenizer(thing))
        held = (inner for thing in others for inner in islice(_held_by(thing), _MOST_CHILDREN))
        new = {id(inner): inner for inner in islice(held, _MOST_OBJECTS) if id(inner) not in seen}
        seen |= new
        level = list(new.values())
    if any(tokenizer.vocabulary != found[0].vocabulary for tokenizer in found):
        return None
    return found[0] if found else None


def only_tokenizer_alive() -> Tokenizer | None:
    """Return this process's tokenizer of transformers, unless it has several that differ."""
    if (module := sys.modules.get("transformers.tokenization_utils_base")) is None:
        return None
    base = module.PreTrainedTokenizerBase
    return held_tokenizer(*(thing for thing in gc.get_objects() if base in type(thing).__mro__))


def _is_tokenizer(thing: Any) -> bool:
    of_transformers = is_a(thing, "transformers", "PreTrainedTokenizerBase")
    return of_transformers or is_a(thing, "tokenizers", "Tokenizer")


def _held_by(thing: Any) -> Iterator[Any]:
    """Yield an object's attributes and items, or what a function uses from outside itself."""
    kind = type(thing)
    if kind is FunctionType:
        yield from (thing.__globals__.get(name) for name in thing.__code__.co_names)
        yield from thing.__defaults__ or ()
        for cell in thing.__closure__ or ():
            try:
                yield cell.cell_contents
            except ValueError:  # The variable is not set yet.
                continue
    elif kind is MethodType:
        yield from (thing.__self__, thing.__func__)
    elif kind is partial:
        yield from (thing.func, *thing.args, *thing.keywords.values())
    elif kind in (list, tuple, dict):
        if may_hold_parts(thing):
            yield from thing.values() if kind is dict else thing
    elif not issubclass(kind, type | ModuleType) and not is_a(thing, "torch", "Module"):
        yield from list(getattr(thing, "__dict__", {}).values())
        if not kind.__module__.startswith(("torch.", "builtins")):
            yield from (vars(kind).get(name) for name in ("__getitem__", "__iter__", "__call__"))


def _vocabulary(tokenizer: Any) -> Vocabulary:
    if is_a(tokenizer, "tokenizers", "Tokenizer"):
        added = tokenizer.get_added_tokens_decoder()
        return Vocabulary(
            size=tokenizer.get_vocab_size(),
            special=sorted(token for token, described in added.items() if described.special),
            pad=(tokenizer.padding or {}).get("pad_id"),
        )
    start, end = tokenizer.bos_token_id, tokenizer.eos_token_id
    added = getattr(tokenizer, "added_tokens_decoder", {})
    special = {token for token, described in added.items() if described.special}
    return Vocabulary(
        size=max(len(tokenizer), max(added, default=0) + 1),
        special=sorted(special | set(tokenizer.all_special_ids)),
        start=tokenizer.cls_token_id if start is None else start,
        end=tokenizer.sep_token_id if end is None else end,
        pad=tokenizer.pad_token_id,
        appends_end=end != start and _around_nothing(tokenizer)[-1:] == [end],
    )


def _around_nothing(tokenizer: Any) -> list[int]:
    """Return the ids that it puts around a text. Calling it would reset its truncation."""
    processor = getattr(getattr(tokenizer, "backend_tokenizer", None), "post_processor", None)
    if processor is None:
        return []
    from tokenizers import Encoding

    return list(processor.process(Encoding()).ids)
