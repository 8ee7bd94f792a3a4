"""BiLLM's calibration set for WikiText and PTB: random windows of one long corpus."""

import numpy as np

from ..errors import UsageError
from .base import Options, Plan
from .windows import VOCAB_SIZE, Tokens, windows_plan


def plan(options: Options) -> Plan:
    length: int = options["corpus_tokens"]
    return corpus_plan(np.random.default_rng(0).integers(VOCAB_SIZE, size=length), options)


def corpus_plan(corpus: Tokens, options: Options) -> Plan:
    if len(corpus) <= options["seq_len"]:
        raise UsageError(
            f"the corpus has {len(corpus)} tokens and needs over seq_len ({options['seq_len']})"
        )
    return windows_plan("corpus", [corpus], lambda _: corpus, options)
