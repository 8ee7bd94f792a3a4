"""Parts to import into a training loop. docs/loading.md shows them at work."""

from .casting import cast_floats
from .handover import CompactCollate
from .image_batches import ImageBatches
from .loader import BatchLoader
from .mock_gpt import MockGPTBatches
from .order import BatchOrder
from .padding import CausalBatches, PairBatches
from .prefetcher import DevicePrefetcher
from .ragged import RaggedRows
from .sources import ArrayBatches, BatchSource, precollated
from .token_windows import TokenWindows

__all__ = [
    "ArrayBatches",
    "BatchLoader",
    "BatchOrder",
    "BatchSource",
    "CausalBatches",
    "CompactCollate",
    "DevicePrefetcher",
    "ImageBatches",
    "MockGPTBatches",
    "PairBatches",
    "RaggedRows",
    "TokenWindows",
    "cast_floats",
    "precollated",
]
