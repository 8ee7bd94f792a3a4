"""The arguments, flags and exit codes that the commands share.

A command takes a dataclass's flags as one parameter, such as
`options: Annotated[Options, TIME_LIMITS | COUNTING]`. Each group below maps fields of that
dataclass to flags; the types and defaults are the fields' own.
"""

import dataclasses
import inspect
from collections.abc import Callable
from functools import wraps
from typing import Annotated, Any, get_args

from typer import Argument, Option

from ..core.scripts import script_label
from ..errors import UsageError
from ..introspect.which import parse_which

FOUND_FAULT = 1
WRONG_USAGE = 2
LOADER_FAILED = 3
INTERRUPTED = 130

Target = Annotated[
    str | None, Argument(help="WORKLOAD/BACKEND, file.py:function or package.module:function.")
]
Targets = Annotated[
    list[str] | None,
    Argument(
        metavar="TARGET...",
        help="WORKLOAD/BACKEND (globs work), file.py:function or package.module:function.",
    ),
]
Scripts = Annotated[
    list[str] | None,
    Option(
        "--script",
        metavar="'FILE ARGS'",
        help="Take over this training script's loader. Its start runs, with its writes set aside.",
    ),
]
Loader = Annotated[
    str | None,
    Option(
        "--loader",
        metavar="WHICH",
        help="The script's loader: its number, the FILE:LINE that builds it, or a function's name.",
    ),
]
Sweeps = Annotated[
    list[str] | None,
    Option(
        "--set",
        metavar="KEY=V1,V2",
        help="Sweep a setting; may be repeated. A comma inside a value is written \\,",
    ),
]
Settings = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="A setting; may be repeated.")
]
Ranks = Annotated[
    int | None, Option(min=1, metavar="N", help="Run on N processes, under torch.distributed.")
]

# Fields of `Options`.
TIMEOUT = {"timeout": Option(metavar="SECONDS", help="The longest wait for one batch.")}
TIME_LIMITS = {
    "budget": Option(metavar="SECONDS", help="Wall time for each case or comparison."),
    **TIMEOUT,
}
COUNTING = {
    "sample_field": Option(
        metavar="NAME[:AXIS]", help="Count samples along this field, such as labels or 0:1."
    ),
    "samples_per_batch": Option(metavar="N", help="Count every batch as this many samples."),
}
WRITES = {
    "allow_writes": Option(
        "--allow-writes",
        help="Let a script, or the code of a gate or bisection, change your files.",
    )
}
BUCKET = {
    "s3": Option("--s3", metavar="FOLDER", help="Serve this folder as the S3 bucket of its name.")
}
MEASURING = TIME_LIMITS | COUNTING
"""What every command that takes the user's own loader accepts."""
TRAINING_STEP = {
    "step_time": Option(
        metavar="SECONDS", help="Simulate a training step, and report how busy it is kept."
    )
}
AUDIT_FIRST = {
    "audit": Option("--audit", help="Audit each loader first, and give a wrong one no figure.")
}
IDENTITY = {
    "id_field": Option(metavar="NAME", help="The field that names each sample, such as id or 1.")
}
TOKENIZER = {
    "tokenizer": Option(
        metavar="NAME", help="A Hugging Face name or a folder, if the loader holds no tokenizer."
    )
}
EXPECTED = {
    "expect_samples": Option(metavar="N", help="The samples that an epoch has, over all ranks."),
    "mixture": Option(
        metavar="FIELD=a:0.7,b:0.3", help="The shares that the values of a field should have."
    ),
}
IGNORE = {"ignore": Option("--ignore", metavar="CODE", help="Accept a finding; may be repeated.")}
DATA_CHANGE = {
    "allow_data_change": Option(
        "--allow-data-change", help="Pass though the two sides deliver different values."
    )
}
VERDICT = {
    "threshold": Option(metavar="SHARE", help="The smallest change in throughput that matters.")
}

# Fields of `Output`.
JSON = {"as_json": Option("--json", help="Print one JSON document, and no table.")}
SAVING = {
    **JSON,
    "results": Option(metavar="DIR", help="Where results are saved."),
    "no_save": Option("--no-save", help="Save nothing."),
}
SAVING_IF_ASKED = SAVING | {
    "results": Option(metavar="DIR", help="Save here. Without it, nothing is written to your tree.")
}
MARKDOWN = {"markdown": Option(metavar="FILE", help="Also write a Markdown summary to this file.")}


def all_targets(
    targets: list[str] | None, scripts: list[str] | None, loader: str | None
) -> list[str]:
    """Return the targets, followed by those that `--script` and `--loader` stand for."""
    if loader is not None:
        if not scripts:
            raise UsageError("--loader picks one of a script's loaders, so it needs --script")
        parse_which(loader)
    return [*(targets or []), *(script_label(script, loader) for script in scripts or [])]


def only_target(target: str | None, scripts: list[str] | None, loader: str | None) -> str:
    targets = all_targets([] if target is None else [target], scripts, loader)
    if len(targets) != 1:
        raise UsageError("name one target, such as my_data.py:make_loader, or one --script")
    return targets[0]


def with_flag_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Return `command` as typer needs it, with a parameter for each flag of its groups."""
    parameters = []
    grouped: dict[str, tuple[type, dict[str, Any]]] = {}
    for parameter in inspect.signature(command).parameters.values():
        match get_args(parameter.annotation):
            case (type() as holder, dict() as group):
                grouped[parameter.name] = holder, group
                parameters += [_parameter(holder, *flag) for flag in group.items()]
            case _:
                parameters.append(parameter)

    @wraps(command)
    def call(**values: Any) -> None:
        for name, (holder, group) in grouped.items():
            values[name] = holder(**{field: values.pop(field) for field in group})
        command(**values)

    call.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    call.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return call


def _parameter(holder: type, name: str, flag: Any) -> inspect.Parameter:
    field = {field.name: field for field in dataclasses.fields(holder)}[name]
    return inspect.Parameter(
        name,
        inspect.Parameter.KEYWORD_ONLY,
        default=field.default,
        annotation=Annotated[field.type, flag],
    )
