"""Each number in a headline, worked out again from the stored JSON with none of the site's code."""

import json
import math
import random
import re
from collections import defaultdict
from dataclasses import replace
from statistics import median, stdev
from typing import NamedTuple

import pytest
from scipy.stats import t

from bench_lib.report.dashboard.collect import collect
from bench_lib.report.dashboard.headlines import headlines
from tests.report.dashboard.synthetic import comparison, result, save, save_asv, watched

CASES = [f"{loader}/{way}" for loader in ("mock-gpt", "iterable") for way in ("torch", "batched")]
NUMBER = re.compile(r"\d+(?:\.\d+)?")


def write_results(folder, chance):
    """Raw timings swing wildly. Paired costs are steady, but for steps of a factor of 2."""
    commits = chance.randint(1, 7)
    anchored = chance.choice([0, 0, chance.randrange(commits)])
    steps = {case: (chance.randrange(12), chance.choice([0.5, 2])) for case in CASES}
    starts = {case: chance.choice([0, 0, 0, 2, 9]) for case in CASES}
    for index in range(commits):
        costs = {}
        for case, (at, factor) in steps.items():
            level = (factor if index >= at else 1) * (3 if index < anchored else 1)
            level *= chance.uniform(0.99, 1.01)
            if index >= starts[case]:
                costs[case] = [level * chance.uniform(0.985, 1.015) for _ in range(4)]
        seconds = {case: chance.uniform(0.2, 5) for case in CASES}
        save_asv(folder, index, seconds, costs, anchor="old" if index < anchored else "new")
    for index in range(chance.randint(0, 5)):
        case = result(chance.choice([*CASES, "features/torch"]), chance.uniform(10, 900))
        save(folder, index, [replace(case, other_cpu_share=chance.choice([0, 0.5, 0.7, 0.9]))])
    for index in range(chance.randint(0, 6)):
        command = f"python {chance.choice('abc')}.py"
        job = watched(command, chance.random(), exit_code=chance.choice([0, 0, 0, 1, 3]))
        save(folder, index, [job], "watch")
    if chance.random() < 0.3:
        gated = comparison("features/torch", chance.uniform(0.5, 0.9), "slower", baseline="main")
        save(folder, 9, [gated], "gate")


class Cost(NamedTuple):
    commit: str
    value: float
    error: float


class Stored:
    """What the files hold about one loader from one source. An empty one means all."""

    def __init__(self, folder, loader, source):
        def in_view(label, its_source):
            its_loader = label.removeprefix("python ").partition("/")[0]
            return loader in ("", its_loader) and source in ("", its_source)

        self.cases = set()
        self.latest = defaultdict(dict)
        records = [json.loads(path.read_text()) for path in folder.glob("*/*.json")]
        for record in sorted((r for r in records if "created" in r), key=lambda r: r["created"]):
            for entry in record.get("results") or record.get("comparisons") or [record]:
                if in_view(entry["label"], record["command"]):
                    self.latest[record["command"]][entry["label"]] = entry
        self.cases |= self.latest["run"].keys()
        by_anchor = defaultdict(dict)
        for path in sorted(folder.glob("asv/*/0*.json")):
            file = json.loads(path.read_text())
            for name, row in file["results"].items():
                for place, label in enumerate(text.strip("'") for text in row[1][0]):
                    if not in_view(label, "asv"):
                        continue
                    self.cases.add(label)
                    if name.endswith("paired_cost") and not math.isnan(value := row[0][place]):
                        pairs = row[-1][place]
                        error = stdev(pairs) / value / math.sqrt(len(pairs))
                        cost = Cost(file["commit_hash"][:8], value, error)
                        by_anchor[label].setdefault(row[2], []).append(cost)
        self.by_anchor = [[*anchors.values()] for anchors in by_anchor.values()]
        histories = {label: [*anchors.values()][-1] for label, anchors in by_anchor.items()}
        self.histories = {label: costs for label, costs in histories.items() if len(costs) > 1}


def last_level(costs):
    jumps = (i for i in range(1, len(costs)) if not 0.7 < costs[i].value / costs[i - 1].value < 1.4)
    return next(jumps, 0)


