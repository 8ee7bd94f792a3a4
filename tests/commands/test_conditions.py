import pytest

from bench_lib.agent.timing.readings import Slice
from bench_lib.commands.common.conditions import HEAP_LUCK, heap_luck
from bench_lib.system.usage import Usage


def trial(samples, page_faults):
    return Slice(samples, 1.0, delivered=samples), Usage(1.0, 1.0, 0, 0, page_faults)


@pytest.mark.parametrize(
    ("others", "warned"),
    [
        pytest.param([trial(1700, 900), trial(150, 300_000)], True, id="slow and faulting"),
        pytest.param([trial(150, 80)], False, id="slow for another reason"),
        pytest.param([trial(150, 5000)], False, id="too few faults to cost that much"),
        pytest.param([trial(1500, 300_000)], False, id="faults that cost little"),
    ],
)
def test_the_heap_is_blamed_only_where_page_faults_go_with_the_slowness(others, warned):
    assert heap_luck([*others, trial(1800, 1000)]) == [HEAP_LUCK] * warned


def test_a_loader_that_always_faults_has_no_luck_to_blame():
    assert heap_luck([trial(300, 600_000), trial(150, 300_000)]) == []


def test_the_remedy_is_not_advised_again_once_it_is_taken(monkeypatch):
    monkeypatch.setenv("MALLOC_TRIM_THRESHOLD_", "1000000000")
    assert heap_luck([trial(1800, 1000), trial(150, 300_000)]) == []
