"""In Chromium: what the pages claim is what was measured, and no more."""

import re
from dataclasses import replace

import pytest
from playwright.sync_api import expect

from bench_lib.core.buckets import Shaping
from bench_lib.core.contents import FieldSummary
from bench_lib.core.model import Cause, Estimate
from bench_lib.core.watched import Transfer
from tests.report.dashboard.synthetic import (
    GPU,
    MACHINE,
    comparison,
    paired,
    result,
    save,
    save_asv,
    watched,
)

pytestmark = pytest.mark.slow
HEADLINES = ".headlines li:not([hidden])"
FASTEST = "#fastest-for-each-workload tbody tr:not([hidden])"
OWN = "data.py:make"


@pytest.fixture
def results(tmp_path):
    return tmp_path / "results"


def chart_of(card):
    chart = card.locator(".chart")
    chart.evaluate("chart => chart.scrollIntoView()")
    return chart


def test_unpaired_timings_claim_neither_a_slowdown_nor_that_there_was_none(page, built, results):
    for index, rate in enumerate([100] * 8 + [49] * 8):
        save(results, index, [result(OWN, rate)])
        save_asv(results, index, {"mock-gpt/torch": 1 / rate})
    site = built()
    page.goto(f"{site}/index.html")
    expect(page.locator(HEADLINES)).to_contain_text(["Not checked for slowdowns"])
    for name in ("index", "history", "loaders"):
        page.goto(f"{site}/{name}.html")
        expect(page.locator("main")).not_to_contain_text(re.compile("% slower|lost|No slowdown"))
        expect(page.locator("main")).to_contain_text(re.compile("not checked", re.IGNORECASE))


def test_an_all_clear_speaks_of_what_is_in_view(page, built, results):
    for index in range(3):
        costs = {"mock-gpt/torch": 1, "iterable/torch": 2 if index == 2 else 1}
        save_asv(results, index, dict.fromkeys(costs, 0.01), costs)
        save(results, index, [result("mock-gpt/torch", 100), result("mock-gpt/batched", 900)])
    save(results, 3, [result("mock-gpt/torch", 100)], environment=GPU)
    site = built()
    here = f"machine={MACHINE.machine}"
    views = {
        f"index.html?{here}": "iterable/torch lost 50% of its speed since 00010001",
        f"index.html?{here}&source=run": "Not checked for slowdowns",
        f"index.html?{here}&workload=mock-gpt": "No slowdown seen in 1 of 2 cases",
        f"index.html?{here}&workload=mock-gpt&source=asv": "No slowdown seen in 1 case",
        f"index.html?{here}&workload=mock-gpt&source=run": "Not checked for slowdowns",
        f"index.html?machine={GPU.machine}": "Not checked for slowdowns",
        f"loader-mock-gpt.html?{here}": "No slowdown seen in 1 of 2 cases",
        f"loader-mock-gpt.html?{here}&source=run": "Not checked for slowdowns",
    }
    for view, answer in views.items():
        page.goto(f"{site}/{view}")
        expect(page.locator(HEADLINES)).to_have_count(1)
        expect(page.locator(HEADLINES)).to_contain_text(answer)
    page.goto(f"{site}/index.html?{here}&q=mock-gpt")
    expect(page.locator(FASTEST).first).to_be_visible()
    expect(page.locator(HEADLINES)).to_have_count(0)


def test_a_baseline_whose_own_rate_is_no_measurement_stays_the_baseline(page, built, results):
    plain = replace(result("features/torch", 12_000), samples_per_s=Estimate(12_000, 3e3, 5e4))
    compact = result("features/torch", 16_000, num_workers=2, handover="compact")
    cases = [
        paired(result("features/torch", 6_000, dtype="bf16"), plain, 0.51),
        paired(result("features/torch", 8_400, dtype="fp16"), plain, 0.74),
        paired(result("features/torch", 1_200, num_workers=2), plain, 0.1),
        replace(compact, baseline=plain.label, ratio=Estimate(1.44, 0.68, 3.07)),
    ]
    save(results, 0, [plain, *cases])
    site = built()
    page.goto(f"{site}/delivery.html")
    chart = chart_of(page.locator("#precision .card"))
    expect(chart).to_contain_text(re.compile(r"fp16.*x\s0\.740.*over\s*dtype=fp32"))
    gain = re.compile(r"x\s1\.44\s*0\.68 to 3\.07, within noise\s+over torch, defaults")
    page.goto(f"{site}/index.html")
    expect(page.locator(FASTEST)).to_contain_text(gain)
    expect(page.locator(FASTEST)).to_contain_text("Too noisy to rank: torch, defaults.")
    page.locator(FASTEST).get_by_role("link").click()
    expect(page.locator("#latest-results tr", has_text=compact.label)).to_contain_text(gain)


def test_cases_that_did_not_take_turns_have_no_ratio(page, built, results):
    plain = result(OWN, 100)
    save(
        results,
        0,
        [plain, replace(paired(result(OWN, 300, num_workers=2), plain, 3), ran_apart=True)],
    )
    save(results, 0, [result(OWN, 500, num_workers=4), result(OWN, 70, dtype="bf16")])
    save_asv(results, 0, {"mock-gpt/torch": 0.01, "mock-gpt/torch[num_workers=2]": 0.001})
    site = built()
    for name in ("index", "scaling", "delivery", "memory", "results"):
        page.goto(f"{site}/{name}.html")
        for card in page.locator(".card:visible:has(.chart)").all():
            expect(chart_of(card).locator("svg").first).to_be_attached()
        expect(page.locator("main")).to_contain_text("not interleaved")
        expect(page.locator("main")).not_to_contain_text(re.compile(r"x\s\d"))
    save(results, 1, [comparison(OWN, 3, "faster", ran_apart=True)], "compare")
    page.goto(f"{built()}/comparisons.html")
    expect(page.locator("#every-comparison")).to_contain_text("not interleaved")
    expect(page.locator("#every-comparison")).not_to_contain_text(re.compile(r"x\s\d"))
    expect(page.locator(".chart")).to_have_count(0)


