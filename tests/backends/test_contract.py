"""What every workload keeps to under every back end."""

import pickle
import random
from importlib import import_module

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

from bench_lib.backends import prepare, support
from bench_lib.core.catalogue import all_settings, built_in_case
from bench_lib.errors import UnsupportedError, UsageError
from bench_lib.introspect.tensors import tensors_in
from tests.helpers import OWN_TARGETS, OWN_WORKLOADS


def global_random_state():
    return pickle.dumps((random.getstate(), np.random.get_state(), torch.get_rng_state().numpy()))


def innermost(loader):
    return innermost(loader.loader) if hasattr(loader, "loader") else loader


@pytest.mark.parametrize("target", [t for t in OWN_TARGETS if t != "iterable/batched"])
def test_epochs_are_whole_and_leave_the_global_generators_alone(small, target):
    before = global_random_state()
    loader = prepare(target, small(target))()
    epochs = [[{len(t) for t in tensors_in(batch)} for batch in loader] for _ in range(2)]
    assert global_random_state() == before

    assert isinstance(innermost(loader), DataLoader)
    if target == "iterable-tiny/batched":
        sizes = [3] * len(loader)
    elif target.startswith("iterable"):
        sizes = [3] * 6 + [2] if target.startswith("iterable/") else [3] * 3
        with pytest.raises(TypeError):
            len(loader)
    else:
        sizes = [3, 3, 1]
        assert len(loader) == 3
    assert epochs == [[{size} for size in sizes]] * 2


@pytest.mark.parametrize("workload", OWN_WORKLOADS)
def test_accelerate_delivers_what_torch_does(small, workload):
    stock, prepared = (
        [tensors_in(batch) for batch in prepare(target, small(target))()]
        for target in (f"{workload}/torch", f"{workload}/accelerate")
    )
    torch.testing.assert_close(prepared, stock, rtol=0, atol=0)


@pytest.mark.parametrize("workload", OWN_WORKLOADS)
def test_dataset_and_collate_survive_pickling(small, workload):
    target = f"{workload}/torch"
    module = import_module(f"bench_lib.workloads.{workload.replace('-', '_')}")
    plan = module.plan(all_settings(built_in_case(target, small(target))))
    original = plan.dataset(), plan.collate
    copied, expected = (
        tensors_in(next(iter(DataLoader(dataset, batch_size=3, collate_fn=collate))))
        for dataset, collate in (pickle.loads(pickle.dumps(original)), original)
    )
    torch.testing.assert_close(copied, expected, rtol=0, atol=0)


@pytest.mark.slow
def test_a_spawned_worker_casts_its_batches():
    settings = {"samples": 4, "dtype": "bf16", "num_workers": 1, "start_method": "spawn"}
    loader = prepare("mock-gpt/torch", settings)()
    assert loader.multiprocessing_context.get_start_method() == "spawn"
    assert [batch["loss_mask"].dtype for batch in loader] == [torch.bfloat16]


@pytest.mark.parametrize("backend", ["torch", "accelerate"])
def test_loader_settings_reach_the_loader(backend):
    settings = {"num_workers": 2, "prefetch_factor": 5, "persistent_workers": True}
    loader = innermost(
        prepare(f"mock-gpt/{backend}", settings | {"samples": 7, "drop_last": True})()
    )
    assert {key: getattr(loader, key) for key in settings} == settings
    assert len(loader) == 1


@pytest.mark.parametrize("backend", ["torch", "accelerate"])
@pytest.mark.parametrize("cast", ["worker", "consumer"])
def test_only_floating_fields_are_cast(backend, cast):
    (plain,) = prepare("mock-gpt/torch", {"samples": 4})()
    (batch,) = prepare(f"mock-gpt/{backend}", {"samples": 4, "dtype": "fp16", "cast": cast})()
    torch.testing.assert_close(batch, plain | {"loss_mask": plain["loss_mask"].half()})


@pytest.mark.parametrize(
    ("target", "settings", "reason"),
    [
        ("features/torch", {"pin_memory": True}, "pin_memory needs an accelerator"),
        ("features/accelerate", {"pin_memory": True}, "pin_memory needs an accelerator"),
        ("features/torch", {"device": "cuda"}, "needs a cuda accelerator"),
        ("features/torch", {"transfer": "prefetch"}, "needs an accelerator as the device"),
        ("features/torch", {"dtype": "bf16", "cast": "device"}, "cast=device needs"),
        ("features/torch", {"cast": "consumer"}, "nothing is cast"),
        ("features/torch", {"prefetch_factor": 2}, "prefetch_factor has no effect"),
        ("features/torch", {"persistent_workers": True}, "persistent_workers has no effect"),
        ("features/torch", {"start_method": "spawn"}, "start_method has no effect"),
        ("iterable/torch", {"dtype": "bf16"}, "no floating field"),
        ("iterable/torch", {"shuffle": False, "shuffle_buffer": 4}, "with shuffle=false"),
        ("collate-pairs/torch", {"dtype": "fp16"}, "no floating field"),
        ("collate-causal/torch", {"dtype": "bf16", "cast": "consumer"}, "nothing is cast"),
        ("collate-causal/torch", {"collate_only": True, "num_workers": 1}, "runs no loader"),
        ("collate-causal/accelerate", {"collate_only": True}, "runs no loader"),
        ("mock-gpt/torch", {"handover": "compact"}, "handover has no effect"),
        ("mock-gpt/batched", {"sampler": "megatron"}, "takes no sampler"),
        ("iterable/batched", {"tasks": 2}, "this loader indexes rows"),
        ("features/torch", {"fetch": "batch"}, "cannot be fetched by the batch"),
        ("mock-gpt/torch", {"rampup": "4:4:8"}, "without sampler=megatron"),
        (
            "mock-gpt/torch",
            {"sampler": "megatron", "split": "test", "consumed_samples": 4},
            "resumes",
        ),
        ("regression/accelerate", {"mixed_precision": "bf16"}, "needs a training step"),
        ("regression/accelerate", {"mixed_precision": "fp16", "train": True}, "would run fp32"),
    ],
)
def test_a_setting_without_effect_is_refused(monkeypatch, target, settings, reason):
    monkeypatch.setattr(support, "accelerator_type", lambda: None)
    with pytest.raises(UnsupportedError, match=reason):
        prepare(target, settings)


def test_a_misspelt_device_is_a_usage_error():
    with pytest.raises(UsageError, match="not 'gpu'"):
        prepare("features/torch", {"device": "gpu"})
