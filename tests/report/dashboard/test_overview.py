import json
import random
from dataclasses import replace

import pytest

from bench_lib.core.model import Audit, Finding, Trial
from bench_lib.report.dashboard.collect import collect
from bench_lib.report.dashboard.fastest import fastest_table
from bench_lib.report.dashboard.headlines import headlines
from bench_lib.report.dashboard.sections import delivery, history, league, results, scaling
from tests.report.dashboard import synthetic
from tests.report.dashboard.synthetic import comparison, paired, result, save, save_asv

OWN = "data.py:make"


def titles(folder):
    return [line.title for line in headlines(collect(folder)) if line.tags.shown == "unfiltered"]


def fastest(folder):
    [row] = fastest_table(collect(folder)).items
    return row


def audit(workers, faulty):
    case = result(OWN, 1, num_workers=workers)
    sound = Audit(OWN, case.label, case.settings, "ok", samples=8, verdict="sound")
    findings = (Finding("duplicate-samples", "error", "Each comes twice.", "Shard it."),)
    return (
        replace(sound, status="invalid", verdict="faulty", findings=findings) if faulty else sound
    )


def test_only_cases_that_do_the_same_work_compete(tmp_path):
    cases = [
        result("mock-gpt/torch", 100),
        result("mock-gpt/torch", 200, num_workers=2),
        result("mock-gpt/torch", 198, num_workers=4),
        result("mock-gpt/torch", 900, seq_len=128),
        result("mock-gpt/torch", 900, batch_size=64),
        result("mock-gpt/accelerate", 900, mixed_precision="bf16"),
    ]
    save(tmp_path, 0, cases)
    (row,) = fastest_table(collect(tmp_path)).items
    _, way, rate, gain, memory, *_ = row.cells
    assert (way.text, rate.text, gain.text[2:]) == ("torch, num_workers=2", "200", "2.00")
    assert way.note == "best of 3; within noise of torch, num_workers=4"
    assert (memory.text, memory.note) == ("300 MB", "baseline 210 MB")


def test_a_replaced_series_is_marked_and_its_rivals_win_nothing(tmp_path):
    for index in (0, 1):
        save_asv(tmp_path, index, {"mock-gpt/torch": 0.01, "mock-gpt/torch[num_workers=2]": 0.1})
    for index in (2, 3):
        save_asv(tmp_path, index, {"mock-gpt/torch": 0.02}, torch="2.14.0")
    collected = collect(tmp_path)
    (row,) = fastest_table(collected).items
    assert [cell.text for cell in row.cells[1:3]] == ["torch, defaults", "50"]
    marked = [row for row in results.blocks(collected)[0].items if "replaced" in row.cells[0].note]
    assert [row.cells[1].text for row in marked] == ["100"]
    lists = {block.title: len(block.items) for block in history.blocks(collected)}
    assert (lists["History"], lists["Replaced series"]) == (2, 1)

    save_asv(tmp_path, 4, {"mock-gpt/torch[num_workers=2]": 0.1}, torch="2.14.0")
    save_asv(tmp_path, 5, {"mock-gpt/torch": 0.01})
    (back_on_the_old_torch,) = fastest_table(collect(tmp_path)).items
    assert back_on_the_old_torch.cells[1].note == "best of 2"
    assert back_on_the_old_torch.cells[2].text == "100"


@pytest.mark.parametrize(
    ("raw", "relative", "title"),
    [
        ([1] * 3, None, "Too little history"),
        ([1] * 8 + [2] * 8, None, "1 case got slower"),
        ([1] * 8 + [2] * 8, [1] * 16, "No slowdown seen"),
        ([1] * 16, [1] * 8 + [1.2] * 8, "1 case got slower"),
        ([1] * 8 + [2] * 8 + [1] * 8, None, "No slowdown seen"),
        ([4] * 8 + [1] * 8 + [2] * 8, None, "1 case got slower"),
        ([1] * 8 + [2] * 35, None, "No slowdown seen"),
    ],
    ids=["short", "step", "machine slowed", "relative only", "mended", "after a gain", "long ago"],
)
def test_the_headline(tmp_path, raw, relative, title):
    noise = random.Random(0)
    for index, seconds in enumerate(raw):
        costs = {"a/b": relative[index]} if relative else None
        save_asv(tmp_path, index, {"a/b": seconds * noise.uniform(0.99, 1.01)}, costs)
    assert titles(tmp_path)[0].startswith(title)


@pytest.mark.parametrize("later", [1, 2])
def test_a_fresh_drop_is_shown_as_unconfirmed(tmp_path, later):
    for index, rate in enumerate([100, 108, 95, 103, 91, 99, *[58] * later]):
        save(tmp_path, index, [result(OWN, rate)])
    assert titles(tmp_path) == ["1 case got slower, unconfirmed"]
    [card] = history.blocks(collect(tmp_path))[0].items
    assert card.strip[2].text == "▼ 42% slower, unconfirmed"
    assert card.strip[2].note == "00050005..00060006"


@pytest.mark.parametrize(("seconds", "slower"), [((1.6, 1.7, 1.8), True), ((0.9, 1.7, 3), False)])
def test_a_rate_whose_own_trials_disagree_is_no_drop(tmp_path, seconds, slower):
    for index, rate in enumerate([100, 108, 95, 103, 91, 99]):
        save(tmp_path, index, [result(OWN, rate)])
    trials = tuple(Trial(100, each, 0, 0, 0) for each in seconds)
    save(tmp_path, 6, [replace(result(OWN, 58), trials=trials)])
    assert any("got slower" in title for title in titles(tmp_path)) is slower


