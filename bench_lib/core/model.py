"""The plain frozen types that every layer shares. Their fields are the stored JSON's keys."""

from dataclasses import dataclass, field
from typing import Literal, TypeAlias, TypeVar, get_args

from .buckets import Requests, Shaping
from .contents import ContentsSummary
from .labels import format_label
from .profile import Interval, StackProfile
from .scripts import Script, is_script, parse_script
from .settings import Settings

SCHEMA = 1
METHOD_REVISION = 1
"""Raise this when a change to the timing moves figures; histories then start a new series."""

WAIT_BUCKETS_PER_DECADE = 20

Status: TypeAlias = Literal["ok", "unsupported", "failed", "invalid"]
Verdict: TypeAlias = Literal["faster", "slower", "same", "inconclusive"]
StoppedBy: TypeAlias = Literal["converged", "budget", "limit"]
AuditVerdict: TypeAlias = Literal["faulty", "sound", "incomplete"]
Coverage: TypeAlias = Literal["passed", "failed", "unchecked", "not-applicable"]
CostMetric: TypeAlias = Literal["first_batch_s", "epoch_s", "turnover_s", "peak_memory_bytes"]
Protection: TypeAlias = Literal["overlay", "landlock", "python"]
Severity: TypeAlias = Literal["error", "warning", "note"]
Histogram: TypeAlias = dict[int, int]
"""Batches by wait: bucket k starts at 10 ** (k / WAIT_BUCKETS_PER_DECADE) nanoseconds."""


@dataclass(frozen=True)
class Case:
    """What to measure: `WORKLOAD/BACKEND` or `file.py:function`, and the settings to change."""

    target: str
    settings: Settings = field(default_factory=dict)

    @property
    def built_in(self) -> bool:
        return ":" not in self.target

    @property
    def ranks(self) -> int | None:
        """The number of ranks. With None it runs in one process, without torch.distributed."""
        ranks = self.settings.get("ranks")
        return ranks if isinstance(ranks, int) else None

    @property
    def location(self) -> str:
        """The file or module that holds the user's function, or that is the script."""
        return self.script.name if self.script else self.target.rpartition(":")[0]

    @property
    def script(self) -> Script | None:
        """The training script whose loader is meant, for a target such as `script:train.py`."""
        return parse_script(self.target.partition(":")[2]) if is_script(self.target) else None

    @property
    def file(self) -> str | None:
        return self.location if self.location.endswith(".py") or "/" in self.location else None

    @property
    def label(self) -> str:
        """The case's name, such as `mock-gpt/torch[num_workers=2]`. It is a valid target too."""
        return format_label(self.target, self.settings)


@dataclass(frozen=True)
class Estimate:
    """A value with its 95% interval."""

    value: float
    low: float
    high: float

    @property
    def too_wide(self) -> bool:
        """Whether the interval of a positive figure leaves even its order of magnitude open."""
        return self.high > 10 * self.low


@dataclass(frozen=True)
class Waits:
    """How long the consumer waited for a batch in the steady state, in seconds."""

    p50: float
    p99: float
    max: float
    histogram: Histogram


@dataclass(frozen=True)
class Trial:
    """The raw figures of one process. Times are in seconds."""

    samples: int
    seconds: float
    """`samples` over `seconds` is the steady rate."""
    build_s: float
    first_batch_s: float
    shutdown_s: float
    turnover_s: float | None = None
    epoch_s: float | None = None
    epoch_samples: float | None = None
    epoch_projected: bool = False
    step_s: float | None = None
    """The part of `seconds` spent in the simulated training step."""
    reference_s: float | None = None
    """What one pass of the reference loop took between the slices."""
    cpu_s_per_1000_samples: float | None = None
    peak_memory_bytes: int | None = None
    peak_shared_bytes: int | None = None
    rank_rates: tuple[float, ...] = ()
    ratio: float | None = None
    """In a sweep, its rate over that of the baseline's trial in the same process set."""
    transfer_s: float | None = None
    pinned_copy_s: float | None = None
    """A plain pinned copy of as many bytes, timed in turn with `transfer_s`."""

    @property
    def seconds_per_sample(self) -> float:
        return self.seconds / self.samples

    @property
    def relative_cost(self) -> float | None:
        return self.seconds_per_sample / self.reference_s if self.reference_s else None


