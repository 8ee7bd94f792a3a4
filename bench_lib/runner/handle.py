"""What a command needs of a trial, whether that runs in its own process or in this one."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import Any, Protocol

from ..agent.requests import Reply, Request
from ..core.catalogue import reads_bucket
from ..core.model import Case
from ..core.options import Options
from ..system.usage import Tree


class TrialHandle(Protocol):
    watch_memory: bool
    """Whether to sample the tree's memory while a request is served."""

    @property
    def tree(self) -> Tree: ...

    def request(self, request: Request[Reply]) -> Reply:
        """Have the trial serve a request. The replies of ranks are merged as the request says.

        Raises `LoaderError`, `InvalidError`, `UnsupportedError` or `UsageError`.
        """


@dataclass(frozen=True)
class Subject:
    """A case, and the means to start trials of it."""

    case: Case
    options: Options
    start_trial: Callable[[Case, Options], AbstractContextManager[TrialHandle]]
    in_process: bool = False
    before_set: Callable[[], object] = lambda: None
    """Called before each process set of a comparison, while no trial is alive."""
    not_restored: tuple[str, ...] = ()
    """What the trials of a live loader cannot put back as it was."""

    @property
    def has_bucket(self) -> bool:
        return reads_bucket(self.case, self.options.s3)

    def with_options(self, **changes: Any) -> "Subject":
        return replace(self, options=replace(self.options, **changes))

    def start(self) -> AbstractContextManager[TrialHandle]:
        return self.start_trial(self.case, self.options)


def as_one_rank(subject: Subject) -> Subject:
    """Return the subject as the only rank of its group, where its sampler still finds one."""
    if not subject.case.ranks:
        return subject
    others = {key: value for key, value in subject.case.settings.items() if key != "ranks"}
    settings = others if subject.in_process else others | {"ranks": 1}
    return replace(subject, case=Case(subject.case.target, settings))
