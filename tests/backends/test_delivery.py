"""The logic of transfers, with the meta device standing in for an accelerator."""

import pytest
import torch

from bench_lib.backends import prepare, support
from bench_lib.backends.user import configure
from bench_lib.errors import UnsupportedError


@pytest.fixture
def pretend(monkeypatch):
    def accelerator(name):
        monkeypatch.setattr(support, "accelerator_type", lambda: name)
        monkeypatch.setattr(torch.accelerator, "device_count", lambda: 2)

    return accelerator


@pytest.mark.parametrize(("cast", "bytes_each"), [("worker", 2), ("consumer", 2), ("device", 4)])
def test_the_place_of_the_cast_decides_the_bytes_moved(pretend, cast, bytes_each):
    pretend("meta")
    settings = {"shape": "10", "samples": 40, "device": "meta", "dtype": "bf16", "cast": cast}
    loader = prepare("features/torch", settings)()
    delivered = [(batch["features"].is_meta, batch["features"].dtype) for batch in loader]
    assert delivered == [(True, torch.bfloat16)] * len(loader)
    mover = loader.loader if cast == "device" else loader
    assert (mover.host_batch_bytes, mover.device.type) == (32 * 10 * bytes_each, "meta")


@pytest.mark.parametrize("transfer", ["blocking", "non_blocking"])
def test_the_transfer_reaches_the_copy(monkeypatch, pretend, transfer):
    pretend("meta")
    monkeypatch.setattr(torch.Tensor, "to", lambda _, __, non_blocking: torch.tensor(non_blocking))
    (asked,) = configure([torch.ones(2)], {"device": "meta", "transfer": transfer})
    assert asked.item() == (transfer == "non_blocking")


def test_a_device_is_refused_when_there_is_nothing_to_move(pretend):
    pretend("meta")
    with pytest.raises(UnsupportedError, match="no tensor"):
        list(configure([["some", "text"]], {"device": "meta"}))


@pytest.mark.parametrize(
    ("accelerator", "backend", "settings", "reason"),
    [
        ("cuda", "torch", {"device": "cuda:2"}, "the last is cuda:1"),
        ("mps", "torch", {"pin_memory": True}, "does not pin"),
        ("mps", "torch", {"device": "mps", "transfer": "prefetch"}, "needs streams"),
        ("cuda", "accelerate", {"device": "cuda", "transfer": "prefetch"}, "no side stream"),
        ("cuda", "accelerate", {"device": "cuda:1"}, "first visible device"),
        ("cuda", "accelerate", {"device": "cuda", "dtype": "fp16", "cast": "consumer"}, "before"),
    ],
)
def test_what_an_accelerator_cannot_do_is_refused(pretend, accelerator, backend, settings, reason):
    pretend(accelerator)
    with pytest.raises(UnsupportedError, match=reason):
        prepare(f"features/{backend}", settings)