@dataclass(frozen=True)
class SetAside:
    """What the user's code wrote in a sandbox, and so not to their files."""

    protection: Protection
    """What kept the writes from the real files. `python` cannot see all compiled code."""
    paths: tuple[str, ...]
    """The first of the files and folders that it made, changed or removed."""
    count: int
    """How many there were in all."""


@dataclass(frozen=True)
class Entry:
    """What a command found out about one case."""

    case: str
    label: str
    settings: Settings
    """For a built-in case, every setting with its value; for user code, those that were given."""
    status: Status
    reason: str | None = None
    detail: str | None = None
    """The loader's traceback or stacks, when it failed."""
    in_process: bool = False
    simulated_latency_s: float | None = field(default=None, kw_only=True)
    """The wait that dlbench added to each sample, for the setting `latency`."""
    set_aside: SetAside | None = field(default=None, kw_only=True)
    """None where no sandbox was used."""
    s3: Shaping | None = field(default=None, kw_only=True)
    """How its simulated bucket was set to behave. None if it had none."""


AnyEntry = TypeVar("AnyEntry", bound=Entry)


@dataclass(frozen=True)
class Result(Entry):
    """One case, measured. Every figure is None unless `status` is `ok`."""

    revision: str | None = None
    """`WORKLOAD.METHOD` revisions. Figures of unlike revisions are not comparable."""
    audited: bool = False
    """What it delivers was checked before it was timed, and found right."""
    audit_verdict: AuditVerdict | None = field(default=None, kw_only=True)
    """Of the audit that `--audit` asked for."""
    function: str | None = field(default=None, kw_only=True)
    """`module:function`, where a pytest test gave a function. `case` then names the test."""
    workers: int | None = None
    above_cores: bool = False
    step_time_s: float | None = None
    samples_per_s: Estimate | None = None
    rank_samples_per_s: tuple[Estimate, ...] = ()
    """With ranks, the rate of each; `samples_per_s` is their sum."""
    slowest_rank: int | None = None
    whole_epochs: bool = False
    """Epochs were too short to have a steady state, so `samples_per_s` includes turn-over."""
    tokens_per_s: Estimate | None = None
    unpadded_tokens_per_s: Estimate | None = None
    mb_per_s: Estimate | None = None
    wait_s: Waits | None = None
    build_s: Estimate | None = None
    first_batch_s: Estimate | None = None
    """From the call that builds the loader to its first batch."""
    turnover_s: Estimate | None = None
    shutdown_s: Estimate | None = None
    epoch_s: Estimate | None = None
    epoch_samples_per_s: Estimate | None = None
    epoch_projected: bool = False
    cpu_s_per_1000_samples: Estimate | None = None
    peak_memory_bytes: int | None = None
    peak_shared_bytes: int | None = None
    accelerator_utilisation: Estimate | None = None
    transfer_gb_per_s: Estimate | None = None
    """The rate of the copy itself, by the device's events, without the loader's time."""
    pinned_copy_gb_per_s: float | None = None
    relative_cost: Estimate | None = None
    """The time of one sample in passes of the reference loop; only where that is steadier."""
    other_cpu_share: float | None = None
    disk_read_bytes: int | None = None
    disk_bytes_per_sample: float | None = None
    conversion_s: float | None = None
    """What it took, once, to copy the data into the library's own format."""
    warnings: tuple[str, ...] = ()
    trials: tuple[Trial, ...] = ()
    batch_device: str | None = None
    """Where the batches were found to be, such as `cuda:0`. None if no accelerator was used."""
    batches_pinned: bool | None = None
    """Whether every tensor was found pinned on the host. None if no accelerator was used."""
    transfer_s: Estimate | None = None
    """The copy of one batch."""
    transfer_vs_pinned_copy: Estimate | None = None
    """`transfer_gb_per_s` as a share of `pinned_copy_gb_per_s`."""
    transfer_hidden: Estimate | None = None
    """With a step on the device, the share of `transfer_s` for which the device did not idle."""
    step_on_device: bool = False
    """The simulated step was work on the device, timed by its events, and not a sleep."""
    training_step_s: Estimate | None = None
    """With `train`, one real step: by the device's events, or on a CPU by the clock."""
    training_share: Estimate | None = None
    """The share of the time in those steps. The rest is lost to loading and transfer."""
    context_s: Estimate | None = None
    """Creating the device's context, which is no part of `first_batch_s`."""
    context_memory_bytes: int | None = None
    """The host memory that the context took, which is no part of `peak_memory_bytes`."""
    peak_pinned_bytes: int | None = None
    """What torch's allocator of page-locked host memory took."""
    peak_device_bytes: int | None = None
    """What torch's allocator took on the device."""
    baseline: str | None = None
    """In a sweep or suite, the label of the case that it is set against. None in a baseline."""
    ratio: Estimate | None = None
    """Its throughput over the baseline's. None unless both were measured."""
    ran_apart: bool = False
    """The ratio is of trials that followed each other, since the two could not take turns."""
    requests: Requests | None = None
    audio_s_per_s: Estimate | None = None
    """For `audio`: the seconds of audio that a second delivers, without padding."""
    frames_per_s: Estimate | None = None
    """For `video`: the frames that a second delivers, without padding."""


