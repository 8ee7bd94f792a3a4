"""The arguments, flags and exit codes that the commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

FOUND_FAULT, WRONG_USAGE, LOADER_FAILED, INTERRUPTED = 1, 2, 3, 130

Target = Annotated[
    str, Argument(help="WORKLOAD/BACKEND, file.py:function or package.module:function.")
]
Targets = Annotated[
    list[str] | None,
    Argument(
        metavar="TARGET...",
        help="WORKLOAD/BACKEND (globs work), file.py:function or package.module:function.",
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
StepTime = Annotated[
    float | None,
    Option(metavar="SECONDS", help="Simulate a training step, and report how busy it is kept."),
]
AuditFirst = Annotated[
    bool, Option("--audit", help="Audit each loader first, and give a wrong one no figure.")
]
Json = Annotated[bool, Option("--json", help="Print one JSON document, and no table.")]
Results = Annotated[Path, Option(metavar="DIR", help="Where results are saved.")]
NoSave = Annotated[bool, Option("--no-save", help="Save nothing.")]
Budget = Annotated[
    float | None, Option(metavar="SECONDS", help="Measuring time for each case or comparison.")
]
Timeout = Annotated[float, Option(metavar="SECONDS", help="The longest wait for one batch.")]
SampleField = Annotated[
    str | None,
    Option(metavar="NAME[:AXIS]", help="Count samples along this field, such as labels or 0:1."),
]
SamplesPerBatch = Annotated[
    int | None, Option(metavar="N", help="Count every batch as this many samples.")
]
Threshold = Annotated[
    float, Option(metavar="SHARE", help="The smallest change in throughput that matters.")
]
Markdown = Annotated[
    Path | None, Option(metavar="FILE", help="Also write a Markdown summary to this file.")
]
