from dataclasses import replace

import pytest

from bench_lib.core.contents import ContentsSummary, TokenShares
from bench_lib.core.model import Case, Check, Comparison, Estimate, Finding, Result
from bench_lib.report.contents_text import share_lines
from bench_lib.report.figures import comparison_notes, comparison_rows
from bench_lib.report.finding_text import finding_view
from bench_lib.report.markdown import comparisons_markdown
from bench_lib.report.terminal import as_html, as_text, comparisons_view, results_view

SAME = Comparison(
    "a:b",
    "a:b",
    {},
    "ok",
    baseline="main",
    threshold=0.02,
    ratio=Estimate(1.0, 0.99, 1.01),
    verdict="same",
    samples_per_s=100.0,
    baseline_samples_per_s=100.0,
)


def measured(target, **settings):
    label = Case(target, settings).label
    return Result(target, label, settings, "ok", samples_per_s=Estimate(12_345, 12_000, 13_000))


def test_a_long_table_groups_cases_and_gives_reasons_in_place_of_figures():
    results = [measured(target, n=n) for n in range(3) for target in ("a/torch", "b/torch")]
    refused = Result("a/torch", "a/torch[n=9]", {}, "unsupported", "there is no accelerator")
    lines = as_text(results_view([*results, refused])).splitlines()
    assert [line.strip() for line in lines].count("a/torch") == 1
    assert sum("12.3k" in line for line in lines) == 6
    assert "unsupported: there is no accelerator" in lines


def test_names_stay_text():
    name = "[bold]<script>|x:y"
    assert name in as_text(results_view([measured(name)]))
    assert "<script>" not in as_html(results_view([measured(name)]))
    assert "<script>|" not in comparisons_markdown([replace(SAME, label=name)])


def test_an_inconclusive_verdict_says_what_could_have_been_seen():
    unclear = replace(SAME, verdict="inconclusive", detectable=0.074)
    assert "a difference of 7.4% or more" in as_text(comparisons_view([unclear]))


def test_the_summary_leads_with_a_regression_in_any_measure():
    longer = Check("epoch_s", 2.0, 7.0, Estimate(5.0, 4.9, 5.1), 0.4, "worse")
    assert comparisons_markdown([SAME]).startswith("### dlbench: no regression found\n")
    summary = comparisons_markdown([SAME, replace(SAME, checks=(longer,))])
    assert summary.startswith("### dlbench: 1 of 2 regressed\n")
    assert "| whole epoch |" in summary
    assert "**worse**" in summary


def test_the_summary_gives_no_all_clear_for_what_was_not_measured():
    crashed = replace(SAME, status="failed", ratio=None, verdict=None)
    assert comparisons_markdown([SAME, crashed]).startswith("### dlbench: 1 of 2 not measured\n")
    endless = Check("epoch_s", None, None, None, None, "unmeasured")
    assert "1 of 1 partly measured" in comparisons_markdown([replace(SAME, checks=(endless,))])


def test_a_sweep_reads_as_ratios_under_its_baseline():
    base = measured("a/torch")
    ratio = Estimate(0.5, 0.4, 0.6)
    others = [measured("a/torch", n=n) for n in range(3)] + [measured("a/accelerate")]
    swept = [replace(other, baseline=base.label, ratio=ratio) for other in others]
    lines = as_text(results_view([measured("a/torch", ranks=2), *swept, base])).splitlines()
    heading, first, *rows = [line.split() for line in lines[-6:]]
    assert (heading, first[0], first[-1]) == (["a/torch"], "defaults", "baseline")
    assert [row[0] for row in rows] == ["n=0", "n=1", "n=2", "a/accelerate"]
    assert all(" ".join(row).endswith("x 0.50 (0.40 to 0.60)") for row in rows)


@pytest.mark.parametrize(
    ("warned", "said"), [(25, "all 25 measured cases"), (9, "a/torch[n=0] and 8 other cases")]
)
def test_a_warning_for_many_cases_does_not_list_them(warned, said):
    results = [measured("a/torch", n=n) for n in range(25)]
    results[:warned] = [replace(result, warnings=("It is busy.",)) for result in results[:warned]]
    assert as_text(results_view(results)).endswith(f"\nIt is busy.\n  {said}")


def test_an_interval_over_orders_of_magnitude_is_no_measurement():
    wild = Estimate(1500, 32, 72_000)
    text = as_text(results_view([replace(measured("a/b"), samples_per_s=wild, mb_per_s=wild)]))
    assert "no measurement" in text
    assert not any(map(str.isdigit, text.replace("95%", "")))


@pytest.mark.parametrize(("low", "word"), [(-0.3, "same"), (-5.0, "no worse")])
def test_a_cost_that_may_have_fallen_far_is_not_called_the_same(low, word):
    epoch = Check("epoch_s", 5.0, 4.9, Estimate(-0.1, low, 0.2), 1.0, "same")
    assert comparison_rows(replace(SAME, checks=(epoch,)))[1][-1] == word


def test_a_bare_tensor_and_a_tuples_fields_are_named_in_words():
    compared = replace(SAME, compared_values={"": "exactly", "1": "by distribution"})
    assert comparison_notes(compared)[:2] == [
        "Values compared exactly: the batch.",
        "Values compared by distribution: field 1.",
    ]
    [line] = share_lines(ContentsSummary(tokens=(TokenShares(".", 0.0, None),)))
    assert line.startswith("In the batch, ")


def test_a_finding_is_indented_and_not_padded():
    lines = as_text(finding_view(Finding("code", "note", "word " * 60, "None."), ["More."]))
    body = lines.splitlines()[2:]
    assert (len(body), body[-2:]) == (5, ["  Fix: None.", "  More."])
    assert body == [f"  {line.strip()}" for line in body]


def test_notes_name_their_case_only_among_several():
    one, other = (replace(measured(name), warnings=(f"Of {name[0]}.",)) for name in ("a/x", "b/x"))
    assert as_text(results_view([one])).endswith("\nOf a.")
    assert as_text(results_view([one, other])).endswith("\nOf b.\n  b/x")
    assert as_text(comparisons_view([replace(SAME, warnings=("Busy.",))])).endswith("\nBusy.")