@dataclass(frozen=True)
class Check:
    """A cost that is compared beside throughput. Less is better, in seconds or bytes."""

    metric: CostMetric
    base: float | None
    head: float | None
    change: Estimate | None
    """Head minus base."""
    allowed: float | None
    verdict: Literal["better", "worse", "same", "inconclusive", "unmeasured"]
    note: str | None = None


@dataclass(frozen=True)
class Interpreter:
    """The Python of one side of a comparison, with the versions of its libraries."""

    python: str
    libraries: dict[str, str]
    """Always torch; also NumPy, accelerate and transformers where they are installed."""
    name: str
    """What tells it from the other sides, such as `torch 2.6.0`."""


@dataclass(frozen=True)
class Finding:
    """One fault or remark, with its evidence and its fix."""

    code: str
    severity: Severity
    message: str
    """What is wrong, with the measured evidence."""
    fix: str
    counts: dict[str, int] = field(default_factory=dict)
    examples: tuple[str, ...] = ()
    quote: str = field(default="", kw_only=True)
    """A part of the first example's own data. It is shown, and never stored."""

    @property
    def severity_order(self) -> int:
        """The key that sorts errors first, and notes last."""
        return get_args(Severity).index(self.severity)


@dataclass(frozen=True)
class CostGrowth:
    """A line of code, or a whole stage, that costs more than it did at the base."""

    stage: str
    """`sampling`, `fetch`, `collate`, `handover`, or `loop` for the rest of `next()`."""
    function: str | None
    """None, like `file` and `line`, where the time belongs to no line."""
    file: str | None
    """Relative to the repository, or to the folder that its library is installed in."""
    line: int | None
    base_s: float
    head_s: float
    """Both are the seconds for one batch of the head's size, computing or waiting."""
    changed_line: str | None = None
    """`FILE:LINE` of the edit that leads to it, which may be the line itself."""