@pytest.mark.parametrize("name", ["scaling", "delivery", "memory", "loader-features"])
def test_every_ratio_names_its_baseline(page, served, name):
    page.goto(f"{served}/{name}.html?machine={GPU.machine}")
    for card in page.locator(".card:not(.strip *):visible:has(.chart)").all():
        expect(chart_of(card).locator("svg").first).to_be_attached()
    texts = page.locator("td.number, p, .annotation").all_text_contents()
    ratios = [text for text in texts if re.search(r"x\s\d", text)]
    assert ratios
    assert [text for text in ratios if not re.search(r"x\s\d.*over\s*\w", text, re.DOTALL)] == []


def test_a_bucket_shares_no_series_or_ratio_with_local_data_or_another_bucket(page, built, results):
    buckets = None, Shaping(0.1, 85), Shaping(0.1, 85, errors=0.01)
    for index, bucket in enumerate(buckets):
        plain = replace(result(OWN, 1000 / 10**index), s3=bucket)
        more = replace(result(OWN, 2000 / 10**index, num_workers=2), s3=bucket)
        save(results, 0, [plain, paired(more, plain, 2 + index)])
    local = result("token-file/torch", 70_000)
    save(results, 0, [local, paired(result("token-file/torch", 7, storage="s3"), local, 0.123)])
    site = built()
    page.goto(f"{site}/index.html")
    rows = page.locator(FASTEST, has_text=OWN)
    expect(rows).to_have_count(3)
    expect(rows.filter(has_not_text="bucket")).to_contain_text("2.00")
    expect(rows.filter(has_text="bucket", has_not_text="503")).to_contain_text("3.00")
    expect(rows.filter(has_text="1% of 503s")).to_contain_text("4.00")
    page.goto(f"{site}/results.html")
    expect(page.locator("#latest-results tbody tr")).to_have_count(8)
    expect(page.locator("main")).not_to_contain_text("0.12")


@pytest.mark.parametrize(
    ("code", "word", "headline"),
    [
        (1, "crashed", "crashed with exit code 1"),
        (139, "crashed", "crashed with SIGSEGV"),
        (137, "killed", "killed by SIGKILL"),
        (130, "interrupted", None),
    ],
)
def test_a_job_that_ended_badly_says_so(page, built, results, code, word, headline):
    save(results, 0, [watched("python train.py", 0.01, exit_code=code)], "watch")
    site = built()
    page.goto(f"{site}/watched.html")
    expect(page.locator(".card h3")).to_have_text(f"python train.py: {word}")
    page.goto(f"{site}/loaders.html")
    expect(page.locator("tbody tr")).to_contain_text(word)
    page.goto(f"{site}/index.html")
    alarms = page.locator(HEADLINES, has_text="did not finish")
    expect(alarms).to_contain_text([headline] if headline else [])
    expect(alarms).to_have_count(1 if headline else 0)


def test_namesakes_are_apart_reruns_are_one_and_the_worst_wait_is_named(page, built, results):
    jobs = [
        ("python train.py", "<aaaa>/speech", 0.9),
        ("<6596>/python train.py", "<aaaa>/vision", 0.7),
        ("python train.py", "<bbbb>/text", 0.3),
        ("python train.py", "<cccc>/text", 0.25),
        ("<6596>/python train.py", "<aaaa>/speech", 0.2),
        ("<6596>/python <dddd>/tune.py", "<aaaa>/speech", 0.15),
        ("<6596>/python", None, 0.12),
    ]
    for index, (command, folder, share) in enumerate(jobs):
        save(results, index, [watched(command, share, folder=folder)], "watch")
    site = built()
    page.goto(f"{site}/watched.html")
    titles = [
        f"python train.py (in {name})" for name in ("vision", "text bbbb", "text cccc", "speech")
    ]
    expect(page.locator(".card h3")).to_have_text([*titles, "python tune.py", "python"])
    page.goto(f"{site}/loaders.html")
    expect(page.locator("tbody tr")).to_have_count(6)
    expect(page.locator("main")).not_to_contain_text("<")
    page.goto(f"{site}/index.html")
    waited = page.locator(HEADLINES, has_text="6 jobs waited for data")
    expect(waited).to_contain_text("python train.py (in vision): 70.0% of the time")


def test_a_watched_card_shows_the_copy_and_the_contents(page, built, results):
    job = watched("python train.py", 0.2)
    loader = replace(
        job.loaders[0],
        transfer=Transfer(0.004, 19_000_000, False, 0.1, 0.003, 5),
        findings=(Cause("all-padding", "error", "Every token is padding.", "Mend it."),),
        fields=(FieldSummary("input_ids", "token-ids", "int64", (8, None), 0, 0, 0, 0),),
    )
    save(results, 0, [replace(job, loaders=(loader,))], "watch")
    page.goto(f"{built()}/watched.html")
    card = page.locator(".card")
    for text in ("Copies to the GPU left it idle", "of pageable memory", "Every token is padding."):
        expect(card.get_by_text(text).first).to_be_visible()
    card.get_by_text("Fields", exact=True).click()
    expect(card.get_by_role("cell", name="token ids")).to_be_visible()
