"""The pages, in the order of the menu. A new one is a file here and a line in this list."""

from . import (
    audits,
    comparisons,
    delivery,
    diagnoses,
    history,
    league,
    memory,
    overview,
    ranks,
    results,
    scaling,
    waits,
)

SECTIONS = (
    overview.SECTION,
    scaling.SECTION,
    ranks.SECTION,
    delivery.SECTION,
    waits.SECTION,
    memory.SECTION,
    history.SECTION,
    comparisons.SECTION,
    league.SECTION,
    audits.SECTION,
    diagnoses.SECTION,
    results.SECTION,
)
