"""BiLLM's calibration set for WikiText and PTB: random windows of one long corpus."""

from collections.abc import Callable

import numpy as np

from ..errors import UsageError
from .base import Options, Plan
from .calibration_text import CalibrationText
from .windows import VOCAB_SIZE, Choose, Tokens, evaluation_plan, windows_plan


def plan(options: Options) -> Plan:
    evaluating = options["split"] == "evaluation"
    text = CalibrationText.of(options, "test" if evaluating else "train", "corpus_tokens")
    if text is None:
        generator = np.random.default_rng(int(evaluating))
        corpus = generator.integers(VOCAB_SIZE, size=(options["corpus_tokens"],))
        return (
            evaluation_plan(lambda: corpus, options) if evaluating else corpus_plan(corpus, options)
        )
    separator = "\n\n" if evaluating and "ptb" not in text.name.lower() else " "

    def tokenized() -> Tokens:
        return text.encode(separator.join(text.table.texts(as_corpus=True)))

    if evaluating:
        return evaluation_plan(tokenized, options, text.storage)
    return windows_plan(text.key, _chooser(tokenized, options), options, text.storage)


def corpus_plan(corpus: Tokens, options: Options) -> Plan:
    chooser = _chooser(lambda: corpus, options)
    chooser()
    return windows_plan(lambda: ([corpus], "corpus"), chooser, options)


def _chooser(read: Callable[[], Tokens], options: Options) -> Callable[[], Choose]:
    def chooser() -> Choose:
        corpus = read()
        if len(corpus) <= options["seq_len"]:
            raise UsageError(
                f"the corpus has {len(corpus)} tokens and needs over seq_len ({options['seq_len']})"
            )
        return lambda _: corpus

    return chooser