@dataclass(frozen=True, kw_only=True)
class Comparison(Entry):
    """One case against a baseline. `ratio` and `verdict` are None unless `status` is `ok`."""

    baseline: str
    """The baseline's label; in a gate, the revision or interpreter."""
    threshold: float
    ratio: Estimate | None = None
    """Its throughput over the baseline's."""
    verdict: Verdict | None = None
    detectable: float | None = None
    """The smallest change in throughput that this much data would usually have shown."""
    samples_per_s: float | None = None
    baseline_samples_per_s: float | None = None
    audited: bool = False
    """What both sides deliver was checked before they were timed, and found right."""
    audit_verdict: AuditVerdict | None = None
    """Of this case's audit: a gate's, or the one that `--audit` asked for."""
    whole_epochs: bool = False
    turn_s: float | None = None
    """How long one side ran before the other had its turn."""
    ran_apart: bool = False
    """The ratio is of trials that followed each other, since the two could not take turns."""
    set_ratios: tuple[float, ...] = ()
    """The ratio in each process set: the raw values behind `ratio`."""
    checks: tuple[Check, ...] = ()
    causes: tuple[CostGrowth, ...] = ()
    """In a gate, after `slower`: where the cost grew, the largest growth first."""
    findings: tuple[Finding, ...] = ()
    """In a gate: what the audit found here and not at the base. All but a note fail the gate."""
    baseline_audit_verdict: AuditVerdict | None = None
    unchecked: tuple[str, ...] = ()
    """In a gate: what the audit of this case could not check."""
    interpreter: Interpreter | None = None
    """With `--python`, where this side ran. `baseline` is then `baseline_interpreter.name`."""
    baseline_interpreter: Interpreter | None = None
    ignored: tuple[str, ...] = ()
    """In a gate: the codes that the user accepted. Their findings are notes."""
    compared_values: dict[str, Literal["exactly", "by distribution"]] = field(default_factory=dict)
    """In a gate: the fields whose values were compared, and how."""
    requests: Requests | None = None
    warnings: tuple[str, ...] = ()

    @property
    def side(self) -> str:
        """What was set against the baseline: the case, and with `--python` its environment."""
        return f"{self.label} with {self.interpreter.name}" if self.interpreter else self.label

    @property
    def regressed(self) -> bool:
        worse = any(check.verdict == "worse" for check in self.checks)
        return self.verdict == "slower" or worse or bool(self.new_faults)

    @property
    def new_faults(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.severity != "note"]


@dataclass(frozen=True, kw_only=True)
class Release(Comparison):
    """One case on one release of torch, against the oldest release on the same Python.

    The entries of one `label` and `baseline_interpreter` are a series, from old to new. The
    baseline has no entry: its ratio is 1. `checks` hold first batch, turn-over and memory.
    """

    previous: str | None = None
    """The release of torch before it in its series, such as `2.7.1`."""
    step: Estimate | None = None
    """Its throughput over that of `previous`."""
    explanation: tuple[str, ...] = ()
    """For a step of 10% or more, what the two releases' profiles show, in sentences."""


@dataclass(frozen=True, kw_only=True)
class Standing(Comparison):
    """One library in a league, at its best setting. Its costs come from the search's trials."""

    library: str
    version: str | None
    fetch: Literal["sample", "batch"]
    tried: dict[str, float]
    """The samples a second of each setting in the search."""
    chosen: str
    first_batch_s: float | None = None
    peak_memory_bytes: int | None = None
    cpu_s_per_1000_samples: float | None = None
    conversion_s: float | None = None
    ceiling_samples_per_s: float | None = None
    """The rate of a plain copy of batches of this size."""
    lost_samples: int | None = None
    """To a bucket's faults, in the worse of their epochs. None if that was not found out."""
    repeated_samples: int | None = None
    stopped_by_faults: bool = False

    @property
    def key(self) -> tuple[str, str, str]:
        return self.baseline, self.library, self.fetch


@dataclass(frozen=True)
class BisectedCommit:
    """One commit that a bisection measured, skipped or left as a candidate."""

    hash: str
    subject: str
    against: str | None = None
    """The hash that `ratio` is against: the good commit, or where its branch forked."""
    ratio: float | None = None
    """Its throughput over that commit's. It is rough: the search stops as soon as it can."""
    sets: int = 0
    """The process sets behind `ratio`."""
    skipped: str | None = None
    """Why it does not run."""


