"""What an audit and a diagnosis show alike: a finding, and what was not checked."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from rich.console import Console, ConsoleOptions, Group, RenderableType
from rich.text import Text

from ..core.model import Finding

_STYLES = {"error": "bold red", "warning": "bold yellow", "note": "bold"}


def finding_view(finding: Finding, more: Sequence[str] = ()) -> RenderableType:
    """Show a finding with its evidence and its fix, followed by the lines in `more`."""
    examples = [f"Such as: {'; '.join(finding.examples)}"] if finding.examples else []
    examples += [f"  {finding.quote}"] if finding.quote else []
    body = Text("\n".join([finding.message, *examples, f"Fix: {finding.fix}", *more]))
    heading = Text(f"\n{finding.severity}: {finding.code}", _STYLES[finding.severity])
    return Group(heading, _Indented(body))


def unchecked_view(items: Sequence[str]) -> list[RenderableType]:
    """Show what was not checked, if anything."""
    lines = [_Indented(Text(item, "dim")) for item in items]
    return [Text("\nNot checked:", "dim"), *lines] if lines else []


@dataclass(frozen=True)
class _Indented:
    """Unlike rich's `Padding`, it leaves no spaces at the ends of lines."""

    text: Text

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> Iterator[Text]:
        for line in self.text.wrap(console, max(options.max_width - 2, 1)):
            line.rstrip()
            yield Text.assemble("  ", line)
