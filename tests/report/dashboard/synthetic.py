"""Made-up results in each stored format."""

import json
import math
import random
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path
from statistics import median

from bench_lib.core import catalogue
from bench_lib.core.model import (
    SCHEMA,
    Audit,
    BisectedCommit,
    Bisection,
    Case,
    Check,
    Commit,
    Comparison,
    CostGrowth,
    Diagnosis,
    Environment,
    Estimate,
    Finding,
    Interpreter,
    RankShare,
    Record,
    Release,
    Result,
    Shuffle,
    Waits,
)
from bench_lib.core.profile import Frame, Interval, Stack, StackProfile
from bench_lib.store import records

MACHINE = Environment("test-cpu-2c", "Test", 2, 8 * 10**9, "Linux", "3.11.2", {"torch": "2.13.0"})
GPU = replace(MACHINE, machine="made-up-gpu", usable_cores=16, accelerator="Made-up GPU")
INTERRUPTED_LEAGUE = Path(__file__).with_name("interrupted-league.json")
"""What `dlbench league mock-gpt` left when it was stopped after its first entry."""
WATCHED_SAMPLE = Path(__file__).parents[2] / "store" / "released" / "schema-1-watch.json"
START = datetime(2026, 1, 1, tzinfo=UTC)
HOSTILE = '=1+1|<a href="https://example.invalid">x</a><img src=x onerror=alert(1)>.py:load'
SUITE = "loaders.Loaders"
ASV_COLUMNS = ["result", "params", "version", "stats_ci_99_a", "stats_ci_99_b"]


def around(value, spread=0.03):
    return Estimate(value, value * (1 - spread), value * (1 + spread))


def commit(index):
    return f"{index:04d}" * 10


def result(target, rate, **settings):
    case = Case(target, settings) if ":" in target else catalogue.built_in_case(target, settings)
    named = Result(target, case.label, catalogue.all_settings(case), "ok", revision="1.1")
    if isinstance(rate, tuple):
        return replace(named, status=rate[0], reason=rate[1])
    wait, workers = 4 / rate, settings.get("num_workers", 0)
    middle = round(20 * math.log10(wait * 1e9))
    histogram = {middle + k: 900 // (1 + k**4) for k in range(-4, 6)} | {middle + 24: 1}
    return replace(
        named,
        workers=workers,
        samples_per_s=around(rate),
        first_batch_s=around(0.002 + 0.03 * workers),
        cpu_s_per_1000_samples=around(1000 / rate * (1 + workers)),
        peak_memory_bytes=(210 + 45 * workers) * 10**6,
        wait_s=Waits(wait, 1.7 * wait, 16 * wait, histogram),
    )


def record(index, results=(), command="run", environment=MACHINE, comparisons=()):
    date = (START + timedelta(days=index)).isoformat()
    at = Commit(commit(index), False, date)
    return Record(SCHEMA, command, date, at, environment, (*results, *comparisons))


def save(folder, *arguments, **keywords):
    made = record(*arguments, **keywords)
    records.write(records.new_path(folder, made), made)


def save_pytest(folder, index, results):
    document = {"benchmarks": [], "dlbench": records.to_document(record(index, results, "pytest"))}
    write_json(folder / "pytest" / "Linux" / f"{index:04d}.json", document)


def save_asv(
    folder, index, seconds, paired=None, torch="2.13.0", version="1.1", at=None, anchor="a"
):
    """`seconds` maps labels to times, and `paired` to costs or lists of them. Returns the file."""
    params, times = [[repr(label) for label in seconds]], list(seconds.values())
    bounds = [[time and time * factor for time in times] for factor in (0.95, 1.05)]
    rows = {f"{SUITE}.track_seconds_per_sample": [times, params, version, *bounds]}
    if paired:
        costs = [paired.get(label, math.nan) for label in seconds]
        pairs = [cost if isinstance(cost, list) else [cost] for cost in costs]
        medians = list(map(median, pairs))
        rows[f"{SUITE}.track_relative_cost"] = [medians, params, version]
        row = [medians, params, f"{version}@{anchor}", None, None]
        rows[f"{SUITE}.track_paired_cost"] = [*row, list(map(len, pairs)), pairs]
    document = {
        "version": 2,
        "commit_hash": at or commit(index),
        "date": int((START + timedelta(days=index)).timestamp() * 1000),
        "env_name": f"virtualenv-py3.11-torch{torch}",
        "python": "3.11",
        "params": {"machine": MACHINE.machine, "num_cpu": "64", "cpu": MACHINE.cpu},
        "requirements": {"torch": torch, "psutil": ""},
        "result_columns": [*ASV_COLUMNS, "stats_repeat", "samples"],
        "results": rows,
    }
    machine = folder / "asv" / MACHINE.machine
    listed = {
        name: {"name": name, "version": version, "params": params, "param_names": ["case"]}
        | {"type": "track", "unit": "seconds"}
        for name in rows
    }
    write_json(folder / "asv" / "benchmarks.json", listed | {"version": 2})
    write_json(machine / "machine.json", {"machine": MACHINE.machine, "version": 1})
    return write_json(machine / f"{index:08d}-{torch}.json", document)


def write_json(path, document):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(document))
    return path


