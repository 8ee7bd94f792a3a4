import pytest
import torch
from torch.utils.data import DataLoader, IterableDataset, TensorDataset

from bench_lib.backends import support
from bench_lib.backends.user import configure
from bench_lib.errors import UnsupportedError, UsageError

NUMBERS = TensorDataset(torch.arange(6.0))


class Counting(IterableDataset):
    def __iter__(self):
        return iter(range(5))


class Subclass(DataLoader):
    pass


def values(loader):
    return [batch[0].tolist() for batch in loader]


@pytest.mark.parametrize("source", [DataLoader(NUMBERS), Subclass(NUMBERS), [1, 2], iter([1, 2])])
def test_without_settings_the_source_is_untouched(source):
    assert configure(source, {}) is source


def test_a_dataset_is_wrapped():
    assert values(configure(NUMBERS, {})) == [[0], [1], [2], [3], [4], [5]]
    assert values(configure(NUMBERS, {"batch_size": 4, "drop_last": True})) == [[0, 1, 2, 3]]
    assert [b.tolist() for b in configure(Counting(), {"batch_size": 3})] == [[0, 1, 2], [3, 4]]


def test_a_rebuilt_loader_keeps_everything_else():
    arguments = {
        "sampler": [5, 3, 1],
        "batch_size": 2,
        "drop_last": True,
        "collate_fn": list,
        "generator": torch.Generator(),
        "worker_init_fn": print,
        "timeout": 7,
        "in_order": False,
        "prefetch_factor": 5,
        "persistent_workers": True,
    }
    loader = DataLoader(NUMBERS, num_workers=1, multiprocessing_context="spawn", **arguments)
    rebuilt = configure(loader, {"num_workers": 2})
    assert {key: getattr(rebuilt, key) for key in arguments} == arguments
    assert rebuilt.multiprocessing_context.get_start_method() == "spawn"
    assert (rebuilt.num_workers, loader.num_workers) == (2, 1)
    assert configure(loader, {"start_method": None}).multiprocessing_context is None

    alone = configure(loader, {"num_workers": 0})
    assert (alone.timeout, alone.prefetch_factor, alone.persistent_workers) == (0, None, False)
    assert [[row[0].item() for row in batch] for batch in alone] == [[5, 3]]


def test_a_seeded_shuffle_keeps_its_order():
    def shuffled():
        return DataLoader(NUMBERS, 2, shuffle=True, generator=torch.Generator().manual_seed(1))

    assert values(configure(shuffled(), {"num_workers": 1})) == values(shuffled())


@pytest.mark.parametrize("batching", [{"batch_sampler": [[4], [0, 2]]}, {"batch_size": None}])
def test_the_users_own_batching_is_kept_and_cannot_be_resized(batching):
    loader = DataLoader(NUMBERS, **batching)
    assert values(configure(loader, {"num_workers": 0})) == values(loader)
    for settings in ({"batch_size": 2}, {"drop_last": True}):
        with pytest.raises(UsageError, match=next(iter(batching))):
            configure(loader, settings)


@pytest.mark.parametrize("source", [Subclass(NUMBERS), [[torch.ones(1)]]])
def test_a_foreign_loader_takes_delivery_keys_only(source):
    assert next(iter(configure(source, {"dtype": "bf16"})))[0].dtype == torch.bfloat16
    with pytest.raises(UsageError, match=r"num_workers.*make your function take it"):
        configure(source, {"num_workers": 2})
    with pytest.raises(UnsupportedError, match="use cast=consumer"):
        configure(source, {"dtype": "bf16", "cast": "worker"})


@pytest.mark.parametrize(("cast", "inside"), [("worker", torch.half), ("consumer", torch.float)])
def test_the_cast_happens_where_it_was_asked(cast, inside):
    loader = configure(DataLoader(NUMBERS), {"dtype": "fp16", "cast": cast})
    assert (len(loader), next(iter(loader))[0].dtype) == (6, torch.half)
    assert next(iter(loader.loader))[0].dtype == inside


def test_a_cast_of_nothing_is_refused():
    with pytest.raises(UnsupportedError, match="no floating tensor"):
        list(configure(Counting(), {"dtype": "bf16"}))


def test_worker_settings_need_workers():
    with pytest.raises(UnsupportedError, match="prefetch_factor"):
        configure(DataLoader(NUMBERS, num_workers=1), {"num_workers": 0, "prefetch_factor": 4})


def test_pinning_without_an_accelerator_says_what_to_do(monkeypatch):
    monkeypatch.setattr(support, "accelerator_type", lambda: None)
    loader = DataLoader(NUMBERS, pin_memory=True)
    with pytest.raises(UnsupportedError, match="--set pin_memory=false"):
        configure(loader, {})
    assert not configure(loader, {"pin_memory": False}).pin_memory


def test_something_that_is_no_loader_is_named():
    with pytest.raises(UsageError, match="not NoneType"):
        configure(None, {})
