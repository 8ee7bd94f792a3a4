import pytest
from my_project.data import make_loader


@pytest.mark.parametrize("workers", [0, 2])
def test_loader(benchmark_loader, workers):
    result = benchmark_loader(make_loader, {"num_workers": workers})
    assert result.workers == workers
