"""The training loop that `watch_overhead` runs: plain, under `dlbench watch`, or under TraceML.

Its arguments are a folder that holds two named pipes, and the tool's name. It trains one slice for
each line of settings on the pipe `go`, and answers with its own measurements on `done`.
"""

import json
import resource
import sys
import time
from contextlib import nullcontext
from importlib import import_module
from pathlib import Path
from typing import Any

import torch
from torch.utils.data import DataLoader, Dataset, Sampler


class Rows(Dataset[torch.Tensor]):
    def __init__(self, delay_s: float) -> None:
        self._row = torch.ones(16)
        self._delay_s = delay_s

    def __getitem__(self, index: int) -> torch.Tensor:
        if self._delay_s:
            time.sleep(self._delay_s)
        return self._row


class Endless(Sampler[int]):
    def __iter__(self) -> Any:
        return iter(range(sys.maxsize))


def main() -> None:
    folder = Path(sys.argv[1])
    torch.set_num_threads(1)
    model = torch.nn.Linear(16, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.0)
    traceml = import_module("traceml_ai") if sys.argv[2] == "TraceML" else None
    if traceml:
        traceml.init(mode="auto")
    iterators = {}
    with (folder / "go").open() as go, (folder / "done").open("w", buffering=1) as done:
        for line in go:
            settings = json.loads(line)
            key = sample_s, size, workers = tuple(settings["loader"])
            if key not in iterators:
                loader = DataLoader(Rows(sample_s), size, sampler=Endless(), num_workers=workers)
                iterators[key] = iter(loader)
            batches = iterators[key]
            waited = 0.0
            began, began_cpu_s = time.perf_counter(), time.process_time()
            for _ in range(settings["steps"]):
                asked = time.perf_counter()
                batch = next(batches)
                waited += time.perf_counter() - asked
                with traceml.trace_step(model) if traceml else nullcontext():
                    if settings["model"]:
                        model(batch).sum().backward()
                        optimizer.step()
                    if settings["step_s"]:
                        time.sleep(settings["step_s"])
            seconds, cpu_s = time.perf_counter() - began, time.process_time() - began_cpu_s
            peak_bytes = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
            print(json.dumps([seconds, waited, peak_bytes, cpu_s]), file=done)


if __name__ == "__main__":
    main()