@dataclass(frozen=True, kw_only=True)
class Bisection(Entry):
    """The search for the commit that made one case slower. Commits are given as full hashes."""

    good: str
    bad: str
    threshold: float
    verdict: Verdict | None = None
    """Of `bad` against `good`. The search goes on only if it is `slower`."""
    overall_ratio: Estimate | None = None
    """The throughput of `bad` over that of `good`."""
    culprit: str | None = None
    """Named only if fresh trials show it slower than its parent."""
    parent: str | None = None
    candidates: tuple[str, ...] = ()
    """The commits that may hold the slowdown, oldest first; with a culprit, that one alone."""
    ratio: Estimate | None = None
    """The culprit's throughput over its parent's; with no culprit, `overall_ratio`."""
    causes: tuple[CostGrowth, ...] = ()
    """Where the cost grew, over the same two commits as `ratio`."""
    headline: str | None = None
    """The answer in a sentence or two."""
    commits: tuple[BisectedCommit, ...] = ()
    """Oldest first."""
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True)
class Shuffle:
    """Rank correlations of the first rank's order: 0 is a full shuffle, and 1 is none."""

    changes: bool
    """The second epoch's order differs from the first's."""
    epoch_correlation: float | None
    source_correlation: float | None


@dataclass(frozen=True)
class RankShare:
    """What one rank received in the first epoch."""

    samples: int
    batches: int


@dataclass(frozen=True)
class Audit(ContentsSummary, Entry):
    """What one case delivers. `status` is `invalid` if a finding is an error."""

    samples: int | None = None
    """How many the first epoch delivered, over all ranks."""
    digest: str | None = None
    """A digest of the samples' contents, whatever their order, batching or padding."""
    complete: bool = False
    """The first epoch was walked to its end."""
    told_apart_by: Literal["id", "index", "content"] | None = None
    ranks: tuple[RankShare, ...] = ()
    shuffle: Shuffle | None = None
    findings: tuple[Finding, ...] = ()
    unchecked: tuple[str, ...] = ()
    verdict: AuditVerdict | None = None
    """None in an audit that was stored before there were verdicts."""
    headline: str | None = None
    """The verdict in a sentence, with its extent."""
    coverage: dict[str, Coverage] = field(default_factory=dict)
    """What became of the check for each code."""
    warnings: tuple[str, ...] = ()
    distinct_samples: int | None = None
    """How many samples differ in content. None if the epoch is partial, augmented or resampled."""
    ignored: tuple[str, ...] = ()
    """The codes that the user accepted. Their findings are notes."""


@dataclass(frozen=True)
class Remedy:
    """Settings that were tried, and found to help."""

    settings: Settings
    line: str
    """The settings as a line to paste."""
    ratio: Estimate
    """Its throughput over whole epochs, against the loader as given."""
    audited: bool = False
    """The audit with these settings was sound."""
    unchecked: str | None = None
    """What that audit could not check, if it was not."""


@dataclass(frozen=True)
class Cause(Finding):
    """A finding of a diagnosis, with what mending it may gain."""

    estimated_gain: float | None = None
    """The most that mending it could multiply the rate by: worked out, not measured."""
    remedy: Remedy | None = None


@dataclass(frozen=True)
class Watched:
    """How much of a loader's run a diagnosis saw."""

    seconds: float
    batches: int
    epochs: float | None
    """In whole epochs, such as 0.03. None if the loader has no length and no epoch ended."""
    late_samples: bool = False
    """A few samples from later in the epoch were timed as well."""


@dataclass(frozen=True)
class Needs:
    """What it takes to feed a step on `ranks` ranks. All of it is predicted, not measured."""

    ranks: int
    workers: int
    """For each rank. `cores`, `mb_per_s` and `memory_bytes` are for all of them."""
    cores: float
    mb_per_s: float
    memory_bytes: int | None
    limit: float | None
    """The samples a second that no number of workers lets one rank pass, even with no step."""
    accelerator_utilisation: float
    notes: tuple[str, ...] = ()
    leaked_bytes_per_s: float | None = None
    """For all ranks. With a leak, `memory_bytes` is for the end of the first epoch."""
    out_of_memory_s: float | None = None
    """How long this machine's free memory lasts at that pace."""


