"""BiLLM's calibration set for C4: each window from a random document that is long enough."""

import random
from collections.abc import Sequence

import numpy as np

from ..errors import UsageError
from .base import Options, Plan
from .windows import VOCAB_SIZE, Tokens, windows_plan

MEDIAN_TOKENS = 300


def plan(options: Options) -> Plan:
    generator = np.random.default_rng(0)
    # Most documents are short, so most draws are rejected: about 3% exceed 2048 tokens.
    lengths = np.ceil(MEDIAN_TOKENS * generator.lognormal(size=options["documents"])).astype(int)
    tokens = generator.integers(VOCAB_SIZE, size=lengths.sum())
    return documents_plan(np.split(tokens, lengths.cumsum()[:-1]), options)


def documents_plan(documents: Sequence[Tokens], options: Options) -> Plan:
    seq_len = options["seq_len"]
    longest = max(map(len, documents))
    if longest <= seq_len:
        raise UsageError(
            f"the longest document has {longest} tokens and needs over seq_len ({seq_len})"
        )

    def long_document(generator: random.Random) -> Tokens:
        while True:
            document = documents[generator.randint(0, len(documents) - 1)]
            if len(document) > seq_len:
                return document

    return windows_plan("documents", documents, long_document, options)
