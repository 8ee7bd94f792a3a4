"""Parts to import into a training loop. They take batches of any nesting."""

from .casting import cast_floats
from .prefetcher import DevicePrefetcher

__all__ = ["DevicePrefetcher", "cast_floats"]
