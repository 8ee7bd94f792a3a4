"""Every loader, with a link to its page."""

from .. import cells
from ..blocks import Block, Cell, Fields, HtmlTable, Row, Section, Tags
from ..facts import TOPICS, Facts, facts_of
from ..identity import is_own, page_of
from ..series import Collected, count_cases


def blocks(collected: Collected) -> list[Block]:
    rows = [_row(*key, facts) for key, facts in facts_of(collected).items()]
    own = [row for row in rows if row.tags and is_own(row.tags.loader)]
    columns = ["Loader", "Cases", *TOPICS, "Last measured"]
    return [
        HtmlTable("Your loaders", columns, own, on_loader_pages=False),
        HtmlTable("Built in", columns, [r for r in rows if r not in own], on_loader_pages=False),
    ]


def _row(loader: str, machine: str, facts: Facts) -> Row:
    cases = count_cases(facts.series)
    date = f"{max(facts.dates):%Y-%m-%d}"
    outcomes = {topic: facts.outcomes.get(topic) for topic in TOPICS}
    shown = [
        Cell(loader, style="name", link=page_of(loader)),
        Cell(str(cases), style="number"),
        *(cell or Cell(cells.ABSENT.text, tone="quiet") for cell in outcomes.values()),
        Cell(date, style="number"),
    ]
    export: Fields = {"loader": loader, "cases": cases, "machine": machine, "date": date}
    export |= {topic.lower(): cell.text if cell else None for topic, cell in outcomes.items()}
    words = cells.tags(facts.series).text if facts.series else ""
    return Row(shown, Tags(loader, machine, "", words), export)


SECTION = Section("loaders", "Loaders", "Which loaders are known?", blocks, in_menu=True)
