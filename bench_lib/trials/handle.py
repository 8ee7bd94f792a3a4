"""What arranges trials needs of one, whether it runs in its own process or in this one."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import asdict, dataclass, replace
from typing import Any, Protocol, TypeVar

from ..model import Case
from ..timing.readings import Opening
from ..timing.resources import Tree
from .options import Options

Reading = TypeVar("Reading")


class TrialHandle(Protocol):
    watch_memory: bool
    """Whether to sample the tree's memory while an order runs."""

    @property
    def tree(self) -> Tree: ...

    def order(self, name: str, reading: type[Reading], **arguments: Any) -> Reading:
        """Call a method of the trial's `Stopwatch` or `Witness`.

        Raises `LoaderError`, `InvalidError`, `UnsupportedError` or `UsageError`.
        """


@dataclass(frozen=True)
class Subject:
    """A case, and the means to start trials of it."""

    case: Case
    options: Options
    start_case: Callable[[Case], AbstractContextManager[TrialHandle]]
    in_process: bool = False
    before_set: Callable[[], object] = lambda: None
    """Called before each process set of a comparison, while no trial is alive."""

    def with_options(self, **changes: Any) -> "Subject":
        return replace(self, options=replace(self.options, **changes))

    def start(self) -> AbstractContextManager[TrialHandle]:
        return self.start_case(self.case)

    def open(self, trial: TrialHandle, walk_s: float, earlier: Opening | None) -> Opening:
        """Finding a hidden queue takes time, so an `earlier` trial's finding is passed on."""
        return trial.order(
            "open",
            Opening,
            walk_s=walk_s,
            trust_depth=self.case.built_in,
            known_pipeline=earlier and asdict(earlier.pipeline),
            **self.options.counting,
        )