def comparison(label, ratio, verdict, **fields):
    target = label.partition("[")[0]
    plain = Comparison(target, label, {}, "ok", baseline="mock-gpt/torch", threshold=0.02)
    return replace(plain, verdict=verdict, ratio=ratio and around(ratio, 0.025), **fields)


def watched(command, share, **fields):
    """A job that waited for this share of its time."""
    [sample] = records.read(WATCHED_SAMPLE).entries
    loader = replace(sample.loaders[0], wait_share=share, device_wait_share=None, findings=())
    return replace(sample, **{"case": command, "label": command, "loaders": (loader,)} | fields)


def save_audits(folder):
    sound = Audit("mock-gpt/torch", "mock-gpt/torch", {}, "ok", samples=10_000, complete=True)
    sound = replace(sound, ranks=(RankShare(10_000, 2_500),), shuffle=Shuffle(False, 1.0, 1.0))
    finding = Finding("duplicate-samples", "error", f"Field {HOSTILE} repeats.", "Shard it.")
    faulty = replace(sound, case=HOSTILE, label=HOSTILE, status="invalid", findings=(finding,))
    for audit in (sound, replace(faulty, reason=finding.code, unchecked=("Resuming.",))):
        made = replace(record(40, command="audit"), entries=(audit,))
        records.write(records.new_path(folder, made), made)


def paired(case, baseline, ratio):
    return replace(case, baseline=baseline.label, ratio=around(ratio, 0.02))


def save_leagues(folder):
    """A league that was really interrupted, and an earlier one made up from its only entry."""
    cut_short = replace(records.read(INTERRUPTED_LEAGUE), environment=MACHINE)
    [entry] = cut_short.entries
    figures = {"Grain": (2.41, 43_100), "SPDL": (2.36, 66_800), "DataLoader": (1, 20_000)}
    standings = tuple(
        replace(entry, library=name, ratio=around(ratio), samples_per_s=rate, warnings=())
        for name, (ratio, rate) in figures.items()
    )
    standings = [
        replace(s, baseline_samples_per_s=s.samples_per_s / s.ratio.value) for s in standings
    ]
    for league in (replace(record(1, standings, "league"), planned=3), cut_short):
        records.write(records.new_path(folder, league), league)


def save_gpu_results(folder):
    pinned = {"device": "cuda", "pin_memory": True}
    blocking = result("features/torch", 41_000, **pinned)
    cases = [blocking, result("features/torch", 19_000, device="cuda")]
    for transfer, ratio in (("non_blocking", 1.3), ("prefetch", 1.9)):
        case = result("features/torch", 41_000 * ratio, transfer=transfer, **pinned)
        cases.append(paired(case, blocking, ratio))
    cases.append(paired(result("features/torch", 70_000, dtype="bf16", **pinned), blocking, 1.7))
    copied = {"transfer_gb_per_s": around(21.5), "pinned_copy_gb_per_s": 24.0}
    save(folder, 30, [replace(case, **copied) for case in cases], environment=GPU)


