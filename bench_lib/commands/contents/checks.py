"""The table of the checks of contents. A new check is a function, a row here, and a test."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from ...core.contents import Role
from ...core.model import Finding
from . import language, packing
from .blending import blended_classes
from .contents import Contents
from .inputs import INPUTS, blank_inputs
from .labels import constant_labels, mixture_drift
from .lost_tokens import lost_tokens
from .outcomes import Outcome
from .scales import mixed_scales
from .targets import misaligned_targets

_TOKENS: tuple[Role, ...] = ()
"""A check that takes no roles is given each field of token ids, with the fields beside it."""

_CHECKS: dict[str, tuple[Callable[[Contents, Any], Outcome], tuple[Role, ...]]] = {
    "end-token-masked": (language.end_token_masked, _TOKENS),
    "doubled-special-token": (language.doubled_special_token, _TOKENS),
    "shifted-labels": (language.shifted_labels, _TOKENS),
    "empty-labels": (language.empty_labels, _TOKENS),
    "padding-in-loss": (language.padding_in_loss, _TOKENS),
    "out-of-vocabulary": (language.out_of_vocabulary, _TOKENS),
    "packing-boundaries": (packing.packing_boundaries, _TOKENS),
    "lost-tokens": (lost_tokens, _TOKENS),
    "mixed-scales": (mixed_scales, ("image", "waveform", "features", "boxes", "class-mask")),
    "blended-classes": (blended_classes, ("class-mask",)),
    "misaligned-targets": (misaligned_targets, ("boxes", "class-mask", "instance-masks")),
    "constant-labels": (constant_labels, ("class", "target", "class-mask", "labels")),
    "blank-inputs": (blank_inputs, INPUTS),
    "mixture-drift": (mixture_drift, ("source",)),
}


def outcomes_of(contents: Contents) -> Iterator[tuple[str, Outcome]]:
    """Yield each check's code and outcome, for every field that it takes."""
    for code, (check, roles) in _CHECKS.items():
        subjects: Sequence[Any] = contents.having(*roles) if roles else contents.sequences
        for subject in subjects:
            outcome = check(contents, subject)
            if isinstance(outcome, Finding):
                message = outcome.message[0].upper() + outcome.message[1:]
                outcome = replace(outcome, message=message)
            yield code, outcome
