import pytest

from bench_lib.errors import UsageError


@pytest.mark.parametrize(("shape", "sizes"), [("3x224x224", (3, 224, 224)), (7, (7,))])
def test_samples_are_distinct_and_of_the_given_shape(load, shape, sizes):
    (batch,) = load("features", shape=shape, samples=5)
    assert batch["features"].shape == (5, *sizes)
    assert len({sample.numpy().tobytes() for sample in batch["features"]}) == 5


@pytest.mark.parametrize("shape", ["3x", "0x4", "3 by 4", -1])
def test_a_bad_shape_is_explained(load, shape):
    with pytest.raises(UsageError, match="such as 3x224x224"):
        load("features", shape=shape)
