"""Cerebras's tiny stream: an epoch so short that starting it is all the cost."""

from . import iterable
from .base import Options, Plan


def plan(options: Options) -> Plan:
    return iterable.plan(options, rows=9, vocab_size=9)
