"""Contents, storage, media, transfer, leagues and releases, from stored results to a browser."""

import re
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from playwright.sync_api import expect

from bench_lib.core.model import Comparison, Diagnosis
from bench_lib.core.profile import Frame, Stack, StackProfile
from bench_lib.report.dashboard.collect import collect
from bench_lib.report.dashboard.sections import league, releases
from tests.report.dashboard.synthetic import GPU, HOSTILE, save, write_json

pytestmark = pytest.mark.slow
FIGURES = """row => Object.fromEntries(
    [...row.cells].map(cell => [cell.dataset.column, cell.querySelector('.value').textContent]))"""


def shows(row, figures):
    found = {column: " ".join(text.split()) for column, text in row.evaluate(FIGURES).items()}
    assert {column: found.get(column) for column in figures} == figures


def open_topic(page, served, name):
    page.goto(f"{served}/index.html")
    page.get_by_text("Topics", exact=True).tap()
    page.locator(".topics").get_by_role("link", name=name).tap()


def test_an_audit_shows_its_findings_about_contents_and_its_fields(page, served):
    open_topic(page, served, "Audits")
    audit = page.locator("#audits .card", has_text="text.py:make")
    expect(audit.locator(".notes")).to_contain_text("padding-in-loss Padding counts in the loss.")
    contents = page.locator("#contents")
    expect(contents).to_contain_text("50.0% of the tokens count in the loss, and 25.0% of the")
    shows(contents.locator("tbody tr"), {"Role": "token ids", "Shape": "4 x *", "Max": "50256"})


def test_storage_shows_what_a_case_asked_of_its_bucket(page, served):
    open_topic(page, served, "Storage")
    row = page.locator("#requests-to-a-bucket tbody tr")
    expect(row).to_contain_text("1% of 503s, 1% of bodies cut short")
    shows(row, {"Requests a sample": "1.25", "Errors a sample": "0.0125"})
    shows(row, {"Retries a sample": "0.011", "Fetched a sample": "131 kB"})


def test_media_shows_each_kind_in_its_own_unit(page, served):
    open_topic(page, served, "Media")
    shows(page.locator("#images tbody tr"), {"Samples/s": "365", "Frames/s": None})
    shows(page.locator("#audio tbody tr"), {"Audio s/s": "740"})
    shows(page.locator("#video tbody tr"), {"Frames/s": "144"})
    study = page.locator("#image-loaders .card")
    expect(study).to_contain_text("Ratios are over: stock.")
    expect(study.locator("tr", has_text=HOSTILE)).to_contain_text(re.compile(r"800\s+x\s2\.0"))


@pytest.mark.parametrize("document", [[], {"cores": 2, "sizes": {"a": {"b": {}}}}])
def test_a_damaged_study_of_images_is_named_and_skipped(tmp_path, document):
    write_json(tmp_path / "images" / "m-peers.json", document)
    assert collect(tmp_path).skipped["images/m-peers.json"].startswith("damaged")


def test_transfer_opens_on_the_machine_that_has_a_gpu(page, served):
    open_topic(page, served, "Transfer")
    row = page.locator("tbody tr", has_text=re.compile(r"ready/torch.*transfer=prefetch"))
    expect(row).to_contain_text(GPU.accelerator)
    expect(page.get_by_label("Machine")).to_have_value(GPU.machine)
    shows(row, {"Paired ratio": "x 1.60", "Batches on": "cuda:0, pinned", "Transfer GB/s": "18"})
    shows(row, {"Of pinned copy": "75%", "Transfer hidden": "90%", "Pinned memory": "64 MB"})


@pytest.mark.parametrize(
    ("slug", "title", "drawn"),
    [
        ("delivery", r"ready/torch.* by transfer", r"prefetch: 80k, x\s1\.6.*18 GB/s, 90% hidden"),
        ("delivery", r"features/torch.* by dtype", r"bf16: 70k, x\s1\.7"),
        ("delivery", r"features/torch.* by pin_memory", r"pin_memory=true: 41k"),
        ("index", r"features/torch.* by transfer", r"prefetch: 77\.9k, x\s1\.9.*21\.5 GB/s"),
    ],
)
def test_a_gpus_card_draws_its_figures_and_only_on_its_machine(page, served, slug, title, drawn):
    card = page.locator(".card").filter(has=page.locator("h3", has_text=re.compile(title)))
    card = card.filter(has_text=GPU.accelerator)
    page.goto(f"{served}/{slug}.html")
    expect(card).to_be_hidden()
    page.get_by_label("Machine").select_option(GPU.machine)
    card.scroll_into_view_if_needed()
    expect(card.locator(".point").first).to_be_attached()
    labels = " ".join(card.locator(".annotation-text tspan, .annotation-text").all_text_contents())
    assert re.search(drawn, labels)


