"""Lays the sections' blocks out as pages: one for each section, and one for each loader."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from ...core import catalogue
from .blocks import Block, Section, Tags
from .identity import is_own, page_of, reading_order
from .points import created
from .series import Collected


@dataclass(frozen=True)
class Page:
    """One file of the site."""

    file: str
    name: str
    heading: str
    blocks: Sequence[Block]
    in_menu: bool = False
    loader: str | None = None
    about: str = ""

    @property
    def tags(self) -> list[Tags]:
        return [item.tags for block in self.blocks for item in block.items if item.tags]

    @property
    def loaders(self) -> list[str]:
        """The choices of its loader filter. A loader's own page has none."""
        loaders = set() if self.loader else {tags.loader for tags in self.tags} - {""}
        return sorted(loaders, key=reading_order)

    @property
    def sources(self) -> list[str]:
        return sorted({tags.source for tags in self.tags} - {""})


def section_pages(collected: Collected, sections: Sequence[Section]) -> list[Page]:
    """Return the page of each section that has something to show."""
    pages = []
    for section in sections:
        if blocks := [block for block in section.blocks(collected) if block.items]:
            file = f"{section.slug}.html"
            pages.append(Page(file, section.name, section.question, blocks, section.in_menu))
    return pages


def loader_pages(pages: Sequence[Page]) -> list[Page]:
    """Return a page for each loader, with every item of `pages` that is about it."""
    blocks = [block for page in pages for block in page.blocks if block.on_loader_pages]
    made = []
    for loader in dict.fromkeys(loader for page in pages for loader in page.loaders):
        own = [about for block in blocks if (about := _about(block, loader)).items]
        summary = "" if is_own(loader) else f"Built in: {catalogue.WORKLOADS[loader].summary}."
        made.append(Page(page_of(loader), loader, loader, own, loader=loader, about=summary))
    return made


def machines(collected: Collected) -> list[str]:
    """Return every machine, the one to open on first.

    That is where the user's own loaders were last measured, or else any loader.
    """
    seen = [(is_own(s.loader), True, s.last.date, s.conditions.machine) for s in collected.series]
    seen += [
        (is_own(collected.loader_of(entry)), False, created(record), record.environment.machine)
        for record in collected.records
        for entry in record.entries
    ]
    ordered = [machine for *_, machine in sorted(seen, reverse=True)]
    return list(dict.fromkeys([*ordered, *(study.machine for study in collected.image_studies)]))


def machine_aliases(collected: Collected) -> dict[str, str]:
    """Map asv's own name for a machine to the one in the menu, so that a link may use either."""
    conditions = (series.conditions for series in collected.series)
    return {each.asv_machine: each.machine for each in conditions if each.asv_machine}


def _about(block: Block, loader: str) -> Block:
    items: Any = [item for item in block.items if item.tags and item.tags.loader == loader]
    return replace(block, items=items)
