"""The `batched` back end with numba's kernel. Importing and loading that count as start-up."""

from functools import partial

from . import batched_backend

prepare = partial(batched_backend.prepare, compiled=True)
