"""The requests that read the contents of the batches which the audit's `Walk` draws."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from ...introspect.padding import Padding
from ..audit.requests import batch_recorder
from ..dispatcher import Dispatcher
from ..requests import Request
from .readings import Excerpt, Room, Sketches, Texts

if TYPE_CHECKING:
    from .tokenizer import Tokenizer


@dataclass(frozen=True)
class KeepExcerpt(Request[None]):
    """Make an excerpt of the batches from now on."""

    time_limit = "build"

    room: Room

    def serve(self, trial: Dispatcher) -> None:
        from .keeper import ExcerptKeeper

        if trial.options.tokenizer:
            trial.part(_tokenizer)  # A wrong name is refused before the walk.
        trial.part(batch_recorder).reader = ExcerptKeeper(self.room)


@dataclass(frozen=True)
class TakeExcerpt(Request[Excerpt]):
    time_limit = "build"

    def serve(self, trial: Dispatcher) -> Excerpt:
        from .shifting import trainer_shifts_labels

        excerpt: Excerpt = trial.part(batch_recorder).take_reader().excerpt()
        has_rows_of_ids = any("int" in f.dtype and len(f.shape) > 1 for f in excerpt.fields)
        tokenizer = trial.part(_tokenizer) if has_rows_of_ids else None
        # A script that tokenises ahead of time keeps its tokenizer apart from its loader.
        if trial.case.script and any(f.name == "input_ids" for f in excerpt.fields):
            tokenizer = tokenizer or trial.part(_scripts_tokenizer)
        return replace(
            excerpt,
            vocabulary=tokenizer.vocabulary if tokenizer else None,
            model_shifts_labels=bool(trial.case.script) and trainer_shifts_labels(),
        )


@dataclass(frozen=True)
class Decode(Request[Texts]):
    """Turn runs of ids into text. It needs an excerpt that has a vocabulary."""

    runs: list[list[int]]

    def serve(self, trial: Dispatcher) -> Texts:
        tokenizer = trial.part(_tokenizer) or trial.part(_scripts_tokenizer)
        assert tokenizer
        return Texts([tokenizer.decode(ids) for ids in self.runs])


@dataclass(frozen=True)
class KeepSketches(Request[None]):
    """Sketch the batches from now on."""

    padding: dict[str, Padding]
    """It outranks what this trial finds, so that two trials take off the same."""

    def serve(self, trial: Dispatcher) -> None:
        from .sketcher import Sketcher

        trial.part(batch_recorder).reader = Sketcher(self.padding)


@dataclass(frozen=True)
class TakeSketches(Request[Sketches]):
    def serve(self, trial: Dispatcher) -> Sketches:
        sketches: Sketches = trial.part(batch_recorder).take_reader().sketches()
        return sketches


def _tokenizer(trial: Dispatcher) -> "Tokenizer | None":
    from .tokenizer import Tokenizer, held_tokenizer

    if name := trial.options.tokenizer:
        from ...files.tokenizer import read_tokenizer

        return Tokenizer(read_tokenizer(name))
    recorder = trial.part(batch_recorder)
    return held_tokenizer(recorder.loader, *recorder.dataloaders)


def _scripts_tokenizer(_: Dispatcher) -> "Tokenizer | None":
    from .tokenizer import only_tokenizer_alive

    return only_tokenizer_alive()
