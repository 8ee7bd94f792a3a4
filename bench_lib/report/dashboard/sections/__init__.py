"""The pages, in the order of the menu. A new one is a file here and a line in this list."""

from . import comparisons, delivery, history, memory, overview, results, scaling, waits

SECTIONS = (
    overview.SECTION,
    scaling.SECTION,
    delivery.SECTION,
    waits.SECTION,
    memory.SECTION,
    history.SECTION,
    comparisons.SECTION,
    results.SECTION,
)
