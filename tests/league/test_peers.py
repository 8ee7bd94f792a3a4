"""What every other library keeps to, on the league's four workloads."""

import ipaddress
import threading
from collections import Counter
from functools import cache, partial

import numpy as np
import psutil
import pytest
from PIL import Image

import bench_lib
from bench_lib.backends import prepare
from bench_lib.commands import league
from bench_lib.commands.audit.precheck import precheck
from bench_lib.commands.audit.walking import EpochLimit, walking
from bench_lib.commands.engine.budget import Budget, silent
from bench_lib.commands.league import LIBRARIES
from bench_lib.core.catalogue import LEAGUE_WORKLOADS, WORKLOADS, built_in_case
from bench_lib.core.options import Options
from bench_lib.errors import UnsupportedError
from bench_lib.report.league_text import harm_text
from bench_lib.runner.subjects import in_fresh_processes
from bench_lib.system.shared_memory import FOLDER as SHARED_MEMORY

pytestmark = pytest.mark.league
PEERS = [name for name in LIBRARIES if name != "DataLoader"]


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder, generator = tmp_path_factory.mktemp("data"), np.random.default_rng(0)
    generator.integers(50_000, size=2000, dtype=np.uint16).tofile(folder / "tokens.bin")
    for index in range(45):
        (kind := folder / "images" / "ab"[index % 2]).mkdir(parents=True, exist_ok=True)
        pixels = generator.integers(256, size=(20, 30, 3), dtype=np.uint8)
        Image.fromarray(pixels).save(kind / f"{index}.{'png' if index % 3 else 'jpg'}")
    small = {
        "mock-gpt": {"samples": 45, "seq_len": 16, "mask": True},
        "iterable": {"batch_size": 512},
        "token-file": {"path": str(folder / "tokens.bin"), "seq_len": 32},
        "images": {"path": str(folder / "images"), "size": 8, "batch_size": 4},
    }

    def build(workload, library, **settings):
        backend, own = LIBRARIES[library]
        return prepare(f"{workload}/{backend}", small[workload] | own | settings)

    yield cache(build)
    import ray

    # The readers of an epoch that was left early end soon, but exit the process if Ray goes first.
    for thread in threading.enumerate():
        if thread.name == "iter_threaded":
            thread.join(10)
    ray.shutdown()


def samples(loader):
    """Each with the names, types and shapes of its fields."""
    return Counter(
        frozenset(
            (name, field.dtype, field.shape[1:], field[row].numpy().tobytes())
            for name, field in batch.items()
        )
        for batch in loader
        for row in range(len(next(iter(batch.values()))))
    )


def assert_sound(build, stock, ignore=()):
    assert samples(build()) == samples(stock())
    audit = bench_lib.audit(build, ignore=ignore)
    assert (audit.status, audit.reason, audit.complete) == ("ok", None, True)
    assert [finding for finding in audit.findings if finding.severity != "note"] == []


@pytest.mark.parametrize("fetch", ["sample", "batch"])
@pytest.mark.parametrize("workload", LEAGUE_WORKLOADS)
@pytest.mark.parametrize("library", LIBRARIES)
def test_it_delivers_the_stock_samples_and_passes_the_audit(built, library, workload, fetch):
    accepted = WORKLOADS[workload].inherited_faults
    assert_sound(built(workload, library, fetch=fetch), built(workload, "DataLoader"), accepted)


@pytest.mark.parametrize(
    ("library", "key"),
    [(name, "threads") for name in ("torchdata.nodes", "SPDL", "Grain", "Zephon")]
    + [(name, "num_workers") for name in PEERS if name not in ("SPDL", "Zephon")],
)
def test_so_it_does_in_parallel(built, library, key):
    assert_sound(built("images", library, **{key: 2}), built("images", "DataLoader"))


@pytest.mark.parametrize("library", PEERS)
def test_it_drops_the_tail_when_asked(built, library):
    loader = built("token-file", library, drop_last=True)()
    assert [len(batch["tokens"]) for batch in loader] == [4] * 15


@pytest.mark.parametrize("library", [name for name in PEERS if name != "Energon"])
def test_a_damaged_image_is_not_skipped(tmp_path, library):
    """Energon logs an error and goes on, unless it is told otherwise."""
    (tmp_path / "a.jpg").write_bytes(b"half")
    backend, own = LIBRARIES[library]
    with pytest.raises(bench_lib.UsageError, match=r"a\.jpg: its first bytes"):
        bench_lib.audit(prepare(f"images/{backend}", own | {"path": str(tmp_path)}))


@pytest.mark.parametrize(
    ("library", "settings", "reason"),
    [
        ("SPDL", {"num_workers": 2}, "num_workers has no effect on this back end"),
        ("Grain", {"ranks": 2}, "ranks has no effect"),
        ("StatefulDataLoader", {"threads": 2}, "use api=nodes"),
        ("datasets", {"latency": 0.1}, "reads its own files"),
    ],
)
def test_a_setting_without_effect_is_refused(built, library, settings, reason):
    with pytest.raises(UnsupportedError, match=reason):
        built("token-file", library, **settings)


def test_ray_stays_on_loopback_and_starts_no_reporter(built):
    assert samples(built("mock-gpt", "Ray Data")())
    tree = [psutil.Process(), *psutil.Process().children(recursive=True)]
    living = [process for process in tree if process.status() != psutil.STATUS_ZOMBIE]
    commands = [" ".join(process.cmdline()) for process in living]
    assert any("raylet" in command for command in commands)
    assert not any("dashboard.py" in command or "UsageStats" in command for command in commands)
    ray = [p for p, command in zip(living, commands, strict=True) if "ray" in command]
    ends = [end for p in ray for c in p.net_connections() for end in (c.laddr, c.raddr) if end]
    hosts = {ipaddress.ip_address(end.ip.removeprefix("::ffff:")) for end in ends}
    assert {host.is_loopback for host in hosts} == {True}


@pytest.mark.parametrize("library", PEERS)
def test_it_delivers_the_same_from_a_bucket(launcher, small, library):
    backend, own = LIBRARIES[library]
    workers = {} if library in ("SPDL", "Zephon", "Ray Data", "Lance") else {"num_workers": 2}
    settings = small("images/torch") | own | workers | {"storage": "s3", "fetch": "batch"}
    subject = in_fresh_processes(built_in_case(f"images/{backend}", settings), Options(), launcher)
    assert precheck(subject).audited


def test_litdata_leaves_no_shared_memory_when_its_trial_is_killed(launcher, small):
    settings = small("images/torch") | {"num_workers": 2, "batch_size": 2, "size": 224}
    subject = in_fresh_processes(built_in_case("images/litdata", settings), Options(), launcher)
    before = set(SHARED_MEMORY.glob("ldshm_*"))
    with walking(subject, Budget(60)) as walker:
        walker.first_epoch(EpochLimit(batches=2))
        held = set(SHARED_MEMORY.glob("ldshm_*")) - before
    assert held
    assert not any(segment.exists() for segment in held)


def test_a_league_with_faults_says_what_each_library_loses(launcher, monkeypatch):
    monkeypatch.setattr(league, "LIBRARIES", {"WebDataset": LIBRARIES["WebDataset"]})
    [entrant] = league.entrants(["token-file"], {"storage": "s3", "s3_resets": 1e-9})
    subject_of = partial(in_fresh_processes, options=Options(budget=2), launcher=launcher)
    [standing] = league.standings([entrant], subject_of, silent)
    assert (standing.status, standing.ratio) == ("invalid", None)
    assert harm_text(standing) != "0 lost"
    assert "requests had the body cut short" in standing.reason