def detectable(costs):
    """As docs/dashboard.md gives it: a two-sided t-test at 0.001, with a power of 0.8."""
    logs = [math.log(cost.value) for cost in costs]
    jumps = [abs(logs[i] - logs[i - 1]) for i in range(1, len(logs) - 1)]
    scatter = median(jumps) if len(logs) >= 6 else 0
    noise = max(median(cost.error for cost in costs), scatter, 0.01)
    *earlier, last = [max(cost.error, noise) for cost in costs[last_level(costs) :]]
    earlier = earlier or [last]
    error = math.sqrt(sum(e**2 for e in earlier) / len(earlier) ** 2 + last**2)
    student = t(3 * len(costs))
    bar = max(student.isf(0.001 / 2 / (len(costs) - 1)) * error, math.log(1.05))
    return 1 - math.exp(-bar - student.ppf(0.8) * error)


def listed(found, named):
    """The count, the numbers of the first few, and how many more there are."""
    shown = [number for numbers in found[:named] for number in numbers]
    return [str(len(found)), *shown, *[str(len(found) - named)] * (len(found) > named)]


def losses(stored):
    found = []
    for costs, latest in ((costs, all_[-1]) for all_ in stored.by_anchor for costs in all_):
        if at := last_level(costs):
            old, new = (
                median(math.log(c.value) for c in part) for part in (costs[:at], costs[at:])
            )
            commits = [costs[at - 1].commit, *[costs[-1].commit] * (costs is not latest)]
            found += [(1 - math.exp(old - new), commits)] * (new > old)
    return [(f"{100 * loss:.0f}", *commits) for loss, commits in sorted(found, reverse=True)]


def all_clear(stored):
    assert not losses(stored)
    limits = [100 * drop for drop in map(detectable, stored.histories.values()) if drop < 0.5]
    [commit] = {costs[-1].commit for costs in stored.histories.values()}
    unchecked = len(stored.cases) - len(limits)
    numbers = [len(limits), *[len(stored.cases)] * bool(unchecked), commit, f"{median(limits):.0f}"]
    numbers += [f"{max(limits):.0f}"] * (len(limits) > 1) + [unchecked] * bool(unchecked)
    return list(map(str, numbers))


def not_checked(stored):
    assert all(detectable(costs) >= 0.5 for costs in stored.histories.values())
    return []


def waits(stored):
    shares = [job["loaders"][0]["wait_share"] for job in stored.latest["watch"].values()]
    return listed([[f"{100 * s:.1f}"] for s in sorted(shares, reverse=True) if s >= 0.1], 1)


def crashes(stored):
    jobs = sorted(stored.latest["watch"].values(), key=lambda job: job["created"], reverse=True)
    return listed([[str(job["exit_code"])] for job in jobs if job["exit_code"]], 2)


def busy(stored):
    shares = sorted((run["other_cpu_share"] for run in stored.latest["run"].values()), reverse=True)
    return listed([[f"{100 * share:.0f}"] for share in shares if share], 1)


DERIVATIONS = {
    "got slower": lambda stored: listed(losses(stored), 2),
    "No slowdown seen": all_clear,
    "Not checked": not_checked,
    "gate": lambda stored: [f"{g['ratio']['value']:.2f}" for g in stored.latest["gate"].values()],
    "waited for data": waits,
    "did not finish": crashes,
    "busy machine": busy,
}


@pytest.mark.parametrize("seed", range(3))
def test_each_number_in_a_headline_follows_from_the_stored_results(tmp_path, seed):
    chance = random.Random(seed)
    seen = set()
    for number in range(12):
        write_results(folder := tmp_path / str(number), chance)
        for line in headlines(collect(folder)):
            [kind] = (words for words in DERIVATIONS if words in line.title)
            stored = Stored(folder, line.tags.loader, line.tags.source)
            assert NUMBER.findall(f"{line.title} {line.text}") == DERIVATIONS[kind](stored), line
            seen.add(kind)
    assert seen == DERIVATIONS.keys()
