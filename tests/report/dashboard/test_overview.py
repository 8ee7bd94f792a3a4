import json
from dataclasses import replace

import pytest

from bench_lib.core.model import Audit, Cause, Diagnosis, Finding
from bench_lib.report.dashboard.collect import collect
from bench_lib.report.dashboard.facts import facts_of
from bench_lib.report.dashboard.fastest import fastest_table
from bench_lib.report.dashboard.headlines import headlines
from bench_lib.report.dashboard.sections import delivery, history, league, results, scaling
from tests.report.dashboard import synthetic
from tests.report.dashboard.synthetic import comparison, paired, result, save, save_asv

OWN = "data.py:make"


def titles(folder):
    lines = headlines(collect(folder))
    return [line.title for line in lines if not (line.tags.loader or line.tags.source)]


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
        plain := result("mock-gpt/torch", 100),
        paired(result("mock-gpt/torch", 200, num_workers=2), plain, 2),
        paired(result("mock-gpt/torch", 210, num_workers=4), plain, 1.98),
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
    assert back_on_the_old_torch.cells[1].note.startswith("best of 2; not interleaved with")
    assert back_on_the_old_torch.cells[2].text == "100"


@pytest.mark.parametrize(
    ("raw", "costs", "title"),
    [
        ([1], [1], "Not checked for slowdowns"),
        ([1] * 2, [1] * 2, "No slowdown seen in 1 case"),
        ([1] * 8 + [2] * 8, [None] * 16, "Not checked for slowdowns"),
        ([1, 1, 2], [None, None, 1], "Not checked for slowdowns"),
        ([1, 1, 2], [1, 1, None], "Not checked for slowdowns"),
        ([1, 2, 2], [None, 1, 1], "No slowdown seen in 1 case"),
        ([1] * 8 + [2] * 8, [1] * 16, "No slowdown seen in 1 case"),
        ([1] * 6, [1] * 5 + [1.2], "1 case got slower"),
        ([1] * 24, [1] * 8 + [2] * 8 + [1] * 8, "No slowdown seen in 1 case"),
        ([1] * 24, [1] * 8 + [2] * 8 + [1.04] * 8, "No slowdown seen in 1 case"),
        ([1] * 24, [4] * 8 + [1] * 8 + [2] * 8, "1 case got slower"),
        ([1] * 43, [1] * 8 + [2] * 35, "No slowdown seen in 1 case"),
        ([1] * 7, [1] * 6 + [[1.17, 1.18, 1.18, 1.19]], "1 case got slower"),
        ([1] * 7, [1] * 6 + [[1.0, 1.1, 1.26, 1.4]], "No slowdown seen in 1 case"),
    ],
    ids=[
        *("one commit", "two commits", "unpaired", "one paired", "last unpaired", "first unpaired"),
        *("machine slowed", "step", "mended", "mended within noise", "after a gain", "long ago"),
        *("steady pairs", "noisy pairs"),
    ],
)
def test_the_headline_rests_on_paired_costs(tmp_path, raw, costs, title):
    for index, (seconds, cost) in enumerate(zip(raw, costs, strict=True)):
        save_asv(tmp_path, index, {"a/b": seconds}, cost and {"a/b": cost})
    assert titles(tmp_path) == [title]


def test_a_reference_loop_that_moved_is_no_slowdown(tmp_path):
    for index, cost in enumerate([2.7] * 7 + [3.9]):
        document = json.loads((path := save_asv(tmp_path, index, {"a/b": 1})).read_text())
        document["results"][f"{synthetic.SUITE}.track_relative_cost"] = [[cost], [["'a/b'"]], "1.1"]
        synthetic.write_json(path, document)
    assert titles(tmp_path) == ["Not checked for slowdowns"]


def test_a_new_anchor_is_no_step(tmp_path):
    for index, cost in enumerate([1, 1, 2, 2.02, 1.98]):
        save_asv(tmp_path, index, {"a/b": 1}, {"a/b": cost}, anchor="old" if index < 2 else "new")
    assert not history.blocks(collect(tmp_path))[1].items
    assert titles(tmp_path) == ["No slowdown seen in 1 case"]


@pytest.mark.parametrize(
    ("later", "said"),
    [
        ([1], "a/b lost 50% of its speed from 00010001 to 00030003."),
        ([1, 1], "a/b lost 50% of its speed from 00010001 to 00030003."),
        ([1, 0.5], "At 00050005, a drop of"),
    ],
)
def test_a_new_anchor_keeps_the_steps_under_the_old_one(tmp_path, later, said):
    for index, cost in enumerate([1, 1, 2, 2, *later]):
        save_asv(tmp_path, index, {"a/b": 1}, {"a/b": cost}, anchor="old" if index < 4 else "new")
    collected = collect(tmp_path)
    assert headlines(collected)[0].text.startswith(said)
    cards, steps, *_ = history.blocks(collected)
    assert steps.items[-1].export["commits"] == "00010001..00020002"
    costs = [row.cells[-1] for row in cards.items[0].tables[0].items]
    assert [cell.text for cell in costs[-4:]] == ["2", "2", "1", "1"]
    assert costs[0].note != costs[-1].note


def test_a_case_that_the_latest_commit_left_out_is_not_checked(tmp_path):
    for index, labels in enumerate([("a/b", "a/c"), ("a/b", "a/c"), ("a/b",)]):
        save_asv(tmp_path, index, dict.fromkeys(labels, 1), dict.fromkeys(labels, 1))
    assert titles(tmp_path) == ["No slowdown seen in 1 of 2 cases"]


