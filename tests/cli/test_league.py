import json

import pytest

from bench_lib import backends
from bench_lib.cli import app
from bench_lib.commands import league
from bench_lib.errors import UnsupportedError, UsageError
from bench_lib.report.dashboard.collect import collect
from bench_lib.report.dashboard.site import build


@pytest.mark.slow
def test_a_league_is_saved_resumed_and_shown(shared_servers, monkeypatch, tmp_path, capsys):
    monkeypatch.setattr(league, "LIBRARIES", {"DataLoader": ("torch", {})})
    monkeypatch.setattr(league, "BUDGET_S", 1)
    command = ["league", "token-file", "--set", "seq_len=100000", "--results", str(tmp_path)]
    app(command, standalone_mode=False)
    assert "whole batch" in capsys.readouterr().out
    [saved] = tmp_path.glob("league/*.json")
    document = json.loads(saved.read_text())
    first, second = document["standings"]
    assert (first["fetch"], second["fetch"], second["audited"]) == ("sample", "batch", True)
    assert first["tried"][first["chosen"]] == max(first["tried"].values())
    assert len(first["tried"]) > 1
    assert min(first[key] for key in ("first_batch_s", "ceiling_samples_per_s")) > 0

    saved.write_text(json.dumps(document | {"standings": [first]}))
    app(command, standalone_mode=False)
    assert list(tmp_path.glob("league/*")) == [saved]
    kept, redone = json.loads(saved.read_text())["standings"]
    assert (kept, redone["fetch"]) == (first, "batch")

    build(collect(tmp_path), tmp_path / "site")
    assert "of a plain copy" in (tmp_path / "site" / "league.html").read_text()


def test_a_missing_library_is_unsupported_with_its_install_command(monkeypatch):
    monkeypatch.setattr(backends.metadata, "distributions", lambda name: [])
    with pytest.raises(UnsupportedError, match=r"pip install grain$"):
        backends.prepare("images/grain", {})


@pytest.mark.parametrize(
    ("workloads", "settings", "message"),
    [
        (["image"], {}, "did you mean 'images'"),
        ([], {"path": "a.bin"}, "name the one workload"),
        (["images"], {"num_workers": 2}, "chooses num_workers itself"),
        (["images"], {"sized": 2}, "did you mean 'size'"),
    ],
)
def test_mistakes_are_named(workloads, settings, message):
    with pytest.raises(UsageError, match=message):
        league.entrants(workloads, settings)