def test_an_all_clear_names_a_drop_that_would_have_shown_and_yields_to_a_gate(tmp_path):
    for index in range(6):
        save(tmp_path, index, [result(OWN, 100)])
    line = headlines(collect(tmp_path))[0]
    assert line.text == "A drop of 18% would have shown."
    save(tmp_path, 6, command="gate", comparisons=[comparison(OWN, 0.9, "slower")])
    assert titles(tmp_path) == ["The last gate found a regression"]
    save(tmp_path, 7, [result(OWN, 81)])
    assert "1 case got slower, unconfirmed" in titles(tmp_path)


def test_a_paired_step_shows_on_its_first_commit_and_never_across_anchors(tmp_path):
    def measure(index, cost, anchor):
        path = save_asv(tmp_path, index, {"a/b": 1.0})
        document = json.loads(path.read_text())
        document["results"][f"{synthetic.SUITE}.track_paired_cost"] = [[cost], [["'a/b'"]], anchor]
        synthetic.write_json(path, document)

    for index, cost in enumerate([2, 2, 1, 1.01, 0.99]):
        measure(index, cost, "old" if index < 2 else "new")
    assert not history.blocks(collect(tmp_path))[1].items
    measure(5, 1.2, "new")
    assert titles(tmp_path) == ["1 case got slower"]


@pytest.mark.parametrize(
    ("samples", "slower"), [([1.17, 1.18, 1.18, 1.19], True), ([1.0, 1.1, 1.26, 1.4], False)]
)
def test_a_paired_cost_that_is_noisy_itself_is_no_drop(tmp_path, samples, slower):
    for index, cost in enumerate([1, 1.02, 0.99, 1.01, 0.98, 1, 1.18]):
        path = save_asv(tmp_path, index, {"a/b": 1.0})
        document = json.loads(path.read_text())
        document["result_columns"] += ["stats_repeat", "samples"]
        pairs = samples if cost > 1.1 else [cost] * 4
        row = [[cost], [["'a/b'"]], "anchor", None, None, [4], [pairs]]
        document["results"][f"{synthetic.SUITE}.track_paired_cost"] = row
        synthetic.write_json(path, document)
    assert any("got slower" in title for title in titles(tmp_path)) is slower


def test_a_failed_audit_is_a_headline_and_out_of_the_ranking_until_mended_code_is_run(tmp_path):
    sweep = [result(OWN, 100 * (1 + n), num_workers=n) for n in (0, 2, 4)]
    save(tmp_path, 0, sweep)
    save(tmp_path, 0, [audit(2, faulty=True)], "audit")
    assert titles(tmp_path)[0] == "1 audit failed"
    assert fastest(tmp_path).cells[1].text == "num_workers=0"
    assert scaling.cards(collect(tmp_path))[0].chart is None
    save(tmp_path, 1, [audit(0, faulty=False)], "audit")
    assert titles(tmp_path)[0] == "1 audit failed"
    save(tmp_path, 2, [audit(2, faulty=False)], "audit")
    assert "1 audit failed" not in titles(tmp_path)
    assert fastest(tmp_path).cells[1].text == "num_workers=0"
    save(tmp_path, 3, sweep)
    assert fastest(tmp_path).cells[1].text == "num_workers=4"


def test_a_gain_is_of_one_commit_and_from_the_paired_ratio(tmp_path):
    plain = result(OWN, 100)
    save(tmp_path, 0, [plain, paired(result(OWN, 105, num_workers=2), plain, 0.77)])
    save(tmp_path, 1, [result(OWN, 12)])
    _, way, _, gain, *_ = fastest(tmp_path).cells
    assert way.text == "as built"
    assert "0.77" in gain.note
    assert "as built at 00010001" in way.warnings[0]


def test_cases_of_two_commits_have_no_gain(tmp_path):
    save(tmp_path, 0, [result(OWN, 100)])
    save(tmp_path, 1, [result(OWN, 600, num_workers=2)])
    assert fastest(tmp_path).export["gain"] is None


def test_paired_ratios_are_joined_through_a_shared_baseline(tmp_path):
    first = result(OWN, 100, num_workers=4)
    others = [paired(result(OWN, 100, num_workers=n), first, r) for n, r in ((0, 0.5), (2, 1.5))]
    save(tmp_path, 0, [first, *others])
    export = fastest(tmp_path).export
    assert (export["baseline"], export["gain"]) == (f"{OWN}[num_workers=0]", pytest.approx(3))


def test_a_plain_run_joins_later_ones_and_fp32_is_the_baseline(tmp_path):
    save(tmp_path, 0, [result(OWN, 100)])
    save(tmp_path, 0, [result(OWN, 150, num_workers=2), result(OWN, 80, dtype="bf16")])
    save(tmp_path, 0, [result("b.py:make", 90, dtype=dtype) for dtype in ("bf16", "fp32")])
    collected = collect(tmp_path)
    assert scaling.cards(collected)[0].chart["data"][0]["x"] == [0, 2]
    baselines = [card.exports[0]["baseline"] for card in delivery.cards(collected, "dtype")]
    assert baselines == ["b.py:make[dtype=fp32]", OWN]


def test_a_busy_machine_is_named_beside_the_figure(tmp_path):
    save(tmp_path, 0, [replace(result(OWN, 100), other_cpu_share=0.6)])
    assert "Other programs" in fastest(tmp_path).cells[2].warnings[0]
    assert titles(tmp_path)[0] == "1 case measured on a busy machine"


def test_an_interrupted_league_has_no_leader_and_hides_no_finished_one(tmp_path):
    synthetic.save_leagues(tmp_path)
    [finished], [cut_short] = (block.items for block in league.blocks(collect(tmp_path)))
    assert finished.summary.startswith("Grain leads")
    assert finished.summary.endswith("Within noise of it: SPDL.")
    assert (cut_short.summary, cut_short.notes[0][1]) == ("", "It stopped after 1 of 16 entries.")
