"""Whether a larger token file costs more to start on, and what the disk costs.

python -m benchmarks.studies.real_files
"""

import tempfile
from pathlib import Path

import numpy as np

import bench_lib
from bench_lib.core.units import duration, rate, size
from bench_lib.system.cache import cache_folder

SIZES = (20_000_000, 200_000_000, 2_000_000_000)
_CHUNK = 20_000_000


def scale() -> None:
    """Print the time to the first batch and the peak memory for token files of each size."""
    print("| tokens | back end | first batch | peak memory |")
    chunk = np.random.default_rng(0).integers(50_257, size=_CHUNK, dtype=np.uint16)
    cache_folder().mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=cache_folder()) as folder:
        for tokens in SIZES:
            with (path := Path(folder, "tokens.bin")).open("wb") as file:
                for _ in range(tokens // _CHUNK):
                    chunk.tofile(file)
            for backend in ("torch", "batched"):
                result = bench_lib.measure(
                    f"token-file/{backend}", {"path": str(path)}, budget=1.5, trials=5
                )
                assert result.first_batch_s and result.peak_memory_bytes, result.reason
                costs = duration(result.first_batch_s.value), size(result.peak_memory_bytes)
                print(f"| {rate(tokens)} | `{backend}` | {' | '.join(costs)} |")


def page_cache() -> None:
    """Print the rates with a warm and with a cold page cache."""
    print("| case | samples/s | whole epoch | from disk a sample |")
    for target in ("token-file/torch", "images/torch"):
        for state in ("warm", "cold"):
            result = bench_lib.measure(target, {"page_cache": state})
            assert result.samples_per_s and result.epoch_samples_per_s, result.reason
            rates = rate(result.samples_per_s.value), rate(result.epoch_samples_per_s.value)
            read = size(result.disk_bytes_per_sample or 0)
            print(f"| `{result.label}` | {' | '.join(rates)} | {read} |")


if __name__ == "__main__":
    scale()
    page_cache()
