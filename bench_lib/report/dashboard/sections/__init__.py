"""The pages. A loader's own page is put together from their blocks, in this order.

A command's own page is named in store/kinds.py. A page of series is a line in this list.
"""

from importlib import import_module

from ....store.kinds import KINDS
from ..blocks import Section
from . import (
    delivery,
    loaders,
    media,
    memory,
    overview,
    ranks,
    results,
    scaling,
    storage,
    transfer,
    waits,
)

_FIRST = ("audits", "watched", "diagnoses", "history", "releases")
_COMMAND_PAGES = dict.fromkeys([*_FIRST, *(kind.page for kind in KINDS.values() if kind.page)])

SECTIONS: tuple[Section, ...] = (
    overview.SECTION,
    loaders.SECTION,
    scaling.SECTION,
    delivery.SECTION,
    transfer.SECTION,
    storage.SECTION,
    media.SECTION,
    *(import_module(f".{page}", __name__).SECTION for page in _COMMAND_PAGES),
    ranks.SECTION,
    memory.SECTION,
    waits.SECTION,
    results.SECTION,
)