def save_investigations(folder):
    """A diagnosis with its profile, a bisection, and a case over two releases of torch."""
    named = "mock-gpt/torch", "mock-gpt/torch", {}, "ok"
    frames = Frame("__getitem__", HOSTILE, 7), Frame("loads", "json/__init__.py", 346, "json")
    stacks = Stack("fetch", (0, 1), 0.6), Stack("fetch", (0,), 0.3), Stack("collate", (), 0.1)
    timeline = tuple(
        Interval(n + 1, 0, 10, 40, 1, 0.5, memory_bytes=(200 + n) * 10**6, descriptors=9)
        for n in range(8)
    )
    diagnosis = Diagnosis(*named, samples_per_s=40, stages={"collation": 0.1}, timeline=timeline)
    save(folder, 40, [replace(diagnosis, profile=StackProfile(frames, stacks, 80))], "diagnose")
    bisection = Bisection(
        *named,
        good=commit(20),
        bad=commit(30),
        threshold=0.02,
        culprit=commit(25),
        parent=commit(24),
        candidates=(commit(25),),
        ratio=around(0.8),
        causes=(CostGrowth("fetch", "__getitem__", "data.py", 12, 0.001, 0.002),),
        headline="Commit 00250025 made it slower.",
        commits=(BisectedCommit(commit(25), HOSTILE, commit(20), 0.8, 3),),
    )
    save(folder, 35, [bisection], "bisect")
    old, new = (Interpreter("3.12.1", {"torch": v}, f"torch {v}") for v in ("2.6.0", "2.7.1"))
    release = Release(*named, baseline=old.name, threshold=0.02, ratio=around(0.88))
    release = replace(release, interpreter=new, baseline_interpreter=old, step=release.ratio)
    save(folder, 36, [replace(release, samples_per_s=880, baseline_samples_per_s=1000)], "releases")


def showcase(folder):
    """Something for every page. mock-gpt/torch slows by a fifth at commit 25."""
    gpt = {0: 9_000, 1: 5_200, 2: 12_400, 4: 12_100}
    cases = [result("mock-gpt/torch", rate, num_workers=n) for n, rate in gpt.items()]
    cases[1:] = [paired(case, cases[0], case.samples_per_s.value / gpt[0]) for case in cases[1:]]
    cases += [result("mock-gpt/accelerate", gpt[n] * 0.8, num_workers=n) for n in (0, 1, 2)]
    cases += [result("iterable/torch", 91_000 / (1 + n), num_workers=n) for n in (0, 1, 2)]
    cases += [
        result("mock-gpt/torch", 80_000, seq_len=128),
        result("mock-gpt/torch", ("unsupported", "no accelerator to pin for"), pin_memory=True),
        result("mock-gpt/torch", ("failed", "a worker was killed"), num_workers=8),
        result("features/torch", 3_100),
        result("features/torch", 2_300, dtype="bf16"),
        result("features/torch", 2_150, dtype="fp16"),
        result("regression/torch", ("invalid", "it delivered 4,000 of 4,096 samples")),
        result("feed.py:make", 700),
        replace(result("feed.py:make", 900, num_workers=2), other_cpu_share=0.5),
        result(HOSTILE, 700, num_workers=0),
        result(HOSTILE, 900, num_workers=2),
    ]
    ranks = {"rank_samples_per_s": (around(8_000), around(5_000)), "slowest_rank": 1}
    cases.append(replace(result("mock-gpt/torch", 13_000, ranks=2), **ranks))
    save(folder, 40, cases)
    save_audits(folder)
    save_leagues(folder)
    save_gpu_results(folder)
    save_investigations(folder)
    for command in ("league", "diagnose", "tune"):
        stored = records.read(Path(__file__).parents[2] / f"store/released/schema-1-{command}.json")
        records.write(records.new_path(folder, stored), stored)
    save_pytest(folder, 40, [result("mock-gpt/torch", 8_800)])
    noise = random.Random(0)
    for index in range(40):
        cost, swing = (1.25 if index >= 25 else 1), noise.lognormvariate(0, 0.15)
        seconds = {
            "mock-gpt/torch": cost * swing / 11_000,
            "mock-gpt/torch[num_workers=2]": None if index == 9 else swing / 12_000,
            "iterable/torch": noise.lognormvariate(0, 0.05) / (90_000 if index >= 18 else 60_000),
            "mock-gpt/torch[pin_memory=true]": math.nan,
        }
        costs = {"mock-gpt/torch": cost * noise.lognormvariate(0, 0.02)}
        save_asv(folder, index, seconds, costs | {"iterable/torch": 1 if index >= 18 else 1.5})
    compared = [
        comparison("mock-gpt/torch[num_workers=2]", 1.36, "faster"),
        comparison("mock-gpt/accelerate", 0.97, "inconclusive", detectable=0.06),
        comparison(
            "mock-gpt/torch[device=cuda]", None, None, status="unsupported", reason="no GPU"
        ),
    ]
    save(folder, 38, command="compare", comparisons=compared)
    check = Check("epoch_s", 1.1, 6.1, around(5), 0.2, "worse")
    gated = comparison("mock-gpt/torch", 0.9, "slower", baseline=HOSTILE, checks=(check,))
    save(folder, 39, command="gate", comparisons=[gated])
    (folder / "runs" / "cut-short.json").write_text('{"schema": 1, "comm')
