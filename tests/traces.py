"""Writes small traces in the format of torch's profiler. Times are in microseconds."""

import json
from itertools import count

_correlations = count(1)


def kernel(start, length, device=0):
    args = {"device": device, "stream": 7, "correlation": next(_correlations)}
    return [{"ph": "X", "cat": "kernel", "name": "gemm", "ts": start, "dur": length, "args": args}]


def copy(start, length, size, kind="HtoD (Pageable -> Device)", call=None, device=0):
    """Return a copy's events. `call` is the start and length of the host's call."""
    number = next(_correlations)
    on_device = {"device": device, "stream": 7, "correlation": number}
    on_host = {"correlation": number}
    if "Host ->" in kind:  # As ROCm writes it.
        on_host["size"] = str(size)
    else:
        on_device["bytes"] = size
    called, took = call or (start - 5, 5)
    return [
        {"cat": "gpu_memcpy", "name": f"Memcpy {kind}", "ts": start, "dur": length}
        | {"ph": "X", "args": on_device},
        {"cat": "cuda_runtime", "name": "cudaMemcpyAsync", "ts": called, "dur": took}
        | {"ph": "X", "args": on_host},
    ]


def trace(*groups):
    about = {"ph": "M", "name": "process_name", "pid": 0, "args": {"name": "python"}}
    events = [about, *(event for group in groups for event in group)]
    return json.dumps({"schemaVersion": 1, "traceEvents": events}).encode()
