"""What got slower or needs attention, the fastest way to load each loader, then a few charts."""

from dataclasses import replace

from ....core import units
from .. import cells
from ..blocks import Block, Card, Cards, Cell, Headline, Headlines, Section, Tags
from ..changes import RECENT_POINTS, trend_of
from ..comparable import in_full
from ..facts import Facts, facts_of
from ..fastest import fastest_table
from ..headlines import headlines
from ..identity import is_own, page_of
from ..series import Collected, grouped
from . import delivery, diagnoses, history, scaling, watched

_MOST_OWN = 6
_FEATURED = (("mock-gpt",), ("iterable",), ("collate-causal", "collate-pairs"))
_PRECISION = ("dtype", "mixed_precision")
_TRANSFER = ("transfer", "pin_memory", "device")


def blocks(collected: Collected) -> list[Block]:
    workers = scaling.cards(collected)
    precision = [card for key in _PRECISION for card in delivery.cards(collected, key)]
    transfer = [card for key in _TRANSFER for card in delivery.cards(collected, key)]
    recent = [(s, c) for s in collected.current for c in trend_of(s).changes if c.recent]
    recent.sort(key=lambda pair: pair[1].ratio)
    changes = history.changes_table(
        "Recent regressions and improvements",
        recent,
        collected.repository,
        f"Steps within the last {RECENT_POINTS} measurements of a case.",
    )
    fastest = fastest_table(collected)
    answers_first = sorted(fastest.items, key=lambda row: row.cells[1].tone == "quiet")
    own = _own_cards(collected, workers)
    built_in = _built_in_cards(workers, precision, transfer)
    return [
        Headlines([*headlines(collected), *_about_the_folder(collected)]),
        replace(fastest, items=answers_first),
        changes,
        Cards("Your loaders", own, layout="small", on_loader_pages=False),
        Cards("Workers, precision and transfer", built_in, layout="small", on_loader_pages=False),
    ]


def _about_the_folder(collected: Collected) -> list[Headline]:
    found = []
    if collected.skipped:
        title = f"{cells.counted(len(collected.skipped), 'file')} skipped"
        text = "They are damaged, or were written by another tool or a newer dlbench."
        found.append(Headline(title, text, "warn", "results.html#skipped-files"))
    if not (collected.series or any(record.entries for record in collected.records)):
        found.append(Headline("No results yet", "Measure something with `dlbench run`.", "quiet"))
    elif not collected.series:
        text = "`dlbench run` adds rankings and histories. See the loaders for what is known."
        found.append(Headline("No runs yet", text, "quiet", "loaders.html"))
    return found


def _own_cards(collected: Collected, workers: list[Card]) -> list[Card]:
    """Return a card for each own loader, the latest first. Those with no chart go last."""
    own = [(key, facts) for key, facts in facts_of(collected).items() if is_own(key[0])]
    own.sort(key=lambda pair: max(pair[1].dates), reverse=True)
    keys = dict.fromkeys(key for _, facts in own for s in facts.series for key in s.given)
    settings = [c for key in keys if key != "num_workers" for c in delivery.cards(collected, key)]
    histories = [
        history.history_card(series, collected.repository)
        for series in sorted(collected.current, key=lambda s: -len(s.points))
        if is_own(series.loader) and history.has_history(series)
    ]
    examined = [*watched.blocks(collected)[0].items, *diagnoses.blocks(collected)[0].items]
    brief = [
        replace(card, summary="", notes=(), transcript="", exports=(), strip=(), id="")
        for card in (*histories, *examined)
        if isinstance(card, Card)
    ]
    charted = grouped(
        (card for card in _in_view([*workers, *settings, *brief]) if card.chart),
        lambda card: (card.tags.loader, card.tags.machine),
    )
    cards = [
        _own_card(*key, facts, charted.get(key, []))
        for some in grouped(own, lambda pair: pair[0][1]).values()
        for key, facts in some[:_MOST_OWN]
    ]
    cards.sort(key=lambda card: card.chart is None)
    return [card for card in cards if card.chart or card.summary or card.notes]


def _own_card(loader: str, machine: str, facts: Facts, charted: list[Card]) -> Card:
    """Show the first chart of a loader, with what each command made of it."""
    plain = Card(loader, Cell(f"{max(facts.dates):%Y-%m-%d}"), Tags(loader, machine, ""), None)
    card = charted[0] if charted else plain
    longest = max(facts.series, key=lambda s: (s.rankable, len(s.points)), default=None)
    if not card.exports:  # It is no sweep, so it has no figure or warning yet.
        card = replace(card, notes=cells.caveats(facts.series, in_full))
        if longest and longest.rankable:
            rate = units.rate(longest.rate.value)
            card = replace(card, summary=f"{in_full(longest)}: {rate} samples/s.")
    outcomes = [
        (cells.badge(f"{topic.lower()}: {cell.text}", cell.tone), cell.note)
        for topic, cell in facts.outcomes.items()
    ]
    return replace(card, link=page_of(loader), notes=[*outcomes, *card.notes], tables=())


def _built_in_cards(workers: list[Card], precision: list[Card], transfer: list[Card]) -> list[Card]:
    """Pick each machine's fullest chart of each featured subject."""
    subjects = [[card for card in workers if card.tags.loader in names] for names in _FEATURED]
    others = [c for c in workers if not any(c.tags.loader in names for names in _FEATURED)]
    picked = [
        max(
            cards,
            key=lambda card: (bool(card.chart), card.tags.loader == "features", len(card.exports)),
        )
        for subject in (*subjects, precision, transfer, others)
        for cards in grouped(
            (card for card in _in_view(subject) if not is_own(card.tags.loader)),
            lambda card: card.tags.machine,
        ).values()
    ]
    return [replace(card, tables=() if card.chart else card.tables) for card in picked]


def _in_view(cards: list[Card]) -> list[Card]:
    return [card for card in cards if card.tags.shown == "always"]


SECTION = Section("index", "Overview", "What is fastest? What got slower?", blocks, in_menu=True)