def test_leagues_on_a_disk_a_bucket_and_a_faulty_bucket_stand_apart(page, served):
    page.goto(f"{served}/league.html?workload=token-file")
    cards = page.locator(".card:visible")
    titles = ["token-file", "token-file from a bucket", "token-file from a bucket with faults"]
    expect(cards.locator("h3")).to_have_text(titles)
    for card, ratio, settings in zip(cards.all(), "468", ("", "storage", "s3_errors"), strict=True):
        leader = rf"Grain leads, whole batch, at x\s{ratio}\S* over token-file/torch\S*{settings}"
        expect(card).to_contain_text(re.compile(leader))
        expect(card).not_to_contain_text("Within noise")  # Only Grain itself is near.
    faults = cards.last.locator("tbody tr:visible")
    expect(faults).to_contain_text(["0 lost", "0 lost", "32 lost"])
    shows(faults.last, {"Library": "SPDL", "Over the baseline": "invalid"})


@pytest.mark.parametrize("page", ["phone", "laptop"], indirect=True)
def test_torchs_releases_are_one_step_away_and_open_with_a_summary(page, served):
    page.goto(f"{served}/index.html")
    page.get_by_role("link", name="Releases", exact=True).click()
    summary = page.locator(".headlines li")
    expect(summary).to_contain_text("Of 1 comparison: torch 2.7.1 against torch 2.6.0")
    row = page.locator("#releases-of-torch tbody tr")
    expect(row).to_be_in_viewport(ratio=1)
    expect(row).to_contain_text(re.compile(r"x\s0\.88.*over torch 2\.6\.0", re.S))


def test_a_real_league_from_a_bucket_is_ranked_by_rate_as_it_took_no_turns(page, built, tmp_path):
    released = Path(__file__).parents[2] / "store/released/9e6a5fba862b/league"
    shutil.copytree(released, tmp_path / "results" / "league")
    page.goto(f"{built()}/league.html")
    card = page.locator("#league-from-a-bucket-with-faults .card")
    expect(card).to_contain_text("DataLoader, per sample, had the highest rate: 76.3 samples/s.")
    first, _, stopped = card.locator("tbody tr:visible").all()
    shows(first, {"Samples under faults": "0 lost", "Over the baseline": "not interleaved"})
    shows(stopped, {"Library": "WebDataset", "Samples under faults": "stops"})


def test_an_entry_that_took_no_turns_has_no_ratio_and_cannot_lead(site):
    def alone(entry):
        if not isinstance(entry, Comparison) or getattr(entry, "library", "") == "SPDL":
            return entry
        return replace(entry, ran_apart=True)

    collected = collect(site.parent / "results")
    stored = [replace(r, entries=tuple(map(alone, r.entries))) for r in collected.records]
    collected = replace(collected, records=stored)
    [card] = league.blocks(collected)[1].items
    assert card.summary.startswith("SPDL leads")
    assert card.summary.endswith("Not interleaved, so not ranked: Grain.")
    assert card.tables[0].items[-1].cells[2].text == "not interleaved"
    [row] = releases.blocks(collected)[1].items
    assert (row.export["ratio"], row.cells[2].text) == (None, "not judged")


def test_only_the_users_own_frames_have_the_users_colour(page, built, tmp_path):
    frames = (
        Frame("mine", "data.py", 1),
        Frame("installed", "torch/nn.py", 1, "torch"),
        Frame("checked_out", "bench_lib/loading/crops.py", 1),
        Frame("generated", "<string>", 1),
    )
    profile = StackProfile(frames, tuple(Stack("fetch", (0, n), 1.0) for n in (1, 2, 3)), 10)
    diagnosis = Diagnosis("data.py:make", "data.py:make", {}, "ok")
    save(tmp_path / "results", 0, [replace(diagnosis, profile=profile)], "diagnose")
    page.goto(f"{built()}/diagnoses.html")
    _stage, own, *libraries = page.locator(".flame button").evaluate_all(
        "calls => calls.map(call => getComputedStyle(call).backgroundColor)"
    )
    assert len(libraries) == 3
    assert own not in libraries