def test_a_case_too_noisy_to_show_a_halved_speed_is_not_checked(tmp_path):
    for index in range(2):
        costs = {"a/b": 1, "a/c": [0.5, 0.9, 1.1, 2]}
        save_asv(tmp_path, index, dict.fromkeys(costs, 1), costs)
    assert titles(tmp_path) == ["No slowdown seen in 1 of 2 cases"]


def warned_audit(workers):
    findings = (Finding("constant-labels", "warning", "All are 0.", "Mend it."),)
    return replace(audit(workers, faulty=False), verdict="faulty", findings=findings)


def test_a_loader_is_summed_up_by_its_worst_case_and_not_its_newest(tmp_path):
    cause = Cause("fetch-waits", "warning", "It waits.", "Add workers.")
    for day, causes in enumerate([(cause,), (cause,), ()]):
        case = result(OWN, 1, num_workers=day)
        save(tmp_path, day, [Diagnosis(OWN, case.label, {}, "ok", findings=causes)], "diagnose")
    save(tmp_path, 3, [warned_audit(2)], "audit")
    save(tmp_path, 4, [audit(0, faulty=False)], "audit")
    [facts] = facts_of(collect(tmp_path)).values()
    assert [cell.text for cell in facts.outcomes.values()] == ["faulty", "1 finding"]
    assert f"{OWN}[num_workers=2]" in facts.outcomes["Audit"].note
    assert "2 cases with something to mend" in titles(tmp_path)


def test_an_audit_on_another_machine_replaces_an_older_one(tmp_path):
    save(tmp_path, 0, [warned_audit(0)], "audit")
    assert titles(tmp_path) == ["1 audit with warnings"]
    save(tmp_path, 1, [audit(0, faulty=False)], "audit", synthetic.GPU)
    assert titles(tmp_path) == []


def test_an_all_clear_yields_to_a_gate(tmp_path):
    for index in range(2):
        save_asv(tmp_path, index, {OWN: 1}, {OWN: 1})
    save(tmp_path, 6, command="gate", comparisons=[comparison(OWN, 0.9, "slower")])
    assert titles(tmp_path) == ["The last gate found a regression"]


def test_a_failed_audit_is_a_headline_and_out_of_the_ranking_until_mended_code_is_run(tmp_path):
    sweep = [result(OWN, 100 * (1 + n), num_workers=n) for n in (0, 2, 4)]
    save(tmp_path, 0, sweep)
    save(tmp_path, 0, [audit(2, faulty=True)], "audit")
    assert "1 audit failed" in titles(tmp_path)
    assert fastest(tmp_path).cells[1].text == "num_workers=0"
    assert scaling.cards(collect(tmp_path))[0].chart is None
    save(tmp_path, 1, [audit(0, faulty=False)], "audit")
    assert "1 audit failed" in titles(tmp_path)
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


def test_a_gain_is_over_the_case_that_it_took_turns_with(tmp_path):
    first = result(OWN, 100, num_workers=4)
    others = [paired(result(OWN, 100, num_workers=n), first, r) for n, r in ((0, 0.5), (2, 1.5))]
    save(tmp_path, 0, [first, *others])
    row = fastest(tmp_path)
    assert (row.export["baseline"], row.export["gain"]) == (first.label, 1.5)
    assert row.cells[3].note.endswith("over num_workers=4")


def test_a_gain_over_other_batches_says_so(tmp_path):
    plain = result(OWN, 100, dtype="fp32")
    save(tmp_path, 0, [plain, paired(result(OWN, 50, dtype="bf16"), plain, 0.5)])
    notes = {row.cells[0].text: row.cells[3].note for row in fastest_table(collect(tmp_path)).items}
    assert notes[f"{OWN}[dtype=bf16]"].endswith("over dtype=fp32, of another variant")


def test_a_bar_has_no_ratio_that_answers_another_question(tmp_path):
    plain = result("features/torch", 100)
    workers = paired(result("features/torch", 10, num_workers=2), plain, 0.1)
    save(tmp_path, 0, [plain, workers, result("features/torch", 9, num_workers=2, dtype="bf16")])
    [card] = delivery.cards(collect(tmp_path), "dtype")
    labels = [label["text"] for label in card.chart["layout"]["annotations"]]
    assert labels == ["dtype=fp32: 10", "dtype=bf16: 9"]


def test_a_plain_run_joins_later_ones_without_a_ratio(tmp_path):
    save(tmp_path, 0, [result(OWN, 100)])
    save(tmp_path, 0, [result(OWN, 150, num_workers=2), result(OWN, 80, dtype="bf16")])
    collected = collect(tmp_path)
    [workers], [precision] = scaling.cards(collected), delivery.cards(collected, "dtype")
    assert workers.chart["data"][0]["x"] == [0, 2]
    for card in (workers, precision):
        assert [line["gain"] for line in card.exports] == [None, None]
        assert [badge.text for badge, _ in card.notes] == ["not interleaved"]


def test_a_busy_machine_is_named_beside_the_figure(tmp_path):
    save(tmp_path, 0, [replace(result(OWN, 100), other_cpu_share=0.6)])
    assert "Other programs" in fastest(tmp_path).cells[2].warnings[0]
    assert "1 case measured on a busy machine" in titles(tmp_path)


def test_an_interrupted_league_has_no_leader_and_hides_no_finished_one(tmp_path):
    synthetic.save_leagues(tmp_path)
    [finished], [cut_short] = (block.items for block in league.blocks(collect(tmp_path)))
    assert finished.summary.startswith("Grain leads")
    assert finished.summary.endswith("Within noise of it: SPDL.")
    assert (cut_short.summary, cut_short.notes[0][1]) == ("", "It stopped after 1 of 16 entries.")