@dataclass(frozen=True)
class Diagnosis(Entry):
    """Where one case spends its time, and why."""

    step_time_s: float | None = None
    accelerator_utilisation: float | None = None
    samples_per_s: float | None = None
    """Its steady rate with no step."""
    opened: bool = False
    """A stock DataLoader ran in it. If not, the only stages are `waiting` and `computing`."""
    stages: dict[str, float] = field(default_factory=dict)
    """Seconds for one batch, in whichever process they are spent."""
    findings: tuple[Cause, ...] = ()
    unchecked: tuple[str, ...] = ()
    batch_s: float | None = None
    """The time between two batches with no step. `stages` add up to at least this."""
    workers: int | None = None
    watched: Watched | None = None
    timeline: tuple[Interval, ...] = ()
    profile: StackProfile | None = None
    warnings: tuple[str, ...] = ()
    needs: Needs | None = None
    requests_per_sample: float | None = None
    in_flight: float | None = None
    """With a bucket, the mean number of open requests."""
    needed_in_flight: int | None = None
    """How many it takes to keep up with the step."""

    @property
    def stage_shares(self) -> dict[str, float]:
        """Each stage's share. Pinning and transfer have none: they are timed apart, afterwards."""
        own = {name: s for name, s in self.stages.items() if name not in ("pinning", "transfer")}
        total = sum(own.values())
        return {name: seconds / total for name, seconds in own.items()} if total else {}


@dataclass(frozen=True)
class Attempt:
    """One setting in a search. Its figures come from few trials, so they are rough."""

    settings: Settings
    samples_per_s: float | None = None
    accelerator_utilisation: float | None = None
    peak_memory_bytes: int | None = None
    trials: int = 0
    rejected: str | None = None


@dataclass(frozen=True)
class Tuning(Entry):
    """The recommended `settings` for one case. Rates span `epochs` whole epochs, with start-up."""

    step_time_s: float | None = None
    epochs: int = 1
    changed: bool = False
    line: str | None = None
    ratio: Estimate | None = None
    """Its rate over the given loader's, on fresh trials; exactly 1 if nothing is changed."""
    samples_per_s: float | None = None
    baseline_samples_per_s: float | None = None
    accelerator_utilisation: float | None = None
    baseline_utilisation: float | None = None
    peak_memory_bytes: int | None = None
    """The peak memory when the prefetch queue is full."""
    tried: tuple[Attempt, ...] = ()
    warnings: tuple[str, ...] = ()
    stopped_by: StoppedBy | None = None
    stop_reason: str | None = None
    """The same as a sentence, with what to do about it."""
    in_flight: float | None = None
    """With a bucket, the mean number of open requests over a trial."""
    baseline_in_flight: float | None = None


@dataclass(frozen=True)
class Conformance:
    """One check of `selfcheck`."""

    name: str
    status: Literal["passed", "failed", "unsupported"]
    reason: str | None = None


@dataclass(frozen=True)
class Environment:
    """The conditions of a measurement. Nothing in it identifies a host or a person."""

    machine: str
    """A name made from the hardware, such as `intel-xeon-2-00ghz-2c`."""
    cpu: str
    usable_cores: int
    memory_bytes: int
    system: str
    python: str
    libraries: dict[str, str]
    accelerator: str | None = None
    offered_cores: float | None = None
    """Physical cores, or the CPU quota if that is less. `usable_cores` counts hardware threads."""


@dataclass(frozen=True)
class Commit:
    """The commit that was checked out, and whether the tree differed from it."""

    hash: str
    dirty: bool
    date: str


@dataclass(frozen=True)
class Record:
    """One stored file: what one command measured, and under which conditions."""

    schema: int
    command: str
    """A key of the table in store/kinds.py."""
    created: str
    """ISO 8601, in UTC."""
    commit: Commit | None
    environment: Environment
    entries: tuple[Entry, ...] = ()
    planned: int | None = None
    """In a league or `make releases`, how many entries it set out to measure."""

    def entries_of(self, entry_type: type[AnyEntry]) -> list[AnyEntry]:
        """Return the entries of exactly this type, so that a `Standing` is no `Comparison`."""
        return [entry for entry in self.entries if type(entry) is entry_type]
