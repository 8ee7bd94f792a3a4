"""How to measure, as opposed to what."""

import math
from dataclasses import dataclass

from ..errors import UsageError
from .buckets import Conditions
from .contents import parse_mixture
from .wording import option, term

FEWEST_TRIALS = 3
SWEEP_TRIALS = 5
"""The default in a sweep or suite. At the same noise, its interval is half as wide as with 3."""
TIMEOUT_S = 60.0
THRESHOLD = 0.02
SUITE_BUDGET_S = 2.0
TARGET_BUDGET_S = 6.0
AUDIT_BUDGET_S = 40.0
EPOCHS = 5
_SHORTEST_BUILD_LIMIT_S = 120.0


@dataclass(frozen=True)
class Options:
    """How a command measures. One object travels from the front end to the agent, as JSON.

    Times are in seconds. Each command reads the fields that concern it.
    """

    budget: float | None = None
    """Wall time for each case or comparison; None picks one that suits it."""
    trials: int = FEWEST_TRIALS
    timeout: float = TIMEOUT_S
    """The longest wait for one batch."""
    step_time: float | None = None
    sample_field: str | None = None
    samples_per_batch: int | None = None
    audit: bool = False
    """Audit a loader in full before it is timed."""
    id_field: str | None = None
    """The field that names each sample, for an audit."""
    threshold: float = THRESHOLD
    """The smallest change in throughput that matters, as a share."""
    epochs: int = EPOCHS
    """The length of the training run by which a tuning judges settings."""
    max_memory: int | None = None
    """The bytes that a tuned loader may use; None allows what is free."""
    allow_writes: bool = False
    """Let a script, or the code of a gate or bisection, change the user's files."""
    tokenizer: str | None = None
    """A name on the Hugging Face hub, or a folder. None takes the one that the loader holds."""
    expect_samples: int | None = None
    """How many samples an epoch should deliver over all ranks, for an audit."""
    mixture: str | None = None
    """The shares that the sources are meant to have, as `FIELD=a:0.7,b:0.3`."""
    ignore: list[str] | None = None
    """The codes of the findings that are accepted."""
    allow_data_change: bool = False
    s3: str | None = None
    """The folder to serve as a bucket."""
    bucket: Conditions | None = None
    """Takes the place of what the case's settings ask of its bucket."""

    def __post_init__(self) -> None:
        if self.mixture is not None:
            parse_mixture(self.mixture)
        for name in ("budget", "timeout", "step_time", "samples_per_batch", "expect_samples"):
            value = getattr(self, name)
            if value is not None and not (value > 0 and math.isfinite(value)):
                raise UsageError(f"{option(name)} must be above 0, not {value}")
        if self.trials < FEWEST_TRIALS:
            raise UsageError(f"an interval needs {FEWEST_TRIALS} trials or more, not {self.trials}")
        if self.sample_field is not None and self.samples_per_batch is not None:
            raise UsageError(
                f"give {option('sample_field')} or {option('samples_per_batch')}, not both"
            )
        if not 0 <= self.threshold < 1:
            raise UsageError(f"threshold is a share, such as 0.02 for 2%, not {self.threshold}")
        if self.epochs < 1:
            raise UsageError(f"epochs must be at least 1, not {self.epochs}")

    @property
    def build_timeout(self) -> float:
        """The longest wait for the loader to be imported and built."""
        return max(_SHORTEST_BUILD_LIMIT_S, 10 * self.timeout)


def check_comparison(cases: int) -> None:
    """Raise `UsageError` unless there are enough cases to compare."""
    if cases < 2:
        sweep = term("--set KEY=V1,V2", "settings={'KEY': [V1, V2]}")
        raise UsageError(f"a comparison needs two cases or more: add a target, or {sweep}")
